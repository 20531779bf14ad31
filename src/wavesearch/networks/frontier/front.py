"""The front of the wave, and the budget that it gets between two passes.

A directed wave moves fast towards the goal and slowly elsewhere. So its open cells accumulate a
budget, and their patch waits until that pays for a few moves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wavesearch.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from wavesearch.jit import compile_kernel
from wavesearch.networks.frontier.layout import CELLS, MAX_BUDGET, OPEN
from wavesearch.networks.frontier.wave import (
    Planes,
    Wave,
    estimate_cost,
    get_cell,
    get_empty_moves,
    get_heading,
    has_state,
)
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP, get_blocked_moves

# In moves per unit of α. A longer wait saves tokens, but lets a costlier route arrive first.
WAIT_MOVES = 2.0  # a patch waits until a cell can pay for its cheapest move, and this many more
MAX_MOVES = 3.75  # a pass adds budget until some cell can pay for this many more
MIN_MOVES = 1.25  # and at least the cost of `reach` and this many more moves towards the goal
MAX_MOVE_COST = 2.6  # what each of the further moves counts at most
COST_MARGIN = 1.05  # a trained wave advances by its budget to within a few percent


class Front(NamedTuple):
    """The patches that hold an open cell."""

    patches: Int64Array
    waits: Float64Array  # the budget that each lacks to become active
    limits: Float64Array  # the most that each should get, so as not to outrun the receptive field


@compile_kernel
def _find_cheapest_move(planes: Planes, wave: Wave, row: int, column: int) -> float:
    """Return the cost of a cell's cheapest move to an empty cell, or inf."""
    blocked, price, cell_state, _, _ = planes
    moves = ~(get_blocked_moves(blocked, row, column, False) | wave.forbidden_moves)
    moves = get_empty_moves(cell_state, moves, row, column)
    heading, min_cost = get_heading(wave, row, column), np.inf
    for direction in range(8):
        is_move, rows, columns = moves >> direction & 1, ROW_STEP[direction], COLUMN_STEP[direction]
        prices = price[row, column], price[row + is_move * rows, column + is_move * columns]
        cost = estimate_cost(wave, rows, columns, *prices, heading)
        min_cost = min(min_cost, cost if is_move else np.inf)
    return min_cost


@compile_kernel
def _compute_wait(
    planes: Planes, wave: Wave, patches: Int64Array, patch: int
) -> tuple[float, float]:
    """Return the entries of Front for `patches[patch]`; the wait is inf if it has no open cell.

    A patch whose open cells have no move does not wait, so that the network can close them.
    """
    wait = limit = np.inf
    has_open_cell = False
    for index in range(patch * CELLS, (patch + 1) * CELLS):
        row, column = get_cell(patches, index)
        if has_state(planes.cell_state, row, column, OPEN):
            has_open_cell = True
            cost = (
                _find_cheapest_move(planes, wave, row, column)
                if wave.accumulates_budget
                else np.inf
            )
            lack = cost - planes.remaining_budget[row, column]
            further_cost = wave.goal_weight * min(cost, MAX_MOVE_COST)
            wait = min(wait, lack + WAIT_MOVES * further_cost)
            limit = min(limit, lack + MAX_MOVES * further_cost)
    return 0.0 if has_open_cell and wait == np.inf else wait, limit


@compile_kernel
def update_front(
    planes: Planes,
    wave: Wave,
    front: Front,
    written: Int64Array,
    token_ids: Int64Array,
    first_id: int,
) -> tuple[Int64Array, Float64Array, Float64Array]:
    """Return the fields of `front` after a pass on the patches `written`, with ids from `first_id`."""
    capacity, count = len(written) + len(front.patches), 0
    patches, waits, limits = (
        np.empty((capacity, 2), np.int64),
        np.empty(capacity),
        np.empty(capacity),
    )
    for patch in range(len(written)):
        patches[count, 0], patches[count, 1] = written[patch, 0], written[patch, 1]
        waits[count], limits[count] = _compute_wait(planes, wave, written, patch)
        count += waits[count] < np.inf
    for patch in range(len(front.patches)):
        row, column = front.patches[patch, 0], front.patches[patch, 1]
        patches[count, 0], patches[count, 1] = row, column
        waits[count], limits[count] = front.waits[patch], front.limits[patch]
        count += token_ids[row + 1, column + 1] < first_id
    return patches[:count], waits[:count], limits[:count]


@compile_kernel
def add_budget(cell_state: UInt8Array, budgets: Float32Array, wave: Wave, front: Front) -> float:
    """Add one amount to the `budgets` of all open cells, and return it."""
    patches, waits, limits = front
    amount = np.inf
    for limit in limits:
        amount = min(amount, limit)
    min_amount = (wave.reach + MIN_MOVES * wave.goal_weight) * (1 - wave.goal_weight)
    amount = max(amount if amount < np.inf else 0.0, min_amount)
    for patch in range(len(patches)):
        waits[patch] -= amount
        limits[patch] -= amount
    for index in range(len(patches) * CELLS):
        row, column = get_cell(patches, index)
        if row < budgets.shape[0] and column < budgets.shape[1]:
            budgets[row, column] += amount * (cell_state[row, column] == OPEN)
    return amount


@compile_kernel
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
