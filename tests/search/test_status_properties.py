"""What a status guarantees, checked without the project's own search."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

import wavesearch as ws
from wavesearch.errors import MapError, PointError

SIZES = st.sampled_from([1, 1, 2, 3, 5, 8, 13, 17])
QUERY_PARAMETERS = st.tuples(
    SIZES, SIZES, st.sampled_from([0, 0.2, 0.4, 0.6, 1]), st.integers(0, 2**32)
)


@pytest.fixture(scope="module", params=["exact", "frontier"])
def planner(request):
    return ws.load_planner(request.param)


def generate_query(height, width, density, seed):
    """At a density of 1, only the endpoints are free."""
    rng = np.random.default_rng(seed)
    blocked = rng.random((height, width)) < density
    start, goal = (tuple(rng.integers(blocked.shape).tolist()) for _ in range(2))
    blocked[start] = blocked[goal] = False
    price = rng.uniform(1, 5, blocked.shape) if seed % 2 else None
    return ws.Map.from_mask(blocked, price=price), start, goal


@given(st.lists(QUERY_PARAMETERS, min_size=1, max_size=12))
@example([(1, 1, 0, 0), (1, 17, 0, 1), (17, 1, 0.2, 2), (13, 17, 1, 3), (13, 17, 0, 4)])
def test_found_is_walkable_and_no_route_is_true_in_any_batch(planner, batch):
    queries = [generate_query(*parameters) for parameters in batch]
    routes = planner.routes(queries)
    # A network fails about one of these random grids in 700; it must then say "failed".
    assert sum(route.status == "failed" for route in routes) <= (planner.name != "exact")
    for (grid_map, start, goal), route in zip(queries, routes, strict=True):
        assert route.status == planner.route(grid_map, start, goal).status
        # No corner is cut, so connectivity is 4-connectivity.
        labels, _ = ndimage.label(~grid_map.blocked)
        assert route.status != ("no_route" if labels[start] == labels[goal] else "found")
        if route.status == "found":
            (rows, columns), steps = route.pixels.T, np.diff(route.pixels, axis=0)
            assert np.array_equal(route.pixels[[0, -1]], [start, goal])
            assert (np.abs(steps).max(axis=1) == 1).all()
            assert route.pixels.min() >= 0
            assert route.drawing[rows, columns].all()
            for cells in [(rows, columns), (rows[1:], columns[:-1]), (rows[:-1], columns[1:])]:
                assert not grid_map.blocked[cells].any()
            assert route.length_m == pytest.approx(np.hypot(*steps.T).sum())


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 5)])
def test_fully_blocked_map_is_rejected(planner, shape):
    blocked = np.ones(shape, dtype=bool)
    with pytest.raises(MapError, match="no free"):
        ws.Map.from_mask(blocked)
    blocked_map = ws.Map.from_mask(np.pad(blocked, (0, 1))).window(0, 0, *shape)
    with pytest.raises(PointError, match="inside a building"):
        planner.route(blocked_map, (0, 0), (0, shape[1] - 1))
