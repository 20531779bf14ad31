"""`LatentModel.step` on a CPU, computed only where the hidden state is changing.

A cell is updated only after it or a neighbour has changed, and the map is encoded in tiles as the
wave approaches them. Time and memory therefore follow the area searched. The arithmetic is the
model's own, applied to lists of cells, so the results differ only by rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from wavesearch.arrays import Float32Array, Int32Array, Int64Array, Mask, allocate_lazy_zeros
from wavesearch.jit import compile_inline, compile_kernel
from wavesearch.networks.latent.config import (
    ARRIVAL,
    BACK,
    CURSOR,
    DRAW,
    MARK_AGE,
    MARK_THRESHOLD,
    MIN_CHANGE,
    MOVE,
    MOVES_PER_PASS,
    OUTPUT_CHANNELS,
    PATH,
    PREDICATE_COUNT,
    SEARCH,
    SETTLED_AGE,
    LatentConfig,
)
from wavesearch.networks.latent.scratchpad import LatentScratchpad, create_planes
from wavesearch.networks.runtime import ArrayFunction
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP
from wavesearch.search.query import Query

if TYPE_CHECKING:
    from torch import Tensor

    from wavesearch.networks.latent.model import LatentModel

TILE_SIZE = 64  # in cells; at least twice the iterations of a pass
_MAX_CALL_CELLS = 384  # so that a call's activations stay in the processor's cache

type FunctionLoader = Callable[..., ArrayFunction]  # `ModelLoader.load_function`


class SparseScratchpad(LatentScratchpad):
    """Each encoded free cell has a row of `values`, with the model's scratchpad channels.

    A cell is an index into the map with a border of one cell. `slots` holds its row, or else 0.
    """

    def __init__(self, query: Query, config: LatentConfig) -> None:
        super().__init__(query, config)
        self.query, self.stride = query, self.columns + 2
        self.start, self.goal = (
            (row // config.cell_size + 1) * self.stride + column // config.cell_size + 1
            for row, column in (query.start, query.goal)
        )
        steps = [ROW_STEP[d] * self.stride + COLUMN_STEP[d] for d in config.directions]
        self.offsets = np.array([0, *steps])  # indexed by MOVE
        self.slots = allocate_lazy_zeros(((self.rows + 2) * self.stride,), np.int32)
        self.values = np.zeros(
            (1, OUTPUT_CHANNELS + config.channels + config.feature_count), np.float32
        )
        self.slot_count = 1
        self.encoded_tiles: set[tuple[int, int]] = set()
        self.active = self.goal + self.offsets  # the cells of the next iteration
        self.young = np.array([self.goal])  # the cells whose MARK_AGE is still rising
        self.cursor, self.path = self.start, set[int]()

    def read(self) -> Float32Array:
        slots = self.slots.reshape(-1, self.stride)[1:-1, 1:-1][self.cell_region]
        planes = self.values[:, : OUTPUT_CHANNELS + self.config.channels][slots].transpose(2, 0, 1)
        origin = [axis.start + 1 for axis in self.cell_region]
        for channel, cells in (PATH, self.path), (CURSOR, [self.cursor]):
            indices = np.transpose(np.divmod(np.fromiter(cells, int), self.stride)) - origin
            planes[channel, *indices[((indices >= 0) & (indices < slots.shape)).all(axis=1)].T] = 1
        return planes

    def encode_around(self, cells: Int64Array, initialize: ArrayFunction) -> None:
        """Encode each tile that a wave at `cells` can reach within a pass."""
        reach, radius = np.array([[-1], [1]]) * self.config.iterations, self.config.encoder_radius
        tile_rows, tile_columns = (
            (indices - 1 + reach).clip(0, size - 1) // TILE_SIZE * TILE_SIZE
            for indices, size in zip(
                np.divmod(cells, self.stride), (self.rows, self.columns), strict=True
            )
        )
        origins = np.unique(tile_rows[:, None] * self.stride + tile_columns).tolist()
        for top, left in sorted({divmod(x, self.stride) for x in origins} - self.encoded_tiles):
            self.encoded_tiles.add((top, left))
            tile = np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
            rows, columns = (slice(max(x.start - radius, 0), x.stop + radius) for x in tile)
            planes = create_planes(self.query, self.config.cell_size, (rows, columns))
            values, free = (
                x[0, top - rows.start :, left - columns.start :][:TILE_SIZE, :TILE_SIZE]
                for x in initialize(planes[None])
            )
            self._append_rows(values, free > 0, tile)
            corners = np.array(list(self.encoded_tiles))
            rows, columns = map(
                slice, corners.min(0).tolist(), (corners.max(0) + TILE_SIZE).tolist()
            )
            self.cell_region = rows, columns

    def follow_moves(self) -> None:
        """The model's BACK pass."""
        for _ in range(MOVES_PER_PASS):
            self.path.add(self.cursor)
            move = int(self.values[self.slots[self.cursor], MOVE]) * (self.cursor != self.goal)
            row, column = divmod(target := self.cursor + int(self.offsets[move]), self.stride)
            if 0 < row <= self.rows and 0 < column <= self.columns:
                self.cursor = target
        self.path.add(self.cursor)

    def widen_path(self) -> None:
        """The model's DRAW pass."""
        if self.config.cell_size > 1:
            steps = [down * self.stride + right for down, right in product((-1, 0, 1), repeat=2)]
            self.path = {cell + step for cell in self.path for step in steps}

    def compute_predicates(self) -> list[bool]:
        arrival, mark_age = self.values[self.slots[self.start], [ARRIVAL, MARK_AGE]]
        is_settled = mark_age >= SETTLED_AGE and arrival > MARK_THRESHOLD
        return [is_settled, mark_age > 0, len(self.young) > 0, self.cursor == self.goal]

    def _append_rows(self, values: Float32Array, is_free: Mask, tile: Any) -> None:
        first, self.slot_count = self.slot_count, self.slot_count + int(is_free.sum())
        if self.slot_count > len(self.values):
            grown = allocate_lazy_zeros((2 * self.slot_count, self.values.shape[1]), np.float32)
            grown[:first], self.values = self.values[:first], grown
        self.values[first : self.slot_count] = values[is_free]
        self.values[first : self.slot_count, CURSOR] = 0
        slots = self.slots.reshape(-1, self.stride)[1:-1, 1:-1]
        slots[tile][is_free] = np.arange(first, self.slot_count)


