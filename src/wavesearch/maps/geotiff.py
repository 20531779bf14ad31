"""GeoTIFF input, as a mask or a layer, and output of a map's planes.

Values are resampled by nearest neighbour. That alone would open thin and diagonal walls, so an
obstacle mask also blocks a cell if an obstacle pixel lies inside it, or between its centre and
that of a free neighbour. Every path on the map is then a path on the source's free pixels.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
from numpy.typing import NDArray
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from wavesearch.arrays import Float32Array, Float64Array, Mask, Region, UInt8Array
from wavesearch.errors import MapError
from wavesearch.files import write_bytes
from wavesearch.geometry import CellRectangle
from wavesearch.maps.georeference import BoundingBox, convert_bounds_to_bbox, resolve_crs
from wavesearch.maps.grid import RasterGrid
from wavesearch.maps.grid_map import Map
from wavesearch.maps.load import MapOptions
from wavesearch.maps.metadata import CLASS_NAMES

# The reprojection is exact at a tile's corners and bilinear between them.
_MAX_TILE_CELLS, _MAX_TILE_M, _MAX_TILE_PIXELS = 256, 2000, 4096
_TOLERANCE_PIXELS = 1e-6  # so that rounding errors do not decide a point on a pixel's border
_FINE_PIXEL_RATIO = 0.9  # of pixel size to cell size; below it, a cell contains several pixels
# Stored values that mean no data even where a file does not declare them.
_NO_DATA_VALUES = (-999, -9999, -32767, -32768, -99999, float(np.finfo(np.float32).min))
_MAX_NO_DATA_HEIGHT = -99  # in a mask; a height model's noise is far above this

type _PixelIndices = NDArray[np.int32]  # (2, ...): rows and columns of source pixels


@dataclass(frozen=True)
class _Tile:
    """A square of grid cells with the source pixels under it."""

    grid_region: Region  # the part of the grid that the tile covers
    tile_region: Region  # the same cells in the tile
    pixels: Float32Array  # NaN where the source has no data, and outside it
    centres: Float64Array  # (2, size, size): each cell's centre, as a position in `pixels`
    cell_radius: Float64Array  # (2, 1, 1): half the extent of a cell in pixels, on each axis

    @cached_property
    def centre_pixels(self) -> _PixelIndices:
        """The pixel under each cell's centre."""
        return self._locate_pixels(self.centres)

    def sample_centres[T: np.generic](self, plane: NDArray[T]) -> NDArray[T]:
        """Return the value under each cell's centre of a `plane` with the shape of `pixels`."""
        rows, columns = self.centre_pixels
        return np.asarray(plane.take(rows * plane.shape[1] + columns))

    def find_covered_cells(self, *, partly: bool) -> Mask:
        """Return the cells with data at their centre or, if `partly`, anywhere in them."""
        has_data = ~np.isnan(self.pixels)
        if has_data.all():
            return np.ones(self.centres.shape[1:], bool)
        if partly:
            radius = self.cell_radius - 2 * _TOLERANCE_PIXELS
            return self._search_around_centres(_RectangleIndex(has_data), radius)
        return self.sample_centres(has_data)

    def find_blocked_cells(self, obstacles: Mask) -> Mask:
        """Return the cells that the `obstacles` among the pixels block."""
        index = _RectangleIndex(obstacles)
        # Within this radius lie the pixel under the centre, and those centred inside the cell.
        radius = np.maximum(self.cell_radius - 0.5, 0)
        if radius.max() > _TOLERANCE_PIXELS:
            blocked = self._search_around_centres(index, radius)
        else:
            blocked = self.sample_centres(obstacles)
        free = ~blocked
        for cells, neighbours in (np.s_[:-1, :], np.s_[1:, :]), (np.s_[:, :-1], np.s_[:, 1:]):
            start, end = self.centre_pixels[:, *cells], self.centre_pixels[:, *neighbours]
            skips_pixels = np.add(*np.abs(end - start)) > 1
            moves = np.nonzero(free[cells] & free[neighbours] & skips_pixels)
            start, end = start[:, *moves], end[:, *moves]
            blocked[moves] |= index.contains_any(np.minimum(start, end), np.maximum(start, end))
        return blocked

    def _locate_pixels(self, positions: Float64Array) -> _PixelIndices:
        indices = positions.astype(np.int32)
        for axis_indices, size in zip(indices, self.pixels.shape, strict=True):
            axis_indices.clip(0, size - 1, out=axis_indices)
        return indices

    def _search_around_centres(self, index: _RectangleIndex, radius: Float64Array) -> Mask:
        first, last = map(self._locate_pixels, (self.centres - radius, self.centres + radius))
        return index.contains_any(first, last)


class _RectangleIndex:
    """A summed-area table, which tests rectangles of a mask in constant time."""

    def __init__(self, mask: Mask) -> None:
        self._sums = np.pad(mask, ((1, 0), (1, 0))).astype(np.int32)
        self._sums.cumsum(axis=0, out=self._sums).cumsum(axis=1, out=self._sums)

    def contains_any(self, first: _PixelIndices, last: _PixelIndices) -> Mask:
        """Return whether each rectangle from `first` to `last`, inclusive, has a true pixel."""
        take, stride = self._sums.take, self._sums.shape[1]
        top, left, bottom, right = first[0] * stride, first[1], (last[0] + 1) * stride, last[1] + 1
        return np.asarray(
            take(bottom + right) - take(top + right) > take(bottom + left) - take(top + left)
        )


