"""The scores of one planner on one route set: as success rates, as a record and as text."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from wavesearch.evaluation.record import (
    BENCHMARK_RULES,
    NOT_APPLICABLE,
    RATIO_DECIMALS,
    RULES,
    RULES_VERSION,
    SOLVED,
    EvaluationMode,
    EvaluationRecord,
    RouteSetMetadata,
)
from wavesearch.evaluation.rules import Failure
from wavesearch.evaluation.scoring import RouteScore
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.files import FORMAT_VERSION, write_text

_MODE_DESCRIPTIONS = {
    "free": "free-running",
    "scheduled": "SCHEDULED with the teacher's states",
    "capped": "CAPPED at the teacher's 2n + 4 passes, as published",
    "free-from-back": "STARTED on the teacher's fronts",
    "scheduled-from-back": "SCHEDULED and STARTED on the teacher's fronts",
    "free-from-pass": "STARTED on the teacher's scratchpad at pass {start_pass}",
    "scheduled-from-pass": "SCHEDULED and STARTED on the teacher's scratchpad at pass {start_pass}",
}
_COLUMN_DECIMALS = {
    "detour": 3,
    "teacher_m": 2,
    "length_m": 2,
    "cost_ratio": RATIO_DECIMALS,
    "listed_ratio": RATIO_DECIMALS,
}
_MAX_LISTED_ROUTES = 12


@dataclass(frozen=True)
class Report:
    """What `evaluate` returns. `records` holds one score per route."""

    planner: str
    mode: EvaluationMode
    routes: RouteSetMetadata
    records: list[RouteScore] = field(repr=False)
    route_ids: Sequence[int] = field(repr=False)  # as `gif --route` takes them
    seconds: float  # wall time in the planner alone
    cpu_seconds: float  # likewise, summed over all threads
    hardware: str
    input_description: str | None = None
    parameter_count: int | None = None
    weights_digest: str | None = None
    training_overlap_count: int | None = None  # of routes; None if the training region is unknown
    start_pass: int | None = None  # in the "-from-pass" modes
    max_passes: int | None = None  # if it replaced the planner's own limit
    rules_version: int = RULES_VERSION

    @property
    def rule(self) -> str:
        """The primary rule. It is "no_route" only if no query has a route."""
        return next(filter(self.share, RULES))

    @property
    def solved(self) -> SuccessRate:
        """The success rate under each route's primary rule."""
        return SuccessRate(sum(score.solved for score in self.records), len(self.records))

    @property
    def clean(self) -> SuccessRate | None:
        """The rate of drawings that are clean as published; None for a polyline planner."""
        return SuccessRate.from_outcomes(
            score.clean for score in self.records if score.clean is not None
        )

    def share(self, rule: str, band: str | None = None) -> SuccessRate | None:
        """Return the success rate under `rule`, in the length bucket `band` or over all routes.

        It is None if the rule does not apply, or if the bucket is empty.
        """
        return SuccessRate.from_outcomes(
            score.failures[rule] is None
            for score in self.records
            if rule in score.failures and band in (None, score.band)
        )

    def failures(self, rule: str) -> dict[str, int]:
        """Return the route count of each failure reason under `rule`, most frequent first."""
        reasons = (score.failures.get(rule) for score in self.records)
        return dict(Counter(reason.value for reason in reasons if reason).most_common())

    def compute_pass_curve(self) -> list[tuple[int, SuccessRate]]:
        """Return the success rate under every pass limit at which it changes, up to the longest."""
        solved_passes = sorted(score.passes for score in self.records if score.solved)
        limits = sorted({0, *solved_passes, max(score.passes for score in self.records)})
        return [
            (limit, SuccessRate(bisect(solved_passes, limit), len(self.records)))
            for limit in limits
        ]

    def to_record(self) -> EvaluationRecord:
        """Return the report in the stored schema."""
        scores, attempted = self.records, self._get_attempted_scores() or self.records
        return EvaluationRecord.model_validate(
            {
                "format": FORMAT_VERSION,
                "rules_version": self.rules_version,
                "planner": self.planner,
                "weights_digest": self.weights_digest,
                "given": self.input_description,
                "parameters": self.parameter_count,
                "mode": self.mode,
                "start_pass": self.start_pass,
                **({"max_passes": self.max_passes} if self.max_passes else {}),
                "set": self.routes,
                "on_training_ground": self.training_overlap_count,
                "rule": self.rule,
                "solved": self.solved.to_json(),
                "rules": {rule: self._summarize_rule(rule) for rule in self._list_rules()},
                "clean": self.clean and self.clean.to_json(),
                "statuses": dict(Counter(score.status for score in scores)),
                "cost_ratio": _summarize_ratios(score.cost_ratio for score in scores),
                "listed_ratio": _summarize_ratios(score.listed_ratio for score in scores),
                "mean_passes": fmean(score.passes for score in attempted),
                "mean_tokens": fmean(score.tokens for score in attempted),
                "seconds": round(self.seconds, 3),
                "hardware": self.hardware,
                "records": self._create_columns(),
            }
        )

    def summarize(self) -> dict[str, Any]:
        """Return the record as JSON, without the per-route columns."""
        return self.to_record().summarize()

    def save(self, directory: Path, tag: str | None = None) -> Path:
        """Write the record to `directory` and return its path.

        The file name, which includes `tag`, is such that only the same evaluation replaces it.
        """
        is_shared_directory = self.planner not in directory.resolve().parts[-2:]
        name_parts = [
            self.planner if is_shared_directory else None,
            f"{self.routes.name} n{self.routes.n} seed{self.routes.seed} {self.mode}",
            self.start_pass,
            self.max_passes and f"max {self.max_passes} passes",
            tag,
        ]
        stem = re.sub(r"\W+", "-", " ".join(str(part) for part in name_parts if part))
        path = directory / f"{stem}-{self.routes.fingerprint[:6]}.json"
        lines = (
            f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'), ensure_ascii=False)}"
            for key, value in self.to_record().to_json().items()
        )
        directory.mkdir(parents=True, exist_ok=True)
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
        return path

    def __str__(self) -> str:
        routes, record = self.routes, self.to_record()
        mode = _MODE_DESCRIPTIONS[self.mode].format(start_pass=self.start_pass)
        mode += f", for at most {self.max_passes} passes" if self.max_passes else ""
        lines = [
            f"{self.planner} on {routes.name}: {mode}"
            + ("" if self.mode == "free" else "; a diagnostic, not a result"),
            f"n {routes.n}, seed {routes.seed}, {routes.distinct_area_km2:.3g} km² distinct, "
            f"detours {'/'.join(map(str, routes.detour_thirds))}, set {routes.fingerprint}",
        ]
        if routes.warning:
            lines.append(f"WARNING: {routes.warning}")
        if self.training_overlap_count:
            lines.append(
                f"WARNING: {self.training_overlap_count} of these routes overlap the run's "
                "training region."
            )
        table = tabulate(self._create_rows(), tablefmt="plain", disable_numparse=True)
        lines += [f"  {line}" for line in table.splitlines()]
        lines += self._format_failures()
        ratios = {"Cost ÷ optimum": record.cost_ratio, "Length ÷ listed": record.listed_ratio}
        lines += [
            f"{title}: mean {ratio.mean:.4f}, worst {ratio.worst:.4f} ({ratio.n} found)"
            for title, ratio in ratios.items()
            if ratio
        ]
        milliseconds = 1000 * self.seconds / self.attempted_count
        lines.append(
            f"{record.mean_passes:.0f} passes and {milliseconds:.1f} ms a route, on {self.hardware}"
        )
        return "\n".join(lines)

    @property
    def attempted_count(self) -> int:
        """The number of routes that the planner ran, and at least 1, as a divisor for times."""
        return max(len(self._get_attempted_scores()), 1)

    def _list_rules(self) -> list[str]:
        return [rule for rule in RULES if rule not in BENCHMARK_RULES or self.share(rule)]

    def _get_attempted_scores(self) -> list[RouteScore]:
        return [
            score for score in self.records if score.failures[score.rule] != Failure.EXCEEDS_WINDOW
        ]

    def _summarize_rule(self, rule: str) -> dict[str, Any] | None:
        if (rate := self.share(rule)) is None:
            return None
        bucket_rates = {bucket: self.share(rule, bucket) for bucket in self.routes.bands}
        return rate.to_json() | {
            "bands": {bucket: rate and rate.to_json() for bucket, rate in bucket_rates.items()},
            "failures": self.failures(rule),
        }

    def _create_columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {
            name: [getattr(score, name) for score in self.records]
            for name in ("status", "passes", "tokens")
        }
        for name, decimals in _COLUMN_DECIMALS.items():
            values = [round(float(getattr(score, name)), decimals) for score in self.records]
            if not all(map(math.isnan, values)):
                columns[name] = [None if math.isnan(value) else value for value in values]
        for rule in filter(self.share, RULES):
            reasons = (score.failures.get(rule, NOT_APPLICABLE) for score in self.records)
            columns[rule] = [str(reason or SOLVED) for reason in reasons]
        return columns

    def _create_rows(self) -> list[list[str]]:
        if self.rule == "no_route":
            return [["no_route", str(self.solved)]]
        buckets = self.routes.bands
        rows = [["rule", "solved [95 % interval]", *buckets]]
        for rule in self._list_rules()[:-1]:
            bucket_rates = (self.share(rule, bucket) for bucket in buckets)
            counts = [f"{rate.solved}/{rate.n}" if rate else "" for rate in bucket_rates]
            rows.append([rule, str(self.share(rule) or NOT_APPLICABLE), *counts])
        if no_route_rate := self.share("no_route"):
            rows.append(["no_route", str(no_route_rate)])
        return [*rows, ["clean", str(self.clean or NOT_APPLICABLE)]]

    def _format_failures(self) -> list[str]:
        lines = [
            f"Failures, {rule}: "
            + ", ".join(f"{reason} {count}" for reason, count in counts.items())
            for rule in RULES
            if (counts := self.failures(rule))
        ]
        scores = zip(self.route_ids, self.records, strict=True)
        if unsolved_ids := [str(route_id) for route_id, score in scores if not score.solved]:
            ellipsis = ", …" if len(unsolved_ids) > _MAX_LISTED_ROUTES else ""
            lines.append(
                f"Unsolved routes: {', '.join(unsolved_ids[:_MAX_LISTED_ROUTES])}{ellipsis}"
            )
        return lines


def _summarize_ratios(ratios: Iterable[float]) -> dict[str, float] | None:
    values = [float(ratio) for ratio in ratios if not math.isnan(ratio)]
    return {"mean": fmean(values), "worst": max(values), "n": len(values)} if values else None
