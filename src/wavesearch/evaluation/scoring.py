"""Score one route under every rule that applies to it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from wavesearch.arrays import FULL_REGION, Int64Array, Mask
from wavesearch.evaluation import rules
from wavesearch.evaluation.record import RULES_VERSION
from wavesearch.evaluation.rules import Failure
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import Map
from wavesearch.routes.sets import RouteExample
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.paths import (
    compute_path_cost,
    compute_path_length,
    extract_path,
    rasterize_polyline,
    simplify_path,
)
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput, Route, Status, validate_output

_CROP_MARGIN = 4 * CELL_SIZE  # the cell rule dilates the endpoints, and then the path


@dataclass(frozen=True)
class RouteScore:
    """The outcome of one route. Lengths and ratios are NaN where they are undefined."""

    status: Status
    failures: dict[str, Failure | None]  # by applicable rule, the primary rule first
    band: str  # the label of its length bucket
    detour: float
    teacher_m: float
    clean: bool | None = None
    length_m: float = math.nan  # of the returned path or the drawn line; if wide, of its centre
    cost_ratio: float = math.nan  # that line's cost ÷ the optimum
    listed_ratio: float = math.nan  # that line's length ÷ the optimum in a scenario file
    passes: int = 0
    tokens: int = 0

    @property
    def rule(self) -> str:
        """The primary rule for this route."""
        return next(iter(self.failures))

    @property
    def solved(self) -> bool:
        return self.failures[self.rule] is None


def score_route(
    example: RouteExample,
    output: PlannerOutput,
    planner: Planner,
    rules_version: int = RULES_VERSION,
) -> RouteScore:
    """Return the score of `output`, which `planner` gave for `example.query`.

    An earlier `rules_version` applies the primary rules of that version, to reproduce a record.
    """
    route = validate_output(example.query, output, planner.line_width)
    if not len(example.path):
        score = _create_score(example, route.status, {"no_route": rules.check_no_route_rule(route)})
    elif output.points is not None:
        score = _score_polyline(example, route, rules_version)
    else:
        score = _score_drawing(example, route, planner, rules_version)
    score = replace(score, passes=output.passes, tokens=output.token_count)
    if example.listed_cells is not None and score.rule == "strict":
        outcomes = rules.check_benchmark_rules(example, route, score.failures["strict"])
        score = replace(
            score, failures={"strict": score.failures["strict"], **outcomes}, clean=None
        )
    if not len(example.path):
        return score
    # A polyline that uses the margin of a published window is solved, but not found inside it.
    if route.status == "found" or (score.solved and output.points is not None):
        grid_map, line = example.query.grid_map, _get_measured_line(route, planner)
        length_m = compute_path_length(line) * grid_map.cell_m
        cost = compute_path_cost(line, grid_map) * grid_map.cell_m
        score = replace(
            score,
            length_m=length_m,
            cost_ratio=_compute_ratio(cost, example.cost),
            listed_ratio=_compute_ratio(length_m, example.listed_m),
        )
    failure = rules.check_near_optimal_rule(score.failures[score.rule], score.cost_ratio)
    return replace(score, failures={**score.failures, "near_optimal": failure})


def score_rejected_route(example: RouteExample, planner: Planner) -> RouteScore:
    """Return the score of a query that `planner` rejected as too large: it fails every rule."""
    applicable_rules = [_get_drawing_rule(planner), "cell", "polyline", "near_optimal"]
    if not len(example.path):
        return _create_score(example, "failed", {"no_route": Failure.EXCEEDS_WINDOW})
    failures = dict.fromkeys(applicable_rules, Failure.EXCEEDS_WINDOW)
    return replace(_create_score(example, "failed", {**failures}), clean=False)


def _create_score(
    example: RouteExample, status: Status, failures: dict[str, Failure | None]
) -> RouteScore:
    return RouteScore(status, failures, example.band, example.detour, example.length_m)


def _get_drawing_rule(planner: Planner) -> str:
    return "strict" if planner.cell_size == 1 else "tidy"


def _score_drawing(
    example: RouteExample, route: Route, planner: Planner, rules_version: int
) -> RouteScore:
    example, output = _crop_to_marks(example, route.output)
    query, drawing = example.query, output.drawing
    if route.status == "found":
        path = route.pixels - route.query.start + query.start
    else:
        path = extract_path(drawing, query)
    coarse_path = rules.extract_coarse_path(drawing, query)
    rule = _get_drawing_rule(planner)
    if rule == "strict":
        primary_failure = rules.check_strict_rule(example, route, drawing, path)
    elif rules_version == 1:
        primary_failure = rules.check_tidy_rule_v1(example, output, coarse_path)
    else:
        primary_failure = rules.check_tidy_rule(example, route, drawing, path)
    polyline = simplify_path(path, query.grid_map.blocked)
    failures = {
        rule: primary_failure,
        "cell": rules.check_cell_rule(example, coarse_path),
        "polyline": (
            rules.check_published_polyline_rule(example, polyline) if len(path) else Failure.NO_PATH
        ),
    }
    score = _create_score(example, route.status, failures)
    return replace(score, clean=rules.is_clean(example, drawing, coarse_path))


def _score_polyline(example: RouteExample, route: Route, rules_version: int) -> RouteScore:
    points = route.output.points
    assert points is not None
    if example.padded_blocked is not None:
        # In the published route stores, a polyline may use the margin around its window.
        grid_map, start, goal = example.query
        margin = (len(example.padded_blocked) - grid_map.shape[0]) // 2
        padded_map = Map.from_mask(
            example.padded_blocked, cell_m=grid_map.cell_m, clearance_price=0
        )
        query = Query(
            padded_map, *((row + margin, column + margin) for row, column in (start, goal))
        )
        example, points = replace(example, query=query), points + margin
        route = validate_output(query, rules.create_polyline_output(points, query), 1)
    if rules_version == 1:
        failure = rules.check_published_polyline_rule(example, points)
    else:
        failure = rules.check_polyline_rule(example, route)
    return _create_score(example, route.status, {"polyline": failure})


def _crop_to_marks(
    example: RouteExample, output: PlannerOutput
) -> tuple[RouteExample, PlannerOutput]:
    """Return both, cropped to the drawing and the teacher's path. No rule reads beyond those."""
    grid_map, start, goal = example.query
    marked_bounds = [
        axis_slice.indices(size)[:2]
        for axis_slice, size in zip(output.marked_region, grid_map.shape, strict=True)
    ]
    cells = np.concatenate([example.path, [start, goal], np.transpose(marked_bounds)])
    aligned_cells = cells // CELL_SIZE * CELL_SIZE  # so that the crop starts on a coarse cell
    crop = CellRectangle.from_cells(aligned_cells).expand(_CROP_MARGIN, grid_map.shape)
    origin = np.array(crop[:2])
    start, goal = map(tuple, (np.array([start, goal]) - origin).tolist())
    query = Query(grid_map.window(*crop), start, goal)
    return (
        replace(example, query=query, path=example.path - origin),
        replace(output, drawing=output.drawing[crop.region], marked_region=FULL_REGION),
    )


