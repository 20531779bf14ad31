"""Check stored tensors against a model's. This module does not import torch."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from typing import Any

from wavesearch.errors import RunError


def validate_tensors(
    tensors: Mapping[str, Any],
    expected_shapes: Mapping[str, tuple[int, ...]],
    finite_names: Container[str],
    source: object,
    hint: str | None = None,
) -> None:
    """Raise RunError that names `source` and the first mismatch. `tensors` may be NumPy arrays."""
    for name in sorted(expected_shapes.keys() | tensors.keys()):
        if name not in tensors:
            problem = "is missing"
        elif name not in expected_shapes:
            problem = "is not part of the model"
        elif (shape := tuple(tensors[name].shape)) != expected_shapes[name]:
            problem = f"has shape {shape}, not {expected_shapes[name]}"
        elif name in finite_names and not (abs(tensors[name]) < math.inf).all():
            problem = "holds values that are not finite"
        else:
            continue
        raise RunError(
            f"The weights in {source} do not fit the model: the tensor {name} {problem}. "
            + (hint or "Use the weights and the config of the same run.")
        )
