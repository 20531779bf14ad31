"""The planners of the baselines that draw a route in a single pass."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import batched

import numpy as np

from wavesearch.arrays import Float32Array, Int64Array, Mask
from wavesearch.errors import QueryTooLargeError
from wavesearch.evaluation.rules import create_polyline_output
from wavesearch.networks.published.planes import (
    Window,
    encode_query_planes,
)
from wavesearch.networks.runtime import ArrayFunction
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput

BATCH_PIXEL_COUNT = 2**18
MAZE_BATCH_SIZE = 8


class SinglePassPlanner(Planner):
    """A network with the published network's window and planes, which draws 2 m cells."""

    cell_size, line_width = CELL_SIZE, 3 * CELL_SIZE
    reads_whole_map = False
    window_size: int

    def __init__(self, name: str, window_size: int, predict: ArrayFunction) -> None:
        """`predict` maps packed planes [B, W, W] to the logit of each cell [B, C, C]."""
        self.name, self.window_size, self._predict = name, window_size, predict

    def validate_query(self, query: Query) -> None:
        Window.from_query(query, self.window_size)

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        outputs = []
        for batch in batched(queries, max(BATCH_PIXEL_COUNT // self.window_size**2, 1)):
            windows = [Window.from_query(query, self.window_size) for query in batch]
            planes = map(encode_query_planes, map(Window.crop_query, windows, batch))
            (logits,) = self._predict(np.stack(list(planes)))
            outputs += [
                PlannerOutput(window.to_map_pixels(cells), "done", 1, marked_region=window.region)
                for window, cells in zip(windows, logits >= 0, strict=True)
            ]
        return outputs


class MazePlanner(Planner):
    """It resizes a small map to one image, and marks the cells whose mean logit is at least 0."""

    def __init__(self, name: str, image_size: int, predict: ArrayFunction) -> None:
        """`predict` maps images [B, 2, S, S] to logits [B, S, S], where S is `image_size`."""
        self.name, self._image_size, self._predict = name, image_size, predict

    def validate_query(self, query: Query) -> None:
        size, (height, width) = self._image_size, query.grid_map.shape
        if max(height, width) > size:
            raise QueryTooLargeError(
                f"This U-Net reads maps of at most {size} × {size} cells, and this one has "
                f"{height} × {width}. Use its own mazes: --district division"
            )

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        for query in queries:
            self.validate_query(query)
        outputs = []
        for batch in batched(queries, MAZE_BATCH_SIZE):
            images = np.stack([encode_maze(query, self._image_size) for query in batch])
            (batch_logits,) = self._predict(images)
            outputs += [
                PlannerOutput(decode_maze_logits(logits, query.grid_map.shape), "done", passes=1)
                for query, logits in zip(batch, batch_logits, strict=True)
            ]
        return outputs


def _get_cell_indices(cell_count: int, pixel_count: int) -> Int64Array:
    return np.arange(pixel_count) * cell_count // pixel_count


def resize_mask(mask: Mask, image_size: int) -> Float32Array:
    """Return `mask` as a square image of `image_size` pixels, by nearest-neighbour upsampling."""
    rows, columns = (_get_cell_indices(cell_count, image_size) for cell_count in mask.shape)
    return mask[rows][:, columns].astype(np.float32)


def encode_maze(query: Query, image_size: int) -> Float32Array:
    """Return the walls and the endpoints of `query` as an image [2, image_size, image_size]."""
    grid_map, start, goal = query
    endpoints = np.zeros(grid_map.shape, dtype=bool)
    endpoints[start] = endpoints[goal] = True
    return np.stack([resize_mask(mask, image_size) for mask in (grid_map.blocked, endpoints)])


def decode_maze_logits(logits: Float32Array, shape: tuple[int, int]) -> Mask:
    """Return the cells of a map of `shape` whose pixels in `logits` have a sum of at least 0."""
    for axis, cell_count in enumerate(shape):
        cell_indices = _get_cell_indices(cell_count, logits.shape[axis])
        logits = np.add.reduceat(logits, cell_indices.searchsorted(np.arange(cell_count)), axis)
    return logits >= 0


class StraightPlanner(Planner):
    name = "straight"

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        return [
            create_polyline_output(np.array([query.start, query.goal], np.float64), query)
            for query in queries
        ]
