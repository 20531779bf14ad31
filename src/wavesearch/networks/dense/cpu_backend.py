"""The dense network's fast path on a CPU. It is tested against the definition in model.py.

It keeps a map's patch list between passes, and runs only the trunk's stale tokens, through ONNX
Runtime where that is installed. This module does not import torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.jit import compile_kernel
from wavesearch.networks.backends import Backend, StepResults
from wavesearch.networks.dense.config import (
    CELLS,
    CHANNELS,
    CURSOR,
    CURSOR_SCALE,
    DEPTH,
    EMPTY,
    FEATURES,
    HEADS,
    IS_BACKTRACING,
    MAX_DEPTH,
    OBSTACLE_MEAN,
    OUTPUTS,
    OUTSIDE,
    PATCH_SIZE,
    PATH,
    PREVIOUS,
    REACHED,
    SEARCH,
    SHARED_TOKEN_COUNT,
    SOLID,
    DenseConfig,
)
from wavesearch.networks.dense.incremental import IncrementalTrunk, get_activation_widths
from wavesearch.networks.loading import ModelLoader
from wavesearch.networks.runtime import ArrayFunction
from wavesearch.search.cells import downsample_mask
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP


class PatchList:
    """The tokens and neighbours of `patches.run_on_list`, for the obstacle plane `blocked`."""

    def __init__(self, blocked: Mask) -> None:
        padding = [(0, -size % PATCH_SIZE) for size in blocked.shape]
        blocked = np.pad(blocked, padding, constant_values=True)
        is_free = downsample_mask(~blocked)
        self.blocked_cells = (~is_free).astype(np.float32)
        is_listed = downsample_mask(is_free)
        self.indices = np.where(
            is_listed, SOLID + is_listed.cumsum().reshape(is_listed.shape), SOLID
        )
        # Each cell's slot is its token × CELLS + its index in the patch.
        self.slots = CELLS * self.indices.repeat(2, 0).repeat(2, 1)
        self.slots += np.tile([[0, 1], [2, 3]], self.indices.shape)
        self.features, self.neighbours = _create_tokens(
            np.pad(blocked, 1, "edge"), np.pad(self.indices, 1, constant_values=OUTSIDE)
        )
        self.tokens = self.features.reshape(-1, CELLS * FEATURES)
        self.trunk: IncrementalTrunk | None = None  # holds the previous pass's activations

    def get_trunk_inputs(self) -> tuple[NDArray[Any], ...]:
        return self.tokens, self.neighbours, self.indices[None, None]

    def encode(self, scratchpad: Float32Array, state: int) -> Mask:
        """Write `scratchpad` into the tokens, and return the mask of those that changed."""
        channels = scratchpad.reshape(CHANNELS, -1)
        return _encode_cells(self.features, self.slots.ravel(), channels, state != SEARCH)


class CpuBackend(Backend):
    """One route at a time. A custom trunk's receptive field is unknown, so it runs whole."""

    def __init__(self, loader: ModelLoader, config: DenseConfig) -> None:
        def load(name: str, select: Callable[[Any], Any], *examples: NDArray[Any]) -> ArrayFunction:
            return loader.load_function(
                name, select, *examples, dynamic_axes=(0, 2, 3), thread_count=1
            )

        self._config, example = config, PatchList(np.zeros((40, 56), np.bool_))
        self._run_custom_trunk: ArrayFunction | None = None
        if loader.custom_model:
            inputs = example.get_trunk_inputs()
            self._run_custom_trunk = load("trunk", _select_custom_trunk, *inputs)
        else:
            widths = get_activation_widths(config)
            activations = [np.zeros((len(example.tokens), width), np.float32) for width in widths]
            self._stages = loader.load_stages(config.depth, example.tokens, activations)
        planes = (
            np.zeros((1, count, *example.slots.shape), np.float32)
            for count in (OUTPUTS, 1, CHANNELS)
        )
        self._write = load("writer", lambda model: model.writer, *planes, np.array([SEARCH]))

    def initialize(self, planes: Mask) -> tuple[PatchList, Float32Array]:
        patches = PatchList(planes[0])
        start, goal = (
            tuple(index // 2 for index in np.unravel_index(plane.argmax(), plane.shape))
            for plane in planes[1:]
        )
        scratchpad = np.zeros((CHANNELS, *patches.slots.shape), np.float32)
        scratchpad[DEPTH] = EMPTY
        scratchpad[DEPTH, *start], scratchpad[[CURSOR, PREVIOUS], *goal] = 0, 1
        return patches, scratchpad

    def step(
        self, planes: Sequence[PatchList], scratchpads: Sequence[Float32Array], states: Int64Array
    ) -> StepResults:
        (patches,), (scratchpad,) = planes, scratchpads
        outputs = self._run_trunk(patches, patches.encode(scratchpad, states[0]))
        written, state_logits = self._write(
            outputs, patches.blocked_cells[None, None], scratchpad[None], states
        )
        depth = written[0, DEPTH]
        summary = np.count_nonzero(depth > EMPTY), depth.max()
        return written, state_logits, np.array([summary], np.float32)

    def decode(self, scratchpad: Float32Array) -> Mask:
        drawing: Mask = scratchpad[PATH] > 0
        return drawing

    def _run_trunk(self, patches: PatchList, changed: Mask) -> Float32Array:
        """Return the outputs [1, OUTPUTS, rows, columns] of the cells."""
        if self._run_custom_trunk:
            return self._run_custom_trunk(*patches.get_trunk_inputs())[0]
        if patches.trunk is None:
            patches.trunk = IncrementalTrunk(self._stages, self._config, patches.neighbours)
        outputs = patches.trunk.update_outputs(patches.tokens, changed)
        return _gather_cells(outputs.reshape(-1, OUTPUTS), patches.slots)[None]


def _select_custom_trunk(model: Any) -> Callable[..., Any]:
    from wavesearch.networks.dense.model import unpack_cells
    from wavesearch.networks.layers import run_trunk

    def run_custom_trunk(tokens: Any, neighbours: Any, indices: Any) -> Any:
        if model.layout == "grid":
            return unpack_cells(run_trunk(model.trunk, CELLS * OUTPUTS, tokens[indices[0]]))
        return unpack_cells(run_trunk(model.trunk, CELLS * OUTPUTS, tokens, neighbours)[indices[0]])

    return run_custom_trunk


@compile_kernel
def _create_tokens(blocked: Mask, indices: Int64Array) -> tuple[Float32Array, Int64Array]:
    """Return the obstacle features and the neighbours. Both arguments have a border of one."""
    token_count = indices.max() + 1
    features = np.zeros((token_count, CELLS, FEATURES), np.float32)
    features[SOLID, :, :REACHED] = 1 - OBSTACLE_MEAN
    neighbours = np.full((token_count, HEADS), OUTSIDE, np.int64)
    neighbours[SOLID] = SOLID
    for row, column in np.argwhere(indices >= SHARED_TOKEN_COUNT):
        token = indices[row, column]
        for head in range(HEADS):
            neighbours[token, head] = indices[row + ROW_STEP[head], column + COLUMN_STEP[head]]
        for cell in range(CELLS):
            top = PATCH_SIZE * (row - 1) + 2 * (cell // 2)
            left = PATCH_SIZE * (column - 1) + 2 * (cell % 2)
            for pixel in range(REACHED):
                is_blocked = blocked[top + pixel // 4, left + pixel % 4]
                features[token, cell, pixel] = is_blocked - OBSTACLE_MEAN
    return features, neighbours


@compile_kernel
def _encode_cells(
    features: Float32Array, slots: Int64Array, scratchpad: Float32Array, is_backtracing: bool
) -> Mask:
    changed = np.zeros(len(features), np.bool_)
    if features[OUTSIDE, 0, IS_BACKTRACING] != is_backtracing:
        features[:, :, IS_BACKTRACING] = is_backtracing
        changed[:] = True
    marks = np.zeros(IS_BACKTRACING - REACHED, np.float32)
    for cell in range(len(slots)):
        token, index = slots[cell] // CELLS, slots[cell] % CELLS
        if token < SHARED_TOKEN_COUNT:
            continue
        depth = min(scratchpad[DEPTH, cell], MAX_DEPTH)
        marks[0] = depth > EMPTY
        marks[1] = (depth > EMPTY) * 2 * max(1 - depth, 0)
        marks[2] = max(depth - 1, 0)
        marks[3] = depth >= 1
        marks[4] = CURSOR_SCALE * is_backtracing * scratchpad[CURSOR, cell]
        marks[5] = CURSOR_SCALE * is_backtracing * scratchpad[PREVIOUS, cell]
        for mark in range(IS_BACKTRACING - REACHED):
            if features[token, index, REACHED + mark] != marks[mark]:
                features[token, index, REACHED + mark] = marks[mark]
                changed[token] = True
    return changed


@compile_kernel
def _gather_cells(outputs: Float32Array, slots: Int64Array) -> Float32Array:
    """Return the rows `slots` [rows, columns] of `outputs`, as [OUTPUTS, rows, columns]."""
    planes = np.empty((OUTPUTS, *slots.shape), np.float32)
    for row, column in np.ndindex(slots.shape):
        for output in range(OUTPUTS):
            planes[output, row, column] = outputs[slots[row, column], output]
    return planes
