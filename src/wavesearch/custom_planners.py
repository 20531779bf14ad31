"""A user's own planner: a function, a Planner subclass, or a file of paths."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from wavesearch.arrays import Int64Array
from wavesearch.config import parse_json, suggest_name
from wavesearch.errors import InputError, QueryTooLargeError
from wavesearch.files import expand_user_path, read_text
from wavesearch.networks.runtime import Runtime
from wavesearch.runs.custom_code import describe_failure, extend_import_path, import_file
from wavesearch.search.paths import rasterize_polyline
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.replay import RouteIdLookup
from wavesearch.search.route import PlannerOutput, create_path_output

type CustomPlanner = Callable[..., object] | Planner  # a function, a subclass or its instance

MAX_PATH_CELLS = 10_000_000
# If none of this many paths begins at its start, the file is of other routes, and no result.
_MIN_PATHS_FOR_MISMATCH = 5


def load_custom_planner(source: str | CustomPlanner) -> Planner:
    """Return the planner of `source`, or of the object that "file.py:name" names."""
    target = _import_object(source) if isinstance(source, str) else source
    name, file = getattr(target, "__name__", type(target).__name__), _find_source_file(target)
    if isinstance(target, Planner):
        planner = copy(target)
    elif inspect.isclass(target) and issubclass(target, Planner):
        planner = _call_user_code(target, name, file)
    elif callable(target) and not inspect.isclass(target):
        planner = _FunctionPlanner(target, name)
    else:
        raise InputError(
            f"The planner {source!r} is neither a function (grid_map, start, goal) nor a subclass "
            "of wavesearch.Planner."
        )
    planner.name = getattr(planner, "name", name)
    plan_batch = planner.plan_batch

    def plan_validated_batch(queries: Sequence[Query]) -> list[PlannerOutput]:
        # The scorer reads the same maps afterwards, so the user's code gets copies.
        inputs = _CopiedQueries(queries)
        results = _call_user_code(lambda: list(plan_batch(inputs)), name, file)
        if len(results) != len(queries):
            raise InputError(
                f"{name}.plan_batch returned {len(results)} results for {len(queries)} queries. "
                "Return one for each."
            )
        label = f"The path of {name}"
        return [
            _to_output(result, query, label) for result, query in zip(results, queries, strict=True)
        ]

    planner.plan_batch = plan_validated_batch  # type: ignore[method-assign]
    return planner


class _CopiedQueries(Sequence[Query]):
    """Copies a query's map on each access, so that a batch never holds many large copies."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self._queries = queries

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _CopiedQueries(self._queries[index])
        grid_map, start, goal = self._queries[index]
        return Query(grid_map.window(0, 0, *grid_map.shape), start, goal)


class _FunctionPlanner(Planner):
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            inspect.signature(function).bind("grid_map", "start", "goal")
        except TypeError as error:
            raise InputError(
                f"The planner {name}{inspect.signature(function)} cannot be called as "
                f"{name}(grid_map, start, goal). Give it those three parameters."
            ) from error
        self._function = function

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        return [self._function(*query) for query in queries]


def _import_object(reference: str) -> Any:
    file_name, _, name = reference.rpartition(":")
    if not (file := expand_user_path(file_name)).is_file():
        raise InputError(f"The planner's file {file} is missing. Check its path.")
    with extend_import_path(file.parent):
        objects = vars(_call_user_code(lambda: import_file(file), file.name, file))
    if name not in objects:
        public_names = (key for key in objects if not key.startswith("_"))
        raise InputError(f"{file} defines no {name!r}. {suggest_name(name, public_names)}")
    return objects[name]


def _find_source_file(target: object) -> Path | None:
    code = getattr(getattr(target, "plan_batch", target), "__code__", None)
    return Path(code.co_filename) if code else None


def _call_user_code[T](function: Callable[[], T], name: str, file: Path | None) -> T:
    try:
        return function()
    except (QueryTooLargeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"The planner {name} {describe_failure(error, file)}.") from error


