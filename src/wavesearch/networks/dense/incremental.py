"""Exact incremental evaluation of the trunk.

A block's output for a token depends only on that token and its eight neighbours. If a pass
changes some tokens' features, stage n therefore differs from the previous pass only within n
patches of them. Every stage's outputs are cached, and only those tokens are computed again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.jit import compile_kernel
from wavesearch.networks.dense.config import HEADS
from wavesearch.networks.runtime import ArrayFunction
from wavesearch.networks.stages import compute_head_rows, gather_heads

CHUNK_SIZE = 1024  # tokens per call, so that a stage's activations fit the processor's cache


class IncrementalTrunk:
    """The trunk on one patch list. `stages` are the functions of `layers.split_stages`."""

    def __init__(self, stages: Sequence[ArrayFunction], neighbours: Int64Array) -> None:
        self._stages, self._neighbours = stages, neighbours
        self._head_rows = compute_head_rows(neighbours)
        self._caches: list[list[Float32Array]] = [[] for _ in stages]  # each stage's outputs

    def update_outputs(self, tokens: Float32Array, is_stale: Mask) -> Float32Array:
        """Return the trunk's outputs. `is_stale` marks the tokens changed since the last call."""
        inputs, stale_rows = [tokens], is_stale.nonzero()[0]
        for stage, cache in zip(self._stages, self._caches, strict=True):
            for first in range(0, len(stale_rows), CHUNK_SIZE):
                rows = stale_rows[first : first + CHUNK_SIZE]
                head_rows = self._head_rows.take(rows, axis=0)
                outputs = stage(
                    *[x.take(rows, axis=0) for x in inputs[:2]],  # the tokens, or x and the query
                    *[gather_heads(x, head_rows) for x in inputs[2:]],
                )
                if not cache:
                    cache += [np.empty((len(tokens), x.shape[1]), np.float32) for x in outputs]
                for cached, output in zip(cache, outputs, strict=True):
                    _scatter_rows(cached, rows, output)
            _mark_neighbours(is_stale, self._neighbours, stale_rows)
            inputs, stale_rows = cache, is_stale.nonzero()[0]
        return inputs[0]


@compile_kernel
def _mark_neighbours(is_stale: Mask, neighbours: Int64Array, rows: Int64Array) -> None:
    for row in rows:
        for head in range(HEADS):
            is_stale[neighbours[row, head]] = True


# An unsigned index spares numba the test for a negative one, which prevents vectorization.
@compile_kernel
def _scatter_rows(cache: Float32Array, rows: Int64Array, values: Float32Array) -> None:
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        for column in range(values.shape[1]):
            cache[row, column] = values[index, column]
