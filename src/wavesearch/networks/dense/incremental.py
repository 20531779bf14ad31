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
from wavesearch.networks.dense.config import CELLS, HEADS, OUTPUTS, SHARED_TOKEN_COUNT, DenseConfig
from wavesearch.networks.runtime import ArrayFunction

CHUNK_SIZE = 512  # tokens per call, so that a stage's activations fit the processor's cache


def get_activation_widths(config: DenseConfig) -> tuple[int, int, int, int]:
    """Return the widths of a token's x, query, key and value."""
    return config.width, HEADS * config.key, HEADS * config.key, HEADS * config.value


class IncrementalTrunk:
    """The trunk on one map. `stages` are the functions of `layers.split_stages`."""

    def __init__(
        self, stages: Sequence[ArrayFunction], config: DenseConfig, neighbours: Int64Array
    ) -> None:
        self._stages, self._neighbours = stages, neighbours
        self._widths = get_activation_widths(config)
        # Per block, rows of (x, query, key, value).
        self._cache = np.empty((config.depth, len(neighbours), sum(self._widths)), np.float32)
        self._outputs = np.empty((len(neighbours), CELLS * OUTPUTS), np.float32)
        self._is_cached = False

    def update_outputs(self, tokens: Float32Array, changed: Mask) -> Float32Array:
        """Return the trunk's outputs. `changed` marks the tokens changed since the last call."""
        neighbours = self._neighbours
        distances = _compute_distances(
            changed | (not self._is_cached), neighbours, len(self._cache)
        )
        self._is_cached = True
        for index, stage in enumerate(self._stages):
            stale = np.flatnonzero(distances <= index)
            for first in range(0, len(stale), CHUNK_SIZE):
                rows = stale[first : first + CHUNK_SIZE]
                if index == 0:
                    outputs = stage(tokens[rows])
                else:
                    outputs = stage(
                        *_gather(self._cache[index - 1], rows, neighbours, self._widths)
                    )
                if index < len(self._cache):
                    _scatter(self._cache[index], rows, tuple(outputs))
                else:
                    self._outputs[rows] = outputs[0]
        return self._outputs


@compile_kernel
def _compute_distances(changed: Mask, neighbours: Int64Array, max_distance: int) -> Int64Array:
    """Return each token's distance in patches from a changed token, up to `max_distance + 1`."""
    distances = np.where(changed, 0, max_distance + 1)
    queue = list(np.flatnonzero(changed))
    position = 0
    while position < len(queue):
        token = queue[position]
        position += 1
        for neighbour in neighbours[token]:
            # The shared tokens attend only to themselves, so no change spreads to them.
            if neighbour >= SHARED_TOKEN_COUNT and distances[neighbour] > distances[token] + 1:
                distances[neighbour] = distances[token] + 1
                queue.append(neighbour)
    return distances


@compile_kernel
def _gather(
    cache: Float32Array, rows: Int64Array, neighbours: Int64Array, widths: tuple[int, int, int, int]
) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
    """Return the x and query of the tokens `rows`, and their neighbours' keys and values."""
    x = np.empty((len(rows), widths[0]), np.float32)
    query = np.empty((len(rows), widths[1]), np.float32)
    key = np.empty((len(rows), widths[2]), np.float32)
    value = np.empty((len(rows), widths[3]), np.float32)
    # Unsigned indices spare numba the test for a negative index, which prevents vectorization.
    query_start, key_size = np.uint64(widths[0]), np.uint64(widths[2] // HEADS)
    key_start, value_size = query_start + np.uint64(widths[1]), np.uint64(widths[3] // HEADS)
    value_start = key_start + np.uint64(widths[2])
    for index in range(len(rows)):
        token = np.uint64(rows[index])
        for column in range(query_start):
            x[index, column] = cache[token, column]
        for column in range(key_start - query_start):
            query[index, column] = cache[token, query_start + column]
        for head in range(np.uint64(HEADS)):
            neighbour = np.uint64(neighbours[token, head])
            for column in range(head * key_size, head * key_size + key_size):
                key[index, column] = cache[neighbour, key_start + column]
            for column in range(head * value_size, head * value_size + value_size):
                value[index, column] = cache[neighbour, value_start + column]
    return x, query, key, value


@compile_kernel
def _scatter(cache: Float32Array, rows: Int64Array, parts: tuple[Float32Array, ...]) -> None:
    """Write `parts` side by side into the `rows` of `cache`."""
    start = np.uint64(0)
    for part in parts:
        width = np.uint64(part.shape[1])
        for index in range(len(rows)):
            token = np.uint64(rows[index])
            for column in range(width):
                cache[token, start + column] = part[index, column]
        start += width
