"""Reading an OpenStreetMap file in passes, so that its element order and ids do not matter."""

from __future__ import annotations

import bz2
import gzip
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
import osmium
import shapely

from wavesearch.arrays import Float64Array
from wavesearch.errors import MapError
from wavesearch.files import create_temporary_directory
from wavesearch.maps.features import Geometry
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.osm.overpass import parse_xml_response, validate_remark, write_extract

WORLD_BBOX = BoundingBox(-180, -90, 180, 90)
_LARGE_FILE_BYTES = 50_000_000  # above this, node locations are kept on disk
_SCAN_BYTES = 4_000_000
_DELETED = re.compile(rb"""<(n|w|r)\w+\s[^<]*?(?:action=["']delete|visible=["']false)[^<]*""")
_ID = re.compile(rb"""\sid=["'](-?\d+)""")
_BOUNDS_ATTRIBUTES = (b"minlon", b"minlat", b"maxlon", b"maxlat")


class WayGeometry(NamedTuple):
    wkb: bytes  # a LineString; of an incomplete way, a MultiLineString of its unbroken runs
    # Of an incomplete way only: its nodes, with None for each that the file lacks.
    nodes: list[tuple[float, float] | None] | None = None

    @property
    def is_complete(self) -> bool:
        return self.nodes is None

    def join_nodes(self) -> Geometry:
        """Return one line through the nodes that the file has. It may have no length."""
        if self.nodes is None:
            return shapely.from_wkb(self.wkb)
        points = list(filter(None, self.nodes))
        return shapely.LineString(points * 2 if len(points) == 1 else points)

    def list_truncated_endpoints(self) -> list[tuple[float, float]]:
        """Return the nodes that adjoin a missing one, in order: once for each such neighbour."""
        pairs = pairwise(self.nodes or ())
        return [node for pair in pairs if None in pair for node in pair if node]


def get_tags(element: Any) -> dict[str, str]:
    """Return the tags of a libosmium `element`."""
    tags = element.tags
    # Exhausting the iterator raises a C++ exception, which is slower than reading all the tags.
    return dict(islice(tags, len(tags)))


