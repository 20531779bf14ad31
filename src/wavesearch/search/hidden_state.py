"""A network's hidden state after one pass, which is expanded to map pixels only when it is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wavesearch.arrays import Float32Array, Int32Array, Region, allocate_lazy_zeros


@dataclass(frozen=True, eq=False)
class HiddenState:
    """It is zero outside `region`, which is in the pixels of a map of `map_shape`."""

    table: Float32Array  # [slots, channels]
    slots: Int32Array  # for each cell of `region`, its row of `table`
    region: Region
    cell_size: int
    map_shape: tuple[int, int]

    @property
    def channel_count(self) -> int:
        return int(self.table.shape[1])

    def to_pixels(self, channels: Sequence[int]) -> Float32Array:
        """Return the planes of `channels`, [channels, H, W]."""
        planes = allocate_lazy_zeros((len(channels), *self.map_shape), np.float32)
        height, width = planes[0][self.region].shape
        slots = self.slots.repeat(self.cell_size, 1).repeat(self.cell_size, 0)[:height, :width]
        for plane, channel in zip(planes, channels, strict=True):
            plane[self.region] = self.table[:, channel].copy().take(slots)
        return planes
