"""The results of several planners on one route set, and the file that stores them."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from pydantic import Field, model_validator

from wavesearch.config import BaseConfig
from wavesearch.errors import InputError
from wavesearch.evaluation.record import (
    EvaluationRecord,
    RouteSetMetadata,
    create_record_error,
    read_record_data,
)
from wavesearch.evaluation.statistics import MeanDifference, PairedDifference, SuccessRate
from wavesearch.files import FORMAT_VERSION, check_format_version, compute_digest, write_text
from wavesearch.runs.run import CONFIG_FILE, Run, find_training_stages

COMPARISON_FILE = "comparison.json"
_MAX_MAP_SIZE_COUNT = 12


class PlannerMetadata(BaseConfig):
    """What a planner is given, and what it cost. None is unknown or not applicable."""

    given: str | None = None  # a description of its inputs
    parameters: int | None = None
    steps: tuple[int, ...] = ()  # of each training stage
    seed: int | None = None
    cpu_minutes: float | None = None  # summed over those stages
    every_stage: bool = True  # False if the run of an earlier stage was not found
    recipe_digest: str | None = None  # equal for runs that differ only by their seed

    @classmethod
    def from_record(cls, record: EvaluationRecord, run: Run | None = None) -> Self:
        """Return what `record` says of its planner, and what `run` says of its training."""
        if run is None:
            return cls(given=record.given, parameters=record.parameters)
        stages, found_every_stage = find_training_stages(run)
        minutes = [(stage.config.training or {}).get("cpu_minutes") for stage in stages]
        return cls(
            given=record.given or run.spec.input_description,
            parameters=record.parameters or (run.config.training or {}).get("parameters"),
            steps=tuple(stage.config.recipe["steps"] for stage in stages if stage.config.recipe),
            seed=(run.config.recipe or {}).get("seed"),
            cpu_minutes=None if None in minutes else round(sum(filter(None, minutes)), 1),
            every_stage=found_every_stage,
            recipe_digest=_compute_recipe_digest(stages) if run.config.recipe else None,
        )


class ComparisonEntry(BaseConfig):
    """One planner's result. An entry made from an evaluation record has no time and no tiles."""

    report: EvaluationRecord
    about: PlannerMetadata = PlannerMetadata()
    ms: float | None = None  # per route, in the planner alone: CPU time, or wall time on a GPU
    tiles: dict[int, str] = Field(default_factory=dict)  # drawings by route index, as base64 PNG
    sides: tuple[int, ...] = ()  # the size of each route's map, if the sizes differ
    credit: str = ""  # the map's attribution

    @property
    def name(self) -> str:
        mode = self.report.mode_label
        return self.report.planner + ("" if mode == "free" else f", {mode}")

    def compute_success_rate(self, indices: Sequence[int]) -> SuccessRate:
        """Return the success rate under the primary rule, on the routes at `indices`."""
        outcomes = self.report.get_outcomes()
        return SuccessRate(sum(outcomes[index] for index in indices), len(indices))

    def compute_difference(
        self, other: ComparisonEntry, indices: Sequence[int] | None = None
    ) -> PairedDifference | None:
        """Return this entry minus `other`, each under its primary rule, on `indices` or all routes.

        It is None if the rules' versions differ, and one of the two rules has changed since.
        """
        if not self._is_comparable(other):
            return None
        records = self.report, other.report
        selected = slice(None) if indices is None else list(indices)
        first, second = (np.array(record.get_outcomes())[selected].tolist() for record in records)
        return PairedDifference.from_outcomes(first, second)

    def compute_cost_difference(self, other: ComparisonEntry) -> MeanDifference | None:
        """Return this entry's cost ÷ optimum minus `other`'s, on the routes that both solved."""
        first, second = (entry.report.get_solved_cost_ratios() for entry in (self, other))
        differences = [first[index] - second[index] for index in first if index in second]
        if not (differences and self._is_comparable(other)):
            return None
        return MeanDifference.from_differences(differences)

    def _is_comparable(self, other: ComparisonEntry) -> bool:
        is_same_version = self.report.rules_version == other.report.rules_version
        return is_same_version or (self.report.is_rule_current and other.report.is_rule_current)

    def decode_tile(self, index: int) -> Image.Image:
        """Return the stored drawing of the route at `index`."""
        return Image.open(io.BytesIO(base64.b64decode(self.tiles[index])), formats=["PNG"])

    @model_validator(mode="after")
    def _validate_per_route_fields(self) -> Self:
        route_count = self.report.set.n
        if len(self.sides) not in (0, route_count):
            raise ValueError(f"sides has {len(self.sides)} entries, not {route_count}")
        for index in self.tiles:
            if not 0 <= index < route_count:
                raise ValueError(f"tile {index} is not one of the {route_count} routes")
            try:
                self.decode_tile(index).load()
            except (OSError, SyntaxError) as error:
                raise ValueError(f"tile {index} is not a PNG") from error
        return self


class _ComparisonFile(BaseConfig):
    format: int
    entries: list[ComparisonEntry] = Field(min_length=1)


