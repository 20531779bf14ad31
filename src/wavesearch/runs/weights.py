"""Read, write and strictly load a model's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from wavesearch.errors import RunError
from wavesearch.files import write_bytes
from wavesearch.runs.tensor_validation import validate_tensors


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
    hint: str | None = None,
) -> None:
    """Load `tensors` into `model`; raise RunError that names `source` and the first mismatch."""
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    parameters = dict(model.named_parameters())  # a buffer may be a mask of infinities
    validate_tensors(tensors, shapes, parameters, source, hint)
    model.load_state_dict(tensors)
