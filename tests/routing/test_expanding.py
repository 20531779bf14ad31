from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from wavesearch.errors import QueryTooLargeError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.georeference import Georeference
from wavesearch.maps.grid_map import Map, MapTooLargeError
from wavesearch.planners import load_planner
from wavesearch.routing.expanding import (
    FileCropSource,
    WindowCropSource,
    search_expanding,
    search_whole_map,
)
from wavesearch.routing.router import run_search, run_searches
from wavesearch.search.planner import ExactPlanner
from wavesearch.search.query import Query

SIZE = 2000
START, GOAL = (1050, 1000), (950, 1000)


class CountingPlanner(ExactPlanner):
    query_count = batch_count = 0

    def plan_batch(self, queries):
        self.query_count += len(queries)
        self.batch_count += 1
        return super().plan_batch(queries)


class BlankPlanner(ExactPlanner):
    def plan_batch(self, queries):
        outputs = super().plan_batch(queries)
        return [replace(output, drawing=output.drawing & False) for output in outputs]


class Town:
    """An open, georeferenced map that counts the crops loaded from it."""

    def __init__(self):
        blocked, price = np.zeros((SIZE, SIZE), bool), np.ones((SIZE, SIZE), np.float32)
        self.grid_map = Map(blocked, price, georeference=Georeference(32635, 499_000, 6_670_000))
        self.crop_count = 0
        self.source = FileCropSource(self.load_crop, self.grid_map.bbox)

    def load_crop(self, bbox):
        self.crop_count += 1
        offsets = self.grid_map.georeference.to_offsets(bbox[::2], bbox[1::2])
        corners = np.transpose(offsets).astype(int).clip(0, SIZE - 1)
        return self.grid_map.window(*CellRectangle.from_cells(corners).expand(1, (SIZE, SIZE)))

    def to_lonlats(self, start, goal):
        return self.grid_map.to_lonlat(*start), self.grid_map.to_lonlat(*goal)

    def search(self, start=START, goal=GOAL):
        return search_expanding(self.source, *self.to_lonlats(start, goal), refine=True)


@pytest.fixture
def town():
    return Town()


def test_short_route_loads_small_crop(town):
    route = run_search(planner := CountingPlanner(), town.search())
    assert (route.length_m, planner.query_count) == (100, 1)
    assert route.query.grid_map.blocked.size < 0.2 * SIZE**2


def test_crop_expands_to_distant_bridge(town):
    town.grid_map.blocked[990:1010] = True
    town.grid_map.blocked[990:1010, 1500:1504] = False
    assert 1000 < run_search(CountingPlanner(), town.search()).length_m < 1100


def test_cheaper_route_outside_first_crop_is_found(town):
    town.grid_map.price[750:1250, :1700] = 5
    route = run_search(CountingPlanner(), town.search((1260, 1000), (740, 1000)))
    assert route.cost < 2000  # the straight route costs 2,500


def test_dense_wave_shows_that_no_second_search_is_needed(monkeypatch):
    blocked = np.zeros((540, 540), bool)
    blocked[::6, ::6] = True  # their clearance prices put the cost far above the distance
    grid_map = Map.from_mask(blocked)
    load_window = Mock(side_effect=lambda rectangle: grid_map.window(*rectangle))
    monkeypatch.setattr(WindowCropSource, "initial_slack_m", 110)
    source, endpoints = WindowCropSource(grid_map, load_window), ((171, 267), (369, 267))
    route = run_search(load_planner("dense"), search_expanding(source, *endpoints, refine=True))
    assert (route.status, load_window.call_count) == ("found", 1)
    load_window.reset_mock()
    run_search(ExactPlanner(), search_expanding(source, *endpoints, refine=True))
    assert load_window.call_count == 2


