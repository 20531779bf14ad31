"""`wavesearch build`, and the districts that users define, through the commands."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from PIL import Image

from wavesearch.errors import InputError
from wavesearch.maps.grid_map import Map
from wavesearch.maps.mazes import generate_maze
from wavesearch.maps.metadata import Surface
from wavesearch.routes.building import select_held_out_regions
from wavesearch.routes.district import District, load_district
from wavesearch.routes.district_config import DistrictConfig, Footprint, format_district_toml

UTM_EPSG, WEST, SOUTH = 32635, 500_000, 6_670_000
LAYERED_TOML = """
format = 1
source = "town.geojson"
obstacles = "buildings"
[[layers]]
source = "works.geojson"
role = "obstacles"
[[layers]]
source = "noise.shp"
role = "noise"
crs = 32635
value = 6
"""


def create_district(grid_map):
    footprint = Footprint(name="town", source="town", source_digest="", shape=grid_map.shape)
    return District(grid_map, footprint)


def generate_rooms(height, width):
    return generate_maze("rooms", height, width, corridor=12, wall=14, rng=np.random.default_rng(0))


def write_boxes(name, boxes, **columns):
    """Write boxes in metres from (WEST, SOUTH). A Shapefile is left without its .prj."""
    polygons = shapely.box(*(np.array(boxes) + [WEST, SOUTH] * 2).T)
    geopandas.GeoDataFrame(columns, geometry=polygons, crs=UTM_EPSG).to_file(name)
    Path(name).with_suffix(".prj").unlink(missing_ok=True)


def convert_to_lonlat(x, y):
    return pyproj.Transformer.from_crs(UTM_EPSG, 4326, always_xy=True).transform(
        WEST + x, SOUTH + y
    )


@pytest.fixture
def run_route(wavesearch):
    """Route northwards from a lake, past the obstacle of a layer of town.toml."""
    write_boxes(
        "town.geojson",
        [(20, 70, 80, 90), (10, 0, 90, 25), (0, -5, 100, -4)],
        building=["yes", None, "yes"],
        natural=[None, "water", None],
    )
    write_boxes("works.geojson", [(20, 50, 80, 54)])
    write_boxes("noise.shp", [(0, 0, 100, 45)])
    Path("town.toml").write_text(LAYERED_TOML)
    start, goal = ("{1},{0}".format(*convert_to_lonlat(50.5, y)) for y in (10.5, 60.5))
    return lambda line: wavesearch(f"route --planner exact --from {start} --to {goal} {line}")


def test_about_a_quarter_is_held_out():
    blocked = generate_rooms(1300, 1600)
    district = select_held_out_regions(create_district(Map.from_mask(blocked)), 256)
    assert {region.split for region in district.footprint.held_out} == {"val", "test"}
    assert 0.18 < 1 - district.training_mask.mean() < 0.3
    with pytest.raises(InputError, match="too small to split"):
        select_held_out_regions(create_district(Map.from_mask(blocked[:500, :500])), 256)


def test_only_areas_with_buildings_are_held_out():
    """The southern half has as many obstacles as the northern half, but they are water."""
    blocked = generate_rooms(1280, 1280)
    surface = np.where(blocked, Surface.BUILDING, Surface.NONE).astype(np.uint8)
    surface[640:] = Surface.NONE
    grid_map = replace(Map.from_mask(blocked), classes={"surface": surface})
    held_out = select_held_out_regions(create_district(grid_map), 256).footprint.held_out
    assert len(held_out) == 2
    assert all(region.top + region.height <= 640 for region in held_out)


def test_squares_with_an_unmapped_gap_are_not_held_out():
    blocked = generate_rooms(1280, 1280)
    for top, left in product((60, 380, 700), range(60, 1280, 320)):
        blocked[top : top + 200, left : left + 200] = False
    district = select_held_out_regions(create_district(Map.from_mask(blocked)), 256)
    assert [region.top for region in district.footprint.held_out] == [960] * 4


def test_toml_text_loads_back(tmp_path):
    region = {"split": "val", "top": 1, "left": 2, "height": 300, "width": 400}
    source = "Ä 'a' \"b\" #c\U0001f600.shp"
    config = DistrictConfig(format=1, source=source, crs=3067, bbox=(1, 2, 3, 4), held_out=[region])
    (tmp_path / "a.toml").write_text(format_district_toml(config), encoding="utf-8")
    assert DistrictConfig.from_file(tmp_path / "a.toml") == config


def test_build_takes_a_crs_and_a_bbox(wavesearch):
    write_boxes("a.shp", [(x, y, x + 20, y + 20) for x, y in product(range(0, 800, 50), repeat=2)])
    bbox = ",".join(map(str, [*convert_to_lonlat(0, 0), *convert_to_lonlat(700, 700)]))
    code, stdout, _ = wavesearch(f"build a.shp --n 1 --json --crs EPSG:32635 --bbox [{bbox}]")
    (result,) = json.loads(stdout)
    assert (code, result["files"]) == (0, ["a.toml", "a-planes.png"])
    assert load_district("a.toml").description == result["district"]


def test_build_never_changes_an_existing_toml(wavesearch):
    np.save("town.npy", generate_rooms(700, 700))
    assert wavesearch("build town.npy --n 1 --out districts")[0] == 0
    toml_path = Path("districts/town.toml")
    for edit, expected_code in ("# a comment\n", 0), ('blocks = "white"\n', 2):
        toml_path.write_text(text := edit + toml_path.read_text())
        assert wavesearch("build town.npy --n 1 --out districts")[0] == expected_code
        assert toml_path.read_text() == text


def test_layers_apply_to_build_eval_and_route(wavesearch, run_route):
    assert wavesearch("build town.toml --window 64 --n 2 --geotiff --portable")[0] == 0
    with rasterio.open("town-planes.tif") as dataset:
        samples = dataset.sample([(WEST + 50, SOUTH + y) for y in (52, 10)])
        assert [(bands[0], bands[2]) for bands in samples] == [(1, 0), (0, 6)]
    reports = json.loads(wavesearch("eval exact --district town.toml --window 64 --n 2 --json")[1])
    assert reports[0]["solved"]["solved"] == 2
    from_toml, from_built, quiet = (
        json.loads(run_route(f"{line} --json")[1])
        for line in ("town.toml", "town-built", "town.toml --prefer quiet")
    )
    assert from_toml == from_built
    assert from_toml["length_m"] > 80
    assert quiet["cost"] > from_toml["cost"] + 50


def test_obstacles_option_overrides_the_district(run_route):
    code, _, stderr = run_route("town.toml --obstacles walk")
    assert (code, "water" in stderr) == (2, True)


def test_prefer_quiet_reports_a_map_without_noise(run_route):
    assert "changed nothing" in run_route("town.geojson --obstacles buildings --prefer quiet")[2]
    assert "changed nothing" not in run_route("town.toml --prefer quiet")[2]


def test_no_output_replaces_a_source_file(wavesearch, run_route):
    content = Path("works.geojson").read_bytes()
    assert "replace an input" in run_route("town.toml --out works.geojson")[2]
    assert Path("works.geojson").read_bytes() == content
    Image.fromarray(np.indices((64, 64))[0] > 5).save("lab-planes.png")
    Path("lab.yaml").write_text("image: lab-planes.png\nresolution: 1")
    for source in "lab-planes.png", "lab.yaml":
        Path("lab.toml").write_text(f'format = 1\nsource = "{source}"')
        assert "replace an input" in wavesearch("build lab.toml --window 64 --n 1")[2]
