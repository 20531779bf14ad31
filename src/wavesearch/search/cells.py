"""The coarse 2 × 2 pixel cells in which the published and dense networks draw."""

from __future__ import annotations

import numpy as np

from wavesearch.arrays import Int64Array, Mask

CELL_SIZE = 2  # in map pixels


def downsample_mask(pixels: Mask) -> Mask:
    """Return the cells in which any of `pixels` is true."""
    rows = pixels[::2].copy()
    rows[: len(pixels) // 2] |= pixels[1::2]
    cells = rows[:, ::2].copy()
    cells[:, : rows.shape[1] // 2] |= rows[:, 1::2]
    return cells


def upsample_mask(cells: Mask, shape: tuple[int, int]) -> Mask:
    """Return `cells` as the pixels of a map of `shape`."""
    return cells.repeat(CELL_SIZE, axis=0).repeat(CELL_SIZE, axis=1)[: shape[0], : shape[1]]


def draw_coarse_path(path: Int64Array, shape: tuple[int, int]) -> Mask:
    """Return the cells that hold a pixel of `path` (n, 2), dilated 3 × 3: a teacher's drawing.

    `shape` is the map's, in pixels. Pixels outside it are ignored.
    """
    padded = np.zeros([-(-size // CELL_SIZE) + 2 for size in shape], dtype=bool)
    rows, columns = (path[((path >= 0) & (path < shape)).all(axis=1)] // CELL_SIZE).T
    padded[rows + 1, columns + 1] = True
    # Not SciPy's dilation, whose import would slow down `route`.
    dilated_rows = padded[:-2] | padded[1:-1] | padded[2:]
    return dilated_rows[:, :-2] | dilated_rows[:, 1:-1] | dilated_rows[:, 2:]
