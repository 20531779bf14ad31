"""The frontier network's training samples: scratchpads on maps of 32 × 32 cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from wavesearch.arrays import Cell
from wavesearch.maps.grid_map import Map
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
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP
from wavesearch.search.query import Query

_CURSOR_SPACING = 7  # cursors this many cells apart never activate the same patch


@dataclass
class TrainingSample:
    """A scratchpad, and the state of its next pass."""

    scratchpad: FrontierScratchpad
    state: int = SEARCH
    pass_count: int = 0

    @classmethod
    def from_planes(
        cls,
        planes: Sequence[NDArray[Any]],
        endpoints: Sequence[int],
        size: FrontierSize,
        state: int,
        pass_count: int = 0,
        connectivity: int = 8,
    ) -> TrainingSample:
        """Return a sample with copies of `planes`, which are in the order of `get_planes`.

        `endpoints` is the start's row and column, then the goal's.
        """
        blocked, price, cell_state, parent, remaining_budget = (plane.copy() for plane in planes)
        start, goal = (endpoints[0], endpoints[1]), (endpoints[2], endpoints[3])
        grid_map = Map(blocked, price, connectivity=connectivity)
        scratchpad = FrontierScratchpad(Query(grid_map, start, goal), size)
        scratchpad.cell_state, scratchpad.parent = cell_state, parent
        scratchpad.remaining_budget = remaining_budget
        return cls(scratchpad, state, pass_count)

    @property
    def endpoints(self) -> tuple[int, int, int, int]:
        return *self.scratchpad.start, *self.scratchpad.goal

    def get_planes(self) -> list[NDArray[Any]]:
        """Return the map's and the scratchpad's planes, in the order that checkpoints store."""
        names = ("blocked", "price", "cell_state", "parent", "remaining_budget")
        return [getattr(self.scratchpad, name) for name in names]

    def copy(self) -> TrainingSample:
        return self._replace_planes(self.get_planes(), self.endpoints)

    def _replace_planes(
        self, planes: Sequence[NDArray[Any]], endpoints: Sequence[int]
    ) -> TrainingSample:
        size, connectivity = self.scratchpad.size, self.scratchpad.connectivity
        return self.from_planes(planes, endpoints, size, self.state, connectivity=connectivity)

    def apply_random_symmetry(self, rng: Generator) -> TrainingSample:
        """Return a copy under one of the eight symmetries of the square."""
        planes, endpoints = self.get_planes(), np.reshape(self.endpoints, (2, 2))
        direction_map = np.arange(8, dtype=np.uint8)
        for _ in range(rng.integers(8) // 2):  # rotate 90° counter-clockwise
            planes = [np.rot90(plane) for plane in planes]
            endpoints = np.stack([CROP_SIZE - 1 - endpoints[:, 1], endpoints[:, 0]], axis=1)
            direction_map = (direction_map + 6) % 8
        if rng.random() < 0.5:
            planes = [plane[:, ::-1] for plane in planes]
            endpoints[:, 1] = CROP_SIZE - 1 - endpoints[:, 1]
            direction_map = (8 - direction_map) % 8
        planes[3] = direction_map[planes[3]]  # the parents
        return self._replace_planes(planes, endpoints.ravel().tolist())


def create_reached_goal_sample(source: TrainingSample, rng: Generator) -> TrainingSample:
    """Return a copy of `source` with the goal on an open cell, a case that occurs once a route."""
    sample = source.copy()
    scratchpad = sample.scratchpad
    if len(open_cells := np.argwhere(scratchpad.cell_state == OPEN)):
        scratchpad.goal = tuple(open_cells[rng.integers(len(open_cells))].tolist())
    if scratchpad.size.sees_orphans and sample.state == SEARCH and rng.random() < 0.25:
        scratchpad.goal = add_orphan(scratchpad, rng) or scratchpad.goal
    return sample


def add_orphan(scratchpad: FrontierScratchpad, rng: Generator) -> Cell | None:
    """Open an empty cell near the front before its parent, and return it, or None if none is found.

    A trained network makes this error too rarely to learn from its own outputs how to undo it.
    """
    cell_state = scratchpad.cell_state
    if not len(open_cells := np.argwhere(cell_state == OPEN)):
        return None
    near_cell = open_cells[rng.integers(len(open_cells))] + rng.integers(-2, 3, 2)
    row, column = near_cell.clip(1, CROP_SIZE - 2).tolist()
    direction = int(rng.integers(8))
    parent_cell = row + ROW_STEP[direction], column + COLUMN_STEP[direction]
    if scratchpad.blocked[row, column] or cell_state[row, column] or cell_state[parent_cell]:
        return None
    cell_state[row, column], scratchpad.parent[row, column] = OPEN, direction
    scratchpad.remaining_budget[row, column] = rng.random()
    return row, column


def create_back_sample(source: TrainingSample, rng: Generator) -> TrainingSample:
    """Return a copy of `source` in state BACK with a cursor every `_CURSOR_SPACING` cells.

    A rollout has a single cursor, which gives too few BACK labels per batch.
    """
    sample = source.copy()
    scratchpad, sample.state = sample.scratchpad, BACK
    cell_state = scratchpad.cell_state
    marked = cell_state != EMPTY
    parent_noise, path_noise = rng.random((2, *CROP_SHAPE))
    if rng.random() < 0.5:  # mark every free cell, which a rollout rarely does
        marked = ~scratchpad.blocked
        cell_state[marked] = np.where(rng.random(marked.sum()) < rng.random() ** 3, OPEN, CLOSED)
        randomized = marked
    else:
        cell_state[cell_state >= PATH] = CLOSED
        randomized = parent_noise < rng.choice([0, 0.3])
    scratchpad.parent[randomized] = rng.integers(8, size=randomized.sum())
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
            scratchpad.start = row, column
    return sample


def serialize_samples(samples: Sequence[TrainingSample]) -> dict[str, Any]:
    """Return `samples` as tensors and plain values, for a checkpoint."""
    plane_groups = zip(*(sample.get_planes() for sample in samples), strict=True)
    return {
        "planes": [torch.from_numpy(np.stack(planes)) for planes in plane_groups],
        "rest": [
            (*sample.endpoints, sample.state, sample.pass_count, sample.scratchpad.connectivity)
            for sample in samples
        ],
    }


def deserialize_samples(data: dict[str, Any], size: FrontierSize) -> list[TrainingSample]:
    """Return the samples that `serialize_samples` stored in `data`."""
    stacks = [stack.numpy() for stack in data["planes"]]
    return [
        TrainingSample.from_planes(planes, rest[:4], size, *rest[4:])
        for *planes, rest in zip(*stacks, data["rest"], strict=True)
    ]
