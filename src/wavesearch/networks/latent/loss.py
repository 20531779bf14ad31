"""The latent network's loss. Its only labels are the moves along a few finished routes.

A sample (`data.py`) is a search on a crop, which has run for `age` iterations and continues here.
A labelled cell's `deadline` is its route's length to the goal, times `task.deadline`.
`task.py` adds the state token's loss, on a table of all transitions.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from wavesearch.networks.latent.config import LatentTaskConfig
from wavesearch.networks.latent.data import Sample
from wavesearch.networks.latent.model import LatentModel

LOSS_INTERVAL = 4  # in iterations
FEATURE_WEIGHT = 0.01  # without this term, a long training saturates the links until one is dead


def compute_losses(
    model: LatentModel, batch: Sample[Tensor], config: LatentTaskConfig
) -> tuple[dict[str, Tensor], Tensor]:
    """Continue each sample's search; return the weighted loss terms and the last hidden state."""
    iteration_count = config.unrolled_iterations
    free, _, goal = model.downsample(batch.planes)
    hidden = batch.hidden + model.seed * goal * (batch.age == 0).view(-1, 1, 1, 1)
    features = model.encoder(batch.planes)
    states = model.iterate(hidden, features, free, iteration_count)
    # From here on, tensors are [time, batch, rows, columns, ...].
    history = [state.movedim(1, -1) for state in (hidden, *states)]
    times = torch.arange(1, iteration_count + 1, device=hidden.device).view(-1, 1, 1, 1)
    ages = batch.age.view(-1, 1, 1) + times

    # The move of a cell on a route must be right at its deadline, and at intervals from then on.
    is_labelled = batch.moves >= 0
    weights = (ages >= batch.deadline) * (times % LOSS_INTERVAL == 0) * LOSS_INTERVAL
    weights = weights / iteration_count + config.on_time_weight * (ages == batch.deadline)
    labelled_cells = is_labelled.flatten().nonzero()[:, 0]
    labelled = torch.stack([x.flatten(0, 2).index_select(0, labelled_cells) for x in history[1:]])
    labels = batch.moves[is_labelled].expand(iteration_count, -1)
    move_logits, _ = model.compute_logits(labelled)
    errors = functional.cross_entropy(move_logits.mT, labels, reduction="none")
    move_loss = (errors * weights[:, is_labelled]).sum() / max(len(labelled_cells), 1)

    # At intervals, every free cell says whether the network's own moves give it a route whose
    # deadline has passed. That needs no label, and makes the wave measure true length.
    move_logits, arrival_logits = model.compute_logits(torch.stack(history[::LOSS_INTERVAL][1:]))
    length = measure_routes(model, move_logits.argmax(dim=-1), batch.is_walkable, goal[:, 0] > 0)
    is_due = ages[LOSS_INTERVAL - 1 :: LOSS_INTERVAL] >= config.deadline * length
    arrives = length.isfinite() & is_due
    errors = functional.binary_cross_entropy_with_logits(
        arrival_logits, arrives.float(), reduction="none"
    )
    arrival_loss = (errors * free[:, 0]).mean(dim=0).sum() / free.sum()

    # The hidden state should come to rest, so that it lasts on maps far larger than a crop.
    changes = [
        (history[time] - history[time - 1]).square().mean(dim=-1)
        for time in range(iteration_count, 0, -LOSS_INTERVAL)
    ]
    settling_loss = (torch.stack(changes) + 1e-5).sqrt().mean()
    terms = {
        "move": move_loss,
        "arrival": config.arrival_weight * arrival_loss,
        "settling": config.settling_weight * settling_loss,
        "features": FEATURE_WEIGHT * features.square().mean(),
    }
    return terms, states[-1]


def measure_routes(
    model: LatentModel, moves: Tensor, is_walkable: Tensor, is_goal: Tensor
) -> Tensor:
    """Return the length in cells of each cell's route along `moves` [time, batch, rows, columns].

    It is infinite unless the route reaches the goal, and crosses no obstacle.
    """
    is_allowed = is_walkable.expand(*moves.shape, -1).gather(-1, moves[..., None])[..., 0]
    next_cell = model.find_next_cells((1 + moves) * (is_allowed & ~is_goal))
    is_diagonal = moves * model.config.directions.step % 2
    length = ((1 + (math.sqrt(2) - 1) * is_diagonal) * ~is_goal).flatten(-2)
    for _ in range(next_cell.shape[-1].bit_length() - 1):  # each round doubles the moves followed
        length, next_cell = length + length.gather(-1, next_cell), next_cell.gather(-1, next_cell)
    reaches_goal = is_goal.flatten(1).expand_as(next_cell).gather(-1, next_cell)
    return length.where(reaches_goal, math.inf).view_as(moves)
