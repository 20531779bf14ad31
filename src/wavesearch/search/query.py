"""A query for a planner, and the validation of its endpoints."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Cell, Float64Array, Int64Array, Mask, UInt8Array, allocate_lazy_zeros
from wavesearch.errors import MapError, PointError
from wavesearch.geometry import CellRectangle, LocatedCell
from wavesearch.jit import compile_kernel
from wavesearch.maps.grid_map import Map
from wavesearch.maps.metadata import ObstacleType

MAX_SNAP_DISTANCE_M = 3.0

_OBSTACLE_PHRASES = {
    ObstacleType.NONE: "inside a building or another obstacle",
    ObstacleType.BUILDING: "inside a building",
    ObstacleType.WATER: "in water",
    ObstacleType.BARRIER: "on a wall or a fence",
    ObstacleType.RAILWAY: "on a railway",
    ObstacleType.MOTORWAY: "on a motorway",
    ObstacleType.CLIFF: "on a cliff",
}
_NEIGHBOUR_STEPS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Query(NamedTuple):
    grid_map: Map
    start: Cell
    goal: Cell

    def create_endpoint_planes(self) -> Mask:
        """Return two planes of the map's shape, true at the start and at the goal."""
        planes = np.zeros((2, *self.grid_map.shape), np.bool_)
        planes[0][self.start] = planes[1][self.goal] = True
        return planes


def validate_endpoints(grid_map: Map, start: Cell, goal: Cell) -> tuple[Query, tuple[str, ...]]:
    """Return the query with both endpoints on free cells, and a note for each one that moved."""
    if not isinstance(grid_map, Map):
        raise MapError(
            f"The map is a {type(grid_map).__name__}, not a Map. "
            "Create one with load_map or Map.from_mask."
        )
    endpoints, notes = [], []
    for name, endpoint in (("start", start), ("goal", goal)):
        cell = _parse_cell(grid_map, endpoint, name)
        position = endpoint.position if isinstance(endpoint, LocatedCell) else None
        free_cell = _snap_endpoint(grid_map, cell, position, name)
        if free_cell != cell:
            distance_m = math.dist(cell, free_cell) * grid_map.cell_m
            location = _describe_location(grid_map, cell)
            notes.append(f"The {name} was {location} and moved {distance_m:.1f} m to a free cell.")
        endpoints.append(free_cell)
    return Query(grid_map, *endpoints), tuple(notes)


def _parse_cell(grid_map: Map, endpoint: Cell, name: str) -> Cell:
    try:
        row, column = map(operator.index, endpoint)
    except (TypeError, ValueError) as error:
        raise PointError(
            f"The {name} must be two integers, (row, column), not {endpoint!r}. "
            "For a longitude and latitude, use Map.to_pixel(lon, lat)."
        ) from error
    height, width = grid_map.shape
    if not (0 <= row < height and 0 <= column < width):
        raise PointError(
            f"The {name} ({row}, {column}) is outside the map. "
            f"Give a row from 0 to {height - 1} and a column from 0 to {width - 1}."
        )
    if grid_map.covered is not None and not grid_map.covered[row, column]:
        raise PointError(
            f"The {name} is on unknown land, outside the area that the map file covers. "
            "Move it, or use a larger extract."
        )
    return row, column


def _describe_location(grid_map: Map, cell: Cell) -> str:
    if not grid_map.blocked[cell]:
        return "beside a barrier"
    types = grid_map.obstacle_types
    return _OBSTACLE_PHRASES[ObstacleType.NONE if types is None else ObstacleType(types[cell])]


def _snap_endpoint(
    grid_map: Map, cell: Cell, position: tuple[float, float] | None, name: str
) -> Cell:
    """Return the nearest free cell that no other obstacle separates from the endpoint.

    `position` is the exact point inside `cell`, if that is known. It matters on a free cell too,
    since a free cell of a footway can straddle the fence beside it.
    """
    is_free = not grid_map.blocked[cell]
    if is_free and (position is None or grid_map.barrier_segments is None):
        return cell
    radius = int(MAX_SNAP_DISTANCE_M / grid_map.cell_m)
    bounds = CellRectangle(*cell, 1, 1).expand(radius + 1, grid_map.shape)
    nearby, origin = grid_map.window(*bounds), np.array(bounds[:2])
    local_cell = cell - origin
    point = local_cell + 0.5 if position is None else position - origin

    candidates = np.argwhere(~nearby.blocked)
    candidates = candidates[
        np.hypot(*(candidates - local_cell).T) * grid_map.cell_m <= MAX_SNAP_DISTANCE_M
    ]
    candidates = candidates[np.hypot(*(candidates + 0.5 - point).T).argsort(stable=True)]
    fallback = None
    for candidate in candidates:
        if not _is_visible(nearby, point, candidate):
            continue
        fallback = candidate if fallback is None else fallback
        if all(
            _is_visible(nearby, point, neighbour)
            for neighbour in _list_free_neighbours(nearby, candidate)
        ):
            break
    else:
        candidate = local_cell if is_free else fallback
    if candidate is None:
        raise PointError(
            f"The {name} is {_describe_location(grid_map, cell)}, more than "
            f"{MAX_SNAP_DISTANCE_M:g} m from a free cell that it could reach. "
            "Move it to a street or another open area."
        )
    local_endpoints = (tuple(array.tolist()) for array in (local_cell, candidate))
    if is_free and find_isolated_component(Query(nearby, *local_endpoints)) is None:
        return cell  # as in a gate, where both sides are connected
    row, column = (candidate + origin).tolist()
    return row, column


