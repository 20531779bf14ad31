"""The U-Net on its classic task: generated recursive-division mazes, with binary cross entropy."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from wavesearch.arrays import Float32Array, Mask
from wavesearch.baselines.config import MAZE_PLANE_COUNT, MazeUNetConfig
from wavesearch.baselines.planners import MazePlanner, encode_maze, resize_mask
from wavesearch.baselines.unet import UNet
from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.networks.runtime import wrap_torch_module
from wavesearch.routes import mazes
from wavesearch.routes.sampling import create_rng
from wavesearch.search.planner import ExactPlanner
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task, compute_success_rates, use_mixed_precision

MIN_MAZE_SIZE = 5
POOL_SIZE = 256  # a batch is sampled from this many recent mazes


class MazeTaskConfig(BaseConfig):
    batch: PositiveInt = Field(default=8, description="Samples per step")
    # Per step. Generating a large maze costs as much as training on it, so each maze is used
    # several times, under a random symmetry.
    new_mazes: PositiveInt = Field(default=2, description="Mazes generated per step")
    bf16: bool = Field(default=True, description="Mixed precision, where supported")
    validation_routes: PositiveInt = Field(default=100, description="Validation routes")


class MazeTask(Task[MazeUNetConfig, MazeTaskConfig]):
    size_class, config_class = MazeUNetConfig, MazeTaskConfig

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        if recipe.districts != (mazes.DIVISION,):
            raise RunError(
                f"The network {recipe.network} generates its own mazes, but districts is "
                f'{list(recipe.districts)}. Set districts = ["{mazes.DIVISION}"].'
            )
        super().__init__(recipe, device)
        pretrained = self.size.pretrained and not recipe.init_from
        self.model = UNet(self.size, MAZE_PLANE_COUNT, 1, pretrained=pretrained).to(device)
        self._get_maze = lru_cache(2 * POOL_SIZE)(self._generate_maze)
        maze_sizes = [size for size in mazes.EVALUATION_SIZES if size <= self.size.picture]
        self._validation_routes = mazes.create_division_set(
            "val", n=self.config.validation_routes, seed=0, maze_sizes=maze_sizes
        )

    def compute_loss(self, step: int) -> Tensor:
        rng = create_rng(self.recipe.seed, "train", step, 1)
        samples = [self._sample_image_and_target(step, rng) for _ in range(self.config.batch)]
        images, targets = (
            torch.from_numpy(np.stack(arrays)).to(self.device)
            for arrays in zip(*samples, strict=True)
        )
        with use_mixed_precision(self.device, self.config.bf16):
            (logits,) = self.model(images)
        return functional.binary_cross_entropy_with_logits(logits.float(), targets)

    def validate(self) -> dict[str, float]:
        predict = wrap_torch_module(self.model, str(self.device))
        planner = MazePlanner("training", self.size.picture, predict)
        return compute_success_rates(planner, self._validation_routes)

    def _generate_maze(self, maze_index: int) -> Mask:
        rng = create_rng(self.recipe.seed, "train", maze_index)
        maze_size = int(rng.choice(range(MIN_MAZE_SIZE, self.size.picture + 1, 2)))
        return mazes.generate_division_maze(maze_size, "train", rng)

    def _sample_image_and_target(
        self, step: int, rng: np.random.Generator
    ) -> tuple[Float32Array, Float32Array]:
        blocked = self._get_maze(self.config.new_mazes * step + int(rng.integers(POOL_SIZE)))
        blocked = np.rot90(blocked.T if rng.random() < 0.5 else blocked, int(rng.integers(4)))
        query, image_size = mazes.create_corner_query(blocked), self.size.picture
        (solution,) = ExactPlanner().plan_batch([query])
        return encode_maze(query, image_size), resize_mask(solution.drawing, image_size)
