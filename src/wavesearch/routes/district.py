"""District: one map, and the rectangles of it that are held out from training.

A built district is a directory of two files, which loads without the map libraries.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wavesearch.arrays import Mask
from wavesearch.config import BaseConfig, parse_json, suggest_name
from wavesearch.errors import InputError
from wavesearch.files import (
    FORMAT_VERSION,
    check_format_version,
    compute_digest,
    compute_file_digest,
    expand_user_path,
    get_cache_directory,
    write_json,
)
from wavesearch.geometry import CellRectangle, CellSampler, count_cells_in_windows
from wavesearch.maps.grid_map import Map
from wavesearch.maps.layers import with_layers
from wavesearch.maps.load import compute_content_digest, list_source_files, load_map
from wavesearch.maps.mazes import generate_published_maze
from wavesearch.maps.store import read_map, save_map
from wavesearch.routes.district_config import (
    SPLITS,
    DistrictConfig,
    Footprint,
    GeoExtent,
    Obstacles,
    Split,
    list_packaged_districts,
)
from wavesearch.sources import compute_source_digest

METADATA_FILE, MAP_FILE = "district.json", "ground.npz"
MIN_BLOCKED_FRACTION = 0.05  # of a window; routes across empty windows would inflate every score


class WindowTooLargeError(InputError):
    """No window of the requested size fits in a split of the district."""


class _Metadata(BaseConfig):
    format: Literal[1]
    footprint: Footprint


@dataclass(frozen=True, eq=False)
class District:
    """The map `ground`, with cells of 1 m, and its footprint with the held-out rectangles."""

    ground: Map
    footprint: Footprint

    @property
    def name(self) -> str:
        """The name in reports."""
        return self.footprint.name

    @property
    def description(self) -> dict[str, Any]:
        """The footprint as JSON, which a run's config stores under `trained_on`."""
        return self.footprint.model_dump(mode="json")

    @cached_property
    def sampling_digest(self) -> str:
        """A digest of everything in the district that route sampling depends on."""
        planes = hashlib.sha256(np.packbits([self.ground.blocked, self._covered]).data)
        return compute_digest(planes.hexdigest(), self.ground.shape, self.description["held_out"])

    @cached_property
    def training_mask(self) -> Mask:
        """The cells that a training window may contain: covered by the source, and not held out."""
        mask = self._covered.copy()
        for held_out in self.footprint.held_out:
            mask[held_out.rectangle.region] = False
        return mask

    @property
    def _covered(self) -> Mask:
        covered = self.ground.covered
        return np.ones(self.ground.shape, dtype=bool) if covered is None else covered

    def format_split_name(self, split: Split) -> str:
        """Return "NAME SPLIT", or the name alone for the test split of an unsplit district."""
        is_whole_map = split == "test" and not self.footprint.held_out
        return self.name if is_whole_map else f"{self.name} {split}"

    def create_window_sampler(self, split: Split, window_size: int) -> CellSampler:
        """Return a sampler of the top-left cells of the windows of `split`, `window_size` m wide.

        In a district without held-out rectangles, every split has all windows.
        """
        if split not in SPLITS:
            raise InputError(f"There is no split {split!r}. {suggest_name(split, SPLITS)}")
        held_out, window_area = self.footprint.held_out, window_size**2
        rectangles = [region.rectangle for region in held_out if region.split == split]
        if split == "train" or not held_out:
            valid = count_cells_in_windows(self.training_mask, window_size) == window_area
        elif rectangles:
            in_rectangle = np.zeros(self.ground.shape, dtype=bool)
            for top, left, height, width in rectangles:
                rows, columns = (max(size - window_size + 1, 0) for size in (height, width))
                in_rectangle[CellRectangle(top, left, rows, columns).region] = True
            valid = count_cells_in_windows(self._covered, window_size) == window_area
            valid &= in_rectangle[: valid.shape[0], : valid.shape[1]]
        else:
            raise InputError(f"{self.name} has no {split} split. Add a held_out rectangle for it.")
        if not valid.any():
            raise WindowTooLargeError(
                f"The mapped area of {self.format_split_name(split)} is too small for windows of "
                f"{window_size} m. Use a smaller window, or a district with a larger split."
            )
        blocked_counts = count_cells_in_windows(self.ground.blocked, window_size)
        valid &= blocked_counts >= MIN_BLOCKED_FRACTION * window_area
        if not valid.any():
            raise InputError(
                f"No window of {window_size} m on {self.format_split_name(split)} is at least "
                f"{MIN_BLOCKED_FRACTION:.0%} blocked. Use an area with more obstacles."
            )
        return CellSampler(valid)

    def save(self, directory: Path) -> None:
        """Write the built district to `directory`, which `load_district` reads on any machine."""
        directory.mkdir(parents=True, exist_ok=True)
        # The metadata is written last, so its presence marks a complete directory.
        (directory / METADATA_FILE).resolve().unlink(missing_ok=True)  # a symbolic link stays
        save_map(self.ground, directory / MAP_FILE)
        metadata = {"format": FORMAT_VERSION, "footprint": self.description}
        write_json(directory / METADATA_FILE, metadata)


