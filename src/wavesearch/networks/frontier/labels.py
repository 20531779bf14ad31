"""The teacher's labels for a SEARCH pass.

Near a tie several outputs are optimal, so every possible output gets a label class. In this module
a cell's cost is what the wave lacks to reach it: an open cell has minus its budget.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Float64Array, Int64Array, UInt8Array
from wavesearch.jit import compile_helper, compile_kernel
from wavesearch.networks.frontier.layout import (
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    CELLS,
    CLOSED,
    CURSOR,
    EMPTY,
    KEEP_PARENT,
    MAX_BUDGET,
    OPEN,
    OUTPUTS,
    PARENT_LOGITS,
)
from wavesearch.networks.frontier.wave import (
    Planes,
    Wave,
    get_cell,
    get_empty_moves,
    get_legal_moves,
    is_orphan,
)
from wavesearch.search.dijkstra import (
    COLUMN_STEP,
    EXCLUDED,
    ROW_STEP,
    SETTLED,
    UNSEEN,
    dijkstra_kernel,
    get_step_cost,
)

# Label classes. A suboptimal output may lengthen the route; an invalid one may break it.
INVALID, SUBOPTIMAL, OPTIMAL = range(3)

FRONT_TOLERANCE = 0.2  # within this cost of 0, both OPEN and EMPTY are optimal
# A cell may close in the pass that reaches its last neighbours, so that it is not read again.
# If the network missed one of them the wave could end there, hence these two conditions.
EARLY_CLOSE_MARGIN = 0.4  # of unspent budget
EARLY_CLOSE_MIN_MOVES = 5  # legal moves from the cell
# With accumulated budgets, a pass goes less than `reach` plus this many cells; the rest waits.
EXTRA_LENGTH = 0.9


class Labels(NamedTuple):
    """Two arrays [tokens × CELLS, OUTPUTS], in the layout of the network's outputs."""

    classes: UInt8Array  # of each cell state and parent; for the budget, OPTIMAL enables its loss
    target: Float32Array  # the teacher's own outputs, which can be written to a scratchpad

    @classmethod
    def allocate(cls, token_count: int) -> Labels:
        """Return zeroed labels for `token_count` tokens."""
        shape = (token_count * CELLS, OUTPUTS)
        return cls(np.zeros(shape, np.uint8), np.zeros(shape, np.float32))


class _Expansion(NamedTuple):
    """The exact result of one pass. Each is [rows, columns]."""

    cell_state: UInt8Array  # before the pass, with the orphans empty
    price: Float32Array  # as the wave counts it
    potential: Float64Array  # α × the distance to the target
    cost: Float64Array  # inf where this pass cannot arrive
    best_parent: UInt8Array


@compile_kernel
def label_search(
    planes: Planes,
    wave: Wave,
    price_weight: np.float32,
    parent_tolerance: float,
    patches: Int64Array,
    labels: Labels,
) -> None:
    """Label the cells of the active `patches`. The two numbers are from FrontierTaskConfig."""
    blocked, expansion = planes.blocked, _expand_front(planes, wave, price_weight, patches)
    for index in range(len(labels.classes)):
        cell = row, column = get_cell(patches, index)
        if row >= blocked.shape[0] or column >= blocked.shape[1] or blocked[cell]:
            set_target(labels, index, EMPTY)
            continue
        moves = get_legal_moves(planes, wave, cell)
        closing_cost = _compute_closing_cost(expansion, moves, cell)
        state_after = CLOSED if closing_cost <= -EARLY_CLOSE_MARGIN else OPEN
        current = expansion.cell_state[cell]
        if current == EMPTY:
            _label_parents(expansion, wave, parent_tolerance, moves, cell, labels, index)
            _label_empty_cell(expansion.cost[cell], state_after, labels, index)
        elif cell == wave.goal:
            _label_marked_cell(CURSOR, INVALID, labels, index)
        elif current == OPEN and get_empty_moves(expansion.cell_state, moves, row, column):
            _label_marked_cell(state_after, OPTIMAL, labels, index)
        else:
            _label_marked_cell(CLOSED, SUBOPTIMAL, labels, index)
        open_class = labels.classes[index, OPEN]
        if open_class != INVALID and closing_cost <= 0:
            labels.classes[index, CLOSED] = max(labels.classes[index, CLOSED], SUBOPTIMAL)
        if open_class == OPTIMAL:
            budget = min(-expansion.cost[cell], MAX_BUDGET)
            labels.classes[index, BUDGET_OUTPUT] = OPTIMAL
            labels.target[index, BUDGET_OUTPUT] = budget / BUDGET_SCALE


@compile_helper
def set_target(labels: Labels, index: int, output_index: int) -> None:
    """Make `output_index` the teacher's own output for the cell `index`."""
    labels.classes[index, output_index], labels.target[index, output_index] = OPTIMAL, 1


