"""A training batch: SEARCH and BACK samples as one flat list of tokens, with their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float32Array, Int64Array, Mask, UInt8Array
from wavesearch.jit import compile_kernel
from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.config import CELLS, EMPTY, PATCH_SIZE
from wavesearch.networks.dense.data import CROP_SIZE
from wavesearch.networks.dense.teacher import LEAK_DEPTH, OFF_PATH, Episode
from wavesearch.networks.dense.tokens import OUTSIDE, TokenGrid

# Most samples omit the patches far from the front or the cursor, which teach little.
OMIT_PROBABILITY = 0.75


class Batch(NamedTuple):
    """The SEARCH samples come first. Arrays are [samples, cells] unless noted."""

    features: Float32Array  # [tokens, CELLS, FEATURES]
    neighbours: Int64Array  # [tokens, HEADS]
    slots: Int64Array
    blocked_cells: Float32Array
    depth: Float32Array
    is_ignored: Mask  # cells that add no loss
    # Of the SEARCH samples.
    true_depth: Float32Array  # relative to the next front
    blocked: Mask  # [samples, CROP_SIZE, CROP_SIZE]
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

    grids = [
        TokenGrid(episode.blocked, _find_distant_patches(cells))
        for episode, cells in zip(episodes, is_relevant, strict=True)
    ]
    for grid, episode in zip(grids, searched, strict=False):
        grid.encode(episode.depth, 0, 0, False)
    for grid, sample in zip(grids[len(searched) :], back_samples, strict=True):
        grid.encode(sample.depth, sample.cursor, sample.previous, True)
    token_counts = [len(grid) for grid in grids]
    offsets = np.cumsum(token_counts) - token_counts
    neighbours = np.concatenate([grid.neighbours for grid in grids])
    slots = np.stack([grid.slots for grid in grids])
    is_ignored = slots // CELLS == OUTSIDE
    # A late front has to resume. Two bands in one pass would exceed the receptive field.
    is_late = np.any(is_wrong & (true_depth > 0), axis=1, keepdims=True)
    is_ignored[: len(searched)] |= is_late & (true_depth < 0) & (true_depth > LEAK_DEPTH - 1)
    return Batch(
        features=np.concatenate([grid.features for grid in grids]),
        neighbours=neighbours + offsets.repeat(token_counts)[:, None],
        slots=slots + CELLS * offsets[:, None],
        blocked_cells=np.stack([grid.blocked_cells for grid in grids]),
        depth=depth,
        is_ignored=is_ignored,
        true_depth=true_depth + 1,
        blocked=np.stack([episode.blocked for episode in searched]),
        has_errors=np.any(is_wrong, axis=1),
        cursor_probabilities=probabilities,
        is_wrong_cursor=np.stack([sample.is_wrong_cursor for sample in back_samples]),
        path_labels=path_labels,
    )


@compile_kernel
def _find_distant_patches(relevant_cells: Mask) -> Mask:
    """Return the mask of a crop's patches that are over two patches from all `relevant_cells`."""
    size = CROP_SIZE // PATCH_SIZE
    is_distant = np.ones((size, size), np.bool_)
    for cell in np.flatnonzero(relevant_cells):
        row, column = cell // (2 * size) // 2, cell % (2 * size) // 2
        is_distant[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = False
    return is_distant
