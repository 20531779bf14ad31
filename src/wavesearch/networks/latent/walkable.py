"""Which moves between two cells a walker can make. Training checks the network's moves with it."""

from __future__ import annotations

import numpy as np

from wavesearch.arrays import Mask
from wavesearch.jit import compile_kernel
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP, get_blocked_moves

# A set of pixels is a bit mask, with the bit 8 × row + column for each.
_SPLIT_CELLS = (1 | 1 << 9, 1 << 1 | 1 << 8)  # two free pixels that touch only at a corner
_CENTRE = 8 * 2 + 2  # the first pixel of the middle one of 3 × 3 cells


@compile_kernel
def find_walkable_moves(blocked: Mask, cell_size: int, goal_row: int, goal_column: int) -> Mask:
    """Return [rows, columns, 8]: whether a move reaches every free pixel of the next cell."""
    size = len(blocked) // cell_size
    is_walkable = np.zeros((size, size, 8), np.bool_)
    if cell_size == 1:
        for row, column, d in np.ndindex(is_walkable.shape):
            is_walkable[row, column, d] = ~get_blocked_moves(blocked, row, column, False) >> d & 1
        return is_walkable
    free = np.zeros((size + 2, size + 2), np.int64)  # with a border of blocked cells
    for row, column in np.ndindex(blocked.shape):
        if not blocked[row, column]:
            free[row // 2 + 1, column // 2 + 1] |= 1 << 8 * (row % 2) + column % 2
    if free[goal_row // 2 + 1, goal_column // 2 + 1] in _SPLIT_CELLS:
        free[goal_row // 2 + 1, goal_column // 2 + 1] = 1 << 8 * (goal_row % 2) + goal_column % 2
    for row, column, d in np.ndindex(is_walkable.shape):
        down, right = ROW_STEP[d], COLUMN_STEP[d]
        reached = free[row + 1, column + 1] << _CENTRE
        target = free[row + 1 + down, column + 1 + right] << _CENTRE + 16 * down + 2 * right
        allowed = reached | target | free[row + 1 + down, column + 1] << _CENTRE + 16 * down
        allowed |= free[row + 1, column + 1 + right] << _CENTRE + 2 * right
        for _ in range(6):  # a flood fill
            reached |= (reached << 1 | reached >> 1 | reached << 8 | reached >> 8) & allowed
        is_walkable[row, column, d] = target != 0 and reached & target == target
    return is_walkable
