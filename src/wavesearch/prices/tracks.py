"""Reading tracks from GPX, TCX and vector files.

Tracks are personal data. Only positions are read, nothing is cached, and no message holds a file's
name or content.
"""

from __future__ import annotations

import codecs
import gzip
import warnings
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from wavesearch.arrays import Float64Array
from wavesearch.errors import InputError, MapError
from wavesearch.files import expand_user_path
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.metadata import BuildReport

type Track = list[Float64Array]  # its segments, each (n, 2) longitudes and latitudes

MAX_XML_BYTES = 200_000_000
_XML_SUFFIXES = (".gpx", ".tcx", ".gpx.gz", ".tcx.gz")
_VECTOR_SUFFIXES = (".geojson", ".json", ".kml", ".kmz", ".gpkg", ".shp", ".zip", ".fgb")
_WORLD = BoundingBox(-180, -90, 180, 90)


class TrackFileError(InputError):
    """A file holds no readable track. The message is the reason, as a report counts it."""


def list_track_files(sources: Sequence[str | Path]) -> list[Path]:
    """Return the files in `sources`, and those under its directories that are not hidden."""
    paths: list[Path] = []
    for number, source in enumerate(map(expand_user_path, sources), 1):
        if source.is_dir():
            paths += sorted(
                path
                for path in source.rglob("*")
                if path.is_file()
                and not any(part.startswith(".") for part in path.relative_to(source).parts)
            )
        elif source.is_file():
            paths.append(source)
        else:
            raise InputError(
                f"The path of --examples ({number} of {len(sources)}) does not exist. "
                "Name a track file, or a directory of them."
            )
    return paths


def read_tracks(path: Path) -> list[Track]:
    """Return the tracks of the file `path`, or raise TrackFileError."""
    name = path.name.lower()
    try:
        if name.endswith(_XML_SUFFIXES):
            tracks = list(_read_xml_tracks(path))
        elif name.endswith(_VECTOR_SUFFIXES):
            tracks = list(_read_vector_tracks(path))
        else:
            raise TrackFileError("not a track format (export FIT or CSV as GPX)")
    except ElementTree.ParseError:
        raise TrackFileError("truncated or invalid XML") from None
    except MapError:
        raise TrackFileError("invalid, empty, or without a valid coordinate system") from None
    except (OSError, EOFError, zlib.error):
        raise TrackFileError("unreadable") from None
    if not tracks:
        raise TrackFileError("no track or line in it")
    return tracks


def _read_xml_tracks(path: Path) -> Iterator[Track]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = file.read(MAX_XML_BYTES + 1)
    if len(content) > MAX_XML_BYTES:
        raise TrackFileError(f"larger than {MAX_XML_BYTES // 10**6} MB")
    # Only ASCII numbers are read, so a wrongly declared encoding does no harm.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    root = ElementTree.fromstring(text.lstrip())  # some TCX exports begin with spaces
    recordings = [*root.iterfind("{*}trk"), *root.iterfind("*/{*}Activity")]
    # A route beside a recording is usually the plan of the same walk.
    for element in recordings or [*root.iterfind("{*}rte"), *root.iterfind("*/{*}Course")]:
        segments = element.findall("{*}trkseg") or [element]
        if track := [points for points in map(_parse_positions, segments) if len(points)]:
            yield track


def _parse_positions(segment: ElementTree.Element) -> Float64Array:
    texts = [(point.get("lon"), point.get("lat")) for point in segment.iterfind("*[@lat][@lon]")]
    texts += [
        (position.findtext("{*}LongitudeDegrees"), position.findtext("{*}LatitudeDegrees"))
        for position in segment.iterfind(".//{*}Trackpoint/{*}Position")
    ]
    try:
        return np.array([[float(str(text).replace(",", ".")) for text in pair] for pair in texts])
    except ValueError:
        raise TrackFileError("a coordinate is not a number") from None


def _read_vector_tracks(path: Path) -> Iterator[Track]:
    """Yield one track for each feature that has lines."""
    import shapely

    from wavesearch.maps.vectors import VectorFile

    with warnings.catch_warnings(action="ignore"):  # GDAL's warnings quote the file
        tables = list(VectorFile(path, None).read_tables(_WORLD, BuildReport(), ""))
    for table in tables:
        lines = table.geometry[table.geom_type == "LineString"]
        for _, parts in lines.groupby(level=0):
            yield [shapely.get_coordinates(part) for part in parts]
