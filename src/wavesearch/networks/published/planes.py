"""The map input of the network: a square window, with 17 planes packed into one int32 per pixel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import Cell, Region, allocate_lazy_zeros
from wavesearch.errors import MapError, QueryTooLargeError
from wavesearch.maps.grid_map import MAX_PRICE, Map
from wavesearch.maps.metadata import Surface
from wavesearch.networks.published.config import SEED_PLANE
from wavesearch.search.cells import CELL_SIZE, upsample_mask
from wavesearch.search.query import Query

type PackedPlanes = NDArray[np.int32]

CLASS_PLANES = {"noise": range(7), "surface": range(7, 11), "establishment": range(11, 15)}
BUILDING_PLANE, MARKER_PLANE = CLASS_PLANES["surface"][Surface.BUILDING], 15
MARKER_RADIUS = 3  # pixels


def includes_class_planes(plane_indices: Iterable[int]) -> bool:
    """Return whether `plane_indices` select more than the building and marker planes."""
    return not {*plane_indices} <= {BUILDING_PLANE, MARKER_PLANE}


def encode_map_planes(grid_map: Map) -> PackedPlanes:
    """Return planes 0 to 14 of `grid_map`. A missing class plane is class 0 everywhere.

    The network knows no other obstacle, so every blocked pixel is encoded as a building.
    """
    planes = np.zeros(grid_map.shape, np.int32)
    for name, plane_range in CLASS_PLANES.items():
        classes = grid_map.classes.get(name, np.zeros((1, 1), np.uint8))
        if not 0 <= classes.min() <= classes.max() < len(plane_range):
            raise MapError(
                f"The map's {name} plane holds classes from {classes.min()} to {classes.max()}. "
                f"Number them from 0 to {len(plane_range) - 1}."
            )
        plane_indices = classes.astype(np.int32) + plane_range.start
        if BUILDING_PLANE in plane_range:
            if_free = np.where(plane_indices == BUILDING_PLANE, plane_range.start, plane_indices)
            plane_indices = np.where(grid_map.blocked, BUILDING_PLANE, if_free)
        planes |= 1 << plane_indices
    return planes


def add_markers(planes: Any, endpoints: Any, pixel_indices: Any) -> Any:
    """Set a disc at both `endpoints` [B, 2, 2] in `planes` [B, W, W], and return `planes`.

    `pixel_indices` is arange(W). The arguments are all NumPy arrays or all tensors, so that
    rollouts and training batches share this function.
    """
    squared_offsets = (pixel_indices - endpoints[..., None]) ** 2  # [B, endpoint, axis, W]
    discs = squared_offsets[:, :, 0, :, None] <= MARKER_RADIUS**2 - squared_offsets[:, :, 1, None]
    planes |= (discs[:, 0] | discs[:, 1]) * (1 << MARKER_PLANE)
    return planes


def create_seed_cells(starts: Any, cell_indices: Any) -> Any:
    """Return the first scratchpads [B, C, C]: the 3 × 3 cells around each pixel of `starts`.

    `starts` is [B, 2] and `cell_indices` is arange(C), both NumPy arrays or both tensors.
    """
    is_near = abs(cell_indices - starts[..., None] // CELL_SIZE) <= 1
    return is_near[:, 0, :, None] & is_near[:, 1, None, :]


def encode_query_planes(query: Query) -> PackedPlanes:
    """Return all 17 planes [W, W] of a `query` on a square map."""
    grid_map, start, goal = query
    endpoints, pixel_indices = np.array([[start, goal]]), np.arange(grid_map.shape[0])
    planes: PackedPlanes = add_markers(encode_map_planes(grid_map)[None], endpoints, pixel_indices)
    planes[create_seed_cells(endpoints[:, 0], pixel_indices // CELL_SIZE)] |= 1 << SEED_PLANE
    return planes.squeeze(0)


@dataclass(frozen=True)
class Window:
    """A square that contains both endpoints. Its pixels outside the map count as blocked."""

    origin: Cell  # the top-left pixel on the map, aligned to the 2 m cells; it may be negative
    size: int  # side length in pixels
    map_shape: tuple[int, int]

    @classmethod
    def from_query(cls, query: Query, size: int) -> Window:
        """Return the window of `size` pixels that is centred on the endpoints of `query`.

        It is shifted to lie inside the map, or centred on a map that is smaller. Raises
        QueryTooLargeError if the endpoints are too far apart.
        """
        grid_map, start, goal = query
        window_cells, origin = size // CELL_SIZE, []
        for map_pixels, *coordinates in zip(grid_map.shape, start, goal, strict=True):
            first_cell, last_cell = sorted(pixel // CELL_SIZE for pixel in coordinates)
            slack = window_cells - (last_cell - first_cell + 1)
            if slack < 0:
                raise QueryTooLargeError(
                    f"The start and the goal are {abs(start[0] - goal[0])} rows and "
                    f"{abs(start[1] - goal[1])} columns apart, and do not fit this network's "
                    f"window of {size} × {size}. Choose closer endpoints, or use the planner "
                    "'frontier', which accepts any distance."
                )
            max_origin = -(-map_pixels // CELL_SIZE) - window_cells
            centred_origin = min(max(first_cell - slack // 2, 0), max_origin)
            origin.append(CELL_SIZE * (max_origin // 2 if max_origin < 0 else centred_origin))
        return cls((origin[0], origin[1]), size, grid_map.shape)

    @property
    def region(self) -> Region:
        """The part of the map that the window covers."""
        rows, columns = (
            slice(max(first, 0), min(first + self.size, map_pixels))
            for first, map_pixels in zip(self.origin, self.map_shape, strict=True)
        )
        return rows, columns

    @property
    def _local_region(self) -> tuple[slice, ...]:
        """`region` in the window's coordinates."""
        return tuple(
            slice(span.start - first, span.stop - first)
            for span, first in zip(self.region, self.origin, strict=True)
        )

    def crop_query(self, query: Query) -> Query:
        """Return `query` in the window's coordinates, on a map of the window's size."""
        grid_map, *endpoints = query
        if grid_map.shape == (self.size, self.size):
            return query
        cropped_map = Map(
            self.crop_plane(grid_map.blocked, True),
            self.crop_plane(grid_map.price, MAX_PRICE),
            grid_map.cell_m,
            classes={name: self.crop_plane(plane, 0) for name, plane in grid_map.classes.items()},
        )
        top, left = self.origin
        return Query(cropped_map, *((row - top, column - left) for row, column in endpoints))

    def crop_plane(self, plane: NDArray[Any], fill_value: float) -> NDArray[Any]:
        """Return the window's pixels of a map-sized `plane`, with `fill_value` outside the map."""
        cropped = np.full((self.size, self.size), fill_value, plane.dtype)
        cropped[self._local_region] = plane[self.region]
        return cropped

    def to_map_pixels(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Return the window's `cells` [C, C] as a plane of the map's shape, zero outside it."""
        pixels = allocate_lazy_zeros(self.map_shape, cells.dtype.type)
        pixels[self.region] = upsample_mask(cells, (self.size, self.size))[self._local_region]
        return pixels
