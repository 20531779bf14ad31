"""load_map and its options: from a file, a place name or a bounding box to a Map."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from wavesearch.errors import MapError
from wavesearch.files import compute_digest, compute_file_digest, expand_user_path, get_cached_file
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid_map import CLEARANCE_PRICE, Map, validate_scale
from wavesearch.maps.store import read_map, save_map
from wavesearch.sources import compute_source_digest

GEOTIFF_SUFFIXES = (".tif", ".tiff")
# Pillow's name for the format of each suffix.
IMAGE_FORMATS = {
    ".png": "PNG",
    **dict.fromkeys((".jpg", ".jpeg"), "JPEG"),
    ".bmp": "BMP",
    ".gif": "GIF",
    **dict.fromkeys((".pbm", ".pgm", ".ppm"), "PPM"),
}
IMAGE_SUFFIXES = tuple(IMAGE_FORMATS)
ROS_SUFFIXES = (".yaml", ".yml")

# Modules of this package. A reader is imported only on a cache miss: the map libraries are slow.
_OSM_READER = "osm.source"
_READER_SUFFIXES = {
    _OSM_READER: (".osm", ".pbf", ".osm.gz", ".osm.bz2", ".xml", ".xml.gz", ".xml.bz2"),
    "vectors": (".geojson", ".json", ".gpkg", ".shp", ".zip", ".fgb"),
    "geotiff": GEOTIFF_SUFFIXES,
    "masks": (*IMAGE_SUFFIXES, *ROS_SUFFIXES, ".npy", ".map"),
    "store": (".npz",),
}
_TIFF_SIDECARS = (".tfw", ".tif.aux.xml", ".tiff.aux.xml", ".tif.msk", ".tiff.msk")
_SIDECAR_SUFFIXES = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".gpkg": (".gpkg-wal",),
    **dict.fromkeys(GEOTIFF_SUFFIXES, _TIFF_SIDECARS),
}
_OPTION_CHOICES = {"obstacles": ("walk", "buildings"), "blocks": ("black", "white")}


@dataclass(frozen=True)
class MapOptions:
    """The validated keyword arguments of `load_map`, which documents them."""

    obstacles: str = "walk"
    bbox: BoundingBox | None = None
    cell_m: float = 1.0
    clearance_price: float = CLEARANCE_PRICE
    classes: bool = False
    crs: str | None = None
    blocks: str = "black"

    def __post_init__(self) -> None:
        validate_scale(self.cell_m, self.clearance_price)
        for name, choices in _OPTION_CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise MapError(f"{name} is {value!r}. Choose {choices[0]!r} or {choices[1]!r}.")

    def resolve_bbox(self, extent: BoundingBox) -> BoundingBox:
        """Return the box to build from a source that covers `extent`."""
        if self.bbox is None:
            if extent.east - extent.west > 180:
                raise MapError(
                    "The source spans more than 180° of longitude, or lies across longitude 180 "
                    "(the antimeridian). Give a bbox on one side of it."
                )
            return extent
        if intersection := self.bbox.intersect(extent):
            return intersection
        west, south, east, north = self.bbox
        fits_swapped = BoundingBox(south, west, north, east).intersect(extent)
        raise MapError(
            f"The bbox {self.bbox} is outside the source, which covers {extent}. "
            + ("It fits with longitude and latitude swapped. " if fits_swapped else "")
            + "Give west, south, east, north within that."
        )


def load_map(
    path: str | Path | None = None,
    *,
    obstacles: str = "walk",
    bbox: Iterable[float] | None = None,
    place: str | None = None,
    classes: bool = False,
    cell_m: float = 1.0,
    clearance_price: float = CLEARANCE_PRICE,
    crs: str | int | None = None,
    blocks: str = "black",
) -> Map:
    """Return the Map of a file. Built maps are cached by the file's content.

    path: OpenStreetMap, GeoJSON, GeoPackage, Shapefile, GeoTIFF, an image, a ROS map's YAML, .npy,
        Moving AI .map, or a saved map. Without it, `place` or `bbox` is downloaded from
        OpenStreetMap.
    obstacles: "walk" (everything that stops a pedestrian) or "buildings".
    bbox: the area to build, as (west, south, east, north) in degrees.
    classes: also build the noise, surface, establishment and way planes.
    cell_m: the cell size in metres.
    clearance_price: the extra price next to an obstacle, from 0 to 4.
    crs: the coordinate system of a file that declares none, or the wrong one.
    blocks: the colour of an image's obstacles, "black" or "white".
    """
    parsed_bbox = None if bbox is None else BoundingBox.parse(bbox)
    crs = None if crs is None else str(crs)
    options = MapOptions(obstacles, parsed_bbox, cell_m, clearance_price, classes, crs, blocks)
    if (path and place) or not (path or place or parsed_bbox):
        raise MapError("Give either a map file, or a place or a bbox to download.")
    if path is None:
        from wavesearch.maps.osm.download import download_extract

        path = download_extract(place, parsed_bbox, cell_m)
    return MapSource(path, options).load_whole()


class _Reader(Protocol):
    """A reader module. `get_extent` is needed only for formats that can be cropped."""

    def build_map(self, path: Path, options: MapOptions) -> Map: ...

    def get_extent(self, path: Path, options: MapOptions) -> BoundingBox: ...


class MapSource:
    """A map file with its options, from which the whole map or crops of it are built."""

    def __init__(self, path: str | Path, options: MapOptions) -> None:
        self.path, self.options = expand_user_path(path), options
        content_digest = compute_content_digest(self.path)
        self._cache_key = compute_digest(content_digest, compute_source_digest("wavesearch.maps"))
        self._reader_name = _select_reader(self.path)

    @property
    def supports_cropping(self) -> bool:
        """Whether the format can be built by bounding box."""
        return self._reader_name not in ("masks", "store")

    def load_whole(self) -> Map:
        """Return the map of the options' bbox, or of the whole file."""
        if self.supports_cropping:
            grid_map = self.load_crop(self.options.bbox)
        elif self.options.bbox:
            raise MapError(f"A bbox cannot crop {self.path.name}. Leave it out, or use Map.window.")
        elif self._reader_name == "store":
            grid_map = self._read_saved_map()
        else:
            grid_map = self._import_reader().build_map(self.path, self.options)
        if not grid_map.free_cell_count:
            raise MapError(
                f"{self.path.name} has no free cells here: all are obstacles or unknown. "
                "Use a larger extract or another bbox."
            )
        return grid_map

    def load_crop(self, bbox: BoundingBox | None) -> Map:
        """Return the map of `bbox`, or of the whole file for None, through the cache."""
        options = replace(self.options, bbox=bbox)
        built_map = None

        def write_map(target: Path) -> None:
            nonlocal built_map
            built_map = self._import_reader().build_map(self.path, options)
            save_map(built_map, target)

        key = compute_digest(self._cache_key, asdict(options))
        cached_path = get_cached_file("maps", f"{key}.npz", write_map)
        return built_map or read_map(cached_path)

    def get_extent(self) -> BoundingBox:
        """Return the bounding box of the map that `load_whole` builds, without building it."""

        def write_extent(target: Path) -> None:
            target.write_text(json.dumps(self._import_reader().get_extent(self.path, self.options)))

        key = compute_digest(self._cache_key, self.options.crs)
        cached_path = get_cached_file("maps", f"{key}.json", write_extent)
        extent = BoundingBox(*json.loads(cached_path.read_text()))
        return self.options.resolve_bbox(extent) if self.options.bbox else extent

    def _read_saved_map(self) -> Map:
        grid_map = read_map(self.path)
        changes_cell_size = self.options.cell_m not in (MapOptions.cell_m, grid_map.cell_m)
        if changes_cell_size or self.options.clearance_price != MapOptions.clearance_price:
            raise MapError(
                f"{self.path.name} keeps the cells and prices that it was saved with. Leave "
                "out cell_m and clearance_price, or load its source."
            )
        return grid_map

    def _import_reader(self) -> _Reader:
        return cast("_Reader", import_module(f"wavesearch.maps.{self._reader_name}"))