@compile_kernel
def _expand_front(
    planes: Planes, wave: Wave, price_weight: np.float32, patches: Int64Array
) -> _Expansion:
    """Run Dijkstra from the open cells of `patches` to their empty cells.

    If the network sees orphans, they count as empty: one that expands can become the parent of its
    own parent.
    """
    shape, cell_state = planes.blocked.shape, planes.cell_state.copy()
    price = np.float32(1) + (planes.price - np.float32(1)) * price_weight
    potential, cost, length = np.zeros(shape), np.full(shape, np.inf), np.zeros(shape)
    status, best_parent = np.full(shape, EXCLUDED, np.uint8), np.zeros(shape, np.uint8)
    seeds, seed_count = np.empty((len(patches) * CELLS, 2), np.int64), 0
    # Without accumulated budgets, the network adds `reach` to each.
    added_budget = 0 if wave.accumulates_budget else wave.reach
    for index in range(len(patches) * CELLS):
        cell = row, column = get_cell(patches, index)
        if row >= shape[0] or column >= shape[1]:
            continue
        distance = math.hypot(row - wave.target[0], column - wave.target[1])
        potential[cell] = wave.goal_weight * distance
        if wave.sees_orphans and is_orphan(
            planes.cell_state, planes.parent, wave.start, row, column
        ):
            cell_state[cell] = EMPTY
        if cell_state[cell] == EMPTY:
            status[cell] = UNSEEN
        elif cell_state[cell] == OPEN:
            cost[cell] = -planes.remaining_budget[cell] - added_budget - potential[cell]
            seeds[seed_count, 0], seeds[seed_count, 1] = cell
            seed_count += 1

    no_goal, cuts_corners, tree = (-1, -1), False, (status, cost, length, best_parent)
    dijkstra_kernel(
        planes.blocked,
        price,
        seeds[:seed_count],
        no_goal,
        np.inf,
        cuts_corners,
        wave.forbidden_moves,
        *tree,
    )
    max_length = wave.reach + EXTRA_LENGTH if wave.accumulates_budget else np.inf
    for cell in np.ndindex(shape):
        cost[cell] += potential[cell]
        is_too_far = cost[cell] > FRONT_TOLERANCE or length[cell] > max_length
        if status[cell] != SETTLED or (is_too_far and cell_state[cell] == EMPTY):
            cost[cell] = np.inf
    return _Expansion(cell_state, price, potential, cost, best_parent)


@compile_helper
def _compute_closing_cost(expansion: _Expansion, moves: int, cell: Cell) -> float:
    """Return the greatest cost of `cell` and its empty neighbours; inf with too few `moves`."""
    move_count, max_cost = 0, expansion.cost[cell]
    for direction in range(8):
        if moves >> direction & 1:
            neighbour = cell[0] + ROW_STEP[direction], cell[1] + COLUMN_STEP[direction]
            move_count += 1
            if expansion.cell_state[neighbour] == EMPTY:
                max_cost = max(max_cost, expansion.cost[neighbour])
    return max_cost if move_count >= EARLY_CLOSE_MIN_MOVES else np.inf


@compile_helper
def _label_marked_cell(state_after: int, open_class: int, labels: Labels, index: int) -> None:
    labels.classes[index, OPEN] = open_class
    set_target(labels, index, state_after)
    set_target(labels, index, PARENT_LOGITS + KEEP_PARENT)


@compile_helper
def _label_empty_cell(cost: float, state_if_reached: int, labels: Labels, index: int) -> None:
    # A cell that stays empty is reached one pass later, unless its neighbours have closed.
    if cost >= -FRONT_TOLERANCE:
        labels.classes[index, EMPTY] = OPTIMAL
    elif cost > -EARLY_CLOSE_MARGIN:
        labels.classes[index, EMPTY] = SUBOPTIMAL
    set_target(labels, index, EMPTY if cost > 0 else state_if_reached)


@compile_helper
def _label_parents(
    expansion: _Expansion,
    wave: Wave,
    tolerance: float,
    moves: int,
    cell: Cell,
    labels: Labels,
    index: int,
) -> None:
    """Label the parent directions of an empty `cell`, and OPEN if one of them is valid.

    A parent is suboptimal, not invalid, if it is certain to have its own path to the start.
    """
    cell_state, price, potential, costs, best_parent = expansion
    cost, half_cheapest_move = costs[cell], (1 - wave.goal_weight) / 2
    max_safe_cost = min(cost - half_cheapest_move, -EARLY_CLOSE_MARGIN)
    for direction in range(8):
        if not moves >> direction & 1:
            continue
        parent = cell[0] + ROW_STEP[direction], cell[1] + COLUMN_STEP[direction]
        progress = potential[parent] - potential[cell]
        move_cost = get_step_cost(price, cell[0], cell[1], direction) - progress
        if costs[parent] + move_cost <= cost + tolerance < np.inf:
            labels.classes[index, PARENT_LOGITS + direction] = OPTIMAL
        elif cell_state[parent] != EMPTY or costs[parent] <= max_safe_cost:
            labels.classes[index, PARENT_LOGITS + direction] = SUBOPTIMAL
        else:
            continue
        labels.classes[index, OPEN] = OPTIMAL if cost < np.inf else SUBOPTIMAL
    if cost < np.inf:
        set_target(labels, index, PARENT_LOGITS + best_parent[cell])
