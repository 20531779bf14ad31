"""The workloads of `bench --part commands`, and their time and peak memory in a new process."""

from __future__ import annotations

import io
import math
import os
import re
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

import wavesearch as ws
from wavesearch.benchmarks.measurement import (
    HOUSE_SPACING_DEGREES,
    HOUSE_SPACING_M,
    TOWN_WEST,
    generate_town,
    generate_tracks,
    get_town_path,
    measure_resources,
    run_in_subprocess,
)
from wavesearch.errors import InputError
from wavesearch.files import FORMAT_VERSION, get_packaged_path
from wavesearch.hardware import describe_hardware, get_library_versions

if TYPE_CHECKING:
    from wavesearch.search.query import Query

_COMPILED_CACHES = ("kernels", "onnx")  # kept between workloads; all other caches are deleted

type Row = dict[str, Any]
type EntryPoint = Callable[[list[str]], None]  # runs a command line, and raises SystemExit


def measure_workloads(names: Sequence[str], seed: int, entry_point: EntryPoint) -> Row:
    """Return the record of the workloads `names`, or of all if it is empty.

    `entry_point` is the `wavesearch` command's function, which this package cannot import.
    """
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise InputError(f"There is no item {unknown[0]!r}. Choose from: {', '.join(WORKLOADS)}.")
    selected = names or [name for name in WORKLOADS if "serve" not in name or find_spec("fastapi")]
    jobs = [
        (name, size)
        for name, workload in WORKLOADS.items()
        if name in selected
        for size in workload.scale.sizes
    ]

    @cache
    def measure_once(name: str, size: int) -> Row:
        if prerequisite := WORKLOADS[name].prerequisite:
            measure_once(prerequisite, size)
        return _measure_workload(name, size, seed, Path(directory), entry_point)

    with tempfile.TemporaryDirectory() as directory:
        for km2 in TOWN_AREAS.sizes:
            run_in_subprocess(generate_town, Path(directory), km2)
        rows = [measure_once(*job) for job in tqdm(jobs, leave=False, disable=None)]
    return {
        "format": FORMAT_VERSION,
        "seed": seed,
        "hardware": describe_hardware(),
        "versions": get_library_versions("torch", "onnxruntime", "numba"),
        "costs": rows,
    }


def _measure_workload(
    name: str, size: int, seed: int, directory: Path, entry_point: EntryPoint
) -> Row:
    """Maps and route sets are rebuilt. A run that had to compile is measured a second time."""
    workload, cache_directory = WORKLOADS[name], directory / "cache"

    def list_compiled_files() -> set[Path]:
        return {path for name in _COMPILED_CACHES for path in (cache_directory / name).rglob("*")}

    for _attempt in range(2):
        for path in cache_directory.glob("*/"):
            if workload.includes_compilation or path.name not in _COMPILED_CACHES:
                shutil.rmtree(path)
        compiled_files = list_compiled_files()
        usage = run_in_subprocess(_run_workload, name, size, seed, directory, entry_point)
        if workload.includes_compilation or list_compiled_files() == compiled_files:
            break
    metadata = {"item": name, "size": size or None, "unit": workload.scale.unit or None}
    return metadata | {key: value and round(value, 4) for key, value in usage.items()}


def _run_workload(name: str, size: int, seed: int, directory: Path, entry_point: EntryPoint) -> Row:
    os.chdir(directory)
    os.environ.update(WAVESEARCH_CACHE=str(directory / "cache"), HF_HUB_OFFLINE="1")
    if isinstance(definition := WORKLOADS[name].definition, str):
        job = _prepare_command(definition, size, seed, entry_point, WORKLOADS[name].url)
    else:
        job = definition(size, seed)
    with measure_resources() as usage:
        job()
    return usage


