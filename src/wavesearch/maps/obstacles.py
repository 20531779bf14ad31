"""Rasterizing obstacles so that public ways stay connected and nothing else is opened.

Each obstacle type is rasterized on its own plane, in three steps:

1. Its areas and lines block their cells.
2. Openings clear cells where a walkable way crosses an obstacle, and at gates.
3. Where a way passes within a cell of an obstacle without crossing it, the way's cell is freed
   and the obstacle moves one cell outward.

Every step depends on nearby features alone, so a crop equals the same region of the whole map.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wavesearch.arrays import Float64Array, Int64Array, Mask, UInt8Array
from wavesearch.maps.features import (
    Feature,
    FeatureType,
    Geometries,
    Geometry,
    get_segments,
    is_near_any,
    to_geometry_array,
)
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.grid_map import crop_segments
from wavesearch.maps.metadata import ObstacleType

SHARED_NODE_M = 0.05  # a point this close to a line is a node of it
_CLOSED_GATE_RADIUS_M = 10.0  # a closed gate cancels its way's openings within this distance
_MIN_OPENING_CELLS = 2.5  # a narrower diagonal opening is impassable, since no step cuts a corner
_MAX_STEP_SAMPLES = 6  # a step between two cells follows a way's bend over this many samples,
_MAX_STEP_CELLS = 3.0  # and for this length
_TILE_CELLS = 1024
_PADDING_CELLS = 3  # step 3 reads and writes the neighbours of a cell

# Where obstacles overlap, the last of these gives the cell its type.
OBSTACLE_TYPES = {
    FeatureType.WATER: ObstacleType.WATER,
    FeatureType.BARRIER: ObstacleType.BARRIER,
    FeatureType.CLIFF: ObstacleType.CLIFF,
    FeatureType.MOTORWAY: ObstacleType.MOTORWAY,
    FeatureType.RAILWAY: ObstacleType.RAILWAY,
    FeatureType.BUILDING: ObstacleType.BUILDING,
}
_WAY_TYPES = (FeatureType.WALKWAY, FeatureType.BRIDGE, FeatureType.TUNNEL)


@dataclass(frozen=True)
class FeatureTable:
    """Features as parallel arrays, with geometries in the metres of a grid's zone."""

    geometries: Geometries
    types: NDArray[np.str_]
    widths_m: Float64Array
    values: Int64Array

    @classmethod
    def from_features(cls, features: Sequence[Feature], grid: RasterGrid) -> FeatureTable:
        """Return `features` projected to the zone of `grid`."""
        return cls(
            grid.project(to_geometry_array(feature.geometry for feature in features)),
            np.array([feature.type.value for feature in features], dtype=str),
            np.array([feature.width_m for feature in features], dtype=float),
            np.array([feature.value for feature in features], dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.geometries)

    def __getitem__(self, rows: Mask | Int64Array) -> FeatureTable:
        return FeatureTable(
            self.geometries[rows], self.types[rows], self.widths_m[rows], self.values[rows]
        )

    def select(self, *types: FeatureType) -> FeatureTable:
        """Return the features of `types`."""
        return self[np.isin(self.types, [feature_type.value for feature_type in types])]

    def add_lines(self, feature_type: FeatureType, lines: Sequence[Geometry]) -> FeatureTable:
        """Return a table that also has `lines`, as features of `feature_type` and width 0."""
        return FeatureTable(
            np.concatenate([self.geometries, to_geometry_array(lines)]),
            np.concatenate([self.types, np.full(len(lines), feature_type.value)]),
            np.pad(self.widths_m, (0, len(lines))),
            np.pad(self.values, (0, len(lines))),
        )

    @property
    def is_area(self) -> Mask:
        return np.asarray(shapely.get_dimensions(self.geometries) == 2)

    def rasterize(self, grid: RasterGrid) -> Mask:
        """Return the cells of `grid` that the features take, each at its width."""
        return grid.rasterize(self.geometries, self.widths_m)


class _Openings(NamedTuple):
    """An opening clears its `area`, but only of the lines that its `anchor` touches."""

    anchors: Geometries
    areas: Geometries


def rasterize_obstacles(grid: RasterGrid, features: FeatureTable) -> UInt8Array:
    """Return the ObstacleType of each cell of `grid`."""
    padding_m = _PADDING_CELLS * grid.cell_m
    height, width = (size + 2 * _PADDING_CELLS for size in grid.shape)
    padded = RasterGrid(grid.origin.translate(-padding_m, -padding_m), (height, width), grid.cell_m)
    network = _WalkNetwork(padded, features)
    obstacle_types = np.zeros(padded.shape, np.uint8)
    for feature_type, obstacle_type in OBSTACLE_TYPES.items():
        if obstacles := features.select(feature_type):
            plane = _rasterize_plane(padded, obstacles, network, feature_type)
            obstacle_types[plane] = obstacle_type
    interior = slice(_PADDING_CELLS, -_PADDING_CELLS)
    return obstacle_types[interior, interior].copy()


def get_barrier_segments(grid: RasterGrid, features: FeatureTable) -> Float64Array:
    """Return `Map.barrier_segments`: the linear obstacles and the outlines of barrier areas."""
    obstacles, barriers = features.select(*OBSTACLE_TYPES), features.select(FeatureType.BARRIER)
    outlines = shapely.boundary(barriers.geometries[barriers.is_area])
    lines = np.concatenate([obstacles.geometries[~obstacles.is_area], outlines])
    segments = np.hstack([_to_cell_coordinates(grid, points) for points in get_segments(lines)])
    return crop_segments(segments, 0, 0, *grid.shape)


class _WalkNetwork:
    """The ways that the public may walk, with their gates."""

    def __init__(self, grid: RasterGrid, features: FeatureTable) -> None:
        self._features, self._cell_m = features, grid.cell_m
        self._closed_gates = features.select(FeatureType.CLOSED_GATE).geometries
        ways = features.select(*_WAY_TYPES)
        self._dead_ends = _find_dead_ends(ways)
        is_linear = ~ways.is_area
        self._ways = self._drop_closed_structures(ways[is_linear])
        outdoor_ways = ways[is_linear & (ways.types != FeatureType.TUNNEL.value)]
        # Samples along the ways, in order: the flat index of a cell, and the way's point in it.
        self.cells, self.points = _trace_lines(grid, outdoor_ways.geometries)

    def connect_samples(self, first: Int64Array, last: Int64Array) -> Geometries:
        """Return a line between each two samples. It follows their way where that is short."""
        indices = np.linspace(first, last, _MAX_STEP_SAMPLES, axis=1).round().astype(np.int64)
        along_way = shapely.linestrings(self.points[indices])
        is_short = (abs(first - last) < _MAX_STEP_SAMPLES) & (
            shapely.length(along_way) < _MAX_STEP_CELLS * self._cell_m
        )
        direct = shapely.linestrings(self.points[indices[:, [0, -1]]])
        return np.asarray(np.where(is_short, along_way, direct))

    def find_openings(self, obstacles: FeatureTable, feature_type: FeatureType) -> _Openings:
        """Return the openings in `obstacles`, which are all of `feature_type`."""
        if feature_type is FeatureType.BUILDING:
            passages = self._drop_closed_structures(self._features.select(FeatureType.PASSAGE))
            return self._find_crossings(passages, obstacles)
        openings = [self._find_crossings(self._ways, obstacles)]
        if feature_type is FeatureType.WATER:
            openings.append(self._find_crossings(self._select_decks(), obstacles))
        if feature_type is FeatureType.BARRIER:
            gates = self._features.select(FeatureType.GATE)
            gates = gates[is_near_any(gates.geometries, obstacles.geometries, SHARED_NODE_M)]
            areas = self._buffer_paths(gates.geometries, gates.widths_m)
            openings.append(_Openings(gates.geometries, areas))
        return _Openings(*map(np.concatenate, zip(*openings, strict=True)))

    def _select_decks(self) -> FeatureTable:
        """Return piers and bridge surfaces, except outlines that carry only closed bridges."""
        features = self._features
        decks = features.select(FeatureType.PIER, FeatureType.BRIDGE_OUTLINE, FeatureType.BRIDGE)
        bridges = features.select(FeatureType.BRIDGE)
        open_bridges = self._drop_closed_structures(bridges)
        all_bridges = features.select(FeatureType.BRIDGE, FeatureType.CLOSED_BRIDGE)
        is_closed = (
            (decks.types == FeatureType.BRIDGE_OUTLINE.value)
            & is_near_any(decks.geometries, all_bridges.geometries)
            & ~is_near_any(decks.geometries, open_bridges.geometries)
        )
        is_way = (decks.types == FeatureType.BRIDGE.value) & ~decks.is_area
        return self._drop_closed_structures(decks[~is_closed & ~is_way])

    def _drop_closed_structures(self, ways: FeatureTable) -> FeatureTable:
        """A bridge, tunnel, pier or passage is one opening, so a closed gate cancels all of it."""
        is_structure = (ways.types != FeatureType.WALKWAY.value) & ~ways.is_area
        is_closed = np.zeros(len(ways), bool)
        is_closed[is_structure] = is_near_any(
            ways.geometries[is_structure], self._closed_gates, SHARED_NODE_M
        )
        return ways[~is_closed]

    def _find_crossings(self, ways: FeatureTable, obstacles: FeatureTable) -> _Openings:
        """Return an opening for each intersection of one of `ways` with one of `obstacles`."""
        tree = shapely.STRtree(ways.geometries)
        obstacle_indices, way_indices = tree.query(obstacles.geometries, "intersects")
        intersections = shapely.intersection(
            ways.geometries[way_indices], obstacles.geometries[obstacle_indices]
        )
        anchors, pairs = shapely.get_parts(intersections, return_index=True)
        ways, obstacles = ways[way_indices[pairs]], obstacles[obstacle_indices[pairs]]

        # A way that only touches an area, or that ends at a line, does not cross it.
        is_point = shapely.get_dimensions(anchors) == 0
        is_dead_end = is_near_any(anchors, self._dead_ends, SHARED_NODE_M)
        crosses = ~(is_point & (obstacles.is_area | is_dead_end))
        crossing, gate = shapely.STRtree(self._closed_gates).query(
            anchors, "dwithin", _CLOSED_GATE_RADIUS_M
        )
        on_way = shapely.dwithin(ways.geometries[crossing], self._closed_gates[gate], SHARED_NODE_M)
        crosses[crossing[on_way & ~ways.is_area[crossing]]] = False
        anchors, ways, obstacles = anchors[crosses], ways[crosses], obstacles[crosses]

        # A line is rasterized with a width, so the way has to clear more than the crossing point.
        paths, is_line = anchors.copy(), ~obstacles.is_area
        radii_m = obstacles.widths_m[is_line] + self._cell_m
        vicinities = shapely.buffer(anchors[is_line], radii_m, quad_segs=2)
        paths[is_line] = shapely.intersection(ways.geometries[is_line], vicinities)
        return _Openings(anchors, self._buffer_paths(paths, ways.widths_m))

    def _buffer_paths(self, paths: Geometries, widths_m: Float64Array) -> Geometries:
        """Return `paths` as areas. Those of width 0 are areas already."""
        min_width_m = _MIN_OPENING_CELLS * self._cell_m
        radii_m = np.where(widths_m > 0, np.maximum(widths_m, min_width_m) / 2, 0)
        return to_geometry_array(shapely.buffer(paths, radii_m, quad_segs=4))


def _rasterize_plane(
    grid: RasterGrid, obstacles: FeatureTable, network: _WalkNetwork, feature_type: FeatureType
) -> Mask:
    plane = obstacles.rasterize(grid)
    openings = network.find_openings(obstacles, feature_type)
    opened = intact = to_geometry_array([])
    if len(openings.areas):
        _clear_areas(grid, plane, openings.areas)
        lines = obstacles.geometries[~obstacles.is_area]
        intact = _find_intact_lines(lines, openings, grid.cell_m)
        plane.ravel()[_trace_lines(grid, intact)[0]] = True
        opened = openings.areas
    _free_way_cells(grid, plane.ravel(), obstacles.geometries, network, opened, intact)
    return plane


def _clear_areas(grid: RasterGrid, plane: Mask, areas: Geometries) -> None:
    """Clear the cells of `areas` in `plane`. They are sparse, so empty tiles are skipped."""
    tree, tile_m = shapely.STRtree(areas), _TILE_CELLS * grid.cell_m
    for top, left in product(*(range(0, size, _TILE_CELLS) for size in grid.shape)):
        origin = grid.origin.translate(top * grid.cell_m, left * grid.cell_m)
        bounds = shapely.box(origin.west, origin.north - tile_m, origin.west + tile_m, origin.north)
        if len(nearby := areas[tree.query(bounds)]):
            tile = plane[top : top + _TILE_CELLS, left : left + _TILE_CELLS]
            tile &= ~RasterGrid(origin, (len(tile), tile.shape[1]), grid.cell_m).rasterize(nearby)


def _find_intact_lines(lines: Geometries, openings: _Openings, cell_m: float) -> Geometries:
    """Return the parts of `lines` that run through an opening made for another obstacle."""
    areas = openings.areas[is_near_any(openings.areas, lines, cell_m)]
    zones = shapely.get_parts(
        shapely.disjoint_subset_union_all(shapely.buffer(areas, cell_m, quad_segs=1))
    )
    line_indices, zone_indices = shapely.STRtree(zones).query(lines, "intersects")
    clipped = shapely.get_parts(shapely.intersection(lines[line_indices], zones[zone_indices]))
    clipped = clipped[shapely.length(clipped) > 0]
    if not len(clipped):
        return to_geometry_array([])
    # Ways that continue one another are one obstacle.
    parts = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(clipped)))
    return to_geometry_array(parts[~is_near_any(parts, openings.anchors, SHARED_NODE_M)])


