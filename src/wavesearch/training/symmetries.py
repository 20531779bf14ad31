"""The eight symmetries of the square, on NumPy arrays and tensors.

Symmetry i transposes if i ≥ 4, and then makes i quarter turns counter-clockwise.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from wavesearch.arrays import Cell, UInt8Array

SYMMETRY_COUNT = 8


def apply_symmetry(planes: Any, symmetry_index: int) -> Any:
    """Return `planes` [..., rows, columns], an array or a tensor, under `symmetry_index`."""
    turn_count = symmetry_index % 4
    # The same result as rot90, which takes several times as long on a small array.
    planes = planes.mT if (symmetry_index >= 4) != turn_count % 2 else planes
    axes = ((), (-2,), (-2, -1), (-1,))[turn_count]
    if isinstance(planes, np.ndarray):
        return planes[..., :: -1 if -2 in axes else 1, :: -1 if -1 in axes else 1].copy()
    return planes.flip(axes).contiguous()


def invert_symmetry(planes: Any, symmetry_index: int) -> Any:
    """Return the planes that `apply_symmetry` maps to `planes`."""
    return apply_symmetry(planes, symmetry_index if symmetry_index >= 4 else -symmetry_index)


def transform_cell(cell: Cell, size: int, symmetry_index: int) -> Cell:
    """Return where `apply_symmetry` moves `cell` on a square plane of `size` cells."""
    row, column = cell[::-1] if symmetry_index >= 4 else cell
    for _ in range(symmetry_index % 4):
        row, column = size - 1 - column, row
    return row, column


def transform_directions(directions: UInt8Array, symmetry_index: int) -> UInt8Array:
    """Return the values of `directions`, clockwise from north, under `symmetry_index`."""
    clockwise = np.arange(8)
    turned = (6 - clockwise if symmetry_index >= 4 else clockwise) - 2 * symmetry_index
    return (turned % 8).astype(np.uint8)[directions]
