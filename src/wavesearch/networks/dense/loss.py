"""The dense network's losses on one pass. Cell tensors are [samples, cells].

A sample is a crop, a scratchpad and a state. Its labels (`teacher.py`) come from exact costs.

- search: a cell is reached if it lies behind the next front, and a new cell gives its true depth.
  Leaks, far beyond that front, and misses, well behind it, have penalties of their own.
- back: the cursor moves to a cell of depth 1 or more, by a softmin of its distance minus a reward
  for depth. The path joins the two input cursors. DRAW has the same inputs, and so no samples.
- probe: a linear map of each token's embedding tells which sides of its cells are open.
- state: the state token equals the table of transitions that config.py describes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wavesearch.networks.dense.batch import Batch
from wavesearch.networks.dense.config import (
    CELL_FLAGS,
    DEPTH,
    EMPTY,
    MAX_DEPTH,
    PREDICATES,
)
from wavesearch.networks.dense.model import DenseModel, advance_depth
from wavesearch.networks.dense.probe import EmbeddingProbe
from wavesearch.networks.dense.teacher import (
    LEAK_DEPTH,
    OFF_PATH,
    ON_PATH,
    TEMPERATURE,
    get_next_state,
)
from wavesearch.networks.state_token import TransitionTable, create_flag_table

MISS_DEPTH = 0.4  # an empty cell whose true depth is higher was missed
_MAX_LOGIT = 20.0
_CURSOR_MARGIN = 4.0
_MARGIN = 1.0  # by which the logit of a leak or a miss must be on the right side of 0


class BatchResult(NamedTuple):
    loss_terms: dict[str, Tensor]
    leaks: Tensor  # [SEARCH samples]: the loss of cells far beyond the front
    misses: Tensor  # [SEARCH samples]: the loss of cells well behind the front
    written_depth: Tensor  # [SEARCH samples, cells]: the scratchpads that the model wrote


class DenseLoss:
    """Runs `model` on a batch. `band` is the cost that the front advances in a pass."""

    def __init__(
        self, model: DenseModel, band: float, leak_weight: float, miss_weight: float
    ) -> None:
        self._model, self._band, self._device = model, band, model.writer.blocked_gain.device
        self._leak_weight, self._miss_weight = leak_weight, miss_weight
        self._probe = EmbeddingProbe(model.trunk)
        self._flags = create_flag_table(CELL_FLAGS, self._device)
        self._transitions = TransitionTable(get_next_state, PREDICATES, self._device)

    def __call__(self, arrays: Batch) -> BatchResult:
        batch: Any = Batch._make(torch.as_tensor(array, device=self._device) for array in arrays)
        model, depth = self._model, batch.scratchpad[:, DEPTH, None]
        trunk_results = model.run_trunk(
            batch.planes, batch.scratchpad, batch.state, batch.is_omitted
        )
        outputs = model.writer.read_outputs(*trunk_results, depth)
        reached_logit, new_depth, cursor_logit, path_logit = (x.flatten(1) for x in outputs)
        is_ignored, true_depth, count = batch.is_ignored, batch.true_depth, len(batch.true_depth)

        # An ignored cell is given the right output, so that it adds no gradient.
        depth = depth[:count].flatten(1)
        true_logit = (true_depth * (self._band / TEMPERATURE)).clamp(-_MAX_LOGIT, _MAX_LOGIT)
        reached_logit = torch.where(is_ignored[:count], true_logit, reached_logit[:count])
        new_depth = torch.where(is_ignored[:count], true_depth, new_depth[:count])
        field, leaks, misses = _compute_search_losses(
            reached_logit, new_depth, depth, true_depth, true_logit, batch.planes[:count]
        )
        back = _compute_back_losses(
            cursor_logit[count:].masked_fill(is_ignored[count:], -_MAX_LOGIT),
            path_logit[count:].masked_fill(is_ignored[count:], -_MAX_LOGIT),
            batch.cursor_probabilities,
            batch.is_wrong_cursor,
            batch.path_labels,
        )
        loss_terms = {
            "search": _average(field + self._leak_weight * leaks + self._miss_weight * misses),
            "back": _average(back),
            "probe": 2 * self._probe.compute_loss(),
            "state": 0.1 * self._compute_state_loss(),
        }
        written_depth = advance_depth(depth, reached_logit.detach(), new_depth.detach())
        return BatchResult(loss_terms, leaks.detach(), misses.detach(), written_depth)

    def _compute_state_loss(self) -> Tensor:
        """Return the loss on every case: a cell's flags have 16, and the state transition 24."""
        state_token, transitions = self._model.writer.state_token, self._transitions
        is_cursor, is_reached, is_deep, is_recent = self._flags
        predicate_loss = functional.binary_cross_entropy_with_logits(
            state_token.read_predicates(self._flags),
            torch.stack([is_cursor * is_reached, is_deep, is_recent]),
        )
        predicate_logits = transitions.sample_predicate_logits()
        return predicate_loss + transitions.compute_loss(state_token, predicate_logits)


def _average(sample_losses: Tensor) -> Tensor:
    """The root keeps one missed gap, with a whole band behind it, from dominating a step."""
    return 2 * (sample_losses + 1).sqrt().mean() - 2


def _compute_search_losses(
    reached_logit: Tensor,
    new_depth: Tensor,
    input_depth: Tensor,
    true_depth: Tensor,
    true_logit: Tensor,
    blocked: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each sample's loss on the whole field, on its leaks, and on its misses."""
    blocked_fraction = functional.avg_pool2d(blocked.float(), 6, 2, 2).flatten(1)
    reached_loss = functional.binary_cross_entropy_with_logits(
        reached_logit,
        true_logit.sigmoid(),
        weight=1 + 3 * blocked_fraction,
        reduction="none",
    )
    depth_errors = functional.smooth_l1_loss(
        new_depth, true_depth.clamp(-1, MAX_DEPTH), reduction="none", beta=0.03
    )
    depth_loss = depth_errors * ((input_depth == EMPTY) & (true_depth > -0.15))
    leaks = functional.softplus(_MARGIN + reached_logit) * (true_depth < LEAK_DEPTH)
    misses = functional.softplus(_MARGIN - reached_logit) * (true_depth > MISS_DEPTH)
    return (10 * reached_loss + 20 * depth_loss).mean(dim=1), leaks.mean(dim=1), misses.mean(dim=1)


def _compute_back_losses(
    cursor_logit: Tensor,
    path_logit: Tensor,
    cursor_probabilities: Tensor,
    is_wrong_cursor: Tensor,
    path_labels: Tensor,
) -> Tensor:
    # The extra logit and the penalty on wrong cells fix the logits' level, so that the best cell
    # also wins on a map with a thousand times as many cells as a crop.
    padded_logit = functional.pad(cursor_logit, (0, 1), value=_CURSOR_MARGIN)
    log_probabilities = padded_logit.log_softmax(dim=1)[:, :-1]
    divergence = functional.kl_div(log_probabilities, cursor_probabilities, reduction="none")
    wrong_logit = cursor_logit.masked_fill(~is_wrong_cursor, -_MAX_LOGIT).logsumexp(dim=1)
    cursor_loss = divergence.sum(dim=1) + functional.softplus(wrong_logit)
    # Where several paths tie, the model should draw a connected line, but not their union.
    weights = 1 - 0.3 * (path_labels != OFF_PATH) + 2.8 * (path_labels == ON_PATH)
    path_errors = functional.binary_cross_entropy_with_logits(
        path_logit, (path_labels != OFF_PATH).float(), weight=weights, reduction="none"
    )
    return 0.15 * cursor_loss + 5 * path_errors.mean(dim=1)
