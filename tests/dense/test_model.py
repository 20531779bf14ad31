"""The model's fixed skip connections, and the equality of the CPU backend with the definition."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import wavesearch as ws
from wavesearch.networks.backends import TorchBackend
from wavesearch.networks.dense import config
from wavesearch.networks.dense.config import CHANNELS, DEPTH, EMPTY, OUTPUTS, DenseConfig
from wavesearch.networks.dense.cpu_backend import CpuBackend
from wavesearch.networks.dense.model import Writer
from wavesearch.networks.dense.patches import encode_patches, run_on_grid, run_on_list
from wavesearch.networks.loading import ModelLoader, Weights
from wavesearch.networks.runtime import Runtime
from wavesearch.search.query import Query

CONFIG = DenseConfig(width=16, depth=3, hidden=8, value=3, stem=4)


@pytest.fixture(scope="module")
def loader():
    weights = Weights("random", "dense", {}, Path("random"), "", None)
    model_name = "wavesearch.networks.dense.model:DenseModel"
    loader = ModelLoader(weights, Runtime("torch"), model_name, CONFIG)
    torch.manual_seed(0)
    for parameter in loader.get_model().parameters():  # large, so that a stale activation shows
        torch.nn.init.normal_(parameter, std=0.4)
    return loader


def create_planes(height, width, rng):
    buildings = (rng.random((12, 12)) < 0.3).repeat(10, 0).repeat(10, 1)[:height, :width]
    blocked = buildings | (rng.random((height, width)) < 0.1)
    start, goal = (tuple(rng.integers((height, width))) for _ in range(2))
    query = Query(ws.Map(blocked, np.ones(blocked.shape)), start, goal)
    return np.array([blocked, *query.create_endpoint_planes()])


@given(height=st.integers(1, 110), width=st.integers(1, 110), seed=st.integers(0, 100))
def test_cpu_backend_equals_the_definition(loader, height, width, seed):
    rng = np.random.default_rng(seed)
    backend, definition = CpuBackend(loader, CONFIG), TorchBackend(loader.get_model())
    planes = create_planes(height, width, rng)
    (patches, scratchpad), (tensor, expected) = (
        x.initialize(planes) for x in (backend, definition)
    )
    np.testing.assert_array_equal(scratchpad, expected)
    for state in np.array([[0], [0], [0], [1], [1], [2]]):
        cells = rng.integers(scratchpad[0].size, size=4)
        scratchpad[DEPTH].flat[cells[:2]] = rng.choice([EMPTY, -0.3, 0.5, 1.5, 4.0], 2)
        scratchpad[config.CURSOR] = scratchpad[config.PREVIOUS] = 0
        scratchpad[config.CURSOR].flat[cells[2]] = scratchpad[config.PREVIOUS].flat[cells[3]] = 1
        (actual,), _, summary = backend.step([patches], [scratchpad], state)
        (expected,), *_ = definition.step([tensor], [torch.tensor(scratchpad)], state)
        outputs = config.LAST_OUTPUTS
        np.testing.assert_allclose(actual[outputs], expected[outputs], atol=4e-3)
        np.testing.assert_array_equal(
            summary, loader.get_model().summarize(torch.tensor(actual[None]))
        )


def test_one_changed_cell_recomputes_only_its_receptive_field(loader):
    backend, row_counts = CpuBackend(loader, CONFIG), []
    patches, scratchpad = backend.initialize(np.zeros((3, 80, 80), bool))
    scratchpad[DEPTH] = 5
    backend.step([patches], [scratchpad], np.array([config.SEARCH]))
    scratchpad[DEPTH] += 1  # the features of deep cells are saturated
    scratchpad[DEPTH, 20, 20] = 0.5
    trunk = loader.get_model().trunk
    hooks = [
        layer.register_forward_hook(lambda _, __, output: row_counts.append(len(output)))
        for layer in (trunk.embed, *(block.down for block in trunk.blocks))
    ]
    backend.step([patches], [scratchpad], np.array([config.SEARCH]))
    for hook in hooks:
        hook.remove()
    assert row_counts == [1, 9, 25, 49]


def test_patch_list_gives_the_outputs_of_the_grid(loader):
    model, rng = loader.get_model(), np.random.default_rng(0)
    planes = torch.tensor(np.array([create_planes(44, 60, rng) for _ in range(3)]))
    patches = encode_patches(planes[:, 0].float(), model.initialize(planes), torch.arange(3))
    assert patches.is_solid.any()
    expected = run_on_grid(model.trunk, patches)
    torch.testing.assert_close(run_on_list(model.trunk, patches, None), expected, atol=1e-3, rtol=0)


def test_search_features_hide_the_goal(loader):
    planes = torch.zeros(2, 3, 8, 8)
    planes[0, 2, 1, 1] = planes[1, 2, 6, 6] = 1
    scratchpad = loader.get_model().initialize(planes)
    for state, is_hidden in ((config.SEARCH, True), (config.BACK, False)):
        first, second = encode_patches(planes[:, 0], scratchpad, torch.full((2,), state)).to_grid()
        assert first.equal(second) == is_hidden


@pytest.mark.parametrize(
    ("state", "expected_depth", "expected_path", "expected_cursors"),
    [
        (config.SEARCH, [2.5, EMPTY, 0.5, EMPTY], [1, 0, 0, 0], [3, 2]),
        (config.BACK, [1.0, EMPTY, EMPTY, EMPTY], [1, 0, 1, 0], [1, 3]),
        (config.DRAW, [EMPTY] * 4, [1, 0, 1, 0], [3, 2]),
    ],
)
def test_writer_returns_the_next_scratchpad(state, expected_depth, expected_path, expected_cursors):
    outputs, scratchpad = torch.zeros(OUTPUTS, 4), torch.zeros(CHANNELS, 4)
    outputs[config.REACHED_LOGIT] = torch.tensor([0, -9, 9, 0])  # keep, erase, add, leave
    outputs[config.CURSOR_LOGIT, 1] = outputs[config.PATH_LOGIT, 2] = 9
    scratchpad[DEPTH] = torch.tensor([1.5, 0.25, EMPTY, EMPTY])
    scratchpad[config.PATH, 0] = scratchpad[config.CURSOR, 3] = scratchpad[config.PREVIOUS, 2] = 1
    planes = (x.view(1, -1, 2, 2) for x in (outputs, torch.zeros(4), scratchpad))
    written, _ = Writer()(*planes, torch.tensor([state]))
    depth, path, *cursors = written[0, :4].flatten(1)
    assert depth.tolist() == expected_depth
    assert path.tolist() == expected_path
    assert [int(cursor.nonzero()) for cursor in cursors] == expected_cursors
