"""Cells and rectangles on a raster."""

from __future__ import annotations

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesearch.arrays import Cell, Mask, Region, UInt8Array


class LocatedCell(tuple[int, int]):
    """A (row, column) that keeps the exact position inside the cell that it was made from.

    A fence is thinner than its cell, so only `position` tells which side a point is on.
    """

    position: tuple[float, float]  # cell (r, c) spans [r, r + 1) × [c, c + 1)

    def __new__(cls, position: tuple[float, float]) -> Self:
        row, column = map(float, position)
        cell = super().__new__(cls, (math.floor(row), math.floor(column)))
        cell.position = row, column
        return cell


class CellRectangle(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @classmethod
    def from_cells(cls, cells: ArrayLike) -> Self:
        """Return the bounding rectangle of (n, 2) rows and columns; it is empty if n is 0."""
        array = np.reshape(cells, (-1, 2))
        if not len(array):
            return cls(0, 0, 0, 0)
        origin = array.min(axis=0)
        return cls(*origin.tolist(), *(array.max(axis=0) + 1 - origin).tolist())

    @classmethod
    def from_mask(cls, mask: Mask | UInt8Array) -> Self:
        """Return the bounding rectangle of the nonzero cells; it is empty if there is none."""
        rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
        return cls.from_cells([(rows[0], columns[0]), (rows[-1], columns[-1])] if len(rows) else [])

    @property
    def region(self) -> Region:
        return np.s_[self.top : self.top + self.height, self.left : self.left + self.width]

    def expand(self, margin: int, shape: tuple[int, int]) -> CellRectangle:
        """Return this rectangle with `margin` more cells on each side, clipped to `shape`."""
        top, left = max(self.top - margin, 0), max(self.left - margin, 0)
        bottom = min(self.top + self.height + margin, shape[0])
        right = min(self.left + self.width + margin, shape[1])
        return CellRectangle(top, left, bottom - top, right - left)

    def count_overlap(self, other: CellRectangle) -> int:
        """Return the number of cells in both rectangles."""
        row_count, column_count = (
            max(min(first.stop, second.stop) - max(first.start, second.start), 0)
            for first, second in zip(self.region, other.region, strict=True)
        )
        return int(row_count * column_count)


def count_cells_in_windows(mask: Mask, window_size: int) -> NDArray[np.int32]:
    """Return, at [top, left], the number of true cells in the square window with that origin."""
    sums = np.pad(mask, ((1, 0), (1, 0))).astype(np.int32)
    sums.cumsum(axis=0, out=sums).cumsum(axis=1, out=sums)
    before, after = np.s_[:-window_size], np.s_[window_size:]
    return sums[after, after] - sums[before, after] - sums[after, before] + sums[before, before]


class CellSampler:
    """Samples the true cells of the mask `allowed` uniformly, without listing them."""

    def __init__(self, allowed: Mask) -> None:
        self.allowed = allowed
        self._cumulative_counts = np.count_nonzero(allowed, axis=1).cumsum()

    def __len__(self) -> int:
        return int(self._cumulative_counts[-1]) if len(self._cumulative_counts) else 0

    def sample(self, rng: np.random.Generator) -> Cell:
        """Return one true cell as (row, column)."""
        rank = rng.integers(len(self))
        row = int(np.searchsorted(self._cumulative_counts, rank, side="right"))
        return row, int(np.flatnonzero(self.allowed[row])[rank - self._cumulative_counts[row]])
