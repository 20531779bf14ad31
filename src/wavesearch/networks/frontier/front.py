"""What only the directed wave needs: its front, its budget between passes, and two more inputs.

A directed wave moves fast towards the goal and slowly elsewhere. So its open cells accumulate a
budget, and wait until that pays for a few moves.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wavesearch.arrays import Float32Array, Float64Array, Int64Array
from wavesearch.jit import compile_helper, compile_kernel, compile_short_kernel
from wavesearch.networks.frontier.layout import BORDER, CELLS, EMPTY, HEADING, OPEN
from wavesearch.networks.frontier.wave import (
    Planes,
    Wave,
    estimate_cost,
    find_state_mask,
    get_cell,
    get_empty_moves,
    get_heading,
    get_legal_moves,
    get_patch_cell,
)
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP

# A cell waits until it can pay for 1 + WAIT_MOVES × α of its cheapest move. A longer wait saves
# tokens, but lets a costlier route arrive first.
WAIT_MOVES = 2.0
# A pass adds budget until some cell can pay for 1 + MAX_MOVES × α of its cheapest move, and at
# least the cost of reach + MIN_MOVES × α moves towards the goal at a price of 1.
MAX_MOVES, MIN_MOVES = 3.75, 1.25
ROUNDING = 1e-3  # of a float32 budget
MAX_MOVE_COST = 2.6  # what each move after the first counts at most


def _tabulate_moves_into() -> Int64Array:
    """Return [CELLS, 256] bit masks: a cell's moves into each set of its patch's neighbours."""
    steps = np.array([ROW_STEP, COLUMN_STEP]).T
    entered_patches = (np.argwhere(np.ones((2, 2)))[:, None] + steps) // 2  # [CELLS, moves, 2]
    enters = (entered_patches[:, :, None] == steps).all(axis=3)  # [CELLS, moves, neighbours]
    sets = np.arange(256)[:, None] >> np.arange(8) & 1
    return np.ascontiguousarray(np.einsum("cmn,sn,m->cs", enters, sets, 1 << np.arange(8)))


_MOVES_INTO = _tabulate_moves_into()


class Front(NamedTuple):
    """The patches that hold an open cell."""

    patches: Int64Array
    waits: Float64Array  # (n, CELLS): the budget that a cell lacks to move; inf if it never can
    limits: Float64Array  # more budget would let a patch outrun the receptive field


@compile_helper
def find_ready_mask(front: Front, entry: int) -> int:
    """Return the bit mask of the cells of `front.patches[entry]` that no longer wait."""
    cells = 0
    for index in range(CELLS):
        cells |= (front.waits[entry, index] <= ROUNDING) << index
    return cells


@compile_helper
def _find_cheapest_move(planes: Planes, wave: Wave, row: int, column: int) -> float:
    """Return the cost of a cell's cheapest move to an empty cell, or inf."""
    price, moves = planes.price, get_legal_moves(planes, wave, (row, column))
    moves = get_empty_moves(planes.cell_state, moves, row, column)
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
    origin = front.patches[patch, 0], front.patches[patch, 1]
    open_cells, limit = find_state_mask(planes.cell_state, origin, OPEN), np.inf
    for index in range(CELLS if open_cells else 0):
        wait = np.inf
        if open_cells >> index & 1:
            row, column = get_patch_cell(origin, index)
            cost = _find_cheapest_move(planes, wave, row, column)
            lack = cost - planes.remaining_budget[row, column]
            further_cost = wave.goal_weight * min(cost, MAX_MOVE_COST)
            wait = lack + WAIT_MOVES * further_cost
            limit = min(limit, lack + MAX_MOVES * further_cost)
        front.waits[patch, index] = wait
    front.limits[patch] = limit
    return open_cells != 0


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


@compile_short_kernel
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
def fill_directed_features(
    planes: Planes, wave: Wave, patches: Int64Array, neighbours: Int64Array, features: Float32Array
) -> None:
    """Add HEADING and BORDER to the SEARCH `features` of `patches`, given their `neighbours`."""
    for token in range(len(patches)):
        patch, inactive_neighbours = (patches[token, 0], patches[token, 1]), 0
        for direction in range(8):
            inactive_neighbours |= (neighbours[token, direction] == 0) << direction
        heading = get_heading(wave, patch)
        cells = find_state_mask(planes.cell_state, patch, EMPTY)
        cells |= find_state_mask(planes.cell_state, patch, OPEN)
        for index in range(CELLS):
            cell = get_patch_cell(patch, index)
            if not cells >> index & 1 or planes.blocked[cell]:
                continue
            features[token, index, HEADING], features[token, index, HEADING + 1] = heading
            moves = _MOVES_INTO[index, inactive_neighbours]
            if moves:
                moves &= get_legal_moves(planes, wave, cell)
                empty_moves = get_empty_moves(planes.cell_state, moves, *cell)
                features[token, index, BORDER] = empty_moves != 0
