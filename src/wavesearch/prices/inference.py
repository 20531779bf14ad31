"""`PriceNetwork.forward` in NumPy, since importing torch takes longer than pricing a town.

It is tested against the definition in model.py. In float64, the float32 prices depend neither on
the tile nor on the processor.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from wavesearch.arrays import Float64Array
from wavesearch.errors import RunError
from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE
from wavesearch.prices.inputs import PRICE_RANGE, EncodedMap, PriceNetworkConfig
from wavesearch.runs.tensor_validation import validate_tensors

type PriceWeights = Mapping[str, Float64Array]  # the state dict of a PriceNetwork


def compute_prices(weights: PriceWeights, encoded: EncodedMap) -> Float64Array:
    """Return the prices [rows, columns]."""

    def apply_layer(name: str, inputs: Float64Array) -> Float64Array:
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    hidden = apply_layer("stem", encoded.features.astype(np.float64)).clip(min=0)
    logits = apply_layer("head", apply_layer("hidden", hidden).clip(min=0)) - 1
    learned = MIN_PRICE + PRICE_RANGE * (1 + np.tanh(logits / 2)) / 2
    prices: Float64Array = learned.take(encoded.indices) + encoded.extra_price
    return prices.clip(max=MAX_PRICE)


def read_price_weights(path: Path, config: PriceNetworkConfig) -> PriceWeights:
    """Return the weights in the file `path`. Raise RunError unless they fit `config`."""
    try:
        arrays = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:  # NumPy has no bf16
        raise RunError(f"{path} is corrupt ({error}). Copy or train the run again.") from error
    width, shapes = config.width, dict[str, tuple[int, ...]]()
    layers = {"stem": (width, config.input_count), "hidden": (width, width), "head": (1, width)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    validate_tensors(arrays, shapes, finite_names=shapes, source=path)
    return {name: array.astype(np.float64) for name, array in arrays.items()}
