import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from wavesearch.errors import InputError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import Map
from wavesearch.maps.mazes import generate_maze
from wavesearch.routes import sampling
from wavesearch.routes.district import District
from wavesearch.routes.district_config import Footprint, HeldOutRegion
from wavesearch.routes.mazes import sample_untrained_mazes
from wavesearch.routes.sampling import (
    route_set,
    sample_map_pairs,
    sample_no_route_pairs,
    sample_short_pairs,
)
from wavesearch.search.cells import downsample_mask, draw_coarse_path, upsample_mask

HELD_OUT = (
    HeldOutRegion(split="test", top=0, left=0, height=300, width=300),
    HeldOutRegion(split="val", top=340, left=340, height=300, width=300),
)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WAVESEARCH_CACHE", str(tmp_path))


def create_district(blocked, name, held_out=()):
    footprint = Footprint(
        name=name, source=name, source_digest=name, shape=blocked.shape, held_out=held_out
    )
    return District(Map.from_mask(blocked), footprint)


@pytest.fixture(scope="module")
def town():
    rng = np.random.default_rng(0)
    blocked = generate_maze("braided", 640, 640, corridor=(7, 12), wall=(3, 9), rng=rng)
    unknown = np.zeros_like(blocked)
    unknown[500:, :100] = True
    return create_district(np.ma.masked_array(blocked, unknown), "town", HELD_OUT)


def list_windows(routes):
    return [CellRectangle(*window) for window in routes.windows.tolist()]


def test_training_windows_contain_no_held_out_or_unknown_cell(town):
    assert town.training_mask.sum() == 640**2 - 2 * 300**2 - 140 * 100
    routes = route_set(town, "train", window=96, n=300)
    assert all(town.training_mask[window.region].all() for window in list_windows(routes))
    assert routes.count_training_overlap([town.description]) == 300


@pytest.mark.parametrize("held_out", HELD_OUT)
def test_held_out_windows_lie_inside_their_rectangle(town, held_out):
    routes = route_set(town, held_out.split, window=96, n=60)
    assert {window.count_overlap(held_out.rectangle) for window in list_windows(routes)} == {96**2}
    assert routes.count_training_overlap([town.description]) == 0
    assert 96**2 / 1e6 < routes.distinct_area_km2 <= 0.09


def test_pairs_follow_the_published_rule_scaled_to_the_window(town):
    clearance = ndimage.distance_transform_cdt(~town.ground.blocked, "taxicab")
    routes = route_set(town, window=128, n=30)
    for index, (example, window) in enumerate(zip(routes, list_windows(routes), strict=True)):
        grid_map, start, goal = example.query
        assert 20 <= math.dist(start, goal) <= 125
        assert 8 <= min(*start, *goal) <= max(*start, *goal) < 120
        assert min(clearance[window.region][start], clearance[window.region][goal]) > 2
        assert np.digitize(example.detour, [1.05, 1.3]) == index % 3
        assert np.array_equal(grid_map.price, town.ground.price[window.region])
        assert example.cost >= example.length_m >= math.dist(start, goal)
    assert routes.length_buckets == ["< 60 m", "60–100 m", "≥ 100 m"]


def test_detours_computed_on_demand_equal_the_sampled_ones(town):
    routes = route_set(town, window=128, n=30)
    detours = [example.detour for example in replace(routes, detours=None)]
    assert detours == pytest.approx(routes.detours)


def test_smaller_set_is_a_prefix_of_a_larger_one(town):
    small, large = (route_set(town, window=64, n=n) for n in (7, 40))
    assert small.fingerprint == large[:7].fingerprint
    assert small.fingerprint != route_set(town, window=64, n=7, seed=1).fingerprint


def test_edited_sampler_does_not_read_the_old_cache_entry(town, monkeypatch):
    route_set(town, window=64, n=9)
    monkeypatch.setattr(sampling, "EDGE_MARGIN", 25)
    assert route_set(town, window=64, n=9).endpoints.min() < 25
    monkeypatch.setattr(sampling, "compute_source_digest", lambda *_: "edited")
    assert route_set(town, window=64, n=9).endpoints.min() >= 25


def test_map_without_detours_still_gives_a_set():
    blocked = np.zeros((64, 64), dtype=bool)
    blocked[:5] = True
    routes = route_set(create_district(blocked, "field"), window=64, n=12)
    assert [example.detour for example in routes] == pytest.approx([1] * 12)


def test_unusable_districts_are_rejected(town):
    with pytest.raises(InputError, match="too small for windows of 512 m"):
        route_set(town, window=512)
    with pytest.raises(InputError, match="at least 5% blocked"):
        route_set(create_district(np.zeros((70, 70), dtype=bool), "empty"), window=64)
    checkerboard = np.indices((70, 70)).sum(axis=0) % 2 == 0
    with pytest.raises(InputError, match="has two connected endpoints"):
        route_set(create_district(checkerboard, "checkerboard"), window=64)


def test_half_of_the_short_pairs_are_within_three_cells(town):
    routes = sample_short_pairs(town, n=400)
    distances = np.hypot(*(routes.endpoints[:, 0] - routes.endpoints[:, 1]).T)
    assert (np.count_nonzero(distances <= 3), distances.min()) == (200, 0)
    assert 25 < distances.max() <= 40
    assert [1, 1] in routes.windows[:, 2:].tolist()
    assert routes.count_training_overlap([town.description]) == 0
    assert all(len(example.path) for example in routes)


def test_no_route_pairs_are_free_and_disconnected(town):
    for example in sample_no_route_pairs(town, window=64, n=20):
        grid_map, start, goal = example.query
        assert (grid_map.blocked[start], grid_map.blocked[goal]) == (False, False)
        assert not len(example.path)


def test_map_pairs_lie_in_the_distance_range(town):
    routes = sample_map_pairs(town, (200, 300), n=3)
    for example in routes:
        assert example.query.grid_map is town.ground
        assert 200 <= math.dist(*example.query[1:]) <= min(300, example.length_m)
    assert routes.count_training_overlap([town.description]) == 3
    with pytest.raises(InputError, match="within the map's size"):
        sample_map_pairs(town, (2000, 4000))


def test_untrained_mazes_are_connected_and_differ_by_split():
    test, val = (sample_untrained_mazes(split, window=32, n=8) for split in ("test", "val"))
    assert all(ndimage.label(~example.query.grid_map.blocked)[1] == 1 for example in test)
    assert not np.array_equal(test.grid_map.blocked, val.grid_map.blocked)


def test_coarse_drawing_on_a_map_of_odd_size():
    drawing = draw_coarse_path(np.array([[0, 0], [1, 1], [1, 2], [-1, 8]]), (7, 9))
    assert drawing.shape == (4, 5)
    assert drawing[:2, :3].all()
    assert drawing.sum() == 6
    assert np.array_equal(downsample_mask(upsample_mask(drawing, (7, 9))), drawing)