def _list_free_neighbours(grid_map: Map, cell: Int64Array) -> Int64Array:
    neighbours = cell + _NEIGHBOUR_STEPS
    neighbours = neighbours[((neighbours >= 0) & (neighbours < grid_map.shape)).all(axis=1)]
    return np.asarray(neighbours[~grid_map.blocked[*neighbours.T]])


def _is_visible(grid_map: Map, point: Float64Array, cell: Int64Array) -> bool:
    """Return whether the line from `point` to the centre of `cell` crosses no further obstacle."""
    centre = cell.astype(np.float64) + 0.5
    if (segments := grid_map.barrier_segments) is not None:
        first, last = segments[:, :2], segments[:, 2:]
        splits_line = (
            _compute_orientation(first, last, point) * _compute_orientation(first, last, centre) < 0
        )
        splits_segment = (
            _compute_orientation(point, centre, first) * _compute_orientation(point, centre, last)
            <= 0
        )
        if (splits_line & splits_segment).any():
            return False
    rows, columns = np.linspace(point, centre, 4 * math.ceil(math.dist(point, centre)) + 1).T
    samples = rows.astype(int), columns.astype(int)
    if grid_map.covered is not None and not grid_map.covered[samples].all():
        return False
    if grid_map.obstacle_types is None:
        return True
    own_type, *other_types = grid_map.obstacle_types[samples].tolist()
    return not {ObstacleType.BUILDING, ObstacleType.WATER} & ({*other_types} - {own_type})


def _compute_orientation(
    first: NDArray[Any], last: NDArray[Any], point: NDArray[Any]
) -> NDArray[Any]:
    """Return the cross product whose sign is the side of the line that `point` lies on."""
    direction, offset = last - first, point - first
    return np.asarray(direction[..., 0] * offset[..., 1] - direction[..., 1] * offset[..., 0])


class IsolatedComponent(NamedTuple):
    endpoint: str  # "start" or "goal"
    cells: Int64Array  # (n, 2): the connected component of free cells that holds it


def find_isolated_component(query: Query) -> IsolatedComponent | None:
    """Return the smaller of the two endpoints' components, or None if they are connected.

    This is an input check: it computes no distance and no path.
    """
    grid_map, start, goal = query
    if start == goal:
        return None
    labels = allocate_lazy_zeros(grid_map.shape, np.uint8)
    endpoint_index, indices = _flood_fill_both(grid_map.blocked, labels, start, goal)
    if not len(indices):
        return None
    cells = np.column_stack(np.divmod(indices, grid_map.shape[1]))
    return IsolatedComponent(("start", "goal")[endpoint_index], cells)


@compile_kernel
def _flood_fill_both(
    blocked: Mask, labels: UInt8Array, start: Cell, goal: Cell
) -> tuple[int, Int64Array]:
    """Fill from both endpoints alternately, so that the time follows the smaller component."""
    height, width = blocked.shape
    labels[start], labels[goal] = 1, 2
    queues = ([start[0] * width + start[1]], [goal[0] * width + goal[1]])
    index = 0
    while True:
        for endpoint in (1, 0):
            if index == len(queues[endpoint]):
                return endpoint, np.array(queues[endpoint], np.int64)
            row, column = divmod(queues[endpoint][index], width)
            # No move cuts a corner, so cells are connected through their sides.
            for cell in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
                if not (0 <= cell[0] < height and 0 <= cell[1] < width) or blocked[cell]:
                    continue
                if labels[cell] == 0:
                    labels[cell] = endpoint + 1
                    queues[endpoint].append(cell[0] * width + cell[1])
                elif labels[cell] != endpoint + 1:
                    return endpoint, np.empty(0, np.int64)
        index += 1
