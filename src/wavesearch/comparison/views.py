"""A comparison as tables, as JSON and as plots. Each planner is shown under its primary rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from wavesearch.comparison.results import Comparison, ComparisonEntry
from wavesearch.render.plots import SuccessCurve, Tile, write_contact_sheet, write_success_plot
from wavesearch.render.tables import escape_markdown, format_table

SUCCESS_PLOT_FILE, CONTACT_SHEET_FILE = "solved.png", "routes.png"

type Row = dict[str, object]


def format_comparison(comparison: Comparison) -> str:
    """Return the tables that `wavesearch compare` prints."""
    tables = [
        f"{format_results_table(comparison)} In brackets: 95 % intervals.",
        format_table(create_seed_rows(comparison)),
        format_table(create_cost_rows(comparison)),
        format_table(create_length_rows(comparison)),
        format_table(create_map_size_rows(comparison)),
        format_table(create_input_rows(comparison.entries)),
    ]
    return "\n\n".join(filter(None, tables))


def format_results_table(comparison: Comparison) -> str:
    """Return the table of `create_result_rows`, and its caption."""
    return f"{format_table(create_result_rows(comparison))}\n\n{format_caption(comparison)}"


def format_caption(comparison: Comparison) -> str:
    """Return the route set, the hardware and any warnings, as one paragraph."""
    routes, records = comparison.route_set, [entry.report for entry in comparison.entries]
    sentences = [
        f"{routes.name}: n {routes.n}, seed {routes.seed}, set {routes.fingerprint}.",
        "; ".join(sorted({record.hardware for record in records})) + ".",
    ]
    if routes.warning:
        sentences.append(f"WARNING: {routes.warning}")
    sentences += [
        f"WARNING: {count} of these routes overlap the training region of {record.planner}."
        for record in records
        if (count := record.on_training_ground)
    ]
    if not all(record.is_rule_current for record in records):
        sentences.append(
            "WARNING: a rule with a version number has changed since: it accepted some routes "
            "through obstacles. Such a result is not ranked against a new one; score it again."
        )
    return escape_markdown(" ".join(sentences))


def format_failures(entry: ComparisonEntry) -> str:
    """Return the count of each failure reason under the primary rule, most frequent first."""
    counts = Counter(filter(None, entry.report.get_failures()))
    return ", ".join(f"{count} {reason}" for reason, count in counts.most_common())


def create_result_rows(comparison: Comparison) -> list[Row]:
    """Return one row per planner: success, paired difference, route cost, size and time."""
    first = comparison.entries[0]
    return [
        {
            "Planner": entry.name,
            "Rule": entry.report.rule_label,
            "Solved, %": entry.report.solved.rate.format_percent_interval(),
            "Against the first, points": "" if entry is first else entry.compute_difference(first),
            "Cost ÷ optimum": (cost := entry.report.drawn_cost_ratio) and f"{cost.mean:.4f}",
            "Parameters": entry.about.parameters,
            "Training, CPU-min": _format_training_cost(entry),
            "ms a route": None if entry.ms is None else f"{entry.ms:,.1f}",
        }
        for entry in comparison.entries
    ]


def summarize_seeds(comparison: Comparison) -> list[dict[str, Any]]:
    """Return the mean and the sample standard deviation of each group's fraction solved."""
    return [
        {
            "planners": [entry.name for entry in group],
            "seeds": [entry.about.seed for entry in group],
            "mean": fmean(rates := [entry.report.solved.rate.value for entry in group]),
            "standard_deviation": stdev(rates),
        }
        for group in comparison.group_by_recipe()
    ]


def create_seed_rows(comparison: Comparison) -> list[Row]:
    """Return one row per group of runs that differ only by their training seed."""
    return [
        {
            "Runs of one recipe": ", ".join(group["planners"]),
            "Seeds": ", ".join(map(str, group["seeds"])),
            "Solved, %: mean": f"{100 * group['mean']:.2f}",
            "Standard deviation": f"{100 * group['standard_deviation']:.2f}",
        }
        for group in summarize_seeds(comparison)
    ]


def create_cost_rows(comparison: Comparison) -> list[Row]:
    """Return one row per planner: the rule near_optimal, and the paired difference in cost."""
    first = comparison.entries[0]
    if not comparison.group_by_length():
        return []
    return [
        {
            "Planner": entry.name,
            "near_optimal, %": (rate := entry.report.compute_near_optimal_rate())
            and rate.format_percent_interval(),
            "Cost ÷ optimum against the first, where both solve": (
                "" if entry is first else entry.compute_cost_difference(first)
            ),
        }
        for entry in comparison.entries
    ]


