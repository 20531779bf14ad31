"""The route stores of the author's evaluation bundle, as route sets with his teacher's labels.

His teacher may leave the window and cut corners, so its paths and lengths are not recomputed.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Float64Array, Int64Array
from wavesearch.config import parse_json, suggest_name
from wavesearch.errors import InputError
from wavesearch.files import CORRUPT_FILE_ERRORS, expand_user_path, get_packaged_path
from wavesearch.maps.grid_map import Map, compute_clearance_prices
from wavesearch.maps.metadata import Surface
from wavesearch.networks.published.planes import Window
from wavesearch.routes.sets import (
    BUCKET_EDGES_M,
    PUBLISHED_WINDOW,
    RouteExample,
    RouteSet,
    compute_detour,
    run_unpriced_dijkstra,
)
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.paths import compute_path_cost

BUNDLE_NAME = "eval_bundle_v0.2"  # of the archive, and of its top directory
# The crops directory and the store on which the author trained the networks of each window size.
TRAINING_STORES = {
    256: (Path("data/amsterdam/de_pijp/crops/v4"), "c4_100k"),
    512: (Path("data/amsterdam/zuid_centrum/crops/v4ns"), "c4_512_20k"),
}
DEFAULT_STORE = "c4_256_val"  # in a crops directory that the user names
LABELS_FILE = "district_labels_1m.npz"
LABEL_ARRAYS = {"noise": "noise7", "surface": "surface", "establishment": "estab"}
ATTRIBUTION = "Labels: spatial-reasoning-from-scratch (Amsterdam under ODbL)"
CLEARANCE_PRICE = 4.0
MARGIN_M = 100  # the teacher and a polyline may leave the window by this much
_UNPACK_HINT = f"Unpack the release's {BUNDLE_NAME}.tar.gz in the project's root"


@dataclass(frozen=True, eq=False, kw_only=True)
class StoreExample(RouteExample):
    cell_distances_m: Float64Array = field(repr=False)  # [C, C] from the start; inf if unreached


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoreRouteSet(RouteSet):
    """Its `ids` are the routes' indices in the store's arrays."""

    lengths_m: Float64Array
    paths: list[Int64Array]  # rows and columns of the window, from start to goal
    half_distances: NDArray[np.unsignedinteger[Any]]  # [n, C, C]; the dtype's maximum: unreached

    per_route_fields = (*RouteSet.per_route_fields, "lengths_m", "paths", "half_distances")

    @property
    def window_size(self) -> int:
        return int(self.windows[0, 2])

    def _create_example(self, index: int) -> StoreExample:
        grid_map, start, goal = query = self.get_query(index)
        path, length_m = self.paths[index], float(self.lengths_m[index])
        top, left = self.windows[index, :2].tolist()
        padded_window = Window(
            (top - MARGIN_M, left - MARGIN_M), self.window_size + 2 * MARGIN_M, self.grid_map.shape
        )
        half_distances = self.half_distances[index]
        is_unreached = half_distances == np.iinfo(half_distances.dtype).max
        return StoreExample(
            query,
            path,
            length_m,
            compute_path_cost(path + self.windows[index, :2], self.grid_map),
            compute_detour(goal, start, run_unpriced_dijkstra(grid_map.blocked, start, goal)),
            self.get_length_bucket(length_m),
            padded_blocked=padded_window.crop_plane(self.grid_map.blocked, True),
            cell_distances_m=np.where(is_unreached, np.inf, half_distances * float(CELL_SIZE)),
        )


def load_store_routes(
    crops: Path | None = None,
    store: str | None = None,
    split: str = "val",
    n: int | None = None,
    default_window: int = PUBLISHED_WINDOW,
) -> StoreRouteSet:
    """Return the first `n` routes (None: all) of a store, except those of infinite `goal_m`.

    `crops` is a directory of the bundle, and `store` the name of one of its subdirectories. With
    neither, the routes are those of the author's network for a window of `default_window` metres.
    """
    if crops is None:
        own_store = TRAINING_STORES.get(default_window, TRAINING_STORES[PUBLISHED_WINDOW])
        stores = {name: directory for directory, name in TRAINING_STORES.values()}
        store = store or own_store[1]
        crops = stores.get(store, own_store[0])
    crops, store = _find_crops_directory(crops), store or DEFAULT_STORE
    directory = crops / store
    if not directory.is_dir():
        store_names = [entry.name for entry in crops.iterdir() if entry.is_dir()]
        raise InputError(f"{crops} has no store {store!r}. {suggest_name(store, store_names)}")
    window_size = _read_window_size(directory / "store.json")
    grid_map = _read_district(crops / LABELS_FILE)
    origins, markers = _read_arrays(directory / f"c4_routes_{split}.npz", "origin", "markers")
    half_distances, lengths_m, path_pixels, path_offsets = _read_arrays(
        directory / f"c5_wave_{split}.npz", "dist", "goal_m", "path", "offset"
    )
    count, cell_count = len(origins), window_size // CELL_SIZE

    def validate_array(name: str, is_valid: object) -> None:
        if not is_valid:
            raise InputError(
                f"In {directory}, `{name}` does not fit {count} {split} routes in windows of "
                f"{window_size} m on this district. {_UNPACK_HINT} again."
            )

    validate_array("origin", count and origins.shape == (count, 2))
    are_in_window = ((markers >= 0) & (markers < window_size)).all()
    validate_array("markers", markers.shape == (count, 2, 2) and are_in_window)
    validate_array("dist", half_distances.shape == (count, cell_count, cell_count))
    validate_array("dist", half_distances.dtype.kind == "u")
    validate_array("goal_m", lengths_m.shape == (count,) and (lengths_m >= 0).all())
    validate_array("path", path_pixels.shape[1:] == (2,))
    validate_array("offset", path_offsets.shape in ((count,), (count + 1,)))
    # The files hold points as (x, y), and paths from the goal to the start.
    origins, endpoints, path_pixels = (
        np.floor(points[..., ::-1]).astype(np.int64) for points in (origins, markers, path_pixels)
    )
    validate_array("origin", ((origins >= 0) & (origins + window_size <= grid_map.shape)).all())
    paths = [path[::-1] for path in np.split(path_pixels, path_offsets[1:count].astype(np.int64))]
    indices = np.flatnonzero(np.isfinite(lengths_m[:n])).tolist()
    if not indices:
        raise InputError(
            f"In {directory}, `goal_m` is infinite for each of the first {n or count} {split} "
            "routes. Raise --n, or name another --store."
        )
    for index in indices:
        path, district_pixels = paths[index], paths[index] + origins[index]
        validate_array("path", len(path) and np.abs(path[[0, -1]] - endpoints[index]).max() <= 1)
        validate_array("path", ((district_pixels >= 0) & (district_pixels < grid_map.shape)).all())

    district = crops.resolve().parents[1].name if crops.parent.name == "crops" else crops.name
    return StoreRouteSet(
        name=f"{district} {store} {split}, {window_size} m",
        grid_map=grid_map,
        windows=np.pad(origins[indices], ((0, 0), (0, 2)), constant_values=window_size),
        endpoints=endpoints[indices],
        seed=0,
        bucket_edges_m=BUCKET_EDGES_M,
        ids=indices,
        lengths_m=lengths_m[indices].astype(np.float64),
        paths=[paths[index] for index in indices],
        half_distances=half_distances[indices],
    )


def _find_crops_directory(crops: Path) -> Path:
    """Return `crops` in the working directory or the project's root.

    Its `data` directory may still be inside the archive's top directory.
    """
    parts = expand_user_path(crops).parts
    candidates = [Path(*parts)] + [
        Path(*parts[:index], BUNDLE_NAME, *parts[index:])
        for index, part in enumerate(parts)
        if part == "data"
    ]
    for directory in (*candidates, *(get_packaged_path(str(path)) for path in candidates)):
        if (directory / LABELS_FILE).is_file():
            return directory
    raise InputError(
        f"The release bundle is missing: there is no {crops / LABELS_FILE}. {_UNPACK_HINT}, name "
        "a directory of it with --crops, or choose other routes with --district."
    )


def _read_window_size(path: Path) -> int:
    try:
        metadata = parse_json(path.read_bytes()) if path.exists() else {}
        return int(metadata.get("crop_px", PUBLISHED_WINDOW))
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"Cannot read crop_px from {path} ({error}). {_UNPACK_HINT} again."
        ) from error


def _read_district(path: Path) -> Map:
    planes = [plane.astype(np.uint8) for plane in _read_arrays(path, *LABEL_ARRAYS.values())]
    classes = dict(zip(LABEL_ARRAYS, planes, strict=True))
    blocked = classes["surface"] == Surface.BUILDING
    if blocked.ndim != 2:
        raise InputError(f"The arrays in {path} are not two-dimensional. {_UNPACK_HINT} again.")
    price = compute_clearance_prices(blocked, CLEARANCE_PRICE)
    return Map(blocked, price, classes=classes, credit=ATTRIBUTION)


def _read_arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: archive[name] for name in names if name in archive}
    except FileNotFoundError as error:
        raise InputError(
            f"The bundle has no {path}. {_UNPACK_HINT}, or try --split val."
        ) from error
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(f"Cannot read {path} ({error}). {_UNPACK_HINT} again.") from error
    for name in names:
        if name not in arrays:
            raise InputError(f"{path} has no array `{name}`. {_UNPACK_HINT} again.")
    return list(arrays.values())
