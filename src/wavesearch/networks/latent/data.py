"""Training samples: a small crop, a goal, and the moves along a few finished routes to it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.jit import compile_kernel
from wavesearch.maps.grid_map import Map
from wavesearch.networks.latent.config import LatentConfig, LatentTaskConfig
from wavesearch.networks.latent.walkable import find_walkable_moves
from wavesearch.routes.finished import FinishedRoute
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP, search_map
from wavesearch.search.query import Query
from wavesearch.training.augmentation.mixtures import CityMixture
from wavesearch.training.symmetries import SYMMETRY_COUNT, apply_symmetry, transform_cell

CANDIDATE_COUNT = 2  # of so many crops, the one with the longest route is used


class Crop(NamedTuple):
    blocked: Mask
    paths: list[Int64Array]  # each (n, 2) pixels, from the one goal to a start


@dataclass(frozen=True)
class Sample[T]:
    """One search in progress. In a batch, each field is a tensor with one more axis."""

    planes: T  # [3, height, width]: obstacles, the starts, the goal
    moves: T  # [rows, columns]: an index into `directions` on the routes, and else -1
    deadline: T  # [rows, columns]: the age at which a labelled move must be right
    is_walkable: T  # [rows, columns, moves]: whether a move crosses no obstacle
    duration: T  # the age from which the search may be replaced
    age: T  # iterations so far
    hidden: T  # [channels, rows, columns]


def sample_district_crop(
    sampler: CityMixture,
    rng: Generator,
    *,
    start_count: int | None,
    clearance_price: float,
    connectivity: int,
) -> Crop:
    """Return a crop with the optimal routes from `start_count` distant starts; None: from all."""
    candidates: list[Any] = []
    while len(candidates) < CANDIDATE_COUNT:
        blocked = sampler.sample_obstacles(rng)
        if len(free_pixels := np.argwhere(~blocked)) < (min_area := blocked.size / 8):
            continue
        grid_map = Map.from_mask(
            blocked, clearance_price=clearance_price, connectivity=connectivity
        )
        tree = search_map(grid_map, tuple(free_pixels[rng.integers(len(free_pixels))].tolist()))
        if np.count_nonzero(tree.reached) >= min_area:
            candidates.append((tree.path_length * tree.reached, tree, blocked))
    length, tree, blocked = max(candidates, key=lambda candidate: candidate[0].max())
    starts = np.argwhere(length > (length.max() / 2 if start_count else 0))
    if start_count:
        starts = starts[rng.integers(len(starts), size=start_count)]
    return Crop(blocked, [tree.get_path(tuple(start)) for start in starts.tolist()])


def sample_route_crop(
    routes: Sequence[FinishedRoute], rng: Generator, *, size: int, symmetries: bool
) -> Crop:
    """Return a crop of `size` pixels with a stretch of one of `routes`. Its end is the goal."""
    candidates = []
    for index in rng.integers(len(routes), size=CANDIDATE_COUNT):
        blocked, path = routes[index].query.grid_map.blocked, routes[index].path[::-1]
        origin = path[rng.integers(len(path))] - rng.integers(size, size=2)
        top, left = origin = origin.clip(0, np.maximum(np.subtract(blocked.shape, size), 0))
        is_inside = ((path >= origin) & (path < origin + size)).all(axis=1)
        stretches = np.flatnonzero(np.diff(is_inside, prepend=False, append=False)).reshape(-1, 2)
        first, stop = stretches[np.diff(stretches).argmax()]
        candidates.append(
            (blocked[top : top + size, left : left + size], path[first:stop] - origin)
        )
    blocked, path = max(candidates, key=lambda candidate: len(candidate[1]))
    blocked = np.pad(blocked, [(0, size - side) for side in blocked.shape], constant_values=True)
    path = path[rng.integers(len(path) // 3 + 1) :]  # so that not every goal lies on the edge
    index = int(rng.integers(SYMMETRY_COUNT)) if symmetries else 0
    path = np.column_stack(transform_cell(tuple(path.T), size, index))
    return Crop(apply_symmetry(blocked, index), [path])


def create_sample(crop: Crop, config: LatentConfig, deadline: float) -> Sample[Any]:
    """Return a new search on `crop`. `deadline` is in iterations per cell of a route's length."""
    blocked, goal = crop.blocked, crop.paths[0][0]
    planes = np.zeros((3, *blocked.shape), np.bool_)
    planes[0], planes[2, *goal] = blocked, True
    shape = len(blocked) // config.cell_size, len(blocked) // config.cell_size
    is_walkable = find_walkable_moves(blocked, config.cell_size, *goal)[..., config.directions]
    is_walkable = np.ascontiguousarray(is_walkable)
    moves, distance = np.full(shape, -1), np.full(shape, np.inf, np.float32)
    for path in crop.paths:
        planes[1, *path[-1]] = True
        _label_path(np.ascontiguousarray(path), config.cell_size, is_walkable, moves, distance)
    distance[moves < 0] = 0
    return Sample(
        planes,
        moves=moves,
        deadline=np.ceil(deadline * distance),
        is_walkable=is_walkable,
        duration=math.ceil(max(deadline, 1) * distance.max()),
        age=0,
        hidden=np.zeros((config.channels, *shape), np.float32),
    )


def create_dataset_item(query: Query, size: dict[str, Any]) -> dict[str, Any]:
    """Return the arrays of the sample for the optimal route of `query`, on a square map."""
    config, (grid_map, start, goal) = LatentConfig.from_dict(size, "The dataset's size"), query
    crop = Crop(grid_map.blocked.copy(), [search_map(grid_map, goal, start).get_path(start)])
    sample = create_sample(crop, config, LatentTaskConfig().deadline)
    return {
        name: value for name, value in vars(sample).items() if np.ndim(value) and name != "hidden"
    }


@compile_kernel
def _label_path(
    path: Int64Array, cell_size: int, is_walkable: Mask, moves: Int64Array, distance: Float32Array
) -> None:
    """Point each cell of `path` at the one before it, unless it is already closer to the goal.

    A diagonal of pixels can cross 2 m cells as a staircase, which is labelled as a diagonal too.
    """
    cells, length = [(path[0, 0] // cell_size, path[0, 1] // cell_size)], 0.0
    distance[cells[0]] = 0
    for index in range(1, len(path)):
        row, column = cell = path[index, 0] // cell_size, path[index, 1] // cell_size
        length += np.hypot(path[index, 0] - path[index - 1, 0], path[index, 1] - path[index - 1, 1])
        if cell != cells[-1] and length / cell_size < distance[cell]:
            distance[cell] = length / cell_size
            for age in range(min(cell_size, len(cells))):
                for move in range(is_walkable.shape[2]):
                    d = move * 8 // is_walkable.shape[2]
                    is_next = (row + ROW_STEP[d], column + COLUMN_STEP[d]) == cells[-1 - age]
                    if is_next and (age == 0 or is_walkable[row, column, move]):
                        moves[cell] = move
        if cell != cells[-1]:
            cells.append(cell)