def load_district(
    name: str | Path, *, classes: bool = False, obstacles: Obstacles | None = None
) -> District:
    """Return the district of a packaged name, a TOML file, a built directory or a whole map file.

    `classes` also builds the class planes. `obstacles` overrides the district's obstacle rule.
    """
    path = expand_user_path(name)
    if (path / METADATA_FILE).is_file():
        district = _read_built_district(path)
        _validate_build_options(district, classes, obstacles)
        return district
    packaged = list_packaged_districts()
    path = packaged.get(str(name), path)
    if not path.exists() and not is_district(path):
        raise InputError(f"There is no file {str(name)!r}.")
    if not path.is_file():
        raise InputError(
            f"There is no district {str(name)!r}: it is not a packaged district, a TOML file, a "
            f"map file or a built district's directory. {suggest_name(str(name), packaged)}"
        )
    if is_district(path):
        title, config = path.stem, DistrictConfig.from_file(path)
    else:
        title, config = get_map_name(path), DistrictConfig(format=FORMAT_VERSION, source=path.name)
    if obstacles not in (None, config.obstacles) and not config.maze:
        title += f" ({obstacles})"
        config = DistrictConfig.from_dict(config.model_dump() | {"obstacles": obstacles}, title)
    return build_district(title, config, path.parent, classes=classes)


def resolve_district(district: District | str | Path) -> District:
    """Return `district`, loading it first if it is a name or a path."""
    return district if isinstance(district, District) else load_district(district)


def is_district(name: str | Path) -> bool:
    """Return True if `name` denotes a district, and False if it denotes a map file.

    A district is a packaged name, a TOML file or a built directory. Any name without a suffix
    counts as one, so that `load_district` can suggest the closest packaged name.
    """
    path = expand_user_path(name)
    return path.is_dir() or path.suffix.lower() in ("", ".toml")


def list_input_files(path: Path) -> list[Path]:
    """Return the files of the district or map file `path`, none of which an output may replace."""
    if path.is_dir():
        return [path / name for name in (METADATA_FILE, MAP_FILE)]
    is_toml = path.suffix.lower() == ".toml"
    sources = DistrictConfig.from_file(path).list_files(path.parent) if is_toml else []
    return [file_path for source in [path, *sources] for file_path in list_source_files(source)]


def get_map_name(path: Path) -> str:
    """Return a map file's name without its suffixes: "porto" for porto.osm.pbf."""
    return path.stem.removesuffix(".osm")


