"""The published network's loss on one pass. `teacher.py` defines its inputs and targets.

An input is the teacher's scratchpad, or the network's own, and may have noise. The targets are
always the teacher's next scratchpad and next state. Cell tensors are [samples, C, C].
`task.py` multiplies the state's loss by `token_weight`, and lowers `changed_weight` to 0.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def compute_losses(
    cell_logits: Tensor,
    state_logits: Tensor,
    inputs: Tensor,
    targets: Tensor,
    next_states: Tensor,
    positive_weight: float,
    changed_weight: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the weighted mean of the cells' binary cross entropy, and the state's cross entropy.

    A cell's weight is `positive_weight` if its target is marked, and otherwise 1. It is multiplied
    by 1 + `changed_weight` where `targets` differs from `inputs`.
    """
    class_weights = torch.where(targets, positive_weight, 1.0)
    weights = class_weights * (1 + changed_weight * (targets != inputs))
    total = functional.binary_cross_entropy_with_logits(
        cell_logits, targets.float(), weights, reduction="sum"
    )
    return total / weights.sum(), functional.cross_entropy(state_logits, next_states)
