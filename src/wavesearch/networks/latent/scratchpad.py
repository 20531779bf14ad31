"""How a latent scratchpad looks on the map, whichever backend holds it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import FULL_REGION, Float32Array, Mask, Region, allocate_lazy_zeros
from wavesearch.geometry import CellRectangle
from wavesearch.networks.latent.config import (
    ARRIVAL,
    CURSOR,
    MARK_AGE,
    MOVE,
    OUTPUT_CHANNELS,
    PATH,
    LatentConfig,
)
from wavesearch.search.dijkstra import NO_PARENT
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
        self.max_passes = self.rows * self.columns // config.iterations + 32
        self.token_count, self._idle_passes = 0, 0
        self.pass_outputs: PassOutputs | None = None

    @abstractmethod
    def read(self) -> Float32Array:
        """Return the outputs and the hidden state in `cell_region`, [channels, rows, columns]."""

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
        bounds = np.array(CellRectangle.from_mask(self.read()[MARK_AGE] > 0))
        bounds[:2] += [axis.start for axis in self.cell_region]
        return CellRectangle(*(bounds * self.config.cell_size).tolist()).region

    def get_drawing(self) -> Mask:
        return self.to_pixels(self.read()[PATH] > 0)

    def create_step(self, pass_index: int, state: State, /) -> Step:
        config, values = self.config, self.read()
        cell_states = (values[MARK_AGE] > 0) * np.uint8(CellState.CLOSED)
        cell_states[(values[MARK_AGE] == 1) & (state is State.SEARCH)] = CellState.OPEN
        cell_states[values[PATH] > 0] = CellState.PATH
        cell_states[(values[CURSOR] > 0) & (state in (State.BACK, State.DRAW))] = CellState.CURSOR
        directions = np.array([NO_PARENT, *config.directions], np.uint8)
        hidden = allocate_lazy_zeros((config.channels, self.rows, self.columns), np.float32)
        hidden[:, *self.cell_region] = values[OUTPUT_CHANNELS:][: config.channels]
        moves = directions[self.to_pixels(values[MOVE].astype(np.uint8))]
        pad = self.to_pixels(cell_states)
        return Step(pass_index, state, pad, moves=moves, cell_hidden_state=hidden)

    def compute_probabilities(self) -> dict[str, Float32Array]:
        values = self.read()
        arrival = (1 + np.tanh(values[ARRIVAL] / 2)) / 2 * (values[MOVE] > 0)
        return {"arrival": self.to_pixels(arrival)}

    def to_pixels(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Return the plane `cells`, which covers `cell_region`, in the map's shape."""
        plane = allocate_lazy_zeros(self.map_shape, cells.dtype.type)
        pixels, cell_size = plane[self.marked_region], self.config.cell_size
        pixels[:] = cells.repeat(cell_size, 0).repeat(cell_size, 1)[
            : len(pixels), : pixels.shape[1]
        ]
        return plane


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
