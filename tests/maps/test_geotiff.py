"""GeoTIFF masks and layers, and the resampling of rasters onto a map's grid."""

import errno
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import Affine
from scipy import ndimage

import wavesearch as ws
from wavesearch.errors import MapError
from wavesearch.maps.georeference import Georeference
from wavesearch.maps.geotiff import open_geotiff, write_geotiff
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.layers import Layer, with_layers

UTM_EPSG, WEST, NORTH = 32635, 500_000, 6_670_000  # on the zone's central meridian
MASK = np.array([[0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]], dtype=bool)
NOISE_BREAKS = (50, 55, 60, 65, 70, 75)


def create_transform(pixel_m=(1, 1), angle=0, epsg=UTM_EPSG):
    """Return a geotransform in the units of `epsg` whose origin is at (WEST, NORTH)."""
    x, y = pyproj.Transformer.from_crs(UTM_EPSG, epsg, always_xy=True).transform(WEST, NORTH)
    x_unit_m, y_unit_m = {4326: (55_400, 111_400), 3857: (0.5, 0.5)}.get(epsg, (1, 1))
    to_crs = Affine.translation(x, y) @ Affine.scale(1 / x_unit_m, 1 / y_unit_m)
    return to_crs @ Affine.rotation(angle) @ Affine.scale(pixel_m[0], -pixel_m[1])


def write_raster(path, values, transform=None, epsg=UTM_EPSG, nodata=None, **attributes):
    (height, width), crs = values.shape, epsg and f"EPSG:{epsg}"
    transform = transform or create_transform()
    with rasterio.open(
        path, "w", "GTiff", width, height, 1, crs, transform, values.dtype, nodata
    ) as dataset:
        dataset.write(values, 1)
        for name, value in attributes.items():
            setattr(dataset, name, value)
    return path


def create_map(blocked, **fields):
    georeference = Georeference(UTM_EPSG, WEST, NORTH)
    return replace(ws.Map.from_mask(blocked), georeference=georeference, **fields)


def locate_source_pixels(grid_map, cells, transform, epsg):
    """Return the (rows, columns) of the source pixels under the centres of `cells`."""
    to_source = pyproj.Transformer.from_crs(4326, epsg, always_xy=True)
    columns, rows = ~transform @ to_source.transform(*grid_map.to_lonlat(*cells))
    return rows, columns


@given(
    seed=st.integers(0, 2**16),
    pixel_m=st.tuples(*[st.sampled_from([0.2, 0.37, 0.5, 0.95, 1, 1.1, 2.5])] * 2),
    angle=st.sampled_from([0, 2, 30, 45, 90, 200]),
    epsg=st.sampled_from([UTM_EPSG, 32634, 3067, 3857, 4326]),
    wall_value=st.sampled_from([1, np.nan]),
)
def test_resampling_never_connects_separate_components(
    tmp_path_factory, seed, pixel_m, angle, epsg, wall_value
):
    """The walls are random lines of one pixel, which touch only at corners where they slant."""
    rng = np.random.default_rng(seed)
    height, width = round(40 / pixel_m[1]), round(40 / pixel_m[0])
    walls = np.zeros((height, width), bool)
    for plane in walls, walls.T, walls, walls.T:
        first, last = rng.integers(plane.shape[1], size=2)
        count = max(len(plane), abs(last - first) + 1)
        plane[*np.linspace((0, first), (len(plane) - 1, last), count).round().astype(int).T] = True
    transform = create_transform(pixel_m, angle, epsg)
    values = np.where(walls, wall_value, 0).astype(np.float32)
    path = write_raster(tmp_path_factory.mktemp("raster") / "walls.tif", values, transform, epsg)

    grid_map = ws.load_map(path)

    cells = np.nonzero(~grid_map.blocked)
    rows, columns = locate_source_pixels(grid_map, cells, transform, epsg)
    # Rounding decides the pixel of a centre on a pixel's border, so those cells are not compared.
    is_clear = (np.abs(np.array([rows, columns]) % 1 - 0.5) < 0.49).all(axis=0)
    pixels = np.array([rows, columns]).astype(int)[:, is_clear]
    source_labels = ndimage.label(~walls)[0][*pixels]
    map_labels = ndimage.label(~grid_map.blocked)[0][cells][is_clear]
    assert source_labels.all()
    assert len(set(zip(map_labels, source_labels, strict=True))) == len(set(map_labels))
    assert grid_map.free_cell_count > 0.5 * 40**2


