"""The frontier network's training task and loss.

A pool of rollouts advances by one pass per training step, increasingly on the network's own
outputs. Each batch adds synthetic samples, and replays samples that had a high loss.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.arrays import Float32Array
from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.crops import CropSampler
from wavesearch.networks.frontier.data import (
    TrainingSample,
    add_orphan,
    create_back_sample,
    create_reached_goal_sample,
    deserialize_samples,
    serialize_samples,
)
from wavesearch.networks.frontier.layout import (
    BACK,
    BUDGET_OUTPUT,
    BUDGET_SCALE,
    CELLS,
    DONE,
    DRAW,
    EMPTY,
    FEATURES,
    PARENT_LOGITS,
    PREDICATE_COUNT,
    PRICE,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.model import FrontierModel
from wavesearch.networks.frontier.planner import FrontierRolloutModel
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad, create_token_batch
from wavesearch.routes.sampling import route_set
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task, compute_success_rates, list_block_matrices

MAX_ROLLOUT_PASSES = 70
REPLAY_BUFFER_SIZE = 256
ORPHAN_PROBABILITY = 0.15  # of an attempt to add one, per rollout and pass
PRIORITY_DECAY = 0.8  # per replay, so that no sample stays in the buffer indefinitely

# Loss weights.
PARENT_WEIGHT = 0.5
BUDGET_WEIGHT = 0.5
TARGET_STATE_WEIGHT = 0.15  # prefers the teacher's own cell state, which teaches closing early
DRAW_WEIGHT = 0.1
STATE_TOKEN_WEIGHT = 0.1
PREDICATE_POSITIVE_WEIGHTS = (1.0, 20.0, 5.0, 50.0)  # a predicate is false in most cells


class FrontierTaskConfig(BaseConfig):
    """The recipe's [task]."""

    rollouts: PositiveInt = 22  # the size of the rollout pool
    drills: NonNegativeInt = 2  # synthetic BACK samples per step
    replays: NonNegativeInt = 4  # replayed hard examples per step
    own_pads: float = Field(0.7, ge=0, le=1)  # the final probability of an on-policy scratchpad
    four_connected: float = Field(0.0, ge=0, le=1)  # the probability of a map with connectivity=4
    price_weight: float = Field(teacher.PRICE_WEIGHT, ge=0, le=1)
    sees_price: bool = True  # False hides the price from the network, but not from the teacher
    harm_weight: NonNegativeFloat = 3.0  # of the loss on invalid outputs
    back_weight: NonNegativeFloat = 1.0  # of the loss in state BACK
    validation_routes: PositiveInt = 100
    validation_window: PositiveInt = 128  # in metres


class _BatchResult(NamedTuple):
    loss_terms: dict[str, Tensor]
    max_invalid_losses: Float32Array  # per sample, over its cells
    outputs: Float32Array  # the network's
    targets: Float32Array  # the teacher's
    offsets: list[int]  # each sample's first token


