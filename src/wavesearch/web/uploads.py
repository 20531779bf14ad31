"""Builds a Map from the bytes of an uploaded file.

Only formats that cannot refer to other files or hosts are read. GDAL selects a vector driver by a
file's content, and some drivers follow such references, so JSON is rewritten before it is read.
"""

from __future__ import annotations

import bz2
import gzip
import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from wavesearch.errors import InputError, MapError
from wavesearch.files import create_temporary_directory
from wavesearch.maps.grid_map import Map
from wavesearch.maps.images import open_image
from wavesearch.maps.load import IMAGE_SUFFIXES, MapOptions, MapSource
from wavesearch.maps.masks import NoFreeCellsError
from wavesearch.web.scene import Limits

UPLOAD_SUFFIXES = (
    *(".osm", ".pbf", ".osm.gz", ".osm.bz2", ".geojson", ".json"),
    *(".tif", ".tiff", *IMAGE_SUFFIXES, ".npy", ".map"),
)
_CROP_HINT = "Crop it with `wavesearch serve FILE --bbox W,S,E,N`, or use a smaller file."
_INVERT_HINT = "For the reverse, invert the image."
# The readers advise options that an upload cannot set. A clause that matches a pattern is
# replaced by its hint.
_OPTION_HINTS = {
    r"\bcrs\b": (
        "Export it with its coordinate system, or in degrees with longitude first (EPSG:4326)."
    ),
    r"\b(a|another|Give a smaller) bbox\b": _CROP_HINT,
    r"from_mask|YAML|`values": "Save it with one value for obstacles and one for free cells.",
    r"\bdistrict\b": "Rename or remove that band.",
    r"\bblocks to\b": _INVERT_HINT,
}
_GEOJSON_KEYS = {"FeatureCollection": ("features",), "Feature": ("geometry", "properties")}
_CRS_CODE = re.compile(r"(urn:ogc:def:crs:)?(EPSG|OGC):[\w.:]+", re.IGNORECASE)
_MAX_STEM_LENGTH = 60  # characters of up to four bytes, within a file name of 255 bytes


def read_upload(name: str, content: bytes, limits: Limits) -> Map:
    """Return the map in `content`, whose format is given by the suffix of the file `name`."""
    suffix = next((suffix for suffix in UPLOAD_SUFFIXES if name.lower().endswith(suffix)), None)
    if suffix is None:
        raise MapError(
            f"The page cannot open {name}. It accepts {', '.join(UPLOAD_SUFFIXES)}. "
            "For another format, start it with `wavesearch serve FILE`."
        )
    # The readers' errors name the file, so it keeps its name, less any special characters.
    stem = re.sub(r"^\.|[^\w .()-]", "_", name[: -len(suffix)])[:_MAX_STEM_LENGTH] or "_"
    with create_temporary_directory() as directory:
        path = Path(directory, stem + suffix)
        path.write_bytes(sanitize_json(name, content) if suffix.endswith("json") else content)
        try:
            grid_map = _load_map(path, limits)
        except NoFreeCellsError as error:
            raise MapError(
                f"{name} has no free cells. Black pixels block. {_INVERT_HINT}"
            ) from error
        except InputError as error:
            message = str(error).replace(directory + os.sep, "")
            raise MapError(_replace_option_hints(message)) from error
    grid_map.report.warnings[:] = map(_replace_option_hints, grid_map.report.warnings)
    return grid_map


def _replace_option_hints(message: str) -> str:
    """Return `message` with _OPTION_HINTS applied to all clauses but the first, its cause."""
    cause, *clauses = re.split(r"(?<=[.:]) ", message)
    hints = (
        next((hint for pattern, hint in _OPTION_HINTS.items() if re.search(pattern, text)), text)
        for text in clauses
    )
    return " ".join([cause, *dict.fromkeys(hints)])


def _load_map(path: Path, limits: Limits) -> Map:
    source = MapSource(path, MapOptions(classes=True))
    _validate_decompressed_size(path, limits)
    if source.supports_cropping:
        width_m, height_m = source.get_extent().size_m
        limits.validate_map_size(round(height_m), round(width_m), _CROP_HINT)
    grid_map = source.load_whole()
    limits.validate_map_size(*grid_map.shape, _CROP_HINT)
    return grid_map


def _validate_decompressed_size(path: Path, limits: Limits) -> None:
    max_bytes = limits.max_decompressed_bytes
    with suppress(OSError, EOFError, SyntaxError, zlib.error):  # the map reader reports these
        if path.suffix in IMAGE_SUFFIXES:
            with open_image(path) as image:
                limits.validate_map_size(image.height, image.width, "Use a smaller image.")
        elif path.suffix in (".gz", ".bz2"):
            with gzip.open(path) if path.suffix == ".gz" else bz2.open(path) as file:
                if file.seek(max_bytes + 1) > max_bytes:
                    raise MapError(
                        f"{path.name} decompresses to more than {max_bytes / 1e6:g} MB. "
                        f"{_CROP_HINT}"
                    )


def sanitize_json(name: str, content: bytes) -> bytes:
    """Return `content` with only the keys that a map needs, and no CRS but an EPSG or OGC code."""
    try:
        data = json.loads(content, object_hook=_remove_non_code_crs)
    except (ValueError, RecursionError) as error:
        raise MapError(f"Cannot read {name} as JSON ({error}). Export it again.") from error
    keys: tuple[str, ...]
    match data:
        case {"elements": list()} if name.lower().endswith(".json"):
            keys = ("elements", "remark")
        case {"type": str(geojson_type)} if geojson_type in _GEOJSON_KEYS:
            keys = ("type", "crs", *_GEOJSON_KEYS[geojson_type])
        case _:
            raise MapError(f"{name} holds neither GeoJSON features nor an Overpass response.")
    text = json.dumps({key: data[key] for key in keys if key in data})
    return text.replace("<", r"\u003c").encode()  # so that GDAL detects no part of it as XML


def _remove_non_code_crs(data: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in data.items() if key.lower() != "crs" or _is_crs_code(value)
    }


def _is_crs_code(crs: object) -> bool:
    match crs:
        case {"type": "name", "properties": {"name": str(name)}} if _CRS_CODE.fullmatch(name):
            return crs == {"type": "name", "properties": {"name": name}}
    return False
