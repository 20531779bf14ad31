"""The kernels that run between two passes: select patches, encode them, and write the outputs.

Patches are selected only by their distance to the network's own marks, and outputs are written
unmodified. A patch array is (n, 2): rows and columns in units of 2 cells.
"""

from __future__ import annotations

import math

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Int32Array, Int64Array, Mask, UInt8Array
from wavesearch.jit import compile_inline, compile_kernel
from wavesearch.networks.frontier.layout import (
    BACK,
    BACK_STEPS,
    BLOCKED,
    BUDGET,
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    CELL_STATE,
    CELL_STATE_COUNT,
    CELLS,
    CLOSED,
    CURSOR,
    CURSOR_DIRECTIONS,
    DIRECTIONS,
    EMPTY,
    GOAL,
    KEEP_PARENT,
    MAX_BUDGET,
    MIN_BUDGET,
    OPEN,
    ORPHAN,
    PARENT_LOGITS,
    PRICE,
    SEARCH,
    START,
    STATE,
)
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP, get_blocked_moves

COST_MARGIN = 1.05  # a trained wave advances by its budget to within a few percent


@compile_inline
def get_cell(patches: Int64Array, index: int) -> Cell:
    """Return the row and column of cell `index` of `patches`; off the map at an odd edge."""
    return 2 * patches[index >> 2, 0] + (index >> 1 & 1), 2 * patches[index >> 2, 1] + (index & 1)


@compile_inline
def _get_octile_distance(rows: int, columns: int) -> float:
    rows, columns = abs(rows), abs(columns)
    return max(rows, columns) + (math.sqrt(2) - 1) * min(rows, columns)


@compile_kernel
def select_front_patches(
    blocked: Mask,
    cell_state: UInt8Array,
    remaining_budget: Float32Array,
    goal: Cell,
    state: int,
    cost_budget: int,
    limits_to_budget: bool,
    previous_patches: Int64Array,
    token_ids: Int64Array,
    first_id: int,
    first_passes: Int32Array,
    pass_index: int,
) -> Int64Array:
    """Return the goal's patch and those near an open cell (SEARCH) or a cursor (BACK).

    With `limits_to_budget`, near also means within the open cell's budget, ignoring obstacles.
    Only `previous_patches` can hold such cells, so the work is proportional to the front.
    Selected patches get consecutive ids from `first_id` in `token_ids`, a patch grid with a
    border of one. Smaller ids are from earlier passes. In `first_passes`, a grid like it, a patch
    that is selected for the first time gets `pass_index`.
    """
    height, width = cell_state.shape
    source_state, radius = (OPEN, cost_budget) if state == SEARCH else (CURSOR, BACK_STEPS)
    patches = np.empty((len(previous_patches) * (radius + 2) ** 2 + 1, 2), np.int64)
    patches[0, 0], patches[0, 1] = goal[0] >> 1, goal[1] >> 1
    token_ids[patches[0, 0] + 1, patches[0, 1] + 1] = first_id
    count = 1
    budgets = np.empty(CELLS, np.float32)  # of one patch's cells; negative for all but its sources
    for patch in range(len(previous_patches)):
        top, left, bottom, right = height, width, -1, -1  # the bounds of this patch's sources
        budgets[:] = -1
        for cell in range(CELLS):
            row, column = get_cell(previous_patches, patch * CELLS + cell)
            if row < height and column < width and cell_state[row, column] == source_state:
                top, bottom = min(top, row), max(bottom, row)
                left, right = min(left, column), max(right, column)
                budgets[cell] = (
                    cost_budget + remaining_budget[row, column] if limits_to_budget else np.inf
                )
        if bottom < 0:
            continue
        source_top, source_left = top & ~1, left & ~1
        top, bottom = max(top - radius, 0), min(bottom + radius, height - 1)
        left, right = max(left - radius, 0), min(right + radius, width - 1)
        for patch_row in range(top >> 1, (bottom >> 1) + 1):
            for patch_column in range(left >> 1, (right >> 1) + 1):
                if token_ids[patch_row + 1, patch_column + 1] >= first_id:
                    continue
                is_active = state != SEARCH
                patch_top, patch_left = 2 * patch_row, 2 * patch_column
                for row in range(max(patch_top, top), min(patch_top + 1, bottom) + 1):
                    for column in range(max(patch_left, left), min(patch_left + 1, right) + 1):
                        if is_active or blocked[row, column] or cell_state[row, column] == CLOSED:
                            continue
                        rows, columns = row - source_top, column - source_left
                        for cell in range(CELLS):
                            distance = _get_octile_distance(
                                rows - (cell >> 1), columns - (cell & 1)
                            )
                            is_active |= distance <= budgets[cell]
                if is_active:
                    token_ids[patch_row + 1, patch_column + 1] = first_id + count
                    patches[count, 0], patches[count, 1] = patch_row, patch_column
                    count += 1
                    if not first_passes[patch_row + 1, patch_column + 1]:
                        first_passes[patch_row + 1, patch_column + 1] = pass_index
    return patches[:count]


