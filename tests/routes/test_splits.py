"""A generator's splits share no maze, and a report names the sizes that have too few."""

import json
from itertools import combinations

import numpy as np
import pytest

from wavesearch.routes.district_config import SPLITS
from wavesearch.routes.mazes import create_division_set
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.splits import describe_maze_shortage


def list_layouts(routes):
    return [routes.get_query(index).grid_map.blocked for index in range(len(routes))]


def create_set(generator, size, split, seed):
    if generator == "division":
        return create_division_set(split, n=100, seed=seed, maze_sizes=[size])
    return select_route_set(f"easy-to-hard-{size - 2}", split=split, n=100, seed=seed)


@pytest.mark.parametrize("generator", ["division", "easy-to-hard"])
@pytest.mark.parametrize("size", [5, 7, 9, 11])
def test_splits_share_no_layout_under_any_seed_or_symmetry(generator, size):
    layouts_by_split = [
        {
            np.rot90(layout, turn_count).tobytes()
            for blocked in list_layouts(create_set(generator, size, split, seed))
            for layout in ([blocked] if size == 5 else [blocked, blocked.T])
            for turn_count in range(1 if size == 5 else 4)
        }
        for seed, split in enumerate(SPLITS)
    ]
    for first, second in combinations(layouts_by_split, 2):
        assert first.isdisjoint(second)


def test_only_test_split_has_price_fields_without_obstacles():
    min_obstacle_counts = {
        split: min(map(np.sum, list_layouts(select_route_set("price-fields", split=split, n=600))))
        for split in SPLITS
    }
    assert min_obstacle_counts["test"] < 4 <= min(map(min_obstacle_counts.get, ["train", "val"]))


def test_reports_name_size_with_too_few_mazes(wavesearch):
    expected = "too few mazes of 5 × 5 cells: 2 routes use 1 distinct"
    assert expected in wavesearch("eval exact --district division --n 11")[1]
    assert expected in wavesearch("compare exact --district division --n 11")[1]
    assert expected in wavesearch("export --district division --n 11")[2]
    (summary,) = json.loads(wavesearch("eval exact --district division --n 11 --json")[1])
    assert expected in summary["set"]["warning"]


def test_warning_needs_repeated_mazes():
    assert "7 × 7 cells: 100 routes" in describe_maze_shortage(create_set("division", 7, "val", 0))
    assert describe_maze_shortage(create_set("division", 15, "val", 0)) is None


def test_walker_report_names_size_with_too_few_mazes(wavesearch):
    stdout = wavesearch("walkers tiny --size 9 --size 15 --n 1")[1]
    assert "too few mazes of 9 × 9" in stdout
    assert "too few mazes of 15 × 15" not in stdout
