"""A training batch: SEARCH and BACK samples and their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from wavesearch.arrays import Float32Array, Int64Array, Mask, UInt8Array
from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.config import (
    BACK,
    CHANNELS,
    CURSOR,
    DEPTH,
    EMPTY,
    PREVIOUS,
    SEARCH,
)
from wavesearch.networks.dense.data import CROP_SIZE
from wavesearch.networks.dense.teacher import LEAK_DEPTH, OFF_PATH, Episode

# Most samples omit the patches over two patches from the front or the cursor.
OMIT_PROBABILITY = 0.75


class Batch(NamedTuple):
    """The SEARCH samples come first. Arrays are [samples, cells] unless noted."""

    # The arguments of `DenseModel.run_trunk`, which reads only the obstacle plane.
    planes: Mask  # [samples, 1, CROP_SIZE, CROP_SIZE]
    scratchpad: Float32Array  # [samples, CHANNELS, rows, columns]
    state: Int64Array  # [samples]
    is_omitted: Mask  # [samples, patch rows, patch columns]
    is_ignored: Mask  # cells that add no loss
    # Of the SEARCH samples.
    true_depth: Float32Array  # relative to the next front
    has_errors: Mask  # [samples]: an input cell has leaked, or is over half a band late
    # Of the BACK samples.
    cursor_probabilities: Float32Array
    is_wrong_cursor: Mask
    path_labels: UInt8Array


def create_batch(
    searched: Sequence[Episode], traced: Sequence[Episode], band: float, rng: Generator
) -> Batch:
    """Return a batch of one SEARCH pass on each of `searched`, and one BACK pass on `traced`."""
    episodes = [*searched, *traced]
    back_samples = [teacher.sample_back_pass(episode, band, rng) for episode in traced]
    depth = np.stack([episode.depth for episode in searched] + [s.depth for s in back_samples])
    true_depth = np.stack([teacher.compute_true_depth(episode.cost, band) for episode in searched])
    is_wrong = np.where(depth[: len(searched)] > EMPTY, true_depth < LEAK_DEPTH, true_depth > 0.5)
    probabilities = np.stack([sample.cursor_probabilities for sample in back_samples])
    path_labels = np.stack([sample.path_labels for sample in back_samples])
    has_decoy = depth[len(searched) :] - [episode.depth for episode in traced] > 1 - EMPTY
    is_relevant = np.concatenate(
        [
            is_wrong | ((true_depth > -1.3) & (true_depth < 0.4)),
            (path_labels != OFF_PATH) | (probabilities > 1e-4) | has_decoy,
        ]
    )
    is_relevant[rng.random(len(episodes)) >= OMIT_PROBABILITY] = True
    cells = is_relevant.reshape(len(episodes), CROP_SIZE // 2, -1)
    rows = cells[:, ::2] | cells[:, 1::2]
    is_omitted = ~ndimage.maximum_filter(rows[..., ::2] | rows[..., 1::2], size=(1, 5, 5))

    scratchpad = np.zeros((len(episodes), CHANNELS, depth.shape[1]), np.float32)
    scratchpad[:, DEPTH] = depth
    for channels, sample in zip(scratchpad[len(searched) :], back_samples, strict=True):
        channels[CURSOR, sample.cursor] = channels[PREVIOUS, sample.previous] = 1
    is_ignored = is_omitted.repeat(2, 1).repeat(2, 2).reshape(depth.shape)
    # A late front has to resume. Two bands in one pass would exceed the receptive field.
    is_late = np.any(is_wrong & (true_depth > 0), axis=1, keepdims=True)
    is_ignored[: len(searched)] |= is_late & (true_depth < 0) & (true_depth > LEAK_DEPTH - 1)
    return Batch(
        planes=np.stack([episode.blocked for episode in episodes])[:, None],
        scratchpad=scratchpad.reshape(len(episodes), CHANNELS, CROP_SIZE // 2, -1),
        state=np.repeat([SEARCH, BACK], [len(searched), len(traced)]),
        is_omitted=is_omitted,
        is_ignored=is_ignored,
        true_depth=true_depth + 1,
        has_errors=np.any(is_wrong, axis=1),
        cursor_probabilities=probabilities,
        is_wrong_cursor=np.stack([sample.is_wrong_cursor for sample in back_samples]),
        path_labels=path_labels,
    )
