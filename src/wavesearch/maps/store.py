"""The file format of a built map: a versioned .npz without pickles."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.errors import MapError
from wavesearch.files import (
    CORRUPT_FILE_ERRORS,
    FORMAT_VERSION,
    check_format_version,
    write_atomically,
)
from wavesearch.maps.georeference import Georeference
from wavesearch.maps.grid_map import MAX_CELLS, MAX_PRICE, MIN_PRICE, Map, validate_scale
from wavesearch.maps.metadata import CLASS_NAMES, BuildReport, ObstacleType

_METADATA_KEY = "about"
_CLASS_PREFIX = "class_"


def save_map(ground: Map, path: str | Path) -> None:
    """Write the map `ground` to `path`, as an .npz that `load_map` reads back exactly."""
    metadata = {
        "version": FORMAT_VERSION,
        "cell_m": ground.cell_m,
        "credit": ground.credit,
        "georeference": ground.georeference and asdict(ground.georeference),
        "report": ground.report.to_json(),
        "connectivity": ground.connectivity,
    }
    arrays: dict[str, NDArray[Any] | None] = {
        _METADATA_KEY: np.array(json.dumps(metadata)),
        "blocked": ground.blocked,
        "price": ground.price,
        "covered": ground.covered,
        "obstacle_types": ground.obstacle_types,
        "barrier_segments": ground.barrier_segments,
        **{_CLASS_PREFIX + name: plane for name, plane in ground.classes.items()},
    }
    write_arrays(Path(path), arrays)


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any] | None]) -> None:
    """Write those of `arrays` that are not None to the .npz file `path`, atomically."""
    # np.savez_compressed has a fixed compression level, which is slower than building a map.
    with (
        write_atomically(path) as partial_path,
        zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, NDArray[Any]]]:
    """Yield the arrays of the .npz file `path`, once their sizes and dtypes are validated."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        _validate_headers(zipfile.ZipFile(file))
        yield arrays


def read_map(path: str | Path) -> Map:
    """Return the map that `save_map` wrote to `path`; raise MapError if the file is invalid."""
    try:
        with open_arrays(Path(path)) as arrays:
            if missing := [key for key in (_METADATA_KEY, "blocked", "price") if key not in arrays]:
                raise ValueError(f"it has no array {missing[0]!r}")
            grid_map = Map(
                arrays["blocked"],
                arrays["price"],
                covered=arrays.get("covered"),
                classes={
                    name.removeprefix(_CLASS_PREFIX): arrays[name]
                    for name in arrays
                    if name.startswith(_CLASS_PREFIX)
                },
                obstacle_types=arrays.get("obstacle_types"),
                barrier_segments=arrays.get("barrier_segments"),
                **_parse_metadata(json.loads(str(arrays[_METADATA_KEY])), Path(path)),
            )
        _validate_planes(grid_map)
    except (OSError, *CORRUPT_FILE_ERRORS) as error:
        raise MapError(
            f"Cannot read {path} as a saved map ({error}). Build it again from its source; "
            "save a bare mask as an .npy file."
        ) from error
    return grid_map


def _validate_headers(archive: zipfile.ZipFile) -> None:
    """Runs before any array is read, since a small archive can decompress to any size."""
    for name in archive.namelist():
        with archive.open(name) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        cell_count = math.prod(shape)
        if cell_count > MAX_CELLS or cell_count * dtype.itemsize > 4 * MAX_CELLS:
            raise ValueError(f"{name} is above the size limit of {MAX_CELLS:,} cells")
        if dtype.kind not in "biufU":
            raise ValueError(f"{name} has the dtype {dtype}")


def _parse_metadata(metadata: object, path: Path) -> dict[str, Any]:
    """Return the Map fields that are stored as JSON."""
    if isinstance(metadata, dict):
        check_format_version(metadata.get("version"), path)
    match metadata:
        case {
            "cell_m": cell_m,
            "credit": str(credit),
            "georeference": origin,
            "report": report,
            **optional,
        }:
            validate_scale(cell_m, 0)
            return {
                "cell_m": cell_m,
                "credit": credit,
                "georeference": _parse_georeference(origin),
                "report": _parse_report(report),
                "connectivity": optional.get("connectivity", 8),
            }
    raise ValueError("its metadata needs cell_m, a credit that is text, georeference and report")


def _parse_georeference(data: object) -> Georeference | None:
    match data:
        case None:
            return None
        case {"epsg": int(epsg), "west": int(west) | float(west), "north": int(top) | float(top)}:
            if epsg // 100 in (326, 327) and 1 <= epsg % 100 <= 60 and math.isfinite(west + top):
                return Georeference(epsg, west, top)
    raise ValueError("its origin is not in a UTM zone")


def _parse_report(data: object) -> BuildReport:
    match data:
        case {"read": {**read}, "repaired": {**repaired}, "lost": {**lost}, "warnings": [*_]}:
            counts = [*read.values(), *repaired.values(), *lost.values()]
            if isinstance(data, dict) and all(isinstance(count, int) for count in counts):
                return BuildReport.from_json(data)
    raise ValueError("its report needs the counts read, repaired and lost, and a list of warnings")


def _validate_planes(grid_map: Map) -> None:
    """The numba kernels check no index, and Dijkstra's search needs positive prices."""
    covered, types, segments = grid_map.covered, grid_map.obstacle_types, grid_map.barrier_segments
    if grid_map.blocked.ndim != 2 or (covered is not None and covered.dtype != bool):
        raise ValueError("its masks are not 2-D arrays of true and false")
    if not MIN_PRICE <= grid_map.price.min() <= grid_map.price.max() <= MAX_PRICE:
        raise ValueError(f"its prices do not lie from {MIN_PRICE:g} to {MAX_PRICE:g}")
    if types is not None and (types.dtype != np.uint8 or types.max() > max(ObstacleType)):
        raise ValueError("its obstacle_types plane has unknown types")
    if segments is not None and (segments.dtype != np.float64 or segments.shape[1:] != (4,)):
        raise ValueError("its barrier_segments are not an (n, 4) array of float64")
    for name, plane in grid_map.classes.items():
        class_count = len(CLASS_NAMES[name]) if name in CLASS_NAMES else 256
        if plane.dtype != np.uint8 or plane.max() >= class_count:
            raise ValueError(f"its {name} plane has unknown classes")
