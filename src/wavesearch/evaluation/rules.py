"""The scoring rules. Each `check_*` function returns the first failure reason, or None.

The primary rules (strict, tidy, polyline and no_route) take the validated `Route`, and accept
none whose status is `failed`. The published rules are secondary, and ignore the status.
"""

from __future__ import annotations

import math
from enum import StrEnum
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from wavesearch.arrays import Float64Array, Int64Array, Mask
from wavesearch.evaluation.record import is_near_optimal
from wavesearch.routes.sets import RouteExample
from wavesearch.search.cells import CELL_SIZE, downsample_mask, draw_coarse_path
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.paths import compute_path_length, is_path_walkable, leaves_map
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput, Route

MAX_LENGTH_RATIO = 1.10  # × the length of the teacher's path
MAX_STRICT_AREA_RATIO = 1.25  # × the cells of the drawing's own path
MAX_TIDY_AREA_RATIO = 1.5  # × the 2 m cells of the teacher's drawing
MAX_CLEAN_AREA_RATIO = 1.25  # × the 2 m cells of the coarse path, dilated 3 × 3
MAX_ENDPOINT_OFFSET_M = 6.0
POLYLINE_SAMPLE_STEP = 0.5  # in map cells


class Failure(StrEnum):
    """A failure reason. The values are stored in records."""

    EXCEEDS_WINDOW = "exceeds_window"  # the planner rejected the query as too large
    MAX_PASSES = "pass_cap"
    STALLED = "stalled"
    NOT_A_STATE = "not_a_state"
    FALSE_NO_ROUTE = "gave_up"  # it claimed "no route", but one exists
    NO_PATH = "no_chain"
    HITS_OBSTACLE = "hits_obstacle"
    TOO_LONG = "too_long"
    TOO_EXPENSIVE = "too_expensive"
    STRAY_CELLS = "stray_cells"
    UNPARSEABLE = "unparseable"
    WRONG_ENDPOINT = "wrong_end"
    OTHER_PATH = "other_path"  # a shortest path, but not the one that the benchmark lists
    NO_CLAIM = "no_claim"  # no route exists, and it finished without claiming so


def check_strict_rule(
    example: RouteExample, route: Route, drawing: Mask, path: Int64Array
) -> Failure | None:
    """Check `drawing`, of 1 m cells. `path` is its cheapest walkable path, empty if none."""
    exceeds_area = bool(np.count_nonzero(drawing) > MAX_STRICT_AREA_RATIO * len(path))
    return _check_drawing(example, route, path, exceeds_area)


def check_tidy_rule(
    example: RouteExample, route: Route, drawing: Mask, path: Int64Array
) -> Failure | None:
    """Check `drawing`, of 2 m cells. `path` is its cheapest walkable path at 1 m, empty if none."""
    return _check_drawing(example, route, path, _exceeds_tidy_area(example, drawing))


def check_polyline_rule(example: RouteExample, route: Route) -> Failure | None:
    """Check the points of a route that `create_polyline_output` drew.

    This is the published rule, except that the line must also be walkable. The published samples
    miss a line that passes between two touching corners, or ends across a wall from its marker.
    """
    assert route.output.points is not None
    if failure := check_published_polyline_rule(example, route.output.points):
        return failure
    if route.status == "found":
        return None
    is_obstructed = (route.drawing & example.query.grid_map.blocked).any()
    return Failure.HITS_OBSTACLE if is_obstructed else Failure.STRAY_CELLS


def check_no_route_rule(route: Route) -> Failure | None:
    """Check an answer to a query without a route: the planner itself must claim so."""
    if route.status == "no_route":
        return None
    return _check_termination(route.output) or Failure.NO_CLAIM


def check_near_optimal_rule(primary_failure: Failure | None, cost_ratio: float) -> Failure | None:
    """Check that a route is solved, and that its cost ÷ the optimum is at most 1.05."""
    return primary_failure or (None if is_near_optimal(cost_ratio) else Failure.TOO_EXPENSIVE)


def check_benchmark_rules(
    example: RouteExample, route: Route, strict_failure: Failure | None
) -> dict[str, Failure | None]:
    """Return the outcomes of a maze benchmark's two metrics, which imply the strict rule.

    "shortest": the drawing is a path with the least number of moves, and nothing else.
    "exact_match": it is the path that the benchmark lists.
    """
    failure = strict_failure
    path = route.pixels if route.output.path is None else route.output.path
    if not failure and len(path) > len(example.path):
        failure = Failure.TOO_LONG
    if not failure and np.count_nonzero(route.drawing) > len(route.pixels):
        failure = Failure.STRAY_CELLS
    is_listed = example.listed_cells is not None and (route.drawing == example.listed_cells).all()
    return {
        "shortest": failure,
        "exact_match": failure or (None if is_listed else Failure.OTHER_PATH),
    }


def check_cell_rule(example: RouteExample, coarse_path: Int64Array) -> Failure | None:
    """Check the result of `extract_coarse_path` under the published cell rule."""
    if not len(coarse_path):
        return Failure.NO_PATH
    if not downsample_mask(~example.query.grid_map.blocked)[*coarse_path.T].all():
        return Failure.HITS_OBSTACLE
    return _check_length(example, CELL_SIZE * compute_path_length(coarse_path))