def _select_reader(path: Path) -> str:
    name = path.name.lower()
    if name.endswith(".json"):  # GeoJSON and Overpass responses share this suffix
        with path.open("rb") as file:
            if re.search(rb'"elements"\s*:\s*\[', file.read(2000)):
                return _OSM_READER
    for reader_name, suffixes in _READER_SUFFIXES.items():
        if name.endswith(suffixes):
            return reader_name
    supported = ", ".join(suffix for suffixes in _READER_SUFFIXES.values() for suffix in suffixes)
    raise MapError(f"The suffix of {path.name} is not that of a map format. Use: {supported}.")


def list_source_files(path: Path) -> list[Path]:
    """Return the map file `path`, followed by its sidecar files or its ROS image."""
    suffix = path.suffix.lower()
    if suffix in ROS_SUFFIXES and path.is_file():
        from wavesearch.maps.masks import RosMapConfig

        return [path, RosMapConfig.from_file(path).get_image_path(path)]
    candidates = (
        path.with_name(path.stem + spelling)
        for sidecar_suffix in _SIDECAR_SUFFIXES.get(suffix, ())
        for spelling in (sidecar_suffix, sidecar_suffix.upper())
    )
    return [path, *filter(Path.is_file, candidates)]


def compute_content_digest(path: Path) -> str:
    """Return a digest of the content of the map file `path` and of its sidecar files."""
    file_paths = list_source_files(path)
    for file_path in file_paths:
        if not file_path.is_file():
            problem = "is a directory" if file_path.is_dir() else "does not exist"
            raise MapError(f"The map file {file_path} {problem}. Check the path.")
    if not path.stat().st_size:
        raise MapError(f"{path} is empty. Download or export it again.")
    try:
        return compute_digest(path.suffix.lower(), *map(compute_file_digest, file_paths))
    except OSError as error:
        raise MapError(f"Cannot read {path} ({error.strerror}). Check its permissions.") from error
