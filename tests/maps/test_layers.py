"""Vector layers on a map. Raster layers are in test_geotiff.py."""

from dataclasses import replace

import geopandas
import numpy as np
import pytest
import shapely

import wavesearch as ws
from wavesearch.errors import InputError
from wavesearch.maps.georeference import Georeference
from wavesearch.maps.layers import Layer, add_noise_price, with_layers

ORIGIN = Georeference(32635, 500_000, 6_670_000)


@pytest.fixture
def empty_map():
    surface = np.ones((100, 100), np.uint8)
    grid_map = ws.Map.from_mask(np.zeros((100, 100), bool))
    return replace(grid_map, georeference=ORIGIN, classes={"surface": surface, "noise": surface})


def write_strips(path, column_ranges, crs=4326, **columns):
    """Write one polygon for each (first, last) column range, over rows 10 to 20."""
    polygons = [
        shapely.box(ORIGIN.west + first, ORIGIN.north - 20, ORIGIN.west + last, ORIGIN.north - 10)
        for first, last in column_ranges
    ]
    geopandas.GeoDataFrame(columns, geometry=polygons, crs=ORIGIN.epsg).to_crs(crs).to_file(path)


def test_each_role_changes_its_plane(empty_map, tmp_path):
    write_strips(tmp_path / "works.gpkg", [(10, 20)], crs=3857)
    write_strips(tmp_path / "roads.geojson", [(40, 60), (20, 70)], lden=["71", "56"])
    layers = [
        Layer(source="roads.geojson", role="price", value=2.5),
        Layer(source="works.gpkg", role="obstacles"),
        Layer(source="roads.geojson", role="noise", column="lden", breaks=(50, 55, 60, 65, 70, 75)),
        Layer(source="works.gpkg", role="surface", value=3),
        Layer(source="roads.geojson", role="input", name="shade", column="lden", breaks=(50, 60)),
    ]
    grid_map = with_layers(empty_map, layers, base_directory=tmp_path)
    assert np.count_nonzero(grid_map.blocked) == 100
    assert grid_map.price[15, [20, 50, 90]].tolist() == [5, 3.5, 1]
    assert grid_map.classes["noise"][15, [50, 35, 90]].tolist() == [5, 2, 0]
    assert grid_map.classes["surface"][15, [15, 90]].tolist() == [3, 1]
    assert grid_map.classes["shade"][15, [50, 35, 90]].tolist() == [2, 1, 0]
    assert add_noise_price(grid_map).price[15, 90] == 1
    assert add_noise_price(empty_map).price[15, 90] == pytest.approx(1 + 4 / 6)
    assert not empty_map.report.read


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"role": "noise"}, "column or a value"),
        ({"role": "noise", "column": "lden"}, "breaks"),
        ({"role": "noise", "column": "lden", "breaks": [55, 50]}, "must increase"),
        ({"role": "noise", "column": "Lden"}, "Did you mean 'lden'"),
        ({"role": "input", "value": 1}, "give a name"),
        ({"role": "input", "value": 1, "name": "price"}, "reserved"),
        ({"role": "input", "column": "lden", "name": "shade"}, "from 0 to 9"),
        ({"role": "price", "column": "name"}, "numbers"),
        ({"role": "obstacles", "crs": "EPSG:32635"}, "nothing on this map"),
        ({"role": "obstacles", "source": "absent.gpkg"}, "does not exist"),
    ],
)
def test_invalid_layer_is_rejected(empty_map, tmp_path, keys, message):
    write_strips(tmp_path / "a.geojson", [(0, 9)], lden=[71], name=["A"])
    data = {"source": "a.geojson", **keys}
    with pytest.raises(InputError, match=message):
        with_layers(empty_map, [Layer.from_dict(data, "")], base_directory=tmp_path)
