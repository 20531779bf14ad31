"""The price network's configuration and inputs. This module does not import torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from wavesearch.arrays import Float32Array, Int64Array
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
PRICE_RANGE = MAX_PRICE - MIN_PRICE
_ORDINAL_PLANES = ("noise",)  # one scaled input; the other planes are one-hot


class PriceNetworkConfig(BaseConfig):
    """The recipe's [size]. Training replaces `planes=None` by the district's class planes."""

    width: PositiveInt = Field(default=16, description="The hidden width")
    planes: tuple[str, ...] | None = Field(
        default=None,
        max_length=_MAX_PLANE_COUNT,
        description="The class planes that it reads; none means the district's",
    )

    @property
    def input_count(self) -> int:
        """The width of `EncodedMap.features`."""
        return 1 + sum(
            1 if name in _ORDINAL_PLANES else len(get_class_names(name)) - 1
            for name in self.planes or ()
        )


class EncodedMap(NamedTuple):
    features: Float32Array  # [distinct cells, inputs]
    indices: Int64Array  # [rows, columns], into `features`
    extra_price: Float32Array  # [rows, columns]: what price layers add to the clearance price


def encode_map(grid_map: Map, planes: Sequence[str]) -> EncodedMap:
    """Return the network's inputs: the clearance price and the class `planes`, from 0 to 1."""
    # A window keeps the prices of obstacles outside it, which may lie along its whole border.
    walled = np.pad(grid_map.blocked, 1, constant_values=True)
    max_clearance_price = compute_clearance_prices(walled, CLEARANCE_PRICE)[1:-1, 1:-1]
    clearance_price = np.minimum(grid_map.price, max_clearance_price)
    levels = np.rint((clearance_price - MIN_PRICE) / PRICE_RANGE * (_CLEARANCE_LEVEL_COUNT - 1))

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
    return EncodedMap(
        np.column_stack(columns).astype(np.float32),
        np.searchsorted(distinct_keys, keys),
        grid_map.price - clearance_price,
    )
