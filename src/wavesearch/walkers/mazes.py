"""Batches of mazes for walkers, each with a start, a goal and the distances to the goal.

A lattice is a maze of n × n cells as a mask of (2n + 1) × (2n + 1): cells lie at odd rows and
columns, with their walls between them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from wavesearch.arrays import Cell, Int64Array, Mask
from wavesearch.config import suggest_name
from wavesearch.errors import MapError
from wavesearch.files import compute_digest, get_cached_file
from wavesearch.maps import mazes as generators
from wavesearch.maps.grid_map import Map
from wavesearch.routes.district_config import Split
from wavesearch.routes.sampling import create_rng
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.query import Query
from wavesearch.sources import compute_source_digest

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (0, 0)])  # north, east, south, west, stay
STAY = 4
THIN, SCATTER = "thin", "scatter"  # only THIN has walls between cells; the others block cells
MAZE_TYPES = (THIN, SCATTER, *generators.MAZE_TYPES)  # a type's index is part of its random seed
SCATTER_DENSITY = 0.25
MIN_SIZE, MAX_SIZE = 5, 201


@dataclass(frozen=True, eq=False)
class MazeBatch:
    """B mazes. Those smaller than n × n are padded with blocked cells to the south and east."""

    sizes: Int64Array  # [B]
    blocked: Mask  # [B, n, n]
    walls: Mask  # [B, n, n, 4]: whether that move is blocked
    distance: Int64Array  # [B, n, n]: moves to the goal, or -1 if it is unreachable
    start: Int64Array  # [B, 2]
    goal: Int64Array  # [B, 2]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, indices: Int64Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    @cached_property
    def optimal_move_counts(self) -> Int64Array:
        return np.asarray(self.distance[np.arange(len(self)), *self.start.T])

    @cached_property
    def max_move_counts(self) -> Int64Array:
        """The move limit of each maze: 4 × its free cells."""
        return np.asarray(4 * (~self.blocked).sum(axis=(1, 2)))

    @cached_property
    def optimal_moves(self) -> Mask:
        """[B, n, n, 5]: whether a move lies on a shortest path. On the goal, only STAY does."""
        shifted = [np.roll(self.distance, -move, (1, 2)) for move in MOVES[:STAY]]
        distance = self.distance[..., None]
        is_closer = np.stack(shifted, axis=-1) < distance
        return np.concatenate([~self.walls & is_closer, distance == 0], axis=-1)

    def get_lattice(self, index: int) -> Mask:
        size = self.sizes[index]
        return convert_walls_to_lattice(self.walls[index, :size, :size])

    def create_query(self, index: int, *, thin_walls: bool) -> Query:
        """Return maze `index` as a planner's query: on its lattice if it has `thin_walls`."""
        size, endpoints = self.sizes[index], np.stack([self.start[index], self.goal[index]])
        blocked = self.get_lattice(index) if thin_walls else self.blocked[index, :size, :size]
        start, goal = (2 * endpoints + 1 if thin_walls else endpoints).tolist()
        return Query(Map.from_mask(blocked, clearance_price=0), tuple(start), tuple(goal))


def generate_mazes(
    maze_types: Sequence[str],
    sizes: Sequence[int],
    split: Split,
    *,
    n: int,
    seed: int,
    goals_per_layout: int = 1,
) -> MazeBatch:
    """Return `n` mazes that cycle through `maze_types`, and then through `sizes` in cells.

    Each layout is used `goals_per_layout` times, with different endpoints.
    """
    _validate_types_and_sizes(maze_types, sizes)
    shape = (n, max(sizes), max(sizes))
    mazes = MazeBatch(
        sizes=np.zeros(n, np.int64),
        blocked=np.ones(shape, bool),
        walls=np.ones((*shape, 4), bool),
        distance=np.full(shape, -1),
        start=np.zeros((n, 2), np.int64),
        goal=np.zeros((n, 2), np.int64),
    )
    for layout_index, first in enumerate(range(0, n, goals_per_layout)):
        cycle_index, type_index = divmod(layout_index, len(maze_types))
        maze_type, size = maze_types[type_index], sizes[cycle_index % len(sizes)]
        rng = create_rng(seed, split, MAZE_TYPES.index(maze_type), size, layout_index)
        lattice = _generate_lattice(maze_type, size, split, rng)
        indices, region = slice(first, first + goals_per_layout), np.s_[:size, :size]
        mazes.sizes[indices] = size
        mazes.blocked[indices, *region] = lattice[1::2, 1::2]
        walls = lattice[:-1:2, 1::2], lattice[1::2, 2::2], lattice[2::2, 1::2], lattice[1::2, :-1:2]
        mazes.walls[indices, *region] = np.stack(walls, axis=-1)
        for index in range(n)[indices]:
            start, goal, distance = _sample_endpoints(lattice, rng)
            mazes.start[index], mazes.goal[index] = start, goal
            mazes.distance[index, *region] = distance
    return mazes


