"""The shipped latent runs, on the CPU backend and as the model's own pass."""

from itertools import groupby

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.networks.latent import cpu_backend
from wavesearch.networks.latent.config import LatentConfig
from wavesearch.networks.latent.model import LatentModel
from wavesearch.routes.selection import select_route_set
from wavesearch.search.query import Query


@pytest.fixture(scope="module")
def planner():
    return ws.load_planner("latent")


def create_wall_query(height=41, width=61):
    blocked = np.zeros((height, width), bool)
    blocked[:-10, width // 2] = True
    return Query(ws.Map.from_mask(blocked), (5, 5), (5, width - 6))


def test_pass_reads_nothing_on_the_host():
    model = LatentModel(LatentConfig()).to("meta")
    planes = torch.zeros(2, 3, 20, 30, dtype=torch.bool, device="meta")
    scratchpad = model.initialize(planes)
    written, state_logits, _ = model(planes, scratchpad, torch.arange(2, device="meta"))
    assert (written.shape, state_logits.shape) == (scratchpad.shape, (2, 4))
    assert model.decode(written).shape == (2, 10, 15)


def test_trace_shows_the_wave_the_moves_and_the_hidden_state(planner):
    query = create_wall_query()
    first, *_, last = steps = list(planner.trace(*query, probabilities=True))
    assert [state for state, _ in groupby(step.state for step in steps)] == [*type(last.state)]
    assert (last.route.status, last.hidden_state.shape) == ("found", (16, 41, 61))
    # The wave leaves the goal, and zero is a rest state, so the far side is still exactly zero.
    assert first.hidden_state[:, *query.goal].any()
    assert not first.hidden_state[:, :, :30].any()
    assert (first.moves[query.start], last.moves[query.start] < 8) == (8, True)
    assert first.probabilities["arrival"][query.start] == 0
    assert last.probabilities["arrival"][query.start] > 0.5


def test_moves_serve_another_start(planner):
    query = create_wall_query()
    last = list(planner.trace(*query))[-1]
    assert (planner.model.follow_moves(query, last.moves).drawing == last.route.drawing).all()
    output = planner.model.follow_moves(query._replace(start=(30, 10)), last.moves)
    assert (output.termination_reason, output.drawing[30, 10]) == ("done", True)


@pytest.mark.parametrize("endpoint", [1, 2])
def test_enclosed_endpoint_has_no_route(planner, endpoint):
    query = create_wall_query()
    blocked, (row, column) = query.grid_map.blocked.copy(), query[endpoint]
    blocked[row - 4 : row + 5, column - 4 : column + 5] = True
    blocked[row - 3 : row + 4, column - 3 : column + 4] = False
    assert planner.route(ws.Map.from_mask(blocked), *query[1:]).status == "no_route"


@pytest.mark.parametrize("shape", [(1, 2), (1, 9), (7, 1), (3, 3), (5, 300)])
def test_small_and_narrow_maps(planner, shape):
    grid_map = ws.Map.from_mask(np.zeros(shape, bool))
    assert planner.route(grid_map, (0, 0), (shape[0] - 1, shape[1] - 1)).status == "found"


def test_work_follows_the_area_searched(planner):
    outputs = [
        planner.route(ws.Map.from_mask(np.zeros((size, size), bool)), (40, 60), (50, 40)).output
        for size in (300, 3000)
    ]
    assert outputs[0].token_count == outputs[1].token_count > 0
    assert outputs[1].marked_region[0].stop < 300


def test_cpu_backend_equals_the_model_across_tiles(planner, monkeypatch):
    monkeypatch.setattr(cpu_backend, "TILE_SIZE", 16)
    query, definition = create_wall_query(), ws.load_planner("latent", engine="torch")
    for step, expected in zip(planner.trace(*query), definition.trace(*query), strict=True):
        assert step.state == expected.state
        assert np.mean(step.pad != expected.pad) < 0.01  # rounding can flip a near tie
        if step.number <= 2:
            np.testing.assert_allclose(step.hidden_state, expected.hidden_state, atol=1e-2)


def test_cpu_backend_gives_the_routes_of_the_model(planner):
    routes = select_route_set("helsinki-walk", split="val", window=96, n=10)
    queries = [example.query for example in routes]
    expected_routes = ws.load_planner("latent", engine="torch").routes(queries)
    for route, expected in zip(planner.routes(queries), expected_routes, strict=True):
        assert route.status == expected.status == "found"
        assert route.cost == pytest.approx(expected.cost, rel=0.02)


def test_unseen_city(planner):
    assert evaluate(planner, select_route_set("monaco", window=128, n=20)).solved.solved == 20


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_maze_run_matches_the_listed_paths(engine):
    planner = ws.load_planner("latent-maze-hard", engine=engine)
    report = evaluate(planner, select_route_set("maze-unique", split="val", n=8))
    assert report.share("exact_match").solved == 8


def test_city_run_rejects_a_four_connected_map(planner):
    with pytest.raises(ws.InputError, match="latent-maze-hard"):
        planner.route(ws.Map.from_mask(np.zeros((9, 9), bool), connectivity=4), (0, 0), (8, 8))
