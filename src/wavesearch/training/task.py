"""The base class of training tasks: all that the training loop needs from a network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from wavesearch.config import BaseConfig
from wavesearch.errors import RunError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.hardware import supports_bf16
from wavesearch.registry import get_model_spec
from wavesearch.routes.district import District, load_district
from wavesearch.routes.selection import defines_own_routes
from wavesearch.routes.sets import RouteSet
from wavesearch.search.planner import Planner
from wavesearch.training.distributed import get_process_count, get_rank
from wavesearch.training.recipe import Recipe


class Task[Size: BaseConfig, Config: BaseConfig](ABC):
    """The model, batches, loss and validation of one network.

    A subclass sets `size_class` and `config_class`, calls this constructor, and assigns `model`
    on `device`. A resumed run must equal an uninterrupted one, so a task derives its random
    numbers from `create_rng` and the step, and keeps all other mutable state in `state_dict`.
    It creates no float64 tensor, since Apple's GPUs have none.
    """

    size_class: type[Size]  # the schema of the recipe's [size]
    config_class: type[Config]  # the schema of the recipe's [task]
    # The keys of [task] that count samples per step, and that several processes divide among
    # them. A task without any trains in one process only.
    batch_keys: tuple[str, ...] = ()
    result_file_names: tuple[str, ...] = ()  # the keys of `create_result_files`
    model: nn.Module

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.size = self.size_class.from_dict(recipe.size, "The recipe's [size]")
        config = self.config_class.from_dict(recipe.task, "The recipe's [task]")
        self.rank, process_count = get_rank(), get_process_count()
        if process_count > 1 and not self.batch_keys:
            raise RunError(f"{recipe.network} trains in one process. Run it without torchrun.")
        local_counts = {key: -(-getattr(config, key) // process_count) for key in self.batch_keys}
        self.config = config.model_copy(update=local_counts)
        self.loss_terms: dict[str, Tensor] = {}  # of the last step, for the log
        self.trained_on: list[dict[str, Any]] = []  # one description per training district
        self.data_digests: list[str] = []  # see `add_training_data`

    @abstractmethod
    def compute_loss(self, step: int) -> Tensor:
        """Return the scalar loss on the batch of `step`.

        A task that updates its own weights returns a loss that requires no gradient.
        """

    def advance_samples(self, step: int) -> None:  # noqa: B027
        """Update the samples that outlive a step, such as a pool, after `compute_loss(step)`."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Return free-running success rates from 0 to 1, keyed by their labels in the plot."""

    def get_block_matrices(self) -> Iterable[nn.Parameter]:
        """Return the hidden weight matrices, which Muon trains if `optimizer.muon_rate` is set."""
        return []

    def get_extra_files(self) -> dict[str, bytes]:
        """Return the contents of further files for the finished run, keyed by file name."""
        return {}

    def create_result_files(self) -> dict[str, bytes]:
        """Return files as `get_extra_files` does, but only once, after the last step."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return the task's mutable state for a checkpoint, as tensors and plain values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Restore the result of `state_dict`. Its tensors arrive on the CPU."""

    def create_rng(self, stream_index: int) -> np.random.Generator:
        """Return a generator that depends on the recipe's seed, `stream_index` and the rank."""
        return np.random.default_rng([self.recipe.seed, stream_index, self.rank])

    def sum_losses(self, **terms: Tensor) -> Tensor:
        """Return the sum of the weighted loss `terms`, and keep each for the log."""
        self.loss_terms = {name: term.detach() for name, term in terms.items()}
        return reduce(torch.add, terms.values())

    def load_districts(self, *, classes: bool = False) -> list[District]:
        """Return the recipe's districts, and record them in `trained_on`.

        `classes` also loads their class planes.
        """
        if sources := list(filter(defines_own_routes, self.recipe.districts)):
            raise RunError(
                f"{sources[0]} holds finished routes, and {self.recipe.network} trains on a "
                "district's map. Name a district, or train latent-quick or latent-maze-hard."
            )
        districts = [load_district(name, classes=classes) for name in self.recipe.districts]
        spec = get_model_spec(self.recipe.network)
        for district in districts:
            spec.validate_connectivity(district.ground.connectivity, spec.name)
            grid_map = district.ground
            class_planes = [grid_map.classes[name] for name in sorted(grid_map.classes) if classes]
            planes = grid_map.blocked, grid_map.price, district.training_mask, *class_planes
            self.add_training_data(*planes, grid_map.connectivity)
        self.trained_on = [district.description for district in districts]
        return districts

    def add_training_data(self, *arrays: ArrayLike) -> None:
        """Record the content of `arrays`. A checkpoint does not resume once that has changed."""
        for array in map(np.ascontiguousarray, arrays):
            self.data_digests.append(f"{array.shape} {sha256(array.tobytes()).hexdigest()}")

    def compile_function[**P, R](
        self, function: Callable[P, R], *, dynamic: bool | None = None
    ) -> Callable[P, R]:
        """Return `function` under torch.compile if the recipe enables that here, else unchanged."""
        if not self.recipe.should_compile(self.device.type):
            return function
        return torch.compile(function, dynamic=dynamic)


def list_block_matrices(trunk: nn.Module) -> list[nn.Parameter]:
    """Return the weight matrices under the attribute `blocks` of `trunk`, which may be custom."""
    return [
        parameter
        for name, parameter in trunk.named_parameters()
        if name.startswith("blocks.") and parameter.ndim == 2
    ]


def compute_success_rates(
    planner: Planner, routes: RouteSet, *secondary_rules: str
) -> dict[str, float]:
    """Return the success rates of `planner` on `routes`, keyed by rule, the primary rule first."""
    report = evaluate(planner, routes)
    secondary_rates = {rule: rate.value for rule in secondary_rules if (rate := report.share(rule))}
    return {report.rule: report.solved.value} | secondary_rates


def use_mixed_precision(device: torch.device, enabled: bool) -> AbstractContextManager[object]:
    """Return a bf16 autocast context if `enabled` and `device` has bf16 instructions."""
    if enabled and supports_bf16(device.type):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()