class CpuBackend:
    """Runs the passes of several routes, whose changing cells share each call."""

    def __init__(self, load_function: FunctionLoader, config: LatentConfig) -> None:
        def load(name: str, function: Callable[..., Any], *examples: Any, **options: Any) -> Any:
            def select(model: Any) -> Callable[..., Any]:
                return lambda *inputs: function(model, *inputs)

            return load_function(name, select, *examples, thread_count=1, **options)

        self.config = config
        planes = np.zeros((1, 3, 16, 24), np.bool_)
        self._initialize = load("initialize", _initialize_rows, planes, dynamic_axes=(2, 3))
        inputs = hidden, *_ = [np.zeros_like(buffer) for buffer in self._allocate_inputs(2)]
        self._update = load("update", lambda model, *x: model.cell.update(*x), *inputs)
        self._read_outputs = load(
            "outputs", lambda model, *x: model.read_outputs(*x), hidden, hidden[:, :1].copy()
        )
        self._predict_state = load(
            "state",
            lambda model, *x: model.predict_state(*x),
            np.zeros(2, np.int64),
            np.zeros((2, PREDICATE_COUNT), np.bool_),
        )

    def create_scratchpad(self, query: Query) -> SparseScratchpad:
        scratchpad = SparseScratchpad(query, self.config)
        scratchpad.encode_around(scratchpad.young, self._initialize)
        scratchpad.active = scratchpad.active[scratchpad.slots[scratchpad.active] > 0]
        return scratchpad

    def step(self, scratchpads: Sequence[SparseScratchpad], states: Int64Array) -> Float32Array:
        """Write one pass to `scratchpads`, and return the state logits."""
        if searching := [
            x for x, state in zip(scratchpads, states, strict=True) if state == SEARCH
        ]:
            self._search(searching)
        for scratchpad, state in zip(scratchpads, states, strict=True):
            path_size = len(scratchpad.path)
            if state == BACK:
                scratchpad.follow_moves()
                scratchpad.record_progress(len(scratchpad.path) > path_size)
            elif state == DRAW:
                scratchpad.widen_path()
                scratchpad.record_progress(len(scratchpad.path) > path_size)
        predicates = np.array([scratchpad.compute_predicates() for scratchpad in scratchpads])
        return self._predict_state(states, predicates)[0]  # type: ignore[no-any-return]

    def _search(self, scratchpads: Sequence[SparseScratchpad]) -> None:
        channels = self.config.channels
        touched = [[scratchpad.young] for scratchpad in scratchpads]
        for scratchpad in scratchpads:
            scratchpad.encode_around(scratchpad.active, self._initialize)
        for _ in range(self.config.iterations):
            for cell_lists, scratchpad in zip(touched, scratchpads, strict=True):
                cell_lists.append(scratchpad.active)
            self._iterate([scratchpad for scratchpad in scratchpads if len(scratchpad.active)])
        for scratchpad, cell_lists in zip(scratchpads, touched, strict=True):
            scratchpad.token_count += sum(map(len, cell_lists[1:]))
            cells = np.sort(np.concatenate(cell_lists))
            cells = cells[np.diff(cells, prepend=-1) > 0]
            values, slots = scratchpad.values, scratchpad.slots[cells]
            hidden = values[slots, OUTPUT_CHANNELS : OUTPUT_CHANNELS + channels]
            old_age = values[slots, MARK_AGE, None]
            outputs = self._read_outputs(hidden, old_age)[0] if len(cells) else hidden[:, :PATH]
            values[slots, :PATH] = outputs
            age = outputs[:, MARK_AGE]
            scratchpad.young = cells[(age > 0) & (age < SETTLED_AGE)]
            scratchpad.record_progress(bool((age > old_age[:, 0]).any()))

    def _iterate(self, scratchpads: Sequence[SparseScratchpad]) -> None:
        """Run one iteration on the active cells of `scratchpads`."""
        bounds = list(accumulate((len(scratchpad.active) for scratchpad in scratchpads), initial=0))
        hidden = np.empty((bounds[-1], self.config.channels), np.float32)
        buffers = self._allocate_inputs(min(len(hidden), _MAX_CALL_CELLS))
        for first in range(0, len(hidden), _MAX_CALL_CELLS):
            inputs = [buffer[: len(hidden) - first] for buffer in buffers]
            for x, start in zip(scratchpads, bounds, strict=False):
                cells = x.active[max(first - start, 0) : max(first + _MAX_CALL_CELLS - start, 0)]
                if len(cells):
                    _gather(x.values, x.slots, cells, x.offsets, max(start - first, 0), *inputs)
            hidden[first : first + _MAX_CALL_CELLS] = self._update(*inputs)[0]
        for x, (first, stop) in zip(scratchpads, pairwise(bounds), strict=True):
            rows = hidden[first:stop]
            x.active = _store_changes(x.values, x.slots, x.active, x.offsets, rows, MIN_CHANGE)

    def _allocate_inputs(self, cell_count: int) -> list[Float32Array]:
        """Return empty arguments for `RecurrentCell.update`."""
        config = self.config
        neighbourhood = (1 + config.connectivity) * config.channels
        widths = config.channels, neighbourhood, config.hidden, config.hidden
        return [np.empty((cell_count, width), np.float32) for width in widths]


