"""How a latent scratchpad looks on the map, whichever backend holds it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import (
    FULL_REGION,
    Cell,
    Float32Array,
    Int32Array,
    Mask,
    Region,
    allocate_lazy_zeros,
)
from wavesearch.geometry import CellRectangle
from wavesearch.networks.latent.config import (
    ARRIVAL,
    CURSOR,
    MARK_AGE,
    MOVE,
    PATH,
    LatentConfig,
)
from wavesearch.search.dijkstra import COLUMN_STEP, NO_PARENT, ROW_STEP
from wavesearch.search.hidden_state import HiddenState
from wavesearch.search.query import Query
from wavesearch.search.rollout import PassOutputs
from wavesearch.search.route import CellState, State, Step

STALL_PASSES = 6  # without a new mark or path cell. The state token needs at most three.


class LatentScratchpad(ABC):
    """One route's scratchpad. It is zero outside `cell_region`."""

    cell_region: Region = FULL_REGION

    def __init__(self, query: Query, config: LatentConfig) -> None:
        self.config, self.map_shape = config, query.grid_map.shape
        self.rows, self.columns = (-(-side // config.cell_size) for side in self.map_shape)
        self.start, self.goal = (to_cell(pixel, config.cell_size) for pixel in query[1:])
        self.directions = np.array([NO_PARENT, *config.directions], np.uint8)  # indexed by MOVE
        self.max_passes = self.rows * self.columns // config.iterations + 32
        self.token_count, self._idle_passes = 0, 0
        self.pass_outputs: PassOutputs | None = None

    @abstractmethod
    def read_output(self, channel: int) -> Float32Array:
        """Return one of the OUTPUT_CHANNELS in `cell_region`."""

    @abstractmethod
    def copy_hidden_state(self) -> tuple[Float32Array, Int32Array]:
        """Return the `table` and the `slots` of a HiddenState, for `cell_region`."""

    def record_progress(self, has_progressed: bool) -> None:
        self._idle_passes = 0 if has_progressed else self._idle_passes + 1

    @property
    def is_stalled(self) -> bool:
        return self._idle_passes >= STALL_PASSES

    @property
    def marked_region(self) -> Region:
        rows, columns = (
            slice(
                axis.start * self.config.cell_size, axis.stop and axis.stop * self.config.cell_size
            )
            for axis in self.cell_region
        )
        return rows, columns

    def find_wave_region(self) -> Region:
        """Return the bounds of the marked cells, in map pixels."""
        bounds = np.array(CellRectangle.from_mask(self.read_output(MARK_AGE) > 0))
        bounds[:2] += [axis.start for axis in self.cell_region]
        return CellRectangle(*(bounds * self.config.cell_size).tolist()).region

    def get_drawing(self) -> Mask:
        return self.to_pixels(self.read_output(PATH) > 0)

    def create_step(self, pass_index: int, state: State, /) -> Step:
        mark_age = self.read_output(MARK_AGE)
        cell_states = (mark_age > 0) * np.uint8(CellState.CLOSED)
        if state is State.SEARCH:
            cell_states[mark_age == 1] = CellState.OPEN
        cell_states[self.read_output(PATH) > 0] = CellState.PATH
        if state in (State.BACK, State.DRAW):
            cell_states[self.read_output(CURSOR) > 0] = CellState.CURSOR
        hidden = HiddenState(
            *self.copy_hidden_state(), self.marked_region, self.config.cell_size, self.map_shape
        )
        moves = self.to_pixels(self.directions[self.read_output(MOVE).astype(np.uint8)], NO_PARENT)
        pad = self.to_pixels(cell_states)
        return Step(pass_index, state, pad, moves=moves, compact_hidden_state=hidden)

    def compute_probabilities(self) -> dict[str, Float32Array]:
        arrival = (1 + np.tanh(self.read_output(ARRIVAL) / 2)) / 2 * (self.read_output(MOVE) > 0)
        return {"arrival": self.to_pixels(arrival)}

    def to_pixels(self, cells: NDArray[Any], fill_value: int = 0) -> NDArray[Any]:
        """Return the plane `cells`, which covers `cell_region`, in the map's shape."""
        plane = allocate_lazy_zeros(self.map_shape, cells.dtype.type)
        if fill_value:
            plane.fill(fill_value)
        pixels, cell_size = plane[self.marked_region], self.config.cell_size
        pixels[:] = cells.repeat(cell_size, 0).repeat(cell_size, 1)[
            : len(pixels), : pixels.shape[1]
        ]
        return plane


def to_cell(pixel: Cell, cell_size: int) -> Cell:
    return pixel[0] // cell_size, pixel[1] // cell_size


def iterate_cursor(
    get_direction: Callable[[Cell], int], cell: Cell, goal: Cell, shape: tuple[int, ...]
) -> Iterator[Cell]:
    """Yield `cell`, and each cell that the model's cursor then visits; endlessly in a cycle.

    The cursor stops at `goal`, where the direction is NO_PARENT, and at the edge of `shape`.
    """
    while 0 <= cell[0] < shape[0] and 0 <= cell[1] < shape[1]:
        yield cell
        if cell == goal or (direction := get_direction(cell)) == NO_PARENT:
            return
        cell = cell[0] + ROW_STEP[direction], cell[1] + COLUMN_STEP[direction]


def create_planes(query: Query, cell_size: int, cells: Region = FULL_REGION) -> Mask:
    """Return the model's input for the region `cells`. Pixels beyond the map are blocked."""
    rows, columns = (
        range(-(-side // cell_size))[axis]
        for side, axis in zip(query.grid_map.shape, cells, strict=True)
    )
    top, left = rows.start * cell_size, columns.start * cell_size
    planes = np.zeros((3, len(rows) * cell_size, len(columns) * cell_size), np.bool_)
    blocked = query.grid_map.blocked[top : rows.stop * cell_size, left : columns.stop * cell_size]
    planes[0] = True
    planes[0, : len(blocked), : blocked.shape[1]] = blocked
    for plane, (row, column) in zip(planes[1:], (query.start, query.goal), strict=True):
        if row // cell_size in rows and column // cell_size in columns:
            plane[row - top, column - left] = True
    return planes
