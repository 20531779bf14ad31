"""The shipped frontier network, free-running."""

import importlib.util
import json
import shutil
import subprocess
import sys
from itertools import groupby

import numpy as np
import pytest
import safetensors.numpy

import wavesearch as ws
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.files import get_packaged_path
from wavesearch.maps.scatter import generate_sharp_prices
from wavesearch.networks import runtime
from wavesearch.networks.frontier import teacher
from wavesearch.routes.sampling import route_set
from wavesearch.routes.selection import select_route_set
from wavesearch.search.rollout import RolloutOverrides

requires_onnx = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime"), reason="onnxruntime is not installed"
)


@pytest.fixture(scope="module")
def planner():
    return ws.load_planner("frontier")


@pytest.fixture(scope="module")
def routes():
    return route_set("helsinki", "val", window=96, n=24)


@pytest.fixture
def run_copy(tmp_path):
    return shutil.copytree(get_packaged_path("runs/frontier"), tmp_path / "copy")


def edit_config(directory, edit):
    config = json.loads((directory / "config.json").read_bytes())
    edit(config)
    (directory / "config.json").write_text(json.dumps(config))


def test_solves_routes_without_teacher(planner, routes, monkeypatch):
    for name in ("fill_labels", "get_transition", "compute_next_state"):
        monkeypatch.delattr(teacher, name)
    assert evaluate(planner, routes).solved.solved == len(routes)


def test_shuffled_trunk_solves_nothing(run_copy, routes):
    rng = np.random.default_rng(0)
    weights = safetensors.numpy.load_file(run_copy / "model.safetensors")
    for name, tensor in weights.items():
        if name.startswith("trunk."):
            weights[name] = rng.permutation(tensor.ravel()).reshape(tensor.shape)
    safetensors.numpy.save_file(weights, run_copy / "model.safetensors")
    shuffled = ws.load_planner(run_copy, engine="torch")
    limited = shuffled.with_overrides(lambda _: RolloutOverrides(max_passes=250))
    assert evaluate(limited, routes[:8]).solved.solved == 0


@requires_onnx
def test_onnx_matches_torch(routes):
    queries = [example.query for example in routes]
    actual, expected = (
        ws.load_planner("frontier", engine=engine).routes(queries) for engine in ("onnx", "torch")
    )
    assert [route.status for route in actual] == [route.status for route in expected]
    expected_lengths = [route.length_m for route in expected]
    assert [route.length_m for route in actual] == pytest.approx(expected_lengths, rel=0.01)


