"""Routing on a large map by loading only the crop that a route needs.

Only the planner searches. The crop expands on two facts: which free cells are connected, and that
no metre costs less than 1. So any cheaper route than the one found lies inside an ellipse, and
can leave the crop only where the planner's wave reached its edge early enough.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from wavesearch.arrays import Cell, Float64Array, Int64Array
from wavesearch.errors import QueryTooLargeError
from wavesearch.geometry import CellRectangle
from wavesearch.maps.georeference import BoundingBox
from wavesearch.maps.grid_map import CLEARANCE_CELLS, Map, MapTooLargeError, create_outside_error
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.query import (
    IsolatedComponent,
    Query,
    find_isolated_component,
    validate_endpoints,
)
from wavesearch.search.route import Route, create_path_output

type Point = tuple[float, float]  # in a CropSource's units
type Bounds = Float64Array  # (2, 2): the lowest point and the highest
# Yields each query for the planner and is sent its Route, so that many searches can share a batch.
type SearchCoroutine = Generator[Query, Route, Route]

_CACHE_GRID_DEGREES = 0.002  # crops are aligned to it, so that nearby routes share cache entries
_MAX_SHARED_CROP_M2 = 60e6
_EDGE_MARGIN_CELLS = CLEARANCE_CELLS + 2  # a crop's edge alters prices


class CropSource(ABC):
    """A large map from which rectangular crops can be loaded."""

    extent: Bounds
    grid_step: float  # crops are aligned to multiples of it
    initial_slack_m = 400.0  # the first crop allows a cost of 1.5 × the straight distance plus this

    @abstractmethod
    def get_metres_per_unit(self, point: Point) -> Point:
        """Return the scale of each axis near `point`."""

    @abstractmethod
    def load_query(self, bounds: Bounds, start: Point, goal: Point) -> Query:
        """Return the crop that holds `bounds`, with the endpoints as its cells."""

    @abstractmethod
    def to_points(self, crop: Map, cells: Int64Array) -> Float64Array:
        """Return (n, 2) `cells` of the crop that was loaded last, as points."""

    def get_initial_bounds(self, start: Point, goal: Point) -> Bounds:
        """Return the bounds of the first crop, which hold most routes in a town."""
        distance_m = math.hypot(*np.subtract(goal, start) * self.get_metres_per_unit(start))
        return self.get_ellipse_bounds(start, goal, 1.5 * distance_m + self.initial_slack_m)

    def get_ellipse_bounds(self, start: Point, goal: Point, length_m: float) -> Bounds:
        """Return aligned bounds that hold every line of at most `length_m` between the points."""
        scale = np.array(self.get_metres_per_unit(start))
        semi_major_m = 1.02 * length_m / 2 + 4  # for the approximate scale and snapped endpoints
        offsets_m = np.subtract(goal, start) * scale / 2
        half_sizes_m = np.sqrt(np.maximum(semi_major_m**2 - offsets_m[::-1] ** 2, offsets_m**2))
        return self.align_bounds(np.add(start, goal) / 2 + np.outer([-1, 1], half_sizes_m / scale))

    def align_bounds(self, bounds: Bounds) -> Bounds:
        """Return `bounds` rounded outward to the grid, and clipped to the extent."""
        low, high = (bounds / self.grid_step).round(6)
        aligned = (np.array([np.floor(low), np.ceil(high)]) * self.grid_step).round(6)
        return np.asarray(aligned.clip(*self.extent))


class FileCropSource(CropSource):
    """Crops of a map file that covers `extent`. Points are (longitude, latitude)."""

    grid_step = _CACHE_GRID_DEGREES

    def __init__(self, load_crop: Callable[[BoundingBox], Map], extent: BoundingBox) -> None:
        self._load_crop, self._bbox = load_crop, extent
        self.extent = np.reshape(extent, (2, 2))
        # Two slots, so that one route that expands does not evict the crop of the others.
        self._shared_crop: tuple[Bounds, Map] | None = None
        self._latest_crop: tuple[Bounds, Map] | None = None

    def preload(self, pairs: Iterable[tuple[Point, Point]]) -> None:
        """Build one crop for all `pairs` of endpoints, if they are close enough together."""
        initial_bounds = [
            self.get_initial_bounds(*pair) for pair in pairs if _contains(self.extent, pair)
        ]
        if initial_bounds:
            bounds = _compute_bounds(np.concatenate(initial_bounds))
            if math.prod(_to_bbox(bounds).size_m) <= _MAX_SHARED_CROP_M2:
                with suppress(MapTooLargeError):  # with small cells; then each route has its own
                    self._shared_crop = bounds, self._load_crop(_to_bbox(bounds))

    def validate_point(self, lon: float, lat: float) -> None:
        """Raise PointError if the point is outside the file."""
        if not self._bbox.contains(lon, lat):
            raise create_outside_error(lon, lat, self._bbox, self._bbox.contains(lat, lon))

    def get_metres_per_unit(self, point: Point) -> Point:
        return BoundingBox(*point, *point).metres_per_degree

    def load_query(self, bounds: Bounds, start: Point, goal: Point) -> Query:
        crop = self._get_crop(bounds)
        return Query(crop, crop.to_pixel(*start), crop.to_pixel(*goal))

    def to_points(self, crop: Map, cells: Int64Array) -> Float64Array:
        return np.column_stack(crop.to_lonlat(cells[:, 0], cells[:, 1]))

    def _get_crop(self, bounds: Bounds) -> Map:
        for loaded_bounds, crop in filter(None, (self._shared_crop, self._latest_crop)):
            if np.array_equal(loaded_bounds, bounds):
                return crop
            if _contains(loaded_bounds, bounds):
                lons, lats = np.meshgrid(*bounds.T)
                offsets_m = np.stack(crop.require_georeference().to_offsets(lons, lats), axis=-1)
                corners = (offsets_m // crop.cell_m).astype(int)
                return crop.window(*CellRectangle.from_cells(corners).expand(1, crop.shape))
        self._latest_crop = bounds, self._load_crop(_to_bbox(bounds))
        return self._latest_crop[1]


class WindowCropSource(CropSource):
    """Windows of `grid_map`, which is in memory. Points are (row, column).

    `load_window` returns a rectangle as a map, and may raise MapTooLargeError. `rectangle` is the
    one that was loaded last.
    """

    grid_step = CELL_SIZE  # so that coarse cells are the same in every window

    def __init__(self, grid_map: Map, load_window: Callable[[CellRectangle], Map]) -> None:
        self._cell_m, self._load_window = grid_map.cell_m, load_window
        self.extent = np.array([(0, 0), np.subtract(grid_map.shape, 1)], np.float64)
        self.rectangle = CellRectangle(0, 0, 0, 0)

    def get_metres_per_unit(self, point: Point) -> Point:
        return self._cell_m, self._cell_m

    def load_query(self, bounds: Bounds, start: Point, goal: Point) -> Query:
        rectangle = CellRectangle.from_cells(bounds.astype(int))
        crop, self.rectangle = self._load_window(rectangle), rectangle
        return Query(crop, self._to_cell(start), self._to_cell(goal))

    def to_points(self, crop: Map, cells: Int64Array) -> Float64Array:
        return np.add(cells, self.rectangle[:2], dtype=np.float64)

    def _to_cell(self, point: Point) -> Cell:
        return int(point[0]) - self.rectangle.top, int(point[1]) - self.rectangle.left


def search_expanding(
    source: CropSource, start: Point, goal: Point, *, refine: bool
) -> SearchCoroutine:
    """Return the planner's route on a crop of `source`; `route.query` holds that crop.

    With `refine`, the planner searches again on a larger crop if a cheaper route could leave the
    first. Raises MapTooLargeError if connecting the endpoints would exceed the source's limit.
    """
    bounds, route = yield from _search_connected_crop(source, start, goal)
    while refine and route.status == "found":
        margin_m = _EDGE_MARGIN_CELLS * route.query.grid_map.cell_m
        required_bounds = source.get_ellipse_bounds(start, goal, route.cost + 2 * margin_m)
        if _contains(bounds, required_bounds) or _holds_competing_region(source, bounds, route):
            break
        bounds = _compute_bounds(np.concatenate([bounds, required_bounds]))
        try:
            refined_route = yield source.load_query(bounds, start, goal)
        except MapTooLargeError, QueryTooLargeError:
            return _note_suboptimal(route, "a larger crop exceeds the size limit")
        if refined_route.status != "found":
            return _note_suboptimal(route, "the planner failed on a larger crop")
        if refined_route.cost < route.cost:  # a network's second search can be the worse one
            route = refined_route
    return route


def _holds_competing_region(source: CropSource, bounds: Bounds, route: Route) -> bool:
    """Return whether the planner's own wave shows that no cheaper route leaves `bounds`."""
    if (region := route.output.competing_region) is None:
        return False
    rows, columns = (
        (axis.start - _EDGE_MARGIN_CELLS, axis.stop + _EDGE_MARGIN_CELLS) for axis in region
    )
    corners = source.to_points(route.query.grid_map, np.array(list(product(rows, columns))))
    return _contains(bounds, corners.clip(*source.extent))


