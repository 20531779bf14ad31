"""The latent network's labels, and the loss's check of the network's own moves."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import wavesearch as ws
from wavesearch.networks.latent.config import LatentConfig
from wavesearch.networks.latent.data import (
    Crop,
    create_sample,
    sample_district_crop,
    sample_route_crop,
)
from wavesearch.networks.latent.loss import measure_routes
from wavesearch.networks.latent.model import LatentModel
from wavesearch.networks.latent.walkable import find_walkable_moves
from wavesearch.routes.finished import load_finished_routes
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP
from wavesearch.training.augmentation.mixtures import CityMixture

NORTH, WEST, NORTH_WEST = 0, 6, 7
MAZE_CONFIG = LatentConfig(cell_size=1, connectivity=4)


def test_only_cells_on_the_route_are_labelled_with_their_move_and_deadline():
    path = np.array([(0, 0), (0, 1), (0, 2), (1, 2)])
    sample = create_sample(Crop(np.zeros((3, 3), bool), [path]), MAZE_CONFIG, deadline=1.5)
    assert sample.moves.tolist() == [[-1, 3, 3], [-1, -1, 0], [-1, -1, -1]]
    assert sample.deadline[*path[1:].T].tolist() == [2, 3, 5]


def test_diagonal_of_pixels_is_a_diagonal_of_cells_at_either_parity():
    for offset in 0, 1:
        path = np.array([(index, index + offset) for index in range(7)])
        sample = create_sample(Crop(np.zeros((8, 8), bool), [path]), LatentConfig(), deadline=1)
        assert sample.moves.diagonal()[1:].tolist() == [NORTH_WEST] * 3


def test_walkable_moves_equal_connected_components_between_the_two_cells():
    blocked = np.random.default_rng(0).random((16, 16)) < 0.35
    blocked[:2, :2] = False
    is_walkable = find_walkable_moves(blocked, 2, 0, 0)
    for row, column, direction in np.ndindex(6, 6, 8):
        cells = np.array([(0, 0), (ROW_STEP[direction], COLUMN_STEP[direction])]) + 1
        cells += (row, column)
        (top, left), (bottom, right) = 2 * cells.min(axis=0), 2 * cells.max(axis=0) + 2
        labels = np.zeros(blocked.shape, int)
        labels[top:bottom, left:right] = ndimage.label(~blocked[top:bottom, left:right])[0]
        source, target = ({*labels[r : r + 2, c : c + 2].flat} - {0} for r, c in 2 * cells)
        assert is_walkable[*cells[0], direction] == (bool(target) and target <= source)


def test_moves_through_a_fence_or_in_a_loop_do_not_arrive():
    blocked = np.zeros((8, 8), bool)
    blocked[:, 4] = True  # half of the third column of cells
    moves = torch.full((1, 1, 4, 4), WEST)
    moves[..., 0] = NORTH
    moves[..., 3, 0] = 2  # east, while its neighbour points west
    is_goal = torch.zeros(1, 4, 4, dtype=torch.bool)
    is_goal[0, 0, 0] = True
    is_walkable = torch.from_numpy(find_walkable_moves(blocked, 2, 0, 0))[None]
    moves[..., 2, 1] = NORTH_WEST
    length = measure_routes(LatentModel(LatentConfig()), moves, is_walkable, is_goal)[0, 0]
    assert length[:3, :2].flatten().tolist() == pytest.approx([0, 1, 1, 2, 2, 1 + 2**0.5])
    assert length[:, 2:].isinf().all()
    assert length[3].isinf().all()


@pytest.mark.parametrize("start_count", [1, 8])
def test_district_crop_has_the_requested_number_of_routes_to_one_goal(start_count):
    blocked = np.random.default_rng(0).random((200, 200)) < 0.1
    sampler = CityMixture([(blocked, np.ones_like(blocked))], 32, (1, 2))
    options = {"start_count": start_count, "clearance_price": 2, "connectivity": 8}
    crop = sample_district_crop(sampler, np.random.default_rng(0), **options)
    assert len(crop.paths) == start_count
    assert len({tuple(path[0]) for path in crop.paths}) == 1


@pytest.mark.parametrize("size", [6, 14])  # smaller and larger than the mazes
def test_route_crop_holds_a_walkable_stretch_under_every_symmetry(size):
    routes, rng = load_finished_routes("easy-to-hard-9", 5)[1], np.random.default_rng(0)
    for _ in range(40):
        blocked, (path,) = sample_route_crop(routes, rng, size=size, symmetries=True)
        assert blocked.shape == (size, size)
        assert not blocked[*path.T].any()
        assert (abs(np.diff(path, axis=0)).sum(axis=1) == 1).all()


def test_dataset_item_holds_the_moves_of_its_route():
    dataset = ws.TeacherDataset("helsinki", "train", network="latent", n=2, window=64)
    item, (_, start, goal) = dataset[1], dataset.routes.get_query(1)
    assert item["planes"].shape == (3, 64, 64)
    assert item["planes"][2][goal]
    cell = np.array(start) // 2
    for _ in range(int((item["moves"] >= 0).sum())):
        if (move := int(item["moves"][*cell])) >= 0:
            cell += ROW_STEP[move], COLUMN_STEP[move]
    assert cell.tolist() == [goal[0] // 2, goal[1] // 2]
