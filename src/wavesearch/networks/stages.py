"""A default trunk as the stages of `layers.split_stages`, with NumPy between them.

The first two functions are those of `layers.py`, for arrays: NumPy gathers the neighbours' heads
several times faster than ONNX Runtime does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wavesearch.arrays import Float32Array, Int64Array
from wavesearch.networks.runtime import ArrayFunction

_HEAD_INDICES = np.arange(8)


def compute_head_rows(neighbours: Int64Array) -> Int64Array:
    """Return the indices for `gather_heads`, from the token indices `neighbours` [n, 8]."""
    return len(_HEAD_INDICES) * neighbours + _HEAD_INDICES


def gather_heads(heads: Float32Array, head_rows: Int64Array) -> Float32Array:
    """Return n rows of `heads` [tokens, 8 × width], each head from its neighbour."""
    rows = heads.reshape(len(heads) * len(_HEAD_INDICES), -1)
    return rows.take(head_rows, 0, mode="clip").reshape(len(head_rows), -1)


def run_stages(
    stages: Sequence[ArrayFunction], tokens: Float32Array, neighbours: Int64Array
) -> Float32Array:
    """Return the trunk's outputs."""
    activations, head_rows = stages[0](tokens), compute_head_rows(neighbours)
    for stage in stages[1:]:
        x, query, key, value = activations
        activations = stage(x, query, gather_heads(key, head_rows), gather_heads(value, head_rows))
    return activations[0]