def _free_way_cells(
    grid: RasterGrid,
    blocked: Mask,
    obstacles: Geometries,
    network: _WalkNetwork,
    opened: Geometries,
    intact: Geometries,
) -> None:
    """Free the cells of the flat plane `blocked` in which a way passes beside an obstacle.

    A freed cell stands for the way's point in it. If a step from that point to a neighbour
    crosses an obstacle, the neighbour is blocked instead; if a way passes through the neighbour
    too, the cell stays blocked. `opened` are the openings' areas, and `intact` the lines that
    still block within them.
    """
    is_usable = ~blocked[network.cells]
    samples = np.flatnonzero(~is_usable)
    is_beside = ~is_near_any(shapely.points(network.points[samples]), obstacles, SHARED_NODE_M)
    samples = samples[is_beside]
    if not len(samples):
        return
    cells, first = np.unique(network.cells[samples], return_index=True)
    is_usable[samples] = True
    blocked[cells] = False

    width = grid.shape[1]
    cells, sources = np.repeat(cells, 4), np.repeat(samples[first], 4)
    neighbours = (cells + np.resize((-width, width, -1, 1), len(cells))).clip(0, blocked.size - 1)
    is_step = ~blocked[neighbours] & (abs(neighbours % width - cells % width) <= 1)
    cells, sources, neighbours = cells[is_step], sources[is_step], neighbours[is_step]
    candidates = np.flatnonzero(is_usable & np.isin(network.cells, neighbours, kind="table"))
    way_cells, first = np.unique(network.cells[candidates], return_index=True)
    has_way = np.isin(neighbours, way_cells)
    targets = candidates[first][np.searchsorted(way_cells, neighbours[has_way])]

    centres = _to_metres(grid, neighbours // width + 0.5, neighbours % width + 0.5)
    steps = shapely.linestrings(np.stack([network.points[sources], centres], axis=1))
    steps[has_way] = network.connect_samples(sources[has_way], targets)
    crosses = is_near_any(steps, obstacles)
    crosses[crosses] = ~is_near_any(steps[crosses], opened) | is_near_any(steps[crosses], intact)
    blocked[neighbours[crosses & ~has_way]] = True
    blocked[cells[crosses & has_way]] = True


def _find_dead_ends(ways: FeatureTable) -> Geometries:
    """Return the end points of linear `ways` that no other way or walkable area shares."""
    lines = shapely.get_parts(ways.geometries[~ways.is_area])
    end_points = np.concatenate([shapely.get_point(lines, 0), shapely.get_point(lines, -1)])
    # As complex numbers, points sort and compare in one dimension.
    vertices = np.sort(shapely.get_coordinates(ways.geometries) @ np.array([1, 1j]))
    ends = shapely.get_coordinates(end_points) @ np.array([1, 1j])
    counts = np.searchsorted(vertices, ends, "right") - np.searchsorted(vertices, ends, "left")
    return to_geometry_array(end_points[counts == 1])


def _trace_lines(grid: RasterGrid, lines: Geometries) -> tuple[Int64Array, Float64Array]:
    """Return the flat index of every cell that `lines` pass through, and a point of theirs in it.

    The cells of a line are 4-connected. A cell is repeated for each segment that passes through.
    """
    first, last = (_to_cell_coordinates(grid, points) for points in get_segments(lines))
    low = np.floor(np.minimum(first, last)).clip(-1, grid.shape).astype(np.int64)
    high = np.floor(np.maximum(first, last)).clip(-1, grid.shape).astype(np.int64)
    # A position is a segment's index plus the fraction of that segment.
    indices = np.arange(len(first))
    borders = [np.arange(len(first) + 1.0)]
    starts, deltas = first.T.copy(), (last - first).T.copy()
    for axis in range(2):
        counts = (high - low)[:, axis]
        offsets = low[:, axis] + 1 - (np.cumsum(counts) - counts)
        grid_lines = np.arange(counts.sum()) + offsets.repeat(counts)
        fractions = (grid_lines - starts[axis].repeat(counts)) / deltas[axis].repeat(counts)
        borders.append(indices.repeat(counts) + fractions)
    positions = np.sort(np.concatenate(borders))
    midpoints = (positions[:-1] + positions[1:]) / 2
    segments = midpoints.astype(np.int64).clip(max=len(first) - 1)
    rows, columns = starts.take(segments, 1) + (midpoints - segments) * deltas.take(segments, 1)
    inside = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    rows, columns = rows[inside], columns[inside]
    cells = rows.astype(np.int64) * grid.shape[1] + columns.astype(np.int64)
    return cells, _to_metres(grid, rows, columns)


def _to_cell_coordinates(grid: RasterGrid, points: Float64Array) -> Float64Array:
    """From (east, north) in metres to continuous (row, column)."""
    offsets_m = grid.origin.north - points[:, 1], points[:, 0] - grid.origin.west
    return np.column_stack(offsets_m) / grid.cell_m


def _to_metres(grid: RasterGrid, rows: Float64Array, columns: Float64Array) -> Float64Array:
    """From continuous rows and columns to (east, north) in metres."""
    south_m, east_m = rows * grid.cell_m, columns * grid.cell_m
    return np.column_stack([grid.origin.west + east_m, grid.origin.north - south_m])
