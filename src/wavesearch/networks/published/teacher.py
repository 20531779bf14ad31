"""The teacher: Dijkstra's search on one route, and the scratchpad that each pass should write.

A route of n fronts takes 2n + 1 passes: n of SEARCH, each of which adds a front; n of BACK, each
of which replaces a front with a segment of the path; and one of DRAW, which erases the first
scratchpad's cells. All of its scratchpads are derived from one byte per cell, the route's field.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wavesearch.arrays import Cell, Float64Array, Int64Array, UInt8Array
from wavesearch.errors import MapError
from wavesearch.maps.grid_map import Map
from wavesearch.runs.custom_code import CustomCode, require_plane, wrap_custom_errors
from wavesearch.search.cells import CELL_SIZE
from wavesearch.search.dijkstra import SearchTree, search_map
from wavesearch.search.paths import leaves_map

if TYPE_CHECKING:
    from torch import Tensor

# The low seven bits of a field are the cell's level: twice the number of whole front spacings in
# its distance, plus 1 if it lies on the next front. The high bit is set where the path crosses it.
LEVEL_MASK, PATH_BIT = 0x7F, 0x80
MAX_FRONT_COUNT = LEVEL_MASK // 2
UNREACHED_LEVEL = 2 * MAX_FRONT_COUNT  # also the level of cells beyond the last possible front

type TeacherSearch = tuple[Float64Array, Int64Array]  # distances [H, W], and a path (n, 2)


class TeacherLabels(NamedTuple):
    field: UInt8Array  # [C, C]
    front_count: int


def count_fronts(length_m: float, front_m: int) -> int:
    """Return n, the number of fronts of a route of `length_m` with a front every `front_m`."""
    return int(length_m // front_m) + 1


def get_state_index(passes_done: Any, front_count: Any) -> Any:
    """Return the teacher's state after `passes_done` passes, as an index into STATES.

    The arguments are integers or tensors.
    """
    return (
        1 * (passes_done >= front_count)
        + 1 * (passes_done >= 2 * front_count)
        + 1 * (passes_done > 2 * front_count)
    )


def get_path_lengths(tree: SearchTree) -> Float64Array:
    """Return the length of the path to each pixel of `tree`, or inf where there is none."""
    return np.where(tree.reached, tree.path_length, np.inf)


def compute_cell_distances(lengths: Float64Array) -> Float64Array:
    """Return the least of each cell's pixel `lengths` in metres, rounded to whole cells, or inf."""
    row_minima = np.minimum(lengths[::CELL_SIZE], lengths[1::CELL_SIZE])
    cell_minima = np.minimum(row_minima[:, ::CELL_SIZE], row_minima[:, 1::CELL_SIZE])
    distances: Float64Array = CELL_SIZE * np.round(cell_minima / CELL_SIZE)
    return distances


def compute_levels(distances_m: Float64Array, front_m: int) -> UInt8Array:
    """Return the level of each cell of `distances_m`, with a front every `front_m` metres."""
    clipped_m = np.minimum(distances_m, MAX_FRONT_COUNT * front_m).astype(int)
    spacing_counts, remainders_m = np.divmod(clipped_m, front_m)
    is_on_front = remainders_m == front_m - CELL_SIZE
    levels: UInt8Array = (2 * spacing_counts + is_on_front).astype(np.uint8)
    return levels


def create_labels(
    levels: UInt8Array, path: Int64Array, length_m: float, front_m: int
) -> TeacherLabels:
    """Return the labels of one route. Pixels of `path` (n, 2) outside the window are ignored."""
    if (front_count := count_fronts(length_m, front_m)) > MAX_FRONT_COUNT:
        raise MapError(
            f"A route of {length_m:.0f} m takes {front_count} fronts, and the teacher supports at "
            f"most {MAX_FRONT_COUNT}. Raise size.front_m ({front_m}), or use a smaller window."
        )
    cells, field = path // CELL_SIZE, levels.copy()
    rows, columns = cells[((cells >= 0) & (cells < field.shape)).all(axis=1)].T
    field[rows, columns] |= PATH_BIT
    return TeacherLabels(field, front_count)


