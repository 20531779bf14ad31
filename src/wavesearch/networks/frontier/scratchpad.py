"""The frontier network's scratchpad, and the token batch of several scratchpads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from wavesearch.arrays import (
    Float32Array,
    Int64Array,
    Mask,
    Region,
    allocate_lazy_zeros,
    copy_region,
)
from wavesearch.networks.frontier import tokens
from wavesearch.networks.frontier.layout import (
    CELL_STATE_COUNT,
    CELLS,
    DRAW,
    EMPTY,
    FEATURES,
    OPEN,
    SEARCH,
    FrontierSize,
)
from wavesearch.search.dijkstra import FORBIDDEN_MOVES
from wavesearch.search.query import Query
from wavesearch.search.rollout import PassOutputs
from wavesearch.search.route import CellState, State, Step

STALL_PASSES = 10  # consecutive passes without a changed cell state that end a rollout


class FrontierScratchpad:
    """Per cell: a cell state, a parent direction, and an open cell's remaining budget."""

    def __init__(self, query: Query, size: FrontierSize) -> None:
        """Open the start cell of `query`, for a network of `size`."""
        grid_map, start, goal = query
        self.blocked, self.price, self.size = grid_map.blocked, grid_map.price, size
        self.connectivity = grid_map.connectivity
        self.start, self.goal = (int(start[0]), int(start[1])), (int(goal[0]), int(goal[1]))
        self.cell_state = allocate_lazy_zeros(grid_map.shape, np.uint8)
        self.parent = allocate_lazy_zeros(grid_map.shape, np.uint8)
        self.remaining_budget = allocate_lazy_zeros(grid_map.shape, np.float32)
        self.cell_state[self.start] = OPEN
        self.max_passes = 3 * grid_map.free_cell_count + 20
        self.token_count = 0
        self.pass_outputs: PassOutputs | None = None
        patches = np.array([start, goal], np.int64) // 2
        self.active_patches: Int64Array = patches
        self._patch_bounds = np.concatenate([patches.min(axis=0), patches.max(axis=0)])
        padded_patch_shape = tuple((size + 1) // 2 + 2 for size in grid_map.shape)
        self._token_ids = allocate_lazy_zeros(padded_patch_shape, np.int64)
        self._first_passes = allocate_lazy_zeros(padded_patch_shape, np.int32)  # of being active
        self._unchanged_pass_count = self._search_pass_count = 0

    @property
    def is_stalled(self) -> bool:
        return self._unchanged_pass_count >= STALL_PASSES

    @property
    def marked_region(self) -> Region:
        top, left, bottom, right = (2 * self._patch_bounds).tolist()
        return np.s_[top : bottom + 2, left : right + 2]

    def recompute_active_patches(self) -> None:
        """Scan the whole map for marks. Call this after assigning to `cell_state` directly."""
        last_patch = [(size - 1) // 2 for size in self.cell_state.shape]
        self._patch_bounds = np.array([0, 0, *last_patch], np.int64)
        self.active_patches = self._select_marked_patches()

    def select_active_patches(self, state: int) -> int:
        """Set `active_patches` for a pass in `state`, and return their count."""
        if state == DRAW:
            self.active_patches = self._select_marked_patches()
        else:
            self._search_pass_count += state == SEARCH
            self.active_patches = tokens.select_front_patches(
                self.blocked,
                self.cell_state,
                self.remaining_budget,
                self.goal,
                state,
                self.size.reach,
                self.size.region == "budget",
                self.active_patches,
                self._token_ids,
                self.token_count + 1,
                self._first_passes,
                self._search_pass_count,
            )
        self.token_count += len(self.active_patches)
        return len(self.active_patches)

    def _select_marked_patches(self) -> Int64Array:
        return tokens.select_marked_patches(self.cell_state, self._patch_bounds, self.goal)

    def fill_features(
        self, state: int, patches: Int64Array, features: Float32Array, offset: int
    ) -> None:
        """Encode `patches` in `state` into the zeroed `features`, from token `offset`."""
        tokens.fill_features(
            self.blocked,
            self.price,
            FORBIDDEN_MOVES[self.connectivity],
            self.cell_state,
            self.parent,
            self.remaining_budget,
            self.start,
            self.goal,
            state,
            self.size.sees_orphans,
            patches,
            features,
            offset,
        )

    def fill_neighbours(self, neighbours: Int64Array, offset: int) -> None:
        """Write the active patches' neighbour indices to `neighbours`, from token `offset`."""
        first_id = self.token_count + 1 - len(self.active_patches)
        tokens.fill_neighbours(self.active_patches, self._token_ids, first_id, neighbours, offset)

    def write_outputs(self, patches: Int64Array, outputs: Float32Array, offset: int) -> bool:
        """Write `outputs` from token `offset` to `patches`; return whether a cell state changed."""
        if self.pass_outputs:
            logits = outputs[offset * CELLS : (offset + len(patches)) * CELLS, :CELL_STATE_COUNT]
            self._store_probabilities(self.pass_outputs.probabilities, patches, logits)
        return tokens.write_outputs(
            self.cell_state,
            self.parent,
            self.remaining_budget,
            self._patch_bounds,
            patches,
            outputs,
            offset,
        )

    def _store_probabilities(
        self, planes: dict[str, Float32Array], patches: Int64Array, logits: Float32Array
    ) -> None:
        """Write each cell state's probability to its plane, which is NaN on inactive patches."""
        from scipy.special import softmax  # slow to import

        cells, shape = list_cells(patches), self.cell_state.shape
        is_inside = (cells < shape).all(axis=1)
        for state, values in zip(CellState, softmax(logits[is_inside], axis=1).T, strict=False):
            if (name := state.name.lower()) not in planes:
                planes[name] = np.full(shape, np.nan, np.float32)
            planes[name][*cells[is_inside].T] = values

    def end_pass(self, has_changed: bool) -> None:
        self._unchanged_pass_count = 0 if has_changed else self._unchanged_pass_count + 1

    def find_competing_region(self) -> Region:
        """Return the bounds of the cells that the wave reached early enough for a cheaper route."""
        top, left, bottom, right = tokens.find_competing_bounds(
            self._first_passes,
            self._patch_bounds,
            self.goal,
            self._search_pass_count,
            self.size.reach,
        )
        return np.s_[2 * top : 2 * bottom + 2, 2 * left : 2 * right + 2]

    def get_drawing(self) -> Mask:
        """Return the mask of non-empty cells."""
        drawing = allocate_lazy_zeros(self.cell_state.shape, np.bool_)
        drawing[self.marked_region] = self.cell_state[self.marked_region] != EMPTY
        return drawing

    def create_step(self, number: int, state: State) -> Step:
        """Return a copy of the scratchpad after pass `number`, which predicted `state`."""
        cell_states = copy_region(self.cell_state, self.marked_region)
        parents = copy_region(self.parent, self.marked_region)
        return Step(number, state, cell_states, parents, 2 * self.active_patches)


def list_cells(patches: Int64Array) -> Int64Array:
    """Return the cells (n × CELLS, 2) of `patches`; some are off the map at an odd edge."""
    return np.reshape(2 * patches[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)], (-1, 2))


class TokenBatch(NamedTuple):
    """The tokens of several scratchpads. Token 0 is zero, and represents inactive neighbours."""

    features: Float32Array  # [tokens, CELLS, FEATURES]
    neighbours: Int64Array  # [tokens, 8]
    offsets: list[int]  # each scratchpad's first token, then the total token count


def create_token_batch(scratchpads: Sequence[FrontierScratchpad], state: int) -> TokenBatch:
    """Select each scratchpad's active patches for `state`, and return them as one batch."""
    counts = [scratchpad.select_active_patches(state) for scratchpad in scratchpads]
    offsets = list(accumulate(counts, initial=1))
    features = np.zeros((offsets[-1], CELLS, FEATURES), np.float32)
    neighbours = np.zeros((offsets[-1], 8), np.int64)
    for scratchpad, offset in zip(scratchpads, offsets, strict=False):
        scratchpad.fill_features(state, scratchpad.active_patches, features, offset)
        scratchpad.fill_neighbours(neighbours, offset)
    return TokenBatch(features, neighbours, offsets)
