"""The frontier network's training task.

A pool of rollouts advances by one pass per training step, increasingly on the network's own
outputs. Each batch adds synthetic samples, and replays samples that had a high loss.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn

from wavesearch.errors import RunError
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.batch import Batch, BatchInputs, create_batch
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.crops import CropSampler
from wavesearch.networks.frontier.data import (
    TrainingSample,
    add_orphan,
    create_back_sample,
    create_reached_goal_sample,
)
from wavesearch.networks.frontier.layout import (
    DONE,
    FEATURES,
    PRICE,
    SEARCH,
    FrontierSize,
)
from wavesearch.networks.frontier.loss import FrontierLoss
from wavesearch.networks.frontier.model import FrontierModel
from wavesearch.networks.frontier.planner import FrontierRolloutModel
from wavesearch.routes.sampling import route_set
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.training.pool import PriorityReplayBuffer, SamplePool
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task, compute_success_rates, list_block_matrices

MAX_ROLLOUT_PASSES = 70
REPLAY_BUFFER_SIZE = 256
ORPHAN_PROBABILITY = 0.15  # of an attempt to add one, per rollout and pass
PRIORITY_DECAY = 0.8  # per replay, so that no sample stays in the buffer indefinitely


class _StepRecord(NamedTuple):
    """What `compute_loss` leaves for `advance_samples`."""

    rng: Generator
    samples: list[TrainingSample]  # the pool's, then synthetic ones, then replayed ones
    replay_indices: list[int]
    batch: Batch
    invalid_losses: Tensor  # [cells]
    outputs: Tensor  # [cells, OUTPUTS]


class FrontierTask(Task[FrontierSize, FrontierTaskConfig]):
    size_class = FrontierSize
    config_class = FrontierTaskConfig
    batch_keys = ("rollouts", "drills", "replays")
    model: FrontierModel

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        config = self.config
        self.model = FrontierModel(self.size, recipe.custom_code.get("model")).to(device)
        if not config.sees_price:
            self._zero_price_weights()
        districts = self.load_districts()
        self._sampler = CropSampler(
            [(district.ground.blocked, district.training_mask) for district in districts],
            config.four_connected,
        )
        if recipe.validations:
            self._validation_routes = route_set(
                districts[0], "val", window=config.validation_window, n=config.validation_routes
            )
        rng = self.create_rng(0)
        self._pool = SamplePool(self._start_rollout, config.rollouts, rng)
        self._replay_buffer = PriorityReplayBuffer(
            self._start_rollout(rng) for _ in range(REPLAY_BUFFER_SIZE)
        )
        self._loss = FrontierLoss(self.model, config, device)
        self._compiled_loss = self.compile_function(self._loss.compute_terms, dynamic=True)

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
        sample = TrainingSample.from_query(self._sampler.sample_query(rng))
        if self.size.goal_weight:
            sample.direct_wave(self.size.goal_weight, rng)
            sample.create_scratchpad(self.size, self.config.visible_price_weight).add_budget()
        return sample

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        trunks = filter(None, [self.model.trunk, self.model.back_trunk])
        return [matrix for trunk in trunks for matrix in list_block_matrices(trunk)]

    def compute_loss(self, step: int) -> Tensor:
        config, pool, rng = self.config, self._pool, self.create_rng(step + 1)
        source_indices = rng.integers(len(pool), size=config.drills)
        synthetic = [create_back_sample(pool[index], rng) for index in source_indices]
        replay_indices = rng.integers(REPLAY_BUFFER_SIZE, size=config.replays).tolist()
        replays = [
            self._replay_buffer[index].apply_random_symmetry(rng) for index in replay_indices
        ]
        source = pool[step % len(pool)]
        synthetic.append(create_reached_goal_sample(source, self.size.sees_orphans, rng))
        samples = [*pool.samples, *synthetic, *replays]
        batch = create_batch(samples, self.size, config)
        tensors = BatchInputs._make(torch.as_tensor(x, device=self.device) for x in batch.inputs)
        predicate_logits = self._loss.transitions.sample_predicate_logits()
        loss_terms, invalid_losses, outputs = self._compiled_loss(tensors, predicate_logits)
        self._last_step = _StepRecord(rng, samples, replay_indices, batch, invalid_losses, outputs)
        return self.sum_losses(**loss_terms)

    def advance_samples(self, step: int) -> None:
        """Store the worst new sample for replay, and move the pool's rollouts on by one pass."""
        rng, samples, replay_indices, batch, invalid_losses, outputs = self._last_step
        if replay_indices:
            self._replay_buffer.priorities[replay_indices] *= PRIORITY_DECAY
            losses = batch.get_sample_maxima(invalid_losses.cpu().numpy())[: -len(replay_indices)]
            self._replay_buffer.add(samples[losses.argmax()].copy(), float(losses.max()))

        on_policy_probability = min(self.config.own_pads, 2 * step / self.recipe.steps)
        predicted = outputs.cpu().numpy()
        for index, sample in enumerate(self._pool.samples):
            written = predicted if rng.random() < on_policy_probability else batch.inputs.targets
            scratchpad = batch.scratchpads[index]
            state, sample.state = sample.state, teacher.compute_next_state(scratchpad, sample.state)
            scratchpad.write_outputs(scratchpad.active_patches, written, batch.offsets[index])
            scratchpad.end_pass(state, has_changed=True)
            can_add_orphan = self.size.sees_orphans and sample.state == SEARCH
            if can_add_orphan and rng.random() < ORPHAN_PROBABILITY:
                add_orphan(sample, rng)
            sample.pass_count += 1
            has_ended = sample.state == DONE or sample.pass_count >= MAX_ROLLOUT_PASSES
            self._pool.update(index, None if has_ended else sample, rng)

    def validate(self) -> dict[str, float]:
        model = FrontierRolloutModel.from_torch(
            self.model, self.size, self.config, str(self.device)
        )
        # A partly trained network can oscillate until the map's own, much higher, pass limit.
        max_passes = 10 * self.config.validation_window
        planner = LoopedPlanner("", model, lambda _: RolloutOverrides(max_passes=max_passes))
        return compute_success_rates(planner, self._validation_routes)

    def state_dict(self) -> dict[str, Any]:
        return {
            "live": self._pool.serialize(),
            "hard": self._replay_buffer.serialize(),
            "hardness": torch.from_numpy(self._replay_buffer.priorities),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pool.restore(_migrate_samples(state["live"]))
        self._replay_buffer.restore(_migrate_samples(state["hard"]))
        self._replay_buffer.priorities = state["hardness"].numpy()


def _migrate_samples(stored: list[Tensor] | dict[str, Any]) -> list[Tensor]:
    """Until release 0.2, a checkpoint held the planes, and one row of the other fields a sample."""
    if isinstance(stored, list):
        return stored
    rest = torch.tensor(stored["rest"])
    return [*stored["planes"], rest[:, :2], rest[:, 2:4], *rest[:, 4:].T]