def _prepare_command(template: str, size: int, seed: int, entry_point: EntryPoint, url: str) -> Job:
    run_directory = Path(f"run-{size}")
    if "{run}" in template and not run_directory.exists():
        ignore = shutil.ignore_patterns("results")
        shutil.copytree(get_packaged_path("runs/frontier"), run_directory, ignore=ignore)
    start, goal = (f"{lat},{lon}" for lon, lat in get_town_endpoints(size))
    if "{tracks}" in template:
        generate_tracks(_TRACKS, size, _SMALL_TOWN_KM2, seed)
    if "{monaco}" in template:  # a copy, since the package's path may hold a space
        shutil.copy(get_packaged_path(f"data/extracts/{_MONACO}"), _MONACO)
    files = {
        "town": get_town_path(size),
        "run": run_directory,
        "tracks": _TRACKS,
        "monaco": _MONACO,
    }
    command_line = template.format(n=size, seed=seed, start=start, goal=goal, **files)
    output = io.StringIO()

    def run_command() -> None:
        try:
            entry_point(command_line.split())
        except SystemExit as stop:
            if stop.code:
                message = f"`wavesearch {command_line}` failed: {output.getvalue()}"
                raise InputError(message) from None

    def run_redirected() -> None:
        with redirect_stdout(output), redirect_stderr(output):
            if command_line.startswith("serve"):
                _wait_for_first_response(run_command, output, url)
            else:
                run_command()

    return run_redirected


def _wait_for_first_response(serve: Job, output: io.StringIO, url: str) -> None:
    """The server keeps running on a daemon thread, and ends with this process."""
    result: Future[object] = Future()

    def run_server() -> None:
        try:
            result.set_result(serve())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run_server, daemon=True).start()
    while not (address := re.search(r"http://(\S+)/", output.getvalue())):
        if wait([result], timeout=0.01).done:
            result.result()
    connection = HTTPConnection(address[1], timeout=60)
    connection.request("GET", url)
    response = connection.getresponse()
    content = response.read()
    if response.status != HTTPStatus.OK:
        raise InputError(f"GET {url} failed with status {response.status}: {content.decode()}")


type Job = Callable[[], object]

_SMALL_TOWN_KM2, _LARGE_TOWN_KM2 = 1, 20  # the second is ten times Helsinki's extract
_SMALL_TOWN, _LARGE_TOWN = map(get_town_path, (_SMALL_TOWN_KM2, _LARGE_TOWN_KM2))
_MONACO, _TRACKS = Path("monaco.osm.pbf"), Path("tracks.geojson")
# The endpoints fit the window of every packaged network.
_FIRST_ROUTE = "route {monaco} --from 43.7345,7.4180 --to 43.7351,7.4190 --planner"
_TOWN_ROUTE = f"route {_LARGE_TOWN} --from {{start}} --to {{goal}}"
_CENTRAL_CROSSING = 90  # its index along each axis of the large town


@dataclass(frozen=True)
class InputScale:
    """A small input size, and a large one of about ten times the typical size."""

    unit: str = ""
    sizes: tuple[int, ...] = (0,)


TOWN_AREAS = InputScale("km² of town", (_SMALL_TOWN_KM2, _LARGE_TOWN_KM2))
ROUTE_COUNTS = InputScale("routes", (10, 1000))
DISTANCES = InputScale("m apart", (50, 2500))
SHORT_DISTANCES = InputScale("m apart", (50, 500))
WINDOW_SIZES = InputScale("m a side", (64, 810))  # ten times the area of a 256 m window
POINT_COUNTS = InputScale("points", (10, 10_000))
TRACK_COUNTS = InputScale("tracks", (10, 200))
MAZE_COUNTS = InputScale("mazes", (10, 1000))


@dataclass(frozen=True)
class Workload:
    """`definition` is a command-line template, or a function from (size, seed) to the timed job."""

    definition: str | Callable[[int, int], Job]
    scale: InputScale = InputScale()
    prerequisite: str = ""  # the workload whose output files it reads
    includes_compilation: bool = False  # it starts with an empty cache
    url: str = "/api/setup"  # the request that ends a `serve` workload