class GeoTiffFile:
    """An open GeoTIFF, whose bands can be resampled onto a map's grid."""

    def __init__(self, path: Path, dataset: Any, crs: str | None) -> None:
        self.path, self.dataset = path, dataset
        self.crs = resolve_crs(path, dataset.crs, crs)
        if dataset.transform.is_identity or dataset.transform.is_degenerate:
            raise MapError(
                f"{path.name} has no geotransform. Export it as a GeoTIFF, or save it as a PNG "
                "mask."
            )
        left, bottom, right, top = dataset.bounds
        bounds = min(left, right), min(bottom, top), max(left, right), max(bottom, top)
        self.extent = convert_bounds_to_bbox(path, self.crs, bounds)
        self._pixel_m = self.extent.size_m[1] / dataset.height

    def resample_values(self, grid: RasterGrid, band: int) -> Float32Array:
        """Return `band` at the centre of each cell of `grid`, with NaN where it has no data."""
        values = np.full(grid.shape, np.nan, np.float32)
        for tile in self._iterate_tiles(grid, band, is_mask=False):
            values[tile.grid_region] = tile.sample_centres(tile.pixels)[tile.tile_region]
        return values

    def resample_obstacles(
        self, grid: RasterGrid, band: int, is_obstacle: Callable[[Float32Array], Mask]
    ) -> tuple[Mask, Mask]:
        """Return (blocked, covered) on `grid`, without opening any wall of `band`.

        `is_obstacle` classifies pixel values, which are NaN where the band has no data.
        """
        blocked, covered = np.zeros(grid.shape, bool), np.zeros(grid.shape, bool)
        is_fine = self._pixel_m < _FINE_PIXEL_RATIO * grid.cell_m
        for tile in self._iterate_tiles(grid, band, is_mask=True):
            tile_blocked = tile.find_blocked_cells(is_obstacle(tile.pixels))
            blocked[tile.grid_region] |= tile_blocked[tile.tile_region]
            covered[tile.grid_region] |= tile.find_covered_cells(partly=is_fine)[tile.tile_region]
        return blocked, covered

    def _iterate_tiles(self, grid: RasterGrid, band: int, *, is_mask: bool) -> Iterator[_Tile]:
        """Tiles share their border cells and are aligned to the UTM zone, not to the grid.

        So each pair of neighbouring cells is in one tile, and a crop equals the whole map.
        """
        if not 1 <= band <= self.dataset.count:
            raise MapError(f"{self.path.name} has no band {band}. Give 1 to {self.dataset.count}.")
        tile_m = min(_MAX_TILE_M, _MAX_TILE_PIXELS * self._pixel_m)
        step = int(np.clip(tile_m / grid.cell_m, 1, _MAX_TILE_CELLS))
        origin, (height, width) = grid.origin, grid.shape
        to_source = pyproj.Transformer.from_crs(origin.epsg, self.crs, always_xy=True)
        weights = np.linspace((1, 0), (0, 1), step + 1)  # of the two corners along one axis
        first_top = -1 - (round(-origin.north / grid.cell_m) - 1) % step
        first_left = -1 - (round(origin.west / grid.cell_m) - 1) % step
        for top, left in product(range(first_top, height, step), range(first_left, width, step)):
            rows, columns = np.mgrid[top : top + step + 1 : step, left : left + step + 1 : step]
            x, y = to_source.transform(*(grid.transform @ (columns + 0.5, rows + 0.5)))
            if not np.isfinite([x, y]).all():  # outside the domain of the source's CRS
                continue
            corners = np.array(~self.dataset.transform @ (x, y))[::-1] + _TOLERANCE_PIXELS
            edges = corners[:, (1, 0), (0, 1)] - corners[:, 0, :1]
            cell_radius = np.abs(edges).sum(axis=1) / step / 2
            first_pixel = np.floor(corners.min(axis=(1, 2)) - cell_radius).astype(int)
            last_pixel = np.floor(corners.max(axis=(1, 2)) + cell_radius).astype(int)
            # One row or column of padding stands for everything outside the source.
            first_pixel, last_pixel = np.clip([first_pixel, last_pixel], -1, self.dataset.shape)
            grid_top, grid_left = max(top, 0), max(left, 0)
            bottom, right = min(top + step + 1, height), min(left + step + 1, width)
            yield _Tile(
                np.s_[grid_top:bottom, grid_left:right],
                np.s_[grid_top - top : bottom - top, grid_left - left : right - left],
                self._read_pixels(band, first_pixel, last_pixel + 1, is_mask=is_mask),
                weights @ corners @ weights.T - first_pixel[:, None, None],
                cell_radius[:, None, None],
            )

    def _read_pixels(
        self, band: int, start: NDArray[Any], stop: NDArray[Any], *, is_mask: bool
    ) -> Float32Array:
        """Return the pixels from `start` to `stop`, scaled and offset, with NaN for no data."""
        pixels = np.full(stop - start, np.nan, np.float32)
        inner_start, inner_stop = np.maximum(start, 0), np.minimum(stop, self.dataset.shape)
        if (inner_start < inner_stop).all():
            scale, offset = self.dataset.scales[band - 1], self.dataset.offsets[band - 1]
            # Tools that rasterize a mask often declare its zeros, the free pixels, as no data.
            zero_is_free = is_mask and self.dataset.nodata == 0 and offset == 0
            window = Window.from_slices(
                *zip(inner_start.tolist(), inner_stop.tolist(), strict=True)
            )
            stored = self.dataset.read(band, window=window, masked=not zero_is_free)
            region = CellRectangle(*(inner_start - start), *stored.shape).region
            values = np.ma.filled(stored.astype(float), np.nan)
            values[np.isin(values, _NO_DATA_VALUES)] = np.nan
            values = values * scale + offset
            if is_mask:
                values[values <= _MAX_NO_DATA_HEIGHT] = np.nan
            pixels[region] = values
        return pixels


