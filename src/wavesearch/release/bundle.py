"""A bundle: one file with a run, its records, and the maps and routes that reproduce them."""

from __future__ import annotations

import glob
import hashlib
import importlib.metadata
import io
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from wavesearch.config import BaseConfig, parse_json
from wavesearch.errors import InputError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.evaluation.record import EvaluationRecord, RouteSetMetadata
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.files import (
    CORRUPT_FILE_ERRORS,
    FORMAT_VERSION,
    check_format_version,
    create_temporary_directory,
    get_packaged_path,
)
from wavesearch.hardware import get_library_versions
from wavesearch.maps.grid_map import Map
from wavesearch.maps.store import read_map, save_map
from wavesearch.planners import load_planner
from wavesearch.prices.preference import load_preference
from wavesearch.release.archive import MAX_BYTES, extract_archive, write_archive
from wavesearch.release.price_bundle import ReproducedPrice, find_training_map, reproduce_prices
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import RouteSet
from wavesearch.runs.run import Run

MANIFEST_FILE = "bundle.json"
RUN_DIRECTORY = "run"
_PRICE_MAP_FILE = "grounds/district.npz"
_ROUTES_HEADER = "top,left,height,width,start_row,start_column,goal_row,goal_column"


class BundledSet(BaseConfig):
    """One record, and what reproduces it. Paths are relative to the bundle's root."""

    record: str
    ground: str  # the saved map
    window: PositiveInt | None  # passed to `load_planner`
    band_edges_m: tuple[float, ...] = Field(min_length=1)  # of the length buckets
    routes: str  # a CSV file of integers: each route's window and endpoints


class Manifest(BaseConfig):
    format: int = FORMAT_VERSION
    run: str
    versions: dict[str, str | None]  # of libraries
    credits: tuple[str, ...]  # the maps' attributions
    sets: tuple[BundledSet, ...]
    # The saved map of a price run, which has no sets.
    price_map: str | None = Field(default=None, exclude_if=lambda name: name is None)

    @model_validator(mode="after")
    def _validate_content(self) -> Self:
        if not (self.sets or self.price_map):
            raise ValueError("sets is empty")
        return self


class SkippedSet(NamedTuple):
    """A recorded route set that cannot be rebuilt."""

    name: str
    reason: str


@dataclass(frozen=True)
class ReproducedSet:
    """The outcomes of one bundled route set, as recorded and as run again."""

    record: EvaluationRecord
    recorded: SuccessRate
    reproduced: SuccessRate
    changed_indices: list[int]  # of the routes that only one of the two solved

    def is_within(self, tolerance_percent: float) -> bool:
        return 100 * len(self.changed_indices) <= tolerance_percent * self.recorded.n

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.record.route_set_title,
            "rule": self.record.rule,
            "rules_version": self.record.rules_version,
            "recorded": self.recorded.to_json(),
            "reproduced": self.reproduced.to_json(),
            "changed": self.changed_indices,
        }

    def create_row(self, tolerance_percent: float) -> dict[str, object]:
        return {
            "Routes": self.record.route_set_title,
            "Rule": self.record.rule_label,
            "Recorded": self.recorded.format_counts(),
            "Reproduced": self.reproduced.format_counts(),
            "Outcomes changed": len(self.changed_indices),
            "Agrees": self.is_within(tolerance_percent),
        }