def get_town_endpoints(distance_m: int) -> list[tuple[float, float]]:
    """Return (lon, lat) of two crossings about `distance_m` apart, on the large town's diagonal."""
    house_count = round(distance_m / HOUSE_SPACING_M / math.sqrt(2))
    first_index = _CENTRAL_CROSSING - house_count // 2
    offsets = [index * HOUSE_SPACING_DEGREES for index in (first_index, first_index + house_count)]
    return [(TOWN_WEST + degrees, degrees) for degrees in offsets]


def _create_query(distance_m: int) -> Query:
    from wavesearch.search.query import Query

    grid_map = ws.load_map(_LARGE_TOWN)
    start, goal = (grid_map.to_pixel(*lonlat) for lonlat in get_town_endpoints(distance_m))
    return Query(grid_map, start, goal)


def _load_warm_planner(name: str) -> ws.Planner:
    planner = ws.load_planner(name)
    _ = planner.route(ws.Map.from_mask([[False] * 3]), (0, 0), (0, 2)).polyline
    return planner


def _prepare_load_map(km2: int, _seed: int, *, cached: bool = False) -> Job:
    load = partial(ws.load_map, get_town_path(km2))
    if cached:
        run_in_subprocess(load)
    return load


def _prepare_from_mask(km2: int, _seed: int) -> Job:
    return partial(ws.Map.from_mask, ws.load_map(get_town_path(km2)).blocked)


def _prepare_window(size: int, _seed: int) -> Job:
    return partial(ws.load_map(_LARGE_TOWN).window, 0, 0, size, size)


def _prepare_to_pixel(count: int, _seed: int) -> Job:
    grid_map, start, _ = _create_query(0)
    lonlat = grid_map.to_lonlat(*start)
    return lambda: [grid_map.to_pixel(*lonlat) for _ in range(count)]


def _prepare_to_lonlat(count: int, _seed: int) -> Job:
    grid_map, start, _ = _create_query(0)
    return lambda: [grid_map.to_lonlat(*start) for _ in range(count)]


def _prepare_route(distance_m: int, _seed: int, *, name: str = "frontier") -> Job:
    return partial(_load_warm_planner(name).route, *_create_query(distance_m))


def _prepare_routes(count: int, seed: int) -> Job:
    from wavesearch.routes.sampling import sample_map_pairs

    routes = sample_map_pairs(_LARGE_TOWN, (20, 30), n=count, seed=seed)
    return partial(_load_warm_planner("frontier").routes, list(map(routes.get_query, range(count))))


def _prepare_trace(km2: int, _seed: int, *, name: str = "frontier") -> Job:
    grid_map = ws.load_map(get_town_path(km2))
    steps = _load_warm_planner(name).trace(grid_map, (500, 500), (675, 675))
    return partial(deque, steps, 0)


def _prepare_prices(km2: int, _seed: int) -> Job:
    return partial(ws.load_price_model().apply, ws.load_map(get_town_path(km2), classes=True))


def _prepare_route_fields(distance_m: int, _seed: int) -> Job:
    route = _load_warm_planner("exact").route(*_create_query(distance_m))
    return lambda: (route.polyline, route.length_m, route.cost, route.drawing)


def _prepare_dataset(count: int, seed: int) -> Job:
    create_dataset = partial(ws.TeacherDataset, "helsinki", n=count, seed=seed)
    return lambda: deque(map(create_dataset().__getitem__, range(count)), 0)


