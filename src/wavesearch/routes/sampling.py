"""Route sets that are sampled on a district.

`route_set` gives the standard set: random windows, stratified by detour. The other samplers give
short pairs, disconnected pairs, and pairs on the whole map. The order of the random draws defines
each set, so changing it changes the fingerprints in every stored record.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from wavesearch.arrays import Cell, Mask
from wavesearch.errors import InputError
from wavesearch.files import compute_digest, get_cached_file
from wavesearch.geometry import CellRectangle, CellSampler
from wavesearch.hardware import get_core_count
from wavesearch.routes.district import District, resolve_district
from wavesearch.routes.district_config import SPLITS, Split
from wavesearch.routes.sets import (
    DETOUR_EDGES,
    PUBLISHED_WINDOW,
    RouteSet,
    compute_detour,
    get_bucket_edges,
    run_unpriced_dijkstra,
    scale_to_window,
    validate_count_and_seed,
)
from wavesearch.sources import compute_source_digest

DISTANCE_RANGE_M = (40, 250)  # between the endpoints, in the published window
EDGE_MARGIN = 8  # cells between an endpoint and its window's border
OBSTACLE_MARGIN = 2  # an endpoint's city-block distance to any obstacle exceeds this
WINDOW_SIZES = range(32, 4097)
MAX_ATTEMPTS = 2000  # consecutive windows without a valid pair

# Each evaluated route has its own window and start, so that outcomes are independent. Training
# routes share them, which makes sets of 100,000 affordable.
_ROUTES_PER_WINDOW = {"train": 6, "val": 1, "test": 1}
_GOALS_PER_START = {"train": 96, "val": 32, "test": 32}  # one search evaluates them all
# The budget of windows for finding a pair of a rare stratum: a constant, plus a number per route.
_INITIAL_WINDOW_BUDGET, _WINDOW_BUDGET_PER_ROUTE = 30, 4
_ADJACENT_DISTANCE, _MAX_SHORT_DISTANCE, _MAX_SHORT_WINDOW = 3, 40, 96
_GOAL_CANDIDATE_COUNT = 256

type Endpoints = tuple[Cell, Cell]
type RouteSample = tuple[CellRectangle, Endpoints | None]  # None if the attempt failed


class _Pair(NamedTuple):
    window_origin: Cell
    start: Cell
    goal: Cell
    detour: float

    @property
    def stratum(self) -> int:
        return bisect(DETOUR_EDGES, self.detour)


def route_set(
    district: District | str | Path,
    split: Split = "test",
    *,
    window: int = PUBLISHED_WINDOW,
    n: int = 500,
    seed: int = 0,
) -> RouteSet:
    """Return `n` routes in square windows of `window` metres on one `split` of `district`."""
    validate_count_and_seed(n, seed)
    validate_window_size(window)
    district = resolve_district(district)

    def write_pairs(path: Path) -> None:
        pairs = islice(_iterate_stratified_pairs(district, split, window, seed), n)
        np.save(path, [(*origin, *start, *goal, detour) for origin, start, goal, detour in pairs])

    source_digest = compute_source_digest(__name__)
    key = compute_digest(source_digest, district.sampling_digest, split, window, n, seed)
    rows = np.load(get_cached_file("routes", f"{key}.npy", write_pairs))
    return RouteSet(
        name=f"{district.format_split_name(split)}, {window} m",
        grid_map=district.ground,
        windows=np.pad(rows[:, :2].astype(np.int64), ((0, 0), (0, 2)), constant_values=window),
        endpoints=rows[:, 2:6].astype(np.int64).reshape(n, 2, 2),
        seed=seed,
        bucket_edges_m=get_bucket_edges(window),
        footprint=district.footprint,
        detours=rows[:, 6],
    )


def validate_window_size(window_size: int) -> None:
    """Raise InputError unless `window_size`, in metres, is in WINDOW_SIZES."""
    if window_size not in WINDOW_SIZES:
        raise InputError(
            f"The window is {window_size} m. Give {WINDOW_SIZES[0]} to {WINDOW_SIZES[-1]}."
        )


def create_rng(seed: int, split: Split, *stream_ids: int) -> np.random.Generator:
    """Return an independent generator for each combination of `seed`, `split` and `stream_ids`."""
    return np.random.default_rng([seed, SPLITS.index(split), *stream_ids])


def _iterate_stratified_pairs(
    district: District, split: Split, window_size: int, seed: int
) -> Iterator[_Pair]:
    """Yield pairs of the three detour strata in turn. Others substitute for a rare stratum."""
    origins = district.create_window_sampler(split, window_size)
    routes_per_window, blocked = _ROUTES_PER_WINDOW[split], district.ground.blocked
    eligible = ~ndimage.binary_dilation(blocked, iterations=OBSTACLE_MARGIN)

    def sample_window(window_index: int) -> list[_Pair]:
        rng = create_rng(seed, split, window_index)
        window = CellRectangle(*origins.sample(rng), window_size, window_size)
        return _sample_window_pairs(blocked, eligible, window, _GOALS_PER_START[split], rng)

    candidate_lists = _prefetch_in_order(sample_window)
    queues: list[deque[_Pair]] = [deque(), deque(), deque()]
    stratum_counts, window_count, failure_count = [0, 0, 0], 0, 0
    for index in count():
        queue = queues[index % 3]
        budget = _INITIAL_WINDOW_BUDGET + _WINDOW_BUDGET_PER_ROUTE * index / routes_per_window
        while not queue and (window_count < budget or not any(queues)):
            candidates = next(candidate_lists)
            window_count += bool(candidates)
            failure_count = 0 if candidates else failure_count + 1
            if failure_count == MAX_ATTEMPTS:
                min_distance_m = scale_to_window(DISTANCE_RANGE_M, window_size)[0]
                raise InputError(
                    f"No window of {window_size} m on {district.format_split_name(split)} has two "
                    f"connected endpoints {min_distance_m:g} m apart and over {OBSTACLE_MARGIN} m "
                    "from obstacles. Try a smaller --window, or --pairs anywhere."
                )
            # Keep the candidates of the strata that have had the fewest pairs.
            for _ in range(min(routes_per_window, len(candidates))):
                pair = min(candidates, key=lambda pair: stratum_counts[pair.stratum])
                candidates.remove(pair)
                stratum_counts[pair.stratum] += 1
                queues[pair.stratum].append(pair)
        yield (queue or max(queues, key=len)).popleft()


def _sample_window_pairs(
    blocked: Mask, eligible: Mask, window: CellRectangle, goal_count: int, rng: np.random.Generator
) -> list[_Pair]:
    """Sample one start and `goal_count` goals among the `eligible` cells; return valid pairs."""
    interior = np.s_[EDGE_MARGIN:-EDGE_MARGIN]
    eligible_indices = np.flatnonzero(eligible[window.region][interior, interior])
    if not len(eligible_indices):
        return []
    indices = rng.choice(eligible_indices, 1 + goal_count)
    cells = np.stack(np.divmod(indices, window.width - 2 * EDGE_MARGIN), axis=1) + EDGE_MARGIN
    start, *goals = dict.fromkeys((row, column) for row, column in cells.tolist())
    min_distance, max_distance = scale_to_window(DISTANCE_RANGE_M, window.width)
    tree = run_unpriced_dijkstra(blocked[window.region].copy(), start)
    return [
        _Pair((window.top, window.left), start, goal, compute_detour(goal, start, tree))
        for goal in goals
        if min_distance <= math.dist(start, goal) <= max_distance and tree.is_reached(goal)
    ]


def _prefetch_in_order[T](function: Callable[[int], T]) -> Iterator[T]:
    """Yield function(0), function(1), ..., computed on threads whose count changes no result."""
    thread_count = min(get_core_count(), 4)
    with ThreadPoolExecutor(thread_count) as pool:
        futures = deque(pool.submit(function, index) for index in range(thread_count))
        for index in count(thread_count):
            yield futures.popleft().result()
            futures.append(pool.submit(function, index))


def sample_short_pairs(
    district: District | str | Path, split: Split = "test", *, n: int = 500, seed: int = 0
) -> RouteSet:
    """Return `n` pairs 0–40 m apart, half of them within 3 cells, on crops of up to 96 × 96."""
    district = resolve_district(district)
    origins = district.create_window_sampler(split, _MAX_SHORT_WINDOW)

    def sample_route(index: int, rng: np.random.Generator) -> RouteSample:
        height, width = ((_MAX_SHORT_WINDOW + 1) ** rng.random(2)).astype(int).tolist()
        offset = rng.integers([_MAX_SHORT_WINDOW - height + 1, _MAX_SHORT_WINDOW - width + 1])
        top, left = (origins.sample(rng) + offset).tolist()
        window = CellRectangle(top, left, height, width)
        # No two cells are between 3 and 3.1 apart, so the two ranges leave no gap.
        distance_range = (
            (_ADJACENT_DISTANCE + 0.1, _MAX_SHORT_DISTANCE)
            if index % 2
            else (0, _ADJACENT_DISTANCE)
        )
        sampler = EndpointSampler(district.ground.blocked[window.region])
        return window, sampler.sample(distance_range, rng)

    return collect_routes(district, split, "short pairs", sample_route, n, seed, (5, 20))


def sample_no_route_pairs(
    district: District | str | Path,
    split: Split = "test",
    *,
    window: int = PUBLISHED_WINDOW,
    n: int = 500,
    seed: int = 0,
) -> RouteSet:
    """Return `n` pairs of free cells in different components of a window of `window` metres."""
    validate_window_size(window)
    district = resolve_district(district)
    origins = district.create_window_sampler(split, window)

    def sample_route(_index: int, rng: np.random.Generator) -> RouteSample:
        rectangle = CellRectangle(*origins.sample(rng), window, window)
        labels, component_count = ndimage.label(~district.ground.blocked[rectangle.region])
        if component_count < 2:
            return rectangle, None
        first = CellSampler(labels > 0).sample(rng)
        second = CellSampler((labels > 0) & (labels != labels[first])).sample(rng)
        return rectangle, (first, second) if rng.random() < 0.5 else (second, first)

    title = f"{window} m, no route"
    return collect_routes(district, split, title, sample_route, n, seed, get_bucket_edges(window))


def sample_map_pairs(
    district: District | str | Path,
    distance_range_m: tuple[float, float] = (0, math.inf),
    *,
    n: int = 500,
    seed: int = 0,
) -> RouteSet:
    """Return `n` connected pairs on the whole map, at a Euclidean distance in the given range."""
    district = resolve_district(district)
    (height, width), (min_m, max_m) = district.ground.shape, distance_range_m
    if not 0 <= min_m <= min(max_m, math.hypot(height, width)):
        raise InputError(
            f"No endpoints are {min_m:g} to {max_m:g} m apart on a map of {height} × {width} m. "
            "Give the minimum distance first, within the map's size."
        )
    sampler = EndpointSampler(district.ground.blocked)

    def sample_route(_index: int, rng: np.random.Generator) -> RouteSample:
        return CellRectangle(0, 0, height, width), sampler.sample(distance_range_m, rng)

    title = "whole map" + (f", {min_m:g}–{max_m:g} m apart" if max_m < math.inf else "")
    bucket_edges_m = get_bucket_edges(min(max(height, width), max(max_m, 1)))
    return collect_routes(district, None, title, sample_route, n, seed, bucket_edges_m)


class EndpointSampler:
    """Samples pairs of connected free cells of the mask `blocked`."""

    def __init__(self, blocked: Mask) -> None:
        # Without corner cutting, 8-connected components are the same as 4-connected ones.
        self._labels, self._free_cells = ndimage.label(~blocked)[0], CellSampler(~blocked)

    def sample(
        self, distance_range: tuple[float, float], rng: np.random.Generator
    ) -> Endpoints | None:
        """Return (start, goal) at a distance in cells within `distance_range`, or None."""
        if not len(self._free_cells):
            return None
        start, shape = self._free_cells.sample(rng), self._labels.shape
        min_distance, max_distance = distance_range
        radius = int(min(max_distance, max(shape)))
        low = np.maximum(np.subtract(start, radius), 0)
        high = np.minimum(np.add(start, radius + 1), shape)
        candidates = rng.integers(low, high, (_GOAL_CANDIDATE_COUNT, 2))
        distances = np.hypot(*(candidates - start).T)
        is_connected = self._labels[*candidates.T] == self._labels[start]
        goals = candidates[is_connected & (distances >= min_distance) & (distances <= max_distance)]
        return (start, (int(goals[0, 0]), int(goals[0, 1]))) if len(goals) else None


def collect_routes(
    district: District,
    split: Split | None,
    title: str,
    sample_route: Callable[[int, np.random.Generator], RouteSample],
    n: int,
    seed: int,
    bucket_edges_m: tuple[float, ...],
) -> RouteSet:
    """Return the set of `n` routes from `sample_route(index, rng)`, retrying failed attempts.

    `split` is None for a set that ignores the held-out rectangles.
    """
    validate_count_and_seed(n, seed)
    name = f"{district.format_split_name(split) if split else district.name}, {title}"
    rng = create_rng(seed, split or "test", 1)
    windows, endpoints = np.empty((n, 4), np.int64), np.empty((n, 2, 2), np.int64)
    for index in range(n):
        for _attempt in range(MAX_ATTEMPTS):
            window, pair = sample_route(index, rng)
            if pair:
                windows[index], endpoints[index] = window, pair
                break
        else:
            raise InputError(
                f"No valid start/goal pair for {name!r} after {MAX_ATTEMPTS:,} attempts. "
                "Change --district, --pairs or --window."
            )
    footprint = district.footprint
    return RouteSet(name, district.ground, windows, endpoints, seed, bucket_edges_m, footprint)