def write_bundle(
    run: Run, target: Path, *, only: Sequence[str] = (), maps_directory: Path | None = None
) -> tuple[Manifest, list[SkippedSet]]:
    """Write the bundle of `run` to `target`; return its manifest and the sets that were skipped.

    `only` selects the sets whose names start with one of its prefixes. `maps_directory` is
    searched for their map files. Raise InputError if no set can be rebuilt, for any one prefix.
    """
    has_prices = run.spec.kind == "prices"
    records = {} if has_prices else _select_records(run, only)
    files = {f"{RUN_DIRECTORY}/{name}": data for name, data in run.read_shared_files().items()}
    bundled_sets, bundled_names, skipped_sets, attributions = [], [], [], set()
    for path, record in records.items():
        try:
            routes = _rebuild_routes(record.set, maps_directory)
        except InputError as error:
            skipped_sets.append(SkippedSet(record.set.name, str(error)))
            continue
        map_content = _encode_map(routes.grid_map)
        bundled_set = BundledSet(
            record=f"{RUN_DIRECTORY}/results/{path.name}",
            ground=f"grounds/{hashlib.sha256(map_content).hexdigest()[:16]}.npz",
            window=record.set.choice.window if record.set.choice else None,
            band_edges_m=routes.bucket_edges_m,
            routes=f"routes/{routes.fingerprint}.csv",
        )
        files |= {bundled_set.ground: map_content, bundled_set.routes: _encode_routes(routes)}
        bundled_sets.append(bundled_set)
        bundled_names.append(record.set.name)
        attributions.add(routes.grid_map.credit)
    if has_prices:
        grid_map = find_training_map(run, maps_directory)
        files[_PRICE_MAP_FILE] = _encode_map(grid_map)
        attributions.add(grid_map.credit)
    elif _find_unmatched_prefix(only or [""], bundled_names) is not None:
        raise InputError(f"No bundle was written. {format_skipped_sets(skipped_sets)}")
    manifest = Manifest(
        run=run.name,
        versions=get_library_versions("wavesearch", "numpy", "numba", "torch", "onnxruntime"),
        credits=tuple(sorted(filter(None, attributions))),
        sets=tuple(bundled_sets),
        price_map=_PRICE_MAP_FILE if has_prices else None,
    )
    licence = importlib.metadata.distribution("wavesearch").read_text("licenses/LICENSE") or ""
    files |= {
        MANIFEST_FILE: manifest.model_dump_json(indent=1).encode(),
        "LICENSE": licence.encode(),
        "DATA_LICENSES.md": get_packaged_path("DATA_LICENSES.md").read_bytes(),
    }
    write_archive(files, target)
    return manifest, skipped_sets


def format_skipped_sets(skipped_sets: Sequence[SkippedSet]) -> str:
    """Return a message that lists `skipped_sets`, one per line."""
    return (
        "These route sets cannot be rebuilt; name the directory of their maps with --maps:\n"
        + "\n".join(f"  {name}: {reason}" for name, reason in skipped_sets)
    )


def reproduce_bundle(
    path: Path, *, n: int | None = None, threads: int | None = None, trust_code: bool = False
) -> Iterator[ReproducedSet | ReproducedPrice]:
    """Run each set of the bundle `path` again, under its record's rule version, and yield it.

    `n` limits each set to its first routes. `threads` and `trust_code` are as in `load_planner`.
    """
    with create_temporary_directory() as directory_name:
        extract_archive(path, directory := Path(directory_name))
        try:
            manifest, run = _read_manifest(directory, path), Run.open(directory / RUN_DIRECTORY)
            loaded_sets = [_load_set(bundled_set, directory, run) for bundled_set in manifest.sets]
            if manifest.price_map:
                yield from reproduce_prices(run, _read_bundled_map(directory, manifest.price_map))
        except (OSError, *CORRUPT_FILE_ERRORS) as error:
            raise InputError(f"{path} is not a valid bundle. {error}") from error
        for code in () if trust_code else run.custom_code.values():
            code.check_trusted(manifest.run, f"{RUN_DIRECTORY}/{code.module} in {path}")
        for bundled_set, (record, routes) in zip(manifest.sets, loaded_sets, strict=True):
            planner = load_planner(
                run.directory, threads=threads, window=bundled_set.window, trust_code=True
            )
            routes = routes[:n]
            report = evaluate(planner, routes, progress=True, rules_version=record.rules_version)
            outcomes = record.get_outcomes()[:n]
            changed_indices = [
                index
                for index, score in enumerate(report.records)
                if score.solved != outcomes[index]
            ]
            recorded = SuccessRate(sum(outcomes), len(outcomes))
            yield ReproducedSet(record, recorded, report.solved, changed_indices)


def _select_records(run: Run, prefixes: Sequence[str]) -> dict[Path, EvaluationRecord]:
    if run.spec.kind == "walker":
        raise InputError(
            f"{run.name} is a walker, and a bundle holds routes. Share its directory, or push it: "
            "`wavesearch walkers` generates the same mazes from --seed."
        )
    if not (records := run.read_free_running_records()):
        hint = (
            f"First run: wavesearch eval {shlex.quote(str(run.directory))} --save"
            if run.is_writable
            else f"Copy {run.directory}, and run eval --save on the copy."
        )
        raise InputError(f"{run.name} has no free-running results of its current weights. {hint}")
    names = sorted({record.set.name for record in records.values()})
    if (prefix := _find_unmatched_prefix(prefixes, names)) is not None:
        raise InputError(f"No set's name starts with {prefix!r}. They are: {'; '.join(names)}.")
    selected = tuple(prefixes) or ("",)
    return {
        path: record for path, record in records.items() if record.set.name.startswith(selected)
    }


