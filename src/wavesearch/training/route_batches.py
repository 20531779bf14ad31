"""Batches of fixed windows around training routes, for any network that learns from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor

from wavesearch.config import BaseConfig
from wavesearch.maps.grid_map import Map
from wavesearch.routes.district import District
from wavesearch.routes.sampling import route_set
from wavesearch.routes.sets import RouteSet
from wavesearch.training.distributed import get_rank
from wavesearch.training.recipe import Recipe
from wavesearch.training.symmetries import SYMMETRY_COUNT


class RouteBatchConfig(BaseConfig):
    """The keys of a recipe's [task] that the published network shares with its baselines."""

    routes: PositiveInt = Field(default=100_000, description="Routes per district")
    batch: PositiveInt = Field(default=128, description="Samples per step")
    over_buildings: bool = Field(
        default=True, description="Dilate the teacher's path over buildings too"
    )
    symmetries: bool = Field(default=False, description="Augment with flips and quarter turns")
    bf16: bool = Field(default=True, description="Mixed precision, where supported")
    validation_routes: PositiveInt = Field(default=200, description="Validation routes")


class RouteSampler:
    """The training and validation routes of one recipe, and each step's random numbers."""

    def __init__(
        self,
        recipe: Recipe,
        districts: Sequence[District],
        window_size: int,
        config: RouteBatchConfig,
        device: torch.device,
    ) -> None:
        self._seed, self._uses_symmetries = recipe.seed, config.symmetries
        self.generator = torch.Generator(device)
        sample_routes = partial(route_set, window=window_size)
        self.get_validation_routes = cache(
            partial(sample_routes, districts[0], "val", n=config.validation_routes)
        )
        if recipe.validations:
            self.get_validation_routes()  # rejects a region that is too small, before training
        self.training_sets = [
            sample_routes(district, "train", n=config.routes, seed=recipe.seed)
            for district in districts
        ]

    def start_step(self, step: int) -> int:
        """Seed `generator` for the batch of `step`, and return that batch's symmetry index."""
        sequence = np.random.SeedSequence([self._seed, step, get_rank()])
        seed, random_bits = sequence.generate_state(2).tolist()
        self.generator.manual_seed(seed)
        return int(random_bits % SYMMETRY_COUNT) if self._uses_symmetries else 0

    def sample_indices(self, count: int) -> Tensor:
        """Return `count` indices into the routes of all training sets."""
        route_count, device = sum(map(len, self.training_sets)), self.generator.device
        return torch.randint(route_count, (count,), generator=self.generator, device=device)

    def sample_uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.generator, device=self.generator.device)


class RouteWindows:
    """The windows of `route_sets` on `device`, cropped from the plane `encode_map(grid_map)`."""

    def __init__(
        self,
        route_sets: Sequence[RouteSet],
        encode_map: Callable[[Map], NDArray[Any]],
        window_size: int,
        device: torch.device,
    ) -> None:
        def concatenate(arrays: Sequence[NDArray[Any]]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device)

        # All maps lie in one flat tensor, so that one gather crops the windows of a whole batch.
        maps = [routes.grid_map for routes in route_sets]
        map_offsets = accumulate((grid_map.blocked.size for grid_map in maps[:-1]), initial=0)
        self.flat_maps = concatenate([encode_map(grid_map).ravel() for grid_map in maps])
        self._row_strides = concatenate(
            [np.full(len(routes), routes.grid_map.shape[1]) for routes in route_sets]
        )
        self._window_offsets = concatenate(
            [
                offset + routes.windows[:, 0] * routes.grid_map.shape[1] + routes.windows[:, 1]
                for routes, offset in zip(route_sets, map_offsets, strict=True)
            ]
        )
        self.endpoints = concatenate([routes.endpoints for routes in route_sets]).int()
        self.pixel_indices = torch.arange(window_size, dtype=torch.int32, device=device)

    def crop(self, route_indices: Tensor) -> Tensor:
        """Return the windows [batch, size, size] of the routes at `route_indices` [batch]."""
        row_offsets = (
            self._window_offsets[route_indices, None]
            + self._row_strides[route_indices, None] * self.pixel_indices
        )
        return self.flat_maps.unfold(0, len(self.pixel_indices), 1)[row_offsets]
