"""The training task of the published network. A sample is one pass of one route."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from wavesearch.errors import RunError
from wavesearch.networks.backends import TorchBackend
from wavesearch.networks.loading import ModelLoader, Weights
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.data import CachedPredictions, TeacherStore, add_noise
from wavesearch.networks.published.loss import compute_losses
from wavesearch.networks.published.model import WaveTransformer
from wavesearch.networks.published.planes import includes_class_planes
from wavesearch.networks.published.planner import MODEL_NAME, PublishedNetwork
from wavesearch.networks.published.teacher import get_state_index
from wavesearch.networks.runtime import Runtime
from wavesearch.runs.run import find_run
from wavesearch.search.rollout import LoopedPlanner
from wavesearch.training.recipe import Recipe
from wavesearch.training.route_batches import RouteBatchConfig, RouteSampler
from wavesearch.training.symmetries import apply_symmetry, invert_symmetry
from wavesearch.training.task import Task, compute_success_rates, use_mixed_precision

SEARCH_PROBABILITY = BACK_PROBABILITY = 4 / 9  # the other samples are DRAW passes


class PublishedTaskConfig(RouteBatchConfig):
    """A recipe's [task]. The defaults are those of the published first stage."""

    lit_weight: PositiveFloat | None = Field(
        default=None,
        description="The loss weight of marked cells; none means √((1 − f)/f) at a "
        "marked fraction f",
    )
    changed_weight: NonNegativeFloat = Field(
        default=5.0,
        description="The extra weight of cells that must change; it falls to 0 over "
        "the middle third",
    )
    token_weight: NonNegativeFloat = Field(default=0.1, description="The state's loss weight")
    noisy_share: float = Field(
        default=0.5, ge=0, le=1, description="The fraction of corrupted inputs"
    )
    own_share: float = Field(
        default=0.0, ge=0, le=1, description="The fraction of on-policy inputs"
    )
    own_drawings: Literal["stored", "carried"] = Field(
        default="stored",
        description="Their source: predictions of `init_from`, or the previous step's",
    )
    own_from: float = Field(
        default=0.0, ge=0, le=1, description="The fraction of steps before they begin"
    )
    look_aside: NonNegativeFloat = Field(
        default=0.0, description="How sharply four heads initially attend to adjacent patches"
    )


class CarriedOutputs(NamedTuple):
    """The outputs of the previous step. The field names are checkpoint keys."""

    routes: Tensor  # route indices
    passes: Tensor  # passes done, including that step's
    pads: Tensor  # predicted scratchpads


