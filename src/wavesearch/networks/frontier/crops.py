"""The frontier network's training queries: obstacles, prices and endpoints on 32 × 32 cells."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from wavesearch.arrays import Float32Array, Mask
from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE, Map, compute_clearance_prices
from wavesearch.maps.scatter import generate_sharp_prices
from wavesearch.search.query import Query
from wavesearch.training.augmentation.crops import CropSources
from wavesearch.training.augmentation.mixtures import ScatterMixture

CROP_SIZE = 32
CROP_SHAPE = (CROP_SIZE, CROP_SIZE)


class CropSampler:
    """Samples queries. `sources` are obstacle planes, each with the mask of its training region."""

    def __init__(self, sources: CropSources, four_connected_probability: float = 0) -> None:
        self._obstacles = ScatterMixture(sources, CROP_SIZE)
        self._four_connected_probability = four_connected_probability

    def sample_query(self, rng: Generator) -> Query:
        """Return a random map with two free endpoints, which may be disconnected."""
        while not (grid_map := self._sample_map(rng)).free_cell_count:
            pass
        is_candidate = ~grid_map.blocked
        if rng.random() < 0.75:  # in dense scatter, most cells lie in tiny components
            labels, _ = ndimage.label(is_candidate)
            is_candidate = labels == np.bincount(labels[is_candidate]).argmax()
        free_cells = np.argwhere(is_candidate)
        start = free_cells[rng.integers(len(free_cells))]
        if rng.random() < 0.15:  # uniform sampling rarely gives endpoints this close
            free_cells = free_cells[np.abs(free_cells - start).max(axis=1) <= rng.integers(1, 5)]
        goal = free_cells[rng.integers(len(free_cells))]
        return Query(grid_map, tuple(start.tolist()), tuple(goal.tolist()))

    def _sample_map(self, rng: Generator) -> Map:
        blocked = self._obstacles.sample_obstacles(rng)
        connectivity = 4 if rng.random() < self._four_connected_probability else 8
        is_flat = rng.random() < (0.6 if connectivity == 4 else 0.17)
        price = np.ones(CROP_SHAPE, np.float32) if is_flat else _sample_prices(blocked, rng)
        if rng.random() < 0.05:  # emulates a tiny map, whose edge has no clearance price
            blocked[rng.integers(1, 9) :] = blocked[:, rng.integers(1, 17) :] = True
        return Map(blocked, price, connectivity=connectivity)


def _sample_prices(blocked: Mask, rng: Generator) -> Float32Array:
    selector = rng.random()
    if selector < 0.4:
        return generate_sharp_prices(CROP_SHAPE, rng)
    price = compute_clearance_prices(blocked, 4.0 if rng.random() < 0.85 else rng.uniform(0, 4))
    if selector < 0.52:  # a price layer, which adds to the clearance price
        price += generate_sharp_prices(CROP_SHAPE, rng) - MIN_PRICE
    return price.clip(MIN_PRICE, MAX_PRICE)
