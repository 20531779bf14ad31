"""The modules with `initialize`, `step` and `decode`, and the loop that unrolls them."""

import numpy as np
import pytest
import torch

import wavesearch as ws
from wavesearch.networks.dense.config import DenseConfig
from wavesearch.networks.dense.model import DenseModel
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.model import WaveTransformer


def create_wall_query(height, width):
    blocked = np.zeros((height, width), bool)
    blocked[:-8, width // 2] = True
    return ws.Map.from_mask(blocked), (3, 3), (3, width - 4)


@pytest.mark.parametrize(
    ("model_class", "config", "planes", "drawing_shape"),
    [
        (DenseModel, DenseConfig(), torch.zeros(2, 3, 21, 30, dtype=torch.bool), (2, 12, 16)),
        (
            WaveTransformer,
            PublishedConfig(window=32, depth=1),
            torch.zeros(2, 32, 32).int(),
            (2, 16, 16),
        ),
    ],
)
def test_pass_reads_nothing_on_the_host(model_class, config, planes, drawing_shape):
    """A tensor on the meta device has no values, so reading one raises an error."""
    model, planes = model_class(config).to("meta"), planes.to("meta")
    scratchpad = model.initialize(planes)
    written, *results = model(planes, scratchpad, torch.arange(2, device="meta"))
    assert (written.shape, written.dtype) == (scratchpad.shape, scratchpad.dtype)
    assert written.ndim == 4
    assert all(result.is_meta and len(result) == 2 for result in results)
    assert model.decode(written).shape == drawing_shape


@pytest.mark.parametrize("name", ["dense", "published-small"])
def test_every_hook_fires_once_per_pass(name):
    planner, shapes = ws.load_planner(name, engine="torch"), {}
    trunk = planner.module.trunk if name == "dense" else planner.module.encoder
    layers = [
        x for x in trunk.modules() if not isinstance(x, torch.nn.ModuleList | torch.nn.Embedding)
    ]
    for layer in layers:
        if layer is not getattr(trunk, "probe", None):  # used in training only
            shapes[layer] = []
            layer.register_forward_hook(lambda layer, _, output: shapes[layer].append(output.shape))
    route = planner.route(*create_wall_query(32, 48))
    assert {len(calls) for calls in shapes.values()} == {route.passes}
    if name == "dense":  # 8 × 12 patches, and one row outside the map
        assert {shape[:3] for calls in shapes.values() for shape in calls} == {(1, 9, 12)}


def test_patching_a_dense_block_changes_only_the_cells_near_that_patch():
    planner, query = ws.load_planner("dense", engine="torch"), create_wall_query(32, 48)
    expected = next(planner.trace(*query, probabilities=True)).probabilities["path"]

    def patch_activation(_block, _inputs, output):
        output[0, 2, 5] += 1

    planner.module.trunk.blocks[-1].register_forward_hook(patch_activation)
    actual = next(planner.trace(*query, probabilities=True)).probabilities["path"]
    assert set(map(tuple, np.argwhere(actual != expected) // 4)) == {(2, 5)}


def test_maps_of_one_shape_share_a_call_and_batching_changes_no_route():
    planner, batch_sizes = ws.load_planner("dense", engine="torch"), []
    queries = [create_wall_query(*shape) for shape in [(20, 24), (17, 31), (20, 24), (20, 24)]]
    queries[2] = queries[2][0], (15, 20), (0, 0)
    expected = [planner.route(*query) for query in queries]
    planner.module.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    for route, single in zip(planner.routes(queries), expected, strict=True):
        assert (route.status, route.passes) == ("found", single.passes)
        np.testing.assert_array_equal(route.drawing, single.drawing)
    assert batch_sizes[:2] == [3, 1]