def create_length_rows(comparison: Comparison) -> list[Row]:
    """Return one row per planner of its success in each length bucket that has routes."""
    groups = comparison.group_by_length()
    return [
        {"Solved by length, %": entry.name, "Rule": entry.report.rule_label}
        | {
            f"{label}, n {len(indices):,}": (
                entry.compute_success_rate(indices).format_percent_interval()
            )
            for label, indices in groups.items()
        }
        for entry in comparison.entries
        if groups
    ]


def create_map_size_rows(comparison: Comparison) -> list[Row]:
    """Return one row per planner of its solved routes for each map size, if the sizes differ."""
    groups = comparison.group_by_map_size()
    return [
        {"Solved by map size": entry.name}
        | {
            str(size): entry.compute_success_rate(indices).format_counts()
            for size, indices in groups.items()
        }
        for entry in comparison.entries
        if groups
    ]


def create_input_rows(entries: Sequence[ComparisonEntry]) -> list[Row]:
    """Return one row per input description, with the planners that are given those inputs."""
    names: dict[str | None, list[str]] = {}
    for entry in entries:
        names.setdefault(entry.about.given, []).append(entry.name)
    return [
        {"Planner": ", ".join(dict.fromkeys(planner_names)), "Is given": description}
        for description, planner_names in names.items()
    ]


def summarize_comparison(comparison: Comparison) -> dict[str, Any]:
    """Return what `wavesearch compare --json` prints."""
    first = comparison.entries[0]
    return {
        "set": comparison.route_set.to_json(),
        "planners": [
            {key: value for key, value in entry.report.summarize().items() if key != "set"}
            | entry.about.model_dump(mode="json")
            | {"ms": entry.ms, "against_first": _summarize_difference(entry, first)}
            for entry in comparison.entries
        ],
        "seed_groups": summarize_seeds(comparison),
    }


def write_plots(comparison: Comparison, directory: Path, suffix: str = ".png") -> list[Path]:
    """Write the success plot and the contact sheet, where there is data; return their paths."""
    entries: dict[str, ComparisonEntry] = {}
    for number, entry in enumerate(comparison.entries, 1):
        entries[f"{entry.name} ({number})" if entry.name in entries else entry.name] = entry
    paths = []
    if comparison.group_by_length():
        paths.append((directory / SUCCESS_PLOT_FILE).with_suffix(suffix))
        _write_success_curves(paths[-1], comparison, entries)
    if any(entry.tiles for entry in comparison.entries):
        paths.append((directory / CONTACT_SHEET_FILE).with_suffix(suffix))
        _write_drawings(paths[-1], entries, comparison.teacher_lengths_m)
    return paths


def _write_success_curves(
    path: Path, comparison: Comparison, entries: Mapping[str, ComparisonEntry]
) -> None:
    """Plot the same groups of routes as the tables by length and by map size."""

    def create_curves(groups: Mapping[Any, list[int]]) -> dict[str, SuccessCurve]:
        return {
            f"{name} ({entry.report.rule_label})": [
                (x, entry.compute_success_rate(indices)) for x, indices in groups.items()
            ]
            for name, entry in entries.items()
        }

    x_labels = ["Length of the teacher's route"]
    panels = {"By length": create_curves(comparison.group_by_length())}
    if size_groups := comparison.group_by_map_size():
        x_labels.append("Side of the map, cells")
        panels["By map size"] = create_curves(size_groups)
    routes = comparison.route_set
    write_success_plot(path, f"{routes.name}, n {routes.n}", x_labels, panels)


def _write_drawings(
    path: Path, entries: Mapping[str, ComparisonEntry], lengths_m: Sequence[float | None]
) -> None:
    first = next(entry for entry in entries.values() if entry.tiles)
    headings = [
        f"route {index}" + (f", {lengths_m[index]:.0f} m" if lengths_m[index] else "")
        for index in first.tiles
    ]
    rows = {
        name: [
            Tile(entry.decode_tile(index), entry.report.get_failures()[index] or "solved")
            for index in first.tiles
        ]
        for name, entry in entries.items()
        if entry.tiles.keys() == first.tiles.keys()
    }
    write_contact_sheet(path, headings, rows, first.credit)


def _format_training_cost(entry: ComparisonEntry) -> str | None:
    if (minutes := entry.about.cpu_minutes) is None:
        return None
    return f"{minutes:g}" + ("" if entry.about.every_stage else " and earlier stages")


def _summarize_difference(entry: ComparisonEntry, first: ComparisonEntry) -> dict[str, Any] | None:
    if (difference := entry.compute_difference(first)) is None:
        return None
    return {
        "rule": entry.report.rule if entry.report.rule == first.report.rule else "primary",
        "won": difference.won,
        "lost": difference.lost,
        "difference": difference.value,
        "interval": difference.interval,
        "cost_difference": (cost := entry.compute_cost_difference(first)) and asdict(cost),
    }
