"""The teacher's labels and the training episodes."""

import numpy as np
import pytest
from scipy import ndimage

from wavesearch.errors import RunError
from wavesearch.networks.dense import teacher
from wavesearch.networks.dense.config import EMPTY
from wavesearch.networks.dense.cpu_backend import PatchList
from wavesearch.networks.dense.data import CROP_SIZE, EpisodeSampler
from wavesearch.networks.dense.probe import compute_open_sides
from wavesearch.networks.dense.teacher import OFF_PATH, ON_PATH, UNREACHABLE, Episode
from wavesearch.training.augmentation.mixtures import CityMixture

BAND = 20.0
GRID_SIZE = CROP_SIZE // 2


def create_episode(blocked, start_cell, front):
    price = np.ones(blocked.shape, np.float32)
    seeds = teacher.create_cell_seeds(blocked, start_cell)
    cost = teacher.search_from_seeds(blocked, price, seeds).cost
    cost[cost < UNREACHABLE] -= front
    depth = teacher.create_scratchpad_depth(teacher.compute_true_depth(cost, BAND))
    return Episode(blocked, price, cost, depth)


@pytest.fixture(scope="module")
def episodes():
    rng = np.random.default_rng(0)
    blocked = ndimage.gaussian_filter(rng.normal(size=(300, 300)), 5) > 0.02
    sampler = EpisodeSampler([(blocked, np.ones_like(blocked))], BAND, teacher.DenseTeacher(3.2))
    return [sampler.sample_episode(rng) for _ in range(60)]


def test_depth_is_the_cost_behind_the_front_in_bands():
    episode = create_episode(np.zeros((CROP_SIZE, CROP_SIZE), bool), 0, front=BAND)
    # Cell n of the first row is 2n − 1 pixels from the start cell's nearest pixel.
    expected = [1, *((BAND - (2 * n - 1)) / BAND for n in range(1, 11)), EMPTY]
    assert episode.depth[:12] == pytest.approx(expected)


def test_wave_does_not_cross_a_fence_of_touching_corners():
    episode = create_episode(np.eye(CROP_SIZE, dtype=bool), 10, front=10 * BAND)
    is_reached = episode.depth.reshape(GRID_SIZE, GRID_SIZE) > EMPTY
    assert (is_reached == np.triu(np.ones_like(is_reached))).all()


def test_next_cursor_is_the_first_cell_of_depth_one_towards_the_start():
    blocked = np.ones((CROP_SIZE, CROP_SIZE), bool)
    blocked[0] = False
    episode, rng = create_episode(blocked, 0, front=2 * BAND), np.random.default_rng(0)
    for _ in range(30):
        sample = teacher.sample_back_pass(episode, BAND, rng)
        expected = [10] if sample.cursor > 10 else [sample.cursor, sample.cursor - 1]
        assert sample.cursor_probabilities.argmax() in expected
        first, last = sorted([sample.cursor, sample.previous])
        assert np.flatnonzero(sample.path_labels == ON_PATH).tolist() == [*range(first, last + 1)]
        assert (sample.path_labels[GRID_SIZE:] == OFF_PATH).all()  # wholly blocked cells


def test_path_label_holds_a_walkable_path_between_the_cursors(episodes):
    rng = np.random.default_rng(1)
    for episode in episodes:
        sample = teacher.sample_back_pass(episode, BAND, rng)
        cells = (sample.path_labels != OFF_PATH).reshape(GRID_SIZE, GRID_SIZE)
        walkable = cells.repeat(2, 0).repeat(2, 1) & ~episode.blocked
        seeds = teacher.create_cell_seeds(~walkable, sample.cursor)
        cost = teacher.search_from_seeds(~walkable, episode.price, seeds).cost
        assert teacher.compute_cell_costs(cost)[sample.previous] < UNREACHABLE


def test_cost_field_follows_from_the_pixels_behind_the_front(episodes):
    for episode in episodes:
        seeds = np.where(episode.cost <= 0, episode.cost, UNREACHABLE)
        cost = teacher.search_from_seeds(episode.blocked, episode.price, seeds).cost
        np.testing.assert_allclose(cost, episode.cost, atol=1e-6)


def test_symmetries_are_distinct_and_keep_the_scratchpad_on_its_field(episodes):
    variants = [episodes[0].apply_symmetry(index) for index in range(8)]
    assert len({variant.cost.tobytes() for variant in variants}) == 8
    for variant in variants:
        true_depth = teacher.compute_true_depth(variant.cost, BAND)
        assert (variant.depth == teacher.create_scratchpad_depth(true_depth)).all()


def test_crops_never_read_held_out_pixels():
    allowed = np.zeros((400, 400), bool)
    allowed[:, :200] = True
    samples = []
    for held_out_value in (False, True):
        blocked = np.where(allowed, np.eye(400, dtype=bool), held_out_value)
        sampler = CityMixture([(blocked, allowed)], CROP_SIZE, (0.8, 2.0))
        rng = np.random.default_rng(0)
        samples.append([sampler.sample_obstacles(rng) for _ in range(100)])
    assert np.array_equal(*samples)


def test_sampler_rejects_a_training_region_smaller_than_a_crop():
    sampler = EpisodeSampler(
        [(np.zeros((30, 30), bool), np.ones((30, 30), bool))], BAND, teacher.DenseTeacher(3.2)
    )
    with pytest.raises(RunError, match="48 × 48"):
        sampler.sample_episode(np.random.default_rng(0))


def test_open_sides_are_those_that_a_step_can_cross():
    blocked = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [1, 0, 1, 0], [0, 0, 1, 0]], bool)
    targets = compute_open_sides(PatchList(blocked).features[None, -4:]).reshape(4, 5)
    # North, east, south, west, split. Pixels beyond the map repeat those at its edge.
    assert targets.tolist() == [[1, 1, 0, 1, 1], [1, 1, 1, 1, 0], [0, 0, 1, 1, 0], [1, 1, 1, 0, 0]]


def test_decoy_is_never_the_next_cursor(episodes):
    rng, decoy_count = np.random.default_rng(2), 0
    for episode in episodes:
        sample = teacher.sample_back_pass(episode, BAND, rng)
        is_decoy = sample.depth != episode.depth
        assert sample.is_wrong_cursor[is_decoy].all()
        decoy_count += (sample.depth[is_decoy] >= 1).any()
    assert decoy_count > 5
