"""Map, the aligned raster planes that every planner reads, and the clearance price."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesearch.arrays import Cell, Float32Array, Float64Array, Mask, UInt8Array
from wavesearch.errors import MapError, PointError
from wavesearch.geometry import LocatedCell
from wavesearch.maps.georeference import BoundingBox, Georeference
from wavesearch.maps.metadata import BuildReport

MAX_CELLS = 200_000_000  # 14 km × 14 km at 1 m
MIN_PRICE, MAX_PRICE = 1.0, 5.0
CLEARANCE_PRICE = 4.0  # the published extra price next to an obstacle
CLEARANCE_CELLS = 8  # at this distance from the nearest obstacle, the price reaches MIN_PRICE
_CHUNK_ROWS = 128  # prices are computed in chunks that fit the CPU cache


class MapTooLargeError(MapError):
    """The map would have more than MAX_CELLS cells."""


@dataclass(frozen=True, eq=False, repr=False)
class Map:
    """Planes of one shape, indexed [row, column], C-contiguous, with row 0 at the north."""

    blocked: Mask
    price: Float32Array  # the cost of one metre in each cell
    cell_m: float = 1.0
    covered: Mask | None = None  # False where the source has no data; those cells are blocked
    classes: Mapping[str, UInt8Array] = field(default_factory=dict)
    credit: str = ""  # the attribution that the licence of the data requires
    georeference: Georeference | None = None
    report: BuildReport = field(default_factory=BuildReport)
    obstacle_types: UInt8Array | None = None  # each cell's ObstacleType; NONE where it is unknown
    # The exact lines of linear obstacles, as (n, 4) rows of (row, column, row, column). These
    # coordinates are continuous: cell (r, c) spans [r, r + 1) × [c, c + 1).
    barrier_segments: Float64Array | None = None
    connectivity: int = 8  # the moves from a cell: 4 straight ones, or 8 with the diagonals

    def __post_init__(self) -> None:
        if not isinstance(self.connectivity, Real) or self.connectivity not in (4, 8):
            raise MapError(
                f"connectivity is {self.connectivity!r}. Give 8, or 4 for no diagonal moves."
            )
        object.__setattr__(self, "connectivity", int(self.connectivity))
        # One array type per plane, so that each numba kernel is compiled once.
        object.__setattr__(self, "blocked", np.require(self.blocked, np.bool_, ["C", "W", "E"]))
        object.__setattr__(self, "price", np.require(self.price, np.float32, ["C", "W", "E"]))
        planes = {"price": self.price, "covered": self.covered, "obstacle": self.obstacle_types}
        for name, plane in {**planes, **self.classes}.items():
            if plane is not None:
                _validate_plane_shape(name, plane, self.blocked)

    @classmethod
    def from_mask(
        cls,
        blocked: ArrayLike,
        *,
        cell_m: float = 1.0,
        clearance_price: float = CLEARANCE_PRICE,
        price: ArrayLike | None = None,
        connectivity: int = 8,
    ) -> Map:
        """Return the map of a 2-D array `blocked`, in which True marks an obstacle.

        `cell_m` is the cell size in metres, and `clearance_price` the extra price next to an
        obstacle, from 0 to 4. `price` is the final price of each cell, from 1 to 5, and replaces
        the clearance price. `connectivity=4` allows no diagonal move. The masked cells of a NumPy
        masked array are unknown, so blocked.
        """
        validate_scale(cell_m, clearance_price)
        values = _to_plane(blocked, "mask")
        prices = None if price is None else _to_plane(price, "price")
        if prices is not None:
            _validate_plane_shape("price", prices, values)
        unknown = np.ma.getmask(blocked) | np.ma.getmask(False if price is None else price)
        covered = np.ascontiguousarray(~unknown) if unknown.any() else None
        mask = _to_obstacle_mask(values, covered)
        if prices is None:
            prices = compute_clearance_prices(mask, clearance_price)
        else:
            prices = _to_price_plane(prices, mask)
        return cls(mask, prices, float(cell_m), covered, connectivity=connectivity)

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) in cells."""
        return self.blocked.shape[0], self.blocked.shape[1]

    @cached_property
    def free_cell_count(self) -> int:
        """The number of cells that are not blocked."""
        return self.blocked.size - int(np.count_nonzero(self.blocked))

    def window(self, top: int, left: int, height: int, width: int) -> Map:
        """Return a copy of `height` × `width` cells from (`top`, `left`), with the same prices."""
        if not (0 <= top < self.shape[0] and 0 <= left < self.shape[1] and min(height, width) > 0):
            raise MapError(
                f"A window of {height} × {width} cells at ({top}, {left}) contains no cell of a "
                f"map of {self.shape[0]} × {self.shape[1]}. Start it inside the map."
            )
        region = np.s_[top : top + height, left : left + width]
        origin, types, segments = self.georeference, self.obstacle_types, self.barrier_segments
        if segments is not None:
            segments = crop_segments(segments, top, left, height, width)
        return replace(
            self,
            blocked=self.blocked[region].copy(),
            price=self.price[region].copy(),
            covered=None if self.covered is None else self.covered[region].copy(),
            obstacle_types=None if types is None else types[region].copy(),
            barrier_segments=segments,
            classes={name: plane[region].copy() for name, plane in self.classes.items()},
            georeference=origin
            and origin.translate(int(top) * self.cell_m, int(left) * self.cell_m),
        )

    @property
    def bbox(self) -> BoundingBox:
        """The smallest box in degrees that contains the map's four corners."""
        height, width = self.shape
        lon, lat = self.to_lonlat(
            np.array([0, 0, height, height]) - 0.5, np.array([0, width, 0, width]) - 0.5
        )
        return BoundingBox(*map(float, (lon.min(), lat.min(), lon.max(), lat.max())))

    def to_pixel(self, lon: float, lat: float) -> Cell:
        """Return the (row, column) of the cell that contains a point in degrees.

        The tuple also keeps the exact position, so that snapping never crosses a barrier.
        """
        if (cell := self._find_cell(lon, lat)) is None:
            raise create_outside_error(lon, lat, self.bbox, self._find_cell(lat, lon) is not None)
        return cell

    @overload
    def to_lonlat(self, row: float, column: float) -> tuple[float, float]: ...
    @overload
    def to_lonlat(
        self, row: NDArray[Any], column: NDArray[Any]
    ) -> tuple[Float64Array, Float64Array]: ...
    def to_lonlat(self, row: Any, column: Any) -> tuple[Any, Any]:
        """Return the (longitude, latitude) of a cell's centre, or arrays for arrays of cells."""
        south_m, east_m = ((np.asarray(index) + 0.5) * self.cell_m for index in (row, column))
        return self.require_georeference().to_lonlat(south_m, east_m)

    def require_georeference(self) -> Georeference:
        """Return the georeference, or raise MapError if the map has none."""
        if self.georeference is None:
            raise MapError(
                "This map has no georeference, so its cells have no longitude or latitude. "
                "Work in rows and columns, or load a file that has a coordinate system."
            )
        return self.georeference

    def _find_cell(self, lon: float, lat: float) -> Cell | None:
        offsets_m = self.require_georeference().to_offsets(lon, lat)
        row, column = (metres / self.cell_m for metres in offsets_m)
        is_inside = 0 <= row < self.shape[0] and 0 <= column < self.shape[1]
        return LocatedCell((float(row), float(column))) if is_inside else None

    def __repr__(self) -> str:
        height, width = self.shape
        crs = f", EPSG:{self.georeference.epsg}" if self.georeference else ""
        free = f"{self.free_cell_count / self.blocked.size:.0%} free"
        moves = ", 4-connected" if self.connectivity == 4 else ""
        return f"Map({height} × {width} at {self.cell_m:g} m, {free}{moves}{crs})"

    def _repr_png_(self) -> bytes:
        from wavesearch import panels  # only notebooks need Pillow here

        image = panels.render_panel(
            self.blocked.view(np.uint8),
            format_extent(self),
            panels.MAP_LEGEND,
            covered=self.covered,
            attribution=self.credit,
        )
        return panels.encode_png(image)


