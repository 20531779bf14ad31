"""RouteSet: windows and endpoints on one map, from which examples are computed on demand."""

from __future__ import annotations

import hashlib
import math
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self, overload

import numpy as np

from wavesearch.arrays import Cell, Float64Array, Int64Array, Mask
from wavesearch.errors import InputError
from wavesearch.files import compute_digest
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import MAX_CELLS, MAX_PRICE, Map
from wavesearch.routes.district_config import Footprint
from wavesearch.search.dijkstra import SearchTree, get_octile_distance, run_dijkstra, search_map
from wavesearch.search.paths import compute_path_cost, compute_path_length, extract_path
from wavesearch.search.query import Query

PUBLISHED_WINDOW = 256  # distances are specified for this window size, and scale with it
BUCKET_EDGES_M = (120, 200)  # the published length buckets of 2–3, 4–5, and 6 or more fronts
DETOUR_EDGES = (1.05, 1.3)  # between the three detour strata
NO_ROUTE_BUCKET = "no route"
MAX_ROUTES = 1_000_000


@dataclass(frozen=True, eq=False)
class RouteExample:
    """A query and the teacher's solution. With no route, `path` is empty and the numbers NaN."""

    query: Query
    path: Int64Array = field(repr=False)  # (n, 2) rows and columns, from start to goal
    length_m: float  # of `path`
    cost: float  # the optimal cost: metres × price along `path`
    detour: float  # unpriced grid distance ÷ octile distance
    band: str  # the label of the length bucket
    listed_m: float = math.nan  # the optimal length that a benchmark file lists
    # The obstacles of the window with an equal margin on each side, for the polyline rule.
    padded_blocked: Mask | None = field(default=None, repr=False)
    listed_cells: Mask | None = field(default=None, repr=False)  # a maze benchmark's own answer


