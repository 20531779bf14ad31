"""A training batch: the active patches of its samples, sorted by state, and their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wavesearch.arrays import Float32Array, Int64Array
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.data import TrainingSample
from wavesearch.networks.frontier.labels import Labels
from wavesearch.networks.frontier.layout import (
    BACK,
    CELLS,
    DRAW,
    FEATURES,
    PRICE,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad, create_token_batch

DRAW_WEIGHT = 0.1  # of the loss in state DRAW


class BatchInputs(NamedTuple):
    """What the loss reads, as arrays or as tensors."""

    search_features: Any  # [tokens, CELLS, FEATURES], as are the other features
    search_neighbours: Any  # [tokens, 8]
    back_features: Any
    back_neighbours: Any
    draw_features: Any
    classes: Any  # [cells, OUTPUTS]: this and the next are `Labels`
    targets: Any
    predicates: Any  # [cells, PREDICATE_COUNT]
    cell_weights: Any  # [cells]


class Batch(NamedTuple):
    inputs: BatchInputs
    scratchpads: list[FrontierScratchpad]  # in the order of the samples
    offsets: Int64Array  # each sample's first token

    def get_sample_maxima(self, cell_values: Float32Array) -> Float32Array:
        """Return the maximum of `cell_values` [cells] over each sample."""
        order = self.offsets.argsort()
        return np.maximum.reduceat(cell_values, CELLS * self.offsets[order])[order.argsort()]


def create_batch(
    samples: Sequence[TrainingSample], size: FrontierSize, config: FrontierTaskConfig
) -> Batch:
    """Encode and label `samples`."""
    scratchpads = [
        sample.create_scratchpad(size, config.visible_price_weight) for sample in samples
    ]
    groups, first_tokens, offsets = [], [0], np.empty(len(samples), np.int64)
    for state in (SEARCH, BACK, DRAW):
        indices = [index for index, sample in enumerate(samples) if sample.state == state]
        groups.append(group := create_token_batch([scratchpads[index] for index in indices], state))
        offsets[indices] = np.add(first_tokens[-1], group.offsets[:-1])
        first_tokens.append(first_tokens[-1] + len(group.features))
    search, back, draw = groups
    if not config.sees_price:
        search.features[..., PRICE] = 0
    features = np.concatenate([group.features for group in groups])
    labels = Labels.allocate(len(features))
    for sample, scratchpad, offset in zip(samples, scratchpads, offsets.tolist(), strict=True):
        teacher.fill_labels(scratchpad, sample.state, config, labels, offset)
    token_weights = np.repeat([1, config.back_weight, DRAW_WEIGHT], np.diff(first_tokens))
    token_weights[first_tokens[:-1]] = 0  # each group's token of inactive neighbours
    inputs = BatchInputs(
        *search[:2],
        *back[:2],
        # A padding token, because torch.compile specialises on a size of 1.
        np.concatenate([draw.features, draw.features[:1]]),
        *labels,
        teacher.compute_predicates(features.reshape(-1, FEATURES)),
        (token_weights / first_tokens[DRAW]).repeat(CELLS).astype(np.float32),
    )
    return Batch(inputs, scratchpads, offsets)