@pytest.mark.parametrize(("angle", "epsg"), [(2, UTM_EPSG), (45, UTM_EPSG), (0, 32634)])
def test_resampling_keeps_a_corridor_of_three_pixels_open(tmp_path, angle, epsg):
    walls = np.ones((9, 300), np.uint8)
    walls[3:6] = 0
    path = write_raster(tmp_path / "a.tif", walls, create_transform((1, 1), angle, epsg), epsg)
    labels = ndimage.label(~ws.load_map(path).blocked)[0]
    assert np.bincount(labels.ravel())[1:].max() > 0.9 * 3 * 300


def test_crop_equals_the_same_region_of_the_whole_map(tmp_path):
    walls = np.random.default_rng(0).random((400, 400)) < 0.1
    transform = create_transform((0.8, 0.9), 17, 3067)
    path = write_raster(tmp_path / "a.tif", walls.view(np.uint8), transform, 3067)
    whole = ws.load_map(path)
    crop = ws.load_map(path, bbox=whole.window(131, 97, 170, 190).bbox)
    top, left = whole.to_pixel(*crop.to_lonlat(0, 0))
    expected = whole.window(top, left, *crop.shape).blocked
    assert crop.covered.sum() > 150**2
    assert np.array_equal(crop.blocked[crop.covered], expected[crop.covered])