@dataclass(frozen=True, eq=False, repr=False)
class RouteSet:
    """A seeded list of routes. Its first k are an unbiased sample, and equal the set for n = k."""

    name: str
    grid_map: Map  # the whole district
    windows: Int64Array  # (n, 4): each window's top, left, height and width on `grid_map`
    endpoints: Int64Array  # (n, 2, 2): start and goal, as rows and columns of the window
    seed: int
    bucket_edges_m: tuple[float, ...]
    footprint: Footprint | None = None
    detours: Float64Array | None = None  # set where sampling has already computed them
    listed_m: Float64Array | None = None
    selection: dict[str, Any] | None = None  # the `select_route_set` arguments that rebuild it
    ids: Sequence[int] | None = None  # see `route_ids`; None numbers the routes from 0
    listed_cells: Mask | None = None  # on `grid_map`: the answers of a maze benchmark
    has_generated_mazes: bool = False  # whether each window is one maze under `is_maze_in_split`

    per_route_fields: ClassVar[tuple[str, ...]] = ("windows", "endpoints", "detours", "listed_m")

    def __len__(self) -> int:
        return len(self.endpoints)

    def __iter__(self) -> Iterator[RouteExample]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"RouteSet({self.name!r}, n={len(self)}, seed={self.seed})"

    @overload
    def __getitem__(self, index: int) -> RouteExample: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> RouteExample | Self:
        """Return one example, or for a slice the set of those routes, which keep their ids."""
        if not isinstance(index, slice):
            return self._create_example(index)
        columns = {name: getattr(self, name) for name in self.per_route_fields}
        sliced = {name: column[index] for name, column in columns.items() if column is not None}
        indices = range(len(self))[index]
        selection = self.selection if indices == range(len(indices)) else None
        return replace(self, **sliced, ids=self.route_ids[index], selection=selection)

    def _create_example(self, index: int) -> RouteExample:
        grid_map, start, goal = query = self.get_query(index)
        path = search_map(grid_map, start, goal).get_path(goal)
        if not len(path):
            return RouteExample(query, path, math.nan, math.nan, math.nan, NO_ROUTE_BUCKET)
        length_m = compute_path_length(path) * grid_map.cell_m
        if self.detours is None:
            detour = _compute_path_detour(grid_map.blocked, path)
        else:
            detour = float(self.detours[index])
        region = CellRectangle(*self.windows[index].tolist()).region
        return RouteExample(
            query,
            path,
            length_m,
            compute_path_cost(path, grid_map) * grid_map.cell_m,
            detour,
            self.get_length_bucket(length_m),
            math.nan if self.listed_m is None else float(self.listed_m[index]),
            listed_cells=None if self.listed_cells is None else self.listed_cells[region],
        )

    def get_query(self, index: int) -> Query:
        """Return the window and endpoints of route `index`, without running the teacher."""
        window = CellRectangle(*self.windows[index].tolist())
        start, goal = self.endpoints[index].tolist()
        is_whole_map = (window.height, window.width) == self.grid_map.shape
        grid_map = self.grid_map if is_whole_map else self.grid_map.window(*window)
        return Query(grid_map, tuple(start), tuple(goal))

    def list_paths(self) -> list[Int64Array]:
        """Return each route's path: the one that a benchmark lists, or else the teacher's."""
        paths = []
        for route_id, example in zip(self.route_ids, self, strict=True):
            listed = example.listed_cells
            paths.append(example.path if listed is None else extract_path(listed, example.query))
            if listed is not None and len(paths[-1]) != np.count_nonzero(listed):
                raise InputError(
                    f"The answer to maze {route_id} of {self.name} is not one walkable path from "
                    "its start to its goal."
                )
        return paths

    def compute_route_digests(self) -> list[str]:
        """Return a digest of each route's obstacles and endpoints."""

        @cache
        def digest_window(*window: int) -> str:
            blocked = self.grid_map.blocked[CellRectangle(*window).region]
            return hashlib.sha256(np.packbits(blocked).data).hexdigest()

        return [
            compute_digest(digest_window(*window), window[2:], endpoints)[:12]
            for window, endpoints in zip(
                self.windows.tolist(), self.endpoints.tolist(), strict=True
            )
        ]

    @property
    def route_ids(self) -> Sequence[int]:
        """The number under which each route is reported."""
        return range(len(self)) if self.ids is None else self.ids

    @property
    def length_buckets(self) -> list[str]:
        """The labels of the length buckets, shortest first."""
        edges = [f"{edge:g}" for edge in self.bucket_edges_m]
        inner_labels = [f"{low}–{high} m" for low, high in pairwise(edges)]
        return [f"< {edges[0]} m", *inner_labels, f"≥ {edges[-1]} m"]

    def get_length_bucket(self, length_m: float) -> str:
        """Return the label of the bucket of a route of `length_m` metres."""
        return self.length_buckets[bisect(self.bucket_edges_m, length_m)]

    @cached_property
    def distinct_area_km2(self) -> float:
        """The area of the union of the windows."""
        union = np.zeros(self.grid_map.shape, dtype=bool)
        for window in np.unique(self.windows, axis=0):
            union[CellRectangle(*window).region] = True
        return np.count_nonzero(union) * self.grid_map.cell_m**2 / 1e6

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the map and the routes. Records store it, so its formula must not change."""
        hasher = hashlib.sha256()
        for array in (self.grid_map.blocked, self.grid_map.price, self.windows, self.endpoints):
            hasher.update(repr(array.shape).encode())
            hasher.update(np.ascontiguousarray(array).data)
        if self.grid_map.connectivity == 4:
            hasher.update(b"4-connected")
        return hasher.hexdigest()[:16]

    def count_training_overlap(self, trained_on: Iterable[Footprint | dict[str, Any]]) -> int:
        """Return how many windows overlap the training region of any footprint in `trained_on`."""
        footprints = [Footprint.from_dict(data, "trained_on") for data in trained_on]
        overlaps = np.zeros(len(self), np.bool_)
        if digests := " ".join(footprint.route_digests for footprint in footprints).split():
            overlaps |= np.isin(self.compute_route_digests(), digests)
        if own := self.footprint:
            overlaps |= [
                any(footprint.overlaps_training_region(own, window) for footprint in footprints)
                for window in map(CellRectangle._make, self.windows.tolist())
            ]
        return int(overlaps.sum())


def stack_queries(name: str, queries: Sequence[Query], seed: int) -> RouteSet:
    """Return the set of `queries`. Unless they share one map, theirs are stacked as its windows."""
    shapes, grid_map = np.array([query.grid_map.shape for query in queries]), queries[0].grid_map
    windows = np.pad(shapes, ((0, 0), (2, 0)))
    if any(query.grid_map is not grid_map for query in queries):
        windows[:, 0] = shapes[:, 0].cumsum() - shapes[:, 0]
        blocked = np.ones((shapes[:, 0].sum(), shapes[:, 1].max()), np.bool_)
        price = np.full(blocked.shape, MAX_PRICE, np.float32)
        for window, (route_map, _, _) in zip(windows.tolist(), queries, strict=True):
            region = CellRectangle(*window).region
            blocked[region], price[region] = route_map.blocked, route_map.price
        grid_map = Map(blocked, price, connectivity=grid_map.connectivity)
    endpoints = np.array([(query.start, query.goal) for query in queries], np.int64)
    return RouteSet(name, grid_map, windows, endpoints, seed, get_bucket_edges(shapes.max()))


def validate_stack_size(n: int, size: int) -> None:
    """Raise InputError if `n` maps of `size` × `size` cells are too large for one route set."""
    if n > (max_count := MAX_CELLS // size**2):
        raise InputError(
            f"{n:,} × {size:,} × {size:,} cells exceed the limit of {MAX_CELLS:,}. "
            + (f"Lower --n to {max_count:,}." if max_count else "Choose a smaller size.")
        )


def scale_to_window(distances_m: Iterable[float], window_size: float) -> tuple[float, ...]:
    """Return `distances_m`, specified for PUBLISHED_WINDOW, scaled to `window_size`."""
    return tuple(distance * window_size / PUBLISHED_WINDOW for distance in distances_m)


def get_bucket_edges(window_size: float) -> tuple[float, ...]:
    """Return the edges of the length buckets in metres, for windows of `window_size` metres."""
    edges = scale_to_window(BUCKET_EDGES_M, window_size)
    return tuple(sorted({max(round(edge), 1) for edge in edges}))


def run_unpriced_dijkstra(blocked: Mask, start: Cell, goal: Cell | None = None) -> SearchTree:
    """Return the search tree from `start` with a price of 1 everywhere, stopping at `goal`."""
    return run_dijkstra(blocked, np.ones(blocked.shape, np.float32), start, goal)


def compute_detour(goal: Cell, start: Cell, unpriced_tree: SearchTree) -> float:
    """Return the grid distance to `goal` in `unpriced_tree` ÷ its octile distance from `start`."""
    octile_distance = get_octile_distance(goal[0] - start[0], goal[1] - start[1])
    return float(unpriced_tree.cost[goal] / octile_distance) if octile_distance else 1.0


def _compute_path_detour(blocked: Mask, path: Int64Array) -> float:
    """Only a square around the endpoints' midpoint is searched: no shorter path can leave it."""
    midpoint, radius = (path[0] + path[-1]) // 2, int(compute_path_length(path)) // 2 + 2
    origin = np.maximum(midpoint - radius, 0)
    square = CellRectangle(*origin, *(midpoint + radius + 1 - origin))
    start, goal = map(tuple, (path[[0, -1]] - origin).tolist())
    tree = run_unpriced_dijkstra(blocked[square.region].copy(), start, goal)
    return compute_detour(goal, start, tree)


def validate_count_and_seed(n: int, seed: int) -> None:
    """Raise InputError unless the route count `n` and the `seed` are within their ranges."""
    if not 1 <= n <= MAX_ROUTES:
        raise InputError(f"A set cannot have {n:,} routes. Set n from 1 to {MAX_ROUTES:,}.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give a non-negative integer.")
