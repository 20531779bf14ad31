"""Barrier lines for closed gates that are mapped as a node of a way, without a fence."""

from __future__ import annotations

import numpy as np
import shapely

from wavesearch.arrays import Float64Array
from wavesearch.maps.features import FeatureType, Geometries, Geometry, get_segments
from wavesearch.maps.obstacles import OBSTACLE_TYPES, SHARED_NODE_M, FeatureTable

# Few ways have a `width` tag, so a gate's line extends to an obstacle this far beyond its end.
_MAX_GAP_M = 1.5


def add_gate_barriers(features: FeatureTable, cell_m: float) -> FeatureTable:
    """Return `features` plus a BARRIER line across each ground-level way at each closed gate."""
    gates = features.select(FeatureType.CLOSED_GATE).geometries
    gates = gates[shapely.get_dimensions(gates) == 0]
    ways = features.select(FeatureType.WALKWAY, FeatureType.CLOSED_WAY)
    ways = ways[~ways.is_area]
    obstacles = features.select(*OBSTACLE_TYPES)
    obstacle_tree = shapely.STRtree(obstacles.geometries)
    gate_indices, way_indices = shapely.STRtree(ways.geometries).query(
        gates, "dwithin", SHARED_NODE_M
    )
    lines = []
    for gate, way_index in zip(gates[gate_indices], way_indices, strict=True):
        half_width_m = ways.widths_m[way_index] / 2
        radius_m = half_width_m + _MAX_GAP_M + cell_m
        nearby = obstacles[obstacle_tree.query(gate, "dwithin", radius_m)]
        outlines = np.where(nearby.is_area, shapely.boundary(nearby.geometries), nearby.geometries)
        is_attached = shapely.dwithin(outlines, gate, SHARED_NODE_M)
        if _extends_to_both_sides(outlines[is_attached], gate, half_width_m):
            continue
        for normal in _get_normals(ways.geometries[[way_index]], gate):
            endpoints = [
                _find_endpoint(gate, direction, half_width_m, outlines[~is_attached], cell_m)
                for direction in (normal, -normal)
            ]
            lines.append(shapely.LineString(endpoints))
    return features.add_lines(FeatureType.BARRIER, lines)


def _extends_to_both_sides(outlines: Geometries, gate: Geometry, distance_m: float) -> bool:
    """Return whether `gate` is in a fence or a facade, which then closes the way already."""
    crossings = shapely.intersection(gate.buffer(distance_m).exterior, outlines)
    return len(np.unique(shapely.get_coordinates(crossings).round(3), axis=0)) >= 2


def _get_normals(lines: Geometries, point: Geometry) -> Float64Array:
    """Return the unit normal of each segment of `lines` that touches `point`, as (n, 2)."""
    first, last = get_segments(lines)
    segments = shapely.linestrings(np.stack([first, last], axis=1))
    deltas = (last - first)[shapely.dwithin(segments, point, SHARED_NODE_M)]
    deltas = deltas[deltas.any(axis=1)]
    return np.asarray(deltas[:, ::-1] * (-1, 1) / np.linalg.norm(deltas, axis=1, keepdims=True))


def _find_endpoint(
    gate: Geometry,
    direction: Float64Array,
    half_width_m: float,
    outlines: Geometries,
    cell_m: float,
) -> Float64Array:
    """Return where the gate's line ends in `direction`: at the way's edge, or in an obstacle."""
    origin = np.array(gate.coords[0])
    ray = shapely.LineString([origin, origin + direction * (half_width_m + _MAX_GAP_M)])
    # The ray has a width, so that a gate at the mouth of an alley finds the buildings' corners.
    hits = shapely.intersection(ray.buffer(cell_m / 2, cap_style="flat"), outlines)
    distances_m = shapely.distance(gate, hits[~shapely.is_empty(hits)])
    length_m = max(half_width_m, distances_m.min() + cell_m if len(distances_m) else 0.0)
    return np.asarray(origin + direction * length_m)