def _to_output(result: object, query: Query, label: str) -> PlannerOutput:
    """Return the output for `result`: itself, a drawing of its points, or for None "no route"."""
    blocked = query.grid_map.blocked
    if isinstance(result, PlannerOutput):
        if np.shape(result.drawing) != blocked.shape or result.drawing.dtype != bool:
            raise InputError(f"{label} is not drawn in a Boolean array of {blocked.shape}.")
        return result
    if result is None:
        return create_path_output(np.empty((0, 2), np.int64), blocked.shape)
    if not len(points := _parse_points(result, label)):
        return PlannerOutput(np.zeros_like(blocked), "done")
    if (is_outside := ((points < 0) | (points >= blocked.shape)).any(axis=1)).any():
        raise InputError(
            f"{label} from {query.start} to {query.goal} has the point "
            f"{tuple(points[is_outside][0].tolist())}, outside the map. Give rows from 0 to "
            f"{blocked.shape[0] - 1} and columns from 0 to {blocked.shape[1] - 1}."
        )
    if np.abs(np.diff(points, axis=0)).max(axis=1).sum() > MAX_PATH_CELLS:
        raise InputError(f"{label} is longer than the limit of {MAX_PATH_CELLS:,} cells.")
    path = rasterize_polyline(points, blocked)
    return replace(create_path_output(path, blocked.shape), path=path)


def _parse_points(path: Any, label: str) -> Int64Array:
    """Return `path` as (n, 2) cells. A fractional coordinate is rounded to the nearest cell."""
    expectation = "Give (n, 2) rows and columns, or None (in JSON, null) for no route."
    try:
        points = np.asarray(path, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{label} is {path!r:.60}. {expectation}") from error
    if points.shape[1:] != (2,) and points.shape != (0,):
        raise InputError(f"{label} has the shape {points.shape}. {expectation}")
    if not (is_valid := np.abs(points) < 2**31).all():
        raise InputError(f"{label} has the coordinate {points[~is_valid][0]}. {expectation}")
    return np.floor(points + 0.5).astype(np.int64).reshape(-1, 2)


class SavedPathsPlanner(Planner):
    """Replays a JSON Lines file: by route id on a route set, and otherwise by endpoints."""

    def __init__(self, file: Path) -> None:
        self.name, self._file = file.stem, file
        self._paths: dict[int, Int64Array | None] = {}
        self._route_ids = RouteIdLookup()
        for line_number, line in enumerate(read_text(file).split("\n"), 1):
            if line.strip():
                self._add_line(line, f"line {line_number} of {file}")

    def bind_routes(self, routes: Iterable[tuple[int, Query]]) -> Self:
        starts_match: list[bool] = []

        def validate_route(route: tuple[int, Query]) -> tuple[int, Query]:
            route_id, query = route
            if route_id not in self._paths:
                raise InputError(
                    f"{self._file} has {len(self._paths)} paths, and none for route {route_id}. "
                    "Add it, or select the routes with the options of the export, including --n."
                )
            if (path := self._paths[route_id]) is not None and len(path):
                starts_match.append(query.start in _get_endpoints(path))
            return route

        bound = copy(self)
        bound._route_ids = RouteIdLookup(map(validate_route, routes))
        if len(starts_match) >= _MIN_PATHS_FOR_MISMATCH and not any(starts_match):
            raise InputError(
                f"No path in {self._file} begins at its route's start. Write points as "
                "[row, column], and select the routes with the options of the export."
            )
        return bound

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        outputs = []
        for query in queries:
            route_id = self._find_route_id(query)
            label = f"The path of route {route_id} in {self._file}"
            outputs.append(_to_output(self._paths[route_id], query, label))
        return outputs

    def _add_line(self, line: str, location: str) -> None:
        try:
            row = parse_json(line.encode())
        except ValueError:
            row = None
        match row:
            case {"route": int(route_id), "path": path}:
                if route_id in self._paths:
                    raise InputError(f"Route {route_id} is repeated on {location}. Keep one path.")
                label = f"The path on {location}"
                self._paths[route_id] = None if path is None else _parse_points(path, label)
            case _:
                raise InputError(
                    f'Expected {{"route": 0, "path": [[row, column], …]}} on {location}, '
                    f"but found {line.strip()!r:.60}."
                )

    def _find_route_id(self, query: Query) -> int:
        if (route_id := self._route_ids.get_next_id(query)) is not None:
            return route_id
        for route_id, path in self._paths.items():
            if path is not None and len(path) and _get_endpoints(path) == (query.start, query.goal):
                return route_id
        raise InputError(f"{self._file} has no path from the cell {query.start} to {query.goal}.")


def _get_endpoints(path: Int64Array) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, path[[0, -1]].tolist()))


def load_saved_paths(file_name: str, runtime: Runtime) -> SavedPathsPlanner:
    """Return the planner that replays the file `file_name`. It needs no `runtime`."""
    return SavedPathsPlanner(expand_user_path(file_name))
