"""Moving AI's grid benchmark formats: .map and .scen files."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavesearch.arrays import Cell, Mask, UInt8Array
from wavesearch.errors import MapError
from wavesearch.files import read_text
from wavesearch.maps.grid_map import validate_map_size

FREE_TERRAIN, BLOCKED_TERRAIN = ".GS", "@OTW"
WATER_TERRAIN = "W"  # passable in the benchmark, but not from land
_HEADER = re.compile(r"\s*type\s+octile\s+height\s+(\d{1,18})\s+width\s+(\d{1,18})\s+map\s")


class Scenario(NamedTuple):
    """One line of a .scen file."""

    bucket: int
    map_name: str
    shape: tuple[int, int]  # the map's (height, width)
    start: Cell  # (row, column); the file lists x, the column, first
    goal: Cell
    length: float  # the optimal octile length without corner cutting, rounded


def read_terrain(path: str | Path) -> UInt8Array:
    """Return the ASCII code of each cell of the .map file at `path`."""
    text = read_text(Path(path))
    if not (header := _HEADER.match(text)):
        raise MapError(
            f"{path} is not a Moving AI map. Begin it with the lines "
            "“type octile”, “height H”, “width W” and “map”."
        )
    height, width = map(int, header.groups())
    validate_map_size(height, width)
    rows = text[header.end() :].split()
    if not rows or len(rows) != height or any(len(row) != width for row in rows):
        raise MapError(
            f"{path} does not contain the {height} rows of {width} characters that its header "
            "declares. It may be truncated: download it again, or correct the header."
        )
    cells = "".join(rows)
    if unknown := re.search(f"[^{FREE_TERRAIN}{BLOCKED_TERRAIN}]", cells):
        raise MapError(
            f"Row {unknown.start() // width} of {path} contains {unknown[0]!r}. "
            f"Use {FREE_TERRAIN} for free cells and {BLOCKED_TERRAIN} for blocked ones."
        )
    return np.frombuffer(cells.encode(), np.uint8).reshape(height, width)


def select_terrain(terrain: UInt8Array, characters: str) -> Mask:
    """Return the cells of `terrain` that have one of the `characters`."""
    return np.isin(terrain, list(characters.encode()))


def read_mask(path: str | Path) -> Mask:
    """Return the blocked cells of the .map file at `path`."""
    return select_terrain(read_terrain(path), BLOCKED_TERRAIN)


def read_scenarios(path: str | Path) -> list[Scenario]:
    """Return the scenarios of the .scen file at `path`, with endpoints as (row, column)."""
    numbered_lines = enumerate(read_text(Path(path)).splitlines(), 1)
    lines = [(line_number, line) for line_number, line in numbered_lines if line.strip()]
    if not lines or lines[0][1].split() not in (["version", "1"], ["version", "1.0"]):
        raise MapError(f"{path} is not a Moving AI scenario file. Begin it with “version 1”.")
    scenarios = []
    for line_number, line in lines[1:]:
        try:
            scenarios.append(_parse_scenario(line))
        except ValueError as error:
            raise MapError(
                f"Line {line_number} of {path} is not a scenario. Give nine fields: bucket, map, "
                "width, height, start x, start y, goal x, goal y, length."
            ) from error
    return scenarios


def _parse_scenario(line: str) -> Scenario:
    bucket, remainder = line.split(maxsplit=1)
    map_name, *integers, length = remainder.rsplit(maxsplit=7)  # the name may contain spaces
    width, height, start_x, start_y, goal_x, goal_y = map(int, integers)
    if not 0 <= float(length) < math.inf:
        raise ValueError(length)
    start, goal = (start_y, start_x), (goal_y, goal_x)
    return Scenario(int(bucket), map_name, (height, width), start, goal, float(length))
