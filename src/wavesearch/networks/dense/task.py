"""Training the dense network: a pool of episodes, and a replay buffer of its worst errors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from wavesearch.arrays import Float32Array
from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.batch import Batch, create_batch
from wavesearch.networks.dense.config import EMPTY, DenseConfig
from wavesearch.networks.dense.data import EpisodeSampler
from wavesearch.networks.dense.loss import BatchResult, DenseLoss
from wavesearch.networks.dense.model import DenseModel, Trunk
from wavesearch.networks.dense.planner import DenseRolloutModel
from wavesearch.networks.dense.teacher import LEAK_DEPTH, UNREACHABLE, CheckedTeacher, Episode
from wavesearch.routes.sampling import route_set
from wavesearch.search.rollout import LoopedPlanner
from wavesearch.training.pool import ReplayBuffer, SamplePool
from wavesearch.training.recipe import Recipe
from wavesearch.training.symmetries import SYMMETRY_COUNT
from wavesearch.training.task import Task, compute_success_rates, list_block_matrices

POOL_SIZE = 144
REPLAY_BUFFER_SIZE = 512
MAX_EPISODE_PASSES = 8
MAX_LEAKED_CELLS = 6
MAX_REPLAY_COUNT = 2  # without a limit, copies of a few ambiguous samples fill the buffer


class DenseTaskConfig(BaseConfig):
    """The `[task]` table of a recipe."""

    search_samples: int = Field(
        default=14, ge=1, le=POOL_SIZE, description="SEARCH samples per step"
    )
    replay_samples: NonNegativeInt = Field(default=5, description="Replayed samples per step")
    back_samples: PositiveInt = Field(default=8, description="BACK samples per step")
    on_policy_probability: float = Field(
        default=0.7,
        ge=0,
        le=1,
        description="The probability of continuing from the network's output",
    )
    price_weight: float = Field(
        default=teacher.PRICE_WEIGHT,
        ge=0,
        le=1,
        description="The fraction of each price above 1 that the wave counts",
    )
    leak_weight: NonNegativeFloat = Field(
        default=80.0, description="The loss weight of cells reached far too early"
    )
    # Lower than leak_weight, since the next pass can still reach the cell.
    miss_weight: NonNegativeFloat = Field(
        default=20.0, description="The loss weight of missed cells"
    )
    validation_routes: PositiveInt = Field(default=100, description="Validation routes")
    validation_window: PositiveInt = Field(default=128, description="Their window, in metres")


class _StepRecord(NamedTuple):
    """What `compute_loss` leaves for `advance_samples`."""

    rng: Generator
    pool_indices: list[int]  # of the first SEARCH samples
    searched: list[Episode]
    batch: Batch
    result: BatchResult


class DenseTask(Task[DenseConfig, DenseTaskConfig]):
    size_class, config_class = DenseConfig, DenseTaskConfig
    batch_keys = ("search_samples", "replay_samples", "back_samples")
    model: DenseModel

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        self.model = DenseModel(self.size, recipe.custom_code.get("model")).to(device)
        config, districts = self.config, self.load_districts()
        sources = [(district.ground.blocked, district.training_mask) for district in districts]
        clearance_price, *others = {district.footprint.clearance_price for district in districts}
        if others:
            raise RunError(
                f"The districts have the clearance_price {clearance_price:g} and {others[0]:g}. "
                "The dense network is not given prices, so it learns one value."
            )
        code = recipe.custom_code.get("teacher")
        checked_teacher = CheckedTeacher(code, config.price_weight * clearance_price)
        sampler = EpisodeSampler(sources, self.size.band, checked_teacher)
        if recipe.validations:
            self._validation_routes = route_set(
                districts[-1], "val", window=config.validation_window, n=config.validation_routes
            )
        self._pool = SamplePool(sampler.sample_episode, POOL_SIZE, self.create_rng(0))
        self._replay_buffer = ReplayBuffer(self._pool[0], REPLAY_BUFFER_SIZE)
        self._loss = DenseLoss(self.model, self.size.band, config.leak_weight, config.miss_weight)
        if recipe.should_compile(device.type):
            trunk = self.model.trunk
            # The blocks share one compiled graph, which takes a fraction of the time to build.
            for module in trunk.blocks if isinstance(trunk, Trunk) else [trunk]:
                module.compile(dynamic=True)

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        return list_block_matrices(self.model.trunk)

    def compute_loss(self, step: int) -> Tensor:
        config, rng = self.config, self.create_rng(step + 1)
        pool_indices = self._pool.sample_indices(config.search_samples, rng)
        searched = [self._pool[index] for index in pool_indices]
        searched += [self._sample_replay(rng) for _ in range(config.replay_samples)]
        traced = [
            self._sample_replay(rng) if rng.random() < 0.3 else self._pool.sample(rng)
            for _ in range(config.back_samples)
        ]
        batch = create_batch(searched, traced, self.size.band, rng)
        result = self._loss(batch)
        self._last_step = _StepRecord(rng, pool_indices, searched, batch, result)
        return self.sum_losses(**result.loss_terms)

    def advance_samples(self, step: int) -> None:
        """Store the worst samples for replay, and move the pool's searches on by one pass."""
        config, (rng, pool_indices, searched, batch, result) = self.config, self._last_step
        for errors in (result.leaks, result.misses):
            self._store_replay(searched, errors.cpu().numpy())
        written = result.written_depth.cpu().numpy()
        # The next labels can be inferred only if an error is one pass old, and a leak is small.
        is_leak = (written > EMPTY) & (batch.true_depth < LEAK_DEPTH)
        is_usable = ~batch.has_errors & (is_leak.sum(axis=1) <= MAX_LEAKED_CELLS)
        on_policy_probability = min(config.on_policy_probability, 3 * step / self.recipe.steps)
        for row, index in enumerate(pool_indices):
            if not (is_usable[row] and rng.random() < on_policy_probability):
                written[row] = teacher.create_scratchpad_depth(batch.true_depth[row])
            self._pool.update(index, self._advance_episode(searched[row], written[row]), rng)

    def _store_replay(self, episodes: Sequence[Episode], errors: Float32Array) -> None:
        """Store the episode with the largest of `errors`, with the cells that it lacks added."""
        is_eligible = [episode.replay_count < MAX_REPLAY_COUNT for episode in episodes]
        episode = episodes[int((errors * is_eligible).argmax())]
        true_depth = teacher.compute_true_depth(episode.cost, self.size.band)
        depth = np.where((episode.depth == EMPTY) & (true_depth >= 0), true_depth, episode.depth)
        self._replay_buffer.add(
            replace(episode, depth=depth, replay_count=episode.replay_count + 1)
        )

    def _sample_replay(self, rng: Generator) -> Episode:
        return self._replay_buffer.sample(rng).apply_symmetry(int(rng.integers(SYMMETRY_COUNT)))

    def _advance_episode(self, episode: Episode, depth: Float32Array) -> Episode | None:
        """Return `episode` one band on, with the scratchpad `depth`; None if it has ended."""
        is_reachable = episode.cost < UNREACHABLE
        cost = episode.cost - self.size.band * is_reachable
        if episode.pass_count + 1 >= MAX_EPISODE_PASSES or not (is_reachable & (cost > 0)).any():
            return None
        return replace(episode, cost=cost, depth=depth.copy(), pass_count=episode.pass_count + 1)

    def validate(self) -> dict[str, float]:
        model = DenseRolloutModel.from_module(self.model, self.size, self.device)
        with torch.compiler.set_stance("force_eager"):  # the blocks were compiled for training
            return compute_success_rates(LoopedPlanner("", model), self._validation_routes)

    def state_dict(self) -> dict[str, Any]:
        return {"pool": self._pool.serialize(), "replay_buffer": self._replay_buffer.serialize()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pool.restore(state["pool"])
        self._replay_buffer.restore(state["replay_buffer"])