def format_extent(grid_map: Map) -> str:
    """Return the width and the height of `grid_map` in metres, as an image's title."""
    height_m, width_m = (size * grid_map.cell_m for size in grid_map.shape)
    return f"{width_m:,.0f} m by {height_m:,.0f} m"


def compute_clearance_prices(blocked: Mask, clearance_price: float) -> Float32Array:
    """Return each cell's price, 1 + k(1 − min(c, 8)/8)².

    k is `clearance_price`, and c the Euclidean distance in cells to the nearest `blocked` cell.
    """
    clearances = np.sqrt(np.arange(CLEARANCE_CELLS**2 + 1))
    lookup = (1 + clearance_price * (1 - clearances / CLEARANCE_CELLS) ** 2).astype(np.float32)
    price = np.empty(blocked.shape, np.float32)
    for top in range(0, len(blocked), _CHUNK_ROWS):
        margin = min(top, CLEARANCE_CELLS)
        chunk = blocked[top - margin : top + _CHUNK_ROWS + CLEARANCE_CELLS]
        squared = _compute_squared_clearance(chunk)
        price[top : top + _CHUNK_ROWS] = lookup.take(squared[margin : margin + _CHUNK_ROWS])
    return price


def _compute_squared_clearance(blocked: Mask) -> UInt8Array:
    """A separable distance transform. The cap makes it a few shifts of a byte plane per axis."""
    squared = ~blocked * np.uint8(CLEARANCE_CELLS**2)
    for _axis in range(2):
        minimum = squared.copy(order="K")
        for shift in range(1, CLEARANCE_CELLS):
            candidate = squared + np.uint8(shift**2)
            np.minimum(minimum[shift:], candidate[:-shift], out=minimum[shift:])
            np.minimum(minimum[:-shift], candidate[shift:], out=minimum[:-shift])
        squared = minimum.T
    return squared


