from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import wavesearch as ws
from wavesearch.errors import MapError, PointError
from wavesearch.maps.georeference import Georeference, get_utm_epsg


@pytest.fixture
def grid_map():
    georeference = Georeference(32635, 500_000, 6_670_000)
    return replace(ws.Map.from_mask(np.eye(60, 40, dtype=bool)), georeference=georeference)


@pytest.mark.parametrize("shape", [(300, 70), (5, 400), (1, 9), (129, 3)])
def test_price_follows_the_euclidean_clearance(shape):
    blocked = np.random.default_rng(0).random(shape) < 0.01
    blocked[0, 0] = True
    clearance = np.minimum(ndimage.distance_transform_edt(~blocked), 8)
    price = ws.Map.from_mask(blocked, clearance_price=3).price
    np.testing.assert_allclose(price, 1 + 3 * (1 - clearance / 8) ** 2, rtol=1e-6)


def test_from_mask_normalizes_dtype_and_layout():
    mask = np.asfortranarray(np.eye(4, 6, dtype=np.uint8) * 255)
    mask.flags.writeable = False
    grid_map = ws.Map.from_mask(mask, price=np.where(mask, np.inf, 2))
    assert (grid_map.blocked.dtype, grid_map.price.dtype) == (bool, np.float32)
    assert grid_map.blocked.flags.carray
    assert grid_map.price.flags.carray
    assert grid_map.price[0, :2].tolist() == [5, 2]


@pytest.mark.parametrize("hidden_value", [0, -9999, np.nan])
def test_masked_cells_are_unknown_and_blocked(hidden_value):
    band = np.ma.masked_array([[0, hidden_value, 0, 1]], [[False, True, False, False]])
    for blocked in band, band > 0:
        grid_map = ws.Map.from_mask(blocked)
        assert grid_map.blocked.tolist() == [[False, True, False, True]]
        assert grid_map.covered.tolist() == [[True, False, True, True]]


def test_masked_prices_are_unknown_and_blocked():
    grid_map = ws.Map.from_mask([[0, 0, 0]], price=np.ma.masked_less([[2, -1, 3]], 0))
    assert grid_map.blocked.tolist() == [[False, True, False]]
    assert grid_map.price.tolist() == [[2, 5, 3]]


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        ([0, 1], {}, "2-D"),
        ([[0, 1], [0]], {}, "differ in length"),
        ([[0, np.nan]], {}, "NaN"),
        ([[0, 0.2, 0.9]], {}, "unclear"),
        ([["a"]], {}, "numbers"),
        ([[1]], {}, "no free cells"),
        (np.ma.masked_all((2, 2)), {}, "no free cells"),
        ([[0, 1]], {"price": [[1, 1, 1]]}, "shape"),
        ([[0, 1]], {"price": [[0.5, 1]]}, r"\(0, 0\) is 0.5"),
        ([[0, 1]], {"price": [[np.nan, 1]]}, "nan"),
        ([[0, 1]], {"cell_m": 0}, "cell_m"),
        ([[0, 1]], {"clearance_price": 5}, "0 to 4"),
        (np.broadcast_to(False, (10**5, 10**5)), {}, "size limit"),
    ],
)
def test_from_mask_rejects_invalid_input(mask, options, message):
    with pytest.raises(MapError, match=message):
        ws.Map.from_mask(mask, **options)


@pytest.mark.parametrize(
    ("lon", "lat", "expected"), [(24.9, 60.2, 32635), (-58.4, -34.6, 32721), (180, 1, 32601)]
)
def test_utm_zone(lon, lat, expected):
    assert get_utm_epsg(lon, lat) == expected


def test_window_keeps_its_coordinates(grid_map):
    window = grid_map.window(30, 7, 20, 20)
    assert window.to_lonlat(2, 3) == grid_map.to_lonlat(32, 10)
    assert window.to_pixel(*grid_map.to_lonlat(32, 10)) == (2, 3)
    assert grid_map.to_lonlat(0, 0)[1] > grid_map.to_lonlat(59, 0)[1]


def test_to_pixel_keeps_the_exact_position(grid_map):
    cell = grid_map.to_pixel(*grid_map.to_lonlat(11.7, 4.4))
    assert cell == (12, 4)
    assert cell.position == pytest.approx((12.2, 4.9), abs=1e-5)


def test_to_pixel_rejects_points_outside_the_map(grid_map):
    lon, lat = grid_map.to_lonlat(20, 20)
    for point, message in [((lat, lon), "Swap"), ((lon + 1, lat), "outside"), ((1, 139), "±90")]:
        with pytest.raises(PointError, match=message):
            grid_map.to_pixel(*point)
    with pytest.raises(MapError, match="no georeference"):
        ws.Map.from_mask([[0]]).to_pixel(lon, lat)


def test_notebook_representation_is_a_png(grid_map):
    assert grid_map._repr_png_().startswith(b"\x89PNG")
