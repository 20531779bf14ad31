"""The parts that several tasks share: sample pools and symmetries."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP
from wavesearch.training import symmetries
from wavesearch.training.pool import PriorityReplayBuffer, ReplayBuffer, SamplePool


@dataclass
class Sample:
    plane: np.ndarray
    hidden_state: torch.Tensor
    goal: tuple[int, int]
    age: int = 0


def create_sample(rng):
    goal = tuple(rng.integers(9, size=2).tolist())
    return Sample(rng.random((2, 3)) < 0.5, torch.tensor(rng.random(4)), goal, int(rng.integers(9)))


def test_restored_pool_has_the_same_values_and_types():
    pool, restored = (SamplePool(create_sample, n, np.random.default_rng(n)) for n in (3, 5))
    restored.restore(pool.serialize())
    assert repr(restored.samples) == repr(pool.samples)


def test_pool_replaces_only_an_ended_sample():
    rng = np.random.default_rng(0)
    pool = SamplePool(lambda rng: rng.random(), 2, rng)
    pool.update(0, 5, rng)
    previous = pool[1]
    pool.update(1, None, rng)
    assert pool[0] == 5
    assert 0 < pool[1] != previous


def test_replay_buffers_keep_the_latest_or_the_hardest():
    latest, hardest = ReplayBuffer("a", capacity=2), PriorityReplayBuffer("aa")
    for sample, priority in zip("bcde", [3, 1, 2, 0.5], strict=True):
        latest.add(sample)
        hardest.add(sample, priority)
    assert (latest.samples, hardest.samples) == (["d", "e"], ["b", "d"])


@pytest.mark.parametrize("index", range(symmetries.SYMMETRY_COUNT))
def test_symmetry_moves_planes_cells_and_directions_together(index):
    plane = np.arange(25).reshape(5, 5)
    moved = symmetries.apply_symmetry(plane, index)
    assert symmetries.apply_symmetry(torch.tensor(plane)[None], index)[0].tolist() == moved.tolist()
    np.testing.assert_array_equal(symmetries.invert_symmetry(moved, index), plane)
    row, column = symmetries.transform_cell((1, 2), 5, index)
    for before, after in enumerate(symmetries.transform_directions(np.arange(8), index)):
        expected = plane[1 + ROW_STEP[before], 2 + COLUMN_STEP[before]]
        assert moved[row + ROW_STEP[after], column + COLUMN_STEP[after]] == expected
