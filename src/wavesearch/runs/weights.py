"""Read, write and strictly load a model's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from wavesearch.errors import RunError
from wavesearch.files import write_bytes


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors in the safetensors file `path`, by name."""
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise RunError(f"{path} is corrupt ({error}). Copy or train the run again.") from error


def write_weights(model: nn.Module, path: Path) -> None:
    """Write the state dict of `model` to the safetensors file `path`."""
    # Cloned, since safetensors rejects the tied weights that a custom model may have.
    tensors = {
        name: tensor.cpu().contiguous().clone() for name, tensor in model.state_dict().items()
    }
    write_bytes(path, safetensors.torch.save(tensors))


def load_weights_strict(
    model: nn.Module,
    tensors: Mapping[str, Tensor],
    source: object,
    hint: str = "Use the weights and the config of the same run.",
) -> None:
    """Load `tensors` into `model`; raise RunError that names `source` and the first mismatch."""
    expected = model.state_dict()
    parameters = dict(model.named_parameters())  # a buffer may be a mask of infinities
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in tensors:
            problem = "is missing"
        elif name not in expected:
            problem = "is not part of the model"
        elif tensors[name].shape != expected[name].shape:
            problem = f"has shape {tuple(tensors[name].shape)}, not {tuple(expected[name].shape)}"
        elif name in parameters and not tensors[name].isfinite().all():
            problem = "holds values that are not finite"
        else:
            continue
        raise RunError(
            f"The weights in {source} do not fit the model: the tensor {name} {problem}. {hint}"
        )
    model.load_state_dict(tensors)
