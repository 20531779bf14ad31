"""The kernels that select the patches of a pass, by their distance to the network's own marks.

Selected patches get consecutive ids from `first_id` in `token_ids`, a patch grid with a border of
one. Smaller ids are from earlier passes, so the grid is never cleared.
"""

from __future__ import annotations

import numpy as np

from wavesearch.arrays import Cell, Int64Array, UInt8Array
from wavesearch.jit import compile_inline, compile_kernel
from wavesearch.networks.frontier.front import Front
from wavesearch.networks.frontier.layout import BACK_STEPS, CELLS, CURSOR, EMPTY, OPEN
from wavesearch.networks.frontier.wave import (
    Planes,
    Wave,
    estimate_cost,
    get_cell,
    get_heading,
    has_state,
)

_ROUNDING = 1e-3  # of a float32 budget

type _Box = tuple[int, int, int, int]  # top, left, bottom, right; the last two are exclusive


@compile_inline
def _activate(
    token_ids: Int64Array, first_id: int, patches: Int64Array, count: int, cell: Cell
) -> int:
    """Append the patch of `cell` to the first `count` `patches` if it is new; return the count."""
    row, column = cell[0] >> 1, cell[1] >> 1
    if token_ids[row + 1, column + 1] >= first_id:
        return count
    token_ids[row + 1, column + 1] = first_id + count
    patches[count, 0], patches[count, 1] = row, column
    return count + 1


@compile_kernel
def _get_box(
    cell_state: UInt8Array, patches: Int64Array, patch: int, state: int, radius: int
) -> _Box:
    """Return the bounds of the cells of `patches[patch]` in `state`, grown by `radius`."""
    height, width = cell_state.shape
    top, left, bottom, right = height, width, 0, 0
    for index in range(patch * CELLS, (patch + 1) * CELLS):
        row, column = get_cell(patches, index)
        if has_state(cell_state, row, column, state):
            top, bottom = min(top, row - radius), max(bottom, row + radius + 1)
            left, right = min(left, column - radius), max(right, column + radius + 1)
    return max(top, 0), max(left, 0), min(bottom, height), min(right, width)


@compile_kernel
def _activate_in_range(
    planes: Planes,
    wave: Wave,
    source: Cell,
    box: _Box,
    token_ids: Int64Array,
    first_id: int,
    patches: Int64Array,
    count: int,
) -> int:
    """Call `_activate` for each cell of `box` that the budget of the open cell `source` can pay for."""
    blocked, price, cell_state, _, remaining_budget = planes
    budget, heading = remaining_budget[source] + 2 * _ROUNDING, get_heading(wave, *source)
    max_state = EMPTY
    if not wave.accumulates_budget:  # then no cell waits, and the network adds `reach` itself
        budget = remaining_budget[source] + wave.reach if wave.limits_to_budget else np.inf
        max_state = OPEN
    for row in range(box[0], box[2]):
        for column in range(box[1], box[3]):
            cell = row, column
            is_new = token_ids[(row >> 1) + 1, (column >> 1) + 1] < first_id
            # One branch in place of three, since none of them is predictable.
            if is_new & (cell_state[cell] <= max_state) & (not blocked[cell]):
                rows, columns = row - source[0], column - source[1]
                if (
                    estimate_cost(wave, rows, columns, price[source], price[cell], heading)
                    <= budget
                ):
                    count = _activate(token_ids, first_id, patches, count, cell)
    return count


@compile_kernel
def select_search_patches(
    planes: Planes, wave: Wave, front: Front, token_ids: Int64Array, first_id: int
) -> Int64Array:
    """Return the goal's patch, those of `front` that do not wait, and those in their range."""
    patches = np.empty((len(front.patches) * (wave.reach + 2) ** 2 + 1, 2), np.int64)
    count = _activate(token_ids, first_id, patches, 0, wave.goal)
    for patch in range(len(front.patches)):
        if front.waits[patch] > _ROUNDING:
            continue
        box = _get_box(planes.cell_state, front.patches, patch, OPEN, wave.reach)
        for index in range(patch * CELLS, (patch + 1) * CELLS):
            source = row, column = get_cell(front.patches, index)
            if has_state(planes.cell_state, row, column, OPEN):
                count = _activate(token_ids, first_id, patches, count, source)
                count = _activate_in_range(
                    planes, wave, source, box, token_ids, first_id, patches, count
                )
    return patches[:count]


@compile_kernel
def select_back_patches(
    cell_state: UInt8Array, goal: Cell, written: Int64Array, token_ids: Int64Array, first_id: int
) -> Int64Array:
    """Return the goal's patch, and those near a cursor of the `written` patches."""
    patches = np.empty((len(written) * (BACK_STEPS + 2) ** 2 + 1, 2), np.int64)
    count = _activate(token_ids, first_id, patches, 0, goal)
    for patch in range(len(written)):
        top, left, bottom, right = _get_box(cell_state, written, patch, CURSOR, BACK_STEPS)
        for row in range(top, bottom):
            for column in range(left, right):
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
