"""The kernels that select the patches of a pass, by their distance to the network's own marks.

Selected patches get consecutive ids from `first_id` in `token_ids`, a patch grid with a border of
one. Smaller ids are from earlier passes, so the grid is never cleared. `-first_id` marks a patch
that this pass cannot change, so that it is examined once.
"""

from __future__ import annotations

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Int64Array, UInt8Array
from wavesearch.jit import compile_helper, compile_kernel, compile_short_kernel
from wavesearch.networks.frontier.front import ROUNDING, Front, find_ready_mask
from wavesearch.networks.frontier.layout import (
    BACK_STEPS,
    CELLS,
    CURSOR,
    EMPTY,
    MAX_BUDGET,
    OPEN,
    SEARCH,
)
from wavesearch.networks.frontier.wave import (
    Planes,
    SearchFields,
    Vector,
    Wave,
    estimate_cost,
    find_state_mask,
    get_heading,
    get_patch_cell,
    unpack_search,
)
from wavesearch.search.dijkstra import get_octile_distance

COST_MARGIN = 1.05  # a trained wave advances by its budget to within a few percent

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
def _find_changeable_mask(planes: Planes, wave: Wave, patch: Cell) -> int:
    """Return the bit mask of the cells of `patch` that a wave from another patch could change."""
    (height, width), cells = planes.blocked.shape, 0
    max_state = EMPTY if wave.accumulates_budget else OPEN
    for index in range(CELLS):  # without a branch, which would be unpredictable
        row, column = get_patch_cell(patch, index)
        cell = min(row, height - 1), min(column, width - 1)  # `_get_box` excludes the others
        cells |= ((not planes.blocked[cell]) & (planes.cell_state[cell] <= max_state)) << index
    return cells


@compile_helper
def _find_box_mask(patch: Cell, box: _Box) -> int:
    """Return the bit mask of the cells of `patch`, which overlaps `box`, that lie in it."""
    rows = 0b0011 * (2 * patch[0] >= box[0]) | 0b1100 * (2 * patch[0] < box[2])
    return rows & (0b0101 * (2 * patch[1] >= box[1]) | 0b1010 * (2 * patch[1] < box[3]))


@compile_helper
def _can_pay_for(planes: Planes, wave: Wave, source: Cell, heading: Vector, cell: Cell) -> bool:
    """Return whether the budget of `source` pays for the way to `cell`, ignoring obstacles."""
    offset, budget = (cell[0] - source[0], cell[1] - source[1]), planes.remaining_budget[source]
    if not wave.accumulates_budget:  # then the network adds `reach` itself
        return not wave.limits_to_budget or get_octile_distance(*offset) <= budget + wave.reach
    cost = estimate_cost(wave, *offset, planes.price[source], planes.price[cell], heading)
    return bool(cost <= budget + 2 * ROUNDING)


@compile_helper
def _is_in_range(
    planes: Planes, wave: Wave, origin: Cell, sources: int, heading: Vector, patch: Cell, cells: int
) -> bool:
    """Return whether one of the `sources` of `origin` can pay for one of the `cells` of `patch`."""
    for index in range(CELLS if cells else 0):
        source = get_patch_cell(origin, index)
        for other in range(CELLS if sources >> index & 1 else 0):
            cell = get_patch_cell(patch, other)
            if cells >> other & 1 and _can_pay_for(planes, wave, source, heading, cell):
                return True
    return False


@compile_kernel
def select_patches(
    search: SearchFields,
    state: int,
    origins: Int64Array,
    front: Front | None,
    token_ids: Int64Array,
    first_id: int,
) -> Int64Array:
    """Return the goal's patch, and those in range of the open cells, or in BACK of the cursors.

    Only the patches `origins` can hold such cells, so the work is proportional to the front. A
    directed wave passes `front`, whose patches are the origins and whose cells may have to wait.
    """
    planes, wave = unpack_search(search)
    source_state, radius = (OPEN, wave.reach) if state == SEARCH else (CURSOR, BACK_STEPS)
    patches = np.empty((len(origins) * (radius + 2) ** 2 + 1, 2), np.int64)
    count = _activate(token_ids, first_id, patches, 0, (wave.goal[0] >> 1, wave.goal[1] >> 1))
    for entry in range(len(origins)):
        origin = origins[entry, 0], origins[entry, 1]
        if front is None:  # numba compiles only one of these branches
            sources, heading = find_state_mask(planes.cell_state, origin, source_state), (0.0, 0.0)
        else:
            sources, heading = find_ready_mask(front, entry), get_heading(wave, origin)
            if sources or front.limits[entry] == np.inf:  # cells without a move are read, to close
                count = _activate(token_ids, first_id, patches, count, origin)
        if not sources:
            continue
        box = top, left, bottom, right = _get_box(origin, sources, radius, planes.blocked.shape)
        for row in range(top >> 1, (bottom >> 1) + 1):
            for column in range(left >> 1, (right >> 1) + 1):
                patch = row, column
                if abs(token_ids[row + 1, column + 1]) >= first_id:
                    continue
                if state == SEARCH:
                    changeable = _find_changeable_mask(planes, wave, patch)
                    if not changeable:
                        token_ids[row + 1, column + 1] = -first_id
                    cells = changeable & _find_box_mask(patch, box)
                    if not _is_in_range(planes, wave, origin, sources, heading, patch, cells):
                        continue
                count = _activate(token_ids, first_id, patches, count, patch)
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


@compile_short_kernel
def record_first_costs(first_costs: Float32Array, patches: Int64Array, cost: float) -> None:
    """Write `cost` to those `patches` that are 0 in `first_costs`, a grid with a border of one."""
    for patch in range(len(patches)):
        index = patches[patch, 0] + 1, patches[patch, 1] + 1
        first_costs[index] = first_costs[index] if first_costs[index] else cost


@compile_kernel
def find_competing_bounds(
    wave: Wave, first_costs: Float32Array, bounds: Int64Array, cost: float
) -> tuple[int, int, int, int]:
    """Return the top, left, bottom and right of the patches that a cheaper route could cross.

    From each of them, a straight line to the goal costs no more than the wave went on to spend,
    up to its total budget `cost`.
    """
    top = bottom = wave.goal[0] >> 1
    left = right = wave.goal[1] >> 1
    cells_per_cost = COST_MARGIN / (1 - COST_MARGIN * wave.goal_weight)
    for row in range(bounds[0], bounds[2] + 1):
        for column in range(bounds[1], bounds[3] + 1):
            first_cost = first_costs[row + 1, column + 1]
            max_distance = cells_per_cost * (cost - first_cost + MAX_BUDGET)
            rows, columns = 2 * row - wave.goal[0], 2 * column - wave.goal[1]
            if first_cost and rows * rows + columns * columns <= max_distance * max_distance:
                top, bottom = min(top, row), max(bottom, row)
                left, right = min(left, column), max(right, column)
    return top, left, bottom, right
