"""What the kernels read of one search, and the cost of a move in it.

A wave with the goal weight α counts a move's price minus α × its progress towards the goal. That
is A* with α × the straight distance as its heuristic; at α = 0 it is Dijkstra's wave.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Int64Array, Mask, UInt8Array, allocate_lazy_zeros
from wavesearch.jit import compile_helper
from wavesearch.networks.frontier.layout import CELLS, EMPTY, OPEN, FrontierSize
from wavesearch.search.dijkstra import (
    COLUMN_STEP,
    FORBIDDEN_MOVES,
    ROW_STEP,
    get_blocked_moves,
    get_octile_distance,
)
from wavesearch.search.query import Query

MIN_DIRECTED_DISTANCE = 48  # in cells, from the start to the goal

type Vector = tuple[float, float]  # rows, columns


class Planes(NamedTuple):
    """The map, then the scratchpad. Each is [rows, columns]."""

    blocked: Mask
    price: Float32Array
    cell_state: UInt8Array
    parent: UInt8Array
    remaining_budget: Float32Array

    @classmethod
    def from_query(cls, query: Query) -> Planes:
        """Return the planes of the first pass, in which only the start is open."""
        grid_map = query.grid_map
        cell_state, parent = (allocate_lazy_zeros(grid_map.shape, np.uint8) for _ in range(2))
        cell_state[query.start] = OPEN
        budget = allocate_lazy_zeros(grid_map.shape, np.float32)
        return cls(grid_map.blocked, grid_map.price, cell_state, parent, budget)


class Wave(NamedTuple):
    """The constants of one search."""

    start: Cell
    goal: Cell
    target: Cell  # what α pulls towards: the goal, or in training a cell far outside the crop
    goal_weight: float  # α
    price_weight: float  # the fraction of each price above 1 that counts
    forbidden_moves: int  # a bit mask of directions
    # From FrontierSize:
    reach: int
    accumulates_budget: bool
    limits_to_budget: bool
    sees_orphans: bool


# The fields of Planes and of Wave. numba takes microseconds, under the GIL, to identify the type of
# a NamedTuple argument, so the kernels of every pass take plain tuples.
type SearchFields = tuple[tuple[Any, ...], tuple[Any, ...]]


@compile_helper
def unpack_search(search: SearchFields) -> tuple[Planes, Wave]:
    return Planes(*search[0]), Wave(*search[1])


def choose_goal_weight(query: Query, goal_weight: float) -> float:
    """Return `goal_weight`, or 0 for a short route or a 4-connected map.

    It would save little there, and the plain wave is the more exact one, since no cell waits.
    """
    is_far = math.dist(query.start, query.goal) >= MIN_DIRECTED_DISTANCE
    return goal_weight if is_far and query.grid_map.connectivity == 8 else 0


def adjust_price_weight(price_weight: float, goal_weight: float) -> float:
    """Return the recipe's `price_weight` for a wave of `goal_weight`: 0.7 becomes 0.9 at 0.8.

    A directed wave has a long route, on which small errors average out.
    """
    return min(price_weight * (1 + 0.36 * goal_weight), 1.0)


def create_wave(
    size: FrontierSize,
    start: Cell,
    goal: Cell,
    target: Cell,
    goal_weight: float,
    price_weight: float,
    connectivity: int,
) -> Wave:
    """Return the Wave of a network of `size`. Without its `goal_weight`, both weights are 0."""
    is_directed = size.goal_weight > 0
    if not is_directed:
        goal_weight = price_weight = 0
    weights = float(goal_weight), adjust_price_weight(price_weight, goal_weight)
    flags = is_directed, size.region == "budget", size.sees_orphans
    return Wave(start, goal, target, *weights, FORBIDDEN_MOVES[connectivity], size.reach, *flags)


@compile_helper
def get_patch_cell(patch: Cell, index: int) -> Cell:
    """Return cell `index` of `patch`, which is in units of 2 cells; off the map at an odd edge."""
    return 2 * patch[0] + (index >> 1), 2 * patch[1] + (index & 1)


@compile_helper
def get_cell(patches: Int64Array, index: int) -> Cell:
    """Return cell `index` of all cells of `patches` (n, 2)."""
    return get_patch_cell((patches[index >> 2, 0], patches[index >> 2, 1]), index & 3)


@compile_helper
def find_state_mask(cell_state: UInt8Array, patch: Cell, state: int) -> int:
    """Return the bit mask of the cells of `patch` that are on the map and in `state`."""
    cells = 0
    for index in range(CELLS):  # without a branch, which would be unpredictable
        row, column = get_patch_cell(patch, index)
        cell = min(row, cell_state.shape[0] - 1), min(column, cell_state.shape[1] - 1)
        cells |= ((cell[0] == row) & (cell[1] == column) & (cell_state[cell] == state)) << index
    return cells


@compile_helper
def get_heading(wave: Wave, patch: Cell) -> Vector:
    """Return α × the unit vector from the centre of `patch` to the target."""
    rows, columns = wave.target[0] - 2 * patch[0] - 0.5, wave.target[1] - 2 * patch[1] - 0.5
    scale = wave.goal_weight / math.sqrt(rows * rows + columns * columns)
    return scale * rows, scale * columns


@compile_helper
def estimate_cost(
    wave: Wave, rows: int, columns: int, first_price: float, last_price: float, heading: Vector
) -> float:
    """Return the cost of going `rows` and `columns`, from the prices at the two ends alone.

    It ignores obstacles, and assumes the lower of the two prices for every move but one.
    """
    longer, length = max(abs(rows), abs(columns)), get_octile_distance(rows, columns)
    extra_price = (
        min(first_price, last_price) - 1 + abs(first_price - last_price) / (2 * max(longer, 1))
    )
    return length * (1 + wave.price_weight * extra_price) - rows * heading[0] - columns * heading[1]


@compile_helper
def is_orphan(
    cell_state: UInt8Array, parent: UInt8Array, start: Cell, row: int, column: int
) -> bool:
    """Return whether a cell is open, is not the start, and points at no marked cell."""
    # Without a branch, which would make numba count references to the arrays at every call.
    is_start, direction = (row == start[0]) & (column == start[1]), parent[row, column]
    cell = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
    height, width = cell_state.shape
    nearest = min(max(cell[0], 0), height - 1), min(max(cell[1], 0), width - 1)
    is_lost = (nearest[0] != cell[0]) | (nearest[1] != cell[1]) | (cell_state[nearest] == EMPTY)
    return bool((cell_state[row, column] == OPEN) & (not is_start) & is_lost)


@compile_helper
def get_legal_moves(planes: Planes, wave: Wave, cell: Cell) -> int:
    """Return the bit mask of the directions in which a move from `cell` is possible."""
    blocked_moves = get_blocked_moves(planes.blocked, cell[0], cell[1], False)
    return ~(blocked_moves | wave.forbidden_moves) & 255


@compile_helper
def get_empty_moves(cell_state: UInt8Array, moves: int, row: int, column: int) -> int:
    """Return those of the legal `moves`, a bit mask of directions, that lead to an empty cell."""
    empty_moves = 0
    for direction in range(8):  # without a branch, which would be unpredictable
        is_move = moves >> direction & 1
        neighbour = row + is_move * ROW_STEP[direction], column + is_move * COLUMN_STEP[direction]
        empty_moves |= (is_move & (cell_state[neighbour] == EMPTY)) << direction
    return empty_moves