@requires_onnx
@pytest.mark.usefixtures("planner")
def test_warm_start_does_not_import_torch():
    program = (
        "import sys, wavesearch as ws\n"
        "route = ws.load_planner().route(ws.Map.from_mask([[0] * 9]), (0, 0), (0, 8))\n"
        "print(route.status, 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["found", "False"]


def test_trace_passes_through_states_and_ends_with_route(planner, routes):
    query = routes[0].query
    steps, route = list(planner.trace(*query)), planner.route(*query)
    states = [state for state, _ in groupby(step.state for step in steps)]
    assert states == ["SEARCH", "BACK", "DRAW", "DONE"]
    assert [step.number for step in steps] == list(range(1, route.passes + 1))
    assert (steps[-1].route.pixels == route.pixels).all()
    assert ((steps[-1].pad > 0) == route.drawing).all()


@pytest.mark.parametrize("density", [0.0, 0.2, 0.45])
@pytest.mark.parametrize("clearance_price", [0.0, 4.0, None])
@pytest.mark.parametrize("connectivity", [4, 8])
def test_matches_exact_planner_on_small_maps(planner, density, clearance_price, connectivity):
    # Not Hypothesis: its examples depend on the imported source, and a network has rare errors.
    rng, queries = np.random.default_rng([round(100 * density), connectivity]), []
    for shape in [(1, 1), (1, 9), (7, 1), *rng.integers(2, 22, (12, 2))]:
        blocked = rng.random(shape) < density
        start, goal = (tuple(rng.integers(shape)) for _ in range(2))
        blocked[start] = blocked[goal] = False
        prices = (
            {"price": generate_sharp_prices(blocked.shape, rng)}
            if clearance_price is None
            else {"clearance_price": clearance_price}
        )
        queries.append(
            (ws.Map.from_mask(blocked, connectivity=connectivity, **prices), start, goal)
        )
    for query, batched in zip(queries, planner.routes(queries), strict=True):
        exact, single = ws.load_planner("exact").route(*query), planner.route(*query)
        assert batched.status == single.status == exact.status
        assert batched.length_m == pytest.approx(single.length_m, rel=0.01, nan_ok=True)
        tolerance = 0.15 if clearance_price is None else 0.06
        assert single.cost == pytest.approx(exact.cost, rel=tolerance, nan_ok=True)


@pytest.mark.parametrize("district", ["price-fields", "maze-unique", "easy-to-hard-21"])
def test_solves_sharp_prices_and_4_connected_mazes(planner, district):
    report = evaluate(planner, select_route_set(district, split="val", n=40))
    assert report.solved.solved == 40


@requires_onnx
def test_pass_that_is_shared_among_threads_gives_same_route(monkeypatch, routes):
    expected = ws.load_planner(threads=1).route(*routes[0].query)
    monkeypatch.setattr("wavesearch.networks.frontier.planner.MIN_SHARED_TOKENS", 1)
    actual = ws.load_planner(threads=3).route(*routes[0].query)
    assert (actual.passes, actual.cost) == pytest.approx((expected.passes, expected.cost), rel=0.01)


def test_run_trained_without_4_connected_maps_rejects_them(run_copy):
    edit_config(run_copy, lambda config: config["recipe"]["task"].pop("four_connected"))
    grid_map = ws.Map.from_mask([[0, 0]], connectivity=4)
    with pytest.raises(ws.InputError, match="connectivity=4"):
        ws.load_planner(run_copy, engine="torch").route(grid_map, (0, 0), (0, 1))


def test_token_count_is_independent_of_map_size(planner):
    queries = [
        (ws.Map.from_mask(np.zeros((size, size), dtype=bool)), (60, 60), (60, 80))
        for size in (128, 2048)
    ]
    small, large = (route.output for route in planner.routes(queries))
    assert small.token_count == pytest.approx(large.token_count, rel=0.01)


def test_run_trained_without_prices_does_not_claim_to_use_them(planner, run_copy):
    edit_config(run_copy, lambda config: config["recipe"]["task"].update(sees_price=False))
    spec = ws.load_planner(run_copy, engine="torch").spec
    assert (planner.spec.uses_prices, "prices" in planner.spec.input_description) == (True, True)
    assert (spec.uses_prices, "prices" in spec.input_description) == (False, False)


def test_weights_that_mismatch_config_name_tensor(run_copy):
    edit_config(run_copy, lambda config: config["size"].update(hidden=129))
    with pytest.raises(ValueError, match=r"trunk\.blocks\.0\.down\.weight has shape"):
        ws.load_planner(run_copy)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_truncated_run_file_is_rejected(run_copy, name):
    (run_copy / name).write_bytes((run_copy / name).read_bytes()[:100])
    with pytest.raises(ws.InputError, match=name):
        ws.load_planner(run_copy)


def test_unknown_run_suggests_closest_name():
    with pytest.raises(ValueError, match="Did you mean 'frontier'"):
        ws.load_planner("fronteir")


def test_export_notice_is_printed_once_to_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    runtime._print_export_notice.cache_clear()
    for _ in range(2):
        runtime._print_export_notice()
    assert capsys.readouterr().err.count("first use") == 1


def test_directed_wave_reads_fewer_tokens_than_the_plain_one():
    queries = [example.query for example in route_set("helsinki", "val", n=8)]
    directed, plain = (ws.load_planner("frontier-directed", engine="torch") for _ in range(2))
    plain.model.goal_weight = 0
    token_counts, costs = [], []
    for routes in (directed.routes(queries), plain.routes(queries)):
        token_counts.append(sum(route.output.token_count for route in routes))
        costs.append([route.cost for route in routes])
    assert costs[0] == pytest.approx(costs[1], rel=0.03)
    assert token_counts[0] < 0.75 * token_counts[1]


def test_goal_weight_beyond_training_is_rejected():
    planner = ws.load_planner("frontier-directed", engine="torch")
    planner.model.goal_weight = 0.95
    with pytest.raises(ws.InputError, match=r"trained with 0 to 0\.8"):
        planner.route(ws.Map.from_mask([[0, 0]]), (0, 0), (0, 1))


def test_hook_on_every_linear_layer_of_the_trunk_fires(routes):
    planner, called = ws.load_planner("frontier", engine="torch"), set()
    layers = {m for m in planner.module.trunk.modules() if type(m).__name__ == "Linear"}
    for layer in layers:
        layer.register_forward_hook(lambda module, *_: called.add(module))
    planner.route(*routes[0].query)
    assert len(layers) == 14
    assert called == layers
