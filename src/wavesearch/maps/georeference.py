"""Coordinates: bounding boxes in degrees, UTM georeferences, and the CRS of a user's file.

pyproj is imported on first use, because a built map must load without the map libraries.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavesearch.arrays import Float64Array
from wavesearch.errors import MapError

if TYPE_CHECKING:
    from pyproj import CRS, Transformer

LONLAT_EPSG = 4326
METRES_PER_DEGREE = 111_320.0


class BoundingBox(NamedTuple):
    """Longitudes and latitudes in degrees."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def parse(cls, values: Iterable[float | str]) -> BoundingBox:
        """Return the validated box of four numbers, or of text such as "[4.8, 52.3, 4.9, 52.4]"."""
        try:
            bounds = re.findall(r"[^\s,;()\[\]]+", values) if isinstance(values, str) else values
            bbox = cls(*map(float, bounds))
        except (TypeError, ValueError) as error:
            raise MapError(
                f"A bbox is four numbers, west, south, east, north, not {values!r}."
            ) from error
        if not bbox.is_in_degrees:
            raise MapError(
                f"The bbox {bbox} is not in degrees. Give west, south, east, north, with "
                "longitudes within ±180 and latitudes within ±90."
            )
        if bbox.west >= bbox.east or bbox.south >= bbox.north:
            raise MapError(
                f"The bbox {bbox} is in the wrong order. Give west, south, east, north, with west "
                "below east and south below north; a bbox cannot cross longitude 180."
            )
        return bbox

    @classmethod
    def from_union(cls, bboxes: Iterable[BoundingBox]) -> BoundingBox:
        """Return the smallest box that contains all `bboxes`."""
        wests, souths, easts, norths = zip(*bboxes, strict=True)
        return cls(min(wests), min(souths), max(easts), max(norths))

    def __str__(self) -> str:
        return ", ".join(f"{bound:.8g}" for bound in self)

    @property
    def is_in_degrees(self) -> bool:
        """Whether all bounds are valid longitudes and latitudes."""
        limits = (180, 90, 180, 90)
        return all(abs(bound) <= limit for bound, limit in zip(self, limits, strict=True))

    @property
    def centre(self) -> tuple[float, float]:
        """The centre's (longitude, latitude)."""
        return (self.west + self.east) / 2, (self.south + self.north) / 2

    @property
    def metres_per_degree(self) -> tuple[float, float]:
        """The metres in a degree of longitude and of latitude at the centre, to within 1 %."""
        return METRES_PER_DEGREE * math.cos(math.radians(self.centre[1])), METRES_PER_DEGREE

    @property
    def size_m(self) -> tuple[float, float]:
        """The (width, height) in metres."""
        lon_scale, lat_scale = self.metres_per_degree
        return (self.east - self.west) * lon_scale, (self.north - self.south) * lat_scale

    def contains(self, lon: float, lat: float) -> bool:
        """Return whether the point is inside the box or on its border."""
        return self.west <= lon <= self.east and self.south <= lat <= self.north

    def intersect(self, other: BoundingBox) -> BoundingBox | None:
        """Return the intersection with `other`, or None if it has no area."""
        west, south = max(self.west, other.west), max(self.south, other.south)
        east, north = min(self.east, other.east), min(self.north, other.north)
        return BoundingBox(west, south, east, north) if west < east and south < north else None

    def expand(self, metres: float) -> BoundingBox:
        """Return the box with a margin of `metres` on every side."""
        lon, lat = (metres / scale for scale in self.metres_per_degree)
        return BoundingBox(self.west - lon, self.south - lat, self.east + lon, self.north + lat)


@dataclass(frozen=True)
class Georeference:
    """A map's origin: the north-west corner of cell (0, 0), in metres of the UTM zone `epsg`."""

    epsg: int
    west: float
    north: float

    def translate(self, south_m: float, east_m: float) -> Georeference:
        """Return the georeference whose origin is `south_m` and `east_m` metres from this one."""
        return replace(self, west=self.west + east_m, north=self.north - south_m)

    def to_offsets(self, lon: ArrayLike, lat: ArrayLike) -> tuple[Float64Array, Float64Array]:
        """Return the metres south and east of the origin of points in degrees."""
        x, y = _get_transformer(LONLAT_EPSG, self.epsg).transform(lon, lat)
        return self.north - np.asarray(y), np.asarray(x) - self.west

    def to_lonlat(
        self, south_m: Float64Array, east_m: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the longitudes and latitudes of points in metres south and east of the origin."""
        to_degrees = _get_transformer(self.epsg, LONLAT_EPSG)
        lon, lat = to_degrees.transform(self.west + east_m, self.north - south_m)
        return lon, lat


def get_utm_epsg(lon: float, lat: float) -> int:
    """Return the EPSG code of the UTM zone that contains a point in degrees."""
    return (32600 if lat >= 0 else 32700) + math.floor((lon + 180) / 6) % 60 + 1


def resolve_crs(path: Path, file_crs: object, user_crs: str | None) -> CRS:
    """Return `user_crs` if it is set, else the `file_crs` that `path` declares. Never guess."""
    import pyproj

    definition = user_crs or file_crs
    try:
        crs = pyproj.CRS.from_user_input(definition) if definition else None
    except pyproj.exceptions.CRSError as error:
        raise MapError(
            f"{definition!r} is not a coordinate system. Give a code such as EPSG:28992."
        ) from error
    if crs is None or not (crs.is_geographic or crs.is_projected):
        is_shapefile = path.suffix.lower() == ".shp"
        hint = "Put its .prj file beside it" if is_shapefile else "Export it with one"
        raise MapError(
            f"{path.name} has no coordinate system (CRS). {hint}, or set crs, such as EPSG:28992."
        )
    return crs


def convert_bounds_to_bbox(path: Path, crs: CRS, bounds: Sequence[float]) -> BoundingBox:
    """Return the box in degrees of `bounds`, the (left, bottom, right, top) of `path` in `crs`."""
    file_bounds = BoundingBox(*map(float, bounds))
    if crs.is_geographic and not file_bounds.is_in_degrees:
        raise MapError(
            f"{path.name} should be in degrees, longitude first, but its coordinates span "
            f"{file_bounds}. If they are metres, set crs to their coordinate system, such as "
            "EPSG:28992; if latitude comes first, swap them."
        )
    bbox = BoundingBox(*_get_transformer(crs, LONLAT_EPSG).transform_bounds(*file_bounds))
    if not bbox.is_in_degrees:
        raise MapError(
            f"The coordinates of {path.name}, {file_bounds}, are out of range for {crs.name}. "
            "Set crs to the right coordinate system."
        )
    return bbox if bbox.west <= bbox.east else BoundingBox(-180, bbox.south, 180, bbox.north)


@cache
def _get_transformer(source_crs: int | CRS, target_epsg: int) -> Transformer:
    from pyproj import Transformer

    return Transformer.from_crs(source_crs, target_epsg, always_xy=True)
