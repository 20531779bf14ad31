"""The dense network's fast path on a CPU. It is tested against the definition in model.py.

It keeps a map's patch list between passes, and runs only the trunk's stale tokens, through ONNX
Runtime where that is installed. This module does not import torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.jit import compile_helper, compile_kernel
from wavesearch.networks.backends import Backend, StepResults
from wavesearch.networks.dense.config import (
    CELLS,
    CHANNELS,
    CURSOR,
    DEPTH,
    EMPTY,
    FEATURES,
    HEADS,
    MAX_DEPTH,
    OBSTACLE_MEAN,
    OUTPUTS,
    PATCH_SIZE,
    PATH,
    PIXEL_FEATURES,
    PREVIOUS,
    SEARCH,
    DenseConfig,
    encode_cell,
)
from wavesearch.networks.dense.incremental import IncrementalTrunk
from wavesearch.networks.loading import ModelLoader
from wavesearch.networks.runtime import ArrayFunction
from wavesearch.search.cells import downsample_mask
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP

OUTSIDE, SOLID = range(2)  # the first tokens of a patch list, which many patches share
_encode_cell = compile_helper(encode_cell)


class PatchList:
    """The tokens and neighbours of `patches.run_on_list`, for the obstacle plane `blocked`."""

    def __init__(self, blocked: Mask) -> None:
        padding = [(0, -size % PATCH_SIZE) for size in blocked.shape]
        blocked = np.pad(blocked, padding, constant_values=True)
        is_free = downsample_mask(~blocked)
        self.blocked_cells = (~is_free).astype(np.float32)
        is_listed = downsample_mask(is_free)
        self.indices = SOLID + is_listed * is_listed.cumsum().reshape(is_listed.shape)
        windows = sliding_window_view(np.pad(self.indices, 1, constant_values=OUTSIDE), (3, 3))
        neighbours = windows[is_listed][:, np.add(ROW_STEP, 1), np.add(COLUMN_STEP, 1)]
        neighbours = np.vstack([[OUTSIDE] * HEADS, [SOLID] * HEADS, neighbours])
        self.neighbours = np.ascontiguousarray(neighbours)  # or every `take` would copy it whole

        # Each cell's slot is its token × CELLS + its index in the patch.
        self.slots = CELLS * self.indices.repeat(2, 0).repeat(2, 1)
        self.slots += np.tile([[0, 1], [2, 3]], self.indices.shape)
        self.features = np.zeros((len(self.neighbours) * CELLS, FEATURES), np.float32)  # by slot
        self.tokens = self.features.reshape(-1, CELLS * FEATURES)
        pixels = sliding_window_view(np.pad(blocked, 1, "edge"), (4, 4))[::2, ::2]
        values = pixels.reshape(*is_free.shape, -1) - np.float32(OBSTACLE_MEAN)
        self.features[self.slots, :PIXEL_FEATURES] = values
        self.features[CELLS * SOLID : CELLS * (SOLID + 1), :PIXEL_FEATURES] = 1 - OBSTACLE_MEAN
        self.trunk: IncrementalTrunk | None = None  # holds the previous pass's activations

    def get_trunk_inputs(self) -> tuple[NDArray[Any], ...]:
        return self.tokens, self.neighbours, self.indices[None, None]

    def encode(self, scratchpad: Float32Array, is_backtracing: bool) -> Mask:
        """Write `scratchpad` into the tokens, and return the mask of those that changed."""
        is_changed = np.full(len(self.tokens), self.features[0, -1] != is_backtracing)
        if is_changed[0]:
            self.features[:, -1] = is_backtracing
        _encode_cells(
            self.features, self.slots.ravel(), scratchpad.reshape(CHANNELS, -1), is_changed
        )
        return is_changed


class CpuBackend(Backend):
    """One route at a time. A custom trunk's receptive field is unknown, so it runs whole."""

    def __init__(self, loader: ModelLoader, config: DenseConfig) -> None:
        load = partial(loader.load_function, dynamic_axes=(0, 2, 3), thread_count=1)
        example = PatchList(np.zeros((40, 56), np.bool_))
        self._run_custom_trunk: ArrayFunction | None = None
        if loader.custom_model:
            inputs = example.get_trunk_inputs()
            self._run_custom_trunk = load("trunk", _select_custom_trunk, *inputs)
        else:
            widths = config.width, HEADS * config.key, HEADS * config.key, HEADS * config.value
            activations = [np.zeros((len(example.tokens), width), np.float32) for width in widths]
            self._stages = loader.load_stages(config.depth, example.tokens, activations)
        planes = (
            np.zeros((1, count, *example.slots.shape), np.float32)
            for count in (OUTPUTS, 1, CHANNELS)
        )
        self._write = load("writer", lambda model: model.writer, *planes, np.array([SEARCH]))

    def initialize(self, planes: Mask) -> tuple[PatchList, Float32Array]:
        patches = PatchList(planes[0])
        start, goal = (np.array(divmod(x.argmax(), x.shape[1])) // 2 for x in planes[1:])
        scratchpad = np.zeros((CHANNELS, *patches.slots.shape), np.float32)
        scratchpad[DEPTH] = EMPTY
        scratchpad[DEPTH, *start], scratchpad[[CURSOR, PREVIOUS], *goal] = 0, 1
        return patches, scratchpad

    def step(
        self, planes: Sequence[PatchList], scratchpads: Sequence[Float32Array], states: Int64Array
    ) -> StepResults:
        (patches,), (scratchpad,) = planes, scratchpads
        outputs = self._run_trunk(patches, patches.encode(scratchpad, states[0] != SEARCH))
        written, state_logits = self._write(
            outputs, patches.blocked_cells[None, None], scratchpad[None], states
        )
        depth = written[0, DEPTH]
        summary = np.count_nonzero(depth > EMPTY), depth.max()
        return written, state_logits, np.array([summary], np.float32)

    def decode(self, scratchpad: Float32Array) -> Mask:
        drawing: Mask = scratchpad[PATH] > 0
        return drawing

    def _run_trunk(self, patches: PatchList, is_changed: Mask) -> Float32Array:
        """Return the outputs [1, OUTPUTS, rows, columns] of the cells."""
        if self._run_custom_trunk:
            return self._run_custom_trunk(*patches.get_trunk_inputs())[0]
        if patches.trunk is None:
            patches.trunk = IncrementalTrunk(self._stages, patches.neighbours)
            is_changed[:] = True
        outputs = patches.trunk.update_outputs(patches.tokens, is_changed)
        return outputs.reshape(-1, OUTPUTS).take(patches.slots, axis=0).transpose(2, 0, 1)[None]


def _select_custom_trunk(model: Any) -> Callable[..., Any]:
    from wavesearch.networks.dense.model import unpack_cells
    from wavesearch.networks.layers import run_trunk

    def run_custom_trunk(tokens: Any, neighbours: Any, indices: Any) -> Any:
        if model.layout == "grid":
            return unpack_cells(run_trunk(model.trunk, CELLS * OUTPUTS, tokens[indices[0]]))
        return unpack_cells(run_trunk(model.trunk, CELLS * OUTPUTS, tokens, neighbours)[indices[0]])

    return run_custom_trunk


@compile_kernel
def _encode_cells(
    features: Float32Array, slots: Int64Array, scratchpad: Float32Array, is_changed: Mask
) -> None:
    for cell in range(len(slots)):
        slot, depth = slots[cell], min(scratchpad[DEPTH, cell], MAX_DEPTH)
        if slot // CELLS > SOLID:
            cursor, previous = scratchpad[CURSOR, cell], scratchpad[PREVIOUS, cell]
            marks = _encode_cell(depth, cursor, previous, features[slot, -1])
            for index, mark in enumerate(marks, PIXEL_FEATURES):
                if features[slot, index] != np.float32(mark):
                    features[slot, index], is_changed[slot // CELLS] = mark, True
