"""A crop equals the same region of the whole map."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wavesearch as ws
from wavesearch.files import get_packaged_path
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.grid_map import CLEARANCE_CELLS
from wavesearch.maps.load import MapOptions
from wavesearch.maps.osm.source import build_map

SIZE_M = 1200
LINE_TAGS = (
    "highway=footway",
    "highway=primary bridge=yes",
    "highway=footway tunnel=building_passage",
    "highway=path tunnel=yes",
    "highway=motorway",
    "railway=rail",
    "barrier=fence",
    "natural=cliff",
    "waterway=river",
)


def assert_crop_equals_whole(crop, whole, bbox):
    window = whole.window(*whole.to_pixel(*crop.to_lonlat(0, 0)), *crop.shape)
    inside = RasterGrid.from_map(crop).rasterize_bbox(bbox)
    for name in ("blocked", "covered", "obstacle_types"):
        assert np.array_equal(getattr(crop, name)[inside], getattr(window, name)[inside]), name
    # A crop's edge blocks, which raises the prices next to it.
    margin = CLEARANCE_CELLS + int((~inside).sum(axis=0).max())
    interior = np.s_[margin:-margin, margin:-margin]
    assert np.array_equal(crop.price[interior], window.price[interior])
    for name, plane in crop.classes.items():
        assert (plane == window.classes[name]).mean() > 0.999, name


def add_random_landscape(city, rng):
    """Add a cut coast, a cut river, a lake with an island, a forest, buildings and lines."""

    def sample_line(y, amplitude_m):
        xs = np.linspace(40, SIZE_M - 40, 12)
        return [(x, y + rng.uniform(-amplitude_m, amplitude_m)) for x in xs]

    city.bounds = [(0, 0, SIZE_M, SIZE_M)]
    coast = sample_line(200, 150)
    for points in ([None, *coast[:6]], [*coast[5:], None]):
        city.add_way(points, "natural=coastline")
    banks = [city.add_way(sample_line(y, 30)) for y in (450, 650)]
    city.add_multipolygon([*banks, 77777], "natural=water")
    shore = city.create_ring(50, 750, 550, 1150)
    lake = [
        city.add_way(shore[:3]),
        city.add_way(shore[2:]),
        city.add_area(200, 850, 400, 1000, ""),
    ]
    city.add_multipolygon(lake, "natural=water")
    city.add_multipolygon([city.add_area(600, 720, 1000, 1190, "")], "landuse=forest")
    for x in rng.uniform(0, SIZE_M / 2, 8):
        city.add_area(x, 700, x + 25, 740)
    for tags in LINE_TAGS * 2:
        points = [tuple(point) for point in rng.uniform(0, (SIZE_M * 0.7, SIZE_M), (3, 2))]
        if rng.random() < 0.3:
            city.add_node(*points[0], "barrier=gate locked=yes")
        city.add_way(points, tags)


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32), cell_m=st.sampled_from([1, 2]), classes=st.booleans())
def test_crops_of_a_random_landscape(city, seed, cell_m, classes):
    city, rng = type(city)(city.directory), np.random.default_rng(seed)
    add_random_landscape(city, rng)
    path = city.write_file()
    whole = build_map(path, MapOptions(cell_m=cell_m, classes=classes))
    for west, south in rng.uniform(10, SIZE_M - 260, (4, 2)):
        width, height = rng.uniform(60, 250, 2)
        bbox = BoundingBox(*city.to_bbox(west, south, west + width, south + height))
        crop = build_map(path, MapOptions(bbox=bbox, cell_m=cell_m, classes=classes))
        assert_crop_equals_whole(crop, whole, bbox)


def test_crops_of_monaco_near_its_coast_and_border():
    path = get_packaged_path("data/extracts/monaco.osm.pbf")
    whole = ws.load_map(path)
    for edges in [(7.410, 43.726, 7.416, 43.732), (7.434, 43.746, 7.442, 43.751)]:
        bbox = BoundingBox(*edges)
        assert_crop_equals_whole(ws.load_map(path, bbox=bbox), whole, bbox)


@pytest.mark.parametrize("is_nested", [False, True])
def test_crop_of_a_vector_file_sees_a_distant_coast(city, is_nested):
    def create_feature(points, tags):
        coordinates = [city.to_lonlat(*point) for point in points]
        geometry = {"type": "LineString", "coordinates": coordinates}
        properties = {"tags": tags} if is_nested else tags
        return {"type": "Feature", "geometry": geometry, "properties": properties}

    features = [
        create_feature([(0, 900), (1000, 800)], {"natural": "coastline"}),
        create_feature([(500, 0), (500, 1000)], {"man_made": "pier"}),
    ]
    path = city.directory / "coast.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    bbox = BoundingBox(*city.to_bbox(400, 100, 600, 300))
    crop = ws.load_map(path, bbox=bbox)
    assert_crop_equals_whole(crop, ws.load_map(path), bbox)
    assert [city.is_blocked(crop, x, 200) for x in (450, 500)] == [True, False]


def test_crop_does_not_read_distant_buildings(city):
    city.add_area(10, 10, 20, 20)
    city.add_area(510, 510, 520, 520)
    assert city.load_map(bbox=city.to_bbox(500, 500, 600, 600)).report.read == {"building": 1}
