"""Cutting a recorded line into stretches, each of which could be someone's route to a goal.

Points are (row, column) on a map with cells of 1 m; an integer is a cell's centre.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from wavesearch.arrays import Cell, Float32Array, Float64Array, Int64Array
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import Map
from wavesearch.search.query import Query

type LengthByReason = defaultdict[str, float]

MIN_LENGTH_M, MAX_LENGTH_M = 40.0, 400.0
_MIN_GAP_M = 30.0
_GAP_STEP_RATIO = 5.0  # against the line's 90th percentile, since a drawn line has long steps
_SPACING_M = 2.0  # between the points of a stretch, at least
_REVISIT_M = 10.0  # a line that comes this close to an earlier point has returned to it
_PAUSE_DIAMETER_M = 25.0  # a smaller loop is the drift of a receiver at rest
_MAX_LOOP_POINTS = 250
_CORRIDOR_M = 12  # a stretch must be walkable within this distance of its line


def cut_line(points: Float64Array, grid_map: Map, skipped_m: LengthByReason) -> list[Float64Array]:
    """Return the stretches of the line `points`, and add the rest to `skipped_m`, by reason."""
    stretches = []
    for run in _split_at_gaps(points, skipped_m):
        for inside in _clip_to_map(run, grid_map, skipped_m):
            for leg in _split_at_turnarounds(_thin_points(inside)):
                direct = _erase_pauses(leg)
                skipped_m["pauses"] += compute_length(leg) - compute_length(direct)
                for part in _split_evenly(direct):
                    stretches += _select_walkable(part, grid_map, skipped_m)
    return stretches


def compute_length(points: Float64Array) -> float:
    """Return the length of the line through `points`."""
    return float(_get_step_lengths(points).sum())


def interpolate_points(points: Float64Array, max_step: float) -> Float64Array:
    """Return evenly spaced points along the line `points`, at most `max_step` apart."""
    positions = np.r_[0, _get_step_lengths(points).cumsum()]
    samples = np.linspace(0, positions[-1], math.ceil(positions[-1] / max_step) + 1)
    return np.column_stack([np.interp(samples, positions, axis) for axis in points.T])


def crop_around(points: Float64Array, grid_map: Map, margin: int) -> tuple[Query, Float64Array]:
    """Return the query between the endpoints of `points` in a window, and the points in it."""
    window = CellRectangle.from_cells(_to_cells(points)).expand(margin, grid_map.shape)
    start, goal = (_to_cells(points[[0, -1]]) - window[:2]).tolist()
    return Query(grid_map.window(*window), tuple(start), tuple(goal)), points - window[:2]


def compute_distances(points: Float64Array, shape: Cell) -> Float32Array:
    """Return each cell's distance from the line `points`, in a plane of `shape`."""
    is_off_line = np.ones(shape, np.bool_)
    is_off_line[*_to_cells(interpolate_points(points, 1)).clip(0, np.subtract(shape, 1)).T] = False
    return np.asarray(ndimage.distance_transform_edt(is_off_line), np.float32)


def _to_cells(points: Float64Array) -> Int64Array:
    return np.floor(points + 0.5).astype(np.int64)


def _get_step_lengths(points: Float64Array) -> Float64Array:
    return np.asarray(np.hypot(*np.diff(points, axis=0).T))


def _split_at_gaps(points: Float64Array, skipped_m: LengthByReason) -> list[Float64Array]:
    steps = _get_step_lengths(points)
    if not steps.any():
        return []
    typical_step = np.quantile(steps[steps > 0], 0.9, method="nearest")
    is_gap = steps > max(_MIN_GAP_M, _GAP_STEP_RATIO * typical_step)
    skipped_m["gaps"] += float(steps[is_gap].sum())
    return np.split(points, np.flatnonzero(is_gap) + 1)


def _clip_to_map(
    points: Float64Array, grid_map: Map, skipped_m: LengthByReason
) -> Iterator[Float64Array]:
    import shapely

    if len(points) < 2:
        return
    height, width = grid_map.shape
    clipped = shapely.clip_by_rect(
        shapely.LineString(points), -0.5, -0.5, height - 0.5, width - 0.5
    )
    skipped_m["outside the map"] += compute_length(points) - clipped.length
    for line in shapely.get_parts(shapely.segmentize(clipped, 2 * _SPACING_M)):
        yield shapely.get_coordinates(line).clip(0, (height - 1, width - 1))


def _thin_points(points: Float64Array) -> Float64Array:
    first, *others = points.tolist()
    retained = [first]
    for point in others:
        if math.dist(point, retained[-1]) >= _SPACING_M:
            retained.append(point)
    return np.array(retained)


def _split_at_turnarounds(points: Float64Array) -> Iterator[Float64Array]:
    """Cut each loop, and each walk there and back, at its farthest point."""
    first = 0
    for index, point in enumerate(points):
        earliest = max(first, index - _MAX_LOOP_POINTS)
        distances = np.hypot(*(points[earliest : index + 1] - point).T)
        distances[: np.argmax(distances < _REVISIT_M)] = 0
        if distances.max() > _PAUSE_DIAMETER_M:
            farthest = earliest + int(distances.argmax())
            yield points[first : farthest + 1]
            first = farthest
    yield points[first:]


def _erase_pauses(points: Float64Array) -> Float64Array:
    """Remove every loop. After `_split_at_turnarounds`, only small ones are left."""
    retained, count = points.copy(), 1
    for point in points[1:]:
        earliest = max(count - _MAX_LOOP_POINTS, 0)
        is_near = np.hypot(*(retained[earliest:count] - point).T) < _SPACING_M
        if is_near.any():
            count = earliest + int(is_near.argmax()) + 1
        else:
            retained[count], count = point, count + 1
    return retained[:count]


def _split_evenly(points: Float64Array) -> list[Float64Array]:
    positions = np.r_[0, _get_step_lengths(points).cumsum()]
    count = max(math.ceil(positions[-1] / MAX_LENGTH_M), 1)
    cuts = np.searchsorted(positions, np.linspace(0, positions[-1], count + 1))
    return [points[cuts[index] : cuts[index + 1] + 1] for index in range(count)]


def _select_walkable(
    points: Float64Array, grid_map: Map, skipped_m: LengthByReason, reason: str = "too short"
) -> list[Float64Array]:
    """Return the parts of `points` whose endpoints are connected by free cells near the line."""
    if compute_length(points) >= MIN_LENGTH_M:
        query, local_points = crop_around(points, grid_map, _CORRIDOR_M)
        blocked = query.grid_map.blocked
        corridor = compute_distances(local_points, query.grid_map.shape) <= _CORRIDOR_M
        labels = ndimage.label(corridor & ~blocked)[0][*_to_cells(local_points).T]
        reason = "in obstacles or unmapped land"
        if labels.any():
            main_label = np.bincount(labels[labels > 0]).argmax()
            first, last = np.flatnonzero(labels == main_label)[[0, -1]]
            walkable = points[first : last + 1]
            if compute_length(walkable) >= MIN_LENGTH_M:
                before, after = (
                    _select_walkable(rest, grid_map, skipped_m, reason)
                    for rest in (points[: first + 1], points[last:])
                )
                return [*before, walkable, *after]
    skipped_m[reason] += compute_length(points)
    return []
