"""The maze benchmarks of learned planning: Maze-Hard, Maze-Unique and easy-to-hard.

All three are 4-connected, with a price of 1, and list one shortest path for each maze.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from wavesearch.arrays import Cell, Mask, UInt8Array
from wavesearch.errors import InputError
from wavesearch.files import CORRUPT_FILE_ERRORS, read_text
from wavesearch.maps.grid_map import Map
from wavesearch.maps.mazes import carve_depth_first, sample_index
from wavesearch.routes.district_config import Split
from wavesearch.routes.sampling import create_rng
from wavesearch.routes.sets import (
    RouteSet,
    stack_queries,
    validate_count_and_seed,
    validate_stack_size,
)
from wavesearch.routes.splits import is_maze_in_split
from wavesearch.search.dijkstra import search_map
from wavesearch.search.query import Query

MAZE_UNIQUE = "maze-unique"
EASY_TO_HARD = re.compile(r"easy-to-hard(?:-(\d{1,9}))?")

# The cell codes of Maze-Hard's arrays, and the characters of its CSV file.
WALL, FREE, START, GOAL, PATH = range(1, 6)
_CHARACTERS = "# SGo"
_SIZE = 30
_INPUTS_FILE = "all__inputs.npy"

_UNIQUE_SEED, _UNIQUE_SPLIT_SIZE = 42, 1000
_UNIQUE_ROOM_STEPS = ((2, 0), (-2, 0), (0, 2), (0, -2))


def is_maze_hard_source(path: Path) -> bool:
    """Return whether `path` is a CSV file, or Maze-Hard's arrays or their directory."""
    is_array = path.name.lower().endswith(("inputs.npy", "labels.npy"))
    return is_array or path.suffix.lower() == ".csv" or (path / _INPUTS_FILE).is_file()


def read_maze_hard(path: Path, *, n: int, seed: int) -> RouteSet:
    """Return the first `n` mazes of `path`, or all if it has fewer. `seed` is a label."""
    validate_count_and_seed(n, seed)
    inputs, labels = _read_csv(path) if path.suffix.lower() == ".csv" else _read_arrays(path)
    mazes = inputs[:n].reshape(-1, _SIZE, _SIZE)
    solutions = labels[:n].reshape(mazes.shape)
    for index, (maze, solution) in enumerate(zip(mazes, solutions, strict=True)):
        if (maze == START).sum() != 1 or (maze == GOAL).sum() != 1:
            raise InputError(f"Maze {index} of {path} needs exactly one start and one goal.")
        if (np.where(solution == PATH, FREE, solution) != maze).any():
            raise InputError(f"The answer to maze {index} of {path} belongs to another maze.")
    queries = [
        _create_query(maze == WALL, *(_list_cells(maze == code)[0] for code in (START, GOAL)))
        for maze in mazes
    ]
    routes = stack_queries("Maze-Hard", queries, seed)
    return replace(routes, listed_cells=np.concatenate(solutions >= START))


def _read_arrays(path: Path) -> list[UInt8Array]:
    """Return the inputs and the labels [n, 900], given either file or their directory."""
    path = path / _INPUTS_FILE if path.is_dir() else path
    arrays = []
    for name in ("inputs.npy", "labels.npy"):
        file_path = path.with_name(path.name[: -len(name)] + name)
        try:
            array = np.load(file_path, mmap_mode="r")
        except (OSError, *CORRUPT_FILE_ERRORS) as error:
            raise InputError(
                f"Cannot read {file_path} ({error}). Maze-Hard needs its inputs and its labels."
            ) from error
        has_shape = array.size and array.shape[1:] in ((_SIZE**2,), (_SIZE, _SIZE))
        if not (has_shape and np.isin(array, range(WALL, PATH + 1)).all()):
            raise InputError(
                f"{file_path} has the shape {array.shape}. Expected [n, {_SIZE**2}], with the "
                f"codes {WALL} to {PATH}."
            )
        arrays.append(array.astype(np.uint8))
    if len(arrays[0]) != len(arrays[1]):
        raise InputError(f"{path} has {len(arrays[0])} mazes, but {len(arrays[1])} labels.")
    return arrays


def _read_csv(path: Path) -> list[UInt8Array]:
    """Return the columns `question` and `answer` as codes [n, 900]."""
    lines = read_text(path).splitlines()
    for delimiter in ",;\t":
        try:
            header, *rows = list(csv.reader(lines, delimiter=delimiter)) or [[]]
        except csv.Error:
            continue
        names = [name.strip().lower() for name in header]
        rows = [row + [""] * len(names) for row in rows if "".join(row).strip()]
        if rows and {"question", "answer"} <= set(names):
            return [
                _encode_mazes([row[names.index(name)] for row in rows], f"{name} in {path}")
                for name in ("question", "answer")
            ]
    raise InputError(f"{path} has no rows with Maze-Hard's columns, question and answer.")


