"""Features, the typed geometries that every vector source is reduced to, and geometry helpers."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wavesearch.arrays import Float64Array, Mask

type Geometry = Any  # shapely ships no types
type Geometries = NDArray[np.object_]


class FeatureType(StrEnum):
    """The values are the keys of a BuildReport's counts."""

    # Obstacles
    BUILDING = "building"
    WATER = "water"
    COASTLINE = "coastline"
    BARRIER = "barrier"
    RAILWAY = "railway"
    MOTORWAY = "motorway"
    CLIFF = "cliff"
    # Ways that the public may walk
    WALKWAY = "walkway"
    BRIDGE = "bridge"
    TUNNEL = "tunnel"
    PASSAGE = "passage"
    # Other features that create or cancel an opening
    PIER = "pier"
    BRIDGE_OUTLINE = "bridge outline"
    CLOSED_BRIDGE = "closed bridge"
    CLOSED_WAY = "closed way"  # at ground level; it gives a closed gate its direction and width
    GATE = "gate"
    CLOSED_GATE = "closed gate"  # any barrier on a way that stops a pedestrian
    # Features that block nothing
    BORDER = "border"
    LAND_COVER = "land cover"
    ROAD = "road"
    SIDEWALK = "sidewalk"
    CENTRE_LINE = "centre line"
    ESTABLISHMENT = "establishment"


class Feature(NamedTuple):
    type: FeatureType
    geometry: Geometry  # in longitude and latitude
    width_m: float = 0.0  # of a line or a point; at 0 it takes the cells that it touches
    value: int = 0  # a road's noise level in dB, or the class of an establishment or a way


def to_geometry_array(geometries: Iterable[Geometry]) -> Geometries:
    """Return `geometries` as a 1-D object array, which shapely's functions take."""
    return np.fromiter(geometries, dtype=object)


def select_geometries(features: Iterable[Feature], feature_type: FeatureType) -> Geometries:
    """Return the geometries of the `features` of one type."""
    return to_geometry_array(
        feature.geometry for feature in features if feature.type is feature_type
    )


def repair_geometries(areas: Geometries) -> Geometries:
    """Return valid `areas`: a self-intersecting ring keeps every lobe, a collapsed one is empty."""
    invalid, areas = ~shapely.is_valid(areas), areas.copy()
    areas[invalid] = shapely.make_valid(areas[invalid], method="structure", keep_collapsed=False)
    return areas


def get_segments(lines: Geometries) -> tuple[Float64Array, Float64Array]:
    """Return the first and the last point of each straight segment of `lines`, as (n, 2) each."""
    points, line_indices = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    same_line = line_indices[:-1] == line_indices[1:]
    return points[:-1][same_line], points[1:][same_line]


def is_near_any(geometries: Geometries, others: Geometries, distance: float = 0.0) -> Mask:
    """Return which `geometries` lie within `distance` (in their own unit) of one of `others`."""
    near = np.zeros(len(geometries), bool)
    if len(geometries) and len(others):
        # shapely prepares the query's geometries, so pass the complex ones as `others`.
        tree = shapely.STRtree(geometries)
        pairs = (
            tree.query(others, "dwithin", distance)
            if distance
            else tree.query(others, "intersects")
        )
        near[pairs[1]] = True
    return near