@contextmanager
def open_geotiff(path: Path, crs: str | None) -> Iterator[GeoTiffFile]:
    """Yield the open file at `path`. `crs` overrides its coordinate system."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(path.absolute(), driver="GTiff") as dataset,
        ):
            yield GeoTiffFile(path, dataset, crs)
    except RasterioError as error:
        raise MapError(
            f"Cannot read {path.name} as a GeoTIFF ({error}). It may be truncated: export it again."
        ) from error


def get_extent(path: Path, options: MapOptions) -> BoundingBox:
    """Return the bounding box of the GeoTIFF at `path`."""
    with open_geotiff(path, options.crs) as file:
        return file.extent


def build_map(path: Path, options: MapOptions) -> Map:
    """Return the map of a GeoTIFF, blocked where band 1 is above 0 or has no data.

    Bands that are named as `write_geotiff` names them become the price and class planes.
    """
    with open_geotiff(path, options.crs) as file:
        if ColorInterp.red in file.dataset.colorinterp:
            raise MapError(
                f"{path.name} is a colour image. Export one band, with 0 for free pixels."
            )
        bbox = options.resolve_bbox(file.extent)
        grid = RasterGrid.from_bbox(bbox, options.cell_m)
        blocked, covered = file.resample_obstacles(grid, 1, lambda values: ~(values <= 0))
        named_bands = {
            name: file.resample_values(grid, band)
            for band, name in enumerate(file.dataset.descriptions, 1)
            if name == "price" or name in CLASS_NAMES
        }
        attribution = file.dataset.tags().get("TIFFTAG_COPYRIGHT", "")
    covered &= grid.rasterize_bbox(bbox)
    blocked |= ~covered
    if blocked.all():
        raise MapError(f"{path.name} has no free cells here. Free pixels must be 0 in band 1.")
    grid_map = Map.from_mask(
        blocked,
        cell_m=grid.cell_m,
        clearance_price=options.clearance_price,
        price=named_bands.pop("price", None),
    )
    grid_map = replace(
        grid_map,
        covered=covered,
        classes={name: _to_class_plane(values, name, path) for name, values in named_bands.items()},
        credit=attribution,
        georeference=grid.origin,
    )
    # The box in degrees is rotated against the raster, which leaves a border without data.
    return grid_map if options.bbox else grid_map.window(*CellRectangle.from_mask(covered))


def _to_class_plane(values: Float32Array, name: str, path: Path) -> UInt8Array:
    values, max_class = np.nan_to_num(values), len(CLASS_NAMES[name]) - 1
    if values.min() < 0 or values.max() > max_class:
        raise MapError(
            f"The band {name!r} of {path.name} must contain classes from 0 to {max_class}. "
            "Rename it, and add it to a district as a layer with breaks."
        )
    return values.astype(np.uint8)


def write_geotiff(ground: Map, path: str | Path) -> None:
    """Write the map `ground` to `path`, with one named float32 band for each plane.

    The bands are blocked, price and the class planes. Unknown cells are written as no data.
    """
    grid = RasterGrid.from_map(ground)
    planes: dict[str, Any] = {"blocked": ground.blocked, "price": ground.price, **ground.classes}
    # GDAL only logs a failed write, as on a full disk. So it encodes in memory, and Python writes.
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            height=grid.shape[0],
            width=grid.shape[1],
            count=len(planes),
            dtype="float32",
            nodata=np.nan,
            crs=f"EPSG:{grid.origin.epsg}",
            transform=grid.transform,
            compress="deflate",
            tiled=True,
            interleave="band",
            bigtiff="if_safer",
        ) as dataset:
            dataset.update_tags(TIFFTAG_COPYRIGHT=ground.credit)
            for band, (name, plane) in enumerate(planes.items(), 1):
                values = plane.astype(np.float32)
                if ground.covered is not None:
                    values[~ground.covered] = np.nan
                dataset.write(values, band)
                dataset.set_band_description(band, name)
        write_bytes(Path(path), memory.read())
