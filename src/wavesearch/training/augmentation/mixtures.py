"""The two mixtures of crops and generated obstacles that the networks train on.

A seed determines a run's samples, so a changed mixture no longer reproduces the shipped runs.
"""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Mask
from wavesearch.training.augmentation import obstacles
from wavesearch.training.augmentation.crops import (
    CropSources,
    RotatedCropSampler,
    StridedCropSampler,
)
from wavesearch.training.symmetries import apply_symmetry


class CityMixture:
    """Rotated and scaled crops with random alleys, fences and corners, for `dense` and `latent`."""

    def __init__(self, sources: CropSources, size: int, scale_range: tuple[float, float]) -> None:
        self._crops, self.size = RotatedCropSampler(sources, size, scale_range), size

    def sample_obstacles(self, rng: Generator) -> Mask:
        """Return an obstacle plane of `size` × `size` pixels."""
        if rng.random() < 0.1:
            blocked = np.ones((self.size, self.size), np.bool_)
            obstacles.carve_alleys(blocked, int(rng.integers(4, 9)), rng)
        else:
            # Of a few crops, the one with the most obstacle edges.
            crops = [self._crops.sample_crop(rng) for _ in range(rng.integers(1, 4))]
            blocked = max(crops, key=lambda crop: np.count_nonzero(crop[1:, 1:] != crop[:-1, :-1]))
            if rng.random() < 0.4:
                obstacles.carve_alleys(blocked, int(rng.integers(1, 5)), rng)
        if rng.random() < 0.65:
            obstacles.add_fences(blocked, int(rng.integers(1, 6)), rng)
        if rng.random() < 0.2:
            obstacles.add_touching_corners(blocked, int(rng.integers(1, 4)), rng)
        return blocked


class ScatterMixture:
    """Random scatter, crops, mazes and lattices, some with clutter, for `frontier`."""

    def __init__(self, sources: CropSources, size: int) -> None:
        self._crops, self.size = StridedCropSampler(sources, size, (1, 1, 2, 3, 5)), size

    def sample_obstacles(self, rng: Generator) -> Mask:
        """Return an obstacle plane of `size` × `size` pixels."""
        selector = rng.random()
        if selector < 0.36:
            blocked = self._crops.sample_crop(rng)
        elif selector < 0.43:
            blocked = obstacles.sample_lattice(self.size, rng)
        elif selector < 0.56:
            blocked = obstacles.sample_maze(self.size, rng)
        else:
            blocked = rng.random((self.size, self.size)) < rng.uniform(0, 0.45)
        if rng.random() < 0.3:
            blocked = blocked | obstacles.sample_clutter(self.size, rng)
        is_mirrored, turn_count = rng.integers(2), int(rng.integers(4))
        symmetry_index = 4 + (turn_count + 1) % 4 if is_mirrored else turn_count
        transformed: Mask = apply_symmetry(blocked, symmetry_index)
        return transformed
