"""The independent check passes a correct raster, and detects each kind of wrong one."""

import importlib.util
import sys
from functools import partial
from pathlib import Path

import pytest

import wavesearch as ws

SCRIPT = Path(__file__).parents[2] / "diagnostics/walk_graph_check.py"


@pytest.fixture
def check_town(town, monkeypatch):
    """Return a function that checks a town of two streets, joined across a railway in the west."""
    spec = importlib.util.spec_from_file_location(SCRIPT.stem, SCRIPT)
    script = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, SCRIPT.stem, script)
    spec.loader.exec_module(script)
    town.bounds = [(0, 0, 300, 200)]
    town.add_area(280, 5, 290, 15)
    town.add_way([(-20, 100), (320, 100)], "railway=rail")
    town.add_way([(20, 40), (20, 160)], "highway=footway")
    for y in (40, 160):
        town.add_way([(x, y) for x in range(20, 300, 60)], "highway=residential")
    return partial(script.check_file, town.write_file(), route_count=10, seed=0)


def test_correct_raster_passes(check_town):
    metrics = check_town()
    assert metrics["outdoor_graph"] == {"pairs": 45, "connected_fraction": 1.0}
    assert (metrics["routes"], metrics["illegal_routes"]) == (10, [])


def test_raster_without_the_railway_has_illegal_routes(check_town, monkeypatch):
    monkeypatch.setattr(ws, "load_map", partial(ws.load_map, obstacles="buildings"))
    assert check_town()["illegal_routes"]


def test_raster_without_the_crossing_disconnects_pairs(check_town, town, monkeypatch):
    grid_map = town.load_map()
    grid_map.blocked[town.to_cell(grid_map, 20, 100)[0]] = True
    monkeypatch.setattr(ws, "load_map", lambda _: grid_map)
    assert check_town()["outdoor_graph"]["connected_fraction"] == pytest.approx(20 / 45, abs=1e-4)
