"""The frontier network's teacher: labels for any scratchpad, including an incorrect one.

Near a tie several outputs are optimal, so every possible output gets a label class. A free-running
rollout never uses this module.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Int64Array, Mask, UInt8Array
from wavesearch.files import get_packaged_path
from wavesearch.jit import compile_kernel
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.labels import Labels, label_search, set_target
from wavesearch.networks.frontier.layout import (
    BACK,
    BACK_STEPS,
    CELL_STATE,
    CELLS,
    CLOSED,
    CURSOR,
    DONE,
    DRAW,
    EMPTY,
    GOAL,
    KEEP_PARENT,
    OPEN,
    ORPHAN,
    PARENT_LOGITS,
    PATH,
    SEARCH,
    START,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.networks.frontier.wave import (
    Planes,
    Wave,
    adjust_price_weight,
    choose_goal_weight,
    get_cell,
    is_orphan,
)
from wavesearch.runs.run import Run
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP
from wavesearch.search.query import Query
from wavesearch.search.rollout import TeacherRollout


def fill_labels(
    scratchpad: FrontierScratchpad,
    state: int,
    config: FrontierTaskConfig,
    labels: Labels,
    offset: int,
) -> None:
    """Label the active patches for a pass in `state`, into `labels` from token `offset`."""
    planes, wave, patches = scratchpad.planes, scratchpad.wave, scratchpad.active_patches
    rows = slice(offset * CELLS, (offset + len(patches)) * CELLS)
    labels = Labels(labels.classes[rows], labels.target[rows])
    if state == SEARCH:
        price_weight = np.float32(adjust_price_weight(config.price_weight, wave.goal_weight))
        label_search(planes, wave, price_weight, config.parent_tolerance, patches, labels)
    elif state == BACK:
        _label_cell_states(_advance_cursors(planes, wave.start), patches, labels)
    else:
        _label_cell_states((planes.cell_state == PATH) * np.uint8(PATH), patches, labels)


def run_teacher(query: Query, size: Mapping[str, Any]) -> TeacherRollout:
    """Return the passes of the shipped network's teacher, with its [size] changed by `size`.

    A scratchpad is its cell states, parents and budgets.
    """
    shipped = Run.open(get_packaged_path("runs/frontier"))
    config = FrontierSize.from_dict({**shipped.config.size, **size}, "The frontier's [size]")
    task = FrontierTaskConfig.from_run(shipped)
    goal_weight = choose_goal_weight(query, config.goal_weight)
    scratchpad = FrontierScratchpad.from_query(query, config, goal_weight, task.price_weight)
    planes = scratchpad.planes[2:]
    scratchpads, states = [[plane.copy() for plane in planes]], [SEARCH]
    while (state := states[-1]) != DONE:
        labels = Labels.allocate(scratchpad.select_active_patches(state))
        fill_labels(scratchpad, state, task, labels, 0)
        states.append(compute_next_state(scratchpad, state))
        scratchpad.write_outputs(scratchpad.active_patches, labels.target, 0)
        scratchpad.end_pass(state, has_changed=True)
        scratchpads.append([plane.copy() for plane in planes])
    map_planes = [*scratchpad.planes[:2], *query.create_endpoint_planes()]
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
    return get_transition(state, *_evaluate_predicates(scratchpad.planes, scratchpad.wave))


@compile_kernel
def _evaluate_predicates(planes: Planes, wave: Wave) -> tuple[bool, bool, bool, bool]:
    cell_state, (row, column) = planes.cell_state, wave.goal
    is_lost = wave.sees_orphans and is_orphan(cell_state, planes.parent, wave.start, row, column)
    has_open_cell = has_cursor = False
    for state in cell_state.flat:
        has_open_cell |= state == OPEN
        has_cursor |= state == CURSOR
    is_goal_reached = cell_state[wave.goal] != EMPTY and not is_lost
    return has_open_cell, is_goal_reached, has_cursor, cell_state[wave.start] == CURSOR


@compile_kernel
def _advance_cursors(planes: Planes, start: Cell) -> UInt8Array:
    """Return the cell states after each cursor has followed BACK_STEPS parents, leaving PATH."""
    blocked, _, cell_state, parent, _ = planes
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
def _label_cell_states(target_states: UInt8Array, patches: Int64Array, labels: Labels) -> None:
    height, width = target_states.shape
    for index in range(len(labels.classes)):
        row, column = get_cell(patches, index)
        target_state = target_states[row, column] if row < height and column < width else EMPTY
        set_target(labels, index, target_state)
        if target_state != EMPTY:
            set_target(labels, index, PARENT_LOGITS + KEEP_PARENT)
