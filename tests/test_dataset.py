from itertools import groupby, pairwise

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import wavesearch as ws
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.labels import Labels
from wavesearch.networks.frontier.layout import FrontierSize
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.search.paths import compute_path_cost, extract_path
from wavesearch.training.recipe import read_recipe

NETWORKS = ["published", "dense", "frontier"]


def create_dataset(network, **size):
    return ws.TeacherDataset("helsinki", "train", network=network, n=6, window=64, **size)


@pytest.mark.parametrize("network", NETWORKS)
def test_passes_lead_from_start_to_drawing_of_route(network):
    dataset = create_dataset(network)
    for index, example in enumerate(dataset.routes):
        items = dataset.get_passes(index)
        states = [int(item["next_state"]) for item in items]
        assert [state for state, _ in groupby([0, *states])] == [0, 1, 2, 3]
        assert all(torch.equal(a["next_scratchpad"], b["scratchpad"]) for a, b in pairwise(items))
        blocked = items[0]["planes"][10 if network == "published" else 0]
        assert (blocked.numpy() == example.query.grid_map.blocked).all()
        last = items[-1]["next_scratchpad"].numpy()
        drawing = last if network == "published" else last[int(network == "dense")]
        cell_size = len(blocked) // len(drawing)
        assert drawing[*example.path[[0, -1]].T // cell_size].all()
        if network == "frontier":  # its teacher weights prices less, so its path can differ
            path = extract_path(drawing > 0, example.query)
            assert np.count_nonzero(drawing) == len(path)
            assert compute_path_cost(path, example.query.grid_map) <= 1.05 * example.cost
            continue
        assert len(example.path) / cell_size <= np.count_nonzero(drawing) < 4 * len(example.path)


def test_size_keys_reach_teacher():
    pass_counts = [len(create_dataset("published", front_m=m).get_passes(0)) for m in (10, 40)]
    assert pass_counts[0] > pass_counts[1]
    with pytest.raises(ws.InputError, match="unknown key 'front_m'"):
        create_dataset("dense", front_m=10)


def test_dataset_works_in_spawned_worker():
    dataset = create_dataset("published")
    (batch,) = DataLoader(dataset, 6, num_workers=1, multiprocessing_context="spawn")
    assert batch.keys() == {"planes", "scratchpad", "state", "next_scratchpad", "next_state"}
    assert all(torch.equal(batch[key][4], value) for key, value in dataset[4].items())
    assert len(list(dataset)) == len(dataset) == 6


def test_network_without_teacher_is_rejected():
    with pytest.raises(ws.InputError, match="Choose from: frontier, dense, published"):
        create_dataset("unet")


def test_frontier_is_labelled_by_the_teacher_of_the_shipped_recipe():
    recipe, dataset = read_recipe("frontier"), create_dataset("frontier")
    size = FrontierSize(**recipe.size)
    scratchpad = FrontierScratchpad.from_query(dataset.routes.get_query(0), size)
    for item in dataset.get_passes(0):
        state = int(item["state"])
        labels = Labels.allocate(scratchpad.select_active_patches(state))
        teacher.fill_labels(scratchpad, state, FrontierTaskConfig(**recipe.task), labels, 0)
        scratchpad.write_outputs(scratchpad.active_patches, labels.target, 0)
        scratchpad.end_pass(state, has_changed=True)
        expected = scratchpad.planes[2:]
        np.testing.assert_array_equal(item["next_scratchpad"], expected)
