"""The frontier network's training maps: district crops and random maps of 32 × 32 cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.errors import RunError
from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE, Map, compute_clearance_prices
from wavesearch.maps.mazes import generate_maze
from wavesearch.maps.scatter import generate_sharp_prices
from wavesearch.search.query import Query
from wavesearch.training.symmetries import apply_symmetry

CROP_SIZE = 32
CROP_SHAPE = (CROP_SIZE, CROP_SIZE)
STRIDES = (1, 1, 2, 3, 5)  # district cells per crop cell
TRAINING_MAZE_TYPES = ("backtracker", "rooms")  # the other types are reserved for evaluation


class CropSampler:
    """Samples queries on district crops, lattices, mazes and random scatter."""

    def __init__(
        self, maps: Sequence[tuple[Map, Mask]], four_connected_probability: float = 0
    ) -> None:
        """Each of `maps` is paired with the mask of the cells that a crop may cover."""
        self._four_connected_probability = four_connected_probability
        self._sources = [
            (grid_map, stride, origins)
            for grid_map, training_mask in maps
            for stride in STRIDES
            if len(origins := _find_crop_origins(training_mask, CROP_SIZE * stride))
        ]
        if not self._sources:
            raise RunError(
                f"No district has a training region of {CROP_SIZE} × {CROP_SIZE} cells. "
                "Pass a --district that is split into training and held-out regions."
            )

    def sample_query(self, rng: Generator) -> Query:
        """Return a random map with two free endpoints, which may be disconnected."""
        while not (grid_map := self._sample_map(rng)).free_cell_count:
            pass
        is_candidate = ~grid_map.blocked
        if rng.random() < 0.75:  # in dense scatter, most cells lie in tiny components
            labels, _ = ndimage.label(is_candidate)
            is_candidate = labels == np.bincount(labels[is_candidate]).argmax()
        free_cells = np.argwhere(is_candidate)
        start = free_cells[rng.integers(len(free_cells))]
        if rng.random() < 0.15:  # uniform sampling rarely gives endpoints this close
            free_cells = free_cells[np.abs(free_cells - start).max(axis=1) <= rng.integers(1, 5)]
        goal = free_cells[rng.integers(len(free_cells))]
        return Query(grid_map, tuple(start.tolist()), tuple(goal.tolist()))

    def sample_district_crop(self, rng: Generator) -> Mask:
        """Return the obstacles of a random crop of a training region."""
        grid_map, stride, origins = self._sources[rng.integers(len(self._sources))]
        top, left = origins[rng.integers(len(origins))]
        return grid_map.blocked[top::stride, left::stride][:CROP_SIZE, :CROP_SIZE]

    def _sample_map(self, rng: Generator) -> Map:
        selector = rng.random()
        if selector < 0.36:
            blocked = self.sample_district_crop(rng)
        elif selector < 0.43:
            blocked = _sample_lattice(rng)
        elif selector < 0.56:
            blocked = _sample_maze(rng)
        else:
            blocked = rng.random(CROP_SHAPE) < rng.uniform(0, 0.45)
        if rng.random() < 0.3:
            blocked = blocked | _sample_clutter(rng)
        is_mirrored, turn_count = rng.integers(2), int(rng.integers(4))
        blocked = apply_symmetry(blocked, 4 + (turn_count + 1) % 4 if is_mirrored else turn_count)
        connectivity = 4 if rng.random() < self._four_connected_probability else 8
        is_flat = rng.random() < (0.6 if connectivity == 4 else 0.17)
        price = np.ones(CROP_SHAPE, np.float32) if is_flat else _sample_prices(blocked, rng)
        if rng.random() < 0.05:  # emulates a tiny map, whose edge has no clearance price
            blocked[rng.integers(1, 9) :] = blocked[:, rng.integers(1, 17) :] = True
        return Map(blocked, price, connectivity=connectivity)


def _find_crop_origins(training_mask: Mask, size: int) -> Int64Array:
    """Return the origins, every 3 cells, of the `size` × `size` squares within `training_mask`."""
    is_origin = ndimage.minimum_filter(training_mask, size, mode="constant", origin=-(size // 2))
    return 3 * np.argwhere(is_origin[::3, ::3])


def _sample_maze(rng: Generator) -> Mask:
    max_corridor_width = int(rng.choice([1, 2, 4, 8]))
    maze_type, size = str(rng.choice(TRAINING_MAZE_TYPES)), CROP_SIZE + 8
    wall_widths = (1, int(rng.integers(1, 4)))
    maze = generate_maze(
        maze_type, size, size, corridor=(1, max_corridor_width), wall=wall_widths, rng=rng
    )
    return maze[rng.integers(8) :, rng.integers(8) :][:CROP_SIZE, :CROP_SIZE]


def _sample_lattice(rng: Generator) -> Mask:
    """Return a lattice of corridors 1 or 2 cells wide, with random walls."""
    row_parity, column_parity = np.indices(CROP_SHAPE) % 2
    has_wall = rng.random(CROP_SHAPE) < rng.uniform(0.25, 0.5)
    blocked = np.where(row_parity == column_parity, row_parity == 1, has_wall)
    for axis in range(2):
        widths = rng.integers(1, rng.integers(2, 4), CROP_SIZE)
        blocked = blocked.repeat(widths, axis=axis)
    return blocked[:CROP_SIZE, :CROP_SIZE]


def _sample_clutter(rng: Generator) -> Mask:
    """Return single blocked cells, and lines at any angle, some with gaps."""
    clutter = rng.random(CROP_SHAPE) < rng.uniform(0, 0.06)
    for _ in range(rng.integers(5)):
        first_point, last_point = rng.uniform(0, CROP_SIZE, (2, 2))
        rows, columns = np.linspace(first_point, last_point, 2 * CROP_SIZE).astype(int).T
        is_solid = rng.random(len(rows)) > rng.choice([0, 0.1])
        clutter[rows[is_solid], columns[is_solid]] = True
    return clutter


def _sample_prices(blocked: Mask, rng: Generator) -> Float32Array:
    selector = rng.random()
    if selector < 0.4:
        return generate_sharp_prices(CROP_SHAPE, rng)
    price = compute_clearance_prices(blocked, 4.0 if rng.random() < 0.85 else rng.uniform(0, 4))
    if selector < 0.52:  # a price layer, which adds to the clearance price
        price += generate_sharp_prices(CROP_SHAPE, rng) - MIN_PRICE
    return price.clip(MIN_PRICE, MAX_PRICE)
