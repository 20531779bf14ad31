import math

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

import wavesearch as ws
from wavesearch.routes.selection import load_scenario_set
from wavesearch.search.dijkstra import run_dijkstra


def compute_scipy_costs(blocked, price, start, cut_corners):
    height, width = blocked.shape
    graph = sparse.lil_array((blocked.size, blocked.size))
    for row, column in np.argwhere(~blocked):
        for r in range(max(row - 1, 0), min(row + 2, height)):
            for c in range(max(column - 1, 0), min(column + 2, width)):
                cuts_corner = blocked[row, c] or blocked[r, column]
                if not blocked[r, c] and (cut_corners or not cuts_corner):
                    mean_price = (float(price[row, column]) + float(price[r, c])) / 2
                    graph[row * width + column, r * width + c] = (
                        math.dist((row, column), (r, c)) * mean_price
                    )
    return dijkstra(graph.tocsr(), indices=start[0] * width + start[1]).reshape(blocked.shape)


@pytest.mark.parametrize("cut_corners", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_costs_equal_scipy(seed, cut_corners):
    rng = np.random.default_rng(seed)
    blocked = rng.random(rng.integers(1, 24, 2)) < 0.3
    start = tuple(int(rng.integers(size)) for size in blocked.shape)
    blocked[start] = False
    price = rng.uniform(1, 5, blocked.shape).astype(np.float32)
    tree = run_dijkstra(blocked, price, start, cut_corners=cut_corners)
    expected = compute_scipy_costs(blocked, price, start, cut_corners)
    np.testing.assert_allclose(np.where(tree.reached, tree.cost, np.inf), expected, rtol=1e-6)


def test_route_avoids_wall_without_cutting_corner():
    blocked = np.zeros((3, 3), dtype=bool)
    blocked[:2, 1] = True
    route = ws.load_planner("exact").route(ws.Map.from_mask(blocked, cell_m=2), (0, 0), (0, 2))
    assert route.length_m == pytest.approx(12)
    assert route.polyline.tolist() == [[0, 0], [2, 0], [2, 2], [0, 2]]


@pytest.mark.parametrize("name", ["Paris_0_256", "den520d", "8room_000"])
def test_lengths_equal_moving_ai_optima(reference_data, name):
    for example in load_scenario_set(reference_data / f"movingai/{name}.map.scen", n=15, seed=0):
        route = ws.load_planner("exact").route(*example.query)
        assert route.length_m == pytest.approx(example.listed_m, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_moves_that_cost_more_than_ring_of_buckets_equal_scipy(seed):
    rng = np.random.default_rng(seed)
    blocked, price = np.zeros((12, 15), bool), rng.uniform(1, 60, (12, 15)).astype(np.float32)
    expected = compute_scipy_costs(blocked, price, (3, 4), False)
    assert run_dijkstra(blocked, price, (3, 4)).cost.ravel() == pytest.approx(expected.ravel())
