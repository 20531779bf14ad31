"""The one loader: from stored weights to a torch module, and to functions of NumPy arrays.

An ONNX export is cached by its weights and its source, so a warm start never imports torch.
The packaged runs' exports are in `PACKAGED_EXPORTS`, so their first start does not either. Their
names also hold a digest of the source, so an edited network never finds a stale one.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from wavesearch.config import BaseConfig
from wavesearch.files import compute_digest, get_cached_file, get_packaged_path
from wavesearch.hardware import get_core_count, set_torch_threads
from wavesearch.networks import runtime as runtime_module
from wavesearch.networks.runtime import (
    ArrayFunction,
    ExportError,
    OnnxFunction,
    Runtime,
    export_function,
    wrap_torch_module,
)
from wavesearch.runs.custom_code import CustomCode, Role
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.search.rollout import LoopedPlanner, RolloutModel
from wavesearch.sources import compute_network_digest, compute_source_digest

if TYPE_CHECKING:
    from torch import Tensor

PACKAGED_EXPORTS = get_packaged_path("data/onnx")  # written by `make exports`


@dataclass(frozen=True)
class Weights:
    """A model's stored form: a run, or a checkpoint of the published system."""

    name: str  # of the planner
    network: str  # in the registry
    size: Mapping[str, Any]  # the model's hyperparameters
    path: Path
    digest: str
    read_tensors: Callable[[], Mapping[str, Tensor]] | None  # None: seeded initial weights
    custom_code: Mapping[Role, CustomCode] = field(default_factory=dict)
    model_arguments: tuple[int, ...] = ()  # for the model's constructor, after its config

    @classmethod
    def from_source(cls, source: Run | Weights) -> Weights:
        if isinstance(source, Weights):
            return source

        def read_tensors() -> Mapping[str, Tensor]:
            from wavesearch.runs.weights import read_weights

            return read_weights(source.weights_path)

        config, path, digest = source.config, source.weights_path, source.weights_digest
        return cls(
            source.name, config.network, config.size, path, digest, read_tensors, source.custom_code
        )

    def parse_config[C: BaseConfig](self, config_class: type[C]) -> C:
        return config_class.from_dict(self.size, self.path.with_name(CONFIG_FILE))


class ModelLoader:
    """Builds the model of `source` only if something needs torch.

    `model_name` is "module:Class". It is called with `config` and `arguments`, and then with the
    CustomCode of a custom model, if the run has one.
    """

    def __init__(
        self,
        source: Run | Weights,
        runtime: Runtime,
        model_name: str,
        config: BaseConfig,
        *arguments: int,
    ) -> None:
        self.weights, self.runtime = Weights.from_source(source), runtime
        self.uses_onnx = runtime.uses_onnx  # until an export fails
        self._model_name, self._config, self._model = model_name, config, None
        self._arguments = *arguments, *self.weights.model_arguments
        self.custom_model = self.weights.custom_code.get("model")

    @property
    def cache_key(self) -> object:
        """Identifies the weights, the configuration and a custom model's code."""
        code_key = self.custom_model and self.custom_model.cache_key
        return self.weights.digest, self._arguments, self._config.model_dump(), code_key

    def get_model(self) -> Any:
        """Return the model with its weights, in evaluation mode, on the runtime's device."""
        import torch

        from wavesearch.runs.weights import load_weights_strict

        if self._model is None:
            weights = self.weights
            arguments = [*self._arguments, *filter(None, [self.custom_model])]
            with torch.random.fork_rng(devices=[]):  # the caller's random state does not change
                torch.default_generator.manual_seed(0)
                model = pkgutil.resolve_name(self._model_name)(self._config, *arguments)
            if weights.read_tensors:
                load_weights_strict(model, weights.read_tensors(), weights.path)
            if not self.uses_onnx:
                set_torch_threads(self.runtime.threads)
            self._model = model.eval().to(self.runtime.device)
        return self._model

    def load_function(
        self,
        name: str,
        select: Callable[[Any], Callable[..., Any]],
        *example_inputs: NDArray[Any],
        dynamic_axes: Sequence[int] = (0,),
        thread_count: int | None = None,
    ) -> ArrayFunction:
        """Return `select(model)`, a function of tensors, as a function of arrays.

        name: distinguishes it from the model's other exports.
        example_inputs: one array per input, whose `dynamic_axes` may vary between calls.
        thread_count: ONNX Runtime's threads within one call, in place of the runtime's.
        """

        def export(path: Path) -> None:
            model = self.get_model()
            export_function(model, select(model), example_inputs, dynamic_axes, path)

        if self.uses_onnx:
            signature = [(example.shape, example.dtype) for example in example_inputs]
            key = compute_digest(name, self.cache_key, signature, dynamic_axes)
            try:
                path = self._get_export_path(key, export)
                return OnnxFunction(path, thread_count or self.runtime.threads or get_core_count())
            except ExportError as error:
                self._fall_back_to_torch(error)
        return wrap_torch_module(select(self.get_model()), self.runtime.device)

    def load_stages(
        self, depth: int, tokens: NDArray[Any], activations: Sequence[NDArray[Any]]
    ) -> list[ArrayFunction]:
        """Return `split_stages(model.trunk)` on one thread, given examples of their inputs."""

        def select_stage(index: int, model: Any) -> Callable[..., Any]:
            from wavesearch.networks.layers import split_stages

            return split_stages(model.trunk)[index]

        return [
            self.load_function(
                f"stage {index}", partial(select_stage, index), *examples, thread_count=1
            )
            for index, examples in enumerate([[tokens], *[activations] * depth])
        ]

    def create_planner(self, rollout_model: RolloutModel[Any]) -> LoopedPlanner[Any]:
        """Return the planner that loops `rollout_model`, and whose `module` is this model."""
        planner = LoopedPlanner(self.weights.name, rollout_model)
        planner.load_module = self.get_model
        return planner

    def _get_export_path(self, key: str, export: Callable[[Path], None]) -> Path:
        """Return the packaged file, or else the cached one, which depends on more of the source."""
        model_module = self._model_name.partition(":")[0]
        if model_module.startswith(f"{__package__}."):
            key = compute_digest(key, compute_network_digest(model_module))
            if (path := PACKAGED_EXPORTS / f"{key}.onnx").is_file():
                return path
        source = compute_source_digest(runtime_module.__name__, model_module)
        return get_cached_file("onnx", f"{key}-{source}.onnx", export)

    def _fall_back_to_torch(self, error: ExportError) -> None:
        if self.runtime.engine == "onnx":
            raise ExportError(f"{self.weights.name} {error}. Use the torch engine.") from error
        print(f"{self.weights.name} {error}, so it runs in torch.", file=sys.stderr)
        self.uses_onnx = False
        set_torch_threads(self.runtime.threads)
