"""The schema of an evaluation record, which `eval`, cards, bundles and comparisons all share.

Field names are the stored JSON keys.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from wavesearch.config import parse_json
from wavesearch.errors import InputError
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.files import check_format_version

type EvaluationMode = Literal[
    "free",
    "scheduled",
    "capped",
    "free-from-back",
    "scheduled-from-back",
    "free-from-pass",
    "scheduled-from-pass",
]

BENCHMARK_RULES = ("shortest", "exact_match")  # stored only for the maze benchmarks
RULES = ("strict", "tidy", *BENCHMARK_RULES, "cell", "polyline", "near_optimal", "no_route")
MAX_COST_RATIO = 1.05  # × the optimal cost, under near_optimal
RATIO_DECIMALS = 5  # as stored
# Version 1 of the tidy and polyline rules accepted some routes through obstacles.
RULES_VERSION = 2
_LAST_CHANGED_IN_VERSION = {"tidy": 2, "polyline": 2}
SOLVED, NOT_APPLICABLE = "", "n/a"  # in a rule's column; any other value is a failure reason

_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Fraction = Annotated[float, Field(ge=0, le=1)]


def is_near_optimal(cost_ratio: float) -> bool:
    """Return whether a solved route with `cost_ratio` passes the rule near_optimal."""
    return round(cost_ratio, RATIO_DECIMALS) <= MAX_COST_RATIO


class _RecordModel(pydantic.BaseModel):
    """Unknown keys are kept, so that a record is copied whole."""

    model_config = pydantic.ConfigDict(
        frozen=True, strict=True, extra="allow", allow_inf_nan=False, defer_build=True
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class RouteSelection(_RecordModel):
    """The arguments of `select_route_set`, apart from `n` and `seed`."""

    district: str
    window: PositiveInt
    classes: bool


class RouteSetMetadata(_RecordModel):
    name: str
    n: PositiveInt
    seed: int
    fingerprint: str
    distinct_area_km2: float
    bands: list[str]  # labels of the length buckets
    source: str | None
    source_digest: str | None
    obstacles: str | None
    choice: RouteSelection | None = None
    detour_thirds: list[_Count]  # route count of each detour stratum
    warning: str | None = None  # such as too few distinct mazes of one size


class StoredRate(_RecordModel):
    solved: _Count
    n: PositiveInt
    share: _Fraction
    interval: Annotated[list[_Fraction], Field(min_length=2, max_length=2)]

    @property
    def rate(self) -> SuccessRate:
        return SuccessRate(self.solved, self.n)

    @pydantic.model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if self.solved > self.n:
            raise ValueError(f"solved ({self.solved}) exceeds n ({self.n})")
        return self


class RuleSummary(StoredRate):
    bands: dict[str, StoredRate | None]  # by length bucket; None if it is empty
    failures: dict[str, _Count]  # by failure reason


class RatioSummary(_RecordModel):
    mean: float
    worst: float
    n: PositiveInt


class RouteColumns(_RecordModel):
    """One entry per route in each column. A column without any value is not stored."""

    status: list[str]
    passes: list[int]
    tokens: list[int]
    detour: list[float | None] | None = None
    teacher_m: list[float | None] | None = None
    length_m: list[float | None] | None = None
    cost_ratio: list[float | None] | None = None
    listed_ratio: list[float | None] | None = None
    strict: list[str] | None = None
    tidy: list[str] | None = None
    shortest: list[str] | None = None
    exact_match: list[str] | None = None
    cell: list[str] | None = None
    polyline: list[str] | None = None
    near_optimal: list[str] | None = None
    no_route: list[str] | None = None


class EvaluationRecord(_RecordModel):
    """The result of one planner on one route set."""

    format: int
    rules_version: Annotated[int, Field(ge=1, le=RULES_VERSION)] = 1
    planner: str
    weights_digest: str | None
    given: str | None = None  # a description of the planner's inputs
    parameters: _Count | None = None
    mode: EvaluationMode
    start_pass: _Count | None = None  # in the "-from-pass" modes
    max_passes: PositiveInt | None = None  # if it replaced the planner's own limit
    set: RouteSetMetadata
    on_training_ground: _Count | None  # routes that overlap the training region; None if unknown
    rule: Literal["strict", "tidy", "polyline", "no_route"]  # the primary rule
    solved: StoredRate
    rules: dict[str, RuleSummary | None]  # None where a rule does not apply
    clean: StoredRate | None
    statuses: dict[str, _Count]
    cost_ratio: RatioSummary | None
    listed_ratio: RatioSummary | None
    mean_passes: float
    mean_tokens: float
    seconds: float
    hardware: str
    records: RouteColumns

    @classmethod
    def from_json(cls, data: object, source: object) -> Self:
        """Return the record in `data`; raise InputError that names `source` and the bad field."""
        if isinstance(data, dict) and "format" in data:
            check_format_version(data["format"], source)
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            detail = error.errors()[0]
            key = ".".join(map(str, detail["loc"]))
            cause = detail.get("ctx", {}).get("error") or detail["msg"]
            problem = f"field {key!r} is missing or invalid ({cause})" if key else cause
            raise create_record_error(source, problem) from error

    @property
    def is_rule_current(self) -> bool:
        """Whether the primary rule is unchanged since this record was made."""
        return self.rules_version >= _LAST_CHANGED_IN_VERSION.get(self.rule, 1)

    @property
    def mode_label(self) -> str:
        """The mode, with the pass limit if one was set."""
        return self.mode + (f", at most {self.max_passes} passes" if self.max_passes else "")

    @property
    def rule_label(self) -> str:
        """The primary rule's name, with its version if the rule has changed since."""
        return self.rule if self.is_rule_current else f"{self.rule} v{self.rules_version}"

    @property
    def drawn_cost_ratio(self) -> RatioSummary | None:
        """`cost_ratio`, or None where version 1 stored the cheapest path inside a wide line."""
        return None if (self.rule, self.rules_version) == ("tidy", 1) else self.cost_ratio

    @property
    def route_set_title(self) -> str:
        """The route set's name, with a warning if it overlaps the training region."""
        return self.set.name + " (overlaps the training region)" * bool(self.on_training_ground)

    def get_failures(self) -> list[str]:
        """Return each route's failure reason under its primary rule, or "" if it is solved."""
        failures = getattr(self.records, self.rule) or []
        no_route_failures = self.records.no_route or failures
        return [
            no_route_failure if failure == NOT_APPLICABLE else failure
            for failure, no_route_failure in zip(failures, no_route_failures, strict=False)
        ]

    def get_outcomes(self) -> list[bool]:
        """Return whether each route is solved under its primary rule."""
        return [failure == SOLVED for failure in self.get_failures()]

    def get_solved_cost_ratios(self) -> dict[int, float]:
        """Return the cost ÷ optimum of each solved route that has one, by its index."""
        ratios = self.records.cost_ratio if self.drawn_cost_ratio else None
        return {
            index: ratio
            for index, (ratio, is_solved) in enumerate(
                zip(ratios or (), self.get_outcomes(), strict=False)
            )
            if is_solved and ratio is not None
        }

    def compute_near_optimal_rate(self) -> SuccessRate | None:
        """Return the rate under near_optimal, also if this record predates that rule."""
        if summary := self.rules.get("near_optimal"):
            return summary.rate
        primary = self.rules.get(self.rule)
        if not primary or self.rule == "no_route" or self.cost_ratio != self.drawn_cost_ratio:
            return None
        ratios = self.get_solved_cost_ratios().values()
        return SuccessRate(sum(map(is_near_optimal, ratios)), primary.n)

    def summarize(self) -> dict[str, Any]:
        """Return the record as JSON, without the per-route columns."""
        return self.model_dump(mode="json", exclude_unset=True, exclude={"records"})

    @pydantic.model_validator(mode="after")
    def _validate_columns(self) -> Self:
        for name in RouteColumns.model_fields:
            column = getattr(self.records, name)
            if column is not None and len(column) != self.set.n:
                raise ValueError(f"records.{name} has {len(column)} entries, not {self.set.n}")
        outcomes = self.get_outcomes()
        if not outcomes or SuccessRate(sum(outcomes), len(outcomes)) != self.solved.rate:
            raise ValueError(f"the total in 'solved' does not match records.{self.rule}")
        return self


def read_record_data(path: Path) -> Any:
    """Return the JSON content of the file `path`, not yet validated."""
    try:
        return parse_json(path.read_bytes())
    except ValueError as error:
        raise create_record_error(path, f"it is not UTF-8 JSON ({error})") from error


def read_record(path: Path) -> EvaluationRecord:
    """Return the record in the file `path`."""
    return EvaluationRecord.from_json(read_record_data(path), path)


def create_record_error(source: object, problem: object) -> InputError:
    """Return the error for a record or comparison file `source` that cannot be used."""
    return InputError(
        f"{source} is not a record that this wavesearch can read: {problem}. Replace it by "
        "running `wavesearch eval --save` or `wavesearch compare` again."
    )
