"""Vector files: coordinate systems, where tags are kept, and rows without any."""

import json

import geopandas
import numpy as np
import pytest
import shapely

import wavesearch as ws
from wavesearch.errors import MapError


def load_squares(town, properties):
    """Load one 10 m square for each item of `properties`; return the map and which ones block."""
    wests = range(0, 20 * len(properties), 20)
    rings = [[town.to_lonlat(*p) for p in town.create_ring(x, 0, x + 10, 10)] for x in wests]
    features = [
        {
            "type": "Feature",
            "properties": row,
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }
        for row, ring in zip(properties, rings, strict=True)
    ]
    path = town.directory / "squares.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    grid_map = ws.load_map(path)
    return grid_map, [town.is_blocked(grid_map, x + 5, 5) for x in wests]


def format_hstore(tags):
    return ", ".join(f'"{key}"=>"{value}"' for key, value in tags.items())


@pytest.mark.parametrize("encode", [dict, json.dumps, format_hstore])
def test_nested_tags_follow_the_rules(town, encode):
    tags = [{"building": "yes"}, {"building": "roof"}, {"landuse": "grass"}, {"natural": "water"}]
    rows = [{"type": "way", "id": index, "tags": encode(row)} for index, row in enumerate(tags)]
    grid_map, blocked = load_squares(town, rows)
    assert blocked == [True, False, False, True]
    assert "OpenStreetMap" in grid_map.credit


@pytest.mark.parametrize("value", ["old, brick", ["old", "brick"], {"era": "old"}, 7])
def test_tags_column_without_osm_tags_is_ignored(town, value):
    grid_map, blocked = load_squares(town, [{"tags": value}] * 2)
    assert blocked == [True, True]
    assert not grid_map.report.warnings


def test_untagged_polygon_among_tagged_ones_blocks(town):
    rows = [
        {"building": "yes"},
        {"name": "School"},
        None,
        {"building": "no"},
        {"leisure": "park"},
        {"@id": "way/1"},
    ]
    grid_map, blocked = load_squares(town, rows)
    assert blocked == [True, True, True, False, False, False]
    assert "2 polygons have no OpenStreetMap tag" in str(grid_map.report)


def write_geometries(town, name, geometries, crs=4326, **columns):
    """Write `geometries`, given in the town's metres, to a file in `crs`, and return its path."""
    projected = shapely.transform(geometries, lambda xy: xy + np.array([town.east, town.north]))
    table = geopandas.GeoDataFrame(columns, geometry=projected, crs=32635)
    table.to_crs(crs).to_file(town.directory / name)
    return town.directory / name


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", 4326), ("a.gpkg", 3857), ("a.shp", "+proj=utm +zone=35 +units=ft")],
)
def test_any_crs_is_measured_in_metres(town, name, crs):
    block = shapely.box(10, 10, 50, 50) - shapely.box(20, 20, 30, 30)
    grid_map = ws.load_map(write_geometries(town, name, [block, None], crs))
    assert town.count_obstacle_cells(grid_map) == 1500
    assert grid_map.report.lost == {"building": 1}


def test_missing_crs_is_never_guessed(town):
    path = write_geometries(town, "a.shp", [shapely.box(0, 0, 10, 10)], 32635)
    ws.load_map(path)
    path.with_suffix(".prj").unlink()
    with pytest.raises(MapError, match=r"\.prj"):
        ws.load_map(path)
    assert town.count_obstacle_cells(ws.load_map(path, crs=32635)) == 100
    with pytest.raises(MapError, match="not a coordinate system"):
        ws.load_map(path, crs="Dutch")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (shapely.to_geojson(shapely.box(5e5, 6e6, 5.001e5, 6.0001e6)), "metres"),
        ('{"type": "FeatureCollection", "features": []}', "no features"),
        (shapely.to_geojson(shapely.Point(5, 52)), "no features"),
        (shapely.to_geojson(shapely.box(0, 0, 60, 40)), "if those numbers are metres"),
        ('{"type": "FeatureColl', "truncated"),
    ],
)
def test_invalid_geojson_raises_map_error(tmp_path, text, message):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(MapError, match=message):
        ws.load_map(tmp_path / "a.geojson")


def test_tag_columns_follow_the_rules(town):
    _, blocked = load_squares(town, [{"building": True}, {"building": False}, {"natural": "water"}])
    assert blocked == [True, False, True]


def test_other_tags_column_of_gdal_is_read(town):
    geometries = [
        shapely.box(-20, 10, 60, 20),
        *shapely.linestrings([[(x, 0), (x, 30)] for x in (20, 40)]),
    ]
    columns = {
        "natural": ["water", None, None],
        "highway": [None, "footway", "footway"],
        "other_tags": [None, r'"name"=>"The \"Old\" One"', r'"name"=>"\"B\"","foot"=>"no"'],
    }
    grid_map = ws.load_map(write_geometries(town, "a.gpkg", geometries, **columns))
    assert [town.is_blocked(grid_map, x, 15) for x in (20, 30, 40)] == [False, True, True]


def test_lines_of_an_untagged_table_block(town):
    path = write_geometries(town, "a.geojson", [shapely.LineString([(0, 0.5), (30, 0.5)])])
    assert town.is_blocked(ws.load_map(path), 15, 0)


def test_several_untagged_tables_have_a_warning(town):
    path = write_geometries(town, "a.gpkg", [shapely.box(0, 0, 9, 9)])
    geopandas.read_file(path).to_file(path, layer="landuse")
    assert "2 tables" in ws.load_map(path).report.caveats[0]


def test_exported_fence_polygon_is_a_ring_with_its_gate(town):
    geometries = [shapely.box(0, 0, 40, 40), shapely.Point(20, 0)]
    path = write_geometries(town, "a.geojson", geometries, barrier=["fence", "gate"])
    assert town.find_route(ws.load_map(path), (20, 20), (20, 50)).length_m > 80
