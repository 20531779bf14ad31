"""`LatentModel.step` on a CPU, computed only where the hidden state is changing.

A cell is updated only after it or a neighbour has changed, and the map is encoded in tiles as the
wave approaches them. Time and memory therefore follow the area searched. The arithmetic is the
model's own, applied to lists of cells, so the results differ only by rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, islice, pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from wavesearch.arrays import Cell, Float32Array, Int32Array, Int64Array, allocate_lazy_zeros
from wavesearch.jit import compile_kernel
from wavesearch.networks.latent.config import (
    ARRIVAL,
    BACK,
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
from wavesearch.networks.latent.scratchpad import LatentScratchpad, create_planes, iterate_cursor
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
    """Each encoded free cell has a row in `outputs`, `hidden` and `features`.

    `slots` is the map with a border of one cell, flattened, and holds each cell's row, or else 0.
    `active` and `young` are indices into it.
    """

    def __init__(self, query: Query, config: LatentConfig) -> None:
        super().__init__(query, config)
        self.query, self.stride = query, self.columns + 2
        steps = [ROW_STEP[d] * self.stride + COLUMN_STEP[d] for d in config.directions]
        self.offsets = np.array([0, *steps])  # of a cell itself, and of its neighbours
        self.slots = allocate_lazy_zeros(((self.rows + 2) * self.stride,), np.int32)
        self._slot_grid = self.slots.reshape(-1, self.stride)[1:-1, 1:-1]
        self.outputs, self.hidden, self.features = (
            np.zeros((1, width), np.float32)
            for width in (PATH, config.channels, config.feature_count)
        )
        self._slot_count = 1
        self._encoded_tiles: set[int] = set()  # by their top × `stride` + their left
        self.cell_region = slice(self.rows, 0), slice(self.columns, 0)  # it grows with each tile
        goal_index = (self.goal[0] + 1) * self.stride + self.goal[1] + 1
        self.active = goal_index + self.offsets  # the cells of the next iteration
        self.young = np.array([goal_index])  # the cells whose MARK_AGE is still rising
        self.cursor, self.path = self.start, set[Cell]()

    def read_output(self, channel: int) -> Float32Array:
        slots = self._slot_grid[self.cell_region]
        if channel < PATH:
            return self.outputs[:, channel][slots]
        cells = np.array([*self.path] if channel == PATH else [self.cursor], int).reshape(-1, 2)
        cells -= [axis.start for axis in self.cell_region]
        plane = np.zeros(slots.shape, np.float32)
        plane[*cells[((cells >= 0) & (cells < slots.shape)).all(axis=1)].T] = 1
        return plane

    def copy_hidden_state(self) -> tuple[Float32Array, Int32Array]:
        return self.hidden[: self._slot_count].copy(), self._slot_grid[self.cell_region].copy()

    def encode_around(self, cells: Int64Array, initialize: ArrayFunction) -> None:
        """Encode each tile that a wave at `cells` can reach within a pass."""
        reach = np.array([[-1], [1]]) * self.config.iterations
        tops, lefts = (
            (indices - 1 + reach).clip(0, size - 1) // TILE_SIZE * TILE_SIZE
            for indices, size in zip(
                np.divmod(cells, self.stride), (self.rows, self.columns), strict=True
            )
        )
        origins = set(np.unique(tops[:, None] * self.stride + lefts).tolist())
        for origin in sorted(origins - self._encoded_tiles):
            top, left = divmod(origin, self.stride)
            self._encode_tile(top, left, initialize)
        self._encoded_tiles |= origins

    def follow_moves(self) -> None:
        """The model's BACK pass."""

        def get_direction(cell: Cell) -> int:
            return int(self.directions[int(self.outputs[self._slot_grid[cell], MOVE])])

        cursor_cells = iterate_cursor(get_direction, self.cursor, self.goal, self._slot_grid.shape)
        visited = list(islice(cursor_cells, 1 + MOVES_PER_PASS))
        self.cursor = visited[-1]
        self.path.update(visited)

    def widen_path(self) -> None:
        """The model's DRAW pass."""
        if self.config.cell_size > 1:
            steps = list(product((-1, 0, 1), repeat=2))
            self.path = {(y + down, x + right) for y, x in self.path for down, right in steps}

    def compute_predicates(self) -> list[bool]:
        arrival, mark_age = self.outputs[self._slot_grid[self.start], [ARRIVAL, MARK_AGE]]
        is_settled = mark_age >= SETTLED_AGE and arrival > MARK_THRESHOLD
        return [is_settled, mark_age > 0, len(self.young) > 0, self.cursor == self.goal]

    def _encode_tile(self, top: int, left: int, initialize: ArrayFunction) -> None:
        tile = np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
        radius = self.config.encoder_radius
        rows, columns = (slice(max(x.start - radius, 0), x.stop + radius) for x in tile)
        planes = create_planes(self.query, self.config.cell_size, (rows, columns))
        *parts, (free,) = initialize(planes[None])
        inner = np.s_[top - rows.start :, left - columns.start :]
        is_free = free[inner][:TILE_SIZE, :TILE_SIZE] > 0
        indices = np.arange(free.size).reshape(free.shape)[inner][:TILE_SIZE, :TILE_SIZE][is_free]
        first = self._allocate_slots(len(indices))
        for part, table in zip(parts, (self.outputs, self.hidden, self.features), strict=True):
            target = table[first : self._slot_count]
            part.reshape(free.size, -1).take(indices, axis=0, out=target, mode="clip")
        self._slot_grid[tile][is_free] = np.arange(first, self._slot_count)
        rows, columns = (
            slice(min(old.start, new.start), max(old.stop, new.stop))
            for old, new in zip(self.cell_region, tile, strict=True)
        )
        self.cell_region = rows, columns

    def _allocate_slots(self, count: int) -> int:
        """Append `count` rows to the three tables, and return the index of the first."""
        first, self._slot_count = self._slot_count, self._slot_count + count
        if self._slot_count > len(self.hidden):
            capacity = min(4 * self._slot_count, self.rows * self.columns + 1)

            def grow(table: Float32Array) -> Float32Array:
                grown = allocate_lazy_zeros((capacity, table.shape[1]), np.float32)
                grown[:first] = table[:first]
                return grown

            tables = self.outputs, self.hidden, self.features
            self.outputs, self.hidden, self.features = map(grow, tables)
        return first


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
            slots = scratchpad.slots[cells]
            hidden, old_age = scratchpad.hidden.take(slots, 0), scratchpad.outputs[slots, MARK_AGE]
            outputs = (
                self._read_outputs(hidden, old_age[:, None])[0]
                if len(cells)
                else scratchpad.outputs[:0]
            )
            scratchpad.outputs[slots] = outputs
            age = outputs[:, MARK_AGE]
            scratchpad.young = cells[(age > 0) & (age < SETTLED_AGE)]
            scratchpad.record_progress(bool((age > old_age).any()))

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
                    row = max(start - first, 0)
                    _gather(x.hidden, x.features, x.slots, cells, x.offsets, row, *inputs)
            hidden[first : first + _MAX_CALL_CELLS] = self._update(*inputs)[0]
        for x, (first, stop) in zip(scratchpads, pairwise(bounds), strict=True):
            active = np.empty(len(x.active) * len(x.offsets), np.int64)
            count = _store_changes(
                x.hidden, x.slots, x.active, x.offsets, hidden[first:stop], active
            )
            x.active = active[:count]

    def _allocate_inputs(self, cell_count: int) -> list[Float32Array]:
        """Return empty arguments for `RecurrentCell.update`."""
        config = self.config
        neighbourhood = (1 + config.connectivity) * config.channels
        widths = config.channels, neighbourhood, config.hidden, config.hidden
        return [np.empty((cell_count, width), np.float32) for width in widths]


