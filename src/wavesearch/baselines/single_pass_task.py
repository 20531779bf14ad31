"""The training task that `one-pass` and `unet` share.

A sample is one route, and its target is the last scratchpad of the published teacher.
"""

from __future__ import annotations

from abc import abstractmethod

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.baselines.planners import SinglePassPlanner
from wavesearch.config import BaseConfig
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.data import TeacherStore
from wavesearch.networks.published.planes import includes_class_planes
from wavesearch.networks.runtime import wrap_torch_module
from wavesearch.training.recipe import Recipe
from wavesearch.training.route_batches import RouteBatchConfig, RouteSampler
from wavesearch.training.symmetries import apply_symmetry
from wavesearch.training.task import Task, compute_success_rates, use_mixed_precision


class SinglePassTaskConfig(RouteBatchConfig):
    lit_weight: PositiveFloat = Field(default=1.0, description="The loss weight of marked cells")
    dice_weight: NonNegativeFloat = Field(default=1.0, description="The Dice loss's weight")


class SinglePassTask[Size: BaseConfig, Config: SinglePassTaskConfig](Task[Size, Config]):
    batch_keys = ("batch",)

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        self.model = self.create_model().to(device)
        self._inputs = self.get_input_config()
        districts = self.load_districts(classes=includes_class_planes(self._inputs.planes))
        self._sampler = RouteSampler(recipe, districts, self._inputs.window, self.config, device)
        self._store = TeacherStore(self._sampler.training_sets, self._inputs, device)
        self._compiled_batch_loss = self.compile_function(self._compute_batch_loss)

    @abstractmethod
    def create_model(self) -> nn.Module:
        """Return an untrained module that maps packed planes [B, W, W] to (logits [B, C, C],)."""

    @abstractmethod
    def get_input_config(self) -> PublishedConfig:
        """Return the config whose window, planes and front spacing define the training data."""

    def compute_loss(self, step: int) -> Tensor:
        store, config = self._store, self.config
        symmetry_index = self._sampler.start_step(step)
        route_indices = self._sampler.sample_indices(config.batch)
        passes_before_draw = 2 * store.front_counts[route_indices]
        _, targets = store.get_scratchpads(
            route_indices, passes_before_draw, over_buildings=config.over_buildings
        )
        cell_loss, dice_loss = self._compiled_batch_loss(
            apply_symmetry(store.get_planes(route_indices), symmetry_index),
            apply_symmetry(targets, symmetry_index).float(),
        )
        return self.sum_losses(cells=cell_loss, dice=self.config.dice_weight * dice_loss)

    def validate(self) -> dict[str, float]:
        predict = wrap_torch_module(self.model, str(self.device))
        planner = SinglePassPlanner("training", self._inputs.window, predict)
        return compute_success_rates(planner, self._sampler.get_validation_routes(), "cell")

    def _compute_batch_loss(self, planes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with use_mixed_precision(self.device, self.config.bf16):
            (logits,) = self.model(planes)
        logits, weights = logits.float(), 1 + (self.config.lit_weight - 1) * targets
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights)
        return cross_entropy / weights.mean(), compute_dice_loss(logits.sigmoid(), targets)


def compute_dice_loss(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Return the mean Dice loss of [B, C, C] inputs, in which every route has equal weight."""
    intersections = (probabilities * targets).sum(dim=(1, 2))
    totals = (probabilities + targets).sum(dim=(1, 2))
    return (1 - (2 * intersections + 1) / (totals + 1)).mean()