class OsmFile:
    """A PBF, XML or Overpass JSON file. `temporary_directory` must outlive it."""

    def __init__(self, path: Path, temporary_directory: Path) -> None:
        self.name, self._path = path.name, path.absolute()
        suffix = path.suffix.lower()
        self._format = {".pbf": "pbf", ".gz": "osm.gz", ".bz2": "osm.bz2"}.get(suffix, "osm")
        self._deleted: set[tuple[str, int]] = set()
        self._xml_bounds: list[BoundingBox] = []
        self._ways_have_locations = self._members_have_locations = False
        if suffix == ".json":
            self._convert_response(json.loads(path.read_bytes()), temporary_directory)
        elif self._format != "pbf":
            self._scan_xml()
        if self._members_have_locations:  # Overpass's `out geom`, which libosmium rejects
            with self._open_xml() as file:
                self._convert_response(parse_xml_response(file), temporary_directory)
        self._header = self._create_processor(osmium.osm.NOTHING).header
        self._ways_have_locations |= "LocationsOnWays" in "".join(
            self._header.get(f"pbf_optional_feature_{index}") for index in range(3)
        )
        self._is_large = path.stat().st_size > _LARGE_FILE_BYTES
        on_disk = f"sparse_file_array,{temporary_directory / 'nodes'}"
        self._location_index = osmium.index.create_map(on_disk if self._is_large else "flex_mem")
        self._locator = osmium.NodeLocationsForWays(self._location_index)
        self._locator.ignore_errors()
        self._has_indexed_locations = False
        self._wkb_factory = osmium.geom.WKBFactory()

    def _convert_response(self, response: Any, directory: Path) -> None:
        """Write an Overpass `response` as a PBF file, and read that from here on."""
        self._path, self._format = directory / "response.osm.pbf", "pbf"
        self._ways_have_locations = False
        write_extract(response, self.name, self._path)

    def _open_xml(self) -> IO[bytes]:
        opener: Any = {"osm.gz": gzip.open, "osm.bz2": bz2.open}.get(self._format, open)
        file: IO[bytes] = opener(self._path, "rb")
        return file

    def _scan_xml(self) -> None:
        """Find what libosmium ignores: remarks, deletions, and all bounds but the first."""
        with self._open_xml() as file:
            in_header = True
            while text := file.read(_SCAN_BYTES) + file.readline():
                for remark in re.findall(rb"<remark>([^<]*)", text):
                    validate_remark(remark.decode(errors="replace"), self.name)
                if re.search(rb"action=.delete", text) or re.search(rb"visible=.false", text):
                    self._deleted.update(
                        (element[1].decode(), int(element_id))
                        for element in _DELETED.finditer(text)
                        for element_id in _ID.findall(element[0])[:1]
                    )
                if in_header:
                    in_header = False
                    header = re.split(rb"<(?:node|way|relation)\s", text, maxsplit=1)[0]
                    for bounds in re.findall(rb"<bounds\s[^>]*", header):
                        attributes = dict(re.findall(rb"""(\w+)=["']([^"']*)""", bounds))
                        edges = (attributes.get(name, "nan") for name in _BOUNDS_ATTRIBUTES)
                        self._xml_bounds.append(BoundingBox(*map(float, edges)))
                self._ways_have_locations |= bool(re.search(rb"<nd ref=\S+ l", text))
                self._members_have_locations |= b"<nd lat=" in text

    def _create_processor(self, entities: Any) -> osmium.FileProcessor:
        return osmium.FileProcessor(osmium.io.File(str(self._path), self._format), entities)

    def _skip_deleted(self, elements: Iterable[Any]) -> Iterator[Any]:
        if not self._deleted:
            return iter(elements)
        return (
            element for element in elements if (element.type_str(), element.id) not in self._deleted
        )

    @cached_property
    def coverage(self) -> list[BoundingBox]:
        """The bboxes in the header, or else the extent of the nodes."""
        return self.declared_bboxes or [self._compute_node_extent()]

    @cached_property
    def declared_bboxes(self) -> list[BoundingBox]:
        """The bboxes in the header."""
        header_bbox = self._header.box()
        bboxes = [bbox for bbox in self._xml_bounds if bbox.is_in_degrees]
        if not bboxes and header_bbox.valid():
            low, high = header_bbox.bottom_left, header_bbox.top_right
            bboxes = [BoundingBox(low.lon, low.lat, high.lon, high.lat)]
        if any(bbox.west > bbox.east for bbox in bboxes):  # across longitude 180
            return [BoundingBox(-180, bboxes[0].south, 180, bboxes[0].north)]
        return [bbox for bbox in bboxes if bbox.intersect(bbox)]

    @property
    def extent(self) -> BoundingBox:
        """The smallest bbox around `coverage`."""
        return BoundingBox.from_union(self.coverage)

    def _compute_node_extent(self) -> BoundingBox:
        nodes: Iterable[Any] = self._skip_deleted(self._create_processor(osmium.osm.NODE))
        if self._ways_have_locations:
            nodes = (node for way in self.read_ways() for node in way.nodes)
        west, south, east, north = math.inf, math.inf, -math.inf, -math.inf
        for node in nodes:
            if (location := node.location).valid():
                lon, lat = location.lon, location.lat
                west, east = min(west, lon), max(east, lon)
                south, north = min(south, lat), max(north, lat)
        if not (west < east and south < north):
            raise self.create_no_features_error()
        return BoundingBox(west, south, east, north)

    def has_tagged_geometry(self) -> bool:
        """Return whether the file has a way with tags, its own or those of a relation."""
        relations = self._skip_deleted(self._create_processor(osmium.osm.RELATION))
        member_ids = {
            member.ref
            for relation in relations
            if relation.tags
            for member in relation.members
            if member.type == "w"
        }
        return any(way.tags or way.id in member_ids for way in self.read_ways())

    def create_no_features_error(self) -> MapError:
        """Return the error for a file without tagged geometry."""
        return MapError(
            f"{self.name} has no features to make a map of: it needs ways and their nodes. "
            "Download the area again."
        )

    def read_nodes_and_relations(
        self, node_keys: set[str], relation_keys: set[str]
    ) -> Iterator[Any]:
        """Yield the nodes and relations that have one of the keys.

        The first call also indexes the node locations, so it has to precede `get_geometry`.
        """
        needs_nodes = node_keys or not self._has_indexed_locations
        entities = osmium.osm.RELATION | (osmium.osm.NODE if needs_nodes else osmium.osm.NOTHING)
        processor = self._create_processor(entities)
        if not self._has_indexed_locations:
            self._has_indexed_locations = True
            processor.with_filter(self._locator)
        for keys, entity in ((node_keys, osmium.osm.NODE), (relation_keys, osmium.osm.RELATION)):
            element_filter = osmium.filter.KeyFilter(*keys) if keys else osmium.filter.IdFilter([])
            processor.with_filter(element_filter.enable_for(entity))
        return self._skip_deleted(processor)

    def read_tagged_locations(self, bbox: BoundingBox) -> Float64Array:
        """Return the (n, 2) longitudes and latitudes of the tagged nodes in `bbox`."""
        nodes = self._create_processor(osmium.osm.NODE).with_filter(osmium.filter.EmptyTagFilter())
        box = osmium.osm.Box(*bbox.intersect(WORLD_BBOX) or bbox)
        locations = (node.location for node in self._skip_deleted(nodes))
        points = [
            (location.lon, location.lat)
            for location in locations
            if location.valid() and box.contains(location)
        ]
        return np.array(points).reshape(-1, 2)

    def read_ways(self, keys: set[str] | None = None) -> Iterator[Any]:
        """Yield the ways that have one of `keys`, or else all ways."""
        return self._read_filtered_ways(osmium.filter.KeyFilter(*keys) if keys else None)

    def read_ways_by_id(self, way_ids: set[int]) -> Iterator[Any]:
        """Yield the ways with `way_ids`."""
        # libosmium's filter takes no negative ids, and its bitmap is faster on large files only.
        use_filter = self._is_large and min(way_ids) > 0
        ways = self._read_filtered_ways(osmium.filter.IdFilter(way_ids) if use_filter else None)
        return (way for way in ways if way.id in way_ids)

    def _read_filtered_ways(self, element_filter: Any) -> Iterator[Any]:
        processor = self._create_processor(osmium.osm.WAY)
        if element_filter is not None:
            processor.with_filter(element_filter)
        if not self._ways_have_locations:
            processor.with_filter(self._locator)
        return self._skip_deleted(processor)

    def get_geometry(self, way: Any) -> WayGeometry:
        """Return the geometry of a `way` that one of the read methods is yielding."""
        try:
            return WayGeometry(bytes.fromhex(self._wkb_factory.create_linestring(way)))
        except (osmium.InvalidLocationError, RuntimeError):
            nodes = list(map(self._get_location, way.nodes))
            runs = [list(run) for is_present, run in groupby(nodes, bool) if is_present]
            lines = [run for run in runs if len(set(run)) > 1]
            if lines and None not in nodes:
                return WayGeometry(shapely.LineString(nodes).wkb)
            return WayGeometry(shapely.MultiLineString(lines).wkb, nodes)

    def _get_location(self, node: Any) -> tuple[float, float] | None:
        if node.location.valid():
            return node.lon, node.lat
        return self._negative_id_locations.get(node.ref) if node.ref < 0 else None

    @cached_property
    def _negative_id_locations(self) -> dict[int, tuple[float, float]]:
        """Editors give negative ids to nodes that are not uploaded; libosmium skips them."""
        nodes = self._skip_deleted(self._create_processor(osmium.osm.NODE))
        return {
            node.id: (node.lon, node.lat) for node in nodes if node.id < 0 and node.location.valid()
        }


@contextmanager
def open_osm_file(path: Path) -> Iterator[OsmFile]:
    """Yield the file at `path`. A read error inside the block becomes a MapError."""
    try:
        with create_temporary_directory() as directory:
            yield OsmFile(path, Path(directory))
    except MapError:
        raise
    except (
        RuntimeError,
        ValueError,
        OSError,
        EOFError,
        ParseError,
        zlib.error,
        osmium.InvalidLocationError,
    ) as error:
        raise MapError(
            f"Cannot read {path.name} as OpenStreetMap data ({error}). It may be truncated or "
            "have the wrong suffix: download or export it again."
        ) from error
