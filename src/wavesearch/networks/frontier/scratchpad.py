"""The frontier network's scratchpad, and the token batch of several scratchpads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from wavesearch.arrays import (
    Float32Array,
    Int64Array,
    Mask,
    Region,
    allocate_lazy_zeros,
    copy_region,
)
from wavesearch.networks.frontier import front, selection, tokens
from wavesearch.networks.frontier.front import Front
from wavesearch.networks.frontier.layout import (
    CELL_STATE_COUNT,
    CELLS,
    DRAW,
    EMPTY,
    FEATURES,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.wave import Planes, Wave, create_wave
from wavesearch.search.query import Query
from wavesearch.search.rollout import PassOutputs
from wavesearch.search.route import CellState, State, Step

STALL_PASSES = 10  # consecutive passes without a changed cell state that end a rollout
_NO_FRONT = Front(np.empty((0, 2), np.int64), np.empty((0, CELLS)), np.empty(0))


class FrontierScratchpad:
    """Per cell: a cell state, a parent direction, and an open cell's remaining budget."""

    def __init__(self, planes: Planes, wave: Wave, max_passes: int = 0) -> None:
        """Read and write `planes` in place. If they have marks, `recompute_active_patches`."""
        self.planes, self.wave, self.max_passes = planes, wave, max_passes
        self.search_fields = tuple(planes), tuple(wave)
        self.cell_state, self.parent = planes.cell_state, planes.parent
        self.token_count = self._unchanged_pass_count = 0
        self.pass_outputs: PassOutputs | None = None
        rows, columns = zip(wave.start, wave.goal, strict=True)
        self._patch_bounds = np.array([min(rows), min(columns), max(rows), max(columns)]) // 2
        self.active_patches: Int64Array = np.array([wave.start]) // 2
        self._front: Front | None = None  # of a directed wave
        self._first_id = 1  # the token id of the first active patch
        self._total_budget = 0.0  # that the wave has been given
        padded_patch_shape = tuple((size + 1) // 2 + 2 for size in planes.blocked.shape)
        self._token_ids = allocate_lazy_zeros(padded_patch_shape, np.int64)
        # The total budget when a patch was first active in SEARCH, or 0.
        self._first_costs = allocate_lazy_zeros(padded_patch_shape, np.float32)

    @classmethod
    def from_query(
        cls, query: Query, size: FrontierSize, goal_weight: float = 0, price_weight: float = 0
    ) -> Self:
        """Open the start cell of `query`, for a network of `size`. See Wave for the weights."""
        grid_map = query.grid_map
        start, goal = ((int(row), int(column)) for row, column in (query.start, query.goal))
        wave = create_wave(
            size, start, goal, goal, goal_weight, price_weight, grid_map.connectivity
        )
        scratchpad = cls(Planes.from_query(query), wave, 3 * grid_map.free_cell_count + 20)
        scratchpad._update_front()
        scratchpad.add_budget()
        return scratchpad

    @property
    def is_stalled(self) -> bool:
        return self._unchanged_pass_count >= STALL_PASSES

    @property
    def marked_region(self) -> Region:
        top, left, bottom, right = (2 * self._patch_bounds).tolist()
        return np.s_[top : bottom + 2, left : right + 2]

    def recompute_active_patches(self) -> None:
        """Scan the whole map for marks. Call this after assigning to `cell_state` directly."""
        height, width = self.cell_state.shape
        self._patch_bounds = np.array([0, 0, (height - 1) // 2, (width - 1) // 2])
        self.active_patches = self._select_marked_patches()
        self._front = None
        self._update_front()

    def select_active_patches(self, state: int) -> int:
        """Set `active_patches` for a pass in `state`, and return their count."""
        self._first_id = self.token_count + 1
        if state == DRAW:
            self.active_patches = self._select_marked_patches()
        else:
            waiting = self._front if state == SEARCH else None
            origins = self.active_patches if waiting is None else waiting.patches
            self.active_patches = selection.select_patches(
                self.search_fields, state, origins, waiting, self._token_ids, self._first_id
            )
        if state == SEARCH:
            selection.record_first_costs(self._first_costs, self.active_patches, self._total_budget)
        self.token_count += len(self.active_patches)
        return len(self.active_patches)

    def _select_marked_patches(self) -> Int64Array:
        return selection.select_marked_patches(self.cell_state, self._patch_bounds, self.wave.goal)

    def _update_front(self) -> None:
        if self.wave.accumulates_budget:
            written = self.active_patches, self._token_ids, self._first_id
            previous = _NO_FRONT if self._front is None else self._front
            self._front = Front(*front.update_front(self.planes, self.wave, previous, *written))

    def add_budget(self) -> None:
        """Give the open cells the next pass's budget, unless the network itself adds it."""
        self._total_budget += (
            self.wave.reach
            if self._front is None
            else front.add_budget(self.planes.remaining_budget, self.wave, self._front)
        )

    def fill_tokens(self, state: int, batch: TokenBatch, offset: int) -> None:
        """Write the active patches to the zeroed `batch`, from token `offset`."""
        planes, wave, patches = self.planes, self.wave, self.active_patches
        features, neighbours = batch.features[offset:], batch.neighbours[offset:]
        tokens.fill_neighbours(patches, self._token_ids, self._first_id, neighbours, offset)
        tokens.fill_features(self.search_fields, state, patches, features)
        if state == SEARCH and wave.accumulates_budget:
            front.fill_directed_features(planes, wave, patches, neighbours, features)

    def write_outputs(self, patches: Int64Array, outputs: Float32Array, offset: int) -> bool:
        """Write `outputs` from token `offset` to `patches`; return whether a cell state changed."""
        outputs = outputs[offset * CELLS : (offset + len(patches)) * CELLS]
        if self.pass_outputs:
            logits = outputs[:, :CELL_STATE_COUNT]
            self._store_probabilities(self.pass_outputs.probabilities, patches, logits)
        return tokens.write_outputs(*self.planes[2:], self._patch_bounds, patches, outputs)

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

    def end_pass(self, state: int, has_changed: bool) -> None:
        """Prepare the next pass, once the outputs of a pass in `state` are written."""
        self._unchanged_pass_count = 0 if has_changed else self._unchanged_pass_count + 1
        if state == SEARCH:
            self._update_front()
            self.add_budget()

    def find_competing_region(self) -> Region:
        """Return the bounds of the cells that the wave reached early enough for a cheaper route."""
        top, left, bottom, right = selection.find_competing_bounds(
            self.wave, self._first_costs, self._patch_bounds, self._total_budget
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
    batch = TokenBatch(features, np.zeros((offsets[-1], 8), np.int64), offsets)
    for scratchpad, offset in zip(scratchpads, offsets, strict=False):
        scratchpad.fill_tokens(state, batch, offset)
    return batch
