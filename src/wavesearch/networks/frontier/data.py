"""The frontier network's training samples: scratchpads on maps of 32 × 32 cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Cell, Float32Array, Mask, UInt8Array
from wavesearch.networks.frontier.crops import CROP_SHAPE, CROP_SIZE
from wavesearch.networks.frontier.layout import (
    BACK,
    CLOSED,
    CURSOR,
    EMPTY,
    OPEN,
    PATH,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.networks.frontier.wave import Planes, create_wave
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP
from wavesearch.search.query import Query
from wavesearch.training.symmetries import apply_symmetry, transform_cell, transform_directions

_CURSOR_SPACING = 7  # cursors this many cells apart never activate the same patch


@dataclass(eq=False)
class TrainingSample:
    """A map, a scratchpad on it, and the state of its next pass."""

    blocked: Mask
    price: Float32Array
    cell_state: UInt8Array
    parent: UInt8Array
    remaining_budget: Float32Array
    start: Cell
    goal: Cell
    state: int = SEARCH
    pass_count: int = 0
    connectivity: int = 8
    goal_weight: float = 0.0  # this and the next are fields of Wave
    target: Cell = (0, 0)

    @classmethod
    def from_query(cls, query: Query) -> TrainingSample:
        """Return the sample of the first pass of a plain wave."""
        grid_map, start, goal = query
        planes = Planes.from_query(query)
        return cls(*planes, start, goal, connectivity=grid_map.connectivity, target=goal)

    def create_scratchpad(self, size: FrontierSize, price_weight: float) -> FrontierScratchpad:
        """Return a scratchpad that reads and writes this sample's planes."""
        marks = self.cell_state, self.parent, self.remaining_budget
        cells = self.start, self.goal, self.target
        wave = create_wave(size, *cells, self.goal_weight, price_weight, self.connectivity)
        scratchpad = FrontierScratchpad(Planes(self.blocked, self.price, *marks), wave)
        scratchpad.recompute_active_patches()
        return scratchpad

    def direct_wave(self, max_goal_weight: float, rng: Generator) -> None:
        """Set a random goal weight from 0 to `max_goal_weight`, most often one of the two.

        The goal of a real route is mostly outside a crop, so the target often is too.
        """
        if self.connectivity == 8:
            self.goal_weight = max_goal_weight * float(np.clip(rng.uniform(-0.75, 3), 0, 1))
        if rng.random() < 0.65:
            angle, distance = rng.uniform(0, 2 * np.pi), CROP_SIZE * 30 ** rng.random()
            offset = distance * np.array([np.sin(angle), np.cos(angle)])
            self.target = tuple((CROP_SIZE // 2 + offset).astype(int).tolist())

    def copy(self) -> TrainingSample:
        names = "cell_state", "parent", "remaining_budget"
        return replace(self, **{name: getattr(self, name).copy() for name in names})

    def apply_random_symmetry(self, rng: Generator) -> TrainingSample:
        """Return a copy under one of the eight symmetries of the square."""
        turn_count = int(rng.integers(8) // 2)
        index = 7 - turn_count if rng.random() < 0.5 else turn_count
        parent = transform_directions(self.parent, index)
        planes = self.blocked, self.price, self.cell_state, parent, self.remaining_budget
        blocked, price, cell_state, parent, budget = (apply_symmetry(x, index) for x in planes)
        cells = self.start, self.goal, self.target
        start, goal, target = (transform_cell(cell, CROP_SIZE, index) for cell in cells)
        planes = blocked, price, cell_state, parent, budget
        rest = self.state, 0, self.connectivity, self.goal_weight
        return TrainingSample(*planes, start, goal, *rest, target)


def create_reached_goal_sample(
    source: TrainingSample, adds_orphans: bool, rng: Generator
) -> TrainingSample:
    """Return a copy of `source` with the goal on an open cell, a case that occurs once a route."""
    sample = source.copy()
    if len(open_cells := np.argwhere(sample.cell_state == OPEN)):
        sample.goal = tuple(open_cells[rng.integers(len(open_cells))].tolist())
    if adds_orphans and sample.state == SEARCH and rng.random() < 0.25:
        sample.goal = add_orphan(sample, rng) or sample.goal
    return sample


def add_orphan(sample: TrainingSample, rng: Generator) -> Cell | None:
    """Open an empty cell near the front before its parent, and return it, or None if none is found.

    A trained network makes this error too rarely to learn from its own outputs how to undo it.
    """
    cell_state = sample.cell_state
    if not len(open_cells := np.argwhere(cell_state == OPEN)):
        return None
    near_cell = open_cells[rng.integers(len(open_cells))] + rng.integers(-2, 3, 2)
    row, column = near_cell.clip(1, CROP_SIZE - 2).tolist()
    direction = int(rng.integers(8))
    parent_cell = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
    if sample.blocked[row, column] or cell_state[row, column] or cell_state[parent_cell]:
        return None
    cell_state[row, column], sample.parent[row, column] = OPEN, direction
    sample.remaining_budget[row, column] = rng.random()
    return row, column


def create_back_sample(source: TrainingSample, rng: Generator) -> TrainingSample:
    """Return a copy of `source` in state BACK with a cursor every `_CURSOR_SPACING` cells.

    A rollout has a single cursor, which gives too few BACK labels per batch.
    """
    sample = source.copy()
    cell_state, sample.state = sample.cell_state, BACK
    marked = cell_state != EMPTY
    parent_noise, path_noise = rng.random((2, *CROP_SHAPE))
    if rng.random() < 0.5:  # mark every free cell, which a rollout rarely does
        marked = ~sample.blocked
        cell_state[marked] = np.where(rng.random(marked.sum()) < rng.random() ** 3, OPEN, CLOSED)
        randomized = marked
    else:
        cell_state[cell_state >= PATH] = CLOSED
        randomized = parent_noise < rng.choice([0, 0.3])
    sample.parent[randomized] = rng.integers(8, size=randomized.sum())
    cell_state[marked & (path_noise < rng.choice([0.03, 0.15]))] = PATH
    top, left = origin = rng.integers(_CURSOR_SPACING, size=2)
    candidates = marked[top::_CURSOR_SPACING, left::_CURSOR_SPACING]
    cursors = np.argwhere(candidates) * _CURSOR_SPACING + origin
    cell_state[*cursors.T] = CURSOR
    if len(cursors):  # move the start to within two steps of a cursor
        cursor = cursors[rng.integers(len(cursors))]
        offset = rng.integers(-1, 2, (rng.integers(3), 2)).sum(axis=0)
        row, column = (cursor + offset).clip(0, CROP_SIZE - 1).tolist()
        if marked[row, column]:
            sample.start = row, column
    return sample
