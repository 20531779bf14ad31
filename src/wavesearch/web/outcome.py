"""The outcome of a finished search: its score against the exact path, in plain words."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from wavesearch.arrays import FULL_REGION
from wavesearch.evaluation.rules import Failure
from wavesearch.evaluation.scoring import RouteScore, score_route
from wavesearch.geometry import CellRectangle
from wavesearch.routes.sets import RouteExample
from wavesearch.search.planner import ExactPlanner, Planner
from wavesearch.search.query import Query
from wavesearch.search.route import Route
from wavesearch.web.scene import Scene, SceneSearch, translate_rectangle

FAILURE_DESCRIPTIONS = {
    "pass_cap": "the network did not say DONE within its pass limit",
    "stalled": "the network stopped changing its scratchpad before DONE",
    "not_a_state": "the network wrote a token that is not a state",
    "gave_up": "the planner gave up, although a route exists",
    "no_chain": "the drawing holds no walkable path from start to goal",
    "hits_obstacle": "the route crosses an obstacle",
    "too_long": "the route is over 10 % longer than the exact path",
    "stray_cells": "too many cells are drawn beside the route",
    "unparseable": "the output holds no line from start to goal",
    "wrong_end": "the line misses the start or the goal",
    "other_path": "the route is not the one that the benchmark lists",
    "no_claim": "the planner did not say that the goal is unreachable",
    "exceeds_window": "the endpoints do not fit this network's window",
}
_RULE_DESCRIPTIONS = {
    "cell": "The published cell rule asks only for a short path of 2 m cells",
    "polyline": "The polyline rule asks only for a short line that touches no obstacle",
}


def find_exact_route(scene: Scene, route: Route) -> Route:
    """Return the cheapest route on the whole of `scene`, whose planner returned `route`."""
    if scene.locate_crop(route.query.grid_map) == scene.bounds:
        return ExactPlanner().route(*route.query)
    return SceneSearch(scene, ExactPlanner()).find_route()


def create_outcome(scene: Scene, route: Route, exact: Route, planner: Planner) -> dict[str, Any]:
    """Return `is_solved`, a `headline` and a `detail` for the primary rule, and `other_rules`."""
    score = _score_on_common_crop(scene, route, exact, planner)
    (primary_rule, failure), *other_rules = score.failures.items()
    if failure:
        headline = f"✗ Not solved: {FAILURE_DESCRIPTIONS[failure]}"
    elif route.status == "found":
        headline = f"✓ Solved: a route of {route.length_m:,.0f} m"
    else:
        headline = "✓ Solved: no route exists, and the planner said so"

    if exact.status == "found":
        sentences = [f"The exact path ({exact.length_m:,.0f} m) is the cheapest, not the shortest."]
        if not math.isnan(score.cost_ratio):
            sentences.append(f"This route costs {score.cost_ratio:.3f} × as much.")
        sentences.append(f"Scored by the {primary_rule} rule.")
    else:
        sentences = ["No free cells connect the start with the goal, anywhere on this map."]
    sentences += dict.fromkeys([*route.notes, *exact.notes])
    return {
        "is_solved": score.solved,
        "headline": headline,
        "detail": " ".join(sentences),
        "other_rules": [_describe_rule(*outcome) for outcome in other_rules],
    }


def _describe_rule(rule: str, failure: Failure | None) -> str:
    outcome = f"Not met: {FAILURE_DESCRIPTIONS[failure]}" if failure else "Met"
    description = _RULE_DESCRIPTIONS.get(rule, f"The {rule} rule")
    return f"{description}. {outcome}."


def _score_on_common_crop(scene: Scene, route: Route, exact: Route, planner: Planner) -> RouteScore:
    """Score `route` on a crop that also holds `exact`, which may have needed a larger one."""
    query, output = route.query, route.output
    rectangle = scene.locate_crop(query.grid_map)
    exact_rectangle = scene.locate_crop(exact.query.grid_map)
    rectangles = np.array([rectangle, exact_rectangle])
    origins, last_cells = rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:] - 1
    common = CellRectangle.from_cells([origins, last_cells])
    offset, exact_offset = origins - common[:2]
    if common != rectangle:
        drawing = np.zeros(common[2:], np.bool_)
        drawing[translate_rectangle(rectangle, common).region] = output.drawing
        points = None if output.points is None else output.points + offset
        output = replace(output, drawing=drawing, points=points, marked_region=FULL_REGION)
        start, goal = map(tuple, np.add([query.start, query.goal], offset).tolist())
        query = Query(scene.get_crop(common), start, goal)
    example = RouteExample(
        query, exact.pixels + exact_offset, exact.length_m, exact.cost, detour=math.nan, band=""
    )
    return score_route(example, output, planner)
