"""The one loader that runs a torch module on NumPy arrays, with ONNX Runtime or eager torch.

An ONNX export is cached by its weights and its source, so a warm start never imports torch.
"""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from wavesearch.errors import InputError
from wavesearch.files import compute_digest, compute_source_digest, get_cached_file
from wavesearch.hardware import get_core_count, get_torch_device, set_torch_threads

if TYPE_CHECKING:
    from torch import nn

    from wavesearch.runs.run import Run

type ArrayFunction = Callable[..., Sequence[NDArray[Any]]]
type Engine = Literal["auto", "onnx", "torch"]


@dataclass(frozen=True)
class Runtime:
    """How to run a network."""

    engine: Engine = "auto"  # ONNX Runtime on a CPU where it is installed, and else torch
    device: str = "cpu"
    threads: int | None = None  # None: every core
    window: int | None = None  # in metres, for a fixed window; None: the training window

    def __post_init__(self) -> None:
        if self.device != "cpu":  # the CPU needs no torch import
            get_torch_device(self.device)

    @property
    def uses_onnx(self) -> bool:
        if self.engine not in ("auto", "onnx", "torch"):
            raise InputError(f"There is no engine {self.engine!r}. Choose auto, onnx or torch.")
        is_available = self.device == "cpu" and importlib.util.find_spec("onnxruntime") is not None
        if self.engine == "onnx" and not is_available:
            raise InputError("The onnx engine needs onnxruntime and a CPU. Use the torch engine.")
        return is_available and self.engine != "torch"

    def set_torch_threads(self) -> None:
        set_torch_threads(self.threads)


class ExportError(InputError):
    """A model cannot be exported to ONNX, or ONNX Runtime cannot run the export."""


class OnnxFunction:
    """An ONNX file as an ArrayFunction. Several threads may call it at once."""

    def __init__(self, path: Path, thread_count: int) -> None:
        import onnxruntime
        from onnxruntime.capi import onnxruntime_pybind11_state as errors

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.enable_mem_pattern = False  # it plans memory per shape, and ours vary between calls
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except (errors.NotImplemented, errors.InvalidGraph, errors.Fail) as error:
            raise ExportError(
                "ONNX Runtime cannot run this model. Use the torch engine."
            ) from error
        self._input_names = [node.name for node in self._session.get_inputs()]
        self._output_names = [node.name for node in self._session.get_outputs()]

    def __call__(self, *arrays: NDArray[Any]) -> Sequence[NDArray[Any]]:
        inputs = dict(zip(self._input_names, arrays, strict=True))
        outputs: Sequence[NDArray[Any]] = self._session.run(self._output_names, inputs)
        return outputs


def load_function(
    build_module: Callable[[], nn.Module],
    example_inputs: Sequence[NDArray[Any]],
    runtime: Runtime,
    *,
    cache_key: object,
    source_modules: Sequence[str],
    onnx_thread_count: int | None = None,
) -> ArrayFunction:
    """Return a module as a function of arrays: an OnnxFunction if possible, and else eager torch.

    build_module: returns the module with its weights. It is not called if the export is cached.
    example_inputs: one array per input. The first axis of each may vary between calls.
    cache_key: JSON-like values that identify the weights and the configuration.
    source_modules: the Python modules that define the module's computation.
    onnx_thread_count: threads within one call, in place of `runtime.threads`.
    """

    def export(target: Path) -> None:
        _print_export_notice()
        _export_module(build_module(), example_inputs, target)

    if runtime.uses_onnx:
        signature = [(example.shape[1:], example.dtype) for example in example_inputs]
        key = compute_digest(cache_key, signature, compute_source_digest(__name__, *source_modules))
        try:
            path = get_cached_file("onnx", f"{key}.onnx", export)
            return OnnxFunction(path, onnx_thread_count or runtime.threads or get_core_count())
        except ExportError:
            if runtime.engine == "onnx":
                raise
    set_torch_threads(runtime.threads)
    return wrap_torch_module(build_module().eval().to(runtime.device), runtime.device)


class RunLoader[M: nn.Module]:
    """Loads parts of a run's model as functions. The model is built only if one needs torch."""

    def __init__(
        self,
        run: Run,
        runtime: Runtime,
        create_model: Callable[[], M],
        source_modules: Sequence[str],
        onnx_thread_count: int | None = None,
    ) -> None:
        """`create_model` returns it untrained. The last two arguments go to `load_function`."""
        self._run, self._runtime, self._create_model = run, runtime, create_model
        self._source_modules, self._onnx_thread_count = source_modules, onnx_thread_count
        self._model: M | None = None

    def get_model(self) -> M:
        """Return the model with the run's weights."""
        from wavesearch.runs.weights import load_weights_strict, read_weights

        if self._model is None:
            model, path = self._create_model(), self._run.weights_path
            load_weights_strict(model, read_weights(path), path)
            self._model = model.eval()
        return self._model

    def load_part(
        self,
        name: str,
        select: Callable[[M], nn.Module],
        *example_inputs: NDArray[Any],
        thread_count: int | None = None,
    ) -> ArrayFunction:
        """Return the module `select(model)` as a function, cached under `name`.

        `thread_count` replaces the loader's `onnx_thread_count`.
        """
        run = self._run
        code = run.custom_code.get("model")
        return load_function(
            lambda: select(self.get_model()),
            example_inputs,
            self._runtime,
            cache_key=(name, run.weights_digest, run.config.size, code and code.cache_key),
            source_modules=self._source_modules,
            onnx_thread_count=thread_count or self._onnx_thread_count,
        )

    def load_stages(
        self, depth: int, features: NDArray[Any], activations: Sequence[NDArray[Any]]
    ) -> list[ArrayFunction]:
        """Return `split_stages(model.trunk)` as functions, given examples of their two inputs."""

        def select_stage(index: int, model: M) -> nn.Module:
            from wavesearch.networks.layers import split_stages

            return split_stages(model.trunk)[index]

        return [
            self.load_part(f"stage {index}", partial(select_stage, index), *examples)
            for index, examples in enumerate([[features], *[activations] * depth])
        ]


def wrap_torch_module(module: nn.Module, device: str = "cpu") -> ArrayFunction:
    """Return `module`, which is on `device` and returns tensors, as a function of arrays."""
    import torch

    def call_module(*arrays: NDArray[Any]) -> Sequence[NDArray[Any]]:
        with torch.inference_mode():
            outputs = module(*(torch.from_numpy(array).to(device) for array in arrays))
            # NumPy has no bf16.
            outputs = [x.float() if x.is_floating_point() else x for x in outputs]
            return [output.contiguous().cpu().numpy() for output in outputs]

    return call_module


@cache
def _print_export_notice() -> None:
    """Print once, and only to a terminal, as progress bars do."""
    if sys.stderr and sys.stderr.isatty():
        print("Preparing the network for its first use: up to a minute.", file=sys.stderr)


def _export_module(module: nn.Module, example_inputs: Sequence[NDArray[Any]], path: Path) -> None:
    import torch

    tensors = tuple(torch.from_numpy(example) for example in example_inputs)
    shapes = tuple({0: torch.export.Dim.DYNAMIC} if tensor.ndim else None for tensor in tensors)
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            torch.onnx.export(
                module.eval(),
                tensors,
                path,
                dynamic_shapes=shapes,
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ExportError("This model does not export to ONNX. Use the torch engine.") from error
    finally:
        logger.setLevel(previous_level)
