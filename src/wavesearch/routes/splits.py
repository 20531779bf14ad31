"""Disjoint splits of generated mazes.

Each split has its own random stream, but small mazes recur by chance. Each small layout therefore
belongs to one split, whatever the seed, and the other splits reject it.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict

import numpy as np

from wavesearch.arrays import Mask
from wavesearch.geometry import CellRectangle
from wavesearch.routes.district_config import Split
from wavesearch.routes.sets import RouteSet

MAX_PARTITIONED_SIZE = 25  # in cells; with more than 12 × 12 rooms, no layout recurs by chance
_SPLIT_BY_BUCKET: tuple[Split, ...] = ("train", "train", "val", "test")
# A maze of 2 × 2 rooms has one of these doors closed, so its four layouts are rotations of one.
_MIN_SIZE, _MIN_SIZE_DOORS = 5, ([1, 2, 3, 2], [2, 3, 2, 1])


def is_maze_in_split(blocked: Mask, split: Split) -> bool:
    """Return whether `split` may use the square maze `blocked`, whose corridors are one cell wide.

    A layout shares its split with its rotations and reflections, since training augments with them.
    """
    if len(blocked) > MAX_PARTITIONED_SIZE:
        return True
    if len(blocked) == _MIN_SIZE:
        return _SPLIT_BY_BUCKET[blocked[_MIN_SIZE_DOORS].argmax()] == split
    canonical_layout = min(
        np.rot90(layout, turn_count).tobytes()
        for layout in (blocked, blocked.T)
        for turn_count in range(4)
    )
    # With this byte, every split gets some of the few layouts of 3 × 3 rooms.
    bucket = hashlib.sha256(canonical_layout).digest()[1] % len(_SPLIT_BY_BUCKET)
    return _SPLIT_BY_BUCKET[bucket] == split


def describe_maze_shortage(routes: RouteSet) -> str | None:
    """Return a warning if a size of the generated mazes in `routes` has too few layouts."""
    layouts_by_size: dict[int, list[bytes]] = defaultdict(list)
    for window in map(CellRectangle._make, routes.windows.tolist()):
        if routes.has_generated_mazes and window.height <= MAX_PARTITIONED_SIZE:
            layouts_by_size[window.height].append(routes.grid_map.blocked[window.region].tobytes())
    sentences = [
        f"There are too few mazes of {size} × {size} cells: {len(layouts):,} routes use "
        f"{len(set(layouts)):,} distinct"
        + (", which the other splits have in rotated form." if size == _MIN_SIZE else ".")
        for size, layouts in layouts_by_size.items()
        if size == _MIN_SIZE or len(set(layouts)) < len(layouts)
    ]
    return " ".join(sentences) or None