def build_district(
    name: str, config: DistrictConfig, base_directory: Path, *, classes: bool = False
) -> District:
    """Return the district of `config` through the cache. Paths are relative to `base_directory`."""
    classes = classes and not config.maze
    file_paths = config.list_files(base_directory)
    source_path = file_paths[0] if config.source else None

    def build() -> District:
        price = config.clearance_price
        if maze := config.maze:
            blocked = generate_published_maze(maze.walls, maze.seed)
            grid_map = Map.from_mask(blocked, clearance_price=price)
        else:
            options = config.model_dump(include={"obstacles", "bbox", "crs", "blocks"})
            grid_map = load_map(source_path, classes=classes, clearance_price=price, **options)
            grid_map = with_layers(
                grid_map, config.layers, base_directory=base_directory, clearance_price=price
            )
        source, source_digest = _identify_source(config, source_path)
        origin = grid_map.georeference
        footprint = Footprint(
            name=name,
            source=source,
            source_digest=source_digest,
            obstacles=None if config.maze else config.obstacles,
            shape=grid_map.shape,
            place=GeoExtent(**asdict(origin), bbox=grid_map.bbox) if origin else None,
            held_out=config.held_out,
            clearance_price=price,
        )
        _validate_footprint(footprint, grid_map)
        return District(grid_map, footprint)

    content_digests = list(map(compute_content_digest, file_paths))
    return get_cached_district((name, content_digests, config.model_dump(), classes), build)


def get_cached_district(cache_key: object, build: Callable[[], District]) -> District:
    """Return `build()`, cached under the JSON-like `cache_key` and the source of the map code."""
    from filelock import FileLock  # slow to import, and `is_district` runs in every `route`

    # Not all of this package and of `search`, whose edits would rebuild every raster.
    own_digests = list(map(compute_file_digest, sorted(Path(__file__).parent.glob("district*.py"))))
    digest = compute_digest(cache_key, compute_source_digest("wavesearch.maps"), own_digests)
    directory = get_cache_directory("districts") / digest
    with FileLock(directory.with_suffix(".lock")):
        with suppress(InputError):  # a missing or corrupt entry is rebuilt
            return _read_built_district(directory)
        district = build()
        district.save(directory)
        return district


def _identify_source(config: DistrictConfig, source_path: Path | None) -> tuple[str, str]:
    """Return the footprint's (source, source_digest). Runs store both, so they must not change."""
    if source_path:
        return source_path.name, compute_file_digest(source_path)
    if maze := config.maze:
        return f"{maze.walls} maze, seed {maze.seed}", compute_digest(maze.walls, maze.seed)
    return "OpenStreetMap download", compute_digest(config.bbox)


def _read_built_district(directory: Path) -> District:
    metadata_path = directory / METADATA_FILE
    try:
        data = parse_json(metadata_path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {metadata_path}: {error}. Build it again.") from error
    if isinstance(data, dict):
        check_format_version(data.get("format"), metadata_path)
    footprint = _Metadata.from_dict(data, metadata_path).footprint
    grid_map = read_map(directory / MAP_FILE)
    if grid_map.shape != footprint.shape:
        raise InputError(
            f"{METADATA_FILE} and {MAP_FILE} in {directory} are of different maps. Build it again."
        )
    _validate_footprint(footprint, grid_map)
    return District(grid_map, footprint)


def _validate_build_options(district: District, classes: bool, obstacles: Obstacles | None) -> None:
    if obstacles not in (None, district.footprint.obstacles):
        raise InputError(
            f"{district.name} was built with another obstacle rule than {obstacles!r}. "
            "Use its TOML file."
        )
    if classes and district.ground.georeference and not district.ground.classes:
        raise InputError(f"{district.name} was built without class planes. Use its TOML file.")


def _validate_footprint(footprint: Footprint, grid_map: Map) -> None:
    if grid_map.cell_m != 1:
        raise InputError(
            f"{footprint.source} has cells of {grid_map.cell_m:g} m, but a district needs cells "
            "of 1 m. To treat each cell as 1 m, save the map's `blocked` plane as an .npy file."
        )
    height, width = grid_map.shape
    for index, region in enumerate(footprint.held_out, 1):
        if region.top + region.height > height or region.left + region.width > width:
            raise InputError(
                f"{footprint.name}: held_out rectangle {index} leaves the map, which is "
                f"{height} m high and {width} m wide. Move it inside."
            )
