import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from wavesearch.errors import InputError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.mazes import generate_maze
from wavesearch.routes import district as district_module
from wavesearch.routes.building import list_offline_districts
from wavesearch.routes.district import is_district, load_district
from wavesearch.routes.district_config import (
    Footprint,
    GeoExtent,
    HeldOutRegion,
    list_packaged_districts,
)
from wavesearch.routes.sampling import route_set

TOML_HEADER = 'format = 1\nsource = "town.npy"\n'
TOML_RECTANGLE = '[[held_out]]\nsplit = "val"\ntop = {}\nleft = 0\nheight = {}\nwidth = 300\n'


def write_town(directory, seed=0):
    blocked = generate_maze("rooms", 620, 320, corridor=12, wall=8, rng=np.random.default_rng(seed))
    np.save(directory / "town.npy", blocked)
    return blocked


@pytest.fixture
def toml_path(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path / "cache"))
    write_town(tmp_path)
    (tmp_path / "town.toml").write_text(TOML_HEADER + TOML_RECTANGLE.format(0, 300))
    return tmp_path / "town.toml"


def test_helsinki_holds_out_a_quarter_under_both_obstacle_rules():
    buildings, walk = load_district("helsinki"), load_district("helsinki-walk")
    assert np.array_equal(buildings.training_mask, walk.training_mask)
    assert 0.72 < buildings.training_mask.sum() / buildings.ground.covered.sum() < 0.78
    assert route_set(walk, "test", n=6).count_training_overlap([buildings.description]) == 0
    assert route_set(walk, "train", n=6).count_training_overlap([buildings.description]) == 6


@pytest.mark.parametrize(
    ("name", "shape", "origin"),
    [
        ("helsinki", (1698, 1065), (385412, 6673150)),
        ("monaco-walk", (3208, 3236), (371867, 4845524)),
    ],
)
def test_grid_is_that_of_the_first_release(name, shape, origin):
    """Held-out rectangles are offsets from the origin, in users' files and in stored runs."""
    footprint = load_district(name).footprint
    assert (footprint.shape, (footprint.place.west, footprint.place.north)) == (shape, origin)


def test_only_the_amsterdam_districts_need_a_download():
    online = set(list_packaged_districts()) - set(list_offline_districts())
    assert online == {"de-pijp", "zuid-centrum"}


def test_is_district_distinguishes_districts_from_map_files(tmp_path):
    (built := tmp_path / "town.v2").mkdir()
    assert all(map(is_district, ["helsinki", "helsinky", "town.TOML", built]))
    assert not any(map(is_district, ["town.osm.pbf", "lab.yaml", tmp_path / "town.v3"]))


def test_built_district_needs_no_map_library(tmp_path):
    load_district("helsinki", classes=True).save(tmp_path)
    script = f"""
import sys
libraries = "geopandas rasterio shapely osmnx osmium pyproj tomlkit cachetools"
sys.modules.update(dict.fromkeys(libraries.split()))
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.routes.district import load_district
from wavesearch.routes.sampling import route_set
from wavesearch.search.planner import ExactPlanner
for name in {str(tmp_path)!r}, "helsinki":
    district = load_district(name, classes=True)
    routes = route_set(district, "val", n=2)
    report = evaluate(ExactPlanner(), routes, trained_on=[district.description])
    print(report.solved.solved, len(district.ground.classes), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 4 False\n" * 2


def test_cache_is_keyed_on_the_file_content_and_the_code(toml_path, monkeypatch):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(load_district, [toml_path, toml_path])
    assert first.sampling_digest == second.sampling_digest
    blocked = write_town(toml_path.parent, seed=1)
    changed = load_district(toml_path)
    assert np.array_equal(changed.ground.blocked, blocked)
    monkeypatch.setattr(district_module, "compute_source_digest", lambda *_: "edited")
    assert load_district(toml_path).description == changed.description
    assert len(list(toml_path.parent.glob("cache/districts/*/"))) == 3


@pytest.mark.parametrize(
    "pattern", ["districts/*/ground.npz", "districts/*/*.json", "routes/*.npy"]
)
def test_truncated_cache_entry_is_rebuilt(toml_path, pattern):
    expected = route_set(toml_path, "val", window=64, n=3).fingerprint
    (path,) = toml_path.parent.glob(f"cache/{pattern}")
    path.write_bytes(path.read_bytes()[:140])
    assert route_set(toml_path, "val", window=64, n=3).fingerprint == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML_HEADER.replace("1", "2"), "format 2"),
        (TOML_HEADER + "obstacle = 'walk'", "Did you mean 'obstacles'"),
        (TOML_HEADER.replace("town", "missing"), "missing.npy does not exist"),
        ("format = 1", "source"),
        (TOML_HEADER + TOML_RECTANGLE.format(0, 299), "height.*300"),
        (TOML_HEADER + TOML_RECTANGLE.format(400, 300), "rectangle 1 leaves the map"),
        (
            TOML_HEADER + TOML_RECTANGLE.format(0, 300) + TOML_RECTANGLE.format(299, 300),
            "1 and 2 overlap",
        ),
        (TOML_HEADER.replace("town", r"C:\Users\me\town"), "backslashes"),
        (TOML_HEADER.replace("town", r"maps\town"), "backslashes"),
        (TOML_HEADER + r'layers = [{ role = "obstacles", source = "d\new.shp" }]', "backslashes"),
    ],
)
def test_invalid_toml_is_rejected(toml_path, text, message):
    toml_path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_district(toml_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("routes.npz", "^There is no file 'routes.npz'.$"),
        ("town.osm.pbf", "^There is no file 'town.osm.pbf'.$"),
        ("monacco", "no district 'monacco'.*Did you mean 'monaco'"),
    ],
)
def test_missing_file_is_distinguished_from_unknown_district(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        load_district(name)


def test_missing_split_is_not_sampled_from_the_training_region(toml_path):
    with pytest.raises(InputError, match="has no test split"):
        route_set(toml_path, "test")


def test_blocks_key_reverses_an_image(tmp_path):
    Image.fromarray(mask := np.eye(4, dtype=bool)).save(tmp_path / "a.png")
    (tmp_path / "a.toml").write_text('format = 1\nsource = "a.png"\nblocks = "white"')
    assert np.array_equal(load_district(tmp_path / "a.toml").ground.blocked, mask)


def test_training_overlap_compares_positions_not_files():
    def create_footprint(name, west, north, held_out=(), epsg=32635):
        return Footprint(
            name=name,
            source=name,
            source_digest=name,
            shape=(640, 640),
            place=GeoExtent(epsg=epsg, west=west, north=north, bbox=(24, 60, 25, 61)),
            held_out=held_out,
        )

    region = HeldOutRegion(split="test", top=0, left=0, height=300, width=300)
    overlaps = create_footprint("trained", 1000, 5000, (region,)).overlaps_training_region
    shifted = create_footprint("shifted", 900, 5100)
    assert not overlaps(shifted, CellRectangle(0, 0, 400, 400))
    assert overlaps(shifted, CellRectangle(0, 0, 401, 400))
    assert not overlaps(create_footprint("adjacent", 1640, 5000), CellRectangle(0, 0, 640, 640))
    assert overlaps(create_footprint("next zone", 7e5, 5000, epsg=32634), CellRectangle(0, 0, 9, 9))