def _initialize_rows(model: LatentModel, planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first scratchpad with channels last and its links computed, and the free cells."""
    import torch

    values, count = model.initialize(planes).movedim(1, -1), model.config.feature_count
    parts = [values[..., :-count], *model.cell.split(values[..., -count:])]
    return torch.cat(parts, dim=-1), model.downsample(planes)[0][:, 0]


@compile_kernel
def _gather(
    values: Float32Array,
    slots: Int32Array,
    cells: Int64Array,
    offsets: Int64Array,
    first_row: int,
    hidden: Float32Array,
    neighbourhood: Float32Array,
    gate: Float32Array,
    value: Float32Array,
) -> None:
    """Write the arguments of `RecurrentCell.update` for `cells`, from `first_row` on."""
    channels, width, one = hidden.shape[1], gate.shape[1], np.float32(1)
    gate_channel = OUTPUT_CHANNELS + channels
    for index in range(len(cells)):
        row, slot = first_row + index, slots[cells[index]]
        _copy_scaled(values, slot, OUTPUT_CHANNELS, one, hidden, row, 0, channels)
        _copy_scaled(values, slot, gate_channel, one, gate, row, 0, width)
        _copy_scaled(values, slot, gate_channel + width, one, value, row, 0, width)
        for k in range(len(offsets)):
            link = values[slot, gate_channel + 2 * width + k - 1] if k else one
            other = slots[cells[index] + offsets[k]]
            _copy_scaled(
                values, other, OUTPUT_CHANNELS, link, neighbourhood, row, k * channels, channels
            )


@compile_inline
def _copy_scaled(
    source: Float32Array,
    row: int,
    column: int,
    scale: np.float32,
    target: Float32Array,
    target_row: int,
    target_column: int,
    count: int,
) -> None:
    """Slices would count references, and signed indices would prevent vector instructions."""
    for index in range(count):
        element = source[row, np.uint64(column + index)]
        target[target_row, np.uint64(target_column + index)] = scale * element


@compile_kernel
def _store_changes(
    values: Float32Array,
    slots: Int32Array,
    cells: Int64Array,
    offsets: Int64Array,
    hidden: Float32Array,
    min_change: float,
) -> Int64Array:
    """Store the changes that exceed `min_change`, and return those cells with their neighbours."""
    active, count, one = np.empty(len(cells) * len(offsets), np.int64), 0, np.float32(1)
    for index, cell in enumerate(cells):
        slot, has_changed = abs(slots[cell]), False
        for channel in range(hidden.shape[1]):
            stored = values[slot, np.uint64(OUTPUT_CHANNELS + channel)]
            has_changed |= abs(hidden[index, channel] - stored) > min_change
        if has_changed:
            _copy_scaled(hidden, index, 0, one, values, slot, OUTPUT_CHANNELS, hidden.shape[1])
            for offset in offsets:
                if slots[cell + offset] > 0:  # a negative slot flags a cell that is already listed
                    slots[cell + offset] *= -1
                    active[count], count = cell + offset, count + 1
    for cell in active[:count]:
        slots[cell] *= -1
    return active[:count].copy()