class PublishedTeacher:
    """The search that the network learns. A recipe's `teacher` may name a subclass."""

    def search(self, grid_map: Map, start: Cell, goals: Sequence[Cell]) -> list[TeacherSearch]:
        """Return a (distances, path) for each of `goals`, which are connected with `start`.

        distances: for each pixel, how far the wave has advanced when it gets there, in metres; inf
            if it never does. It rises along the path, and by at most 1 from a pixel to the next.
        path: (n, 2) adjacent pixels from `start` to the goal.
        """
        tree = search_map(grid_map, start)
        distances = get_path_lengths(tree)
        return [(distances, tree.get_path(goal)) for goal in goals]


class TeacherLabeller:
    """Turns the searches of the teacher of `code`, or of the default one, into labels."""

    def __init__(self, front_m: int, code: CustomCode | None = None) -> None:
        self.front_m, self.code = front_m, code
        self.cache_key = front_m, code and code.cache_key

    @cached_property
    def _teacher(self) -> PublishedTeacher:
        teacher_class = self.code.load_class(PublishedTeacher) if self.code else PublishedTeacher
        return teacher_class()

    def compute_labels(
        self, grid_map: Map, start: Cell, goals: Sequence[Cell]
    ) -> list[TeacherLabels]:
        """Return the labels for each of `goals`. The map's height and width must be even."""
        labels, previous_distances = [], None
        with wrap_custom_errors(self.code):
            searches = list(self._teacher.search(grid_map, start, goals))
            if len(searches) != len(goals):
                raise ValueError(f"it returned {len(searches)} searches for {len(goals)} goals")
            for goal, (distances, path) in zip(goals, searches, strict=True):
                if distances is not previous_distances:  # the goals may share one search
                    plane = require_plane(distances, grid_map.shape, "distances")
                    levels = compute_levels(compute_cell_distances(plane), self.front_m)
                previous_distances, path = distances, np.asarray(path)
                _validate_search(plane, path, start, goal)
                labels.append(create_labels(levels, path, plane[goal], self.front_m))
        return labels


def _validate_search(distances: Float64Array, path: Int64Array, start: Cell, goal: Cell) -> None:
    if path.dtype.kind not in "iu" or path.shape[1:] != (2,) or not len(path):
        raise ValueError(f"its path is {path.dtype} {path.shape}, not (n, 2) integers")
    if (endpoints := tuple(map(tuple, path[[0, -1]].tolist()))) != (start, goal):
        raise ValueError(
            f"its path leads from {endpoints[0]} to {endpoints[1]}, not {start} to {goal}"
        )
    if leaves_map(path, distances.shape) or np.abs(np.diff(path, axis=0)).max(initial=0) > 1:
        raise ValueError(f"its path to {goal} leaves the map, or skips a pixel")
    if not (distances.min() >= 0 and distances[goal] < np.inf):
        raise ValueError("its distances are negative, NaN, or infinite at the goal")


def create_scratchpads(
    fields: Tensor,
    seeds: Tensor,
    front_counts: Tensor,
    passes_done: Tensor,
    *,
    over_buildings: bool = True,
) -> tuple[Tensor, Tensor]:
    """Return the input and the target [B, C, C] of the pass that follows `passes_done` [B] passes.

    `fields` and `seeds` are [B, C, C]. The published teacher dilates its path `over_buildings`
    too; False removes the cells that the search did not reach.
    """
    # The first BACK pass is also given the path beyond the last front, which is usually empty.
    has_path = (passes_done >= front_counts)[:, None, None]

    def render_after(pass_count: Tensor) -> Tensor:
        visible_fronts = pass_count.minimum(2 * front_counts - pass_count).clamp(min=0)
        is_inside = (fields & LEVEL_MASK) < (2 * visible_fronts).to(fields.dtype)[:, None, None]
        fronts = is_inside & (fields & 1).bool()
        path = (fields >= PATH_BIT) & ~is_inside & has_path
        has_seed = (pass_count <= 2 * front_counts)[:, None, None]
        cells = seeds & has_seed | fronts | dilate_cells(path)
        return cells if over_buildings else cells & (seeds | (fields != UNREACHED_LEVEL))

    return render_after(passes_done), render_after(passes_done + 1)


def dilate_cells(cells: Tensor) -> Tensor:
    """Return the masks `cells` [B, C, C], dilated by a 3 × 3 square."""
    padded = cells.new_zeros(len(cells), cells.shape[1] + 2, cells.shape[2] + 2)
    padded[:, 1:-1, 1:-1] = cells
    rows = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return rows[..., :-2] | rows[..., 1:-1] | rows[..., 2:]
