"""A baseline's model as a function of arrays, on the engine that was asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from wavesearch.hardware import get_core_count
from wavesearch.networks.runtime import (
    ArrayFunction,
    Runtime,
    exported,
    source_digest,
    wrap_torch_module,
)

if TYPE_CHECKING:
    from torch import nn

    from wavesearch.runs.run import Run

_MODEL_MODULES = (
    "wavesearch.networks.published.model",
    "wavesearch.baselines.one_pass.model",
    "wavesearch.baselines.unet.model",
)


def as_function(
    key: object, build: Callable[[], nn.Module], example: NDArray[Any], runtime: Runtime
) -> ArrayFunction:
    """`key` stands for the weights and their settings."""
    if runtime.uses_onnx:
        sources = [source_digest(name) for name in _MODEL_MODULES]
        return exported(
            (key, example.shape, sources), build, [example], runtime.threads or get_core_count()
        )
    runtime.set_torch_threads()
    return wrap_torch_module(build().to(runtime.device), runtime.device)


def filled(model: nn.Module, run: Run) -> nn.Module:
    from wavesearch.runs.weights import load_weights_strict, read_weights

    load_weights_strict(model, read_weights(run.weights_path), run.weights_path)
    return model.eval()
