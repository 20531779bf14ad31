"""The shipped dense network, free-running."""

import importlib.util
import shutil
import subprocess
import sys
from itertools import groupby

import numpy as np
import pytest
import safetensors.numpy
import torch

import wavesearch as ws
from wavesearch.errors import QueryTooLargeError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.networks.dense import config
from wavesearch.networks.dense import planner as dense_planner
from wavesearch.networks.dense.config import EMPTY, DenseConfig
from wavesearch.networks.dense.model import DenseModel
from wavesearch.networks.dense.planner import STALL_PASSES
from wavesearch.routes.sampling import route_set
from wavesearch.runs.run import find_run
from wavesearch.runs.weights import read_weights
from wavesearch.search.query import Query
from wavesearch.search.route import CellState, State


@pytest.fixture(scope="module")
def planner():
    return ws.load_planner("dense")


@pytest.fixture(scope="module")
def model():
    run = find_run("dense")
    model = DenseModel(DenseConfig(**run.config.size)).eval()
    model.load_state_dict(read_weights(run.weights_path))
    return model


@pytest.fixture(scope="module")
def routes():
    return route_set("helsinki", "val", window=96, n=16)


def create_wall_map(height, width, gap):
    """Return a map with a wall down the middle, open in its last `gap` rows."""
    blocked = np.zeros((height, width), bool)
    blocked[: height - gap, width // 2] = True
    return ws.Map.from_mask(blocked)


def list_states(steps):
    return [state for state, _ in groupby(step.state for step in steps)]


def test_solves_routes_without_the_teacher(planner, routes, monkeypatch):
    monkeypatch.delattr(dense_planner, "get_next_state")
    assert evaluate(planner, routes).solved.solved == len(routes)


def test_scheduled_mode_solves_routes(planner, routes):
    assert evaluate(planner, routes[:6], mode="scheduled").solved.solved == 6


def test_shuffled_weights_solve_nothing(routes, tmp_path):
    directory = shutil.copytree(find_run("dense").directory, tmp_path / "shuffled")
    rng = np.random.default_rng(0)
    weights = safetensors.numpy.load_file(directory / "model.safetensors")
    for name, tensor in weights.items():
        if name.startswith("trunk."):  # the output layer and the state token stay intact
            weights[name] = rng.permutation(tensor.ravel()).reshape(tensor.shape)
    safetensors.numpy.save_file(weights, directory / "model.safetensors")
    shuffled = ws.load_planner(directory, engine="torch")
    assert evaluate(shuffled, routes[:8]).solved.solved == 0


def test_output_does_not_depend_on_the_price_plane(planner, routes):
    grid_map, start, goal = routes[0].query
    price = np.random.default_rng(0).uniform(1, 5, grid_map.shape)
    repriced = ws.Map.from_mask(grid_map.blocked, price=price)
    expected = planner.route(grid_map, start, goal).drawing
    (output,) = planner.plan_batch([Query(repriced, start, goal)])  # `route` rejects this map
    assert np.array_equal(output.drawing, expected)


def test_default_engine_matches_the_full_pass_in_torch(planner, routes):
    reference = ws.load_planner("dense", engine="torch")
    for example in routes[:3]:
        steps = zip(planner.trace(*example.query), reference.trace(*example.query), strict=True)
        for step, expected in steps:
            assert step.state == expected.state
            np.testing.assert_array_equal(step.pad, expected.pad)
            np.testing.assert_allclose(step.depth, expected.depth, atol=1e-3)


@pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="no onnxruntime")
@pytest.mark.usefixtures("planner")
def test_warm_route_does_not_import_torch():
    program = (
        "import sys, wavesearch as ws\n"
        "route = ws.load_planner('dense').route(ws.Map.from_mask([[0] * 9] * 9), (0, 0), (8, 8))\n"
        "print(route.status, 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["found", "False"]


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize("shape", [(33, 47), (50, 21), (19, 130), (9, 7)])
def test_routes_around_a_wall_at_any_size(engine, shape):
    grid_map = create_wall_map(*shape, gap=6)
    route = ws.load_planner("dense", engine=engine).route(grid_map, (0, 0), (0, shape[1] - 1))
    assert route.status == "found"
    assert route.drawing.shape == shape


@pytest.mark.parametrize(
    ("shape", "goal"), [((1, 2), (0, 1)), ((1, 40), (0, 39)), ((40, 2), (39, 1)), ((8, 8), (1, 1))]
)
def test_routes_on_degenerate_maps(planner, shape, goal):
    assert planner.route(ws.Map.from_mask(np.zeros(shape, bool)), (0, 0), goal).status == "found"


def test_trace_shows_the_states_the_field_and_the_cursor(planner):
    steps = list(planner.trace(create_wall_map(40, 40, gap=8), (5, 5), (5, 34)))
    assert list_states(steps) == ["SEARCH", "BACK", "DRAW", "DONE"]
    assert [step.depth[5, 5] for step in steps[:3]] == [1, 2, 3]
    first_back = next(step for step in steps if step.state == "BACK")
    assert first_back.pad[5, 34] == CellState.CURSOR
    assert np.isnan(steps[-1].depth).all()
    assert np.array_equal(steps[-1].pad == CellState.PATH, steps[-1].route.drawing)


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_claims_no_route_without_back(planner, is_scheduled):
    planner = planner.with_teacher_states() if is_scheduled else planner
    steps = list(planner.trace(create_wall_map(40, 40, gap=0), (5, 5), (5, 34)))
    assert list_states(steps) == ["SEARCH", "DRAW", "DONE"]
    assert steps[-1].route.status == "no_route"


@pytest.mark.parametrize(
    ("depth", "reached_outputs", "expected_state"),
    [
        ([0.5, EMPTY, EMPTY, EMPTY], [9, -9, -9, -9], config.SEARCH),  # the front pauses
        ([2.5, EMPTY, EMPTY, EMPTY], [9, -9, -9, -9], config.SEARCH),  # its last chance
        ([3.5, EMPTY, EMPTY, EMPTY], [9, -9, -9, -9], config.DRAW),
        ([9.0, 0.5, EMPTY, EMPTY], [9, -9, 9, -9], config.DRAW),  # two cells flicker in turn
        ([9.0, EMPTY, EMPTY, EMPTY], [9, -9, -9, 9], config.BACK),
    ],
)
def test_state_token_waits_for_a_paused_front_and_ignores_flicker(
    model, depth, reached_outputs, expected_state
):
    outputs, scratchpad = torch.zeros(config.OUTPUTS, 4), torch.zeros(config.CHANNELS, 4)
    outputs[config.REACHED_LOGIT] = torch.tensor(reached_outputs)
    scratchpad[config.DEPTH], scratchpad[config.CURSOR, 3] = torch.tensor(depth), 1
    planes = (x.view(1, -1, 2, 2) for x in (outputs, torch.zeros(4), scratchpad))
    _, state_logits = model.writer(*planes, torch.tensor([config.SEARCH]))
    assert state_logits.argmax() == expected_state


def test_scratchpad_that_oscillates_is_stalled(planner, model):
    scratchpad = planner.model.create_scratchpad(Query(create_wall_map(8, 8, 2), (0, 0), (7, 7)))
    for index in range(STALL_PASSES + 1):
        assert not scratchpad.is_stalled
        values = torch.full((1, config.CHANNELS, 4, 4), EMPTY)
        values[0, config.DEPTH, 0, [0, 1 + index % 2]] = torch.tensor([index + 1, 0.5])
        scratchpad.record_pass(State.SEARCH, values[0].numpy(), model.summarize(values)[0].numpy())
    assert scratchpad.is_stalled


def test_rejects_a_map_above_the_size_limit(planner):
    grid_map = ws.Map(np.zeros((2049, 2048), bool), np.ones((2049, 2048), np.float32))
    with pytest.raises(QueryTooLargeError, match=r"2,049 × 2,048.*'frontier'"):
        planner.route(grid_map, (0, 0), (5, 5))