@compile_kernel
def find_competing_bounds(
    first_passes: Int32Array, bounds: Int64Array, goal: Cell, pass_count: int, cost_budget: int
) -> tuple[int, int, int, int]:
    """Return the top, left, bottom and right of the patches that a cheaper route could cross.

    From each of them, a straight line to the goal costs no more than the wave went on to spend.
    """
    top = bottom = goal[0] >> 1
    left = right = goal[1] >> 1
    for row in range(bounds[0], bounds[2] + 1):
        for column in range(bounds[1], bounds[3] + 1):
            first_pass = first_passes[row + 1, column + 1]
            remaining_cost = COST_MARGIN * cost_budget * (pass_count + 1 - first_pass)
            rows, columns = 2 * row - goal[0], 2 * column - goal[1]
            if first_pass and rows * rows + columns * columns <= remaining_cost * remaining_cost:
                top, bottom = min(top, row), max(bottom, row)
                left, right = min(left, column), max(right, column)
    return top, left, bottom, right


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
def fill_neighbours(
    patches: Int64Array, token_ids: Int64Array, first_id: int, neighbours: Int64Array, offset: int
) -> None:
    """Write each patch's eight neighbours to `neighbours` from row `offset`; 0 if inactive."""
    for token in range(len(patches)):
        for direction in range(8):
            patch_row = patches[token, 0] + ROW_STEP[direction]
            patch_column = patches[token, 1] + COLUMN_STEP[direction]
            index = token_ids[patch_row + 1, patch_column + 1] - first_id
            neighbours[offset + token, direction] = offset + index if index >= 0 else 0


@compile_inline
def is_orphan(
    cell_state: UInt8Array, parent: UInt8Array, start: Cell, row: int, column: int
) -> bool:
    """Return whether a cell is open, is not the start, and points at no marked cell."""
    if cell_state[row, column] != OPEN or (row == start[0] and column == start[1]):
        return False
    direction = parent[row, column]
    row, column = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
    is_inside = 0 <= row < cell_state.shape[0] and 0 <= column < cell_state.shape[1]
    return not is_inside or cell_state[row, column] == EMPTY


@compile_kernel
def fill_features(
    blocked: Mask,
    price: Float32Array,
    forbidden_moves: int,
    cell_state: UInt8Array,
    parent: UInt8Array,
    remaining_budget: Float32Array,
    start: Cell,
    goal: Cell,
    state: int,
    shows_orphans: bool,
    patches: Int64Array,
    features: Float32Array,
    offset: int,
) -> None:
    """Encode `patches` into the zeroed `features` [tokens, CELLS, FEATURES] from row `offset`."""
    height, width = cell_state.shape
    for index in range(len(patches) * CELLS):
        token, cell = offset + (index >> 2), index & 3
        row, column = get_cell(patches, index)
        is_inside = row < height and column < width
        current = cell_state[row, column] if is_inside else EMPTY
        features[token, cell, STATE + state] = 1
        features[token, cell, CELL_STATE + current] = 1
        if not is_inside or blocked[row, column]:
            features[token, cell, BLOCKED] = 1
            continue
        if row == start[0] and column == start[1]:
            features[token, cell, START] = 1
        if state == SEARCH:
            features[token, cell, GOAL] = row == goal[0] and column == goal[1]
            features[token, cell, PRICE] = (price[row, column] - 1) / 2
            has_no_parent = False
            if shows_orphans and current == OPEN:
                has_no_parent = is_orphan(cell_state, parent, start, row, column)
                features[token, cell, ORPHAN] = has_no_parent
            if current == EMPTY or has_no_parent:
                blocked_moves = get_blocked_moves(blocked, row, column, False) | forbidden_moves
                for direction in range(8 if blocked_moves else 0):
                    features[token, cell, DIRECTIONS + direction] = blocked_moves >> direction & 1
            elif current == OPEN:
                features[token, cell, BUDGET] = remaining_budget[row, column] / BUDGET_SCALE
        elif state == BACK and current != EMPTY:
            group = CURSOR_DIRECTIONS if current == CURSOR else DIRECTIONS
            features[token, cell, group + parent[row, column]] = 1


@compile_inline
def _argmax(values: Float32Array, row: int, first_column: int, count: int) -> int:
    best_index, best_value = 0, values[row, first_column]
    for index in range(1, count):
        if values[row, first_column + index] > best_value:
            best_index, best_value = index, values[row, first_column + index]
    return best_index


@compile_kernel
def write_outputs(
    cell_state: UInt8Array,
    parent: UInt8Array,
    remaining_budget: Float32Array,
    bounds: Int64Array,
    patches: Int64Array,
    outputs: Float32Array,
    offset: int,
) -> bool:
    """Write `outputs` [tokens × CELLS, OUTPUTS], from token `offset`, to the cells of `patches`.

    Return whether any cell state changed. `bounds` grows to include the changed patches.
    """
    height, width = cell_state.shape
    has_changed = False
    for index in range(len(patches) * CELLS):
        row, column = get_cell(patches, index)
        if row >= height or column >= width:
            continue
        output_row = offset * CELLS + index
        predicted = _argmax(outputs, output_row, 0, CELL_STATE_COUNT)
        if predicted != cell_state[row, column]:
            cell_state[row, column], has_changed = predicted, True
            bounds[0], bounds[2] = min(bounds[0], row >> 1), max(bounds[2], row >> 1)
            bounds[1], bounds[3] = min(bounds[1], column >> 1), max(bounds[3], column >> 1)
        if predicted == EMPTY:
            continue
        direction = _argmax(outputs, output_row, PARENT_LOGITS, KEEP_PARENT + 1)
        if direction != KEEP_PARENT:
            parent[row, column] = direction
        budget = outputs[output_row, BUDGET_OUTPUT] * BUDGET_SCALE
        remaining_budget[row, column] = min(max(budget, MIN_BUDGET), MAX_BUDGET)
    return has_changed


@compile_kernel
def pool_predicates(logits: Float32Array, offsets: Int64Array) -> Float32Array:
    """Return the maximum of `logits` [cells, n] over each token range between two `offsets`."""
    pooled = np.empty((len(offsets) - 1, logits.shape[1]), np.float32)
    for route, predicate in np.ndindex(pooled.shape):
        maximum = np.float32(-np.inf)
        for cell in range(offsets[route] * CELLS, offsets[route + 1] * CELLS):
            maximum = max(maximum, logits[cell, predicate])
        pooled[route, predicate] = maximum
    return pooled
