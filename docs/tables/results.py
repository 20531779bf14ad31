"""The tables of the shipped networks in docs/results.md."""

from records import (
    RECORDS,
    Rows,
    format_rate,
    pool_rates,
    read_json,
    read_records,
    read_run_records,
)

from wavesearch.evaluation.record import EvaluationRecord

SCENARIO_MAPS = ("8room_000", "Boston_0_256", "Paris_0_256", "den520d", "random512-10-0")
# A row's title, and the names of the route sets that it pools.
SHARED_ROWS = {
    "Helsinki; buildings": ["helsinki test, 256 m"],
    "Helsinki; walking": ["helsinki-walk test, 256 m"],
    "Monaco; buildings": ["monaco, 256 m"],
    "Monaco; walking": ["monaco-walk, 256 m"],
    "Amsterdam and Munich; buildings": [
        "amsterdam (buildings), 256 m",
        "munich (buildings), 256 m",
    ],
    "Amsterdam and Munich; walking": ["amsterdam, 256 m", "munich, 256 m"],
    "House maze": ["maze-house, 256 m"],
    "Thin-wall maze": ["maze-thin, 256 m"],
    "Munich, 512 m": ["munich, 512 m"],
    "Munich, 1 km": ["munich, 1000 m"],
    "Monaco, no route": ["monaco-walk, 256 m, no route"],
}
FRONTIER_ROWS = {
    "Monaco, 0–40 m apart": ["monaco-walk, short pairs"],
    "Untrained mazes": ["maze-untrained, 256 m"],
    "Copenhagen, 2–4 km apart": ["copenhagen, whole map, 2000–4000 m apart"],
    "Six Moving AI maps": [
        *(f"{name}, scenarios" for name in SCENARIO_MAPS),
        "maze512-4-0, whole map",
    ],
    "Random price fields": ["price fields test"],
    "Helsinki, priced roads": ["helsinki-walk test, 256 m, priced roads"],
    "Monaco, priced roads": ["monaco-walk, 256 m, priced roads"],
}


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    runs = {name: read_run_records(name) for name in ("frontier", "dense", "latent")}
    frontier = runs["frontier"] | read_records("price-layers")
    solved_rows: Rows = []
    secondary_rows: Rows = []
    for title, names in SHARED_ROWS.items():
        by_run = {run: [records[name] for name in names] for run, records in runs.items()}
        solved_rows.append(
            {"Routes": title} | {run: format_rate(pool_rates(x)) for run, x in by_run.items()}
        )
        if by_run["dense"][0].rule != "no_route":
            secondary_rows.append(
                {"Routes": title}
                | {f"Cost of {run}": _format_cost(x) for run, x in by_run.items()}
                | {
                    f"Cell rule, {run}, %": pool_rates(by_run[run], "cell").format_percent()
                    for run in ("dense", "latent")
                }
            )
    frontier_rows: Rows = [
        {
            "Routes": title,
            "frontier": format_rate(pool_rates(records := [frontier[name] for name in names])),
            "Cost": _format_cost(records),
        }
        for title, names in FRONTIER_ROWS.items()
    ]
    return {
        "results": solved_rows,
        "secondary-results": secondary_rows,
        "frontier-results": frontier_rows,
        "dense-runs": _create_dense_rows(),
    }


def _create_dense_rows() -> Rows:
    runs = {
        "dense, seed 0": ("seeds/dense", RECORDS / "../../runs/dense", "Porto, both rules"),
        "dense, seed 1": ("seeds/dense-seed1", RECORDS / "seeds/dense-seed1", "Porto, both rules"),
        "dense-quick": ("dense-quick", RECORDS / "dense-quick", "Monaco; buildings"),
    }
    return [
        {
            "Recipe": name,
            "Training, CPU-min": read_json(directory / "config.json")["training"]["cpu_minutes"],
            "Routes": title,
            "Solved": format_rate(pool_rates(list(read_records(records_name).values()))),
        }
        for name, (records_name, directory, title) in runs.items()
    ]


def _format_cost(records: list[EvaluationRecord]) -> str:
    costs = [cost for record in records if (cost := record.drawn_cost_ratio)]
    return f"{sum(cost.mean * cost.n for cost in costs) / sum(cost.n for cost in costs):.3f}"
