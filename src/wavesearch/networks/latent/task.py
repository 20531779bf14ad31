"""Training the latent network: a pool of searches, each continued for a few iterations a step."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from wavesearch.errors import RunError
from wavesearch.networks.latent.config import (
    PREDICATE_COUNT,
    LatentConfig,
    LatentTaskConfig,
    get_next_state,
)
from wavesearch.networks.latent.data import Sample, create_sample
from wavesearch.networks.latent.loss import compute_losses
from wavesearch.networks.latent.model import LatentModel
from wavesearch.networks.latent.planner import wrap_model
from wavesearch.networks.latent.sources import load_source
from wavesearch.networks.state_token import TransitionTable
from wavesearch.search.rollout import LoopedPlanner
from wavesearch.training.pool import SamplePool
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task, compute_success_rates

POOL_BATCHES = 8  # the pool's size, in batches


class LatentTask(Task[LatentConfig, LatentTaskConfig]):
    size_class, config_class = LatentConfig, LatentTaskConfig
    batch_keys = ("samples",)
    model: LatentModel

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        size, config = self.size, self.config
        if config.crop_size % size.cell_size:
            raise RunError(
                f"task.crop_size ({config.crop_size}) must be a multiple of size.cell_size "
                f"({size.cell_size})."
            )
        self._sources = [load_source(name, size, config) for name in recipe.districts]
        self.trained_on = [source.description for source in self._sources]
        for source in self._sources:
            self.add_training_data(*source.arrays)
        if recipe.validations:
            self._validation_routes = self._sources[-1].create_validation_set()
        self.model = LatentModel(size, recipe.custom_code.get("model")).to(device)
        if recipe.should_compile(device.type, min_cpu_steps=500):
            self.model.cell.compile()
        self._transitions = TransitionTable(get_next_state, PREDICATE_COUNT, device)
        self._pool = SamplePool(
            self._create_sample, POOL_BATCHES * config.samples, self.create_rng(0)
        )

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        modules = nn.ModuleList(
            [self.model.cell, *self.model.encoder.blocks, self.model.encoder.output]
        )
        return [parameter for parameter in modules.parameters() if parameter.ndim >= 2]

    def compute_loss(self, step: int) -> Tensor:
        config, self._rng = self.config, self.create_rng(step + 1)
        self._indices = self._pool.sample_indices(config.samples, self._rng)
        samples = [self._pool[index] for index in self._indices]
        columns = zip(*(vars(sample).values() for sample in samples), strict=True)
        batch = Sample(*(torch.from_numpy(np.array(x)).to(self.device) for x in columns))
        terms, self._hidden = compute_losses(self.model, batch, config)
        state_loss = self._transitions.compute_loss(
            self.model.state_token, self._transitions.sample_predicate_logits()
        )
        return self.sum_losses(**terms, state=0.1 * state_loss)

    def advance_samples(self, step: int) -> None:
        config, rng = self.config, self._rng
        for index, hidden in zip(self._indices, self._hidden.numpy(force=True), strict=True):
            sample = self._pool[index]
            sample = replace(sample, hidden=hidden, age=sample.age + config.unrolled_iterations)
            has_ended = sample.age >= sample.duration and rng.random() < config.restart_probability
            self._pool.update(index, None if has_ended else sample, rng)

    def validate(self) -> dict[str, float]:
        model = wrap_model(self.model, str(self.device), is_custom=bool(self.recipe.model))
        with torch.compiler.set_stance("force_eager"):
            planner = LoopedPlanner("", model)
            return compute_success_rates(planner, self._validation_routes, "exact_match")

    def state_dict(self) -> dict[str, Any]:
        return {"pool": self._pool.serialize()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pool.restore(state["pool"])

    def _create_sample(self, rng: Generator) -> Sample[Any]:
        crop = self._sources[rng.integers(len(self._sources))].sample_crop(rng)
        return create_sample(crop, self.size, self.config.deadline)
