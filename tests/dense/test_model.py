"""The model's fixed skip connections, and the equality of incremental and full passes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wavesearch.networks.dense import config
from wavesearch.networks.dense.config import CELLS, EMPTY, OUTPUTS, DenseConfig
from wavesearch.networks.dense.incremental import IncrementalTrunk
from wavesearch.networks.dense.model import DenseModel, Writer
from wavesearch.networks.dense.tokens import TokenGrid
from wavesearch.networks.layers import split_stages
from wavesearch.networks.runtime import wrap_torch_module

CONFIG = DenseConfig(width=16, depth=3, hidden=8, value=3, stem=4)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = DenseModel(CONFIG).eval()
    for parameter in model.parameters():  # large, so that a stale activation shows in the outputs
        torch.nn.init.normal_(parameter, std=0.4)
    return model


def wrap_stages(model):
    return [wrap_torch_module(stage) for stage in split_stages(model.trunk)]


@given(height=st.integers(1, 110), width=st.integers(1, 110), seed=st.integers(0, 100))
def test_incremental_outputs_equal_the_full_pass(model, height, width, seed):
    rng = np.random.default_rng(seed)
    buildings = (rng.random((12, 12)) < 0.3).repeat(10, 0).repeat(10, 1)[:height, :width]
    tokens = TokenGrid(buildings | (rng.random((height, width)) < 0.1))
    trunk = IncrementalTrunk(wrap_stages(model), CONFIG, tokens)
    depth = np.full(len(tokens.slots), EMPTY, np.float32)
    for is_backtracing in (False, False, False, True, True):
        depth[rng.integers(len(depth), size=2)] = rng.choice([EMPTY, -0.3, 0.5, 1.5, 4.0], 2)
        changed = tokens.encode(depth, *rng.integers(len(depth), size=2), is_backtracing)
        with torch.no_grad():
            expected = model.run_trunk(*map(torch.tensor, (tokens.features, tokens.neighbours)))
        np.testing.assert_allclose(trunk.update_outputs(changed), expected, atol=2e-3)


def test_one_changed_cell_recomputes_only_its_receptive_field(model):
    row_counts = []

    def count_rows(stage):
        return lambda *inputs: row_counts.append(len(inputs[0])) or stage(*inputs)

    tokens = TokenGrid(np.zeros((80, 80), bool))
    trunk = IncrementalTrunk([count_rows(stage) for stage in wrap_stages(model)], CONFIG, tokens)
    depth = np.full(len(tokens.slots), 5, np.float32)
    trunk.update_outputs(tokens.encode(depth, 0, 0, False))
    row_counts.clear()
    depth += 1  # the features of deep cells are saturated
    depth[20 * 40 + 20] = 0.5
    trunk.update_outputs(tokens.encode(depth, 0, 0, False))
    assert row_counts == [1, 9, 25, 49]


def test_search_features_hide_the_goal():
    first, second = (TokenGrid(np.zeros((8, 8), bool)) for _ in range(2))
    depth = np.zeros(16, np.float32)
    first.encode(depth, 3, 3, False)
    second.encode(depth, 9, 9, False)
    assert np.array_equal(first.features, second.features)


@pytest.mark.parametrize(
    ("state", "expected_depth", "expected_path", "expected_cursors"),
    [
        (config.SEARCH, [2.5, EMPTY, 0.5, EMPTY], [1, 0, 0, 0], [3, 2]),
        (config.BACK, [1.0, EMPTY, EMPTY, EMPTY], [1, 0, 1, 0], [1, 3]),
        (config.DRAW, [EMPTY] * 4, [1, 0, 1, 0], [3, 2]),
    ],
)
def test_writer_returns_the_next_scratchpad(state, expected_depth, expected_path, expected_cursors):
    outputs = torch.zeros(CELLS, OUTPUTS)
    outputs[:, config.REACHED_LOGIT] = torch.tensor([0, -9, 9, 0])  # keep, erase, add, leave
    outputs[1, config.CURSOR_LOGIT] = outputs[2, config.PATH_LOGIT] = 9
    depth, path, *cursors, _, _, _, _ = Writer()(
        outputs.reshape(1, -1),
        torch.arange(CELLS),
        torch.zeros(CELLS),
        torch.tensor([1.5, 0.25, EMPTY, EMPTY]),
        torch.tensor([True, False, False, False]),
        *torch.tensor([3, 2, state]),
    )
    assert depth.tolist() == expected_depth
    assert path.tolist() == expected_path
    assert [int(cursor) for cursor in cursors] == expected_cursors
