"""The timing harness of all benchmarks and diagnostics, and a synthetic town of any size."""

from __future__ import annotations

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from wavesearch.files import write_json
from wavesearch.hardware import get_peak_memory_mb

WAVESEARCH_COMMAND = (sys.executable, "-m", "wavesearch")
HOUSE_SPACING_M = 25
HOUSE_SPACING_DEGREES = HOUSE_SPACING_M / 111_000
TOWN_WEST = 3  # degrees east; the town's southern edge is the equator
_TRACK_STEPS = 8  # from one crossing to the next


def run_in_subprocess[R](function: Callable[..., R], *arguments: object) -> R:
    """Return `function(*arguments)`, run in a new process with its own imports and peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def measure_resources() -> Iterator[dict[str, Any]]:
    """Yield a dict that is filled when the block ends.

    `wall_s` and `cpu_s` are the block's seconds. `peak_mb` is the peak memory of the whole
    process, or None where the platform does not report it.
    """
    usage: dict[str, Any] = {}
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    yield usage
    usage.update(
        wall_s=time.perf_counter() - wall_start,
        cpu_s=time.process_time() - cpu_start,
        peak_mb=get_peak_memory_mb(),
    )


def measure_command(*arguments: str | Path) -> dict[str, float]:
    """Run `wavesearch ARGUMENTS` in a child process, and return its `wall_s` and `cpu_s`."""
    before = os.times()
    with measure_resources() as usage:
        subprocess.run([*WAVESEARCH_COMMAND, *arguments], check=True, capture_output=True)
    after = os.times()
    user_s = after.children_user - before.children_user
    system_s = after.children_system - before.children_system
    return {"wall_s": usage["wall_s"], "cpu_s": user_s + system_s}


@contextmanager
def use_empty_cache() -> Iterator[Path]:
    """Point WAVESEARCH_CACHE at a temporary directory during the block, and yield it."""
    previous = os.environ.get("WAVESEARCH_CACHE")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["WAVESEARCH_CACHE"] = directory
        try:
            yield Path(directory)
        finally:
            if previous is None:
                del os.environ["WAVESEARCH_CACHE"]
            else:
                os.environ["WAVESEARCH_CACHE"] = previous


def compute_medians(measurements: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the median of each key over repeated `measurements`, rounded to two decimals."""
    return {key: round(median(row[key] for row in measurements), 2) for key in measurements[0]}


def get_town_path(km2: int) -> Path:
    """Return the file name under which `generate_town` writes a town of `km2` km²."""
    return Path(f"{km2}-km2.osm.pbf")


def generate_town(directory: Path, km2: int) -> Path:
    """Write a square OSM extract of `km2` km² with a house every 25 m, and return its path."""
    import osmium
    from osmium.osm import mutable

    path, spacing = directory / get_town_path(km2), HOUSE_SPACING_DEGREES
    houses_per_row = round(math.sqrt(km2) * 1000 / HOUSE_SPACING_M)
    size_degrees = houses_per_row * spacing
    header = osmium.io.Header()
    header.add_box(osmium.osm.Box(TOWN_WEST, 0, TOWN_WEST + size_degrees, size_degrees))
    corners = ((0.1, 0.1), (0.8, 0.2), (0.7, 0.8), (0.2, 0.7))
    with osmium.SimpleWriter(str(path), header=header) as writer:
        for house in range(houses_per_row**2):
            row, column = divmod(house, houses_per_row)
            for node_id, (x, y) in enumerate(corners, 4 * house + 1):
                lonlat = TOWN_WEST + (column + x) * spacing, (row + y) * spacing
                writer.add(mutable.Node(id=node_id, location=lonlat))
        for house in range(houses_per_row**2):
            nodes = [4 * house + corner for corner in (1, 2, 3, 4, 1)]
            writer.add(mutable.Way(id=house + 1, nodes=nodes, tags={"building": "yes"}))
    return path


def generate_tracks(path: Path, count: int, km2: int, seed: int) -> Path:
    """Write a GeoJSON file of `count` walks of about 200 m, in the town of `km2` km²."""
    rng, features = random.Random(seed), []
    crossing_count = round(math.sqrt(km2) * 1000 / HOUSE_SPACING_M)
    for _ in range(count):
        x, y = (rng.randrange(1, crossing_count - _TRACK_STEPS) for _ in range(2))
        points = []
        for _ in range(_TRACK_STEPS + 1):
            points.append([TOWN_WEST + x * HOUSE_SPACING_DEGREES, y * HOUSE_SPACING_DEGREES])
            x, y = rng.choice([(x + 1, y), (x, y + 1)])
        geometry = {"type": "LineString", "coordinates": points}
        features.append({"type": "Feature", "properties": {}, "geometry": geometry})
    write_json(path, {"type": "FeatureCollection", "features": features})
    return path
