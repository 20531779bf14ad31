"""Maze generators. The free cells of each maze form one connected component.

A maze is carved on a lattice of (2R + 1) × (2C + 1) entries, True for a wall. Rooms are at odd rows
and odd columns, with doors between them. Each lattice row and column is then widened to a strip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Literal, SupportsIndex

import numpy as np

from wavesearch.arrays import Cell, Int64Array, Mask
from wavesearch.config import suggest_name
from wavesearch.errors import MapError

type WidthRange = int | tuple[int, int]  # one width, or (min, max) to sample for each strip
type PublishedWalls = Literal["house", "thin"]

_PUBLISHED_SIZE = 2000
_PUBLISHED_BLOCK_COUNT = 4  # along each axis
_PUBLISHED_CORRIDOR_WIDTH = (8, 12)
_PUBLISHED_WALL_WIDTHS = {"house": (14, 30), "thin": (2, 6)}
_BRAID_PROBABILITY = 0.6
_ROOM_STEPS = ((-2, 0), (2, 0), (0, -2), (0, 2))


def generate_maze(
    maze_type: str,
    height: int,
    width: int,
    *,
    corridor: WidthRange,
    wall: WidthRange,
    rng: np.random.Generator,
) -> Mask:
    """Return the blocked cells of a `height` × `width` maze of one of MAZE_TYPES.

    `corridor` and `wall` are widths in cells.
    """
    if maze_type not in _CARVERS:
        hint = suggest_name(maze_type, MAZE_TYPES)
        raise MapError(f"There is no maze type {maze_type!r}. {hint}")
    if min(height, width, *np.atleast_1d(corridor), *np.atleast_1d(wall)) < 1:
        raise MapError(
            f"A maze's height ({height}), width ({width}), corridor ({corridor}) and wall ({wall}) "
            "must each be at least 1 cell."
        )
    row_widths = _sample_strip_widths(height, corridor, wall, rng)
    column_widths = _sample_strip_widths(width, corridor, wall, rng)
    lattice = _create_closed_lattice(row_widths, column_widths)
    _CARVERS[maze_type](lattice, rng)
    return _expand_lattice(lattice, row_widths, column_widths)


def generate_published_maze(walls: PublishedWalls, seed: int) -> Mask:
    """Return the blocked cells of the published 2000 × 2000 m maze with the given `walls`.

    Its 4 × 4 blocks are perfect mazes, braided mazes or rooms, by (row + column) mod 3.
    """
    rng = np.random.default_rng(seed)
    widths = _PUBLISHED_CORRIDOR_WIDTH, _PUBLISHED_WALL_WIDTHS[walls]
    row_widths = _sample_strip_widths(_PUBLISHED_SIZE, *widths, rng)
    column_widths = _sample_strip_widths(_PUBLISHED_SIZE, *widths, rng)
    lattice = _create_closed_lattice(row_widths, column_widths)
    row_spans, column_spans = map(_find_block_spans, (row_widths, column_widths))
    blocks = product(enumerate(row_spans), enumerate(column_spans))
    for (row, (top, bottom)), (column, (left, right)) in blocks:
        block = lattice[top : bottom + 1, left : right + 1]
        _CARVERS[("kruskal", "braided", "rooms")[(row + column) % 3]](block, rng)
        if row:
            _open_doors(block[0], 2, rng)
        if column:
            _open_doors(block[:, 0], 2, rng)
    return _expand_lattice(lattice, row_widths, column_widths)


def _sample_strip_widths(
    size: int, corridor: WidthRange, wall: WidthRange, rng: np.random.Generator
) -> Int64Array:
    """Return widths of wall, corridor, wall, ..., wall that sum to `size`. The last may be 0."""
    widths = np.empty(2 * size + 1, np.int64)
    for strips, limits in (widths[::2], wall), (widths[1::2], corridor):
        strips[:] = rng.integers(np.min(limits), np.max(limits), len(strips), endpoint=True)
    widths[0] = min(widths[0], size - 1)
    widths = np.diff(np.minimum(widths.cumsum(), size), prepend=0)
    return widths[: 2 * np.count_nonzero(widths[1::2]) + 1]


def _find_block_spans(strip_widths: Int64Array) -> list[tuple[int, int]]:
    """Return, for each block along one axis, the indices of the two wall strips that bound it."""
    borders = np.linspace(0, strip_widths.sum(), _PUBLISHED_BLOCK_COUNT + 1)
    nearest_walls = np.abs(strip_widths.cumsum()[::2, None] - borders).argmin(axis=0)
    return list(pairwise(2 * int(wall_index) for wall_index in nearest_walls))


def _create_closed_lattice(row_widths: Int64Array, column_widths: Int64Array) -> Mask:
    lattice = np.ones((len(row_widths), len(column_widths)), dtype=bool)
    lattice[1::2, 1::2] = False
    return lattice


def _expand_lattice(lattice: Mask, row_widths: Int64Array, column_widths: Int64Array) -> Mask:
    horizontal, vertical = lattice[2:-1:2, 1::2], lattice[1::2, 2:-1:2]
    # A junction of walls is free only if its four segments are.
    lattice[2:-1:2, 2:-1:2] = horizontal[:, :-1] | horizontal[:, 1:] | vertical[:-1] | vertical[1:]
    return lattice.repeat(row_widths, axis=0).repeat(column_widths, axis=1)


def _list_rooms(lattice: Mask) -> list[Cell]:
    return list(product(range(1, lattice.shape[0], 2), range(1, lattice.shape[1], 2)))


def _iterate_neighbours(
    lattice: Mask, room: Cell, room_steps: Sequence[Cell] = _ROOM_STEPS
) -> Iterator[Cell]:
    (row, column), (height, width) = room, lattice.shape
    for row_step, column_step in room_steps:
        neighbour = row + row_step, column + column_step
        if 0 < neighbour[0] < height and 0 < neighbour[1] < width:
            yield neighbour


def _get_door(room: Cell, neighbour: Cell) -> Cell:
    return (room[0] + neighbour[0]) // 2, (room[1] + neighbour[1]) // 2


def sample_index(rng: np.random.Generator, count: int) -> int:
    """Return a uniform integer below `count`, several times faster than `rng.integers`."""
    return int(rng.random() * count)


def _sample_room(rooms: list[Cell], rng: np.random.Generator) -> Cell:
    return rooms[sample_index(rng, len(rooms))]


def _open_doors(wall: Mask, count: int, rng: np.random.Generator) -> None:
    wall[1 + 2 * rng.permutation(len(wall) // 2)[:count]] = False


def _carve_backtracker(lattice: Mask, rng: np.random.Generator) -> None:
    first_room = _sample_room(_list_rooms(lattice), rng)
    carve_depth_first(lattice, first_room, partial(sample_index, rng))


def carve_depth_first(
    lattice: Mask,
    first_room: Cell,
    select_index: Callable[[int], SupportsIndex],
    room_steps: Sequence[Cell] = _ROOM_STEPS,
) -> None:
    """Open the doors of a depth-first tree in `lattice`, from `first_room`.

    `select_index(count)` picks among a room's unvisited neighbours, in the order of `room_steps`.
    """
    stack = [first_room]
    visited = set(stack)
    while stack:
        neighbours = _iterate_neighbours(lattice, stack[-1], room_steps)
        if unvisited := [room for room in neighbours if room not in visited]:
            room = unvisited[select_index(len(unvisited))]
            lattice[_get_door(stack[-1], room)] = False
            visited.add(room)
            stack.append(room)
        else:
            stack.pop()


def _carve_kruskal(lattice: Mask, rng: np.random.Generator) -> None:
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    rooms = _list_rooms(lattice)
    edges = [
        (room, neighbour)
        for room in rooms
        for neighbour in _iterate_neighbours(lattice, room)
        if room < neighbour
    ]
    components = DisjointSet(rooms)
    for index in rng.permutation(len(edges)):
        if components.merge(*edges[index]):
            lattice[_get_door(*edges[index])] = False


def _carve_prim(lattice: Mask, rng: np.random.Generator) -> None:
    frontier = [_sample_room(_list_rooms(lattice), rng)]
    discovered, tree = set(frontier), set[Cell]()
    while frontier:
        room = frontier.pop(sample_index(rng, len(frontier)))
        neighbours = list(_iterate_neighbours(lattice, room))
        if parents := [neighbour for neighbour in neighbours if neighbour in tree]:
            lattice[_get_door(room, _sample_room(parents, rng))] = False
        tree.add(room)
        frontier += [neighbour for neighbour in neighbours if neighbour not in discovered]
        discovered.update(neighbours)


def _carve_braided(lattice: Mask, rng: np.random.Generator) -> None:
    """Carve Kruskal's tree, then open most dead ends, where possible into another dead end."""

    def list_neighbours(room: Cell, *, has_wall: bool) -> list[Cell]:
        neighbours = _iterate_neighbours(lattice, room)
        return [other for other in neighbours if lattice[_get_door(room, other)] == has_wall]

    def is_dead_end(room: Cell) -> bool:
        return len(list_neighbours(room, has_wall=False)) == 1

    _carve_kruskal(lattice, rng)
    for room in _list_rooms(lattice):
        if is_dead_end(room) and rng.random() < _BRAID_PROBABILITY:
            walled_off = list_neighbours(room, has_wall=True)
            if candidates := list(filter(is_dead_end, walled_off)) or walled_off:
                lattice[_get_door(room, _sample_room(candidates, rng))] = False


