"""The frontier network's loss on one pass.

The teacher (`labels.py`) runs Dijkstra from the input's open cells, as far as their budgets pay.
It marks every possible cell state and parent of a cell as one of:

- optimal: Dijkstra's result, or a near tie;
- suboptimal: it may lengthen the route, as does a slightly late cell, or a costlier marked parent;
- invalid: it may break the route, as does a parent behind a wall, or a missed cell.

In BACK and DRAW, only the exact next cell state is valid. The terms are:

- scratchpad: −log of the probability of the valid outputs, and of the optimal ones; a little of
  the teacher's own cell state; and the error of an open cell's budget.
- predicates: the binary cross entropy of each cell's four predicates.
- state: the state token's cross entropy on the table of all transitions.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.batch import BatchInputs
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.labels import OPTIMAL, SUBOPTIMAL
from wavesearch.networks.frontier.layout import (
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    EMPTY,
    PARENT_LOGITS,
    PREDICATE_COUNT,
)
from wavesearch.networks.frontier.model import FrontierModel
from wavesearch.networks.state_token import TransitionTable

TARGET_STATE_WEIGHT = 0.15  # prefers the teacher's own cell state, which teaches closing early
STATE_TOKEN_WEIGHT = 0.1
PREDICATE_POSITIVE_WEIGHTS = (1.0, 20.0, 5.0, 50.0)  # a predicate is false in most cells


class FrontierLoss:
    """The weights of its terms are in `config`."""

    def __init__(
        self, model: FrontierModel, config: FrontierTaskConfig, device: torch.device
    ) -> None:
        self._model, self._back_model = model, model.create_back_model()
        self._config = config
        self.transitions = TransitionTable(teacher.get_transition, PREDICATE_COUNT, device)

    def compute_terms(
        self, batch: BatchInputs, transition_logits: Tensor
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the loss terms, each cell's loss on invalid outputs, and the network's outputs."""
        results = (
            self._model(batch.search_features, batch.search_neighbours),
            self._back_model(batch.back_features, batch.back_neighbours),
            self._model.cells(batch.draw_features),
        )
        outputs, predicate_logits = (
            torch.cat(parts)[: len(batch.targets)] for parts in zip(*results, strict=True)
        )
        invalid_losses, optimal_losses = compute_cell_losses(
            outputs, batch.classes, batch.targets, self._config
        )
        cell_losses = self._config.harm_weight * invalid_losses + optimal_losses
        predicate_loss = functional.binary_cross_entropy_with_logits(
            predicate_logits,
            batch.predicates.float(),
            pos_weight=predicate_logits.new_tensor(PREDICATE_POSITIVE_WEIGHTS),
        )
        state_loss = self.transitions.compute_loss(self._model.state_token, transition_logits)
        loss_terms = {
            "scratchpad": (cell_losses * batch.cell_weights).sum(),
            "predicates": predicate_loss,
            "state": STATE_TOKEN_WEIGHT * state_loss,
        }
        return loss_terms, invalid_losses.detach(), outputs.detach()


def compute_cell_losses(
    outputs: Tensor, label_classes: Tensor, targets: Tensor, config: FrontierTaskConfig
) -> tuple[Tensor, Tensor]:
    """Return two losses per cell: one penalises invalid outputs, the other all non-optimal ones.

    The tensors are [cells, OUTPUTS]; the last two are the fields of `Labels`.
    """
    # With the cells on the last axis, every operation below is vectorised.
    outputs, label_classes, targets = (x.T.contiguous() for x in (outputs, label_classes, targets))
    valid = (label_classes >= SUBOPTIMAL).float()
    optimal = (label_classes == OPTIMAL).float()
    state_rows, parent_rows = slice(PARENT_LOGITS), slice(PARENT_LOGITS, BUDGET_OUTPUT)
    state_probabilities = outputs[state_rows].softmax(dim=0)
    parent_probabilities = outputs[parent_rows].softmax(dim=0)

    # The parent of a cell that stays empty is never written.
    write_probability = 1 - state_probabilities[EMPTY].detach() * optimal[EMPTY]
    invalid_state_losses = _compute_set_nll(state_probabilities, valid[state_rows])
    invalid_parent_losses = _compute_set_nll(parent_probabilities, valid[parent_rows])
    invalid_losses = invalid_state_losses + write_probability * invalid_parent_losses

    budget_losses = functional.smooth_l1_loss(
        outputs[BUDGET_OUTPUT] * BUDGET_SCALE,
        targets[BUDGET_OUTPUT] * BUDGET_SCALE,
        reduction="none",
        beta=0.05,
    )
    optimal_losses = (
        _compute_set_nll(state_probabilities, optimal[state_rows])
        + TARGET_STATE_WEIGHT * _compute_set_nll(state_probabilities, targets[state_rows])
        + config.parent_weight * _compute_set_nll(parent_probabilities, optimal[parent_rows])
        + config.budget_weight * budget_losses * optimal[BUDGET_OUTPUT]
    )
    return invalid_losses, optimal_losses


def _compute_set_nll(probabilities: Tensor, members: Tensor) -> Tensor:
    """Return −log of the total probability of `members` per column; 0 for an empty set."""
    return -((probabilities * members).sum(dim=0) + 1e-30).log() * members.amax(dim=0)
