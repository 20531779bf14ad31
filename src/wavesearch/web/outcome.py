"""The outcome of a finished search: its score against the exact path, in plain words."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wavesearch.arrays import FULL_REGION
from wavesearch.evaluation.rules import Failure
from wavesearch.evaluation.scoring import RouteScore, score_route
from wavesearch.evaluation.verdicts import FAILURE_DESCRIPTIONS, format_verdict
from wavesearch.geometry import CellRectangle
from wavesearch.networks.published.planes import Window
from wavesearch.routes.sets import RouteExample
from wavesearch.search.planner import ExactPlanner, Planner
from wavesearch.search.query import Query, find_isolated_component
from wavesearch.search.route import Route
from wavesearch.web.scene import Scene, SceneSearch, translate_rectangle

_RULE_DESCRIPTIONS = {
    "cell": "The published cell rule asks only for a short path of 2 m cells",
    "polyline": "The polyline rule asks only for a short line that touches no obstacle",
    "near_optimal": "The near-optimal rule asks for a solved route within 5 % of the lowest cost",
}


@dataclass(frozen=True)
class Outcome:
    """A route with its score. The page and every file that it saves take their verdict from it."""

    route: Route
    exact: Route  # the cheapest route on the whole scene
    score: RouteScore

    @classmethod
    def from_route(cls, scene: Scene, planner: Planner, route: Route) -> Outcome:
        """Score `route`, which `planner` returned for `scene`, and add the scene's notes to it."""
        exact = _find_exact_route(scene, route)
        notes = [*route.notes, *exact.notes]
        if window := find_fixed_window(scene, planner, route.query):
            offsets = scene.locate_path(exact) - window[:2]
            if ((offsets < 0) | (offsets >= window[2:])).any():
                notes.append("The exact path leaves the window that this network sees.")
        route = replace(route, notes=tuple(dict.fromkeys(notes)))
        return cls(route, exact, _score_on_common_crop(scene, route, exact, planner))

    @property
    def verdict(self) -> str:
        """The result under the primary rule, as one line."""
        return format_verdict(self.route, self.score)

    def create_properties(self) -> dict[str, Any]:
        """Return the fields that a saved route has besides those of `wavesearch route`."""
        return {
            "solved": self.score.solved,
            "rule": self.score.rule,
            "verdict": self.verdict,
            "exact_cost": round(self.exact.cost, 2),
        }

    def create_message(self) -> dict[str, Any]:
        """Return `is_solved`, a `headline`, a `detail` and `other_rules`, for the page."""
        _, *other_rules = self.score.failures.items()
        return {
            "is_solved": self.score.solved,
            "headline": f"{'✓' if self.score.solved else '✗'} {self.verdict}",
            "detail": " ".join([*self._describe_exact_route(), *self.route.notes]),
            "other_rules": [_describe_rule(*outcome) for outcome in other_rules],
        }

    def _describe_exact_route(self) -> list[str]:
        route, exact = self.route, self.exact
        if component := find_isolated_component(exact.query):
            area_m2 = len(component.cells) * exact.query.grid_map.cell_m**2
            other_endpoint = "goal" if component.endpoint == "start" else "start"
            return [
                f"The {component.endpoint} is enclosed in an area of {area_m2:,.0f} m².",
                f"No free cells connect it with the {other_endpoint}, anywhere on this map.",
            ]
        sentences = [f"The exact path ({exact.length_m:,.0f} m) is the cheapest, not the shortest."]
        if route.status == "found" and exact.cost:
            # Not score.cost_ratio: that measures a wide line's centre, which no saved file holds.
            ratio = route.cost / exact.cost
            sentences.append(f"This route costs {route.cost:,.1f}, or {ratio:.3f} × as much.")
        return [*sentences, f"Scored by the {self.score.rule} rule."]


def find_fixed_window(scene: Scene, planner: Planner, query: Query) -> CellRectangle | None:
    """Return the window that `planner` reads for `query`, unless it reads the whole crop."""
    if planner.reads_whole_map or planner.window_size is None:
        return None
    window = Window.from_query(query, planner.window_size)
    top, left = np.add(window.origin, scene.locate_crop(query.grid_map)[:2]).tolist()
    return CellRectangle(top, left, window.size, window.size)


def _find_exact_route(scene: Scene, route: Route) -> Route:
    if scene.locate_crop(route.query.grid_map) == scene.bounds:
        return ExactPlanner().route(*route.query)
    return SceneSearch(scene, ExactPlanner()).find_route()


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
        path = None if output.path is None else output.path + offset
        output = replace(
            output, drawing=drawing, points=points, path=path, marked_region=FULL_REGION
        )
        start, goal = map(tuple, np.add([query.start, query.goal], offset).tolist())
        query = Query(scene.get_crop(common), start, goal)
    example = RouteExample(
        query, exact.pixels + exact_offset, exact.length_m, exact.cost, detour=math.nan, band=""
    )
    return score_route(example, output, planner)