def _get_measured_line(route: Route, planner: Planner) -> Int64Array:
    """Return the (n, 2) cells whose length and cost count as the planner's own."""
    output, (grid_map, start, goal) = route.output, route.query
    if output.path is not None:
        return output.path
    if output.points is not None:
        # Its drawing hides a retraced leg, and the rounded points hide a step around a corner.
        vertices = np.floor(np.array([start, *output.points, goal]) + 0.5).astype(np.int64)
        line = rasterize_polyline(vertices.clip(0, np.add(grid_map.shape, -1)), grid_map.blocked)
        return max(route.pixels, line, key=compute_path_length)
    return route.pixels if planner.line_width == 1 else _extract_centre_line(route, planner)


def _extract_centre_line(route: Route, planner: Planner) -> Int64Array:
    """Return the walkable path along the middle of a found route's wide line, as (n, 2) cells.

    It ignores the map's prices: the cheapest path inside the line is the scorer's work.
    """
    crop = CellRectangle.from_mask(route.drawing)
    drawing: Mask = route.drawing[crop.region]
    edge_distance = ndimage.distance_transform_edt(np.pad(drawing, 1))[1:-1, 1:-1]
    half_width = planner.line_width / 2
    price = ((half_width / edge_distance.clip(1, half_width)) ** 2).astype(np.float32)
    origin = np.array([crop.top, crop.left])
    start, goal = map(tuple, (route.pixels[[0, -1]] - origin).tolist())
    blocked = route.query.grid_map.blocked[crop.region].copy()
    tree = run_dijkstra(blocked, price, start, goal, within=drawing.copy())
    return np.asarray(tree.get_path(goal) + origin)


def _compute_ratio(value: float, optimum: float) -> float:
    if optimum == 0:  # the start is the goal
        return 1.0 if value == 0 else math.nan
    return value / optimum
