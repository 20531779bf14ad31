"""Route sets of generated mazes and price fields, in which each window is one whole map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from wavesearch.arrays import Mask
from wavesearch.files import compute_digest
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import Map
from wavesearch.maps.mazes import WidthRange, generate_maze
from wavesearch.maps.scatter import generate_price_field
from wavesearch.routes.district import District, get_cached_district
from wavesearch.routes.district_config import Footprint, Split
from wavesearch.routes.sampling import (
    DISTANCE_RANGE_M,
    EndpointSampler,
    RouteSample,
    collect_routes,
    create_rng,
    validate_window_size,
)
from wavesearch.routes.sets import (
    PUBLISHED_WINDOW,
    RouteSet,
    get_bucket_edges,
    scale_to_window,
    stack_queries,
    validate_count_and_seed,
    validate_stack_size,
)
from wavesearch.routes.splits import is_maze_in_split
from wavesearch.search.query import Query
from wavesearch.sources import compute_source_digest

DIVISION = "division"
EVALUATION_SIZES = (5, 9, 15, 21, 31, 45, 63, 85, 105, 127)  # of division mazes, in cells

PRICE_FIELDS = "price-fields"
PRICE_FIELD_SIZE = 42
_MIN_OBSTACLE_COUNT = 4  # a field with fewer can recur by chance, so only the test split keeps it

UNTRAINED_MAZES = "maze-untrained"
UNTRAINED_MAZE_TYPES = ("kruskal", "prim", "division", "braided")
_CORRIDOR_WIDTHS: tuple[WidthRange, ...] = (1, (1, 2), (1, 4), (2, 6), (1, 12))
_WALL_WIDTHS: tuple[WidthRange, ...] = (1, (1, 3), (1, 8))
_MOSAIC_SIZE, _MAX_MAZES_PER_ROW = 3072, 12
_MOSAIC_DIGEST_SALT = 2  # part of the source digest that records store, so it must not change


def generate_division_maze(size: int, split: Split, rng: np.random.Generator) -> Mask:
    """Return a `size` × `size` recursive-division maze of `split`, with corridors of one cell."""
    while True:
        blocked = generate_maze(DIVISION, size, size, corridor=1, wall=1, rng=rng)
        if is_maze_in_split(blocked, split):
            return blocked


def create_corner_query(blocked: Mask) -> Query:
    """Return the unpriced query from the top-left room of a square maze to the bottom-right one."""
    last_room = len(blocked) - 2
    return Query(Map.from_mask(blocked, clearance_price=0), (1, 1), (last_room, last_room))


def create_division_set(
    split: Split, *, n: int, seed: int, maze_sizes: Sequence[int] = EVALUATION_SIZES
) -> RouteSet:
    """Return `n` corner-to-corner routes, each in its own maze, cycling through `maze_sizes`."""
    validate_count_and_seed(n, seed)
    sizes = np.resize(maze_sizes, n)
    tops, zeros = sizes.cumsum() - sizes, np.zeros_like(sizes)
    blocked = np.ones((sizes.sum(), max(maze_sizes)), dtype=bool)
    for index, (top, size) in enumerate(zip(tops.tolist(), sizes.tolist(), strict=True)):
        rng = create_rng(seed, split, index)
        blocked[top : top + size, :size] = generate_division_maze(size, split, rng)
    return RouteSet(
        name=f"{DIVISION} mazes {split}, {min(maze_sizes)}–{max(maze_sizes)} cells",
        grid_map=Map.from_mask(blocked, clearance_price=0),
        windows=np.stack([tops, zeros, sizes, sizes], axis=1),
        endpoints=np.stack([zeros + 1, sizes - 2], axis=1)[..., None].repeat(2, axis=2),
        seed=seed,
        bucket_edges_m=get_bucket_edges(2 * max(maze_sizes)),
        has_generated_mazes=True,
    )


def create_price_field_set(split: Split, *, n: int, seed: int) -> RouteSet:
    """Return `n` connected pairs, each on its own map with sharp prices and scattered obstacles."""
    validate_count_and_seed(n, seed)
    validate_stack_size(n, PRICE_FIELD_SIZE)
    rng, queries = create_rng(seed, split), list[Query]()
    while len(queries) < n:
        grid_map = generate_price_field(PRICE_FIELD_SIZE, rng)
        if split != "test" and np.count_nonzero(grid_map.blocked) < _MIN_OBSTACLE_COUNT:
            continue
        if endpoints := EndpointSampler(grid_map.blocked).sample((1, math.inf), rng):
            queries.append(Query(grid_map, *endpoints))
    return stack_queries(f"price fields {split}", queries, seed)


def sample_untrained_mazes(
    split: Split = "test", *, window: int = PUBLISHED_WINDOW, n: int = 500, seed: int = 0
) -> RouteSet:
    """Return `n` routes in mazes of `window` cells, of types that no packaged network trains on.

    Each `split` has different mazes.
    """
    validate_window_size(window)
    validate_count_and_seed(n, seed)
    mazes_per_row = min(max(_MOSAIC_SIZE // window, 2), _MAX_MAZES_PER_ROW)
    identity = (UNTRAINED_MAZES, _MOSAIC_DIGEST_SALT, split, window, seed)

    def build_mosaic() -> District:
        grid_map = Map.from_mask(_generate_mosaic(mazes_per_row, window, create_rng(seed, split)))
        footprint = Footprint(
            name=UNTRAINED_MAZES,
            source="mazes",
            source_digest=compute_digest(identity),
            shape=grid_map.shape,
        )
        return District(grid_map, footprint)

    district = get_cached_district((identity, compute_source_digest(__name__)), build_mosaic)
    min_distance, max_distance = scale_to_window(DISTANCE_RANGE_M, window)

    def sample_route(index: int, rng: np.random.Generator) -> RouteSample:
        row, column = divmod(index % mazes_per_row**2, mazes_per_row)
        rectangle = CellRectangle(row * window, column * window, window, window)
        sampler = EndpointSampler(district.ground.blocked[rectangle.region])
        return rectangle, sampler.sample((min_distance, max_distance), rng)

    bucket_edges_m = get_bucket_edges(window)
    return collect_routes(district, split, f"{window} m", sample_route, n, seed, bucket_edges_m)


def _generate_mosaic(mazes_per_row: int, size: int, rng: np.random.Generator) -> Mask:
    # The cycle lengths 4, 5 and 3 are coprime, so every 60 mazes contain every combination.
    parameters = zip(cycle(UNTRAINED_MAZE_TYPES), cycle(_CORRIDOR_WIDTHS), cycle(_WALL_WIDTHS))
    mazes = [
        generate_maze(maze_type, size, size, corridor=corridor, wall=wall, rng=rng)
        for maze_type, corridor, wall in islice(parameters, mazes_per_row**2)
    ]
    tiles = np.reshape(mazes, (mazes_per_row, mazes_per_row, size, size))
    return tiles.swapaxes(1, 2).reshape(mazes_per_row * size, -1)