def _encode_mazes(texts: Sequence[str], label: str) -> UInt8Array:
    for index, text in enumerate(texts):
        if invalid_characters := set(text) - set(_CHARACTERS):
            raise InputError(
                f"Maze {index}: the {label} has the character {min(invalid_characters)!r}. "
                f"Expected only {_CHARACTERS!r}."
            )
        if len(text) != _SIZE**2:
            raise InputError(
                f"Maze {index}: the {label} has {len(text)} characters. Expected {_SIZE**2}; "
                "spaces are free cells, so they must not be trimmed."
            )
    return np.array([[_CHARACTERS.index(cell) + WALL for cell in text] for text in texts], np.uint8)


def create_maze_unique_set(split: Split, *, n: int, seed: int) -> RouteSet:
    """Return up to 1,000 Maze-Unique mazes. Seed 0 gives the official train and test splits."""
    validate_count_and_seed(n, seed)
    is_official = seed == 0 and split != "val"
    rng = np.random.default_rng(_UNIQUE_SEED) if is_official else create_rng(seed, split)
    first = _UNIQUE_SPLIT_SIZE * (is_official and split == "test")
    queries = [_generate_unique_maze(rng) for _ in range(first + min(n, _UNIQUE_SPLIT_SIZE))]
    return _create_perfect_maze_set(f"Maze-Unique {split}", queries[first:], seed)


def _generate_unique_maze(rng: Generator) -> Query:
    """The order of the random draws is that of the official generator."""
    path_length = rng.integers(100, 141)
    while True:
        blocked = np.ones((_SIZE, _SIZE), np.bool_)
        lattice = blocked[:-1, :-1]
        lattice[1::2, 1::2] = False
        row, column = (2 * int(rng.integers(_SIZE // 2 - 1)) + 1 for _ in range(2))
        carve_depth_first(lattice, (row, column), rng.integers, _UNIQUE_ROOM_STEPS)
        free_cells = _list_cells(~blocked)
        grid_map = _create_query(blocked, (row, column), (row, column)).grid_map
        for _ in range(200):
            start = free_cells[rng.integers(len(free_cells))]
            tree = search_map(grid_map, start)
            if goals := _list_cells(tree.reached & (tree.cost == path_length)):
                return Query(grid_map, start, goals[rng.integers(len(goals))])


def create_easy_to_hard_set(name: str, split: Split, *, n: int, seed: int) -> RouteSet:
    """Return `n` mazes for a `name` such as "easy-to-hard-59", which ends in their size."""
    validate_count_and_seed(n, seed)
    match = EASY_TO_HARD.fullmatch(name)
    size = int(match[1]) if match and match[1] else 0
    if size < 3 or size % 2 == 0:
        raise InputError(f"{name} names no odd size of 3 or more. Write it as easy-to-hard-59.")
    validate_stack_size(n, size + 2)
    queries = [
        _generate_easy_to_hard_maze(size, split, create_rng(seed, split, size, index))
        for index in range(n)
    ]
    routes = _create_perfect_maze_set(f"easy-to-hard {size} {split}", queries, seed)
    return replace(routes, has_generated_mazes=True)


def _generate_easy_to_hard_maze(size: int, split: Split, rng: Generator) -> Query:
    rooms_per_side = (size + 1) // 2
    while True:
        rooms = np.divmod(rng.choice(rooms_per_side**2, 2, replace=False), rooms_per_side)
        start, goal = map(tuple, (2 * np.transpose(rooms) + 1).tolist())
        blocked = np.ones((size + 2, size + 2), np.bool_)
        blocked[1::2, 1::2] = False
        carve_depth_first(blocked, start, partial(sample_index, rng))
        if is_maze_in_split(blocked, split):
            return _create_query(blocked, start, goal)


def _create_perfect_maze_set(name: str, queries: Sequence[Query], seed: int) -> RouteSet:
    """Return the set of `queries`, each of which has exactly one path."""
    solutions = np.zeros((len(queries), *queries[0].grid_map.shape), np.bool_)
    for solution, query in zip(solutions, queries, strict=True):
        solution[*search_map(*query).get_path(query.goal).T] = True
    return replace(stack_queries(name, queries, seed), listed_cells=np.concatenate(solutions))


def _create_query(blocked: Mask, start: Cell, goal: Cell) -> Query:
    return Query(Map(blocked, np.ones(blocked.shape, np.float32), connectivity=4), start, goal)


def _list_cells(mask: Mask) -> list[Cell]:
    return [(row, column) for row, column in np.argwhere(mask).tolist()]