def crop_segments(
    segments: Float64Array, top: int, left: int, height: int, width: int
) -> Float64Array:
    """Return the `segments` whose bounds meet a window, relative to its top-left corner."""
    shifted = segments - (top, left, top, left)
    first, last = shifted[:, :2], shifted[:, 2:]
    meets = (np.maximum(first, last) >= 0) & (np.minimum(first, last) <= (height, width))
    return np.asarray(shifted[meets.all(axis=1)])


def create_outside_error(
    lon: float, lat: float, bbox: BoundingBox, fits_swapped: bool
) -> PointError:
    """Return the error for a point outside `bbox`; `fits_swapped` says that (lat, lon) fits."""
    point = f"The point at latitude {lat:.8g}, longitude {lon:.8g}"
    if fits_swapped:
        return PointError(
            f"{point} is outside the map, but fits it with the two swapped. Swap them: commands "
            "take LAT,LON, and to_pixel takes (lon, lat)."
        )
    hint = " No latitude is beyond ±90: are the two swapped, or in metres?" if abs(lat) > 90 else ""
    return PointError(
        f"{point} is outside the map. Give a latitude from {bbox.south:.5f} to {bbox.north:.5f} "
        f"and a longitude from {bbox.west:.5f} to {bbox.east:.5f}.{hint}"
    )


def validate_scale(cell_m: float, clearance_price: float) -> None:
    """Raise MapError unless `cell_m` and `clearance_price` are numbers within their ranges."""
    if not (isinstance(cell_m, Real) and 1e-6 <= cell_m <= 1e6):
        raise MapError(f"cell_m is {cell_m!r}. Give the cell size in metres, from 1e-6 to 1e6.")
    maximum = MAX_PRICE - MIN_PRICE
    if not (isinstance(clearance_price, Real) and 0 <= clearance_price <= maximum):
        raise MapError(
            f"clearance_price is {clearance_price!r}. Give a number from 0 to {maximum:g}."
        )


def validate_map_size(height: int, width: int) -> None:
    """Raise MapTooLargeError if `height` × `width` exceeds MAX_CELLS. Call it before allocating."""
    if height * width > MAX_CELLS:
        raise MapTooLargeError(
            f"The map would have {height:,} × {width:,} cells, above the size limit of "
            f"{MAX_CELLS:,}. Give a smaller bbox (west, south, east, north), or crop a mask."
        )


def _validate_plane_shape(name: str, plane: NDArray[Any], mask: NDArray[Any]) -> None:
    if plane.shape != mask.shape:
        raise MapError(
            f"The {name} plane has the shape {plane.shape}, but the mask has {mask.shape}. "
            "Give one value for each cell."
        )


def _to_plane(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        plane = np.asarray(values)
    except ValueError as error:
        raise MapError(f"The rows of the {name} differ in length. Give a rectangle.") from error
    if plane.ndim != 2 or not plane.size:
        raise MapError(
            f"The {name} has the shape {plane.shape}. Give a 2-D array [row, column] with at "
            "least one cell."
        )
    if plane.dtype.kind not in "biuf":
        raise MapError(f"The {name} has the dtype {plane.dtype}. Give numbers.")
    validate_map_size(*plane.shape)
    return plane


def _to_obstacle_mask(values: NDArray[Any], covered: Mask | None) -> Mask:
    if covered is not None:
        values = np.where(covered, values, values.dtype.type(0))
    mask = values.astype(bool, order="C")
    if values.dtype != bool and mask.any():
        nonzero = values[mask]
        if np.isnan(nonzero).any():
            raise MapError("The mask has NaN. Set those cells to True (blocked) or False (free).")
        if nonzero.min() != nonzero.max():
            raise MapError(
                f"The mask has values from {values.min():g} to {values.max():g}, so it is unclear "
                "which block. Give True for blocked and False for free, such as `values > 0.5`."
            )
    if covered is not None:
        mask |= ~covered
    if mask.all():
        raise MapError("The map has no free cells. True (not 0) means blocked: is it inverted?")
    return mask


def _to_price_plane(values: NDArray[Any], blocked: Mask) -> Float32Array:
    price = values.astype(np.float32, order="C")
    out_of_range = ~((price >= MIN_PRICE) & (price <= MAX_PRICE))
    if (invalid := out_of_range & ~blocked).any():
        row, column = np.argwhere(invalid)[0]
        raise MapError(
            f"The price at ({row}, {column}) is {price[row, column]:g}. "
            f"Scale the prices of free cells to lie from {MIN_PRICE:g} to {MAX_PRICE:g}."
        )
    price[out_of_range] = MAX_PRICE  # cost maps often mark obstacles with 0, inf or NaN
    return price