class PublishedTask(Task[PublishedConfig, PublishedTaskConfig]):
    size_class, config_class = PublishedConfig, PublishedTaskConfig
    batch_keys = ("batch",)
    model: WaveTransformer

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        config = self.config
        caches_predictions = config.own_share > 0 and config.own_drawings == "stored"
        if caches_predictions and not recipe.init_from:
            raise RunError(
                f'task.own_share is {config.own_share} and task.own_drawings is "stored", which '
                "needs the predictions of an earlier run. Name that run with --init-from."
            )
        self.model = WaveTransformer(self.size, recipe.custom_code.get("model"))
        self.model.initialize_neighbour_attention_bias(config.look_aside)
        self.model.to(device)

        districts = self.load_districts(classes=includes_class_planes(self.size.planes))
        self._sampler = RouteSampler(recipe, districts, self.size.window, config, device)
        teacher_code = recipe.custom_code.get("teacher")
        self._store = TeacherStore(self._sampler.training_sets, self.size, device, teacher_code)
        self._positive_weight = config.lit_weight or self._estimate_positive_weight()
        self._cached_predictions = (
            self._predict_training_scratchpads(str(recipe.init_from))
            if caches_predictions
            else None
        )
        self._carried: CarriedOutputs | None = None
        self._compiled_batch_loss = self.compile_function(self._compute_batch_loss)

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        return self.model.get_block_matrices()

    def compute_loss(self, step: int) -> Tensor:
        config, store, progress = self.config, self._store, step / self.recipe.steps
        symmetry_index = self._sampler.start_step(step)
        route_indices, passes_done = self._sample_passes(config.batch)
        # An on-policy input is a cached prediction, or continues the previous step's route.
        on_policy_probability = config.own_share if progress >= config.own_from else 0
        on_policy = self._sampler.sample_uniform(config.batch) < on_policy_probability
        if self._carried:
            search_and_back_passes = 2 * store.front_counts[self._carried.routes]
            on_policy &= self._carried.passes <= search_and_back_passes
            route_indices = torch.where(on_policy, self._carried.routes, route_indices)
            passes_done = torch.where(on_policy, self._carried.passes, passes_done)
        inputs, targets = store.get_scratchpads(
            route_indices, passes_done, over_buildings=config.over_buildings
        )
        on_policy = (on_policy & (passes_done > 0))[:, None, None]
        if self._cached_predictions:
            predictions = self._cached_predictions.get_scratchpads(
                route_indices, passes_done.clamp(min=1)
            )
            inputs = torch.where(on_policy, predictions, inputs)
        elif self._carried:
            inputs = torch.where(on_policy, self._carried.pads, inputs)
        inputs = add_noise(inputs, config.noisy_share, self._sampler.generator)

        changed_weight = config.changed_weight * min(max(2 - 3 * progress, 0), 1)
        front_counts = store.front_counts[route_indices]
        cell_loss, state_loss, outputs = self._compiled_batch_loss(
            apply_symmetry(store.get_planes(route_indices), symmetry_index),
            apply_symmetry(inputs, symmetry_index),
            apply_symmetry(targets, symmetry_index),
            get_state_index(passes_done, front_counts),
            get_state_index(passes_done + 1, front_counts),
            torch.full((), changed_weight, dtype=torch.float32, device=self.device),
        )
        self._last_outputs = CarriedOutputs(route_indices, passes_done + 1, outputs), symmetry_index
        return self.sum_losses(scratchpad=cell_loss, state=state_loss)

    def advance_samples(self, step: int) -> None:
        if self.config.own_drawings == "carried":
            outputs, symmetry_index = self._last_outputs
            self._carried = outputs._replace(pads=invert_symmetry(outputs.pads, symmetry_index))

    def validate(self) -> dict[str, float]:
        network = PublishedNetwork(TorchBackend(self.model, self.device), self.size)
        planner = LoopedPlanner("training", network)
        return compute_success_rates(planner, self._sampler.get_validation_routes(), "cell")

    def state_dict(self) -> dict[str, Any]:
        return self._carried._asdict() if self._carried else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        tensors = {name: tensor.to(self.device) for name, tensor in state.items()}
        self._carried = CarriedOutputs(**tensors) if state else None

    def _compute_batch_loss(
        self,
        planes: Tensor,
        inputs: Tensor,
        targets: Tensor,
        states: Tensor,
        next_states: Tensor,
        changed_weight: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the cells' loss, the state's loss, and the predicted scratchpads."""
        cell_logits, state_logits = self._run_model(self.model, planes, inputs, states)
        cell_loss, token_loss = compute_losses(
            cell_logits,
            state_logits,
            inputs,
            targets,
            next_states,
            self._positive_weight,
            changed_weight,
        )
        return cell_loss, self.config.token_weight * token_loss, cell_logits >= 0

    def _run_model(
        self, model: WaveTransformer, planes: Tensor, cells: Tensor, states: Tensor
    ) -> tuple[Tensor, Tensor]:
        with use_mixed_precision(self.device, self.config.bf16):
            written, state_logits = model.step(planes, model.initialize(planes, cells), states)
        return model.get_cell_logits(written).float(), state_logits.float()

    def _sample_passes(self, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` random route indices, and for each the number of passes already done."""
        indices = self._sampler.sample_indices(count)
        front_counts = self._store.front_counts[indices]
        state_samples = self._sampler.sample_uniform(count)
        passes_in_state = (self._sampler.sample_uniform(count) * front_counts).long()
        passes_done = passes_in_state + front_counts * (state_samples >= SEARCH_PROBABILITY)
        is_draw = state_samples >= SEARCH_PROBABILITY + BACK_PROBABILITY
        return indices, torch.where(is_draw, 2 * front_counts, passes_done)

    def _estimate_positive_weight(self) -> float:
        """Return √((1 − f)/f), where f is the fraction of marked target cells in 8 batches."""
        self._sampler.generator.manual_seed(self.recipe.seed)
        _, targets = self._store.get_scratchpads(*self._sample_passes(8 * self.config.batch))
        positive_fraction = int(targets.count_nonzero()) / targets.numel()
        return math.sqrt((1 - positive_fraction) / positive_fraction)

    def _predict_training_scratchpads(self, run_name: str) -> CachedPredictions:
        """Return the scratchpads that the run `run_name` predicts on every training route."""
        weights = Weights.from_source(find_run(run_name))
        # The recipe's own class, as in the trainer: the other run's code may be untrusted.
        weights = replace(weights, custom_code=self.recipe.custom_code)
        config = weights.parse_config(PublishedConfig).with_window(self.size.window)
        loader = ModelLoader(weights, Runtime("torch", str(self.device)), MODEL_NAME, config)
        model = loader.get_model()
        return CachedPredictions(
            self._store,
            lambda *inputs: self._run_model(model, *inputs)[0] >= 0,
            (loader.cache_key, self.config.bf16, self.device.type),
            self.config.batch,
        )
