"""GeoJSON, GeoPackage and Shapefile, as a source of maps and of layers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import geopandas
import pyogrio
import pyproj
import shapely

from wavesearch.errors import MapError
from wavesearch.maps.features import Feature, FeatureType, Geometry, repair_geometries
from wavesearch.maps.georeference import (
    LONLAT_EPSG,
    BoundingBox,
    convert_bounds_to_bbox,
    resolve_crs,
)
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.grid_map import Map, MapTooLargeError
from wavesearch.maps.load import MapOptions
from wavesearch.maps.metadata import BuildReport
from wavesearch.maps.osm.polygons import get_water_context, replace_coastlines_with_sea
from wavesearch.maps.rasterize import get_feature_margin_m, rasterize_features
from wavesearch.maps.tags import FEATURE_KEYS, OSM_CREDIT, GeometryType, TagRuleIndex, Tags

type GeoDataFrame = Any  # geopandas ships no types

_BORDER_M = 20.0  # these files declare no bbox; this lets a route pass the outermost shape
_OSM_COLUMNS = frozenset({"building", "highway", "barrier", "natural", "other_tags"})
_NESTED_TAG_COLUMNS = ("tags", "other_tags")
_OSM_ID_COLUMNS = ("@id", "osm_id", "osm_way_id", "element")
_GEOMETRY_TYPES: tuple[GeometryType, ...] = ("point", "line", "area")
_HSTORE_PAIR = re.compile(r'"((?:[^"\\]|\\.)*)"\s*=>\s*"((?:[^"\\]|\\.)*)"')
_LONG_RANGE_TYPES = (FeatureType.COASTLINE, FeatureType.CLOSED_GATE)  # affect a distant crop


class _TableInfo(NamedTuple):
    name: str
    crs: pyproj.CRS
    extent: BoundingBox
    boolean_columns: list[str]


class VectorFile:
    """Every table of geometries in a file, or the one named `layer`."""

    def __init__(self, path: Path, crs: str | None, layer: str | None = None) -> None:
        self.path = path.absolute()
        self.columns: set[str] = set()  # of all tables
        self._tables: list[_TableInfo] = []
        with self._wrap_read_errors():
            names = [name for name, has_geometry in pyogrio.list_layers(self.path) if has_geometry]
            if layer is not None and layer not in names:
                raise MapError(f"{path.name} has no layer {layer!r}. Use: {', '.join(names)}.")
            for name in [layer] if layer else names:
                metadata = pyogrio.read_info(self.path, layer=name, force_total_bounds=True)
                if metadata["features"] and metadata["total_bounds"]:
                    table_crs = resolve_crs(path, metadata["crs"], crs)
                    extent = convert_bounds_to_bbox(path, table_crs, metadata["total_bounds"])
                    boolean_columns = list(metadata["fields"][metadata["dtypes"] == "bool"])
                    self._tables.append(_TableInfo(name, table_crs, extent, boolean_columns))
                    self.columns.update(metadata["fields"])
        if not self._tables:
            raise MapError(f"{path.name} has no features. Export it again, with its geometries.")
        self.extent = BoundingBox.from_union(table.extent for table in self._tables)

    def read_tables(
        self, bbox: BoundingBox, report: BuildReport, report_key: str
    ) -> Iterator[GeoDataFrame]:
        """Yield each table's rows that meet `bbox`, in degrees, with one valid part in each row.

        Repaired and lost geometries are counted in `report` under `report_key`.
        """
        for name, crs, extent, boolean_columns in self._tables:
            bounds = None
            if bbox.intersect(extent) != extent:
                to_table_crs = pyproj.Transformer.from_crs(LONLAT_EPSG, crs, always_xy=True)
                bounds = to_table_crs.transform_bounds(*bbox)
            with self._wrap_read_errors():
                table = geopandas.read_file(self.path, layer=name, bbox=bounds, on_invalid="fix")
            # A boolean column with nulls is read as floats, and 0.0 is not the tag value "no".
            table = table.astype(dict.fromkeys(boolean_columns, "boolean"))
            table = table.set_crs(crs, allow_override=True).to_crs(LONLAT_EPSG)
            geometries = shapely.force_2d(table.geometry.to_numpy())
            repaired = repair_geometries(geometries)
            is_lost = shapely.is_missing(repaired) | shapely.is_empty(repaired)
            is_repaired = ~shapely.is_valid(geometries) & ~is_lost
            report.lost.update([report_key] * int(is_lost.sum()))
            report.repaired.update([report_key] * int(is_repaired.sum()))
            table[table.geometry.name] = geopandas.array.from_shapely(repaired, LONLAT_EPSG)
            yield table[~is_lost].explode().explode()

    @contextmanager
    def _wrap_read_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, UnicodeError) as error:  # pyogrio's own errors are RuntimeErrors
            raise MapError(
                f"Cannot read {self.path.name} as vector data ({error}). It may be truncated, or "
                "lack its sidecar files: export it again."
            ) from error


def get_extent(path: Path, options: MapOptions) -> BoundingBox:
    """Return the bbox that the map of the file at `path` covers."""
    return VectorFile(path, options.crs).extent.expand(_BORDER_M)


def build_map(path: Path, options: MapOptions) -> Map:
    """Return the map of the file at `path`, or of `options.bbox` within it.

    Rows with OpenStreetMap tags follow the tag rules. Other areas block, and so do the lines of a
    table that has no OpenStreetMap column.
    """
    file, report = VectorFile(path, options.crs), BuildReport()
    extent = file.extent.expand(_BORDER_M)
    bbox = options.resolve_bbox(extent)
    try:
        grid = RasterGrid.from_bbox(bbox, options.cell_m)
    except MapTooLargeError as error:
        if options.bbox:
            raise
        raise MapTooLargeError(
            f"{error} {path.name} spans {file.extent} in degrees: if those numbers are metres, "
            "name their coordinate system with crs."
        ) from error
    converter = _RowConverter(TagRuleIndex.from_options(options))
    region = bbox.expand(get_feature_margin_m(options))
    features = [
        feature
        for table in file.read_tables(region, report, FeatureType.BUILDING.value)
        for feature in converter.convert_table(table)
    ]
    if not features and bbox == extent:
        raise MapError(
            f"{path.name} has no features that block a walker. Export the obstacles as polygons "
            "or lines."
        )
    report.read.update(feature.type.value for feature in features)
    report.warnings.extend(converter.list_warnings(path.name))
    if bbox != extent and options.obstacles == "walk":
        features = [feature for feature in features if feature.type is not FeatureType.COASTLINE]
        context = BoundingBox.from_union([region, get_water_context(bbox, extent)])
        features += _read_long_range_features(file, context, options)
    features = replace_coastlines_with_sea(features, bbox, extent, report)
    grid_map = rasterize_features(grid, features, grid.rasterize_bbox(bbox), options, report)
    return replace(grid_map, credit=OSM_CREDIT if converter.has_osm_ids else "")


def _read_long_range_features(
    file: VectorFile, bbox: BoundingBox, options: MapOptions
) -> Iterator[Feature]:
    """Yield the coastlines and closed gates in `bbox`."""
    columns = file.columns & {"natural", "barrier", "entrance", *_NESTED_TAG_COLUMNS}
    if not columns:
        return
    converter = _RowConverter(TagRuleIndex.from_options(options))
    for table in file.read_tables(bbox, BuildReport(), ""):
        is_candidate = shapely.get_dimensions(table.geometry.to_numpy()) == 0
        for column in columns & set(table.columns):
            is_candidate |= (
                table[column].map(lambda value: "coastline" in str(value)).to_numpy(bool)
            )
        features = converter.convert_table(table[is_candidate])
        yield from (feature for feature in features if feature.type in _LONG_RANGE_TYPES)


class _RowConverter:
    """Converts table rows to features, and counts those that need a warning."""

    def __init__(self, rules: TagRuleIndex) -> None:
        self._rules = rules
        self.has_osm_ids = False
        self._ignored_count = self._untagged_area_count = self._plain_table_count = 0

    def convert_table(self, table: GeoDataFrame) -> Iterator[Feature]:
        has_osm_columns = not _OSM_COLUMNS.isdisjoint(table.columns)
        may_have_tags = has_osm_columns or "tags" in table.columns
        rows = table.to_dict("records") if may_have_tags else [{}] * len(table)
        is_plain_table = not has_osm_columns
        for geometry, row in zip(table.geometry.to_numpy(), rows, strict=True):
            geometry_type = _GEOMETRY_TYPES[shapely.get_dimensions(geometry)]
            nested_tags = _parse_nested_tags(row)
            tags = nested_tags | _parse_column_tags(row)
            own_tags = tags if has_osm_columns else nested_tags
            has_osm_id = any(column in tags for column in _OSM_ID_COLUMNS) or (
                "id" in tags and tags.get("type") in ("node", "way", "relation")
            )
            self.has_osm_ids |= has_osm_id
            is_untagged = not has_osm_id and FEATURE_KEYS.isdisjoint(own_tags)
            if is_untagged and geometry_type == "area":
                features = [Feature(FeatureType.BUILDING, geometry)]
                self._untagged_area_count += has_osm_columns
            elif is_untagged and geometry_type == "line" and not has_osm_columns:
                features = [Feature(FeatureType.BARRIER, geometry)]
            else:
                features = self._apply_rules(geometry, geometry_type, own_tags)
            is_plain_table &= is_untagged
            self._ignored_count += not features
            yield from features
        self._plain_table_count += is_plain_table

    def _apply_rules(
        self, geometry: Geometry, geometry_type: GeometryType, tags: Tags
    ) -> list[Feature]:
        # An export writes a closed fence as a polygon.
        usable: list[GeometryType] = (
            ["line", "area"] if geometry_type == "area" else [geometry_type]
        )
        return [
            rule.create_feature(
                geometry if used == geometry_type else geometry.boundary, tags, used
            )
            for rule, used in self._rules.match_tags(tags, usable)
        ]

    def list_warnings(self, file_name: str) -> Iterator[str]:
        if self._ignored_count:
            yield f"{self._ignored_count:,} shapes are points, or have tags that block nothing."
        if self._untagged_area_count:
            yield (
                f"{self._untagged_area_count:,} polygons have no OpenStreetMap tag, and block as "
                "buildings. To leave one free, give it building=no."
            )
        if self._plain_table_count > 1:
            yield (
                f"Every area and line in {self._plain_table_count} tables of {file_name} blocks, "
                "roads too if they are there. To leave a table out, export the obstacles alone."
            )


def _parse_nested_tags(row: Mapping[str, object]) -> dict[str, str]:
    """Return the tags that an exporter put in one column, as a JSON object or as hstore text."""
    tags: dict[str, str] = {}
    for column in _NESTED_TAG_COLUMNS:
        value = row.get(column)
        if isinstance(value, str):
            tags.update(_HSTORE_PAIR.findall(value))
            with suppress(ValueError):
                value = json.loads(value)
        if isinstance(value, dict):
            tags.update(_parse_column_tags(value))
    return tags


def _parse_column_tags(row: Mapping[str, object]) -> dict[str, str]:
    """Return the values of `row` that are set, as the text that OpenStreetMap would hold."""
    tags = {}
    for key, value in row.items():
        if isinstance(value, bool):
            tags[key] = "yes" if value else "no"
        elif isinstance(value, str | int | float) and value == value and value != "":
            tags[key] = f"{value:g}" if isinstance(value, float) else str(value)
    return tags
