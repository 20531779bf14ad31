import math
import runpy

import numpy as np
import pytest
import torch
from scipy import ndimage

from wavesearch.errors import MapError
from wavesearch.files import get_packaged_path
from wavesearch.maps.grid_map import Map
from wavesearch.networks.published import teacher
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.data import TeacherStore, add_noise
from wavesearch.networks.published.planes import create_seed_cells
from wavesearch.routes.sampling import route_set
from wavesearch.search.cells import downsample_mask, draw_coarse_path
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.query import Query
from wavesearch.search.route import STATES


def format_second_row(scratchpad):
    return "".join(".#"[cell] for cell in scratchpad[1].tolist())


def test_corridor_scratchpads_match_manual_derivation():
    """A corridor along pixel row 2, from column 2 to column 26, with a front every 10 m.

    L = 24 m, so n = 3. Cell c is 2c - 2 m away, so the fronts (8, 18 and 28 m) are the cells 5, 10
    and 15. The path covers the cells 1 to 13; those from 20 m on are 11 to 13, and from 10 m on,
    6 to 13. It is dilated by one cell. The seed is the cells 0 to 2.
    """
    blocked = np.ones((36, 36), dtype=bool)
    blocked[2] = False
    query = Query(Map.from_mask(blocked), (2, 2), (2, 26))
    ((field, front_count),) = teacher.TeacherLabeller(10).compute_labels(*query[:2], [query.goal])
    inputs, targets = teacher.create_scratchpads(
        torch.from_numpy(field)[None],
        create_seed_cells(torch.tensor([query.start]), torch.arange(18)),
        torch.tensor([front_count]),
        torch.arange(7),
    )
    states = [STATES[teacher.get_state_index(passes_done, front_count)] for passes_done in range(8)]
    inputs, targets = map(format_second_row, inputs), map(format_second_row, targets)
    assert list(zip(states[:-1], inputs, targets, states[1:], strict=True)) == [
        ("SEARCH", "###...............", "###..#............", "SEARCH"),
        ("SEARCH", "###..#............", "###..#....#.......", "SEARCH"),
        ("SEARCH", "###..#....#.......", "###..#....#....#..", "BACK"),
        ("BACK", "###..#....#....#..", "###..#....#####...", "BACK"),
        ("BACK", "###..#....#####...", "###..##########...", "BACK"),
        ("BACK", "###..##########...", "###############...", "DRAW"),
        ("DRAW", "###############...", "###############...", "DONE"),
    ]


def test_cell_distances_round_half_to_even():
    blocked = np.ones((2, 10), dtype=bool)
    blocked[0, :8] = False
    tree = run_dijkstra(blocked, np.ones(blocked.shape, np.float32), (0, 1))
    # The cells' nearest pixels are 0, 1, 3 and 5 m away.
    assert teacher.compute_cell_distances(teacher.get_path_lengths(tree)).tolist() == [
        [0, 0, 4, 4, math.inf]
    ]


def test_store_scratchpads_match_published_set_definitions():
    route_sets = [
        route_set(f"maze-{walls}-dev", "train", window=64, n=9) for walls in ("house", "thin")
    ]
    store = TeacherStore(route_sets, PublishedConfig(window=64, front_m=10), torch.device("cpu"))
    for index, example in enumerate(example for routes in route_sets for example in routes):
        grid_map, start, goal = example.query
        d = teacher.compute_cell_distances(
            teacher.get_path_lengths(run_dijkstra(grid_map.blocked, grid_map.price, start))
        )
        n = int(example.length_m // 10) + 1
        seed = draw_coarse_path(np.array([start]), grid_map.shape)
        fronts = np.logical_or.accumulate(
            [(d < 10 * j) & (10 * j <= d + 2.9) for j in range(n + 1)]
        )
        path_distances = d[tuple(example.path.T // 2)]
        paths = [
            draw_coarse_path(example.path[path_distances >= 10 * j], grid_map.shape)
            for j in range(n + 1)
        ]
        search = [seed | fronts[k] for k in range(n + 1)]
        back = [seed | fronts[j] | paths[j] for j in range(n, -1, -1)]

        passes_done = torch.arange(2 * n + 1)
        inputs, targets = store.get_scratchpads(torch.full_like(passes_done, index), passes_done)
        assert store.front_counts[index] == n
        np.testing.assert_array_equal(inputs, [*search[:-1], *back])
        np.testing.assert_array_equal(targets, [*search[1:], *back[1:], paths[0]])
        (planes,) = store.get_planes(torch.tensor([index])).numpy()
        np.testing.assert_array_equal(planes >> 10 & 1, grid_map.blocked)
        assert planes[start] >> 15 == planes[goal] >> 15 == 1


def test_route_with_too_many_fronts_is_rejected():
    query = Query(Map.from_mask(np.zeros((2, 300), dtype=bool)), (0, 0), (0, 299))
    with pytest.raises(MapError, match=r"75 fronts.*front_m"):
        teacher.TeacherLabeller(4).compute_labels(*query[:2], [query.goal])


def test_noise_has_published_probabilities():
    clean = torch.zeros(2000, 48, 48, dtype=torch.bool)
    clean[:, 10:20, 10:20] = True
    outputs = add_noise(clean, 0.5, torch.Generator().manual_seed(0))
    noisy = outputs[(outputs != clean).any(dim=(1, 2))].numpy()
    assert len(noisy) == pytest.approx(1000, abs=70)
    assert noisy[:, 11:19, 11:19].mean() == pytest.approx(0.95, abs=0.005)
    assert noisy[:, 24:].mean() == pytest.approx(0.002, rel=0.1)

    squares = [ndimage.binary_closing(cells, np.ones((3, 3)))[7:23, 7:23] for cells in noisy]
    assert np.mean([square.sum() > 120 for square in squares]) == pytest.approx(0.5, abs=0.06)
    shifts = np.array([ndimage.center_of_mass(square) for square in squares]).round(1) - 7.5
    for direction in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        assert (shifts.round() == direction).all(axis=1).mean() == pytest.approx(0.125, abs=0.04)


def test_teacher_study_draws_dilated_path():
    script = runpy.run_path(str(get_packaged_path("diagnostics/published_teacher.py")))
    planners = [script["TeacherPlanner"](over_buildings) for over_buildings in (True, False)]
    for example in route_set("maze-house-dev", window=64, n=3):
        published, off_buildings = (
            downsample_mask(planner.plan_batch([example.query])[0].drawing) for planner in planners
        )
        np.testing.assert_array_equal(published, draw_coarse_path(example.path, (64, 64)))
        assert not (off_buildings & ~published).any()