def check_published_polyline_rule(example: RouteExample, points: ArrayLike) -> Failure | None:
    """Check `points`: (n, 2) rows and columns, where an integer is the centre of its cell."""
    grid_map, start, goal = example.query
    line = np.asarray(points, dtype=np.float64)
    if line.ndim != 2 or line.shape[1] != 2 or not len(line) or not np.isfinite(line).all():
        return Failure.UNPARSEABLE
    offset_m = max(math.dist(line[0], start), math.dist(line[-1], goal)) * grid_map.cell_m
    if offset_m > MAX_ENDPOINT_OFFSET_M:
        return Failure.WRONG_ENDPOINT
    if leaves_map(line, grid_map.shape) or grid_map.blocked[*_sample_polyline(line).T].any():
        return Failure.HITS_OBSTACLE
    return _check_length(example, np.hypot(*np.diff(line.T)).sum())


def check_tidy_rule_v1(
    example: RouteExample, output: PlannerOutput, coarse_path: Int64Array
) -> Failure | None:
    """Check version 1 of the tidy rule, to reproduce its records. It tests paths at 2 m."""
    return (
        _check_termination(output)
        or check_cell_rule(example, coarse_path)
        or (Failure.STRAY_CELLS if _exceeds_tidy_area(example, output.drawing) else None)
    )


def is_clean(example: RouteExample, drawing: Mask, coarse_path: Int64Array) -> bool:
    """Return whether `drawing` passes the cell rule, with few cells beside `coarse_path`."""
    if check_cell_rule(example, coarse_path):
        return False
    path_cell_count = np.count_nonzero(draw_coarse_path(coarse_path * CELL_SIZE, drawing.shape))
    drawn_cell_count = np.count_nonzero(downsample_mask(drawing))
    return bool(drawn_cell_count <= MAX_CLEAN_AREA_RATIO * path_cell_count)


def extract_coarse_path(drawing: Mask, query: Query) -> Int64Array:
    """Return the shortest path of drawn 2 m cells, ignoring obstacles; empty if there is none.

    As published, the 3 × 3 cells around each endpoint count as drawn.
    """
    endpoints = np.array([query.start, query.goal])
    drawn = downsample_mask(drawing) | draw_coarse_path(endpoints, query.grid_map.shape)
    start, goal = map(tuple, endpoints // CELL_SIZE)
    price = np.ones(drawn.shape, np.float32)
    return run_dijkstra(~drawn, price, start, goal, cut_corners=True).get_path(goal)


def create_polyline_output(
    points: Float64Array, query: Query, token_count: int = 0
) -> PlannerOutput:
    """Return the output of a planner that answers with `points`, (n, 2) rows and columns.

    The drawing holds the cells that the polyline rule samples. An endpoint within that rule's
    tolerance is joined to its marker. If no sample is blocked, a diagonal step past an obstacle's
    corner goes around it, so that the drawing is walkable.
    """
    grid_map, start, goal = query
    drawing = np.zeros(grid_map.shape, dtype=bool)
    if not len(points) or not np.isfinite(points).all():
        return PlannerOutput(drawing, "unparseable", 1, token_count, points)
    tolerance = MAX_ENDPOINT_OFFSET_M / grid_map.cell_m
    line = [
        *[start] * (math.dist(start, points[0]) <= tolerance),
        *points.clip(-1, grid_map.shape),
        *[goal] * (math.dist(goal, points[-1]) <= tolerance),
    ]
    cells = _sample_polyline(np.array(line, np.float64))
    is_inside = ((cells >= 0) & (cells < grid_map.shape)).all(axis=1)
    drawing[*cells[is_inside].T] = True
    if is_inside.all() and not grid_map.blocked[*cells.T].any():
        # The two cells beside each step. For a step that is not diagonal, they are its own two.
        left, right = (cells[:-1, 0], cells[1:, 1]), (cells[1:, 0], cells[:-1, 1])
        np.logical_or.at(drawing, left, grid_map.blocked[right])
        np.logical_or.at(drawing, right, grid_map.blocked[left])
    return PlannerOutput(drawing, "done", 1, token_count, points)


def _sample_polyline(points: Float64Array) -> Int64Array:
    """Return the cells under evenly spaced samples of the polyline `points`, in order."""
    corners = points + 0.5
    segments = [
        np.linspace(first, last, math.ceil(math.dist(first, last) / POLYLINE_SAMPLE_STEP) + 1)
        for first, last in pairwise(corners)
    ]
    return np.floor(np.concatenate([corners[:1], *segments])).astype(np.int64)


def _check_drawing(
    example: RouteExample, route: Route, path: Int64Array, exceeds_area: bool
) -> Failure | None:
    if failure := _check_termination(route.output):
        return failure
    if not len(path):
        return Failure.NO_PATH
    if route.output.path is not None:  # its drawing hides a retraced leg, and cuts its corners
        path = route.output.path
        if not is_path_walkable(path, route.query.grid_map):
            return Failure.HITS_OBSTACLE
    if failure := _check_length(example, compute_path_length(path)):
        return failure
    # With a walkable path, only the status's own area limit makes a route `failed`.
    return Failure.STRAY_CELLS if exceeds_area or route.status != "found" else None


def _check_termination(output: PlannerOutput) -> Failure | None:
    reason = output.termination_reason
    if reason == "done":
        return None
    return Failure.FALSE_NO_ROUTE if reason == "no_route" else Failure(reason)


def _check_length(example: RouteExample, length_in_cells: float) -> Failure | None:
    length_m = length_in_cells * example.query.grid_map.cell_m
    return Failure.TOO_LONG if length_m > MAX_LENGTH_RATIO * example.length_m + 1e-9 else None


def _exceeds_tidy_area(example: RouteExample, drawing: Mask) -> bool:
    teacher_cell_count = np.count_nonzero(draw_coarse_path(example.path, drawing.shape))
    drawn_cell_count = np.count_nonzero(downsample_mask(drawing))
    return bool(drawn_cell_count > MAX_TIDY_AREA_RATIO * teacher_cell_count)
