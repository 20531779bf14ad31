"""Saved maps, and the cache of built maps."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.errors import MapError
from wavesearch.maps import geotiff, load
from wavesearch.maps.georeference import Georeference
from wavesearch.maps.store import read_map, save_map

MASK = np.eye(6, 9, dtype=bool)


def create_map(blocked=MASK, **fields):
    georeference = Georeference(32635, 500_000, 6_670_000)
    return replace(ws.Map.from_mask(blocked), georeference=georeference, **fields)


@pytest.fixture
def source(tmp_path):
    geotiff.write_geotiff(create_map(), tmp_path / "town.tif")
    return tmp_path / "town.tif"


@pytest.fixture
def builds(monkeypatch):
    """The calls of the GeoTIFF reader, which happen only on a cache miss."""
    calls, build_map = [], geotiff.build_map

    def record_call(*arguments):
        calls.append(arguments)
        return build_map(*arguments)

    monkeypatch.setattr(geotiff, "build_map", record_call)
    return calls


def test_saved_map_loads_back(tmp_path):
    expected = create_map(
        covered=~np.eye(6, 9, k=1, dtype=bool),
        classes={"surface": MASK * np.uint8(3)},
        obstacle_types=MASK * np.uint8(2),
        barrier_segments=np.array([[0.5, 1, 2, 3.25]]),
        credit="© Test",
    )
    expected.report.read["building"] = 3
    save_map(expected, tmp_path / "town.npz")
    loaded = ws.load_map(tmp_path / "town.npz")
    np.testing.assert_equal(
        {name: getattr(loaded, name) for name in ws.Map.__dataclass_fields__},
        {name: getattr(expected, name) for name in ws.Map.__dataclass_fields__},
    )


@pytest.mark.parametrize(
    "arrays",
    [
        {"about": np.array([{}], dtype=object)},
        {"mask": MASK},
        {"about": np.array('{"version": 1}'), "blocked": MASK, "price": MASK},
        {"about": np.array("[]"), "blocked": MASK, "price": MASK},
    ],
)
def test_other_npz_files_are_rejected(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(MapError, match="as a saved map"):
        read_map(tmp_path / "a.npz")


def test_saved_map_rejects_options_that_it_would_ignore(tmp_path):
    save_map(ws.Map.from_mask(MASK, cell_m=2), path := tmp_path / "a.npz")
    assert ws.load_map(path).cell_m == ws.load_map(path, cell_m=2).cell_m == 2
    for options in {"cell_m": 3}, {"clearance_price": 0}:
        with pytest.raises(MapError, match="saved with"):
            ws.load_map(path, **options)


def test_cache_is_keyed_on_the_file_content_and_the_code(source, builds, monkeypatch):
    ws.load_map(source)
    ws.load_map(source)
    assert len(builds) == 1
    geotiff.write_geotiff(create_map(~MASK), source)
    assert np.array_equal(ws.load_map(source).blocked, ~MASK)
    monkeypatch.setattr(load, "compute_source_digest", lambda *_: "edited")
    ws.load_map(source)
    assert len(builds) == 3


def test_truncated_cache_entries_are_rebuilt(source, tmp_path):
    extent = load.MapSource(source, load.MapOptions()).get_extent()
    ws.load_map(source)
    entries = [path for path in tmp_path.glob("cache/maps/*") if path.suffix in (".npz", ".json")]
    assert len(entries) == 2
    for path in entries:
        path.write_bytes(path.read_bytes()[:20])
    assert np.array_equal(ws.load_map(source).blocked, MASK)
    assert load.MapSource(source, load.MapOptions()).get_extent() == extent


def test_cache_hit_imports_no_map_library(source):
    ws.load_map(source)
    script = "import sys, wavesearch; wavesearch.load_map(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, source], text=True).split()
    assert not {"geopandas", "rasterio", "shapely", "osmnx", "osmium", "pyproj"} & set(modules)