def search_whole_map(query: Query) -> SearchCoroutine:
    """Return the planner's route for `query`, unless one endpoint is enclosed."""
    query, notes = validate_endpoints(*query)
    if component := find_isolated_component(query):
        return _create_enclosed_route(query, notes, component)
    return replace((yield query), notes=notes)


def _search_connected_crop(
    source: CropSource, start: Point, goal: Point
) -> Generator[Query, Route, tuple[Bounds, Route]]:
    """Expand the crop until it connects the endpoints, or shows that one is enclosed."""
    bounds = source.get_initial_bounds(start, goal)
    scale = np.array(source.get_metres_per_unit(start))
    while True:
        query, notes = validate_endpoints(*source.load_query(bounds, start, goal))
        if (component := find_isolated_component(query)) is None:
            return bounds, replace((yield query), notes=notes)
        component_bounds = _compute_bounds(source.to_points(query.grid_map, component.cells))
        with_border = component_bounds + np.outer([-2, 2], query.grid_map.cell_m / scale)
        if _contains(bounds, with_border.clip(*source.extent)):
            return bounds, _create_enclosed_route(query, notes, component)
        margin_m = (np.ptp(bounds, axis=0) * scale).max() / 2
        bounds = source.align_bounds(bounds + np.outer([-1, 1], margin_m / scale))


def _create_enclosed_route(
    query: Query, notes: tuple[str, ...], component: IsolatedComponent
) -> Route:
    name, area_m2 = component.endpoint, len(component.cells) * query.grid_map.cell_m**2
    reason = (
        f"The {name} is in a closed courtyard or another enclosed area of {area_m2:,.0f} m², "
        "which is not connected to the other endpoint. "
        f"This is an input check: the planner did not run. Move the {name} to a street."
    )
    empty_path = np.empty((0, 2), np.int64)
    output = create_path_output(empty_path, query.grid_map.shape)
    return Route("no_route", reason, empty_path, output, query, notes)


def _note_suboptimal(route: Route, cause: str) -> Route:
    return replace(route, notes=(*route.notes, f"A cheaper route may leave the crop: {cause}."))


def _compute_bounds(points: Float64Array) -> Bounds:
    return np.array([points.min(axis=0), points.max(axis=0)])


def _contains(bounds: Bounds, points: Float64Array | tuple[Point, ...]) -> bool:
    return bool(((bounds[0] <= points) & (points <= bounds[1])).all())


def _to_bbox(bounds: Bounds) -> BoundingBox:
    return BoundingBox(*bounds.ravel().tolist())