def can_recur_in_training(maze_type: str, size: int) -> bool:
    """Return whether test layouts of this type and size are so few that training also has them."""
    return maze_type != THIN and size <= (6 if maze_type == SCATTER else 14)


def load_training_pool(maze_types: Sequence[str], sizes: Sequence[int], n: int) -> MazeBatch:
    """Return `n` cached training mazes, which are the same for every seed of a recipe."""

    def write_pool(path: Path) -> None:
        mazes = generate_mazes(maze_types, sizes, "train", n=n, seed=0, goals_per_layout=4)
        arrays = {field.name: getattr(mazes, field.name) for field in fields(mazes)}
        np.savez_compressed(path, **arrays)

    key = compute_digest(compute_source_digest(__name__), maze_types, sizes, n)
    with np.load(get_cached_file("mazes", f"{key}.npz", write_pool)) as arrays:
        return MazeBatch(**arrays)


def convert_cells_to_lattice(blocked: Mask) -> Mask:
    """Return the lattice of `blocked` [n, n], with a wall beside every blocked cell."""
    lattice = np.ones([2 * size + 1 for size in blocked.shape], bool)
    lattice[1::2, 1::2] = blocked
    lattice[2:-1:2, 1::2] = blocked[:-1] | blocked[1:]
    lattice[1::2, 2:-1:2] = blocked[:, :-1] | blocked[:, 1:]
    return lattice


def convert_walls_to_lattice(walls: Mask) -> Mask:
    """Return the lattice of `walls` [n, n, 4]. A cell with four walls is blocked."""
    lattice = convert_cells_to_lattice(np.asarray(walls.all(axis=2)))
    lattice[1::2, 2::2], lattice[2::2, 1::2] = walls[..., 1], walls[..., 2]
    return lattice


def _validate_types_and_sizes(maze_types: Sequence[str], sizes: Sequence[int]) -> None:
    for maze_type in maze_types:
        if maze_type not in MAZE_TYPES:
            hint = suggest_name(maze_type, MAZE_TYPES)
            raise MapError(f"Walkers have no maze type {maze_type!r}. {hint}")
    for size in sizes:
        if not MIN_SIZE <= size <= MAX_SIZE:
            raise MapError(f"Maze size {size} is out of range. Use {MIN_SIZE} to {MAX_SIZE} cells.")


def _generate_lattice(maze_type: str, size: int, split: Split, rng: np.random.Generator) -> Mask:
    def generate_maze(algorithm: str, width: int) -> Mask:
        return generators.generate_maze(algorithm, width, width, corridor=1, wall=1, rng=rng)

    if maze_type == SCATTER:
        return convert_cells_to_lattice(rng.random((size, size)) < SCATTER_DENSITY)
    if maze_type != THIN:
        return convert_cells_to_lattice(generate_maze(maze_type, size))
    algorithm = "backtracker" if rng.random() < 0.5 else "kruskal"
    while True:
        lattice = generate_maze(algorithm, 2 * size + 1)
        # Small layouts recur by chance, so a hash reserves half of them for the test split.
        if hashlib.sha256(lattice.tobytes()).digest()[0] % 2 == (split == "test"):
            return lattice


def _sample_endpoints(lattice: Mask, rng: np.random.Generator) -> tuple[Cell, Cell, Int64Array]:
    """Return two connected cells, and every cell's distance in moves from the second."""
    free_cells = np.argwhere(~lattice[1::2, 1::2])
    price = np.ones(lattice.shape, np.float32)
    while True:
        start, goal = map(tuple, free_cells[rng.choice(len(free_cells), 2, replace=False)].tolist())
        # The lattice's corners block every diagonal step, so this is a breadth-first search.
        tree = run_dijkstra(lattice, price, (2 * goal[0] + 1, 2 * goal[1] + 1))
        distance = np.where(tree.reached, tree.cost / 2, -1)[1::2, 1::2].astype(np.int64)
        if distance[start] > 0:
            return start, goal, distance
