"""Where the committed records are."""

import json
from pathlib import Path
from typing import Any

from wavesearch.evaluation.record import EvaluationRecord, read_record
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.runs.run import Run

ROOT = Path(__file__).resolve().parents[2]
RECORDS = ROOT / "docs/records"

type Rows = list[dict[str, object]]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_run_records(run_name: str) -> dict[str, EvaluationRecord]:
    """Return the free-running records of a shipped run, by the names of their route sets."""
    records = Run.open(ROOT / "runs" / run_name).read_free_running_records().values()
    record_by_name = {record.set.name: record for record in records}
    assert len(record_by_name) == len(records), f"{run_name} has two records of one route set"
    return record_by_name


def read_records(directory_name: str) -> dict[str, EvaluationRecord]:
    """Return the records in a directory under RECORDS, by the names of their route sets."""
    paths = sorted((RECORDS / directory_name).glob("*-free-*.json"))
    return {record.set.name: record for record in map(read_record, paths)}


def pool_rates(records: list[EvaluationRecord], rule: str | None = None) -> SuccessRate:
    """Return the success rate over all `records`, under `rule` or else their primary rule."""
    rates = [record.rules[rule] if rule else record.solved for record in records]
    return SuccessRate(*(sum(getattr(rate, key) for rate in rates) for key in ("solved", "n")))


def format_rate(rate: SuccessRate) -> str:
    """Return the counts, and the 95 % interval in percent."""
    return f"{rate.solved:,}/{rate.n:,} {rate.format_percent_interval().partition(' ')[2]}"
