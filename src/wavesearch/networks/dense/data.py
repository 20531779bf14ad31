"""Training episodes: city crops with random alleys, fences and touching corners. No mazes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float32Array, Float64Array, Mask
from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.teacher import UNREACHABLE, DenseTeacher, Episode
from wavesearch.search.cells import downsample_mask
from wavesearch.training.augmentation.mixtures import CityMixture

CROP_SIZE = 48
SCALE_RANGE = 0.8, 2.0  # metres per pixel
_MARGIN = 12  # free pixels around a crop, in which a wave starts before it enters


class EpisodeSampler:
    """`sources` are obstacle planes, each with the mask of its training region."""

    def __init__(
        self, sources: Sequence[tuple[Mask, Mask]], band: float, cost_teacher: DenseTeacher
    ) -> None:
        self._obstacles = CityMixture(sources, CROP_SIZE, SCALE_RANGE)
        self._band, self._teacher = band, cost_teacher

    def sample_episode(self, rng: Generator) -> Episode:
        """Return an episode that starts at a point, or at a front that enters the crop."""
        while True:
            blocked = self._obstacles.sample_obstacles(rng)
            if np.count_nonzero(~blocked) < CROP_SIZE:
                continue
            price = self._teacher.compute_prices(blocked)
            if rng.random() < 0.2:
                start = int(rng.choice(np.flatnonzero(downsample_mask(~blocked))))
                seed_cost = teacher.create_cell_seeds(blocked, start)
            elif (front_cost := _sample_front(blocked, price, rng)) is not None:
                seed_cost = front_cost
            else:
                continue
            cost = self._teacher.compute_costs(blocked, price, seed_cost)
            true_depth = teacher.compute_true_depth(cost, self._band)
            return Episode(blocked, price, cost, teacher.create_scratchpad_depth(true_depth))


def _sample_front(blocked: Mask, price: Float32Array, rng: Generator) -> Float64Array | None:
    """Return the costs, relative to its front, of a wave that has just entered the crop.

    Returns None if the sampled wave cannot enter.
    """
    size, crop = CROP_SIZE + 2 * _MARGIN, np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    outer_blocked, outer_price = np.zeros((size, size), np.bool_), np.ones((size, size), np.float32)
    outer_blocked[crop], outer_price[crop] = blocked, price
    # The front passes through a free pixel near the crop's edge, and starts beyond that edge.
    rows, columns = np.nonzero(~blocked)
    side = int(rng.integers(4))
    inset = (rows, columns, CROP_SIZE - 1 - rows, CROP_SIZE - 1 - columns)[side]
    if not len(near_edge := np.flatnonzero((inset >= 2) & (inset < 14))):
        return None
    index = rng.choice(near_edge)
    goal = int(rows[index]) + _MARGIN, int(columns[index]) + _MARGIN
    seed_cost = np.full((size, size), UNREACHABLE)
    edge = (seed_cost[0], seed_cost[:, 0], seed_cost[-1], seed_cost[:, -1])[side]
    first = int(rng.integers(size))
    edge[first : first + (1 if rng.random() < 0.6 else rng.integers(size))] = 0
    edge[first] = 0
    cost = teacher.search_from_seeds(outer_blocked, outer_price, seed_cost, goal=goal).cost
    if cost[goal] == UNREACHABLE:
        return None
    return np.where(cost[crop] < UNREACHABLE, cost[crop] - cost[goal], UNREACHABLE)
