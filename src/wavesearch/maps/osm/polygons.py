"""Polygons from lines: multipolygons, truncated outlines, the sea, and truncated rivers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
import shapely

from wavesearch.arrays import Float64Array
from wavesearch.maps.features import (
    Feature,
    FeatureType,
    Geometries,
    Geometry,
    get_segments,
    select_geometries,
    to_geometry_array,
)
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.metadata import BuildReport

if TYPE_CHECKING:  # vector files use this module too, and need no libosmium
    from wavesearch.maps.osm.file import WayGeometry

# An extract cuts a line at its last node inside, and an extract clipped to a border stops short of
# its bbox. So an open end is joined to the edge if it is within this fraction of the bbox's size.
_EDGE_FRACTION = 0.2
MAX_EXTENSION_M = 100.0  # the same limit for buildings and linear obstacles
_SIDE_OFFSET_DEGREES = 1e-8  # a millimetre
_SIDE_MAJORITY = 20  # a face is sea or land if that side has this many times the other's coastline
_MAX_SEGMENT_DEGREES = 0.002  # a longer straight edge in degrees is visibly curved in UTM
_MAX_WHOLE_CONTEXT_M = 30_000.0
_CONTEXT_MARGIN_M = 1000.0


def find_open_endpoints(lines: Geometries) -> Float64Array:
    """Return the (n, 2) points at which `lines` do not join into rings."""
    end_points = np.concatenate([shapely.get_point(lines, 0), shapely.get_point(lines, -1)])
    counts = Counter(map(tuple, shapely.get_coordinates(end_points).tolist()))
    return np.array(sorted(point for point, count in counts.items() if count % 2)).reshape(-1, 2)


def fill_rings(lines: Geometries) -> Geometry:
    """Return the area that `lines` enclose, by the even-odd rule."""
    rings = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines)))
    if len(rings) == 1 and rings[0].is_ring:  # the common case, which needs no noding
        return shapely.Polygon(rings[0])
    faces = _polygonize(lines)
    (x0, y0), (x1, y1) = (points.T for points in get_segments(lines))
    is_inside = []
    for x, y in shapely.get_coordinates(shapely.point_on_surface(faces)):
        upward = (y0 <= y).astype(int) - (y1 <= y)
        leftward = (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)
        is_inside.append(np.count_nonzero(upward * leftward > 0) % 2 == 1)
    return shapely.union_all(faces[np.array(is_inside, dtype=bool)])


def close_truncated_outline(ways: Sequence[WayGeometry], extent: BoundingBox) -> Geometry:
    """Return the area that `ways` enclose once their gaps are closed. It may be empty.

    The missing nodes of a gap near the edge of `extent` lie beyond that edge, so the strip between
    the gap and the edge is part of the area.
    """
    lines = to_geometry_array(line for way in ways if (line := way.join_nodes()).length)
    open_endpoints, gaps = list(find_open_endpoints(lines)), []
    while open_endpoints:
        point = open_endpoints.pop()
        nearest = int(np.argmin(np.hypot(*(np.array(open_endpoints) - point).T)))
        gaps.append(np.array([point, open_endpoints.pop(nearest)]))
    area = fill_rings(to_geometry_array([*lines, *map(shapely.LineString, gaps)]))
    for way in ways:
        starts_in_gap = bool(way.nodes and way.nodes[0] is None)
        inner_endpoints = way.list_truncated_endpoints()[starts_in_gap:]
        gaps += [
            np.array(gap) for gap in batched(inner_endpoints, 2, strict=False) if len(gap) == 2
        ]
    strips = [
        shapely.MultiPoint([*gap, *exits]).convex_hull
        for gap in gaps
        if (exits := _project_to_edge(gap, extent, MAX_EXTENSION_M)) is not None
    ]
    return shapely.union_all([part for part in (area, *strips) if part.area])


def link_to_edge(
    points: Iterable[Sequence[float]], extent: BoundingBox, max_distance_m: float = np.inf
) -> Geometries:
    """Return lines from the `points` that are near the edge of `extent` to just outside it."""
    return to_geometry_array(
        shapely.LineString([point, exits[0]])
        for point in points
        if (exits := _project_to_edge(np.array([point]), extent, max_distance_m)) is not None
    )


def _project_to_edge(
    points: Float64Array, extent: BoundingBox, max_distance_m: float
) -> Float64Array | None:
    """Return `points` moved just past their nearest common edge, or None if none is near."""
    if not all(extent.contains(*point) for point in points):
        return None
    edges = np.array(extent.expand(1.0))
    distances_m = (abs(np.tile(points, 2) - edges) * np.tile(extent.metres_per_degree, 2)).max(0)
    edge = int(np.argmin(distances_m))
    if distances_m[edge] > min(max_distance_m, _EDGE_FRACTION * min(extent.size_m)):
        return None
    moved = points.copy()
    moved[:, edge % 2] = edges[edge]
    return moved


def get_water_context(bbox: BoundingBox, extent: BoundingBox) -> BoundingBox:
    """Return the region in which water is told from land, for a crop `bbox` of a source.

    It is the source's whole `extent`, so that every crop agrees with the whole map, unless the
    source is too large to build whole.
    """
    if max(extent.size_m) <= _MAX_WHOLE_CONTEXT_M:
        return extent
    return bbox.expand(_CONTEXT_MARGIN_M).intersect(extent) or bbox


def replace_coastlines_with_sea(
    features: list[Feature], bbox: BoundingBox, extent: BoundingBox, report: BuildReport
) -> list[Feature]:
    """Return `features` with the sea in `bbox` as water, in place of the coastlines."""
    coastlines = shapely.get_parts(select_geometries(features, FeatureType.COASTLINE))
    waters = _build_sea(coastlines, bbox, extent, report) if len(coastlines) else []
    others = [feature for feature in features if feature.type is not FeatureType.COASTLINE]
    return others + [Feature(FeatureType.WATER, water) for water in waters if water]


def _build_sea(
    coastlines: Geometries, bbox: BoundingBox, extent: BoundingBox, report: BuildReport
) -> list[Geometry]:
    """Return the area to the right of `coastlines`, and the lines too if they do not split it."""
    # Far from the coast, the region has to grow until it meets a coastline.
    distance = 1.1 * float(shapely.distance(shapely.box(*bbox), coastlines).min())
    grown = BoundingBox(*(np.array(bbox) + distance * np.array([-1, -1, 1, 1])))
    context = get_water_context(grown, extent)
    links = link_to_edge(find_open_endpoints(coastlines), extent)
    report.repaired.update([FeatureType.COASTLINE.value] * len(links))
    faces = _split_bbox(context, np.concatenate([coastlines, links]))

    first, last = get_segments(shapely.clip_by_rect(coastlines, *context))
    directions = last - first
    lengths = np.hypot(*directions.T)
    normals = directions[:, ::-1] * [1, -1] / np.maximum(lengths, 1e-12)[:, None]
    side_lengths = []
    for offset in (_SIDE_OFFSET_DEGREES, -_SIDE_OFFSET_DEGREES):
        probes = shapely.STRtree(shapely.points((first + last) / 2 + offset * normals))
        face_indices, segment_indices = probes.query(faces, "contains")
        side_lengths.append(np.bincount(face_indices, lengths[segment_indices], len(faces)))
    right, left = side_lengths
    is_sea, is_land = right > _SIDE_MAJORITY * left, left >= _SIDE_MAJORITY * right
    sea = shapely.segmentize(shapely.union_all(faces[is_sea]), _MAX_SEGMENT_DEGREES)
    if (is_sea | is_land).all():
        return [sea]
    report.warnings.append(
        "The coastline is too broken to split land from sea. It blocks as a line, and some sea is "
        "free. Use an extract with the whole coast."
    )
    return [sea, *coastlines]


def build_truncated_water(
    banks: Geometries, context: BoundingBox, extent: BoundingBox, buildings: Float64Array
) -> Geometry | None:
    """Return the water between `banks` in `context`, or None if they end far from the edge.

    `extent` is the source's, and `buildings` holds one (longitude, latitude) for each building.
    """
    open_endpoints = find_open_endpoints(banks)
    links = link_to_edge(open_endpoints, extent)
    if sum(extent.contains(*point) for point in open_endpoints) > len(links):
        return None
    lines = np.concatenate([banks, links])
    faces = _split_bbox(context, lines)
    if len(faces) < 2:
        return None
    # Each bank changes the side. The water is the side with fewer buildings, or else the smaller.
    probes = shapely.get_coordinates(shapely.point_on_surface(faces))
    rays = shapely.linestrings(np.stack(np.broadcast_arrays(probes[:1], probes[1:]), axis=1))
    segments = shapely.STRtree(shapely.linestrings(np.stack(get_segments(lines), axis=1)))
    is_odd = np.bincount(segments.query(rays, "intersects")[0] + 1, minlength=len(faces)) % 2 == 1
    sides = to_geometry_array(shapely.union_all(faces[side]) for side in (is_odd, ~is_odd))
    shapely.prepare(sides)
    water = min(sides, key=lambda side: (shapely.contains_xy(side, buildings).sum(), side.area))
    return shapely.segmentize(water, _MAX_SEGMENT_DEGREES)


def _polygonize(lines: Geometries) -> Geometries:
    """Return the faces into which `lines` divide the plane."""
    noded = shapely.get_parts(shapely.union_all(lines))
    return to_geometry_array(shapely.get_parts(shapely.polygonize(noded)))


def _split_bbox(bbox: BoundingBox, lines: Geometries) -> Geometries:
    area = shapely.box(*bbox)
    faces = _polygonize(to_geometry_array([area.exterior, *lines[shapely.intersects(area, lines)]]))
    return to_geometry_array(faces[shapely.contains(area, shapely.point_on_surface(faces))])
