"""Generated obstacles: whole square planes, and lines and corners to add to one."""

from __future__ import annotations

import math

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Float64Array, Mask
from wavesearch.jit import compile_kernel
from wavesearch.maps.mazes import generate_maze

TRAINING_MAZE_TYPES = ("backtracker", "rooms")  # the other types are reserved for evaluation
# Values of `width` that select the thinnest line whose pixels are 8-connected, or 4-connected.
_DIAGONAL, _ORTHOGONAL = -1.0, -2.0


def sample_maze(size: int, rng: Generator) -> Mask:
    """Return a part of a maze with corridors up to 8 cells wide."""
    max_corridor_width = int(rng.choice([1, 2, 4, 8]))
    maze_type, side = str(rng.choice(TRAINING_MAZE_TYPES)), size + 8
    wall_widths = (1, int(rng.integers(1, 4)))
    maze = generate_maze(
        maze_type, side, side, corridor=(1, max_corridor_width), wall=wall_widths, rng=rng
    )
    return maze[rng.integers(8) :, rng.integers(8) :][:size, :size]


def sample_lattice(size: int, rng: Generator) -> Mask:
    """Return a lattice of corridors 1 or 2 cells wide, with random walls."""
    row_parity, column_parity = np.indices((size, size)) % 2
    has_wall = rng.random((size, size)) < rng.uniform(0.25, 0.5)
    blocked = np.where(row_parity == column_parity, row_parity == 1, has_wall)
    for axis in range(2):
        widths = rng.integers(1, rng.integers(2, 4), size)
        blocked = blocked.repeat(widths, axis=axis)
    return blocked[:size, :size]


def sample_clutter(size: int, rng: Generator) -> Mask:
    """Return single blocked cells, and lines at any angle, some with gaps."""
    clutter = rng.random((size, size)) < rng.uniform(0, 0.06)
    for _ in range(rng.integers(5)):
        first_point, last_point = rng.uniform(0, size, (2, 2))
        rows, columns = np.linspace(first_point, last_point, 2 * size).astype(int).T
        is_solid = rng.random(len(rows)) > rng.choice([0, 0.1])
        clutter[rows[is_solid], columns[is_solid]] = True
    return clutter


def _sample_polyline(
    size: int, min_length: float, max_length: float, rng: Generator
) -> Float64Array:
    """Return the (n, 2) vertices of one to three segments; 30 % are axis-parallel."""
    segment_count = int(rng.integers(1, 4))
    if rng.random() < 0.3:
        turns = rng.choice([-1, 1], segment_count)
        angles = math.pi / 2 * (rng.integers(4) + turns.cumsum())
    else:
        angles = rng.uniform(0, 2 * math.pi) + rng.normal(0, 0.9, segment_count).cumsum()
    steps = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    steps *= rng.uniform(min_length, max_length, (segment_count, 1))
    first = rng.uniform(0, size, 2) - steps[0] * rng.random()
    return np.concatenate([first[None], steps]).cumsum(axis=0)


def carve_alleys(blocked: Mask, count: int, rng: Generator) -> None:
    """Free the pixels of `count` polylines."""
    for choice in rng.random(count):
        # Pixels that touch only at corners make an alley that looks open, and is not.
        width = _DIAGONAL if choice < 0.1 else _ORTHOGONAL if choice < 0.4 else rng.uniform(1.2, 5)
        _draw_polyline(blocked, _sample_polyline(len(blocked), 10, 50, rng), width, False)


def add_fences(blocked: Mask, count: int, rng: Generator) -> None:
    """Block the pixels of `count` polylines, some with gaps."""
    for choice in rng.random(count):
        width = (
            _DIAGONAL if choice < 0.15 else _ORTHOGONAL if choice < 0.85 else rng.uniform(1.2, 5)
        )
        fence = np.zeros_like(blocked)
        vertices = _sample_polyline(len(blocked), 15, 80, rng)
        _draw_polyline(fence, vertices, width, True)
        if rng.random() < 0.2:  # a second, nearly parallel one
            offsets = rng.uniform(-6, 6, 2) + rng.normal(size=vertices.shape)
            _draw_polyline(fence, vertices + offsets, width, True)
        if rng.random() < 0.35 and len(pixels := np.argwhere(fence & ~blocked)):
            for row, column in pixels[rng.integers(len(pixels), size=rng.integers(1, 3))]:
                gap = int(rng.integers(1, 4))
                fence[row : row + gap, column : column + gap] = False
        blocked |= fence


def add_touching_corners(blocked: Mask, count: int, rng: Generator) -> None:
    """Add pairs of rectangles whose corners touch, or leave a gap of one pixel."""
    for _ in range(count):
        view = blocked[::-1] if rng.random() < 0.5 else blocked
        row, column = rng.integers(2, len(blocked) - 2, 2)
        up, left, down, right = rng.integers(1, 25, 4)
        row_gap, column_gap = rng.random(2) < 0.25
        view[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = False
        view[max(row - up, 0) : row, max(column - left, 0) : column] = True
        view[row + row_gap : row + down + 1, column + column_gap : column + right + 1] = True


@compile_kernel
def _draw_polyline(plane: Mask, vertices: Float64Array, width: float, value: bool) -> None:
    for index in range(len(vertices) - 1):
        start_row, start_column = vertices[index, 0], vertices[index, 1]
        down, right = vertices[index + 1, 0] - start_row, vertices[index + 1, 1] - start_column
        length = math.hypot(down, right)
        down, right = down / length, right / length
        radius = width / 2
        if width == _DIAGONAL:
            radius = max(abs(down), abs(right)) / 2
        elif width == _ORTHOGONAL:
            radius = (abs(down) + abs(right)) / 2
        for row in range(plane.shape[0]):
            for column in range(plane.shape[1]):
                along = (row - start_row) * down + (column - start_column) * right
                across = (row - start_row) * right - (column - start_column) * down
                if abs(across) <= radius and -radius <= along <= length + radius:
                    plane[row, column] = value
