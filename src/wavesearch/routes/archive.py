"""A route set as one .npz file of plain arrays. docs/extending.md lists them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Int64Array
from wavesearch.config import suggest_name
from wavesearch.errors import InputError
from wavesearch.files import CORRUPT_FILE_ERRORS
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import MAX_CELLS, MAX_PRICE, Map
from wavesearch.maps.store import open_arrays, write_arrays
from wavesearch.routes.sets import RouteSet, stack_queries, validate_count_and_seed
from wavesearch.search.query import Query

ARRAY_NAMES = (
    "obstacles",
    "endpoints",
    "prices",
    "shapes",
    "paths",
    "path_offsets",
    "connectivity",
    "credit",
)


def write_route_archive(
    routes: RouteSet, path: Path, paths: Sequence[Int64Array] | None = None
) -> None:
    """Write the maps and endpoints of `routes` to `path`, with `paths` or else the set's own."""
    grid_map, shapes = routes.grid_map, routes.windows[:, 2:]
    if (shapes == grid_map.shape).all():
        obstacles, prices = grid_map.blocked, grid_map.price
    else:
        height, width = shapes.max(axis=0).tolist()
        if len(routes) * height * width > MAX_CELLS:
            raise InputError(
                f"{len(routes):,} windows of {height} × {width} exceed the limit of {MAX_CELLS:,} "
                f"cells. Lower --n to {MAX_CELLS // (height * width):,}, and export several seeds."
            )
        obstacles = np.ones((len(routes), height, width), np.bool_)
        prices = np.full(obstacles.shape, MAX_PRICE, np.float32)
        for index, window in enumerate(map(CellRectangle._make, routes.windows.tolist())):
            region = np.s_[index, : window.height, : window.width]
            obstacles[region] = grid_map.blocked[window.region]
            prices[region] = grid_map.price[window.region]
    paths = paths or routes.list_paths()
    arrays = {
        "obstacles": obstacles,
        "prices": prices,
        "shapes": shapes,
        "endpoints": routes.endpoints,
        "paths": np.concatenate(paths).astype(np.int32),
        "path_offsets": np.cumsum([0, *map(len, paths)]),
        "credit": np.array(grid_map.credit),
        "connectivity": np.array(grid_map.connectivity),
    }
    write_arrays(path, arrays)


def is_route_archive(path: Path) -> bool:
    """Return whether `path` is an .npz file of routes, as opposed to a saved map."""
    if not (path.suffix.lower() == ".npz" and path.is_file()):
        return False
    try:
        with open_arrays(path) as arrays:
            return "endpoints" in arrays or "obstacles" in arrays
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(
            f"Cannot read {path} as an .npz file of plain arrays ({error})."
        ) from error


def read_route_archive(path: Path, *, n: int = 500, seed: int = 0) -> RouteSet:
    """Return the first `n` routes of the file `path`, or all if it has fewer. `seed` is a label."""
    validate_count_and_seed(n, seed)
    try:
        with open_arrays(path) as arrays:
            queries = _parse_queries(arrays, n)
            attribution = str(arrays.get("credit", ""))
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(f"Cannot read routes from {path}. {error}") from error
    routes = stack_queries(path.stem, queries, seed)
    return replace(routes, grid_map=replace(routes.grid_map, credit=attribution))


def read_archive_paths(path: Path) -> list[Int64Array] | None:
    """Return the cells (n, 2) of each route's path in the file `path`, or None if it has none."""
    try:
        with open_arrays(path) as arrays:
            if "paths" not in arrays and "path_offsets" not in arrays:
                return None
            if "paths" not in arrays or "path_offsets" not in arrays:
                raise InputError("It needs both paths and path_offsets.")
            cells = _read_integers(arrays, "paths", (len(np.atleast_1d(arrays["paths"])), 2))
            offsets = _read_integers(arrays, "path_offsets", (len(arrays["endpoints"]) + 1,))
            if offsets[0] or offsets[-1] != len(cells) or (np.diff(offsets) < 0).any():
                raise InputError(f"path_offsets must rise from 0 to {len(cells)}, len(paths).")
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(f"Cannot read the paths in {path}. {error}") from error
    return np.split(cells, offsets[1:-1])


def _parse_queries(arrays: Mapping[str, NDArray[Any]], n: int) -> list[Query]:
    """Return the first `n` routes."""
    for name in arrays:
        if name not in ARRAY_NAMES:
            raise InputError(
                f"It has the unknown array {name!r}. {suggest_name(name, ARRAY_NAMES)}"
            )
    if missing := [name for name in ("obstacles", "endpoints") if name not in arrays]:
        raise InputError(f"It has no array {missing[0]!r}; it has {', '.join(arrays)}.")
    obstacles, prices = arrays["obstacles"], arrays.get("prices")
    route_count = len(np.atleast_1d(arrays["endpoints"]))
    endpoints = _read_integers(arrays, "endpoints", (route_count, 2, 2))[:n]
    if not route_count or obstacles.ndim < 2 or obstacles.shape[:-2] not in ((), (route_count,)):
        raise InputError(
            f"obstacles has the shape {obstacles.shape}, for {route_count} pairs of endpoints. "
            "Give [n, H, W] for n ≥ 1 routes, or one shared map [H, W]."
        )
    if prices is not None and prices.shape != obstacles.shape:
        raise InputError(f"prices has the shape {prices.shape}, but obstacles {obstacles.shape}.")
    connectivity = np.asarray(arrays.get("connectivity", 8)).tolist()

    def create_map(region: Any) -> Map:
        price = None if prices is None else prices[region]
        return Map.from_mask(obstacles[region], price=price, connectivity=connectivity)

    shared_map = create_map(...) if obstacles.ndim == 2 else None
    size = obstacles.shape[-2:]
    shapes = _read_integers(arrays, "shapes", (route_count, 2)) if "shapes" in arrays else None
    if shared_map and shapes is not None and (shapes != size).any():
        raise InputError(
            f"shapes differs from {size}, the shape of the one shared map. Leave shapes out, or "
            "give obstacles as [n, H, W]."
        )
    queries = []
    for index, (start, goal) in enumerate(endpoints.tolist()):
        height, width = size if shapes is None else shapes[index].tolist()
        if not (0 < height <= size[0] and 0 < width <= size[1]):
            raise InputError(f"shapes[{index}] is {height, width}, outside {size[0]} × {size[1]}.")
        try:
            grid_map = shared_map or create_map(np.s_[index, :height, :width])
        except InputError as error:
            raise InputError(f"Route {index}: {error}") from error
        for name, (row, column) in (("start", start), ("goal", goal)):
            if not (0 <= row < height and 0 <= column < width) or grid_map.blocked[row, column]:
                raise InputError(
                    f"The {name} of route {index}, ({row}, {column}), is not a free cell of its "
                    f"{height} × {width} map. Give (row, column), and True for an obstacle."
                )
        queries.append(Query(grid_map, tuple(start), tuple(goal)))
    return queries


def _read_integers(
    arrays: Mapping[str, NDArray[Any]], name: str, shape: tuple[int, ...]
) -> Int64Array:
    array = arrays[name]
    if array.shape != shape:
        raise InputError(f"{name} has the shape {array.shape}. Expected {shape}.")
    if array.dtype.kind not in "iuf" or not ((abs(array) < 2**31) & (array == array.round())).all():
        raise InputError(f"{name} holds values that are not integers. Give rows and columns.")
    return array.astype(np.int64)
