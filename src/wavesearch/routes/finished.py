"""Finished routes to learn from: those of a benchmark, a route file or a maze generator."""

from __future__ import annotations

from typing import NamedTuple

from wavesearch.arrays import Int64Array
from wavesearch.errors import InputError
from wavesearch.files import expand_user_path
from wavesearch.routes.archive import is_route_archive, read_archive_paths
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import MAX_ROUTES, RouteSet
from wavesearch.search.paths import find_path_error
from wavesearch.search.query import Query


class FinishedRoute(NamedTuple):
    query: Query
    path: Int64Array  # (n, 2) adjacent cells from start to goal, none twice; n is 0 for no route


def load_finished_routes(source: str, generated_count: int) -> tuple[RouteSet, list[FinishedRoute]]:
    """Return all routes of the file `source`, or `generated_count` of a generator's train split."""
    path = expand_user_path(source)
    n = MAX_ROUTES if path.exists() else generated_count
    routes = select_route_set(source, split="train", n=n)
    if (paths := read_own_paths(source, routes)) is None and is_route_archive(path):
        raise InputError(f"{source} has no routes to learn from. Add `paths` and `path_offsets`.")
    queries = map(routes.get_query, range(len(routes)))
    return routes, list(map(FinishedRoute, queries, paths or routes.list_paths()))


def read_own_paths(source: str, routes: RouteSet) -> list[Int64Array] | None:
    """Return the validated paths of `routes`, if `source` is a route file that has any."""
    path = expand_user_path(source)
    if not is_route_archive(path) or (paths := read_archive_paths(path)) is None:
        return None
    for index in range(len(routes)):
        if error := _find_route_error(paths[index], routes.get_query(index)):
            raise InputError(f"In {source}, the path of route {index} {error}.")
    return [_remove_loops(cells) for cells in paths[: len(routes)]]


def _find_route_error(path: Int64Array, query: Query) -> str | None:
    """Return why `path` is not a walkable route for `query`. An empty path means "no route"."""
    grid_map, start, goal = query
    if not len(path):
        return None
    if (endpoints := tuple(map(tuple, path[[0, -1]].tolist()))) != (start, goal):
        return f"runs from {endpoints[0]} to {endpoints[1]}, not from {start} to {goal}"
    return find_path_error(path, grid_map)


def _remove_loops(path: Int64Array) -> Int64Array:
    """Return `path` without what lies between two visits to a cell."""
    cells = list(map(tuple, path.tolist()))
    last_visits = {cell: index for index, cell in enumerate(cells)}
    indices, index = [], 0
    while index < len(cells):
        indices.append(index)
        index = last_visits[cells[index]] + 1
    return path[indices]
