"""A route's score under its primary rule, in plain words."""

from __future__ import annotations

from wavesearch.evaluation.scoring import RouteScore
from wavesearch.search.route import Route

FAILURE_DESCRIPTIONS = {
    "pass_cap": "the network did not say DONE within its pass limit",
    "stalled": "the network stopped changing its scratchpad before DONE",
    "not_a_state": "the network wrote a token that is not a state",
    "gave_up": "the planner gave up, although a route exists",
    "no_chain": "the drawing holds no walkable path from start to goal",
    "hits_obstacle": "the route crosses an obstacle",
    "too_long": "the route is over 10 % longer than the exact path",
    "too_expensive": "the route costs over 5 % more than the exact path",
    "stray_cells": "too many cells are drawn beside the route",
    "unparseable": "the output holds no line from start to goal",
    "wrong_end": "the line misses the start or the goal",
    "other_path": "the route is not the one that the benchmark lists",
    "no_claim": "the planner did not say that the goal is unreachable",
    "exceeds_window": "the endpoints do not fit this network's window",
}


def format_verdict(route: Route, score: RouteScore) -> str:
    """Return one line that begins with "Solved:" or "Not solved:"."""
    if failure := score.failures[score.rule]:
        return f"Not solved: {FAILURE_DESCRIPTIONS[failure]}"
    if score.rule == "no_route":
        return "Solved: no route exists, and the planner said so"
    length_m = route.length_m if route.status == "found" else score.length_m
    return f"Solved: a route of {length_m:,.0f} m"
