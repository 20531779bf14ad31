"""What runs a LoopedModule for the rollout loop: the module itself, or its ONNX export."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.networks.loading import ModelLoader

if TYPE_CHECKING:
    from wavesearch.networks.looped_module import LoopedModule

type StepResults = tuple[Iterable[Any], Float32Array, Float32Array]


class Backend(ABC):
    """A module's methods for the loop. Planes and scratchpads are one route's, in any form."""

    is_cpu = True

    @abstractmethod
    def initialize(self, planes: NDArray[Any]) -> tuple[Any, Any]:
        """Return `planes` in the form that `step` takes, and the first scratchpad."""

    @abstractmethod
    def step(
        self, planes: Sequence[Any], scratchpads: Sequence[Any], states: Int64Array
    ) -> StepResults:
        """Return the next scratchpads, the state logits and the summaries, for one map shape."""

    @abstractmethod
    def decode(self, scratchpad: Any) -> Mask:
        """Return the drawing."""

    def to_numpy(self, values: Any) -> NDArray[Any]:
        return np.asarray(values)

    def from_numpy(self, values: NDArray[Any]) -> Any:
        return values


class TorchBackend(Backend):
    """Calls `module`, which is on `device`, so that its hooks fire on every pass."""

    def __init__(self, module: LoopedModule, device: object = "cpu") -> None:
        import torch

        self._torch, self._module, self._device = torch, module, torch.device(str(device))
        self.is_cpu = self._device.type == "cpu"

    def initialize(self, planes: NDArray[Any]) -> tuple[Any, Any]:
        with self._torch.inference_mode():
            tensor = self.from_numpy(planes)
            return tensor, self._module.initialize(tensor[None])[0]

    def step(
        self, planes: Sequence[Any], scratchpads: Sequence[Any], states: Int64Array
    ) -> StepResults:
        with self._torch.inference_mode():
            inputs = (self._torch.stack([*tensors]) for tensors in (planes, scratchpads))
            written, state_logits, summaries = self._module(*inputs, self.from_numpy(states))
            return written.unbind(), self.to_numpy(state_logits), self.to_numpy(summaries)

    def decode(self, scratchpad: Any) -> Mask:
        with self._torch.inference_mode():
            return self.to_numpy(self._module.decode(scratchpad[None])[0])

    def to_numpy(self, values: Any) -> NDArray[Any]:
        # NumPy has no bf16.
        return np.asarray((values.float() if values.is_floating_point() else values).cpu())

    def from_numpy(self, values: NDArray[Any]) -> Any:
        return self._torch.as_tensor(values, device=self._device)


class OnnxBackend(Backend):
    """The exported methods of the model of `loader`. See `load_backend` for the arguments."""

    def __init__(self, loader: ModelLoader, planes: NDArray[Any], axes: Sequence[int]) -> None:
        def load(method: str, *examples: NDArray[Any]) -> Any:
            return loader.load_function(
                method, lambda model: getattr(model, method), *examples, dynamic_axes=axes
            )

        planes = np.stack([planes, planes])  # an export would treat a size of 1 as constant
        self._initialize = load("initialize", planes)
        (scratchpads,) = self._initialize(planes)
        self._step = load("forward", planes, scratchpads, np.zeros(2, np.int64))
        self._decode = load("decode", scratchpads)

    def initialize(self, planes: NDArray[Any]) -> tuple[Any, Any]:
        return planes, self._initialize(planes[None])[0][0]

    def step(
        self, planes: Sequence[Any], scratchpads: Sequence[Any], states: Int64Array
    ) -> StepResults:
        written, state_logits, summaries = self._step(
            np.stack(planes), np.stack(scratchpads), states
        )
        return written, state_logits, summaries

    def decode(self, scratchpad: Any) -> Mask:
        drawing: Mask = self._decode(scratchpad[None])[0][0]
        return drawing


def load_backend(
    loader: ModelLoader, example_planes: NDArray[Any], dynamic_axes: Sequence[int] = (0,)
) -> Backend:
    """Return the ONNX export if the loader's runtime uses one, and else the module in torch.

    `example_planes` has no batch axis. `dynamic_axes` is (0, 2, 3) if the map's shape may vary.
    """
    if loader.uses_onnx:
        return OnnxBackend(loader, example_planes, dynamic_axes)
    return TorchBackend(loader.get_model(), loader.runtime.device)