@pytest.mark.parametrize("nodata", [None, 0])
def test_aligned_mask_is_unchanged(tmp_path, nodata):
    path = tmp_path / "a.tif"
    write_raster(path, MASK * np.uint8(255), create_transform((2, 2)), nodata=nodata)
    assert np.array_equal(ws.load_map(path).blocked, MASK.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("sentinel", [-9999, -999, -32768, -128, -3.4e38, -np.inf])
def test_undeclared_no_data_value_is_unknown(tmp_path, sentinel, nodata):
    heights = np.array([[0, sentinel, -0.4, 12]] * 2, np.float32)
    grid_map = ws.load_map(write_raster(tmp_path / "a.tif", heights, nodata=nodata))
    assert grid_map.blocked.tolist() == [[False, True, False, True]] * 2
    assert grid_map.covered.tolist() == [[True, False, True, True]] * 2


def test_mask_shifted_by_half_a_pixel_is_not_dilated(tmp_path):
    walls = np.zeros((20, 20), np.uint8)
    walls[5:9, 5:11] = 1
    path = write_raster(tmp_path / "a.tif", walls, Affine(1, 0, WEST + 0.5, 0, -1, NORTH + 0.5))
    grid_map = ws.load_map(path)
    assert (grid_map.blocked & grid_map.covered).sum() == 24


def test_fine_mask_keeps_single_pixels_and_unknown_areas(tmp_path):
    values = np.zeros((40, 40), np.uint8)
    values[32, 20], values[8:16, 8:16] = 1, 9
    path = write_raster(tmp_path / "a.tif", values, create_transform((0.25, 0.25)), nodata=9)
    grid_map = ws.load_map(path)
    assert np.argwhere(grid_map.blocked & grid_map.covered).tolist() == [[8, 5]]
    assert (~grid_map.covered).sum() == 4


def test_mask_applies_scale_and_offset(tmp_path):
    stored = np.where(MASK, 120, 100).astype(np.int16)
    path = write_raster(tmp_path / "a.tif", stored, scales=[0.5], offsets=[-50])
    assert np.array_equal(ws.load_map(path).blocked, MASK)


def test_mask_band_marks_unknown_cells(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.zeros(MASK.shape, np.uint8))
    with rasterio.open(path, "r+") as dataset:
        dataset.write_mask(~MASK)
    assert np.array_equal(ws.load_map(path).covered, ~MASK)


def test_layer_applies_scale_and_offset_before_breaks(tmp_path):
    stored = np.array([[320, 400, 650, -1]], np.int16)
    path = write_raster(tmp_path / "a.tif", stored, nodata=-1, scales=[0.1], offsets=[10])
    layer = Layer(source=str(path), role="noise", breaks=NOISE_BREAKS)
    grid_map = with_layers(create_map([[0, 0, 0, 0]]), [layer])
    assert grid_map.classes["noise"].tolist() == [[0, 1, 6, 0]]


def test_obstacle_layer_keeps_a_thin_wall_and_ignores_no_data(tmp_path):
    heights = np.full((120, 120), 0.5, np.float32)
    heights[:, 61], heights[:, 30] = 2, np.nan
    transform = Affine.translation(-5, 3) @ create_transform((0.3, 0.3), 5)
    path = write_raster(tmp_path / "a.tif", heights, transform)
    layer = Layer(source=str(path), role="obstacles", breaks=(1,))
    grid_map = with_layers(create_map(np.zeros((25, 25), bool)), [layer])
    assert ndimage.label(~grid_map.blocked)[1] == 2


def test_missing_crs_is_not_guessed(tmp_path):
    path = write_raster(tmp_path / "a.tif", MASK.view(np.uint8), epsg=None)
    with pytest.raises(MapError, match="no coordinate system"):
        ws.load_map(path)
    assert np.array_equal(ws.load_map(path, crs=UTM_EPSG).blocked, MASK)


def test_missing_band_is_named(tmp_path):
    grid = RasterGrid.from_map(create_map(MASK))
    with (
        open_geotiff(write_raster(tmp_path / "a.tif", MASK.view(np.uint8)), None) as file,
        pytest.raises(MapError, match="no band 2"),
    ):
        file.resample_values(grid, 2)


@pytest.fixture
def block_map():
    blocked = np.zeros((60, 90), bool)
    blocked[12:42, 12:42] = True
    return create_map(blocked, classes={"surface": blocked * np.uint8(3)}, credit="© Test")


def test_written_planes_load_back(block_map, tmp_path):
    write_geotiff(block_map, path := tmp_path / "a.tif")
    with rasterio.open(path) as dataset:
        assert dataset.descriptions == ("blocked", "price", "surface")
        assert next(dataset.sample([(WEST + 15, NORTH - 15)]))[0] == 1
    loaded = ws.load_map(path)
    assert (loaded.georeference, loaded.credit) == (block_map.georeference, "© Test")
    assert np.array_equal(loaded.blocked, block_map.blocked)
    assert np.array_equal(loaded.price, block_map.price)
    assert np.array_equal(loaded.classes["surface"], block_map.classes["surface"])


@pytest.mark.parametrize("cell_m", [0.5, 3])
def test_written_planes_load_at_another_cell_size(block_map, tmp_path, cell_m):
    write_geotiff(block_map, path := tmp_path / "a.tif")
    grid_map = ws.load_map(path, cell_m=cell_m)
    labels = ndimage.label(grid_map.blocked)[0]
    block = labels == labels[grid_map.to_pixel(*block_map.to_lonlat(20, 20))]
    assert 30**2 <= block.sum() * cell_m**2 <= 33**2


def test_full_disk_raises_and_leaves_no_file(block_map, tmp_path, monkeypatch):
    def write_to_full_disk(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    with pytest.raises(OSError, match=r"No space left.*a\.tif"):
        write_geotiff(block_map, tmp_path / "a.tif")
    assert not list(tmp_path.glob("*.tif"))
