"""The tables and plots of docs/records/walkers. The record names a run "WALKER.SEED"."""

from typing import Any

from records import RECORDS, Rows, read_json

from wavesearch.comparison.walkers import create_table_rows, write_plots
from wavesearch.evaluation.statistics import SuccessRate, format_percent

DIRECTORY = RECORDS / "walkers"
BASELINES = ("random walk", "wall follower", "blind, no backtrack", "frontier")
PACKAGED = ("overhead", "blind", "spider", "spider-no-look", "tiny", "local", "local-lstm")
# A walker, its maze suite, and the maze sizes that are pooled.
SUMMARY_ROWS = [
    ("overhead", "thin-wall", [5]),
    ("overhead", "thin-wall", [7]),
    ("spider", "thin-wall", [5]),
    ("spider", "thin-wall", [9]),
    ("tiny", "grids", [9, 15, 21]),
    ("local-lstm", "obstacles", [10]),
]


def create_tables() -> dict[str, Rows]:
    record = read_json(DIRECTORY / "walkers.json")
    rows = record["rows"]
    first_person = ("blind", "spider", *BASELINES)
    return {
        "walker-summary": [_create_summary_row(record, *row) for row in SUMMARY_ROWS],
        "walker-overhead": _create_rows(rows, "thin-wall", 7, ("overhead",)),
        "walker-first-person": _create_rows(rows, "thin-wall", 5, first_person)
        + _create_rows(rows, "thin-wall", 9, first_person),
        "walker-tiny": _create_rows(rows, "grids", 21)
        + _create_rows(rows, "grids", 101)
        + _create_rows(rows, "untrained grids", 21),
        "walker-local": _create_rows(rows, "obstacles", 10),
    }


def write_walker_plots() -> None:
    rows = [
        row
        for row in _select_first_seed(read_json(DIRECTORY / "walkers.json")["rows"])
        if row["walker"] in PACKAGED + BASELINES and row["mazes"] != "untrained grids"
    ]
    list(write_plots(rows, DIRECTORY))


def _select_first_seed(rows: list[Any]) -> list[Any]:
    split_names = ((row, *row["walker"].partition(".")) for row in rows)
    return [row | {"walker": name} for row, name, _, seed in split_names if seed in ("", "0")]


def _get_rates_by_seed(
    rows: list[Any], walker: str, suite: str, sizes: list[int]
) -> list[SuccessRate]:
    counts_by_seed: dict[str, list[Any]] = {}
    for row in rows:
        name, _, seed = row["walker"].partition(".")
        if (name, row["mazes"]) == (walker, suite) and row["side"] in sizes:
            counts_by_seed.setdefault(seed, []).append(row["reached"])
    return [
        SuccessRate(*(sum(count[key] for count in counts) for key in ("solved", "n")))
        for counts in counts_by_seed.values()
    ]


def _format_rates(rates: list[SuccessRate]) -> str:
    return ", ".join(format_percent(rate.value) for rate in rates)


def _create_summary_row(
    record: Any, walker: str, suite: str, sizes: list[int]
) -> dict[str, object]:
    rates = _get_rates_by_seed(record["rows"], walker, suite, sizes)
    training = record["walkers"][f"{walker}.0"]["training"]
    return {
        "Walker": walker,
        "Mazes": f"{suite}, side {', '.join(map(str, sizes))}",
        "Reached by each seed, %": _format_rates(rates),
        "Size": "14 bytes" if walker == "tiny" else f"{training['parameters']:,} parameters",
        "Training, CPU-min": training["cpu_minutes"],
    }


def _create_rows(rows: list[Any], suite: str, size: int, prefixes: tuple[str, ...] = ("",)) -> Rows:
    selected_rows = [
        row
        for row in _select_first_seed(rows)
        if (row["mazes"], row["side"]) == (suite, size) and row["walker"].startswith(prefixes)
    ]
    table = []
    for cells in create_table_rows(selected_rows):
        _, *other_rates = _get_rates_by_seed(rows, str(cells["Walker"]), suite, [size])
        items = list(cells.items())
        table.append(dict([*items[:3], ("Other seeds", _format_rates(other_rates)), *items[3:]]))
    return table
