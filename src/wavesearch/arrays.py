"""Array type aliases, and allocation whose memory use follows the area written."""

import math
import mmap

import numpy as np
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
type UInt8Array = NDArray[np.uint8]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type Cell = tuple[int, int]  # row, column
type Region = tuple[slice, slice]  # rows and columns of a plane

FULL_REGION: Region = np.s_[0:, 0:]

_MIN_LAZY_SIZE = 2**21  # below this, clearing an array costs less than its page faults


def allocate_lazy_zeros[T: np.generic](shape: tuple[int, ...], dtype: type[T]) -> NDArray[T]:
    """Return zeros of `shape` and `dtype` that take memory only where they are written.

    `np.zeros` does not guarantee that: it may clear reused memory, and it requests 2 MB pages.
    """
    if (size := math.prod(shape)) < _MIN_LAZY_SIZE:
        return np.zeros(shape, dtype)
    buffer = mmap.mmap(-1, size * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    if no_huge_pages := getattr(mmap, "MADV_NOHUGEPAGE", None):
        buffer.madvise(no_huge_pages)
    return np.ndarray(shape, dtype, buffer)


def copy_region[T: np.generic](plane: NDArray[T], region: Region) -> NDArray[T]:
    """Return a copy of `plane` that is zero outside `region`."""
    copy = allocate_lazy_zeros(plane.shape, plane.dtype.type)
    copy[region] = plane[region]
    return copy
