"""The training task of the price network."""

from __future__ import annotations

import math
import sys
from functools import cached_property, lru_cache

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from wavesearch.arrays import Float32Array
from wavesearch.config import BaseConfig, suggest_name
from wavesearch.errors import RunError
from wavesearch.prices.examples import Stretches, describe_tracks, load_examples
from wavesearch.prices.inputs import EncodedMap, PriceNetworkConfig, encode_map
from wavesearch.prices.loss import compute_margin_loss
from wavesearch.prices.model import PriceNetwork
from wavesearch.prices.preference import PriceModel
from wavesearch.prices.scoring import Agreement, score_tracks
from wavesearch.prices.stretches import compute_distances, crop_around
from wavesearch.prices.summary import (
    PICTURE_FILE,
    TrainingSummary,
    compute_mean_prices,
    render_picture,
)
from wavesearch.runs.run import PRICES_FILE
from wavesearch.search.planner import ExactPlanner
from wavesearch.search.query import Query
from wavesearch.training.recipe import Recipe
from wavesearch.training.task import Task

_WINDOW_MARGIN_M = 30  # around a stretch, for its alternatives
_MAX_CACHED_SAMPLES = 200  # of up to 6 MB each


class PriceTaskConfig(BaseConfig):
    """The recipe's [task]."""

    batch_size: PositiveInt = Field(default=4, description="Stretches per step")
    noise_m: float = Field(
        default=3.0,
        ge=0.1,
        le=20,
        description="The standard deviation of a track's positions; use 0.15 for computed routes",
    )
    margin: float = Field(
        default=0.05,
        ge=0,
        le=0.5,
        description="The fraction by which an example should be cheaper than other routes",
    )
    validation_fraction: float = Field(
        default=0.2, ge=0, lt=1, description="The fraction of tracks held out"
    )
    validation_routes: PositiveInt = Field(
        default=200, description="Their stretches that are scored, at most"
    )


class PriceTask(Task[PriceNetworkConfig, PriceTaskConfig]):
    size_class, config_class = PriceNetworkConfig, PriceTaskConfig
    result_file_names = (PRICES_FILE, PICTURE_FILE)
    model: PriceNetwork

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        if not recipe.examples or len(recipe.districts) > 1:
            raise RunError("Prices are trained with one --district, and tracks in --examples.")
        (district,) = self.load_districts(classes=True)
        self.grid_map = district.ground
        # Tracks are held out, not the district's rectangles.
        self.trained_on = [district.description | {"held_out": []}]
        self.planes = self._select_planes()
        self.size = self.size.model_copy(update={"planes": self.planes})
        self.model = PriceNetwork(self.size).to(device)
        self._create_price_model().validate_map(self.grid_map)

        self.examples = load_examples(recipe.examples, self.grid_map, name_files=recipe.name_files)
        self.add_training_data(self.examples.digest)
        training_tracks, held_out_tracks = self.examples.split_tracks(
            self.config.validation_fraction, recipe.seed
        )
        self.stretches = [stretch for track in training_tracks for stretch in track]
        self.validation_tracks = _limit_stretches(held_out_tracks, self.config.validation_routes)
        self._get_sample = lru_cache(_MAX_CACHED_SAMPLES)(self._create_sample)
        print(self.examples, f"Held out {len(held_out_tracks):,} of them.", file=sys.stderr)

    def compute_loss(self, step: int) -> Tensor:
        config, losses = self.config, []
        for index in self.create_rng(step).integers(len(self.stretches), size=config.batch_size):
            query, encoded, distances_m = self._get_sample(index)
            prices = self.model(encoded)
            losses += [
                compute_margin_loss(prices, query, distances_m, config.noise_m, config.margin)
            ]
        return torch.stack(losses).mean()

    def validate(self) -> dict[str, float]:
        if not self.validation_tracks:
            return {}
        agreements = {"learned": self._score_learned_price(), "default": self._default_agreement}
        return {
            f"within 3 m, {name} price": float(np.average(scores.within, weights=scores.lengths_m))
            for name, scores in agreements.items()
        }

    def create_result_files(self) -> dict[str, bytes]:
        priced_map = self._create_price_model().apply(self.grid_map)
        scores = {}
        if self.validation_tracks:
            default = self._default_agreement
            learned = self._score_learned_price().summarize(default)
            scores = {"learned": learned, "default": default.summarize()}
        summary = TrainingSummary(
            examples=describe_tracks(self.examples.tracks),
            examples_digest=self.examples.digest,
            validation_fraction=self.config.validation_fraction,
            seed=self.recipe.seed,
            held_out=scores,
            mean_prices=compute_mean_prices(priced_map, self.planes),
        )
        return {
            PRICES_FILE: summary.model_dump_json(indent=1).encode(),
            PICTURE_FILE: render_picture(priced_map, summary),
        }

    def _select_planes(self) -> tuple[str, ...]:
        classes, is_free = self.grid_map.classes, ~self.grid_map.blocked
        if self.size.planes is None:
            return tuple(name for name, plane in classes.items() if plane.any(where=is_free))
        for name in self.size.planes:
            if name not in classes:
                raise RunError(f"size.planes: there is no {name!r}. {suggest_name(name, classes)}")
        return self.size.planes

    def _create_sample(self, index: int) -> tuple[Query, EncodedMap, Float32Array]:
        query, points = crop_around(self.stretches[index], self.grid_map, _WINDOW_MARGIN_M)
        window = query.grid_map
        return query, encode_map(window, self.planes), compute_distances(points, window.shape)

    def _score_learned_price(self) -> Agreement:
        price_model = self._create_price_model()
        return score_tracks(ExactPlanner(), self.grid_map, self.validation_tracks, price_model)

    def _create_price_model(self) -> PriceModel:
        """Return the current weights as a finished run would load them."""
        weights = {name: x.cpu().double().numpy() for name, x in self.model.state_dict().items()}
        return PriceModel("the price network", self.size, weights)

    @cached_property
    def _default_agreement(self) -> Agreement:
        return score_tracks(ExactPlanner(), self.grid_map, self.validation_tracks)


def _limit_stretches(tracks: list[Stretches], max_count: int) -> list[Stretches]:
    """Return about `max_count` stretches of `tracks` at most, from as many tracks as possible."""
    tracks = tracks[:max_count]
    stride = math.ceil(sum(map(len, tracks)) / max_count)
    return [track[::stride] for track in tracks]
