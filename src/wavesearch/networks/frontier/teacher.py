"""The frontier network's teacher: labels for any scratchpad, including an incorrect one.

Near a tie several outputs are optimal, so every possible output gets a label class. A free-running
rollout never uses this module.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Float64Array, Int64Array, Mask, UInt8Array
from wavesearch.files import get_packaged_path
from wavesearch.jit import compile_kernel
from wavesearch.networks.frontier.layout import (
    BACK,
    BACK_STEPS,
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    CELL_STATE,
    CELLS,
    CLOSED,
    CURSOR,
    DONE,
    DRAW,
    EMPTY,
    GOAL,
    KEEP_PARENT,
    MAX_BUDGET,
    OPEN,
    ORPHAN,
    OUTPUTS,
    PARENT_LOGITS,
    PATH,
    SEARCH,
    START,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.networks.frontier.tokens import get_cell, is_orphan
from wavesearch.runs.run import Run
from wavesearch.search.dijkstra import (
    COLUMN_STEP,
    EXCLUDED,
    FORBIDDEN_MOVES,
    ROW_STEP,
    SETTLED,
    dijkstra_kernel,
    get_blocked_moves,
    get_step_cost,
)
from wavesearch.search.query import Query
from wavesearch.search.rollout import TeacherRollout

# Label classes. A suboptimal output may lengthen the route; an invalid one may break it.
INVALID, SUBOPTIMAL, OPTIMAL = range(3)

# The fraction of each price above 1 that the wave counts. A value below 1 resolves near ties in
# favour of the shorter path, so that a small budget error cannot select a much longer route.
PRICE_WEIGHT = 0.8
FRONT_TOLERANCE = 0.2  # within this cost of the budget, both OPEN and EMPTY are optimal
PARENT_TOLERANCE = 0.08  # every parent within this cost of the best one is optimal
# A cell may close in the pass that reaches its last neighbours, so that it is not read again.
# If the network missed one of them the wave could end there, hence these two conditions.
EARLY_CLOSE_MARGIN = 0.4  # of unspent budget
EARLY_CLOSE_MIN_MOVES = 5  # legal moves from the cell


class Labels(NamedTuple):
    """Two arrays [tokens × CELLS, OUTPUTS], in the layout of the network's outputs."""

    classes: UInt8Array  # of each cell state and parent; for the budget, OPTIMAL enables its loss
    target: Float32Array  # the teacher's own outputs, which can be written to a scratchpad

    @classmethod
    def allocate(cls, token_count: int) -> Labels:
        """Return zeroed labels for `token_count` tokens."""
        shape = (token_count * CELLS, OUTPUTS)
        return cls(np.zeros(shape, np.uint8), np.zeros(shape, np.float32))


def fill_labels(
    scratchpad: FrontierScratchpad, state: int, price_weight: float, labels: Labels, offset: int
) -> None:
    """Label the active patches for a pass in `state`, into `labels` from token `offset`.

    `price_weight` is the fraction of each price above 1 that counts.
    """
    blocked, cell_state = scratchpad.blocked, scratchpad.cell_state
    patches = scratchpad.active_patches
    rows = slice(offset * CELLS, (offset + len(patches)) * CELLS)
    classes, target = labels.classes[rows], labels.target[rows]
    if state == SEARCH:
        _label_search(
            blocked,
            1 + (scratchpad.price - 1) * np.float32(price_weight),
            FORBIDDEN_MOVES[scratchpad.connectivity],
            _get_rooted_states(scratchpad),
            scratchpad.remaining_budget,
            scratchpad.goal,
            scratchpad.size.reach,
            patches,
            classes,
            target,
        )
    elif state == BACK:
        advanced = _advance_cursors(blocked, cell_state, scratchpad.parent, scratchpad.start)
        _label_cell_states(advanced, patches, classes, target)
    else:
        _label_cell_states((cell_state == PATH) * np.uint8(PATH), patches, classes, target)


def run_teacher(query: Query, size: Mapping[str, Any]) -> TeacherRollout:
    """Return the passes of the shipped network's teacher, with its [size] changed by `size`.

    A scratchpad is its cell states, parents and budgets.
    """
    shipped = Run.open(get_packaged_path("runs/frontier")).config
    assert shipped.recipe
    config = FrontierSize.from_dict({**shipped.size, **size}, "The frontier's [size]")
    scratchpad = FrontierScratchpad(query, config)
    planes = scratchpad.cell_state, scratchpad.parent, scratchpad.remaining_budget
    scratchpads, states = [[plane.copy() for plane in planes]], [SEARCH]
    while (state := states[-1]) != DONE:
        labels = Labels.allocate(scratchpad.select_active_patches(state))
        fill_labels(scratchpad, state, shipped.recipe["task"]["price_weight"], labels, 0)
        states.append(compute_next_state(scratchpad, state))
        scratchpad.write_outputs(scratchpad.active_patches, labels.target, 0)
        scratchpads.append([plane.copy() for plane in planes])
    map_planes = [scratchpad.blocked, scratchpad.price, *query.create_endpoint_planes()]
    return TeacherRollout(np.array(map_planes), scratchpads, states)


