"""The engines that run a function of tensors on NumPy arrays: ONNX Runtime and eager torch."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from wavesearch.errors import InputError
from wavesearch.hardware import get_torch_device

if TYPE_CHECKING:
    from torch import nn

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
            raise ExportError("has an operation that ONNX Runtime lacks") from error
        self._input_names = [node.name for node in self._session.get_inputs()]
        self._output_names = [node.name for node in self._session.get_outputs()]

    def __call__(self, *arrays: NDArray[Any]) -> Sequence[NDArray[Any]]:
        inputs = dict(zip(self._input_names, arrays, strict=True))
        outputs: Sequence[NDArray[Any]] = self._session.run(self._output_names, inputs)
        return outputs


def wrap_torch_module(module: Callable[..., Any], device: str = "cpu") -> ArrayFunction:
    """Return `module`, which is on `device` and returns tensors, as a function of arrays."""
    import torch

    def call_module(*arrays: NDArray[Any]) -> Sequence[NDArray[Any]]:
        with torch.inference_mode():
            result = module(*(torch.from_numpy(array).to(device) for array in arrays))
            outputs = [result] if isinstance(result, torch.Tensor) else result
            # NumPy has no bf16.
            outputs = [x.float() if x.is_floating_point() else x for x in outputs]
            return [output.contiguous().cpu().numpy() for output in outputs]

    return call_module


def export_function(
    model: nn.Module,
    function: Callable[..., Any],
    example_inputs: Sequence[NDArray[Any]],
    dynamic_axes: Sequence[int],
    path: Path,
) -> None:
    """Write `function`, which uses the weights of `model`, to the ONNX file `path`."""
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    class ExportedFunction(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, inputs: Sequence[torch.Tensor]) -> Any:
            return function(*inputs)

    _print_export_notice()
    tensors = [torch.from_numpy(example) for example in example_inputs]
    shapes = [
        {
            axis: torch.export.Dim.DYNAMIC
            for axis, size in enumerate(tensor.shape)
            if axis in dynamic_axes and size > 1
        }
        for tensor in tensors
    ]
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with (
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            program: Any = torch.onnx.export(
                ExportedFunction().eval(), (tensors,), dynamic_shapes=(shapes,), verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise ExportError("does not export to ONNX") from error
    finally:
        logger.setLevel(previous_level)
    ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with absolute paths
    program.save(path, external_data=False)


@cache
def _print_export_notice() -> None:
    """Print once, and only to a terminal, as progress bars do."""
    if sys.stderr and sys.stderr.isatty():
        print("Preparing the network for its first use: up to a minute.", file=sys.stderr)
