"""OpenStreetMap files as a source of maps, and the land that they leave unmapped."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import shapely

from wavesearch.arrays import Float64Array, Mask
from wavesearch.maps.features import (
    FeatureType,
    Geometries,
    select_geometries,
    to_geometry_array,
)
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.grid_map import Map
from wavesearch.maps.load import MapOptions
from wavesearch.maps.metadata import BuildReport
from wavesearch.maps.osm.extractor import WAY_BATCH_SIZE, FeatureExtractor, intersects_bbox
from wavesearch.maps.osm.file import OsmFile, open_osm_file
from wavesearch.maps.rasterize import get_feature_margin_m, rasterize_features
from wavesearch.maps.tags import (
    BORDER_RULE,
    LAND_COVER_RULES,
    OSM_CREDIT,
    WATER_RULES,
    TagRuleIndex,
)

MAPPED_RADIUS_M = 150.0  # land farther than this from every element is unknown
_COVERAGE_CELL_M = 5.0  # the resolution of that distance
_BORDER_MARGIN_M = 20.0  # an extract that was clipped to a border is complete this far beyond it
# Farther out, only land this close to features of these types is known.
_BEYOND_BORDER_RADIUS_M = 5.0
_BEYOND_BORDER_TYPES = (
    FeatureType.BUILDING,
    FeatureType.WALKWAY,
    FeatureType.BRIDGE,
    FeatureType.PIER,
)
_SAMPLE_SPACING_DEGREES = 0.0003  # lines are sampled at most 33 m apart


def get_extent(path: Path, options: MapOptions) -> BoundingBox:
    """Return the bbox that the file at `path` covers."""
    with open_osm_file(path) as file:
        return file.extent


def build_map(path: Path, options: MapOptions) -> Map:
    """Return the map of the file at `path`, or of `options.bbox` within it."""
    with open_osm_file(path) as file:
        bbox = options.resolve_bbox(file.extent)
        grid = RasterGrid.from_bbox(bbox, options.cell_m)
        margin_m = max(get_feature_margin_m(options), MAPPED_RADIUS_M + 4 * _COVERAGE_CELL_M)
        # Water is not unknown land, so it is read even where it does not block.
        water_blocks = options.obstacles == "walk"
        rules = TagRuleIndex.from_options(
            options, BORDER_RULE, *(() if water_blocks else WATER_RULES)
        )
        extractor = FeatureExtractor(file, rules, bbox, margin_m)
        features, report = extractor.features, extractor.report
        if not features and not file.has_tagged_geometry():
            raise file.create_no_features_error()
        free_water = select_geometries([] if water_blocks else features, FeatureType.WATER)
        if not water_blocks:
            features = [feature for feature in features if feature.type is not FeatureType.WATER]
            report = _drop_water_counts(report)
        if not file.declared_bboxes:
            report.warnings.append(
                "The file declares no bbox, so its nodes' extent is taken as covered. Land "
                "beyond what was downloaded may look free: stay within the download with a bbox."
            )
        covered = grid.rasterize_bbox(*filter(None, map(bbox.intersect, file.coverage)))

        def find_unknown_land(free: Mask) -> Mask:
            land = free & ~grid.rasterize(grid.project(free_water)) if len(free_water) else free
            return _find_unknown_land(file, grid, extractor, land)

        grid_map = rasterize_features(grid, features, covered, options, report, find_unknown_land)
    return replace(grid_map, credit=OSM_CREDIT)


def _drop_water_counts(report: BuildReport) -> BuildReport:
    """Return the extractor's `report` without water, which is also all that it warns about."""
    water_keys = {rule.type.value for rule in WATER_RULES}
    read, repaired, lost = (
        Counter({key: count for key, count in counts.items() if key not in water_keys})
        for counts in (report.read, report.repaired, report.lost)
    )
    return BuildReport(read, repaired, lost)


def _find_unknown_land(
    file: OsmFile, grid: RasterGrid, extractor: FeatureExtractor, free: Mask
) -> Mask:
    """Return the `free` cells that are far from every element of `file`, or beyond its border."""
    features, border = extractor.features, extractor.clip_border
    if border is None:
        return _find_remote_land(file, grid, extractor, free)
    area = shapely.buffer(grid.project(to_geometry_array([border])), _BORDER_MARGIN_M, quad_segs=2)
    shapely.prepare(area)
    nearby = grid.project(
        to_geometry_array(
            feature.geometry for feature in features if feature.type in _BEYOND_BORDER_TYPES
        )
    )
    outside = nearby[~shapely.contains_properly(area, nearby)]
    radius_m = max(_BEYOND_BORDER_RADIUS_M, 2 * grid.cell_m)
    known = grid.rasterize(np.concatenate([area, shapely.buffer(outside, radius_m, quad_segs=4)]))
    return (free & ~known) | _find_remote_land(file, grid, extractor, free & known)


def _find_remote_land(
    file: OsmFile, grid: RasterGrid, extractor: FeatureExtractor, free: Mask
) -> Mask:
    """Return the `free` cells farther than MAPPED_RADIUS_M from every element of `file`."""
    coverage = _Coverage(grid, free)
    # The outline of the sea or of a truncated river is not an element. Other features are, and in a
    # town they leave nothing unknown, so the file is read again only where they do.
    coverage.add_outlines(
        to_geometry_array(
            feature.geometry
            for feature in extractor.features
            if feature.type is not FeatureType.WATER
        )
    )
    if region := coverage.get_unknown_region():
        for lines in _read_lines(file, region, extractor.building_way_ids):
            coverage.add_outlines(lines)
    if region := coverage.get_unknown_region():
        land_cover = FeatureExtractor(file, TagRuleIndex(LAND_COVER_RULES), region, 0).features
        coverage.add_interiors(to_geometry_array(feature.geometry for feature in land_cover))
    if region := coverage.get_unknown_region():
        coverage.add_points(file.read_tagged_locations(region))
    return coverage.get_unknown_cells()