def compute_predicates(features: Float32Array) -> Mask:
    """Return the true predicates [cells, PREDICATE_COUNT] of `features` [cells, FEATURES]."""
    is_open, is_cursor = features[:, CELL_STATE + OPEN], features[:, CELL_STATE + CURSOR]
    is_reached_goal = features[:, GOAL] * (
        1 - features[:, CELL_STATE + EMPTY] - features[:, ORPHAN]
    )
    columns = [is_open, is_reached_goal, is_cursor, is_cursor * features[:, START]]
    predicates: Mask = np.stack(columns, axis=1) > 0
    return predicates


def get_transition(
    state: int, has_open_cell: bool, is_goal_reached: bool, has_cursor: bool, is_at_start: bool
) -> int:
    """Return the state that follows `state`, given the predicates of the input scratchpad."""
    if state == SEARCH:
        return BACK if is_goal_reached else SEARCH if has_open_cell else DRAW
    if state == BACK:
        return BACK if has_cursor and not is_at_start else DRAW
    return DONE


def compute_next_state(scratchpad: FrontierScratchpad, state: int) -> int:
    """Return the state that follows a pass in `state` on the input `scratchpad`."""
    cell_state = scratchpad.cell_state
    return get_transition(
        state,
        has_open_cell=bool((cell_state == OPEN).any()),
        is_goal_reached=_get_rooted_states(scratchpad)[scratchpad.goal] != EMPTY,
        has_cursor=bool((cell_state == CURSOR).any()),
        is_at_start=cell_state[scratchpad.start] == CURSOR,
    )


def _get_rooted_states(scratchpad: FrontierScratchpad) -> UInt8Array:
    """Return the cell states with the orphans empty, if the network can see which those are.

    An orphan that expands can become the parent of its own parent, and so must be searched again.
    """
    if not scratchpad.size.sees_orphans:
        return scratchpad.cell_state
    return _clear_orphans(scratchpad.cell_state, scratchpad.parent, scratchpad.start)


@compile_kernel
def _clear_orphans(cell_state: UInt8Array, parent: UInt8Array, start: Cell) -> UInt8Array:
    cleared = cell_state.copy()
    for row, column in np.ndindex(cell_state.shape):
        if is_orphan(cell_state, parent, start, row, column):
            cleared[row, column] = EMPTY
    return cleared


@compile_kernel
def _label_search(
    blocked: Mask,
    price: Float32Array,
    forbidden_moves: int,
    cell_state: UInt8Array,
    remaining_budget: Float32Array,
    goal: Cell,
    cost_budget: int,
    patches: Int64Array,
    all_classes: UInt8Array,
    all_targets: Float32Array,
) -> None:
    costs, best_parent = _expand_front(
        blocked, price, forbidden_moves, cell_state, remaining_budget, cost_budget
    )
    safe_budget = cost_budget - EARLY_CLOSE_MARGIN
    for index in range(len(all_classes)):
        row, column = get_cell(patches, index)
        classes, target = all_classes[index], all_targets[index]
        if row >= blocked.shape[0] or column >= blocked.shape[1] or blocked[row, column]:
            _set_target(classes, target, EMPTY)
            continue
        current, cost = cell_state[row, column], costs[row, column]
        moves = ~(get_blocked_moves(blocked, row, column, False) | forbidden_moves)
        move_count, max_neighbour_cost = _scan_neighbours(moves, cell_state, costs, row, column)
        has_enough_moves = move_count >= EARLY_CLOSE_MIN_MOVES
        closes_early = has_enough_moves and max(max_neighbour_cost, cost) <= safe_budget
        if current != EMPTY:
            is_goal = row == goal[0] and column == goal[1]
            can_expand = current == OPEN and not is_goal and max_neighbour_cost > -np.inf
            classes[OPEN] = OPTIMAL if can_expand else INVALID if is_goal else SUBOPTIMAL
            stays_open = can_expand and not closes_early
            _set_target(classes, target, CURSOR if is_goal else OPEN if stays_open else CLOSED)
            _set_target(classes, target, PARENT_LOGITS + KEEP_PARENT)
        else:
            if _label_parents(moves, price, cell_state, costs, row, column, safe_budget, classes):
                classes[OPEN] = OPTIMAL if cost < np.inf else SUBOPTIMAL
            # A cell that stays empty is reached one pass later, unless its neighbours have closed.
            if cost >= cost_budget - FRONT_TOLERANCE:
                classes[EMPTY] = OPTIMAL
            else:
                classes[EMPTY] = INVALID if cost <= safe_budget else SUBOPTIMAL
            reached_state = CLOSED if closes_early else OPEN
            _set_target(classes, target, EMPTY if cost > cost_budget else reached_state)
            if cost < np.inf:
                _set_target(classes, target, PARENT_LOGITS + best_parent[row, column])
        if (
            classes[OPEN] != INVALID
            and has_enough_moves
            and max(max_neighbour_cost, cost) <= cost_budget
        ):
            classes[CLOSED] = max(classes[CLOSED], SUBOPTIMAL)
        if classes[OPEN] == OPTIMAL:
            classes[BUDGET_OUTPUT] = OPTIMAL
            target[BUDGET_OUTPUT] = min(cost_budget - cost, MAX_BUDGET) / BUDGET_SCALE