def _find_unmatched_prefix(prefixes: Sequence[str], names: Sequence[str]) -> str | None:
    unmatched = (
        prefix for prefix in prefixes if not any(name.startswith(prefix) for name in names)
    )
    return next(unmatched, None)


def _rebuild_routes(metadata: RouteSetMetadata, maps_directory: Path | None) -> RouteSet:
    if metadata.choice is None:
        raise InputError("Its routes were not sampled from a district.")
    districts = [metadata.choice.district]
    if maps_directory:  # several files may have this name; the fingerprint tells which was scored
        pattern = glob.escape(Path(metadata.choice.district).name or ".")
        districts += map(str, sorted(maps_directory.rglob(pattern)))
    for district in districts:
        options: dict[str, Any] = {**metadata.choice.to_json(), "district": district}
        try:
            if name := options.get("prefer"):
                options["prefer"] = load_preference(str(name))
            routes = select_route_set(**options, n=metadata.n, seed=metadata.seed)
        except (InputError, FileNotFoundError) as error:
            cause = error.__cause__ or error
            reason = (
                f"There is no file {cause.filename}."
                if isinstance(cause, FileNotFoundError)
                else str(error)
            )
        else:
            if routes.fingerprint == metadata.fingerprint:
                return routes
            reason = f"{district} gives other routes than when it was scored. Score it again."
    raise InputError(reason)


def _encode_map(grid_map: Map) -> bytes:
    with create_temporary_directory() as directory:
        save_map(grid_map, path := Path(directory, "map.npz"))
        return path.read_bytes()


def _encode_routes(routes: RouteSet) -> bytes:
    rows = np.hstack([routes.windows, routes.endpoints.reshape(-1, 4)])
    np.savetxt(buffer := io.BytesIO(), rows, "%d", ",", header=_ROUTES_HEADER, comments="")
    return buffer.getvalue()


def _read_manifest(directory: Path, bundle_path: Path) -> Manifest:
    data = parse_json(_get_member_path(directory, MANIFEST_FILE).read_bytes())
    if isinstance(data, dict):
        check_format_version(data.get("format"), bundle_path)
    return Manifest.from_dict(data, MANIFEST_FILE)


def _get_member_path(directory: Path, name: str) -> Path:
    """Return the extracted file `name`. A manifest cannot name a file outside `directory`."""
    if (path := directory / name) not in directory.rglob("*"):
        raise InputError(f"It has no file {name}.")
    return path


def _read_bundled_map(directory: Path, name: str) -> Map:
    with zipfile.ZipFile(path := _get_member_path(directory, name)) as planes:
        if sum(plane.file_size for plane in planes.infolist()) > 2 * MAX_BYTES:
            raise InputError(f"{name} is larger than any map.")
    return read_map(path)


def _load_set(
    bundled_set: BundledSet, directory: Path, run: Run
) -> tuple[EvaluationRecord, RouteSet]:
    """Return the record and its routes, after checking that they and `run` belong together."""
    record_path, routes_path = (
        _get_member_path(directory, name) for name in (bundled_set.record, bundled_set.routes)
    )
    record = EvaluationRecord.from_json(parse_json(record_path.read_bytes()), bundled_set.record)
    grid_map = _read_bundled_map(directory, bundled_set.ground)
    rows = np.loadtxt(routes_path, np.int64, delimiter=",", skiprows=1, usecols=range(8), ndmin=2)
    windows, endpoints = rows[:, :4], rows[:, 4:].reshape(-1, 2, 2)
    origins, sizes = windows[:, :2], windows[:, 2:]
    is_inside = (sizes <= grid_map.shape - origins).all() and (endpoints < sizes[:, None]).all()
    if rows.min() < 0 or not is_inside:  # the compiled kernels check no index
        raise InputError(f"A route in {bundled_set.routes} leaves its map.")
    routes = RouteSet(
        record.set.name, grid_map, windows, endpoints, record.set.seed, bundled_set.band_edges_m
    )
    if record.weights_digest != run.weights_digest:
        raise InputError(f"{bundled_set.record} was made with other weights.")
    if (record.set.fingerprint, record.set.n) != (routes.fingerprint, len(routes)):
        raise InputError(f"{bundled_set.record} was made on other routes.")
    return record, routes
