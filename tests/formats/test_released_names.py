"""Every documented Python name keeps its import path, its arguments and its fields."""

import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import wavesearch as ws
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.maps.layers import Layer, with_layers
from wavesearch.maps.movingai import read_scenarios
from wavesearch.networks.frontier.layout import CELLS, FEATURES, OUTPUTS, FrontierSize
from wavesearch.routes.district import load_district
from wavesearch.routes.sampling import route_set

V1 = Path(__file__).parent / "v1"

# Positional parameters in their order, then keyword parameters.
SIGNATURES = {
    ":load_map": ("path", "obstacles bbox place classes cell_m clearance_price crs blocks"),
    ":load_planner": ("name", "engine device threads window revision trust_code"),
    "routes.district:load_district": ("name", "classes obstacles"),
    "routes.sampling:route_set": ("district split", "window n seed"),
    "evaluation.evaluate:evaluate": ("planner routes", ""),
    "maps.geotiff:write_geotiff": ("ground path", ""),
    "maps.store:save_map": ("ground path", ""),
    "maps.movingai:read_scenarios": ("path", ""),
    "maps.layers:with_layers": ("ground layers", ""),
    "render.planes:planes_picture": ("ground", ""),
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_function_accepts_documented_arguments(name):
    module_name, function_name = name.split(":")
    function = getattr(import_module(f"wavesearch.{module_name}".rstrip(".")), function_name)
    positional, keywords = (names.split() for names in SIGNATURES[name])
    signature = inspect.signature(function)
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*positional, **dict.fromkeys(keywords))


def test_map_route_and_step_have_documented_fields():
    grid_map = ws.Map.from_mask(np.zeros((9, 9), bool), cell_m=1.0, clearance_price=0)
    grid_map = grid_map.window(top=0, left=0, height=6, width=8)
    assert grid_map.blocked.shape == grid_map.price.shape == (6, 8)
    planner = ws.load_planner("frontier", engine="torch")
    assert isinstance(planner, ws.Planner)
    route = planner.route(grid_map, (2, 1), (2, 6))
    assert isinstance(route, ws.Route)
    assert (route.status, route.reason, route.length_m, route.cost) == ("found", "", 5, 5)
    assert (len(route.pixels), len(route.polyline), route.drawing.sum()) == (6, 2, 6)
    assert not route.notes
    assert planner.routes([(grid_map, (2, 1), (2, 6))])[0].passes == route.passes
    first, *_, last = planner.trace(grid_map, (2, 1), (2, 6))
    assert (last.number, str(last.state), last.route.status) == (route.passes, "DONE", "found")
    assert first.pad.shape == first.parents.shape == (6, 8)
    assert last.awake.shape[1] == 2
    assert issubclass(ws.InputError, ValueError)


def test_district_route_set_and_report_have_documented_fields():
    district = load_district(V1 / "town-built")
    assert district.training_mask.shape == district.ground.shape == (350, 442)
    assert district.description["name"] == "town"
    routes = route_set(district, "test", window=48, n=3, seed=0)
    example = routes[0]
    _, start, goal = example.query
    assert example.path[[0, -1]].tolist() == [list(start), list(goal)]
    assert example.cost >= example.length_m > 0
    assert example.detour >= 1 - 1e-6
    assert example.band.endswith(" m")
    report = evaluate(ws.load_planner("exact"), routes)
    assert (report.solved.value, report.share("polyline").value, len(report.records)) == (1, 1, 3)
    assert report.solved.interval == pytest.approx((0.4385, 1), abs=1e-4)


def test_layer_accepts_documented_keys():
    keys = {"source", "role", "column", "value", "breaks", "band", "layer", "width_m", "crs"}
    assert keys <= Layer.model_fields.keys()
    layer = Layer(source=str(V1 / "town.geojson"), role="noise", value=5, crs="EPSG:32631")
    assert with_layers(ws.load_map(V1 / "map.npz"), [layer]).classes["noise"].max() == 5


def test_scenario_has_row_column_endpoints(tmp_path):
    (path := tmp_path / "a.scen").write_text("version 1\n0 a.map 4 3 1 0 3 2 2.83\n")
    (scenario,) = read_scenarios(path)
    assert (scenario.start, scenario.goal) == ((0, 1), (2, 3))


def test_frontier_layout_keeps_names_that_custom_models_import():
    assert (CELLS, FEATURES, OUTPUTS) == (4, 29, 15)
    defaults = {"width": 64, "depth": 2, "hidden": 128, "key": 2, "value": 8, "reach": 3}
    assert FrontierSize().model_dump(include=set(defaults)) == defaults
