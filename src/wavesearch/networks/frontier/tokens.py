"""The kernels that encode the active patches as tokens, and write the outputs unmodified."""

from __future__ import annotations

import numpy as np

from wavesearch.arrays import Float32Array, Int64Array, UInt8Array
from wavesearch.jit import compile_helper, compile_kernel, compile_short_kernel
from wavesearch.networks.frontier.layout import (
    BACK,
    BLOCKED,
    BUDGET,
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    CELL_STATE,
    CELL_STATE_COUNT,
    CELLS,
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
from wavesearch.networks.frontier.wave import (
    SearchFields,
    get_cell,
    is_orphan,
    unpack_search,
)
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP, get_blocked_moves


@compile_short_kernel
def fill_neighbours(
    patches: Int64Array, token_ids: Int64Array, first_id: int, neighbours: Int64Array, offset: int
) -> None:
    """Write the indices, which start at `offset`, of each patch's 8 neighbours; 0 if inactive."""
    for token in range(len(patches)):
        for direction in range(8):
            patch_row = patches[token, 0] + ROW_STEP[direction]
            patch_column = patches[token, 1] + COLUMN_STEP[direction]
            index = token_ids[patch_row + 1, patch_column + 1] - first_id
            neighbours[token, direction] = offset + index if index >= 0 else 0


@compile_kernel
def fill_features(
    search: SearchFields, state: int, patches: Int64Array, features: Float32Array
) -> None:
    """Encode `patches` into the zeroed `features` [patches, CELLS, FEATURES]."""
    (blocked, price, cell_state, parent, remaining_budget), wave = unpack_search(search)
    height, width = cell_state.shape
    price_scale = wave.price_weight / 2 if wave.accumulates_budget else 0.5
    for index in range(len(patches) * CELLS):
        token, cell = index >> 2, index & 3
        row, column = get_cell(patches, index)
        is_inside = row < height and column < width
        current = cell_state[row, column] if is_inside else EMPTY
        features[token, cell, STATE + state] = 1
        features[token, cell, CELL_STATE + current] = 1
        if not is_inside or blocked[row, column]:
            features[token, cell, BLOCKED] = 1
            continue
        if row == wave.start[0] and column == wave.start[1]:
            features[token, cell, START] = 1
        if state == SEARCH:
            features[token, cell, GOAL] = row == wave.goal[0] and column == wave.goal[1]
            features[token, cell, PRICE] = price_scale * (price[row, column] - 1)
            has_no_parent = current == EMPTY
            if current == OPEN:
                if wave.sees_orphans and is_orphan(cell_state, parent, wave.start, row, column):
                    features[token, cell, ORPHAN] = has_no_parent = True
                else:
                    features[token, cell, BUDGET] = remaining_budget[row, column] / BUDGET_SCALE
            if has_no_parent:
                moves = get_blocked_moves(blocked, row, column, False) | wave.forbidden_moves
                for direction in range(8 if moves else 0):
                    features[token, cell, DIRECTIONS + direction] = moves >> direction & 1
        elif state == BACK and current != EMPTY:
            group = CURSOR_DIRECTIONS if current == CURSOR else DIRECTIONS
            features[token, cell, group + parent[row, column]] = 1


@compile_helper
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
) -> bool:
    """Write `outputs` [patches × CELLS, OUTPUTS] to the cells of `patches`.

    Return whether any cell state changed. `bounds` grows to include the changed patches.
    """
    height, width = cell_state.shape
    has_changed = False
    for index in range(len(patches) * CELLS):
        row, column = get_cell(patches, index)
        if row >= height or column >= width:
            continue
        predicted = _argmax(outputs, index, 0, CELL_STATE_COUNT)
        if predicted != cell_state[row, column]:
            cell_state[row, column], has_changed = predicted, True
            bounds[0], bounds[2] = min(bounds[0], row >> 1), max(bounds[2], row >> 1)
            bounds[1], bounds[3] = min(bounds[1], column >> 1), max(bounds[3], column >> 1)
        if predicted == EMPTY:
            continue
        direction = _argmax(outputs, index, PARENT_LOGITS, KEEP_PARENT + 1)
        if direction != KEEP_PARENT:
            parent[row, column] = direction
        budget = outputs[index, BUDGET_OUTPUT] * BUDGET_SCALE
        remaining_budget[row, column] = min(max(budget, MIN_BUDGET), MAX_BUDGET)
    return has_changed


@compile_short_kernel
def pool_predicates(logits: Float32Array, offsets: Int64Array) -> Float32Array:
    """Return the maximum of `logits` [cells, n] over each token range between two `offsets`."""
    pooled = np.empty((len(offsets) - 1, logits.shape[1]), np.float32)
    for route, predicate in np.ndindex(pooled.shape):
        maximum = np.float32(-np.inf)
        for cell in range(offsets[route] * CELLS, offsets[route + 1] * CELLS):
            maximum = max(maximum, logits[cell, predicate])
        pooled[route, predicate] = maximum
    return pooled