@pytest.mark.parametrize(("cheap_from_column", "search_count"), [(600, 1), (425, 2)])
def test_frontier_searches_again_only_if_cheaper_route_could_leave_crop(
    monkeypatch, cheap_from_column, search_count
):
    price = np.full((600, 600), 5, np.float32)
    price[:, cheap_from_column:] = 1
    price[[*range(245, 255), *range(345, 355)], 300:] = 1 if search_count == 2 else 5
    grid_map, planner = Map(np.zeros(price.shape, bool), price), load_planner("frontier")
    load_window = Mock(side_effect=lambda rectangle: grid_map.window(*rectangle))
    monkeypatch.setattr(WindowCropSource, "initial_slack_m", 120 // search_count)
    source, endpoints = WindowCropSource(grid_map, load_window), ((350, 340), (250, 340))
    route = run_search(planner, search_expanding(source, *endpoints, refine=True))
    assert load_window.call_count == search_count
    assert route.cost == pytest.approx(ExactPlanner().route(grid_map, *endpoints).cost, rel=0.04)


def test_first_route_is_kept_when_larger_crop_exceeds_planner_limit(town):
    class LimitedPlanner(ExactPlanner):
        def validate_query(self, query):
            if query.grid_map.blocked.size > 0.6 * SIZE**2:
                raise QueryTooLargeError("too large")

    town.grid_map.price[750:1250, :1700] = 5
    route = run_search(LimitedPlanner(), town.search((1260, 1000), (740, 1000)))
    assert (route.status, route.length_m) == ("found", 520)
    assert "size limit" in route.notes[0]


def test_enclosed_goal_is_rejected_before_any_search(town):
    town.grid_map.blocked[920:980, 970:1030] = True
    town.grid_map.blocked[940:960, 990:1010] = False
    route = run_search(planner := CountingPlanner(), town.search())
    assert (route.status, planner.query_count, town.crop_count) == ("no_route", 0, 1)
    for expected in ("goal is in a closed courtyard", "400 m²", "input check"):
        assert expected in route.reason


def test_expansion_ends_at_river_without_bridge(town):
    town.grid_map.blocked[990:1010] = True
    assert run_search(CountingPlanner(), town.search()).status == "no_route"


def test_failed_planner_is_not_replaced_by_exact_search(town):
    assert run_search(BlankPlanner(), town.search()).status == "failed"


def test_preloaded_routes_share_one_crop_and_one_batch(town):
    town.grid_map.blocked[990:1010, 950:1030] = True
    pairs = [((1050, column), (950, column)) for column in (1000, 1400)]
    town.source.preload([town.to_lonlats(*pair) for pair in pairs])
    results = run_searches(planner := CountingPlanner(), (town.search(*pair) for pair in pairs))
    costs = [route.cost for _, route in results]
    assert (town.crop_count, planner.batch_count) == (1, 1)
    assert costs == pytest.approx([ExactPlanner().route(town.grid_map, *p).cost for p in pairs])


def test_expanding_route_does_not_evict_shared_crop(town):
    town.grid_map.blocked[990:1010, 200:1200] = True
    pairs = [((1050, column), (950, column)) for column in (700, 1800)]
    town.source.preload([town.to_lonlats(*pair) for pair in pairs])
    run_search(ExactPlanner(), town.search(*pairs[0]))
    crop_count = town.crop_count
    run_search(ExactPlanner(), town.search(*pairs[1]))
    assert town.crop_count == crop_count > 1


@given(st.integers(0, 2**32))
def test_expanding_search_in_memory_equals_whole_map_search(seed):
    rng = np.random.default_rng(seed)
    blocked = (rng.random((30, 40)) < 0.38).repeat(3, axis=0).repeat(3, axis=1)
    grid_map = Map.from_mask(blocked, price=rng.uniform(1, 5, blocked.shape))
    start = rng.choice(free_cells := np.argwhere(~blocked))
    goal = rng.choice(free_cells[np.abs(free_cells - start).max(axis=1) < 12])
    start, goal = tuple(start.tolist()), tuple(goal.tolist())
    source = WindowCropSource(grid_map, lambda rectangle: grid_map.window(*rectangle))
    source.initial_slack_m = 0
    route = run_search(ExactPlanner(), search_expanding(source, start, goal, refine=True))
    labels, _ = ndimage.label(~blocked)
    assert route.status == ("found" if labels[start] == labels[goal] else "no_route")
    expected = ExactPlanner().route(grid_map, start, goal)
    assert route.cost == pytest.approx(expected.cost, nan_ok=True)


def test_size_limit_is_an_error_and_not_no_route(town):
    def load_window(rectangle):
        if rectangle.width > 1000:
            raise MapTooLargeError("too large")
        return town.grid_map.window(*rectangle)

    town.grid_map.blocked[990:1010, 10:] = True
    search = search_expanding(
        WindowCropSource(town.grid_map, load_window), START, GOAL, refine=True
    )
    with pytest.raises(MapTooLargeError):
        run_search(ExactPlanner(), search)


def test_query_beyond_window_does_not_fail_its_batch():
    class WindowedPlanner(CountingPlanner):
        def validate_query(self, query):
            if query.goal[1] >= 4:
                raise QueryTooLargeError("too far")

    grid_map = Map.from_mask(np.zeros((1, 9), bool))
    searches = (search_whole_map(Query(grid_map, (0, 0), (0, column))) for column in (2, 8, 3))
    results = dict(run_searches(planner := WindowedPlanner(), searches))
    assert (results[0].length_m, str(results[1]), results[2].length_m) == (2, "too far", 3)
    assert planner.batch_count == 1
