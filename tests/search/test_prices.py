"""A planner that is not given prices rejects a map with custom ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wavesearch as ws
from wavesearch.routes.district import load_district
from wavesearch.search.prices import has_custom_prices


@pytest.mark.parametrize("size", [5, 40])
def test_planner_without_prices_rejects_price_plane(size):
    price = np.ones((size, size))
    price[:-1, size // 2] = 5
    query = ws.Map.from_mask(np.zeros((size, size)), price=price), (0, 0), (0, size - 1)
    planner = ws.load_planner("straight")
    for call in (planner.route, planner.trace, lambda *query: planner.routes([query])):
        with pytest.raises(ws.InputError, match="straight is not given prices"):
            call(*query)
    assert list(planner.trace(*query, ignore_prices=True))[-1].route.status == "found"
    assert ws.load_planner("exact").route(*query).status == "found"


def test_prices_below_clearance_price_are_custom():
    blocked = np.zeros((41, 41), bool)
    blocked[::2] = True
    price = np.ones(blocked.shape)
    price[21] = 2
    assert has_custom_prices(ws.Map.from_mask(blocked, price=price))


@given(st.integers(0, 2**32), st.floats(0, 4))
def test_clearance_prices_are_not_custom_in_any_window(seed, clearance_price):
    rng = np.random.default_rng(seed)
    blocked = rng.random((60, 60)) < rng.choice([0, 0.003, 0.2])
    grid_map = ws.Map.from_mask(blocked, clearance_price=clearance_price)
    assert not has_custom_prices(grid_map)
    assert not has_custom_prices(grid_map.window(*rng.integers(1, 50, 4)))


def test_prices_of_built_district_are_not_custom():
    assert not has_custom_prices(load_district("monaco-walk").ground)