@dataclass(frozen=True)
class Comparison:
    """Entries with identical routes. The others are measured against the first."""

    entries: Sequence[ComparisonEntry]

    def __post_init__(self) -> None:
        first, *others = self.entries
        for other in others:
            validate_same_routes(first, other.name, other.report.set)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the comparison in a file or directory `path`, or that of one evaluation record."""
        path = path / COMPARISON_FILE if path.is_dir() else path
        data = read_record_data(path)
        if not (isinstance(data, dict) and "entries" in data):
            record = EvaluationRecord.from_json(data, path)
            metadata = PlannerMetadata.from_record(record, _find_recorded_run(record, path))
            return cls([ComparisonEntry(report=record, about=metadata)])
        check_format_version(data.get("format"), path)
        try:
            entries = _ComparisonFile.from_dict(data, "").entries
        except InputError as error:
            raise create_record_error(path, error) from error
        return cls(entries)

    @property
    def route_set(self) -> RouteSetMetadata:
        return self.entries[0].report.set

    @property
    def teacher_lengths_m(self) -> list[float | None]:
        """The length of each route's optimal path; None where there is no route."""
        return self.entries[0].report.records.teacher_m or [None] * self.route_set.n

    def group_by_recipe(self) -> list[list[ComparisonEntry]]:
        """Return each group of two or more entries that differ only by their training seed."""
        groups: dict[object, dict[int | None, ComparisonEntry]] = {}
        for entry in self.entries:
            if digest := entry.about.recipe_digest:
                key = digest, entry.report.mode_label, entry.report.rule_label
                groups.setdefault(key, {}).setdefault(entry.about.seed, entry)
        return [list(group.values()) for group in groups.values() if len(group) > 1]

    def group_by_length(self) -> dict[str, list[int]]:
        """Return the route indices of each length bucket that has routes, by its label."""
        record, lengths = self.entries[0].report, enumerate(self.teacher_lengths_m)
        ordered = sorted((length, index) for index, length in lengths if length is not None)
        indices = (index for _, index in ordered)
        # A record stores each bucket's route count, but not each route's bucket.
        buckets = summary.bands if (summary := record.rules.get(record.rule)) else {}
        return {label: list(islice(indices, rate.n)) for label, rate in buckets.items() if rate}

    def group_by_map_size(self) -> dict[int, list[int]]:
        """Return the route indices of each map size, if there are a few different sizes."""
        sizes = np.array(max(entry.sides for entry in self.entries))
        groups = {int(size): np.flatnonzero(sizes == size).tolist() for size in np.unique(sizes)}
        return groups if len(groups) <= _MAX_MAP_SIZE_COUNT else {}

    def save(self, path: Path) -> None:
        """Write the comparison to the file `path`, with one entry per line."""
        lines = ",\n".join(entry.model_dump_json(exclude_unset=True) for entry in self.entries)
        write_text(path, f'{{"format":{FORMAT_VERSION},"entries":[\n{lines}\n]}}\n')


def validate_same_routes(entry: ComparisonEntry, other_name: str, other: RouteSetMetadata) -> None:
    """Raise InputError, which names the cause, unless `entry` has the routes `other`."""
    routes = entry.report.set
    if routes.fingerprint == other.fingerprint:
        return
    description, other_description = (
        f"{metadata.name} (n {metadata.n}, seed {metadata.seed})" for metadata in (routes, other)
    )
    if description != other_description:
        raise InputError(
            f"The routes differ: {entry.name} has {description}, and {other_name} has "
            f"{other_description}. Score both on the same map, with the same --district, --pairs, "
            "--split, --window, --obstacles, --n and --seed."
        )
    raise InputError(
        f"The routes differ: {entry.name} and {other_name} both have {description}, but on "
        f"different rasters: {_describe_raster_change(routes, other)}. Score both again on the "
        "present map."
    )


def _describe_raster_change(routes: RouteSetMetadata, other: RouteSetMetadata) -> str:
    if routes.obstacles != other.obstacles:
        return f"the obstacle rules are {routes.obstacles!r} and {other.obstacles!r}"
    if routes.source_digest != other.source_digest:
        names = " and ".join(map(str, dict.fromkeys([routes.source, other.source])))
        return f"the content of the source ({names}) differs"
    if routes.source is None:
        return "the route file has changed, or another version of wavesearch generated the mazes"
    return (
        f"{routes.source} is unchanged, so a layer file or a key of the district (such as "
        "clearance_price, bbox or held_out) has changed, or another version of wavesearch built it"
    )


def _compute_recipe_digest(stages: Sequence[Run]) -> str:
    """Return a digest of all that determines these training stages, apart from their seeds."""
    recipes = [(stage.config.recipe or {}) | {"seed": None, "init_from": None} for stage in stages]
    code_digests = [[code.digest for code in stage.custom_code.values()] for stage in stages]
    first, last = stages[0].config, stages[-1].config
    missing_parent = (first.recipe or {}).get("init_from")
    return compute_digest(recipes, code_digests, missing_parent, last.size, last.trained_on)


def _find_recorded_run(record: EvaluationRecord, path: Path) -> Run | None:
    """Return the run whose results/ holds `path`, if it still has the recorded weights."""
    directory = path.resolve().parent.parent
    if not (directory / CONFIG_FILE).is_file():
        return None
    try:
        run = Run.open(directory)
    except InputError:
        return None
    return run if run.weights_digest == record.weights_digest else None
