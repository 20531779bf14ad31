"""RasterGrid: the cells that a map's planes share, and the rasterization of geometries on them."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from rasterio.features import rasterize
from rasterio.transform import Affine

from wavesearch.arrays import Float32Array, Float64Array, Mask, UInt8Array
from wavesearch.maps.features import Geometries, repair_geometries, to_geometry_array
from wavesearch.maps.georeference import BoundingBox, Georeference, get_utm_epsg
from wavesearch.maps.grid_map import Map, validate_map_size

_LONG_PERIMETER_CELLS = 400  # a polygon with a longer perimeter is searched for thin parts
_OUTLINE_STEP_DEGREES = 0.002


@dataclass(frozen=True)
class RasterGrid:
    """`shape` square cells of `cell_m` metres, south and east of `origin`."""

    origin: Georeference
    shape: tuple[int, int]
    cell_m: float

    @classmethod
    def from_bbox(cls, bbox: BoundingBox, cell_m: float) -> Self:
        """Return the smallest grid that contains `bbox`, in the UTM zone of its centre.

        The origin is a multiple of `cell_m`, so all crops of a source within one zone align.
        """
        # An approximate check comes first, since a box that spans many zones cannot be projected.
        validate_map_size(*(int(size_m / cell_m) for size_m in bbox.size_m[::-1]))
        zone_origin = Georeference(get_utm_epsg(*bbox.centre), 0.0, 0.0)
        offsets_m = zone_origin.to_offsets(*_sample_outline(bbox).T)
        rows, columns = (metres / cell_m for metres in offsets_m)
        top, left = math.floor(rows.min()), math.floor(columns.min())
        shape = math.ceil(rows.max()) - top, math.ceil(columns.max()) - left
        validate_map_size(*shape)
        return cls(zone_origin.translate(top * cell_m, left * cell_m), shape, cell_m)

    @classmethod
    def from_map(cls, grid_map: Map) -> Self:
        """Return the grid of a georeferenced map."""
        return cls(grid_map.require_georeference(), grid_map.shape, grid_map.cell_m)

    @property
    def transform(self) -> Affine:
        """The affine transform from (column, row) to UTM (x, y)."""
        return Affine(self.cell_m, 0, self.origin.west, 0, -self.cell_m, self.origin.north)

    def project(self, geometries: Geometries) -> Geometries:
        """Return `geometries`, given in degrees, in the metres of this grid's UTM zone."""

        def convert_to_metres(lonlat: Float64Array) -> Float64Array:
            south, east = Georeference(self.origin.epsg, 0.0, 0.0).to_offsets(*lonlat.T)
            return np.column_stack([east, -south])

        return to_geometry_array(shapely.transform(geometries, convert_to_metres))

    def rasterize_bbox(self, *bboxes: BoundingBox) -> Mask:
        """Return the cells whose centres lie in any of the `bboxes`."""
        polygons = to_geometry_array(shapely.Polygon(_sample_outline(bbox)) for bbox in bboxes)
        return self.rasterize(self.project(polygons))

    def rasterize(self, geometries: Geometries, widths_m: Float64Array | float = 0.0) -> Mask:
        """Return the cells of projected `geometries`, each buffered to its width in metres.

        A polygon takes the cells whose centres it contains. A line, and any part of a polygon
        that is thinner than a cell, takes every cell that it touches.
        """
        plane = np.zeros(self.shape, np.uint8)
        self._rasterize_into(plane, geometries, np.ones(len(geometries)), widths_m)
        return plane.view(bool)

    def rasterize_values(
        self, geometries: Geometries, values: Float64Array, width_m: float
    ) -> Float32Array:
        """Return a plane with each geometry's value, and NaN elsewhere.

        Lines and points are `width_m` metres wide. Where polygons overlap, the higher value wins.
        """
        plane = np.full(self.shape, np.nan, np.float32)
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        widths_m = np.where(shapely.get_dimensions(geometries[order]) < 2, width_m, 0.0)
        self._rasterize_into(plane, geometries[order], values[order], widths_m)
        return plane

    def _rasterize_into(
        self,
        plane: UInt8Array | Float32Array,
        geometries: Geometries,
        values: Float64Array,
        widths_m: Float64Array | float,
    ) -> None:
        widths_m = np.broadcast_to(widths_m, len(geometries))
        geometries, has_width = geometries.copy(), widths_m > 0
        geometries[has_width] = shapely.buffer(
            geometries[has_width], widths_m[has_width] / 2, quad_segs=4
        )
        is_polygon = shapely.get_dimensions(geometries) == 2
        polygons = np.where(is_polygon, geometries, np.array(None))
        thin_geometries = np.where(is_polygon, np.array(None), geometries)
        may_be_thin = is_polygon & (widths_m < self.cell_m) & self._may_be_thin(geometries)
        thin_geometries[may_be_thin] = self._extract_thin_parts(geometries[may_be_thin])
        for selected, all_touched in (polygons, False), (thin_geometries, True):
            parts, indices = shapely.get_parts(selected, return_index=True)
            if (nonempty := ~shapely.is_empty(parts)).any():
                # GEOS writes GeoJSON several times faster than `__geo_interface__` does.
                mappings = map(json.loads, shapely.to_geojson(parts[nonempty]))
                shapes = zip(mappings, values[indices[nonempty]].tolist(), strict=True)
                rasterize(shapes, out=plane, transform=self.transform, all_touched=all_touched)

    def _may_be_thin(self, polygons: Geometries) -> Mask:
        perimeter_cells = shapely.length(polygons) / self.cell_m
        is_narrow = 2 * shapely.area(polygons) / self.cell_m**2 < perimeter_cells
        return np.asarray(is_narrow | (perimeter_cells > _LONG_PERIMETER_CELLS))

    def _extract_thin_parts(self, polygons: Geometries) -> Geometries:
        """Return what a morphological opening by one cell removes."""
        eroded = shapely.buffer(polygons, -0.5 * self.cell_m, join_style="mitre")
        opened = shapely.buffer(eroded, 0.6 * self.cell_m, join_style="mitre")
        return to_geometry_array(
            shapely.difference(repair_geometries(polygons), repair_geometries(opened))
        )


def _sample_outline(bbox: BoundingBox) -> Float64Array:
    """Return points along the box's edges, which are curves in UTM."""
    outline = shapely.segmentize(shapely.box(*bbox), _OUTLINE_STEP_DEGREES)
    return np.asarray(shapely.get_coordinates(outline))
