"""The front of the wave, and the budget that it gets between two passes.

A directed wave moves fast towards the goal and slowly elsewhere. So its open cells accumulate a
budget, and wait until that pays for a few moves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wavesearch.arrays import Float32Array, Float64Array, Int64Array
from wavesearch.jit import compile_helper, compile_kernel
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

# A cell waits until it can pay for 1 + WAIT_MOVES × α of its cheapest move. A longer wait saves
# tokens, but lets a costlier route arrive first.
WAIT_MOVES = 2.0
# A pass adds budget until some cell can pay for 1 + MAX_MOVES × α of its cheapest move, and at
# least the cost of reach + MIN_MOVES × α moves towards the goal at a price of 1.
MAX_MOVES, MIN_MOVES = 3.75, 1.25
MAX_MOVE_COST = 2.6  # what each move after the first counts at most
COST_MARGIN = 1.05  # a trained wave advances by its budget to within a few percent


class Front(NamedTuple):
    """The patches that hold an open cell."""

    patches: Int64Array
    waits: Float64Array  # (n, CELLS): the budget that a cell lacks to move; inf if it never can
    limits: Float64Array  # more budget would let a patch outrun the receptive field


@compile_helper
def _find_cheapest_move(planes: Planes, wave: Wave, row: int, column: int) -> float:
    """Return the cost of a cell's cheapest move to an empty cell, or inf."""
    blocked, price, cell_state, _, _ = planes
    moves = ~(get_blocked_moves(blocked, row, column, False) | wave.forbidden_moves)
    moves = get_empty_moves(cell_state, moves, row, column)
    heading, min_cost = get_heading(wave, (row >> 1, column >> 1)), np.inf
    for direction in range(8):
        is_move, rows, columns = moves >> direction & 1, ROW_STEP[direction], COLUMN_STEP[direction]
        prices = price[row, column], price[row + is_move * rows, column + is_move * columns]
        cost = estimate_cost(wave, rows, columns, *prices, heading)
        min_cost = min(min_cost, cost if is_move else np.inf)
    return min_cost


@compile_helper
def _fill_waits(planes: Planes, wave: Wave, front: Front, patch: int) -> bool:
    """Fill the entry `patch` of `front` from its cells, and return whether one of them is open."""
    has_open_cell, limit = False, np.inf
    for index in range(CELLS):
        row, column = get_cell(front.patches, patch * CELLS + index)
        wait = np.inf
        if has_state(planes.cell_state, (row, column), OPEN):
            has_open_cell, wait = True, 0.0
            if wave.accumulates_budget:
                cost = _find_cheapest_move(planes, wave, row, column)
                lack = cost - planes.remaining_budget[row, column]
                further_cost = wave.goal_weight * min(cost, MAX_MOVE_COST)
                wait = lack + WAIT_MOVES * further_cost
                limit = min(limit, lack + MAX_MOVES * further_cost)
        front.waits[patch, index] = wait
    front.limits[patch] = limit
    return has_open_cell


@compile_kernel
def update_front(
    planes: Planes,
    wave: Wave,
    previous: Front,
    written: Int64Array,
    token_ids: Int64Array,
    first_id: int,
) -> tuple[Int64Array, Float64Array, Float64Array]:
    """Return the fields of Front after a pass on `written`, whose ids start at `first_id`."""
    capacity, count = len(written) + len(previous.patches), 0
    patches, waits = np.empty((capacity, 2), np.int64), np.empty((capacity, CELLS))
    front = Front(patches, waits, np.empty(capacity))
    for patch in range(len(written)):
        patches[count, 0], patches[count, 1] = written[patch, 0], written[patch, 1]
        count += _fill_waits(planes, wave, front, count)
    for patch in range(len(previous.patches)):
        row, column = previous.patches[patch, 0], previous.patches[patch, 1]
        patches[count, 0], patches[count, 1] = row, column
        front.limits[count] = previous.limits[patch]
        for index in range(CELLS):
            waits[count, index] = previous.waits[patch, index]
        count += token_ids[row + 1, column + 1] < first_id
    return patches[:count], waits[:count], front.limits[:count]


@compile_kernel
def add_budget(budgets: Float32Array, wave: Wave, front: Front) -> float:
    """Add one amount to the `budgets` of all open cells that have a move, and return it."""
    patches, waits, limits = front
    amount = np.inf
    for limit in limits:
        amount = min(amount, limit)
    min_amount = (wave.reach + MIN_MOVES * wave.goal_weight) * (1 - wave.goal_weight)
    amount = max(amount if amount < np.inf else 0.0, min_amount)
    for patch in range(len(patches)):
        limits[patch] -= amount
        for index in range(CELLS):
            waits[patch, index] -= amount
            if waits[patch, index] < np.inf:
                budgets[get_cell(patches, patch * CELLS + index)] += amount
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