def _initialize_rows(model: LatentModel, planes: Tensor) -> tuple[Tensor, ...]:
    """Return the first outputs, hidden state and features, channels last, and the free cells."""
    import torch

    values, count = model.initialize(planes).movedim(1, -1), model.config.feature_count
    features = torch.cat(model.cell.split(values[..., -count:]), dim=-1)
    hidden, free = values[..., OUTPUT_CHANNELS:-count], model.downsample(planes)[0][:, 0]
    return values[..., :PATH], hidden, features, free


@compile_kernel
def _gather(
    hidden_table: Float32Array,
    features: Float32Array,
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
    # Slices would count references, and signed indices would prevent vector instructions.
    channels, width = np.uint64(hidden.shape[1]), np.uint64(gate.shape[1])
    for index in range(len(cells)):
        row, slot = np.uint64(first_row + index), np.uint64(slots[cells[index]])
        for column in range(channels):
            hidden[row, column] = hidden_table[slot, column]
        for column in range(width):
            gate[row, column] = features[slot, column]
            value[row, column] = features[slot, width + column]
        for k in range(len(offsets)):
            link = features[slot, 2 * gate.shape[1] + k - 1] if k else np.float32(1)
            other, first = np.uint64(slots[cells[index] + offsets[k]]), np.uint64(k) * channels
            for column in range(channels):
                neighbourhood[row, first + column] = link * hidden_table[other, column]


@compile_kernel
def _store_changes(
    hidden_table: Float32Array,
    slots: Int32Array,
    cells: Int64Array,
    offsets: Int64Array,
    hidden: Float32Array,
    active: Int64Array,
) -> int:
    """Store the rows of `hidden` that differ by more than MIN_CHANGE.

    Write those cells and their neighbours to `active`, and return how many they are.
    """
    count = 0
    for index in range(len(cells)):
        cell = cells[index]
        slot, has_changed = np.uint64(abs(slots[cell])), False
        for channel in range(hidden.shape[1]):
            has_changed |= abs(hidden[index, channel] - hidden_table[slot, channel]) > MIN_CHANGE
        if has_changed:
            for channel in range(hidden.shape[1]):
                hidden_table[slot, channel] = hidden[index, channel]
            for offset in offsets:
                if slots[cell + offset] > 0:  # a negative slot flags a cell that is already listed
                    slots[cell + offset] *= -1
                    active[count], count = cell + offset, count + 1
    for index in range(count):
        slots[active[index]] *= -1
    return count
