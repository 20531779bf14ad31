"""The losses of SEARCH, BACK and the state token. Cell tensors are [samples, cells]."""

from __future__ import annotations

from functools import cache, partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wavesearch.networks.dense.batch import Batch
from wavesearch.networks.dense.config import DONE, EMPTY, MAX_DEPTH, PREDICATES
from wavesearch.networks.dense.model import CELL_FLAGS, DenseModel, StateToken, Trunk, advance_depth
from wavesearch.networks.dense.teacher import (
    LEAK_DEPTH,
    OFF_PATH,
    ON_PATH,
    TEMPERATURE,
    compute_open_sides,
    get_next_state,
)

MISS_DEPTH = 0.4  # an empty cell whose true depth is higher was missed
_MAX_LOGIT = 20.0
_CURSOR_MARGIN = 4.0
_MARGIN = 1.0  # by which the logit of a leak or a miss must be on the right side of 0


class BatchLosses(NamedTuple):
    field: Tensor  # [SEARCH samples]: of the reached cells and their depths
    leaks: Tensor  # [SEARCH samples]: of cells far beyond the front
    misses: Tensor  # [SEARCH samples]: of cells well behind the front
    back: Tensor  # [BACK samples]: of the cursor and the path
    probe: Tensor  # a scalar: of the open sides that the embedding shows
    written_depth: Tensor  # [SEARCH samples, cells]: the scratchpads that the model wrote


def compute_batch_losses(model: DenseModel, batch: Batch, band: float) -> BatchLosses:
    """Run `model` on `batch`, and return its losses."""
    to_tensor = partial(torch.as_tensor, device=model.writer.blocked_gain.device)
    depth, true_depth = to_tensor(batch.depth), to_tensor(batch.true_depth)
    features, neighbours = to_tensor(batch.features), to_tensor(batch.neighbours)
    if type(trunk := model.trunk) is Trunk:
        x = trunk.embed(features.flatten(1))
        outputs = trunk.run_blocks(x, neighbours)
        probe = functional.mse_loss(trunk.probe(x), to_tensor(compute_open_sides(batch.features)))
    else:
        outputs, probe = model.run_trunk(features, neighbours), depth.new_zeros(())
    decoded = model.writer.decode_cells(
        outputs,
        to_tensor(batch.slots).flatten(),
        to_tensor(batch.blocked_cells).flatten(),
        depth.flatten(),
    )
    reached_logit, new_depth, cursor_logit, path_logit = (x.view_as(depth) for x in decoded)
    is_ignored, count = to_tensor(batch.is_ignored), len(true_depth)
    # An ignored cell is given the right output, so that it adds no loss.
    true_logit = (true_depth * (band / TEMPERATURE)).clamp(-_MAX_LOGIT, _MAX_LOGIT)
    reached_logit = torch.where(is_ignored[:count], true_logit, reached_logit[:count])
    new_depth = torch.where(is_ignored[:count], true_depth, new_depth[:count])
    field, leaks, misses = _compute_search_losses(
        reached_logit,
        new_depth,
        depth[:count],
        true_depth,
        true_logit,
        to_tensor(batch.blocked),
    )
    back = _compute_back_losses(
        cursor_logit[count:].masked_fill(is_ignored[count:], -_MAX_LOGIT),
        path_logit[count:].masked_fill(is_ignored[count:], -_MAX_LOGIT),
        to_tensor(batch.cursor_probabilities),
        to_tensor(batch.is_wrong_cursor),
        to_tensor(batch.path_labels),
    )
    written_depth = advance_depth(depth[:count], reached_logit.detach(), new_depth.detach())
    return BatchLosses(field, leaks, misses, back, probe, written_depth)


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


def compute_state_loss(state_token: StateToken) -> Tensor:
    """Return the loss on every case: a cell has 16, and the state transition 24."""
    flags, predicates, cases, next_states = _build_state_tables(state_token.predicates.bias.device)
    predicate_loss = functional.binary_cross_entropy_with_logits(
        state_token.read_predicates(flags), predicates
    )
    confidence = (1 + 6 * torch.rand(len(cases), PREDICATES)).to(cases.device)
    state_logits = state_token(cases[:, 0], (2 * cases[:, 1:] - 1) * confidence)
    return predicate_loss + functional.cross_entropy(state_logits, next_states)


@cache
def _build_state_tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    flags = torch.tensor(list(product((0.0, 1.0), repeat=CELL_FLAGS)), device=device).T
    is_cursor, is_reached, is_deep, is_recent = flags
    cases = list(product(range(DONE), *[(False, True)] * PREDICATES))
    next_states = [get_next_state(state, *map(bool, predicates)) for state, *predicates in cases]
    return (
        flags,
        torch.stack([is_cursor * is_reached, is_deep, is_recent]),
        torch.tensor(cases, device=device),
        torch.tensor(next_states, device=device),
    )
