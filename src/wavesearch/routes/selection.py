"""From the options `--district` and `--pairs` to a route set, Moving AI scenarios included."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from wavesearch.arrays import UInt8Array
from wavesearch.errors import InputError, MapError
from wavesearch.files import compute_file_digest, expand_user_path, strip_absolute_path
from wavesearch.maps import movingai
from wavesearch.maps.grid_map import Map
from wavesearch.maps.layers import Preference
from wavesearch.routes import benchmarks
from wavesearch.routes.archive import is_route_archive, read_route_archive
from wavesearch.routes.district import load_district
from wavesearch.routes.district_config import Footprint, Obstacles, Split
from wavesearch.routes.mazes import (
    DIVISION,
    PRICE_FIELDS,
    UNTRAINED_MAZES,
    create_division_set,
    create_price_field_set,
    sample_untrained_mazes,
)
from wavesearch.routes.sampling import (
    route_set,
    sample_map_pairs,
    sample_no_route_pairs,
    sample_short_pairs,
)
from wavesearch.routes.sets import (
    PUBLISHED_WINDOW,
    RouteSet,
    get_bucket_edges,
    validate_count_and_seed,
)

_PAIR_TYPES = ("thirds", "short", "no-route", "anywhere")
_DISTANCE_RANGE = re.compile(r"(\d+)\s*[-–]\s*(\d+)\s*m?")


def select_route_set(
    district: str,
    pairs: str = "thirds",
    *,
    split: Split = "test",
    window: int | None = None,
    obstacles: Obstacles | None = None,
    classes: bool = False,
    prefer: Preference | None = None,
    n: int = 500,
    seed: int = 0,
) -> RouteSet:
    """Return the route set that the command-line options of the same names select.

    `district` is what `load_district` accepts, a generator's name such as "maze-unique", a .scen
    file, Maze-Hard's file, or an .npz file of routes.
    `pairs` is "thirds", "short", "no-route", "anywhere", or a range in metres such as "2000-4000".
    `prefer` changes the prices, and leaves the endpoints as they are.
    Records store the parameters' names, in `RouteSet.selection`.
    """
    window, classes = window or PUBLISHED_WINDOW, classes or bool(prefer and prefer.planes)
    range_match = _DISTANCE_RANGE.fullmatch(pairs)
    if not range_match and pairs not in _PAIR_TYPES:
        raise InputError(
            f"There are no pairs {pairs!r}. Choose {', '.join(_PAIR_TYPES)}, or a range in metres "
            "such as 2000-4000."
        )
    if create_set := _find_route_set_factory(district, split, window):
        if pairs != "thirds" or obstacles:
            raise InputError(
                f"{district} defines its own pairs and obstacles. "
                "Leave out --pairs and --obstacles."
            )
        routes = create_set(n=n, seed=seed)
    else:
        loaded = load_district(district, classes=classes, obstacles=obstacles)
        if pairs == "thirds":
            routes = route_set(loaded, split, window=window, n=n, seed=seed)
        elif pairs == "short":
            routes = sample_short_pairs(loaded, split, n=n, seed=seed)
        elif pairs == "no-route":
            routes = sample_no_route_pairs(loaded, split, window=window, n=n, seed=seed)
        else:
            min_m, max_m = map(float, range_match.groups() if range_match else (0, math.inf))
            routes = sample_map_pairs(loaded, (min_m, max_m), n=n, seed=seed)
    selection = {
        "district": strip_absolute_path(district),
        "pairs": pairs,
        "split": split,
        "window": window,
        "obstacles": obstacles,
        "classes": classes,
    }
    if prefer:
        name, selection["prefer"] = f"{routes.name}, prefer {prefer.name}", prefer.name
        routes = replace(routes, name=name, grid_map=prefer.apply(routes.grid_map))
    return replace(routes, selection=selection)


def defines_own_routes(district: str) -> bool:
    """Return whether `district` is a generator or a file of routes, as opposed to a map."""
    return _find_route_set_factory(district, "train", PUBLISHED_WINDOW) is not None


def _find_route_set_factory(
    district: str, split: Split, window: int
) -> Callable[..., RouteSet] | None:
    """Return the function (n, seed) of a generator or a file that defines its own pairs."""
    generators: dict[str, Callable[..., RouteSet]] = {
        DIVISION: create_division_set,
        UNTRAINED_MAZES: partial(sample_untrained_mazes, window=window),
        PRICE_FIELDS: create_price_field_set,
        benchmarks.MAZE_UNIQUE: benchmarks.create_maze_unique_set,
    }
    path = expand_user_path(district)
    if district in generators:
        return partial(generators[district], split)
    if benchmarks.EASY_TO_HARD.fullmatch(district):
        return partial(benchmarks.create_easy_to_hard_set, district, split)
    if path.suffix.lower() == ".scen":
        return partial(load_scenario_set, path)
    if benchmarks.is_maze_hard_source(path):
        return partial(benchmarks.read_maze_hard, path)
    if district == "maze-hard":
        raise InputError(
            "Maze-Hard is not shipped. Download sapientinc/maze-30x30-hard-1k from the Hugging "
            "Face Hub, and give --district its test.csv."
        )
    return partial(read_route_archive, path) if is_route_archive(path) else None


def load_scenario_set(path: str | Path, *, n: int = 500, seed: int = 0) -> RouteSet:
    """Return up to `n` scenarios of the .scen file `path`, unpriced, on the .map file beside it.

    Scenarios with an endpoint on water are skipped, and the set's name gives their count.
    """
    validate_count_and_seed(n, seed)
    path, scenarios = Path(path), movingai.read_scenarios(path)
    # PureWindowsPath splits at both kinds of slash.
    map_names = {PureWindowsPath(scenario.map_name).name for scenario in scenarios}
    if len(map_names) != 1:
        raise MapError(f"{path} has scenarios on {len(map_names)} maps. Give a file for one map.")
    map_path = path.parent / map_names.pop()
    if not map_path.is_file():
        raise MapError(f"{path} needs the map {map_path.name}. Put it in the same directory.")
    terrain = movingai.read_terrain(map_path)
    on_land = [
        scenario
        for number, scenario in enumerate(scenarios, 1)
        if _is_on_land(scenario, terrain, f"Scenario {number} of {path}", map_path.name)
    ]
    if not on_land:
        raise MapError(f"Every scenario of {path} is on water, which blocks. Use another file.")
    skipped_count = len(scenarios) - len(on_land)
    skipped_note = f" ({skipped_count} on water skipped)" if skipped_count else ""
    # The files are sorted by length, so their first n scenarios would be a biased sample.
    order = np.random.default_rng(seed).permutation(len(on_land))
    selected = [on_land[index] for index in order[:n]]
    blocked = movingai.select_terrain(terrain, movingai.BLOCKED_TERRAIN)
    grid_map = Map.from_mask(blocked, clearance_price=0)
    return RouteSet(
        name=f"{map_path.stem}, scenarios{skipped_note}",
        grid_map=grid_map,
        windows=np.array([(0, 0, *grid_map.shape)] * len(selected), np.int64),
        endpoints=np.array([(scenario.start, scenario.goal) for scenario in selected], np.int64),
        seed=seed,
        bucket_edges_m=get_bucket_edges(max(grid_map.shape)),
        footprint=Footprint(
            name=map_path.stem,
            source=map_path.name,
            source_digest=compute_file_digest(map_path),
            shape=grid_map.shape,
        ),
        listed_m=np.array([scenario.length for scenario in selected]),
    )


def _is_on_land(
    scenario: movingai.Scenario, terrain: UInt8Array, label: str, map_name: str
) -> bool:
    """Return whether neither endpoint is on water. Raise if the scenario does not fit the map."""
    height, width = terrain.shape
    if scenario.shape != terrain.shape:
        raise MapError(
            f"{label} is for a map {scenario.shape[1]} wide and {scenario.shape[0]} high, but "
            f"{map_name} is {width} wide and {height} high. Use the map at the scenario's scale."
        )
    characters = ""
    for row, column in scenario.start, scenario.goal:
        is_inside = 0 <= row < height and 0 <= column < width
        character = chr(terrain[row, column]) if is_inside else "@"
        if character not in movingai.FREE_TERRAIN + movingai.WATER_TERRAIN:
            raise MapError(
                f"{label} has an endpoint at x = {column}, y = {row}, which is not a free cell of "
                f"{map_name}. Use the map that it was made for."
            )
        characters += character
    return movingai.WATER_TERRAIN not in characters
