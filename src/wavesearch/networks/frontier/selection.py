"""The kernels that select the patches of a pass, by their distance to the network's own marks.

Selected patches get consecutive ids from `first_id` in `token_ids`, a patch grid with a border of
one. Smaller ids are from earlier passes, so the grid is never cleared.
"""

from __future__ import annotations

import numpy as np

from wavesearch.arrays import Cell, Int64Array, UInt8Array
from wavesearch.jit import compile_helper, compile_kernel
from wavesearch.networks.frontier.front import Front
from wavesearch.networks.frontier.layout import BACK_STEPS, CELLS, CURSOR, EMPTY, OPEN
from wavesearch.networks.frontier.wave import (
    Planes,
    Vector,
    Wave,
    estimate_cost,
    get_heading,
    get_patch_cell,
    has_state,
)

_ROUNDING = 1e-3  # of a float32 budget

type _Box = tuple[int, int, int, int]  # top, left, bottom, right; inclusive


@compile_helper
def _activate(
    token_ids: Int64Array, first_id: int, patches: Int64Array, count: int, patch: Cell
) -> int:
    """Append `patch` to the first `count` of `patches` if it is new, and return their count."""
    if token_ids[patch[0] + 1, patch[1] + 1] >= first_id:
        return count
    token_ids[patch[0] + 1, patch[1] + 1] = first_id + count
    patches[count, 0], patches[count, 1] = patch
    return count + 1


@compile_helper
def _get_box(patch: Cell, cells: int, radius: int, shape: tuple[int, ...]) -> _Box:
    """Return the bounds of the bit mask `cells` of `patch`, grown by `radius`."""
    top, bottom = 2 * patch[0] + (not cells & 0b0011), 2 * patch[0] + bool(cells & 0b1100)
    left, right = 2 * patch[1] + (not cells & 0b0101), 2 * patch[1] + bool(cells & 0b1010)
    bottom, right = min(bottom + radius, shape[0] - 1), min(right + radius, shape[1] - 1)
    return max(top - radius, 0), max(left - radius, 0), bottom, right


@compile_helper
def _find_candidates(planes: Planes, wave: Wave, patch: Cell, box: _Box) -> int:
    """Return the bit mask of the cells of `patch` within `box` that a pass could change."""
    max_state = EMPTY if wave.accumulates_budget else OPEN
    cells = 0
    for index in range(CELLS):  # without a branch, which would be unpredictable
        row, column = get_patch_cell(patch, index)
        cell = min(max(row, box[0]), box[2]), min(max(column, box[1]), box[3])
        is_free = (not planes.blocked[cell]) & (planes.cell_state[cell] <= max_state)
        cells |= (is_free & (cell[0] == row) & (cell[1] == column)) << index
    return cells


@compile_helper
def _can_pay_for(
    planes: Planes, wave: Wave, source: Cell, heading: Vector, patch: Cell, cells: int
) -> bool:
    """Return whether the budget of `source` pays for the way to one of the `cells` of `patch`."""
    budget = planes.remaining_budget[source] + 2 * _ROUNDING
    if not wave.accumulates_budget:  # then the network adds `reach` itself
        budget = planes.remaining_budget[source] + wave.reach if wave.limits_to_budget else np.inf
    for index in range(CELLS):
        if cells >> index & 1:
            cell = get_patch_cell(patch, index)
            offset, prices = (
                (cell[0] - source[0], cell[1] - source[1]),
                (planes.price[source], planes.price[cell]),
            )
            if estimate_cost(wave, *offset, *prices, heading) <= budget:
                return True
    return False


@compile_helper
def _is_in_range(
    planes: Planes, wave: Wave, origin: Cell, sources: int, heading: Vector, patch: Cell, box: _Box
) -> bool:
    """Return whether one of the cells `sources` of the patch `origin` could change `patch`."""
    cells = _find_candidates(planes, wave, patch, box)
    for index in range(CELLS if cells else 0):
        source = get_patch_cell(origin, index)
        if sources >> index & 1 and _can_pay_for(planes, wave, source, heading, patch, cells):
            return True
    return False


@compile_kernel
def select_search_patches(
    planes: Planes, wave: Wave, front: Front, token_ids: Int64Array, first_id: int
) -> Int64Array:
    """Return the goal's patch, those of `front` that do not wait, and those in their range."""
    patches = np.empty((len(front.patches) * (wave.reach + 2) ** 2 + 1, 2), np.int64)
    count = _activate(token_ids, first_id, patches, 0, (wave.goal[0] >> 1, wave.goal[1] >> 1))
    for entry in range(len(front.patches)):
        origin, sources = (front.patches[entry, 0], front.patches[entry, 1]), 0
        for index in range(CELLS):
            sources |= (front.waits[entry, index] <= _ROUNDING) << index
        if sources or front.limits[entry] == np.inf:  # cells without a move are read, to close
            count = _activate(token_ids, first_id, patches, count, origin)
        if not sources:
            continue
        box = top, left, bottom, right = _get_box(origin, sources, wave.reach, planes.blocked.shape)
        heading = get_heading(wave, origin)
        for row in range(top >> 1, (bottom >> 1) + 1):
            for column in range(left >> 1, (right >> 1) + 1):
                patch, is_new = (row, column), token_ids[row + 1, column + 1] < first_id
                if is_new and _is_in_range(planes, wave, origin, sources, heading, patch, box):
                    count = _activate(token_ids, first_id, patches, count, patch)
    return patches[:count]


@compile_kernel
def select_back_patches(
    cell_state: UInt8Array, goal: Cell, written: Int64Array, token_ids: Int64Array, first_id: int
) -> Int64Array:
    """Return the goal's patch, and those near a cursor of the `written` patches."""
    patches = np.empty((len(written) * (BACK_STEPS + 2) ** 2 + 1, 2), np.int64)
    count = _activate(token_ids, first_id, patches, 0, (goal[0] >> 1, goal[1] >> 1))
    for entry in range(len(written)):
        origin, cursors = (written[entry, 0], written[entry, 1]), 0
        for index in range(CELLS):
            cursors |= has_state(cell_state, get_patch_cell(origin, index), CURSOR) << index
        if cursors:
            top, left, bottom, right = _get_box(origin, cursors, BACK_STEPS, cell_state.shape)
            for row in range(top >> 1, (bottom >> 1) + 1):
                for column in range(left >> 1, (right >> 1) + 1):
                    count = _activate(token_ids, first_id, patches, count, (row, column))
    return patches[:count]


@compile_kernel
def select_marked_patches(cell_state: UInt8Array, bounds: Int64Array, goal: Cell) -> Int64Array:
    """Return the goal's patch and the non-empty ones within `bounds`.

    `bounds` is the top, left, bottom and right patch, inclusive.
    """
    height, width = cell_state.shape
    patches = np.empty(((bounds[2] - bounds[0] + 1) * (bounds[3] - bounds[1] + 1), 2), np.int64)
    count = 0
    for patch_row in range(bounds[0], bounds[2] + 1):
        upper, lower = cell_state[2 * patch_row], cell_state[min(2 * patch_row + 1, height - 1)]
        for patch_column in range(bounds[1], bounds[3] + 1):
            left, right = 2 * patch_column, min(2 * patch_column + 1, width - 1)
            is_goal = patch_row == goal[0] >> 1 and patch_column == goal[1] >> 1
            if is_goal or (upper[left] | upper[right] | lower[left] | lower[right]) != EMPTY:
                patches[count, 0], patches[count, 1] = patch_row, patch_column
                count += 1
    return patches[:count]