class FrontierTask(Task[FrontierSize, FrontierTaskConfig]):
    size_class = FrontierSize
    config_class = FrontierTaskConfig
    batch_keys = ("rollouts", "drills", "replays")
    model: FrontierModel

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        config = self.config
        self.model = FrontierModel(self.size, recipe.custom_code.get("model")).to(device)
        self._back_model = self.model.create_back_model()
        if not config.sees_price:
            self._zero_price_weights()
        districts = self.load_districts()
        self._sampler = CropSampler(
            [(district.ground, district.training_mask) for district in districts],
            config.four_connected,
        )
        if recipe.validations:
            self._validation_routes = route_set(
                districts[0], "val", window=config.validation_window, n=config.validation_routes
            )
        rng = self.create_rng(0)
        self._rollouts = [self._start_rollout(rng) for _ in range(config.rollouts)]
        self._replay_buffer = [self._start_rollout(rng) for _ in range(REPLAY_BUFFER_SIZE)]
        self._priorities = np.zeros(REPLAY_BUFFER_SIZE, np.float32)
        # The state token has so few distinct inputs that every step trains all of them.
        inputs = list(product(range(DONE), *[(False, True)] * PREDICATE_COUNT))
        targets = [teacher.get_transition(state, *map(bool, flags)) for state, *flags in inputs]
        self._transition_inputs = torch.tensor(inputs, device=device)
        self._transition_targets = torch.tensor(targets, device=device)
        self._compiled_loss = self.compile_function(self._compute_batch_loss, dynamic=True)

    @torch.no_grad()
    def _zero_price_weights(self) -> None:
        """Zero the weights of the price feature. They get no gradient, since it is zeroed too."""
        if self.recipe.model or self.recipe.init_from:
            raise RunError(
                "task.sees_price = false cannot be combined with `model` or `init_from`."
            )
        for layer in ("trunk.embed", "cells.outputs", "cells.facts"):
            self.model.get_parameter(f"{layer}.weight")[:, PRICE::FEATURES] = 0

    def _start_rollout(self, rng: Generator) -> TrainingSample:
        return TrainingSample(FrontierScratchpad(self._sampler.sample_query(rng), self.size))

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        trunks = dict.fromkeys([self.model.trunk, self._back_model.trunk])
        return [matrix for trunk in trunks for matrix in list_block_matrices(trunk)]

    def compute_loss(self, step: int) -> Tensor:
        config, rollouts = self.config, self._rollouts
        rng = self.create_rng(step + 1)
        source_indices = rng.integers(len(rollouts), size=config.drills)
        synthetic = [create_back_sample(rollouts[index], rng) for index in source_indices]
        replay_indices = rng.integers(REPLAY_BUFFER_SIZE, size=config.replays).tolist()
        replays = [
            self._replay_buffer[index].apply_random_symmetry(rng) for index in replay_indices
        ]
        synthetic.append(create_reached_goal_sample(rollouts[step % len(rollouts)], rng))
        samples = [*rollouts, *synthetic, *replays]

        order = sorted(range(len(samples)), key=lambda index: samples[index].state)
        result = self._run_batch([samples[index] for index in order])
        batch_indices = np.argsort(order)
        self._update_replay_buffer(
            samples, result.max_invalid_losses[batch_indices], replay_indices
        )

        on_policy_probability = min(config.own_pads, 2 * step / self.recipe.steps)
        for index, sample in enumerate(rollouts):
            outputs = result.outputs if rng.random() < on_policy_probability else result.targets
            scratchpad, offset = sample.scratchpad, result.offsets[batch_indices[index]]
            sample.state = teacher.compute_next_state(scratchpad, sample.state)
            scratchpad.write_outputs(scratchpad.active_patches, outputs, offset)
            if (
                self.size.sees_orphans
                and sample.state == SEARCH
                and rng.random() < ORPHAN_PROBABILITY
            ):
                add_orphan(scratchpad, rng)
            sample.pass_count += 1
            if sample.state == DONE or sample.pass_count >= MAX_ROLLOUT_PASSES:
                rollouts[index] = self._start_rollout(rng)
        return self.sum_losses(**result.loss_terms)

    def _run_batch(self, samples: Sequence[TrainingSample]) -> _BatchResult:
        """Encode, label and run `samples`, which are sorted by state."""
        for sample in samples:
            sample.scratchpad.recompute_active_patches()
        search, back, draw = batches = [
            create_token_batch([s.scratchpad for s in samples if s.state == state], state)
            for state in (SEARCH, BACK, DRAW)
        ]
        if not self.config.sees_price:
            search.features[..., PRICE] = 0
        features = np.concatenate([batch.features for batch in batches])
        token_counts = [len(batch.features) for batch in batches]
        first_tokens = np.cumsum([0, *token_counts[:-1]])
        offsets = [
            int(first_token + offset)
            for first_token, batch in zip(first_tokens, batches, strict=True)
            for offset in batch.offsets[:-1]
        ]
        labels = teacher.Labels.allocate(len(features))
        for sample, offset in zip(samples, offsets, strict=True):
            price_weight = self.config.price_weight
            teacher.fill_labels(sample.scratchpad, sample.state, price_weight, labels, offset)
        token_weights = np.repeat([1, self.config.back_weight, DRAW_WEIGHT], token_counts)
        token_weights[first_tokens] = 0  # each batch's token of inactive neighbours
        inputs = (
            *search[:2],
            *back[:2],
            # A padding token, because torch.compile specialises on a size of 1.
            np.concatenate([draw.features, draw.features[:1]]),
            *labels,
            teacher.compute_predicates(features.reshape(-1, FEATURES)),
            (token_weights / first_tokens[DRAW]).repeat(CELLS).astype(np.float32),
            torch.rand(len(self._transition_inputs), PREDICATE_COUNT),
        )
        tensors = (torch.as_tensor(array, device=self.device) for array in inputs)
        loss_terms, invalid_losses, outputs = self._compiled_loss(*tensors)
        max_losses = np.maximum.reduceat(invalid_losses.cpu().numpy(), CELLS * np.array(offsets))
        return _BatchResult(loss_terms, max_losses, outputs.cpu().numpy(), labels.target, offsets)

    def _compute_batch_loss(
        self,
        search_features: Tensor,
        search_neighbours: Tensor,
        back_features: Tensor,
        back_neighbours: Tensor,
        draw_features: Tensor,
        label_classes: Tensor,
        targets: Tensor,
        predicates: Tensor,
        cell_weights: Tensor,
        confidence_noise: Tensor,
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the loss terms, each cell's loss on invalid outputs, and the network's outputs."""
        model = self.model
        results = (
            model(search_features, search_neighbours),
            self._back_model(back_features, back_neighbours),
            model.cells(draw_features),
        )
        outputs, predicate_logits = (
            torch.cat(parts)[: len(label_classes)] for parts in zip(*results, strict=True)
        )
        invalid_losses, optimal_losses = compute_cell_losses(outputs, label_classes, targets)
        cell_losses = self.config.harm_weight * invalid_losses + optimal_losses
        scratchpad_loss = (cell_losses * cell_weights).sum()

        states = functional.one_hot(self._transition_inputs[:, 0], DONE + 1).float()
        signs = 2 * self._transition_inputs[:, 1:] - 1
        (state_logits,) = model.state_token(states, signs * (1 + 6 * confidence_noise))
        state_loss = functional.cross_entropy(state_logits, self._transition_targets)

        predicate_loss = functional.binary_cross_entropy_with_logits(
            predicate_logits,
            predicates.float(),
            pos_weight=predicate_logits.new_tensor(PREDICATE_POSITIVE_WEIGHTS),
        )
        loss_terms = {
            "scratchpad": scratchpad_loss,
            "predicates": predicate_loss,
            "state": STATE_TOKEN_WEIGHT * state_loss,
        }
        return loss_terms, invalid_losses.detach(), outputs.detach()

    def _update_replay_buffer(
        self, samples: Sequence[TrainingSample], losses: Float32Array, replay_indices: list[int]
    ) -> None:
        """Replace the lowest-priority entry by the new sample with the highest loss, if higher."""
        self._priorities[replay_indices] *= PRIORITY_DECAY
        sample_index = int(losses[: len(samples) - len(replay_indices)].argmax())
        slot = self._priorities.argmin()
        if replay_indices and losses[sample_index] > self._priorities[slot]:
            self._replay_buffer[slot] = samples[sample_index].copy()
            self._priorities[slot] = losses[sample_index]

    def validate(self) -> dict[str, float]:
        model = FrontierRolloutModel.from_torch(self.model, self.size, str(self.device))
        # A partly trained network can oscillate until the map's own, much higher, pass limit.
        max_passes = 10 * self.config.validation_window
        planner = LoopedPlanner("", model, lambda _: RolloutOverrides(max_passes=max_passes))
        return compute_success_rates(planner, self._validation_routes)

    def state_dict(self) -> dict[str, Any]:
        return {
            "live": serialize_samples(self._rollouts),
            "hard": serialize_samples(self._replay_buffer),
            "hardness": torch.from_numpy(self._priorities),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rollouts = deserialize_samples(state["live"], self.size)
        self._replay_buffer = deserialize_samples(state["hard"], self.size)
        self._priorities = state["hardness"].numpy()


def compute_cell_losses(
    outputs: Tensor, label_classes: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Return two losses per cell: one penalises invalid outputs, the other all non-optimal ones.

    All arguments are [cells, OUTPUTS]; the last two are the fields of `teacher.Labels`.
    """
    # With the cells on the last axis, every operation below is vectorised.
    outputs, label_classes, targets = (x.T.contiguous() for x in (outputs, label_classes, targets))
    valid = (label_classes >= teacher.SUBOPTIMAL).float()
    optimal = (label_classes == teacher.OPTIMAL).float()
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
        + PARENT_WEIGHT * _compute_set_nll(parent_probabilities, optimal[parent_rows])
        + BUDGET_WEIGHT * budget_losses * optimal[BUDGET_OUTPUT]
    )
    return invalid_losses, optimal_losses


def _compute_set_nll(probabilities: Tensor, members: Tensor) -> Tensor:
    """Return −log of the total probability of `members` per column; 0 for an empty set."""
    return -((probabilities * members).sum(dim=0) + 1e-30).log() * members.amax(dim=0)
