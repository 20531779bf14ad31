"""How far the frontier network's outputs are from the teacher's sets."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional

from wavesearch.networks.frontier.layout import LEAD_OUTPUT, LEAD_SCALE, PARENT_LOGITS
from wavesearch.networks.frontier.teacher import HARMLESS, RIGHT

PARENT_WEIGHT = 0.5
LEAD_WEIGHT = 0.5
PREFERENCE = 0.15  # for the teacher's own kind among the right ones; it teaches cooling early
FACT_WEIGHTS = (1.0, 20.0, 5.0, 50.0)  # of a true fact; most cells have none


def _set_loss(chances: Tensor, members: Tensor) -> Tensor:
    """Minus the log of the probability on the set, per column; 0 where the set is empty."""
    return -((chances * members).sum(dim=0) + 1e-30).log() * members.amax(dim=0)


def cell_losses(outputs: Tensor, grades: Tensor, answer: Tensor) -> tuple[Tensor, Tensor]:
    """Per cell: the loss on harmful outputs, and that on all that is not quite right."""
    # With the cells along the last axis, every step below is vectorised.
    outputs, grades, answer = (tensor.T.contiguous() for tensor in (outputs, grades, answer))
    harmless, right = (grades >= HARMLESS).float(), (grades == RIGHT).float()
    kinds, parents = slice(PARENT_LOGITS), slice(PARENT_LOGITS, LEAD_OUTPUT)
    kind, parent = outputs[kinds].softmax(dim=0), outputs[parents].softmax(dim=0)
    # The parent of a cell that stays empty is never written.
    written = 1 - kind[0].detach() * right[0]
    harm = _set_loss(kind, harmless[kinds]) + written * _set_loss(parent, harmless[parents])
    lead = functional.smooth_l1_loss(
        outputs[LEAD_OUTPUT] * LEAD_SCALE, answer[LEAD_OUTPUT] * LEAD_SCALE,
        reduction="none", beta=0.05,
    )  # fmt: skip
    return harm, (
        _set_loss(kind, right[kinds])
        + PREFERENCE * _set_loss(kind, answer[kinds])
        + PARENT_WEIGHT * _set_loss(parent, right[parents])
        + LEAD_WEIGHT * lead * right[LEAD_OUTPUT]
    )


def fact_loss(logits: Tensor, facts: Tensor) -> Tensor:
    weights = logits.new_tensor(FACT_WEIGHTS)
    return functional.binary_cross_entropy_with_logits(logits, facts.float(), pos_weight=weights)
