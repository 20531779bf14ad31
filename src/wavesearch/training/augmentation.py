"""Map augmentation: rotated and scaled district crops, with random alleys, fences and corners."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float64Array, Mask
from wavesearch.errors import RunError
from wavesearch.jit import compile_kernel

_MAX_ATTEMPTS = 10_000
# Values of `width` that select the thinnest line whose pixels are 8-connected, or 4-connected.
_DIAGONAL, _ORTHOGONAL = -1.0, -2.0


class ObstacleSampler:
    """`sources` are obstacle planes, each with the mask of its training region.

    A crop has `size` × `size` pixels. 70 % are resampled at a random angle, and at a log-uniform
    number of source pixels per pixel within `scale_range`.
    """

    def __init__(
        self, sources: Sequence[tuple[Mask, Mask]], size: int, scale_range: tuple[float, float]
    ) -> None:
        self._sources, self.size, self._scale_range = sources, size, scale_range

    def sample_obstacles(self, rng: Generator) -> Mask:
        """Return an obstacle plane of `size` × `size` pixels."""
        if rng.random() < 0.1:
            blocked = np.ones((self.size, self.size), np.bool_)
            _carve_alleys(blocked, int(rng.integers(4, 9)), rng)
        else:
            # Of a few crops, the one with the most obstacle edges.
            crops = [self._sample_crop(rng) for _ in range(rng.integers(1, 4))]
            blocked = max(crops, key=lambda crop: np.count_nonzero(crop[1:, 1:] != crop[:-1, :-1]))
            if rng.random() < 0.4:
                _carve_alleys(blocked, int(rng.integers(1, 5)), rng)
        if rng.random() < 0.65:
            _add_fences(blocked, int(rng.integers(1, 6)), rng)
        if rng.random() < 0.2:
            _add_touching_corners(blocked, int(rng.integers(1, 4)), rng)
        return blocked

    def _sample_crop(self, rng: Generator) -> Mask:
        blocked, allowed = self._sources[int(rng.integers(len(self._sources)))]
        crop = np.empty((self.size, self.size), np.bool_)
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
        raise RunError(
            f"A district's training region holds no crop of {self.size} × {self.size} cells. "
            "Name a larger district, or hold out less of it."
        )


def _sample_polyline(
    size: int, min_length: float, max_length: float, rng: Generator
) -> Float64Array:
    """Return the (n, 2) vertices of one to three segments; 30 % are axis-parallel."""
    segment_count = int(rng.integers(1, 4))
    if rng.random() < 0.3:
        turns = rng.choice([-1, 1], segment_count)
        angles = math.pi / 2 * (rng.integers(4) + turns.cumsum())
    else:
        angles = rng.uniform(0, 2 * math.pi) + rng.normal(0, 0.9, segment_count).cumsum()
    steps = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    steps *= rng.uniform(min_length, max_length, (segment_count, 1))
    first = rng.uniform(0, size, 2) - steps[0] * rng.random()
    return np.concatenate([first[None], steps]).cumsum(axis=0)


def _carve_alleys(blocked: Mask, count: int, rng: Generator) -> None:
    for choice in rng.random(count):
        # Pixels that touch only at corners make an alley that looks open, and is not.
        width = _DIAGONAL if choice < 0.1 else _ORTHOGONAL if choice < 0.4 else rng.uniform(1.2, 5)
        _draw_polyline(blocked, _sample_polyline(len(blocked), 10, 50, rng), width, False)


def _add_fences(blocked: Mask, count: int, rng: Generator) -> None:
    for choice in rng.random(count):
        width = (
            _DIAGONAL if choice < 0.15 else _ORTHOGONAL if choice < 0.85 else rng.uniform(1.2, 5)
        )
        fence = np.zeros_like(blocked)
        vertices = _sample_polyline(len(blocked), 15, 80, rng)
        _draw_polyline(fence, vertices, width, True)
        if rng.random() < 0.2:  # a second, nearly parallel one
            offsets = rng.uniform(-6, 6, 2) + rng.normal(size=vertices.shape)
            _draw_polyline(fence, vertices + offsets, width, True)
        if rng.random() < 0.35 and len(pixels := np.argwhere(fence & ~blocked)):
            for row, column in pixels[rng.integers(len(pixels), size=rng.integers(1, 3))]:
                gap = int(rng.integers(1, 4))
                fence[row : row + gap, column : column + gap] = False
        blocked |= fence


def _add_touching_corners(blocked: Mask, count: int, rng: Generator) -> None:
    """Add pairs of rectangles whose corners touch, or leave a gap of one pixel."""
    for _ in range(count):
        view = blocked[::-1] if rng.random() < 0.5 else blocked
        row, column = rng.integers(2, len(blocked) - 2, 2)
        up, left, down, right = rng.integers(1, 25, 4)
        row_gap, column_gap = rng.random(2) < 0.25
        view[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = False
        view[max(row - up, 0) : row, max(column - left, 0) : column] = True
        view[row + row_gap : row + down + 1, column + column_gap : column + right + 1] = True


@compile_kernel
def _draw_polyline(plane: Mask, vertices: Float64Array, width: float, value: bool) -> None:
    for index in range(len(vertices) - 1):
        start_row, start_column = vertices[index, 0], vertices[index, 1]
        down, right = vertices[index + 1, 0] - start_row, vertices[index + 1, 1] - start_column
        length = math.hypot(down, right)
        down, right = down / length, right / length
        radius = width / 2
        if width == _DIAGONAL:
            radius = max(abs(down), abs(right)) / 2
        elif width == _ORTHOGONAL:
            radius = (abs(down) + abs(right)) / 2
        for row in range(plane.shape[0]):
            for column in range(plane.shape[1]):
                along = (row - start_row) * down + (column - start_column) * right
                across = (row - start_row) * right - (column - start_column) * down
                if abs(across) <= radius and -radius <= along <= length + radius:
                    plane[row, column] = value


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
