"""LoRA fine-tuning of a vision-language model. The run's weights are only the adapter's layers."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from wavesearch.arrays import Int64Array
from wavesearch.baselines.vlm import prompts
from wavesearch.baselines.vlm.model import LoraConfig, VisionLanguageModel
from wavesearch.baselines.vlm.planner import VlmPlanner
from wavesearch.config import BaseConfig
from wavesearch.routes.sampling import route_set
from wavesearch.routes.sets import RouteExample
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task, compute_success_rates


class LoraTaskConfig(BaseConfig):
    routes: PositiveInt = Field(default=19_309, description="Routes per district")
    batch: PositiveInt = Field(default=4, description="Samples per step")
    validation_routes: PositiveInt = Field(default=100, description="Validation routes")


class LoraTask(Task[LoraConfig, LoraTaskConfig]):
    size_class, config_class = LoraConfig, LoraTaskConfig

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        self._vlm = VisionLanguageModel(self.size.base, str(device))
        self.model = self._vlm.add_adapter(self.size)
        districts, window_size = self.load_districts(), self.size.window
        if recipe.validations:
            self._validation_routes = route_set(
                districts[0], "val", window=window_size, n=self.config.validation_routes
            )
        self._training_sets = [
            route_set(district, "train", window=window_size, n=self.config.routes, seed=recipe.seed)
            for district in districts
        ]
        self._epoch_size = len(districts) * self.config.routes
        self._get_permutation = lru_cache(1)(self._create_permutation)

    def compute_loss(self, step: int) -> Tensor:
        sample_indices = range(self.config.batch * step, self.config.batch * (step + 1))
        examples = [self._get_example(index) for index in sample_indices]
        images = [prompts.render_image(example.query) for example in examples]
        responses = [prompts.format_target_response(example) for example in examples]
        return self._vlm.compute_loss(images, prompts.FINE_TUNED_PROMPT, responses)

    def validate(self) -> dict[str, float]:
        planner = VlmPlanner("training", self._vlm, is_fine_tuned=True)
        return compute_success_rates(planner, self._validation_routes)

    def _create_permutation(self, epoch: int) -> Int64Array:
        return np.random.default_rng([self.recipe.seed, epoch]).permutation(self._epoch_size)

    def _get_example(self, sample_index: int) -> RouteExample:
        epoch, index_in_epoch = divmod(sample_index, self._epoch_size)
        shuffled_index = int(self._get_permutation(epoch)[index_in_epoch])
        set_index, route_index = divmod(shuffled_index, self.config.routes)
        return self._training_sets[set_index][route_index]
