"""The scoring rules, on drawings and polylines that are small enough to check by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavesearch.evaluation.rules import check_published_polyline_rule, create_polyline_output
from wavesearch.evaluation.scoring import score_route
from wavesearch.maps.grid_map import Map
from wavesearch.planners import load_planner
from wavesearch.routes.sets import RouteSet
from wavesearch.search.cells import downsample_mask, draw_coarse_path, upsample_mask
from wavesearch.search.planner import ExactPlanner
from wavesearch.search.route import PlannerOutput

FINE_PLANNER = ExactPlanner()
COARSE_PLANNER = ExactPlanner()
COARSE_PLANNER.cell_size, COARSE_PLANNER.line_width = 2, 6


def create_example(blocked, start, goal, **map_options):
    grid_map = Map.from_mask(blocked, **{"clearance_price": 0} | map_options)
    windows = np.array([[0, 0, *grid_map.shape]])
    return RouteSet("one route", grid_map, windows, np.array([[start, goal]]), 0, (120, 200))[0]


def draw_wide_line(path, shape):
    return upsample_mask(draw_coarse_path(np.asarray(path), shape), shape)


def score_drawing(example, drawing, planner=FINE_PLANNER, reason="done", **options):
    return score_route(example, PlannerOutput(drawing, reason), planner, **options)


def score_polyline(example, points, **options):
    output = create_polyline_output(np.array(points, float), example.query)
    return score_route(example, output, FINE_PLANNER, **options)


@pytest.fixture(scope="module")
def example():
    """A straight route from (10, 2) to (10, 42), with a building north of it."""
    blocked = np.zeros((30, 45), dtype=bool)
    blocked[4:8, 20:24] = True
    return create_example(blocked, (10, 2), (10, 42))


@pytest.fixture
def line(example):
    drawing = np.zeros(example.query.grid_map.shape, dtype=bool)
    drawing[10, 2:43] = True
    return drawing


@pytest.mark.parametrize(("stray_count", "expected"), [(10, None), (11, "stray_cells")])
def test_strict_rule_allows_25_percent_more_cells(example, line, stray_count, expected):
    line[25, :stray_count] = True
    assert score_drawing(example, line).failures["strict"] == expected


@pytest.mark.parametrize(("offset", "expected"), [(4, None), (5, "too_long")])
def test_strict_rule_allows_10_percent_more_length(example, line, offset, expected):
    line[10, 10 : 10 + 2 * offset - 1] = False
    steps = np.arange(1, 2 * offset)
    line[10 + np.minimum(steps, 2 * offset - steps), 9 + steps] = True
    assert score_drawing(example, line).failures["strict"] == expected  # 40 m + 0.83 m × offset


@pytest.mark.parametrize(
    ("reason", "expected"), [("pass_cap", "pass_cap"), ("no_route", "gave_up")]
)
@pytest.mark.parametrize("planner", [FINE_PLANNER, COARSE_PLANNER])
def test_unfinished_rollout_fails_primary_rule(example, line, planner, reason, expected):
    score = score_drawing(example, line, planner, reason)
    assert score.failures[score.rule] == expected


def test_drawing_without_path_is_not_unparseable(example, line):
    line[10, 16:26] = False
    assert set(score_drawing(example, line).failures.values()) == {"no_chain"}


@pytest.mark.parametrize(("stray_count", "expected"), [(34, None), (35, "stray_cells")])
def test_tidy_rule_allows_50_percent_more_cells(example, stray_count, expected):
    cells = draw_coarse_path(example.path, (30, 45))
    assert cells.sum() == 69
    cells[-2:].flat[:stray_count] = True
    score = score_drawing(example, upsample_mask(cells, (30, 45)), COARSE_PLANNER)
    assert score.failures["tidy"] == expected


def test_tidy_rule_allows_as_many_stray_cells_beside_a_diagonal():
    example = create_example(np.zeros((60, 60)), (2, 3), (56, 57))
    cells = draw_coarse_path(example.path, (60, 60))
    cells[-8:, :8] = True
    assert score_drawing(example, upsample_mask(cells, (60, 60)), COARSE_PLANNER).solved


def test_tidy_rule_rejects_line_through_thin_wall_that_version_1_accepted():
    blocked = np.zeros((30, 45), dtype=bool)
    blocked[:16, 20] = True
    example = create_example(blocked, (10, 2), (10, 42))
    drawing = draw_wide_line([(10, column) for column in range(2, 43)], blocked.shape)
    score = score_drawing(example, drawing, COARSE_PLANNER)
    assert score.status == "failed"
    assert score.failures == {"cell": None} | dict.fromkeys(
        ["tidy", "polyline", "near_optimal"], "no_chain"
    )
    assert score_drawing(example, drawing, COARSE_PLANNER, rules_version=1).solved


def test_tidy_rule_accepts_found_route_whose_coarse_path_hits_obstacle():
    blocked = np.zeros((22, 44), dtype=bool)
    blocked[10:12, 20:22] = True
    example = create_example(blocked, (10, 2), (10, 42))
    score = score_drawing(example, draw_wide_line(example.path, blocked.shape), COARSE_PLANNER)
    assert score.status == "found"
    assert (score.failures["tidy"], score.failures["cell"]) == (None, "hits_obstacle")


@pytest.mark.parametrize(("line_price", "expected"), [(1.05, None), (1.06, "too_expensive")])
def test_near_optimal_rule_allows_5_percent_more_cost(line, line_price, expected):
    example = create_example(np.zeros((30, 45)), (10, 2), (10, 42))
    example.query.grid_map.price[10] = line_price  # after the optimum of 40 was computed
    for score in score_drawing(example, line), score_polyline(example, [(10, 2), (10, 42)]):
        assert (score.solved, score.failures["near_optimal"]) == (True, expected)


def test_polyline_that_retraces_pays_for_each_leg(example):
    score = score_polyline(example, [(10, 2), (10, 6), (10, 4), (10, 42)])
    assert (score.solved, score.length_m) == (True, 44)
    assert score.failures["near_optimal"] == "too_expensive"


def test_cost_of_wide_line_is_that_of_its_centre():
    price = np.full((20, 44), 2.0)
    price[8] = 1  # the wide line covers rows 8 to 13, so its edge holds the cheapest path
    example = create_example(np.zeros((20, 44)), (8, 2), (8, 42), price=price)
    drawing = np.zeros((20, 44), dtype=bool)
    drawing[8:14] = True
    score = score_drawing(example, drawing, COARSE_PLANNER)
    assert score.status == "found"
    assert 2 < score.cost_ratio < 2.2
    assert 40 < score.length_m < 44


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([[10, 2], [10, 42]], None),
        ([[10, 8], [10, 42]], None),
        ([[10, 9], [10, 42]], "wrong_end"),
        ([[10, 2], [6, 22], [10, 42]], "hits_obstacle"),
        ([[10, 2], [1e12, 22], [10, 42]], "hits_obstacle"),
        ([[10, 2], [20, 22], [10, 42]], "too_long"),
        ([[10, 2], [np.nan, 42]], "unparseable"),
        ([], "unparseable"),
    ],
)
def test_polyline_rule_matches_published_rule(example, points, expected):
    assert check_published_polyline_rule(example, points) == expected
    assert score_polyline(example, points).failures["polyline"] == expected


def test_straight_planner_is_found_only_without_obstacle(example):
    planner, grid_map = load_planner("straight"), example.query.grid_map
    assert planner.route(grid_map, (10, 2), (10, 42)).length_m == 40
    assert planner.route(grid_map, (6, 2), (6, 42)).status == "failed"


def test_polyline_past_one_corner_is_found_and_solved():
    example = create_example([[0, 1], [0, 0]], (0, 0), (1, 1))
    score = score_polyline(example, [(0, 0), (1, 1)])
    assert (score.status, score.solved, score.length_m) == ("found", True, 2)


@pytest.mark.parametrize(
    ("wall_cells", "points"),
    [
        ([(1, 2), (2, 1)], [(0, 0), (3, 3)]),  # between two touching corners
        ([(2, 2), (2, 3), (3, 2)], [(0, 0), (1, 1)]),  # ends within 6 m, across a wall
    ],
)
def test_polyline_through_wall_fails_although_published_samples_miss_it(wall_cells, points):
    blocked = np.zeros((6, 6), dtype=bool)
    blocked[*np.transpose(wall_cells)] = True
    example = create_example(blocked, (0, 0), (3, 3))
    score = score_polyline(example, points)
    assert (score.status, score.failures["polyline"]) == ("failed", "hits_obstacle")
    assert score_polyline(example, points, rules_version=1).solved


def test_polyline_that_enters_obstacle_and_returns_is_not_found(example):
    score = score_polyline(example, [(10, 2), (10, 22), (6, 22), (10, 22), (10, 42)])
    assert (score.status, score.failures["polyline"]) == ("failed", "hits_obstacle")


def test_polyline_may_use_margin_of_published_window(example):
    points = [(10, 2), (10, -1), (10, 42)]
    example = replace(example, length_m=45.0)
    assert score_polyline(example, points).failures["polyline"] == "hits_obstacle"
    padded = replace(example, padded_blocked=np.pad(example.query.grid_map.blocked, 5))
    score = score_polyline(padded, points)
    assert (score.status, score.solved) == ("found", True)


@pytest.mark.parametrize("kind", ["strict", "tidy", "polyline"])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32))
def test_solved_implies_found_or_no_route(kind, seed):
    """Outputs are planned with some obstacles missing, so that many are almost right."""
    rng = np.random.default_rng(seed)
    scores = [score_random_output(kind, rng) for _ in range(60)]
    for score in scores:
        if score.solved:
            assert score.status == ("no_route" if score.rule == "no_route" else "found")
        if score.rule == "polyline" and score.failures["polyline"] == "hits_obstacle":
            assert score.status == "failed"
    assert {score.solved for score in scores} == {True, False}


def score_random_output(kind, rng):
    shape = tuple(rng.integers(5, 24, 2).tolist())
    blocked = rng.random(shape) < rng.uniform(0, 0.45)
    start, goal = (tuple(rng.integers(shape).tolist()) for _ in range(2))
    blocked[start] = blocked[goal] = False
    example = create_example(blocked, start, goal, price=rng.uniform(1, 5, shape))
    visible = blocked & (rng.random(shape) < rng.choice([0.5, 0.9, 1]))
    route = FINE_PLANNER.route(Map.from_mask(visible, clearance_price=0), start, goal)
    if kind == "polyline":
        noise = rng.normal(0, rng.choice([0, 0.5, 2]), route.polyline.shape)
        return score_polyline(example, route.polyline + noise)
    drawing = route.drawing | (rng.random(shape) < rng.choice([0, 0.02, 0.2]))
    if kind == "tidy":
        drawing = upsample_mask(downsample_mask(drawing), shape)
        drawing |= draw_wide_line(route.pixels, shape)
    reason = rng.choice([route.output.termination_reason, "no_route", "stalled"], p=[0.8, 0.1, 0.1])
    return score_drawing(
        example, drawing, COARSE_PLANNER if kind == "tidy" else FINE_PLANNER, reason
    )
