"""The price network: an MLP from a cell's clearance and classes to its price.

It reads no neighbouring cell. So a window has the same prices as the whole map, and the network
runs once for each distinct combination of inputs, of which a city has a few thousand.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from wavesearch.config import BaseConfig
from wavesearch.maps.grid_map import (
    CLEARANCE_PRICE,
    MAX_PRICE,
    MIN_PRICE,
    Map,
    compute_clearance_prices,
)
from wavesearch.maps.metadata import get_class_names

_MAX_PLANE_COUNT = 16  # so that a cell's classes fit one int64
_CLEARANCE_LEVEL_COUNT = 65
_PRICE_RANGE = MAX_PRICE - MIN_PRICE
_ORDINAL_PLANES = ("noise",)  # one scaled input; the other planes are one-hot


class PriceNetworkConfig(BaseConfig):
    """The recipe's [size]. Training replaces `planes=None` by the district's class planes."""

    width: PositiveInt = Field(default=16, description="The hidden width")
    planes: tuple[str, ...] | None = Field(
        default=None,
        max_length=_MAX_PLANE_COUNT,
        description="The class planes that it reads; none means the district's",
    )


class EncodedMap(NamedTuple):
    features: Tensor  # [distinct cells, inputs]
    indices: Tensor  # [rows, columns], into `features`
    extra_price: Tensor  # [rows, columns]: what price layers add to the clearance price


def encode_map(grid_map: Map, planes: Sequence[str]) -> EncodedMap:
    """Return the network's inputs: the clearance price and the class `planes`, from 0 to 1."""
    # A window keeps the prices of obstacles outside it, which may lie along its whole border.
    walled = np.pad(grid_map.blocked, 1, constant_values=True)
    max_clearance_price = compute_clearance_prices(walled, CLEARANCE_PRICE)[1:-1, 1:-1]
    clearance_price = np.minimum(grid_map.price, max_clearance_price)
    levels = np.rint((clearance_price - MIN_PRICE) / _PRICE_RANGE * (_CLEARANCE_LEVEL_COUNT - 1))

    class_counts = [len(get_class_names(name)) for name in planes]
    counts = (_CLEARANCE_LEVEL_COUNT, *class_counts)
    values = (levels.astype(np.uint8), *(grid_map.classes[name] for name in planes))
    keys = np.ravel_multi_index(values, counts)
    distinct_keys = np.sort(np.unique_values(keys))
    distinct_levels, *distinct_classes = np.unravel_index(distinct_keys, counts)
    columns = [distinct_levels / (_CLEARANCE_LEVEL_COUNT - 1)]
    for name, classes, count in zip(planes, distinct_classes, class_counts, strict=True):
        is_ordinal = name in _ORDINAL_PLANES
        columns.append(classes / (count - 1) if is_ordinal else np.eye(count)[classes, 1:])
    arrays = (
        np.column_stack(columns).astype(np.float32),
        np.searchsorted(distinct_keys, keys),
        grid_map.price - clearance_price,
    )
    return EncodedMap(*map(torch.from_numpy, arrays))


class PriceNetwork(nn.Module):
    def __init__(self, config: PriceNetworkConfig) -> None:
        super().__init__()
        self.planes = config.planes or ()
        class_input_count = sum(
            1 if name in _ORDINAL_PLANES else len(get_class_names(name)) - 1 for name in self.planes
        )
        self.stem = nn.Linear(1 + class_input_count, config.width)
        self.hidden = nn.Linear(config.width, config.width)
        self.head = nn.Linear(config.width, 1)
        # A class that no example comes near then keeps the price of class 0, not a random one.
        nn.init.zeros_(self.stem.weight[:, 1:])

    def forward(self, encoded: EncodedMap) -> Tensor:
        """Return the prices [rows, columns]: the learned price, plus that of price layers."""
        weight = self.head.weight
        hidden = self.hidden(self.stem(encoded.features.to(weight)).relu()).relu()
        learned: Tensor = MIN_PRICE + _PRICE_RANGE * (self.head(hidden) - 1).sigmoid()
        prices = learned.take(encoded.indices.to(weight.device)) + encoded.extra_price.to(weight)
        return prices.clamp(max=MAX_PRICE)
