"""The routes on which `eval`, `gif` and `demo` run a planner, with the planner's own defaults."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wavesearch.errors import InputError
from wavesearch.maps.layers import Preference
from wavesearch.routes.district import WindowTooLargeError, load_district
from wavesearch.routes.district_config import Obstacles, Split
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import RouteExample, RouteSet
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query

PREFERENCE_DISTRICTS = ("helsinki-walk", "monaco-walk")  # mazes have no class planes
DEMO_DISTRICT = "monaco-walk"
DEMO_ENDPOINTS_LONLAT = (7.417391, 43.735414), (7.419809, 43.733646)
DEMO_WINDOW_SIZE = 400


@dataclass(frozen=True)
class RouteOptions:
    """The options of `select_route_set` that a user sets. None: the planner's or district's own."""

    pairs: str
    split: Split
    window: int | None
    obstacles: Obstacles | None
    seed: int
    prefer: Preference | None = None

    def select_route_set(self, planner: Planner, district: str | None, n: int) -> RouteSet:
        """Return `n` routes on `district`, or on the first default district of `planner`."""
        return select_route_set(
            district or self._get_default_districts(planner)[0],
            self.pairs,
            split=self.split,
            window=self.window or planner.window_size,
            obstacles=self.obstacles,
            classes=planner.spec.needs_class_planes,
            prefer=self.prefer,
            n=n,
            seed=self.seed,
        )

    def select_route_sets(
        self,
        planner: Planner,
        districts: Sequence[str] | None,
        n: int,
        on_skip: Callable[[str], object],
    ) -> list[RouteSet]:
        """Return `n` routes on each of `districts`, or on each default district of `planner`.

        A default district that is too small for the window is skipped with a message to `on_skip`,
        unless no other remains.
        """
        if districts:
            return [self.select_route_set(planner, district, n) for district in districts]
        route_sets: list[RouteSet] = []
        for district in (default_districts := self._get_default_districts(planner)):
            try:
                route_sets.append(self.select_route_set(planner, district, n))
            except WindowTooLargeError as error:
                if not route_sets and district == default_districts[-1]:
                    raise
                on_skip(f"Skipped {district}. {error}")
        return route_sets

    def _get_default_districts(self, planner: Planner) -> tuple[str, ...]:
        return PREFERENCE_DISTRICTS if self.prefer else planner.spec.default_districts


def get_example_by_id(routes: RouteSet, route_id: int) -> RouteExample:
    """Return the example that `eval` reports as route `route_id` of `routes`."""
    route_ids = routes.route_ids
    if route_id not in route_ids:
        other = "another " if route_id < route_ids[-1] else ""
        raise InputError(
            f"{routes.name} has no route {route_id}. Give {other}--route from {route_ids[0]} to "
            f"{route_ids[-1]}."
        )
    return routes[route_ids.index(route_id)]


def create_demo_query(planner: Planner) -> Query:
    """Return the demo's route, in a window of Monaco with the planes that `planner` needs."""
    district_map = load_district(DEMO_DISTRICT, classes=planner.spec.needs_class_planes).ground
    start, goal = (district_map.to_pixel(*lonlat) for lonlat in DEMO_ENDPOINTS_LONLAT)
    top, left = ((sum(pair) - DEMO_WINDOW_SIZE) // 2 for pair in zip(start, goal, strict=True))
    grid_map = district_map.window(top, left, DEMO_WINDOW_SIZE, DEMO_WINDOW_SIZE)
    return Query(grid_map, *((row - top, column - left) for row, column in (start, goal)))