def _carve_division(lattice: Mask, rng: np.random.Generator, *, keep_halls: bool) -> None:
    """Divide recursively down to single rooms, or to halls of at most 2 to 4 rooms a side."""
    lattice[1:-1, 1:-1] = False
    regions = [lattice]
    while regions:
        region = regions.pop()
        if region.shape[0] + rng.random() - 0.5 < region.shape[1]:  # split the longer axis
            region = region.T
        row_count, column_count = region.shape[0] // 2, region.shape[1] // 2
        if row_count <= (rng.integers(2, 5) if keep_halls else 1):
            continue
        wall_row = 2 * int(rng.integers(1, row_count))
        region[wall_row, 1:-1] = True
        door_count = 1 + (keep_halls and column_count > 4 and rng.random() < 0.5)
        _open_doors(region[wall_row], door_count, rng)
        regions += [region[: wall_row + 1], region[wall_row:]]


_CARVERS: dict[str, Callable[[Mask, np.random.Generator], None]] = {
    "backtracker": _carve_backtracker,
    "kruskal": _carve_kruskal,
    "prim": _carve_prim,
    "division": partial(_carve_division, keep_halls=False),
    "braided": _carve_braided,
    "rooms": partial(_carve_division, keep_halls=True),
}
MAZE_TYPES = tuple(_CARVERS)