@compile_kernel
def _expand_front(
    blocked: Mask,
    price: Float32Array,
    forbidden_moves: int,
    cell_state: UInt8Array,
    remaining_budget: Float32Array,
    cost_budget: int,
) -> tuple[Float64Array, UInt8Array]:
    """Run Dijkstra from the open cells for one pass. Return costs (inf if unreached), parents."""
    costs = -remaining_budget.astype(np.float64)
    node_status = np.where(cell_state == EMPTY, 0, EXCLUDED).astype(np.uint8)
    best_parent = np.zeros_like(cell_state)
    dijkstra_kernel(
        blocked,
        price,
        np.argwhere(cell_state == OPEN).copy(),
        (-1, -1),  # no goal
        cost_budget + FRONT_TOLERANCE,
        False,  # cut_corners
        forbidden_moves,
        node_status,
        costs,
        np.zeros_like(costs),
        best_parent,
    )
    return np.where(node_status == SETTLED, costs, np.inf), best_parent


@compile_kernel
def _set_target(classes: UInt8Array, target: Float32Array, output_index: int) -> None:
    classes[output_index], target[output_index] = OPTIMAL, 1


@compile_kernel
def _scan_neighbours(
    moves: int, cell_state: UInt8Array, costs: Float64Array, row: int, column: int
) -> tuple[int, float]:
    """Return the count of the bit mask `moves`, and the maximum cost of their empty cells."""
    move_count, max_cost = 0, -np.inf
    for direction in range(8):
        if moves >> direction & 1:
            neighbour = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
            move_count += 1
            if cell_state[neighbour] == EMPTY:
                max_cost = max(max_cost, costs[neighbour])
    return move_count, max_cost


@compile_kernel
def _label_parents(
    moves: int,
    price: Float32Array,
    cell_state: UInt8Array,
    costs: Float64Array,
    row: int,
    column: int,
    safe_budget: float,
    classes: UInt8Array,
) -> bool:
    """Label the parent directions in the bit mask `moves`; return whether any is valid.

    A parent is suboptimal, not invalid, if it is certain to have its own path to the start.
    """
    cost = costs[row, column]
    max_safe_cost = min(cost - 0.5, safe_budget)  # cheaper by half the cheapest move
    for direction in range(8):
        if not moves >> direction & 1:
            continue
        neighbour = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
        candidate_cost = costs[neighbour] + get_step_cost(price, row, column, direction)
        if candidate_cost <= cost + PARENT_TOLERANCE < np.inf:
            classes[PARENT_LOGITS + direction] = OPTIMAL
        elif cell_state[neighbour] != EMPTY or costs[neighbour] <= max_safe_cost:
            classes[PARENT_LOGITS + direction] = SUBOPTIMAL
    return bool(classes[PARENT_LOGITS : PARENT_LOGITS + KEEP_PARENT].any())


@compile_kernel
def _advance_cursors(
    blocked: Mask, cell_state: UInt8Array, parent: UInt8Array, start: Cell
) -> UInt8Array:
    """Return the cell states after each cursor has followed BACK_STEPS parents, leaving PATH."""
    height, width = cell_state.shape
    before = np.where(blocked, np.uint8(EMPTY), cell_state)
    after = before.copy()
    for cursor in np.argwhere(before == CURSOR):
        row, column = cursor[0], cursor[1]
        for step in range(BACK_STEPS):
            is_at_start = row == start[0] and column == start[1]
            if is_at_start and step:
                break
            after[row, column] = PATH
            direction = parent[row, column]
            row, column = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
            if is_at_start or not (0 <= row < height and 0 <= column < width):
                break
            if before[row, column] != OPEN and before[row, column] != CLOSED:
                break
            after[row, column] = CURSOR
    return after


@compile_kernel
def _label_cell_states(
    target_states: UInt8Array, patches: Int64Array, classes: UInt8Array, targets: Float32Array
) -> None:
    height, width = target_states.shape
    for index in range(len(classes)):
        row, column = get_cell(patches, index)
        target_state = target_states[row, column] if row < height and column < width else EMPTY
        _set_target(classes[index], targets[index], target_state)
        if target_state != EMPTY:
            _set_target(classes[index], targets[index], PARENT_LOGITS + KEEP_PARENT)
