"""The kernels that select the patches of a pass, by their distance to the network's own marks.

A goal-directed wave moves fast towards the goal and slowly elsewhere. So its open cells accumulate
a budget between passes, and stay inactive until that pays for a few moves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Float64Array, Int64Array, UInt8Array
from wavesearch.jit import compile_inline, compile_kernel
from wavesearch.networks.frontier.layout import (
    BACK_STEPS,
    CELLS,
    CURSOR,
    EMPTY,
    MAX_BUDGET,
    OPEN,
)
from wavesearch.networks.frontier.wave import (
    Planes,
    Vector,
    Wave,
    estimate_cost,
    get_cell,
    get_empty_moves,
    get_heading,
)
from wavesearch.search.dijkstra import (
    COLUMN_STEP,
    ROW_STEP,
    get_blocked_moves,
)

# Budgets are counted in a cell's cheapest move. A longer wait saves tokens, but lets a costlier
# route arrive first.
WAIT = 1.9  # an open cell is inactive until it can pay for 1 + WAIT × α moves
LEAD = 3.75  # a pass pays for 1 + LEAD × α moves of the fastest cell
MAX_MOVE_COST = 2.6  # what each move after the first counts at most
COST_MARGIN = 1.05  # a trained wave advances by its budget to within a few percent


class Selection(NamedTuple):
    """What selection keeps between passes. The patch grids have a border of one."""

    token_ids: Int64Array  # per patch: consecutive ids within a pass, and larger in each pass
    first_costs: Float32Array  # per patch: the wave's total budget when it was first active, or 0
    move_costs: Float32Array  # per open cell: its cheapest move to an empty cell, or inf


@compile_inline
def _has_state(cell_state: UInt8Array, row: int, column: int, expected: int) -> bool:
    is_inside = row < cell_state.shape[0] and column < cell_state.shape[1]
    return is_inside and cell_state[row, column] == expected


@compile_kernel
def _get_budget_for(move_count: float, move_cost: float) -> float:
    return move_cost + (move_count - 1) * min(move_cost, MAX_MOVE_COST)


@compile_inline
def _find_cheapest_move(planes: Planes, wave: Wave, row: int, column: int) -> float:
    moves = ~(get_blocked_moves(planes.blocked, row, column, False) | wave.forbidden_moves)
    moves = get_empty_moves(planes.cell_state, moves, row, column)
    heading, min_cost = get_heading(wave, row, column), np.inf
    for direction in range(8):
        if moves >> direction & 1:
            rows, columns = ROW_STEP[direction], COLUMN_STEP[direction]
            prices = planes.price[row, column], planes.price[row + rows, column + columns]
            min_cost = min(min_cost, estimate_cost(wave, rows, columns, *prices, heading))
    return min_cost


@compile_kernel
def find_front(
    planes: Planes,
    wave: Wave,
    selection: Selection,
    written: Int64Array,
    previous_front: Int64Array,
    first_id: int,
) -> Int64Array:
    """Return the patches that hold an open cell, and update the move costs of the `written` ones.

    The `written` patches have the token ids from `first_id`.
    """
    front, count = np.empty((len(written) + len(previous_front), 2), np.int64), 0
    for patch in range(len(written)):
        has_open_cell = False
        for index in range(patch * CELLS, (patch + 1) * CELLS):
            row, column = get_cell(written, index)
            if _has_state(planes.cell_state, row, column, OPEN):
                selection.move_costs[row, column] = _find_cheapest_move(planes, wave, row, column)
                has_open_cell = True
        front[count, 0], front[count, 1] = written[patch, 0], written[patch, 1]
        count += has_open_cell
    for patch in range(len(previous_front)):
        front[count, 0], front[count, 1] = previous_front[patch, 0], previous_front[patch, 1]
        count += selection.token_ids[front[count, 0] + 1, front[count, 1] + 1] < first_id
    return front[:count]


@compile_kernel
def add_budget(planes: Planes, wave: Wave, selection: Selection, front: Int64Array) -> float:
    """Add one amount to the budget of every open cell of `front` that has a move, and return it.

    The fastest cell limits the amount, so that the front does not outrun the receptive field.
    """
    budgets, amount = planes.remaining_budget, np.inf
    move_count = 1 + LEAD * wave.goal_weight
    for index in range(len(front) * CELLS):
        cell = get_cell(front, index)
        if _has_state(planes.cell_state, cell[0], cell[1], OPEN):
            max_budget = _get_budget_for(move_count, selection.move_costs[cell])
            amount = min(amount, max_budget - budgets[cell])
    min_amount = (wave.reach + 1.25 * wave.goal_weight) * (1 - wave.goal_weight)
    amount = max(amount if amount < np.inf else 0.0, min_amount)
    for index in range(len(front) * CELLS):
        cell = get_cell(front, index)
        if _has_state(planes.cell_state, cell[0], cell[1], OPEN):
            budgets[cell] += amount * (selection.move_costs[cell] < np.inf)
    return amount


@compile_inline
def _read_budgets(
    planes: Planes, wave: Wave, move_costs: Float32Array, patch: Cell, budgets: Float64Array
) -> bool:
    """Set `budgets` to what each cell of `patch` may spend now, or −1. Return whether it is active.

    A patch whose open cells have no move left is active, so that the network can close them.
    """
    has_open_cell = is_waiting = is_ready = False
    for index in range(CELLS):
        cell = 2 * patch[0] + (index >> 1), 2 * patch[1] + (index & 1)
        budgets[index] = -1.0
        if not _has_state(planes.cell_state, cell[0], cell[1], OPEN):
            continue
        has_open_cell, budget = True, planes.remaining_budget[cell]
        if not wave.accumulates_budget:
            budgets[index] = wave.reach + budget if wave.limits_to_budget else np.inf
        elif budget + 1e-3 >= _get_budget_for(1 + WAIT * wave.goal_weight, move_costs[cell]):
            budgets[index], is_ready = budget + 2e-3, True
        else:
            is_waiting |= move_costs[cell] < np.inf
    return has_open_cell and (is_ready or not is_waiting)


@compile_inline
def _get_box(
    shape: tuple[int, ...], patch: Cell, budgets: Float64Array, radius: int
) -> tuple[int, int, int, int]:
    """Return the top, left, bottom and right cell within `radius` of those with a budget."""
    top = 2 * patch[0] + (max(budgets[0], budgets[1]) < 0)
    left = 2 * patch[1] + (max(budgets[0], budgets[2]) < 0)
    bottom = 2 * patch[0] + (max(budgets[2], budgets[3]) >= 0)
    right = 2 * patch[1] + (max(budgets[1], budgets[3]) >= 0)
    bottom, right = min(bottom + radius, shape[0] - 1), min(right + radius, shape[1] - 1)
    return max(top - radius, 0), max(left - radius, 0), bottom, right


@compile_inline
def _is_in_range(
    price: Float32Array, wave: Wave, patch: Cell, budgets: Float64Array, cell: Cell, heading: Vector
) -> bool:
    """Return whether one of the `budgets` of `patch` could pay for the way to `cell`."""
    for index in range(CELLS):
        source = 2 * patch[0] + (index >> 1), 2 * patch[1] + (index & 1)
        if budgets[index] >= 0:
            rows, columns = cell[0] - source[0], cell[1] - source[1]
            if (
                estimate_cost(wave, rows, columns, price[source], price[cell], heading)
                <= budgets[index]
            ):
                return True
    return False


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
def select_search_patches(
    planes: Planes, wave: Wave, selection: Selection, front: Int64Array, first_id: int, cost: float
) -> Int64Array:
    """Return the goal's patch, the active ones of `front`, and those with a cell in their range.

    They get the token ids from `first_id`. `cost` is the wave's total budget so far.
    """
    blocked, price, cell_state, _, _ = planes
    token_ids, first_costs, move_costs = selection
    patches = np.empty((len(front) * (wave.reach + 2) ** 2 + 1, 2), np.int64)
    count, budgets = _activate(token_ids, first_id, patches, 0, wave.goal), np.empty(CELLS)
    # A wave whose cells never wait activates its open cells too, so that they close.
    max_state = EMPTY if wave.accumulates_budget else OPEN
    for index in range(len(front)):
        patch = front[index, 0], front[index, 1]
        if not _read_budgets(planes, wave, move_costs, patch, budgets):
            continue
        count = _activate(token_ids, first_id, patches, count, (2 * patch[0], 2 * patch[1]))
        heading = get_heading(wave, 2 * patch[0], 2 * patch[1])
        top, left, bottom, right = _get_box(blocked.shape, patch, budgets, wave.reach)
        for row in range(top, bottom + 1):
            for column in range(left, right + 1):
                cell, is_new = (row, column), token_ids[row // 2 + 1, column // 2 + 1] < first_id
                is_candidate = is_new and cell_state[cell] <= max_state and not blocked[cell]
                if is_candidate and _is_in_range(price, wave, patch, budgets, cell, heading):
                    count = _activate(token_ids, first_id, patches, count, cell)
    for index in range(count):
        if not first_costs[patches[index, 0] + 1, patches[index, 1] + 1]:
            first_costs[patches[index, 0] + 1, patches[index, 1] + 1] = cost
    return patches[:count]


@compile_kernel
def select_back_patches(
    cell_state: UInt8Array, goal: Cell, token_ids: Int64Array, written: Int64Array, first_id: int
) -> Int64Array:
    """Return the goal's patch and those near a cursor of `written`, with ids from `first_id`."""
    height, width = cell_state.shape
    patches = np.empty((len(written) * (BACK_STEPS + 2) ** 2 + 1, 2), np.int64)
    count = _activate(token_ids, first_id, patches, 0, goal)
    for index in range(len(written) * CELLS):
        cursor_row, cursor_column = get_cell(written, index)
        if _has_state(cell_state, cursor_row, cursor_column, CURSOR):
            top, left = max(cursor_row - BACK_STEPS, 0), max(cursor_column - BACK_STEPS, 0)
            for row in range(top, min(cursor_row + BACK_STEPS + 1, height)):
                for column in range(left, min(cursor_column + BACK_STEPS + 1, width)):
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
    metres_per_cost = COST_MARGIN / (1 - COST_MARGIN * wave.goal_weight)
    for row in range(bounds[0], bounds[2] + 1):
        for column in range(bounds[1], bounds[3] + 1):
            first_cost = first_costs[row + 1, column + 1]
            max_distance = metres_per_cost * (cost - first_cost + MAX_BUDGET)
            rows, columns = 2 * row - wave.goal[0], 2 * column - wave.goal[1]
            if first_cost and rows * rows + columns * columns <= max_distance * max_distance:
                top, bottom = min(top, row), max(bottom, row)
                left, right = min(left, column), max(right, column)
    return top, left, bottom, right
