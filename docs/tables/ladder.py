"""The README's table of the looped networks on identical routes."""

from baselines import CITY_COMPARISONS
from records import RECORDS, ROOT, Rows, format_rate, read_records

from wavesearch.comparison.results import Comparison, ComparisonEntry, PlannerMetadata
from wavesearch.runs.run import Run

# From most help to least: what each network is given, and what it learns from.
LADDER = {
    "frontier": (
        "Obstacles and prices; a scratchpad of parent pointers; a rule that selects patches",
        "A teacher for every pass",
    ),
    "dense": ("Obstacles; a scratchpad of costs", "A teacher for every pass"),
    "published-256": ("Buildings; a scratchpad of bits", "A teacher for every pass"),
    "latent": ("Obstacles; a scratchpad with no assigned meaning", "Finished routes alone"),
}


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    entries_by_city = {title: _read_entries(name) for name, title in CITY_COMPARISONS.items()}
    rows: Rows = []
    for name, (given, supervision) in LADDER.items():
        row: dict[str, object] = {
            "Network": f"`{name}`",
            "Is given, beside the endpoints": given,
            "Learns from": supervision,
        }
        for title, entries in entries_by_city.items():
            metadata = entries[name].about
            # The time of a stage whose run is not kept is unknown.
            minutes = f"{'' if metadata.every_stage else 'over '}{metadata.cpu_minutes:.1f}"
            row |= {"Parameters": metadata.parameters, "Training, CPU-minutes": minutes}
            row[f"Solved in {title}"] = format_rate(entries[name].report.solved.rate)
        rows.append(row)
    return {"ladder": rows}


def _read_entries(comparison_name: str) -> dict[str, ComparisonEntry]:
    """Return a recorded comparison's entries by planner, with `latent` on the same routes."""
    entries = Comparison.read(RECORDS / "baselines" / comparison_name).entries
    route_set, run = entries[0].report.set, Run.open(ROOT / "runs/latent")
    record = read_records("latent/ladder")[route_set.name]
    assert record.set.fingerprint == route_set.fingerprint, f"{route_set.name} has other routes"
    assert record.weights_digest == run.weights_digest, "Run `make latent-ladder` on these weights"
    latent = ComparisonEntry(report=record, about=PlannerMetadata.from_record(record, run))
    return {entry.name: entry for entry in entries} | {"latent": latent}
