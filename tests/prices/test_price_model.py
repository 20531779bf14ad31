"""The shipped model, the loss and the scores."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

import wavesearch as ws
from wavesearch.maps.layers import add_extra_price
from wavesearch.maps.metadata import get_class_names
from wavesearch.prices import preference
from wavesearch.prices.inference import read_price_weights
from wavesearch.prices.inputs import PriceNetworkConfig, encode_map
from wavesearch.prices.loss import compute_margin_loss
from wavesearch.prices.model import PriceNetwork
from wavesearch.prices.scoring import Agreement, compare_lines
from wavesearch.prices.stretches import compute_distances
from wavesearch.prices.summary import TrainingSummary
from wavesearch.runs.weights import read_weights
from wavesearch.search.query import Query


@pytest.mark.parametrize("planner_name", ["exact", "frontier"])
def test_footways_route_keeps_to_the_ways(town, planner_name):
    planner, way = ws.load_planner(planner_name), town.grid_map.classes["way"]
    default, preferred = (
        planner.route(grid_map, (10, 60), (60, 110)).pixels
        for grid_map in (town.grid_map, ws.load_price_model("footways").apply(town.grid_map))
    )
    assert (way[*default.T] > 0).mean() < 0.1
    assert (way[*preferred.T] > 0).all()


def test_window_and_tiles_have_the_prices_of_the_whole_map(town, monkeypatch):
    model = ws.load_price_model()
    whole = model.apply(town.grid_map)
    window = model.apply(town.grid_map.window(47, 20, 21, 55))  # buildings lie just outside it
    assert np.array_equal(window.price, whole.window(47, 20, 21, 55).price)

    layered = add_extra_price(town.grid_map, np.float32(0.5))
    expected = model.apply(layered).price
    assert expected[10, 60] == pytest.approx(whole.price[10, 60] + 0.5)
    monkeypatch.setattr(preference, "_TILE_SIZE", 47)
    assert np.array_equal(model.apply(layered).price, expected)


def test_invalid_uses_name_the_remedy(town):
    with pytest.raises(ws.InputError, match="classes=True"):
        ws.load_price_model().apply(replace(town.grid_map, classes={}))
    with pytest.raises(ws.InputError, match="not a price run"):
        ws.load_price_model("frontier")
    with pytest.raises(ws.InputError, match="--prefer"):
        ws.load_planner("footways")
    with pytest.raises(ws.InputError, match="Did you mean 'quiet'"):
        preference.load_preference("quite")
    assert "footways" in preference.list_price_runs().keys() - {"frontier"}


def test_loss_lowers_prices_on_the_example_and_raises_them_on_the_shortcut():
    blocked = np.ones((12, 11), bool)
    blocked[[0, -1]] = blocked[:, [0, -1]] = False  # a ring: 10 m directly, or 32 m around it
    query = Query(ws.Map.from_mask(blocked), (0, 0), (0, 10))
    distances = compute_distances(np.array([(0.0, 0), (11, 0), (11, 10), (0, 10)]), blocked.shape)
    prices = torch.ones(blocked.shape, requires_grad=True)
    loss = compute_margin_loss(prices, query, distances, noise_m=0.1, margin=0)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(32 / 10))
    assert prices.grad[[11, 0], 5].tolist() == pytest.approx([1 / 32, -1 / 10])


def test_compare_lines():
    track = np.array([(0.0, 0), (0, 100)])
    assert compare_lines(track + np.array([2, 0]), track) == pytest.approx((1, 2))
    detour = np.array([(0.0, 0), (10, 0), (10, 100), (0, 100)])
    assert compare_lines(detour, track) == pytest.approx((6 / 120, 10), abs=0.02)
    assert compare_lines(track[::-1], track) == pytest.approx((1, 100))


def create_agreement(within, track_indices=(0, 1, 2, 3)):
    within = np.array(within, float)
    return Agreement(np.array(track_indices), np.ones(len(within)), within, within)


def test_interval_counts_tracks_and_not_stretches():
    within = [0.4, 0.5, 0.5, 0.6]
    for agreement in create_agreement(within), create_agreement(within * 3, [0, 1, 2, 3] * 3):
        assert agreement.summarize().within_3m.interval == pytest.approx((0.37, 0.63), abs=1e-3)
    assert create_agreement(within, [0] * 4).summarize().within_3m.interval is None


@pytest.mark.parametrize(
    ("within", "expected"),
    [
        ([0.5, 0.5, 0.5, 0.5], "is no better"),
        ([0.2, 0.9, 0.4, 0.7], "may be no better"),
        ([0.8, 0.9, 0.8, 0.9], "is better"),
    ],
)
def test_conclusion(within, expected):
    learned = create_agreement(within).summarize(create_agreement([0.5] * 4))
    assert expected in TrainingSummary.model_construct(held_out={"learned": learned}).conclusion


def test_numpy_prices_equal_the_torch_module():
    rng, price_model = np.random.default_rng(0), ws.load_price_model("footways")
    classes = {
        name: rng.integers(len(get_class_names(name)), size=(40, 50), dtype=np.uint8)
        for name in price_model.planes
    }
    grid_map = ws.Map.from_mask(rng.random((40, 50)) < 0.01)
    price = np.minimum(grid_map.price + rng.integers(2, size=(40, 50)), 5)
    grid_map = ws.Map(grid_map.blocked, price, classes=classes)
    module = PriceNetwork(PriceNetworkConfig(planes=price_model.planes)).double()
    module.load_state_dict(read_weights(price_model.run.weights_path))
    expected = module(encode_map(grid_map, price_model.planes)).detach().numpy()
    is_free = ~grid_map.blocked
    np.testing.assert_allclose(price_model.apply(grid_map).price[is_free], expected[is_free], 1e-6)


def test_loading_a_price_model_does_not_import_torch():
    program = "import sys, wavesearch as ws; ws.load_price_model(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda arrays: arrays.pop("head.bias"), "head.bias is missing"),
        (lambda arrays: arrays.update(extra=np.zeros(1)), "extra is not part"),
        (lambda arrays: arrays.update({"head.bias": np.zeros(2)}), "head.bias has shape"),
        (lambda arrays: arrays.update({"head.bias": np.full(1, np.nan)}), "head.bias holds values"),
    ],
)
def test_weights_that_do_not_fit_are_rejected(tmp_path, edit, expected):
    price_model = ws.load_price_model("footways")
    edit(arrays := safetensors.numpy.load_file(price_model.run.weights_path))
    safetensors.numpy.save_file(arrays, path := tmp_path / "model.safetensors")
    with pytest.raises(ws.InputError, match=f"the tensor {expected}"):
        read_price_weights(path, PriceNetworkConfig(planes=price_model.planes))