def _read_lines(file: OsmFile, region: BoundingBox, skipped_ids: set[int]) -> Iterator[Geometries]:
    """Yield batches of the ways that meet `region`, whatever their tags, but `skipped_ids`."""
    all_wkb = (file.get_geometry(way).wkb for way in file.read_ways() if way.id not in skipped_ids)
    for wkb in batched(all_wkb, WAY_BATCH_SIZE, strict=False):
        lines = shapely.from_wkb(wkb)
        yield lines[intersects_bbox(shapely.bounds(lines), region)]


class _Coverage:
    """Where elements lie, on a coarse grid that is aligned to the UTM zone and so to every crop."""

    def __init__(self, grid: RasterGrid, free: Mask) -> None:
        self._free = free
        self._radius = round(MAPPED_RADIUS_M / _COVERAGE_CELL_M)
        top_margin_m = MAPPED_RADIUS_M + -grid.origin.north % _COVERAGE_CELL_M
        left_margin_m = MAPPED_RADIUS_M + grid.origin.west % _COVERAGE_CELL_M
        # The coarse row of each row of `grid`, and the coarse column of each column.
        self._rows, self._columns = (
            ((margin_m + (np.arange(size) + 0.5) * grid.cell_m) // _COVERAGE_CELL_M).astype(int)
            for margin_m, size in zip((top_margin_m, left_margin_m), grid.shape, strict=True)
        )
        shape = int(self._rows[-1]) + self._radius + 1, int(self._columns[-1]) + self._radius + 1
        origin = grid.origin.translate(-top_margin_m, -left_margin_m)
        self._grid = RasterGrid(origin, shape, _COVERAGE_CELL_M)
        self._has_element = np.zeros(shape, bool)
        self._is_interior = np.zeros(shape, bool)
        # Which coarse cells hold a free cell: no other can make the file worth reading again.
        row_starts, column_starts = (
            np.unique(indices, return_index=True)[1] for indices in (self._rows, self._columns)
        )
        self._has_free_cell = np.zeros(shape, bool)
        pooled = np.array([band.any(axis=0) for band in np.split(free, row_starts[1:])])
        self._has_free_cell[np.ix_(self._rows[row_starts], self._columns[column_starts])] = (
            np.logical_or.reduceat(pooled, column_starts, axis=1)
        )

    def add_points(self, lonlat: Float64Array) -> None:
        cells = np.column_stack(self._grid.origin.to_offsets(*lonlat.T)) / _COVERAGE_CELL_M
        inside = ((cells >= 0) & (cells < self._grid.shape)).all(axis=1)
        self._has_element[tuple(cells[inside].astype(int).T)] = True

    def add_outlines(self, geometries: Geometries) -> None:
        is_long = shapely.length(geometries) > 4 * _SAMPLE_SPACING_DEGREES
        sampled = shapely.segmentize(geometries[is_long], _SAMPLE_SPACING_DEGREES)
        self.add_points(shapely.get_coordinates(np.concatenate([geometries[~is_long], sampled])))

    def add_interiors(self, areas: Geometries) -> None:
        areas = self._grid.project(areas)
        # Every point of a smaller area is near its outline.
        is_large = shapely.area(areas) > math.pi * (MAPPED_RADIUS_M / 2) ** 2
        self._is_interior |= self._grid.rasterize(areas[is_large])

    def get_unknown_cells(self) -> Mask:
        """Return the free cells of the fine grid that no element added so far makes known."""
        if not (unknown := self._find_unknown()).any():
            return np.zeros(self._free.shape, bool)
        return np.asarray(unknown.take(self._columns, axis=1).take(self._rows, axis=0) & self._free)

    def _find_unknown(self) -> Mask:
        return self._has_free_cell & ~(_dilate(self._has_element, self._radius) | self._is_interior)

    def get_unknown_region(self) -> BoundingBox | None:
        """Return the bbox of every element that could make an unknown cell known, if any is."""
        unknown = self._find_unknown()
        rows, columns = np.flatnonzero(unknown.any(axis=1)), np.flatnonzero(unknown.any(axis=0))
        if not len(rows):
            return None
        margins = np.array([-1, 1]) * (self._radius + 3)
        corners = np.meshgrid(rows[[0, -1]] + margins, columns[[0, -1]] + margins)
        lon, lat = self._grid.origin.to_lonlat(*(cells * _COVERAGE_CELL_M for cells in corners))
        return BoundingBox(*map(float, (lon.min(), lat.min(), lon.max(), lat.max())))


def _dilate(mask: Mask, radius: int) -> Mask:
    """Return the cells within `radius` cells of `mask`. This avoids the slow import of SciPy."""
    dilated, widened, half_width = np.zeros_like(mask), mask.copy(), 0
    for row_shift in range(radius, -1, -1):
        while (half_width + 1) ** 2 + row_shift**2 <= radius**2:
            half_width += 1
            widened[:, half_width:] |= mask[:, :-half_width]
            widened[:, :-half_width] |= mask[:, half_width:]
        row_count = len(mask) - row_shift
        dilated[row_shift:] |= widened[:row_count]
        dilated[:row_count] |= widened[row_shift:]
    return dilated
