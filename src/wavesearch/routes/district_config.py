"""The schema of a district's TOML file, and the Footprint that records where a district lies."""

from __future__ import annotations

from itertools import combinations
from pathlib import Path
from typing import Literal, Self

import pydantic

from wavesearch.config import BaseConfig, read_toml
from wavesearch.files import check_format_version, expand_user_path, get_packaged_path
from wavesearch.geometry import CellRectangle
from wavesearch.maps.grid_map import CLEARANCE_PRICE, MAX_PRICE, MIN_PRICE
from wavesearch.maps.layers import Layer
from wavesearch.maps.mazes import PublishedWalls

type Split = Literal["train", "val", "test"]
type Obstacles = Literal["walk", "buildings"]

SPLITS = ("train", "val", "test")
MIN_HELD_OUT_SIZE_M = 300


class HeldOutRegion(BaseConfig):
    """A rectangle that no training window overlaps, in metres from the map's north-west corner."""

    split: Literal["val", "test"]
    top: int = pydantic.Field(ge=0)
    left: int = pydantic.Field(ge=0)
    height: int = pydantic.Field(ge=MIN_HELD_OUT_SIZE_M)
    width: int = pydantic.Field(ge=MIN_HELD_OUT_SIZE_M)

    @property
    def rectangle(self) -> CellRectangle:
        """The region in cells; a district's cells are 1 m."""
        return CellRectangle(self.top, self.left, self.height, self.width)


class GeoExtent(BaseConfig):
    """The position of a district on the earth."""

    epsg: int
    west: float  # with `north`, the map's origin in that coordinate system
    north: float
    bbox: tuple[float, float, float, float]  # west, south, east, north in degrees


class Footprint(BaseConfig):
    """A district's identity and extent. A run's config stores one for each training district."""

    name: str
    source: str  # a file's base name, or a description of the generator or the download
    source_digest: str
    obstacles: str | None = None
    shape: tuple[int, int]
    place: GeoExtent | None = None
    held_out: tuple[HeldOutRegion, ...] = ()
    # Not stored at its default, since checkpoints hold a digest of the footprint.
    clearance_price: float = pydantic.Field(
        default=CLEARANCE_PRICE, exclude_if=lambda price: price == CLEARANCE_PRICE
    )
    # For a source of finished routes: those trained on, separated by spaces.
    route_digests: str = pydantic.Field(default="", exclude_if=lambda digests: not digests)

    def overlaps_training_region(self, other: Footprint, window: CellRectangle) -> bool:
        """Return whether `window`, in cells of `other`, has any cell that is not held out here."""
        extent, other_extent = self.place, other.place
        if extent is None or other_extent is None:
            if self.source_digest != other.source_digest:
                return False
        elif extent.epsg == other_extent.epsg:
            window = window._replace(
                top=window.top + round(extent.north - other_extent.north),
                left=window.left + round(other_extent.west - extent.west),
            )
        else:  # the grids are not aligned, so any overlap of the two districts counts
            west, south = map(max, extent.bbox[:2], other_extent.bbox[:2])
            east, north = map(min, extent.bbox[2:], other_extent.bbox[2:])
            return west < east and south < north
        held_out_count = sum(window.count_overlap(region.rectangle) for region in self.held_out)
        return window.count_overlap(CellRectangle(0, 0, *self.shape)) > held_out_count


class MazeSource(BaseConfig):
    """The arguments of `generate_published_maze`."""

    walls: PublishedWalls
    seed: int = pydantic.Field(ge=0)


class DistrictConfig(BaseConfig):
    """A district's TOML file. The map is a file, a generated maze, or the download of a bbox."""

    format: Literal[1]
    source: str | None = None  # relative to the TOML file
    maze: MazeSource | None = None
    bbox: tuple[float, float, float, float] | None = None
    obstacles: Obstacles = "walk"
    crs: str | int | None = None  # for a source that declares none
    blocks: Literal["black", "white"] = "black"  # in an image
    clearance_price: float = pydantic.Field(default=CLEARANCE_PRICE, ge=0, le=MAX_PRICE - MIN_PRICE)
    layers: tuple[Layer, ...] = ()
    held_out: tuple[HeldOutRegion, ...] = ()

    @pydantic.model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if bool(self.maze) == bool(self.source or self.bbox) or (self.maze and self.layers):
            raise ValueError("give either a [maze] table, or a source, a bbox or both.")
        for (first, region), (second, other) in combinations(enumerate(self.held_out, 1), 2):
            if region.rectangle.count_overlap(other.rectangle):
                raise ValueError(f"held_out rectangles {first} and {second} overlap. Move one.")
        return self

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Return the validated content of the TOML file at `path`."""
        data = read_toml(path)
        if "format" in data:
            check_format_version(data["format"], path)
        return cls.from_dict(data, path)

    @property
    def needs_download(self) -> bool:
        """Whether the map is downloaded from OpenStreetMap."""
        return not (self.source or self.maze)

    def list_files(self, base_directory: Path) -> list[Path]:
        """Return the paths of the source, if there is one, and then of the layers."""
        names = filter(None, [self.source, *(layer.source for layer in self.layers)])
        return [base_directory / expand_user_path(name) for name in names]


def format_district_toml(config: DistrictConfig) -> str:
    """Return the TOML text of a new district, which has no layers, with comments for its user."""
    import tomlkit  # not needed for training or evaluation

    document = tomlkit.document()
    document.update(
        config.model_dump(include={"format", "source", "crs", "blocks"}, exclude_defaults=True)
    )
    document["obstacles"] = config.obstacles
    if config.bbox:
        bbox = tomlkit.item(list(config.bbox)).comment("west, south, east, north")
        document["bbox"] = bbox
    document.add(tomlkit.nl())
    document.add(
        tomlkit.comment("No training window overlaps these. In metres from the north-west corner.")
    )
    held_out = tomlkit.array().multiline(True)
    for region in config.held_out:
        table = tomlkit.inline_table()
        table.update(region.model_dump())
        held_out.append(table)
    document["held_out"] = held_out
    return document.as_string()


def list_packaged_districts() -> dict[str, Path]:
    """Return the TOML file of each packaged district, by name."""
    return {path.stem: path for path in sorted(get_packaged_path("data/districts").glob("*.toml"))}
