"""The project's one implementation of Dijkstra's algorithm, behind every teacher and check."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from wavesearch.arrays import (
    Cell,
    Float32Array,
    Float64Array,
    Int64Array,
    Mask,
    UInt8Array,
    allocate_lazy_zeros,
)
from wavesearch.jit import compile_helper, compile_kernel
from wavesearch.maps.grid_map import Map

# The eight directions, clockwise from north: d + 4 is the opposite of d, and odd ones are diagonal.
ROW_STEP = (-1, -1, 0, 1, 1, 1, 0, -1)
COLUMN_STEP = (0, 1, 1, 1, 0, -1, -1, -1)
# By a map's connectivity, a bit mask of the directions in which no move is allowed.
FORBIDDEN_MOVES = {8: 0, 4: 0b1010_1010}

# UNSEEN is zero, so that a large map's arrays take memory only where the search has been.
UNSEEN, QUEUED, SETTLED, EXCLUDED = range(4)
NO_PARENT = 8

# Among equal costs the cheaper parent wins, and then the first by index. If rounding decided ties,
# a teacher's path across open space would vary in a way that no network can learn.
TIE_TOLERANCE = 1e-9
_BUCKET_COUNT = 16  # more than the cost of a move at the maximum price


@compile_helper
def get_blocked_moves(blocked: Mask, row: int, column: int, cut_corners: bool) -> int:
    """Return a bit mask in which bit d is set if the move in direction d is not possible."""
    last_row, last_column = blocked.shape[0] - 1, blocked.shape[1] - 1
    north, south = max(row - 1, 0), min(row + 1, last_row)
    west, east = max(column - 1, 0), min(column + 1, last_column)
    # A straight move's bit, with those of the two adjacent diagonal moves.
    n, e, s, w = 0b1000_0011, 0b0000_1110, 0b0011_1000, 0b1110_0000
    edges = n * (row == 0) | e * (column == last_column) | s * (row == last_row) | w * (column == 0)
    sides = n * blocked[north, column] | e * blocked[row, east]
    sides |= s * blocked[south, column] | w * blocked[row, west]
    corners = 2 * blocked[north, east] | 8 * blocked[south, east]
    corners |= 32 * blocked[south, west] | 128 * blocked[north, west]
    return int(edges | corners | (sides & 0b0101_0101 if cut_corners else sides))


@compile_helper
def get_step_length(direction: int) -> float:
    """Return the length of a move in `direction`, in cells."""
    return math.sqrt(2.0) if direction & 1 else 1.0


@compile_helper
def get_octile_distance(rows: int, columns: int) -> float:
    """Return the length of the shortest sequence of moves over `rows` and `columns`."""
    return max(abs(rows), abs(columns)) + (math.sqrt(2) - 1) * min(abs(rows), abs(columns))


@compile_helper
def get_step_cost(price: Float32Array, row: int, column: int, direction: int) -> float:
    """Return the length of a move from (`row`, `column`) times the mean price of its two cells."""
    next_price = np.float64(price[row + ROW_STEP[direction], column + COLUMN_STEP[direction]])
    return float(get_step_length(direction) * 0.5 * (price[row, column] + next_price))


@compile_helper
def _push(buckets: Int64Array, counts: Int64Array, level: int, cost: float, index: int) -> None:
    """Add the cell `index` to the bucket of `cost`, or to the nearest one after that of `level`."""
    slot = math.floor(min(max(cost, level + 1), level + _BUCKET_COUNT - 1)) % _BUCKET_COUNT
    buckets[slot, counts[slot]] = index
    counts[slot] += 1


@compile_helper
def _is_empty(counts: Int64Array) -> bool:
    total = 0
    for slot in range(_BUCKET_COUNT):
        total += counts[slot]
    return total == 0


@compile_helper
def _reserve(buckets: Int64Array, counts: Int64Array, extra_count: int) -> Int64Array:
    """Return `buckets`, or a wider copy, with room for `extra_count` more cells in each."""
    capacity = 0
    for slot in range(_BUCKET_COUNT):
        capacity = max(capacity, counts[slot] + extra_count)
    if capacity <= buckets.shape[1]:
        return buckets
    wider = np.empty((_BUCKET_COUNT, 2 * capacity), np.int64)
    for slot in range(_BUCKET_COUNT):
        for position in range(counts[slot]):
            wider[slot, position] = buckets[slot, position]
    return wider


@compile_kernel
def dijkstra_kernel(
    blocked: Mask,
    price: Float32Array,
    seeds: Int64Array,
    goal: Cell,
    limit: float,
    cut_corners: bool,
    forbidden_moves: int,
    node_status: UInt8Array,
    cost: Float64Array,
    path_length: Float64Array,
    parent: UInt8Array,
) -> None:
    """Search from `seeds` (n, 2) until `goal` is settled or the cost exceeds `limit`.

    The last four arrays are the fields of a SearchTree, and are written in place. Seeds keep the
    `cost` that they come with, and cells whose `node_status` is EXCLUDED are not entered.

    The queue is Dial's: a ring of buckets, one for each whole number of cost. No price is below 1,
    so the cells of one bucket cannot improve one another, and need no order.
    """
    width = blocked.shape[1]
    buckets = np.empty((_BUCKET_COUNT, len(seeds) + 256), np.int64)
    counts = np.empty(_BUCKET_COUNT, np.int64)
    for slot in range(_BUCKET_COUNT):
        counts[slot] = 0
    min_seed_cost = np.inf
    for seed in seeds:
        node_status[seed[0], seed[1]] = SETTLED
        path_length[seed[0], seed[1]] = 0.0
        parent[seed[0], seed[1]] = NO_PARENT
        min_seed_cost = min(min_seed_cost, cost[seed[0], seed[1]])
    level = math.floor(min_seed_cost) - 1 if len(seeds) else 0  # the cost of the current bucket
    for seed in seeds:
        _push(buckets, counts, level, cost[seed[0], seed[1]], seed[0] * width + seed[1])
    last = (limit, blocked.size)  # the greatest (cost, index) to settle
    while not _is_empty(counts) and level + 1 <= last[0]:
        level += 1
        slot = level % _BUCKET_COUNT
        buckets = _reserve(buckets, counts, 8 * counts[slot])
        is_goal_seen = goal[0] >= 0 and node_status[goal] in (QUEUED, SETTLED)
        if is_goal_seen and cost[goal] < level + 1 and cost[goal] <= limit:
            last = (cost[goal], goal[0] * width + goal[1])
        for index in buckets[slot, : counts[slot]]:
            row, column = index // width, index % width
            path_cost = cost[row, column]
            if path_cost >= level + 1:  # it was beyond the ring
                _push(buckets, counts, level, path_cost, index)
                continue
            is_stale = node_status[row, column] == SETTLED and parent[row, column] != NO_PARENT
            if is_stale or (path_cost, index) > last:
                continue
            node_status[row, column] = SETTLED
            blocked_moves = get_blocked_moves(blocked, row, column, cut_corners) | forbidden_moves
            for direction in range(8):
                neighbour = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
                if blocked_moves >> direction & 1 or node_status[neighbour] >= SETTLED:
                    continue
                candidate_cost = path_cost + get_step_cost(price, row, column, direction)
                old_cost = cost[neighbour] if node_status[neighbour] == QUEUED else np.inf
                if candidate_cost > old_cost + TIE_TOLERANCE:
                    continue
                if candidate_cost >= old_cost - TIE_TOLERANCE:
                    other_row = neighbour[0] + ROW_STEP[parent[neighbour]]
                    other_column = neighbour[1] + COLUMN_STEP[parent[neighbour]]
                    other = cost[other_row, other_column], other_row * width + other_column
                    if other <= (path_cost, index):
                        continue
                node_status[neighbour] = QUEUED
                cost[neighbour] = candidate_cost
                path_length[neighbour] = path_length[row, column] + get_step_length(direction)
                parent[neighbour] = (direction + 4) % 8
                if candidate_cost < np.floor(old_cost):
                    neighbour_index = neighbour[0] * width + neighbour[1]
                    _push(buckets, counts, level, candidate_cost, neighbour_index)
        counts[slot] = 0


@compile_kernel
def _follow_parents(parent: UInt8Array, row: int, column: int) -> Int64Array:
    cells = [(row, column)]
    while parent[row, column] != NO_PARENT:
        direction = parent[row, column]
        row, column = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
        cells.append((row, column))
    return np.array(cells[::-1], dtype=np.int64)


@dataclass(frozen=True, eq=False)
class SearchTree:
    """A finished search. The fields are valid only where `reached` is true."""

    node_status: UInt8Array
    cost: Float64Array  # length in cells times price
    path_length: Float64Array  # in cells, along the same tree
    parent: UInt8Array  # the direction to the previous cell

    @property
    def reached(self) -> Mask:
        return np.equal(self.node_status, SETTLED)

    def is_reached(self, cell: Cell) -> bool:
        return bool(self.node_status[cell] == SETTLED)

    def get_path(self, cell: Cell) -> Int64Array:
        """Return the (n, 2) cells from the start to `cell`; n is 0 if it was not reached."""
        if not self.is_reached(cell):
            return np.empty((0, 2), np.int64)
        return _follow_parents(self.parent, *cell)


def run_dijkstra(
    blocked: Mask,
    price: Float32Array,
    start: Cell,
    goal: Cell | None = None,
    *,
    within: Mask | None = None,
    limit: float = math.inf,
    cut_corners: bool = False,
    connectivity: int = 8,
) -> SearchTree:
    """Return the tree of cheapest paths from `start`, up to `goal` or to the cost `limit`.

    within: the only cells that may be entered.
    cut_corners: the published rule, under which a diagonal move needs only its two cells free.
    connectivity: 4 allows no diagonal move.
    """
    shape = blocked.shape
    tree = SearchTree(
        allocate_lazy_zeros(shape, np.uint8) if within is None else ~within * np.uint8(EXCLUDED),
        allocate_lazy_zeros(shape, np.float64),
        allocate_lazy_zeros(shape, np.float64),
        allocate_lazy_zeros(shape, np.uint8),
    )
    seeds = np.array([start], dtype=np.int64)
    target = (-1, -1) if goal is None else (int(goal[0]), int(goal[1]))
    outputs = tree.node_status, tree.cost, tree.path_length, tree.parent
    forbidden = FORBIDDEN_MOVES[connectivity]
    dijkstra_kernel(blocked, price, seeds, target, float(limit), cut_corners, forbidden, *outputs)
    return tree


def search_map(grid_map: Map, start: Cell, goal: Cell | None = None) -> SearchTree:
    """Return `run_dijkstra` with the obstacles, prices and connectivity of `grid_map`."""
    return run_dijkstra(
        grid_map.blocked, grid_map.price, start, goal, connectivity=grid_map.connectivity
    )
