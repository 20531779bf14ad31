import math
from itertools import pairwise

import numpy as np
import pytest
import shapely

import wavesearch as ws
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput, validate_output

EXACT = ws.load_planner("exact")


def parse_map(*rows):
    return ws.Map.from_mask([[cell == "#" for cell in row] for row in rows])


@pytest.mark.parametrize(
    ("drawn_cells", "termination_reason", "status", "reason"),
    [
        ([(0, 0), (1, 0), (1, 1), (1, 2), (0, 2)], "done", "found", ""),
        ([(0, 0), (1, 0), (1, 1), (1, 2), (0, 2)], "pass_cap", "failed", "number of passes"),
        ([(0, 0), (1, 1), (0, 2)], "done", "failed", "no walkable path"),  # cuts two corners
        ([(0, 0), (0, 1), (0, 2)], "done", "failed", "no walkable path"),  # crosses the wall
        (list(np.ndindex(4, 3)), "done", "failed", "covers 12 cells"),
        ([], "no_route", "failed", "there is one"),
    ],
)
def test_status_follows_from_drawing(drawn_cells, termination_reason, status, reason):
    grid_map = parse_map(".#.", "...", "...", "...")
    drawing = np.zeros(grid_map.shape, dtype=bool)
    for cell in drawn_cells:
        drawing[cell] = True
    route = validate_output(
        Query(grid_map, (0, 0), (0, 2)), PlannerOutput(drawing, termination_reason), line_width=1
    )
    assert route.status == status
    assert reason in route.reason
    assert math.isnan(route.length_m) == (status != "found") == (len(route.pixels) == 0)


def test_diagonally_adjacent_endpoints_have_no_route():
    assert EXACT.route(parse_map(".#", "#."), (0, 0), (1, 1)).status == "no_route"


def test_start_equal_to_goal_has_zero_length():
    route = EXACT.route(parse_map("."), (0, 0), (0, 0))
    assert (route.status, route.length_m, route.pixels.tolist()) == ("found", 0, [[0, 0]])


@pytest.mark.parametrize("seed", range(10))
def test_polyline_touches_no_obstacle(seed):
    blocked = np.random.default_rng(seed).random((30, 30)) < 0.12
    blocked[:3, :3] = blocked[-3:, -3:] = False
    route = EXACT.route(ws.Map.from_mask(blocked, clearance_price=0), (0, 0), (29, 29))
    walls = shapely.union_all(
        [shapely.box(*(cell - 0.5), *(cell + 0.5)) for cell in np.argwhere(blocked)]
    )
    assert 2 <= len(route.polyline) < len(route.pixels)
    assert not any(
        shapely.LineString(segment).intersects(walls) for segment in pairwise(route.polyline)
    )