WORKLOADS = {
    "first-demo": Workload("demo", includes_compilation=True),
    **{
        f"first-route-{name}": Workload(f"{_FIRST_ROUTE} {name}", includes_compilation=True)
        for name in ("frontier", "dense", "latent", "published-small")
    },
    "first-serve": Workload("serve --port 0 --no-browser", includes_compilation=True),
    "help": Workload("--help"),
    "demo": Workload("demo"),
    "build": Workload("build {town} --n 100", TOWN_AREAS),
    "route": Workload(f"{_TOWN_ROUTE} --out walk.geojson", DISTANCES),
    "route-dense": Workload(f"{_TOWN_ROUTE} --planner dense", SHORT_DISTANCES),
    "route-latent": Workload(f"{_TOWN_ROUTE} --planner latent", SHORT_DISTANCES),
    "route-prefer": Workload(f"{_TOWN_ROUTE} --prefer footways", SHORT_DISTANCES),
    "train": Workload(
        "train frontier --district {n}-km2.toml --seed {seed} --out trained --overwrite "
        "--set steps=20 --set validations=0",
        TOWN_AREAS,
        prerequisite="build",
    ),
    "train-latent": Workload(
        "train latent --district helsinki --seed {seed} --out trained-latent --overwrite "
        "--set steps=20 --set validations=0"
    ),
    "train-prices": Workload(
        f"train prices --district {_SMALL_TOWN} --examples {{tracks}} --seed {{seed}} "
        "--out trained-prices --overwrite --set steps=20 --set validations=0",
        TRACK_COUNTS,
    ),
    "eval": Workload("eval {run} --district helsinki --n {n} --seed {seed} --save", ROUTE_COUNTS),
    "eval-pairs": Workload(
        "eval frontier --district {town} --pairs 20-30 --n 100 --seed {seed}", TOWN_AREAS
    ),
    "eval-mazes": Workload("eval frontier --district maze-unique --n {n}", MAZE_COUNTS),
    "eval-examples": Workload(
        f"eval exact --district {_SMALL_TOWN} --examples {{tracks}} --prefer footways", TRACK_COUNTS
    ),
    "gif": Workload("gif frontier --district monaco --window {n} --seed {seed}", WINDOW_SIZES),
    "compare": Workload("compare exact straight --n {n} --seed {seed}", ROUTE_COUNTS),
    "export": Workload("export --n {n} --seed {seed}", ROUTE_COUNTS),
    "walkers": Workload("walkers spider --size 9 --n {n} --seed {seed}", MAZE_COUNTS),
    "serve": Workload("serve {town} --port 0 --no-browser", TOWN_AREAS),
    "serve-prefer": Workload(
        "serve {town} --port 0 --no-browser", TOWN_AREAS, url="/api/map?key=own&prefer=footways"
    ),
    "push": Workload("push {run} owner/name --dry-run", ROUTE_COUNTS, prerequisite="eval"),
    "bundle": Workload("bundle {run} --out {n}.tar.gz", ROUTE_COUNTS, prerequisite="eval"),
    "reproduce": Workload("reproduce {n}.tar.gz", ROUTE_COUNTS, prerequisite="bundle"),
    "load_map": Workload(_prepare_load_map, TOWN_AREAS),
    "load_map-cached": Workload(partial(_prepare_load_map, cached=True), TOWN_AREAS),
    "Map.from_mask": Workload(_prepare_from_mask, TOWN_AREAS),
    "Map.window": Workload(_prepare_window, WINDOW_SIZES),
    "Map.to_pixel": Workload(_prepare_to_pixel, POINT_COUNTS),
    "Map.to_lonlat": Workload(_prepare_to_lonlat, POINT_COUNTS),
    "load_planner": Workload(lambda *_: lambda: ws.load_planner("frontier")),
    "Planner.route": Workload(_prepare_route, DISTANCES),
    "Planner.route-exact": Workload(partial(_prepare_route, name="exact"), DISTANCES),
    "Planner.route-latent": Workload(partial(_prepare_route, name="latent"), SHORT_DISTANCES),
    "Planner.routes": Workload(_prepare_routes, ROUTE_COUNTS),
    "Planner.trace": Workload(_prepare_trace, TOWN_AREAS),
    "Planner.trace-latent": Workload(partial(_prepare_trace, name="latent"), TOWN_AREAS),
    "load_price_model": Workload(lambda *_: lambda: ws.load_price_model()),
    "PriceModel.apply": Workload(_prepare_prices, TOWN_AREAS),
    "Route": Workload(_prepare_route_fields, DISTANCES),
    "TeacherDataset": Workload(_prepare_dataset, ROUTE_COUNTS),
}
