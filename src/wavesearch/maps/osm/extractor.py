"""Extracting the features of one bbox from an OpenStreetMap file."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
import shapely

from wavesearch.arrays import Float64Array, Mask
from wavesearch.maps.features import (
    Feature,
    FeatureType,
    Geometries,
    Geometry,
    is_near_any,
    repair_geometries,
    to_geometry_array,
)
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.metadata import BuildReport
from wavesearch.maps.osm.file import WORLD_BBOX, OsmFile, WayGeometry, get_tags
from wavesearch.maps.osm.polygons import (
    MAX_EXTENSION_M,
    build_truncated_water,
    close_truncated_outline,
    fill_rings,
    find_open_endpoints,
    get_water_context,
    link_to_edge,
    replace_coastlines_with_sea,
)
from wavesearch.maps.tags import GeometryType, Rule, TagRuleIndex, Tags, is_filled

WAY_BATCH_SIZE = 10_000
_MAX_BUILDING_SIZE_M = 2000.0
_OPEN_WAY: tuple[GeometryType, ...] = ("line",)
_CLOSED_WAY: tuple[GeometryType, ...] = ("line", "area")
# An incomplete outline of these types leaves the map as it is, so it is not reported as lost.
_UNREPORTED_TYPES = (
    FeatureType.WALKWAY,
    FeatureType.CENTRE_LINE,
    FeatureType.TUNNEL,
    FeatureType.CLOSED_BRIDGE,
    FeatureType.CLOSED_WAY,
    FeatureType.CLOSED_GATE,
)
# A route must not pass between a truncated line of these types and the extract's edge.
_LINEAR_OBSTACLE_TYPES = (
    FeatureType.WATER,
    FeatureType.BARRIER,
    FeatureType.RAILWAY,
    FeatureType.MOTORWAY,
    FeatureType.CLIFF,
)
# A file was clipped to a border if this fraction of its buildings is inside it or on it.
_MIN_BUILDINGS_INSIDE_BORDER = 0.98
_BORDER_TOLERANCE_DEGREES = 0.0003  # about 30 m


class _Way(NamedTuple):
    id: int
    tags: Tags
    is_closed: bool
    geometry: WayGeometry


class _Relation(NamedTuple):
    tags: Tags
    rules: list[Rule]
    roles: dict[int, str]  # by member way id


def intersects_bbox(bounds: Float64Array, bbox: BoundingBox) -> Mask:
    """Return which rows (west, south, east, north) of `bounds` intersect `bbox`."""
    west, south, east, north = bbox
    overlaps = (bounds[..., :2] <= (east, north)) & (bounds[..., 2:] >= (west, south))
    return np.asarray(overlaps.all(axis=-1))


class FeatureExtractor:
    """Reads `features` and `report` on construction: those within `margin_m` of `bbox`.

    `clip_border` is the area of the country or state that the file was clipped to, or None.
    Only that region's geometry is kept in memory, with what can affect it from outside: coastlines,
    truncated river banks and closed gates.
    """

    def __init__(
        self, file: OsmFile, rules: TagRuleIndex, bbox: BoundingBox, margin_m: float
    ) -> None:
        self.features: list[Feature] = []
        self.report = BuildReport()
        self.building_way_ids: set[int] = set()  # of the features that are one complete way
        self._file, self._rules = file, rules
        # Of a whole file everything is kept, so that the report counts all that is lost.
        self._is_crop = bbox != file.extent
        self._region = bbox.expand(margin_m) if self._is_crop else WORLD_BBOX
        self._water_context = get_water_context(bbox, file.extent)
        self._truncated_banks: list[Geometries] = []
        self._borders: list[Geometry] = []
        self._building_corners = array("d")  # longitude, latitude, longitude, ...
        relations = self._read_nodes_and_relations()
        self._read_ways()
        self._assemble_relations(relations)
        buildings = np.array(self._building_corners).reshape(-1, 2)
        self._fill_truncated_water(buildings)
        self.clip_border = self._find_clip_border(buildings)
        self.features = replace_coastlines_with_sea(self.features, bbox, file.extent, self.report)

    def _add_feature(self, feature: Feature, *, is_repaired: bool = False) -> None:
        self.features.append(feature)
        self.report.read[feature.type.value] += 1
        if is_repaired:
            self.report.repaired[feature.type.value] += 1

    def _add_incomplete(self, feature_type: FeatureType, lines: Geometries) -> None:
        lines = shapely.get_parts(lines)
        if feature_type is FeatureType.WATER and len(lines):
            self._truncated_banks.append(lines)
        elif feature_type not in _UNREPORTED_TYPES:
            self.report.lost[feature_type.value] += 1
            if feature_type is FeatureType.BARRIER:
                self.features += [Feature(feature_type, line) for line in lines]

    def _add_truncated_building(self, outer: list[WayGeometry], inner: list[WayGeometry]) -> None:
        extent = self._file.extent
        area = close_truncated_outline(outer, extent)
        if area and inner:
            area -= close_truncated_outline(inner, extent)
        if area:
            self._add_feature(Feature(FeatureType.BUILDING, area), is_repaired=True)
        else:
            self.report.lost[FeatureType.BUILDING.value] += 1

    def _is_in_region(self, bounds: Float64Array) -> Mask:
        """An element with no geometry counts as lost from the whole file, but not from a crop."""
        return np.asarray(intersects_bbox(bounds, self._region) | (not self._is_crop))

    def _read_nodes_and_relations(self) -> list[_Relation]:
        rules, relations, visited_ids = self._rules, {}, set()
        keys = rules.get_keys("point"), rules.get_keys("area")
        for element in self._file.read_nodes_and_relations(*keys):
            if element.is_node():
                if not (location := element.location).valid() or element.id in visited_ids:
                    continue
                lonlat = location.lon, location.lat
                in_region = self._region.contains(*lonlat)
                if in_region or self._water_context.contains(*lonlat):
                    visited_ids.add(element.id)
                    tags = get_tags(element)
                    for rule, _ in rules.match_tags(tags, ["point"]):
                        # A closed gate cancels a whole bridge, however long that is.
                        if in_region or rule.type is FeatureType.CLOSED_GATE:
                            point = shapely.points(lonlat)
                            self._add_feature(rule.create_feature(point, tags, "point"))
            elif element.tags.get("type") in ("multipolygon", "boundary"):
                tags = get_tags(element)
                if matching := [rule for rule, _ in rules.match_tags(tags, ["area"])]:
                    roles = {way.ref: way.role for way in element.members if way.type == "w"}
                    relations[element.id] = _Relation(tags, matching, roles)
        return list(relations.values())

    def _read_ways(self) -> None:
        visited_ids = set()
        for ways in batched(self._iterate_tagged_ways(), WAY_BATCH_SIZE, strict=False):
            lines = shapely.from_wkb([way.geometry.wkb for way in ways])
            bounds = shapely.bounds(lines)
            for index, way in enumerate(ways):
                if not way.geometry.is_complete:
                    bounds[index] = way.geometry.join_nodes().bounds
            in_region = self._is_in_region(bounds)
            in_context = intersects_bbox(bounds, self._water_context)
            is_ring = shapely.is_closed(lines) & (shapely.get_num_points(lines) > 3)
            areas = np.full(len(ways), None, dtype=object)
            points, indices = shapely.get_coordinates(lines[is_ring & in_region], return_index=True)
            areas[is_ring & in_region] = shapely.polygons(
                shapely.linearrings(points, indices=indices)
            )
            is_valid = shapely.is_valid(areas)
            areas[~is_valid] = repair_geometries(areas[~is_valid])
            areas[~(shapely.area(areas) > 0)] = None
            lines[shapely.is_empty(lines)] = None
            for index, way in enumerate(ways):
                if way.id in visited_ids:
                    continue
                # The nearest coastline says whether a crop lies at sea, however far away it is.
                if in_region[index] or way.tags.get("natural") == "coastline":
                    is_closed = way.is_closed or is_ring[index]
                    self._add_way(way, lines[index], areas[index], is_closed, not is_valid[index])
                elif in_context[index] and not is_ring[index] and self._is_water_area(way.tags):
                    self._add_incomplete(FeatureType.WATER, lines[index : index + 1])
                else:
                    continue
                visited_ids.add(way.id)

    def _is_water_area(self, tags: Tags) -> bool:
        matches = self._rules.match_tags(tags, _CLOSED_WAY)
        return any(rule.type is FeatureType.WATER and used == "area" for rule, used in matches)

    def _add_way(
        self, way: _Way, line: Geometry, area: Geometry, is_closed: bool, is_repaired: bool
    ) -> None:
        """`line` and `area` are None if the file's nodes do not form one."""
        matches = self._rules.match_tags(way.tags, _CLOSED_WAY if is_closed else _OPEN_WAY)
        if not is_closed:  # an outline may never have been closed, or the extract cut it short
            line_types = [rule.type for rule, _ in matches]
            outlines = self._rules.match_tags(way.tags, ["area"])
            matches += [match for match in outlines if match[0].type not in line_types]
        for rule, geometry_type in matches:
            if rule.type is FeatureType.BORDER:  # only relations are borders
                continue
            is_truncated = geometry_type == "line" and not way.geometry.is_complete
            if (
                is_truncated
                and rule.type in _LINEAR_OBSTACLE_TYPES
                and (extended := self._extend_to_edge(way))
            ):
                self._add_feature(rule.create_feature(extended, way.tags, "line"), is_repaired=True)
            elif geometry_type == "line" and line is not None:
                self._add_feature(rule.create_feature(line, way.tags, "line"))
            elif geometry_type == "area" and area is not None:
                feature = rule.create_feature(area, way.tags, "area")
                self._add_feature(feature, is_repaired=is_repaired)
                if rule.type is FeatureType.BUILDING and not is_repaired:
                    self.building_way_ids.add(way.id)
            elif rule.type is FeatureType.BUILDING:
                self._add_truncated_building([way.geometry], [])
            else:
                self._add_incomplete(rule.type, to_geometry_array([line]))

    def _extend_to_edge(self, way: _Way) -> Geometry | None:
        """Return a truncated `way`, extended to the extract's edge where that is near."""
        links = link_to_edge(
            way.geometry.list_truncated_endpoints(), self._file.extent, MAX_EXTENSION_M
        )
        runs = shapely.get_parts(shapely.from_wkb(way.geometry.wkb))
        return shapely.MultiLineString([*runs, *links]) if len(links) else None

    def _iterate_tagged_ways(self) -> Iterator[_Way]:
        building_region = self._region.expand(_MAX_BUILDING_SIZE_M)
        for way in self._file.read_ways(self._rules.get_keys("line", "area")):
            nodes = way.nodes
            node_count = len(nodes)
            if node_count and "building" in way.tags and (corner := nodes[0].location).valid():
                lonlat = corner.lon, corner.lat
                if self._water_context.contains(*lonlat):
                    self._building_corners.extend(lonlat)
                # Most ways of a large file are distant buildings; one corner shows that cheaply.
                if self._is_crop and not building_region.contains(*lonlat):
                    continue
            is_closed = node_count > 1 and way.is_closed()
            yield _Way(way.id, get_tags(way), is_closed, self._file.get_geometry(way))

    def _read_members(self, relations: Iterable[_Relation]) -> Iterator[tuple[int, WayGeometry]]:
        if way_ids := {way_id for relation in relations for way_id in relation.roles}:
            for way in self._file.read_ways_by_id(way_ids):
                yield way.id, self._file.get_geometry(way)

    def _select_nearby_relations(self, relations: list[_Relation]) -> list[_Relation]:
        """Return the relations that meet the region, and water and borders around it."""
        member_bounds = {
            way_id: line.bounds
            for way_id, way in self._read_members(relations)
            if (line := way.join_nodes())
        }
        selected = []
        for relation in relations:
            known = [member_bounds[way_id] for way_id in relation.roles if way_id in member_bounds]
            if known:
                bounds = np.r_[np.min(known, axis=0)[:2], np.max(known, axis=0)[2:]]
                types = {rule.type for rule in relation.rules}
                is_long_range = bool(types & {FeatureType.WATER, FeatureType.BORDER})
                if self._is_in_region(bounds) or (
                    is_long_range and intersects_bbox(bounds, self._water_context)
                ):
                    selected.append(relation)
        return selected

    def _assemble_relations(self, relations: list[_Relation]) -> None:
        if self._is_crop:
            relations = self._select_nearby_relations(relations)
        members = dict(self._read_members(relations))
        extent = self._file.extent
        for tags, rules, roles in relations:
            ways = {way_id: members[way_id] for way_id in sorted(roles) if way_id in members}
            others = [rule for rule in rules if rule.type is not FeatureType.BORDER]
            if others:
                self._add_relation(_Relation(tags, others, roles), ways)
            # An extract lacks parts of its own border, at sea for example, and most of any other.
            has_most_members = 2 * len(ways) > len(roles)
            if others != rules and has_most_members and self._water_context == extent:
                self._borders.append(close_truncated_outline(list(ways.values()), extent))

    def _add_relation(self, relation: _Relation, ways: dict[int, WayGeometry]) -> None:
        tags, rules, roles = relation
        lines = to_geometry_array(shapely.from_wkb([way.wkb for way in ways.values()]))
        is_complete = sum(way.is_complete for way in ways.values()) == len(roles) > 0
        is_closed = is_complete and not len(find_open_endpoints(lines))
        if is_closed and not self._is_in_region(shapely.total_bounds(lines)):
            return
        # Roles are often wrong, so a complete relation is filled without them.
        area = fill_rings(lines) if is_closed else None
        for rule in rules:
            # A fence around a park is a ring, as it is on a closed way.
            is_ring = rule.type is FeatureType.BARRIER and not is_filled(tags, rule.key)
            if is_ring and (ring := shapely.union_all(lines)):
                self._add_feature(rule.create_feature(ring, tags, "line"))
            elif area:
                feature = rule.create_feature(area, tags, "area")
                self._add_feature(feature, is_repaired=not shapely.is_simple(lines).all())
            elif rule.type is FeatureType.BUILDING:
                self._add_truncated_building(
                    [way for way_id, way in ways.items() if roles[way_id] != "inner"],
                    [way for way_id, way in ways.items() if roles[way_id] == "inner"],
                )
            else:
                self._add_incomplete(rule.type, lines)

    def _find_clip_border(self, buildings: Float64Array) -> Geometry | None:
        points = shapely.points(buildings) if self._borders else to_geometry_array([])
        min_count = max(_MIN_BUILDINGS_INSIDE_BORDER * len(buildings), 1)
        candidates = [
            border
            for border in self._borders
            if is_near_any(points, to_geometry_array([border]), _BORDER_TOLERANCE_DEGREES).sum()
            >= min_count
        ]
        return max(candidates, key=shapely.area, default=None)

    def _fill_truncated_water(self, buildings: Float64Array) -> None:
        for banks in self._truncated_banks:
            if water := build_truncated_water(
                banks, self._water_context, self._file.extent, buildings
            ):
                if self._is_in_region(shapely.bounds(water)):
                    self._add_feature(Feature(FeatureType.WATER, water), is_repaired=True)
            elif self._is_in_region(shapely.total_bounds(banks)):
                self.report.lost[FeatureType.WATER.value] += 1
                self.features += [Feature(FeatureType.WATER, bank) for bank in banks]
