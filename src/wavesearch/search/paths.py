"""Paths of adjacent cells: extracting one from a drawing, measuring it and simplifying it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from wavesearch.arrays import FULL_REGION, Float64Array, Int64Array, Mask, Region
from wavesearch.geometry import CellRectangle
from wavesearch.jit import compile_kernel
from wavesearch.maps.grid_map import Map
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.query import Query

SIMPLIFY_TOLERANCE_CELLS = 2.0


def extract_path(drawing: Mask, query: Query, marked_region: Region = FULL_REGION) -> Int64Array:
    """Return the cheapest walkable path (n, 2) inside `drawing`; n is 0 if there is none.

    `drawing` is false outside `marked_region`, so only that region is scanned.
    """
    grid_map, start, goal = query
    if not (drawing[start] and drawing[goal]):
        return np.empty((0, 2), np.int64)
    bounds = CellRectangle.from_mask(drawing[marked_region])
    top, left = bounds.top + marked_region[0].start, bounds.left + marked_region[1].start
    region = bounds._replace(top=top, left=left).region
    local_start, local_goal = ((row - top, column - left) for row, column in (start, goal))
    blocked, price = grid_map.blocked[region].copy(), grid_map.price[region].copy()
    within, connectivity = drawing[region].copy(), grid_map.connectivity
    tree = run_dijkstra(
        blocked, price, local_start, local_goal, within=within, connectivity=connectivity
    )
    return np.asarray(tree.get_path(local_goal) + np.array([top, left]))


def compute_path_length(path: Int64Array) -> float:
    """Return the length of `path` (n, 2), in cells."""
    return float(np.hypot(*np.diff(path, axis=0).T).sum())


def compute_path_cost(path: Int64Array, grid_map: Map) -> float:
    """Return the sum of each move's length in cells times the mean price of its two cells."""
    prices = grid_map.price[path[:, 0], path[:, 1]].astype(np.float64)
    return float(np.hypot(*np.diff(path, axis=0).T) @ (prices[:-1] + prices[1:]) / 2)


def rasterize_polyline(points: Int64Array, blocked: Mask) -> Int64Array:
    """Return the cells (m, 2), in order, of the straight lines between the cells `points`.

    They hold a walkable path if no line touches an obstacle. Every cell lies on a line.
    """
    offsets = np.diff(points, axis=0)
    step_counts = np.abs(offsets).max(axis=1)
    segments = np.repeat(np.arange(len(offsets)), step_counts)
    step_indices = np.arange(len(segments)) - (step_counts.cumsum() - step_counts)[segments]
    origin, direction, length = points[segments], offsets[segments], step_counts[segments, None]
    before, after = (
        origin + (2 * index[:, None] * direction + length) // (2 * length)
        for index in (step_indices, step_indices + 1)
    )
    # Within a diagonal step, a line crosses one of the two cells beside it, or only their common
    # corner. The crossed cell is needed where the other is blocked, since no move cuts a corner.
    corner, (row_signs, column_signs) = before + after - 2 * origin, (after - before).T
    cross = corner[:, 1] * direction[:, 0] - corner[:, 0] * direction[:, 1]
    side = cross * row_signs * column_signs
    moves_row_first = (side > 0)[:, None] == [True, False]
    crossed, other = (
        np.where(moves_row_first, after, before),
        np.where(moves_row_first, before, after),
    )
    is_included = np.stack([(side != 0) & blocked[*other.T], np.ones(len(after), bool)], axis=1)
    return np.concatenate([points[:1], np.stack([crossed, after], axis=1)[is_included]])


def is_path_walkable(path: Int64Array, grid_map: Map) -> bool:
    """Return whether the cells `path` (n, 2) are free, and each move is allowed."""
    return find_path_error(path, grid_map) is None


def find_path_error(path: Int64Array, grid_map: Map) -> str | None:
    """Return what makes `path` (n, 2) unwalkable, such as "skips a cell at (2, 3)", or None."""
    previous, blocked = np.concatenate([path[:1], path[:-1]]), grid_map.blocked
    steps = abs(path - previous)

    def iterate_checks() -> Iterator[tuple[str, Any]]:
        yield "leaves the map", ((path < 0) | (path >= grid_map.shape)).any(axis=1)
        yield "skips a cell", steps.max(axis=1) > 1
        yield "enters an obstacle", blocked[*path.T]
        if grid_map.connectivity == 4:
            yield "moves diagonally on a 4-connected map", steps.all(axis=1)
        # The two cells beside each move. For a move that is not diagonal, they are its own two.
        is_corner_cut = blocked[previous[:, 0], path[:, 1]] | blocked[path[:, 0], previous[:, 1]]
        yield "cuts an obstacle's corner", is_corner_cut

    for description, is_invalid in iterate_checks():
        if is_invalid.any():
            return f"{description} at {tuple(path[is_invalid.argmax()].tolist())}"
    return None


def leaves_map(points: Float64Array | Int64Array, shape: tuple[int, int]) -> bool:
    """Return whether any of (n, 2) `points` lies outside `shape`. An integer is a cell's centre."""
    return bool(((points + 0.5 < 0) | (points + 0.5 >= shape)).any())


@compile_kernel
def _touches_obstacle(blocked: Mask, row: int, column: int, to_row: int, to_column: int) -> bool:
    """Return whether the line between two cell centres meets a blocked cell, even at a corner."""
    row_count, column_count = abs(to_row - row), abs(to_column - column)
    row_step, column_step = (1 if to_row > row else -1), (1 if to_column > column else -1)
    error = column_count - row_count  # above 0, the line enters the next column before the next row
    while row != to_row or column != to_column:
        if error == 0 and (blocked[row + row_step, column] or blocked[row, column + column_step]):
            return True
        enters_row, enters_column = error <= 0, error >= 0
        if enters_row:
            row, error = row + row_step, error + 2 * column_count
        if enters_column:
            column, error = column + column_step, error - 2 * row_count
        if blocked[row, column]:
            return True
    return False


def simplify_path(path: Int64Array, blocked: Mask, connectivity: int = 8) -> Int64Array:
    """Return the vertices that Douglas–Peucker keeps, with no segment touching `blocked`.

    With a `connectivity` of 4, every turn is a vertex, so that no segment is diagonal.
    """
    if len(path) < 3:
        return path
    if connectivity == 4:
        return path[np.r_[True, np.diff(path, 2, axis=0).any(axis=1), True]]
    is_vertex = np.zeros(len(path), dtype=bool)
    spans = [(0, len(path) - 1)]
    while spans:
        first, last = spans.pop()
        is_vertex[[first, last]] = True
        if last - first < 2:
            continue
        chord, offsets = path[last] - path[first], path[first + 1 : last] - path[first]
        fractions = np.clip(offsets @ chord / max(chord @ chord, 1), 0, 1)
        distances = np.hypot(*(offsets - fractions[:, None] * chord).T)
        is_too_far = distances.max() > SIMPLIFY_TOLERANCE_CELLS
        if is_too_far or _touches_obstacle(blocked, *path[first], *path[last]):
            split = first + 1 + int(distances.argmax())
            spans += [(first, split), (split, last)]
    return path[is_vertex]
