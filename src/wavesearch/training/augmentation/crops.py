"""Square crops of districts, which never read a pixel outside a training region."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from wavesearch.arrays import Int64Array, Mask
from wavesearch.errors import RunError
from wavesearch.jit import compile_kernel

_MAX_ATTEMPTS = 10_000

type CropSources = Sequence[tuple[Mask, Mask]]  # obstacle planes, each with its training mask


class StridedCropSampler:
    """Axis-parallel crops of `size` × `size` pixels, at `strides` source pixels per pixel."""

    def __init__(self, sources: CropSources, size: int, strides: Sequence[int]) -> None:
        self._size = size
        self._sources = [
            (blocked, stride, origins)
            for blocked, training_mask in sources
            for stride in strides
            if len(origins := _find_crop_origins(training_mask, size * stride))
        ]
        if not self._sources:
            raise _create_region_error(size)

    def sample_crop(self, rng: Generator) -> Mask:
        blocked, stride, origins = self._sources[rng.integers(len(self._sources))]
        top, left = origins[rng.integers(len(origins))]
        return blocked[top::stride, left::stride][: self._size, : self._size]


class RotatedCropSampler:
    """Crops of `size` × `size` pixels.

    70 % are resampled at a random angle, and at a log-uniform number of source pixels per pixel
    within `scale_range`.
    """

    def __init__(self, sources: CropSources, size: int, scale_range: tuple[float, float]) -> None:
        self._sources, self._size, self._scale_range = sources, size, scale_range

    def sample_crop(self, rng: Generator) -> Mask:
        blocked, allowed = self._sources[int(rng.integers(len(self._sources)))]
        crop = np.empty((self._size, self._size), np.bool_)
        min_scale, max_scale = self._scale_range
        for _ in range(_MAX_ATTEMPTS):
            row, column, rotation, zoom, choice = rng.random(5).tolist()
            if choice < 0.3:
                angle, scale = math.pi / 2 * int(4 * rotation), 1.0
            else:
                angle, scale = 2 * math.pi * rotation, min_scale * (max_scale / min_scale) ** zoom
            centre = float(int(row * blocked.shape[0])), float(int(column * blocked.shape[1]))
            if _resample_crop(blocked, allowed, centre, angle, scale, crop):
                return crop[::-1].copy() if rng.random() < 0.5 else crop
        raise _create_region_error(self._size)


def _create_region_error(size: int) -> RunError:
    return RunError(
        f"A district's training region holds no crop of {size} × {size} cells. "
        "Give --district a larger one that is split into training and held-out regions."
    )


def _find_crop_origins(training_mask: Mask, size: int) -> Int64Array:
    """Return the origins, every 3 cells, of the `size` × `size` squares within `training_mask`."""
    is_origin = ndimage.minimum_filter(training_mask, size, mode="constant", origin=-(size // 2))
    return 3 * np.argwhere(is_origin[::3, ::3])


@compile_kernel
def _resample_crop(
    blocked: Mask,
    allowed: Mask,
    centre: tuple[float, float],
    angle: float,
    scale: float,
    crop: Mask,
) -> bool:
    """Fill `crop` by nearest-neighbour sampling; return whether it lies wholly on `allowed`."""
    cosine, sine, middle = scale * math.cos(angle), scale * math.sin(angle), (len(crop) - 1) / 2
    for row in range(len(crop)):
        for column in range(len(crop)):
            source_row = math.floor(centre[0] + cosine * (row - middle) - sine * (column - middle))
            source_column = math.floor(
                centre[1] + sine * (row - middle) + cosine * (column - middle)
            )
            if not (
                0 <= source_row < blocked.shape[0]
                and 0 <= source_column < blocked.shape[1]
                and allowed[source_row, source_column]
            ):
                return False
            crop[row, column] = blocked[source_row, source_column]
    return True
