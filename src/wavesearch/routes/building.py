"""The library behind `wavesearch build`: choose held-out rectangles, sample sets, write files."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL.Image import Image

from wavesearch.arrays import Mask
from wavesearch.errors import InputError
from wavesearch.files import FORMAT_VERSION, write_atomically, write_bytes
from wavesearch.geometry import CellRectangle, count_cells_in_windows
from wavesearch.maps.grid_map import Map
from wavesearch.maps.metadata import Surface
from wavesearch.routes.district import (
    MIN_BLOCKED_FRACTION,
    District,
    WindowTooLargeError,
    build_district,
    get_map_name,
)
from wavesearch.routes.district_config import (
    MIN_HELD_OUT_SIZE_M,
    DistrictConfig,
    HeldOutRegion,
    format_district_toml,
    list_packaged_districts,
)
from wavesearch.routes.sampling import route_set
from wavesearch.routes.sets import RouteSet

_BLOCK_COUNT = 16  # as published, where the map is large enough
_MAX_BLOCKED = 0.8  # as a fraction of a window; above it, the window is mostly water
_MIN_BUILT_UP = 0.5  # as a fraction of the windows in a block
_BUILDING_GAP_M = 100  # a square of this size without a building is empty or unmapped
_MIN_MAPPED = 0.95  # as a fraction of those squares in a block


def select_held_out_regions(district: District, window_size: int) -> District:
    """Return the unsplit `district` with about a quarter of its built-up area held out.

    The regions are squares that fit windows of `window_size` metres, spread over the map and
    assigned to test and val in turn.
    """
    min_size = max(MIN_HELD_OUT_SIZE_M, window_size * 5 // 4)
    too_small_error = InputError(
        f"{district.name} is too small to split for windows of {window_size} m: it needs three "
        f"squares of {min_size} m with mapped buildings. Use a larger extract, or score on the "
        "map file as a whole with `wavesearch eval RUN --district FILE` and a --window that fits."
    )
    try:
        built_up = _find_built_up_windows(district, window_size)
    except WindowTooLargeError as error:
        raise too_small_error from error
    block_size = max(min_size, int(np.sqrt(np.count_nonzero(built_up) / _BLOCK_COUNT)))
    blocks = _list_built_up_blocks(built_up, district.ground.shape, block_size, window_size)
    if len(blocks) < 3:
        raise too_small_error
    count = max(2, round(len(blocks) / 4))
    blocks = _select_best_mapped(blocks, _get_buildings(district.ground), count)
    selected = (blocks[(2 * index + 1) * len(blocks) // (2 * count)] for index in range(count))
    held_out = tuple(
        HeldOutRegion(split="val" if index % 2 else "test", **block._asdict())
        for index, block in enumerate(selected)
    )
    footprint = district.footprint.model_copy(update={"held_out": held_out})
    district = replace(district, footprint=footprint)
    district.create_window_sampler("train", window_size)  # raises if no training window is left
    return district


def _get_buildings(grid_map: Map) -> Mask:
    """A bare mask does not say what its obstacles are, so all of them count."""
    surface = grid_map.classes.get("surface")
    return grid_map.blocked if surface is None else np.asarray(surface == Surface.BUILDING)


def _select_best_mapped(
    blocks: list[CellRectangle], buildings: Mask, min_count: int
) -> list[CellRectangle]:
    """Return the `blocks` that have buildings throughout, or else the `min_count` best."""
    scores = [
        np.mean(count_cells_in_windows(buildings[block.region], _BUILDING_GAP_M) > 0)
        for block in blocks
    ]
    min_score = min(_MIN_MAPPED, float(sorted(scores)[-min_count]))
    return [block for block, score in zip(blocks, scores, strict=True) if score >= min_score]


def _find_built_up_windows(district: District, window_size: int) -> Mask:
    """Return the top-left cells of the training windows that have mapped buildings.

    Water alone is not enough: the bank beside it may be unmapped, and would be an empty field.
    """
    grid_map, window_area = district.ground, window_size**2
    buildings = _get_buildings(grid_map)
    return (
        district.create_window_sampler("train", window_size).allowed
        & (count_cells_in_windows(buildings, window_size) >= MIN_BLOCKED_FRACTION * window_area)
        & (count_cells_in_windows(grid_map.blocked, window_size) <= _MAX_BLOCKED * window_area)
    )


def _list_built_up_blocks(
    built_up: Mask, shape: tuple[int, int], block_size: int, window_size: int
) -> list[CellRectangle]:
    """Return the squares of a centred grid in which most windows are `built_up`."""
    starts = (range(size % block_size // 2, size - block_size + 1, block_size) for size in shape)
    origin_count = block_size - window_size + 1
    return [
        CellRectangle(top, left, block_size, block_size)
        for top, left in product(*starts)
        if built_up[top : top + origin_count, left : left + origin_count].mean() >= _MIN_BUILT_UP
    ]


def list_offline_districts() -> list[str]:
    """Return the names of the packaged districts that need no download."""
    paths = list_packaged_districts()
    return [name for name in paths if not DistrictConfig.from_file(paths[name]).needs_download]


@dataclass(frozen=True)
class DistrictBuild:
    """A district with its held-out route sets, before any file is written."""

    district: District
    route_sets: list[RouteSet]
    toml_content: bytes | None = None  # for a district that was split from a map file

    @classmethod
    def from_district(cls, district: District, *, window_size: int, n: int) -> Self:
        """Return the build with a set of `n` routes for each held-out split, or for all the map."""
        splits = sorted({region.split for region in district.footprint.held_out}) or ["test"]
        sets = [route_set(district, split, window=window_size, n=n) for split in splits]
        return cls(district, sets)

    @classmethod
    def from_map_file(
        cls,
        path: Path,
        options: dict[str, Any],
        output_directory: Path,
        *,
        window_size: int,
        n: int,
    ) -> Self:
        """Return the build of a new district, whose TOML file is to be in `output_directory`.

        `options` are further keys of that file, such as `bbox`.
        """
        name = get_map_name(path)
        data = {"format": FORMAT_VERSION, "source": path.name, **options}
        config = DistrictConfig.from_dict(data, path)
        unsplit = build_district(name, config, path.parent, classes=True)
        district = select_held_out_regions(unsplit, window_size)
        source = Path(os.path.relpath(path.parent.resolve(), output_directory.resolve()), path.name)
        changes = {"source": source.as_posix(), "held_out": district.footprint.held_out}
        content = _get_toml_content(config.model_copy(update=changes), output_directory, name)
        build = cls.from_district(district, window_size=window_size, n=n)
        return replace(build, toml_content=content)

    def get_writers(
        self,
        output_directory: Path,
        *,
        render_planes: Callable[[Map], Image] | None,
        geotiff: bool,
        portable: bool,
    ) -> dict[Path, Callable[[Path], object]]:
        """Return each output's path in `output_directory`, with the function that writes it.

        The outputs are the TOML file of a new district, the image of `render_planes`, a GeoTIFF
        if the map is georeferenced, and the built directory if `portable` is set.
        """
        grid_map, name = self.district.ground, self.district.name
        # Never NAME.png or NAME.tif, which may be the source itself.
        writers: dict[str, Callable[[Path], object]] = {}
        if self.toml_content:
            writers[f"{name}.toml"] = partial(write_bytes, content=self.toml_content)
        if render_planes:
            writers[f"{name}-planes.png"] = partial(_write_image, render_planes(grid_map))
        if geotiff and grid_map.georeference:
            from wavesearch.maps.geotiff import write_geotiff

            writers[f"{name}-planes.tif"] = partial(write_geotiff, grid_map)
        if portable:
            writers[f"{name}-built"] = self.district.save
        return {output_directory / file_name: writer for file_name, writer in writers.items()}

    def to_json(self) -> dict[str, Any]:
        """Return the footprint, the map's build report and a summary of each route set."""
        return {
            "district": self.district.description,
            "report": self.district.ground.report.to_json(),
            "sets": [
                {
                    "name": routes.name,
                    "n": len(routes),
                    "fingerprint": routes.fingerprint,
                    "distinct_area_km2": routes.distinct_area_km2,
                }
                for routes in self.route_sets
            ],
        }

    def __str__(self) -> str:
        district = self.district
        lines = [f"{district.name}: {district.ground}", str(district.ground.report)]
        lines += [
            f"Held out for {region.split}: {region.height} × {region.width} m, {region.top} m "
            f"south and {region.left} m east of the north-west corner"
            for region in district.footprint.held_out
        ]
        lines += [
            f"{routes.name}: {len(routes)} routes on {routes.distinct_area_km2:.3g} km², "
            f"set {routes.fingerprint}"
            for routes in self.route_sets
        ]
        return "\n".join(filter(None, lines))


def _get_toml_content(config: DistrictConfig, output_directory: Path, name: str) -> bytes:
    """An existing file is never changed: runs may have trained on its rectangles."""
    path = output_directory / f"{name}.toml"
    if not path.exists():
        return format_district_toml(config).encode()
    with suppress(InputError):
        if DistrictConfig.from_file(path) == config:
            return path.read_bytes()
    raise InputError(
        f"{path} exists and differs from what would be written. Build it as it is with "
        f"`wavesearch build {path}`, or name another directory with --out."
    )


def _write_image(image: Image, path: Path) -> None:
    with write_atomically(path) as partial_path:
        image.save(partial_path)
