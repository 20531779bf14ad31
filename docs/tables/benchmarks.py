"""The tables of the maze benchmarks."""

from records import ROOT, Rows, format_rate, pool_rates, read_json, read_records, read_run_records

from wavesearch.evaluation.record import EvaluationRecord

# A shipped run, and the directory under RECORDS that holds those of its further seeds.
SEED_DIRECTORIES = {"latent-maze-hard": "latent", "frontier": "seeds"}
RULE_TITLES = {"shortest": "Any shortest path", "exact_match": "The listed path"}
SET_NAMES = {
    "Maze-Hard": "Maze-Hard",
    "Maze-Unique": "Maze-Unique test",
    **{f"Easy-to-hard {size}": f"easy-to-hard {size} test" for size in (59, 201, 801)},
}
# As published: the network, its parameters, a percentage for each of RULE_TITLES, and the source.
PUBLISHED_MAZE_HARD = (
    ("Hierarchical Reasoning Model (HRM)", "27 M", "", "74.5", "arXiv 2506.21734"),
    ("HRM, retrained by LDT's authors", "", "82.2", "72.4", "As LDT; best checkpoint"),
    ("Tiny Recursive Model (TRM)", "6.8 M", "", "85.3", "arXiv 2510.04871"),
    ("TRM, retrained by LDT's authors", "", "91.9", "84.5", "As LDT; best checkpoint"),
    ("STRM, two seeds", "", "", "95.1, 93.3†", "arXiv 2611.23677; best checkpoints"),
    ("Neural cellular automaton (NCA)", "41 K", "", "86.6†", "arXiv 2609.36126"),
    (
        "Lattice Deduction Transformer (LDT), three seeds",
        "1.8 M",
        "98.7, 99.2, 99.1",
        "",
        "GitHub `lcrh/lattice-deduction-transformers` at `f0c582a`; best checkpoints",
    ),
)

type RecordsBySet = dict[str, EvaluationRecord]


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    seeds_by_run = {name: _read_seeds(name) for name in SEED_DIRECTORIES}
    return {
        "benchmarks": _create_seed_rows(seeds_by_run),
        "maze-hard": _create_maze_hard_rows(seeds_by_run["latent-maze-hard"]),
    }


def _read_seeds(run_name: str) -> list[RecordsBySet]:
    """Return the records of training seeds 0, 1 and 2. The shipped run is seed 0."""
    prefix = f"{SEED_DIRECTORIES[run_name]}/{run_name}-seed"
    return [read_run_records(run_name), *(read_records(f"{prefix}{seed}") for seed in (1, 2))]


def _create_seed_rows(seeds_by_run: dict[str, list[RecordsBySet]]) -> Rows:
    rows: Rows = []
    for run_name, (shipped, *other_seeds) in seeds_by_run.items():
        for title, set_name in SET_NAMES.items():
            if record := shipped.get(set_name):
                others = [records[set_name] for records in other_seeds if set_name in records]
                assert all(other.set.fingerprint == record.set.fingerprint for other in others)
                rows.append(
                    {
                        "Network": f"`{run_name}`",
                        "Mazes": title,
                        "Any shortest path": format_rate(pool_rates([record], "shortest")),
                        "The listed path": format_rate(pool_rates([record], "exact_match")),
                        "Any shortest path, after training with other seeds": " and ".join(
                            f"{pool_rates([other], 'shortest').solved:,}/{other.set.n:,}"
                            for other in others
                        ),
                    }
                )
    return rows


def _create_maze_hard_rows(seeds: list[RecordsBySet]) -> Rows:
    records = [seed["Maze-Hard"] for seed in seeds if seed]
    training = read_json(ROOT / "runs/latent-maze-hard/config.json")["training"]
    measured = (
        "**`latent-maze-hard`**" + (", three seeds" if len(records) == 3 else ""),
        training["parameters"],
        *(
            ", ".join(pool_rates([record], rule).format_percent() for record in records)
            for rule in RULE_TITLES
        ),
        f"Measured here; seed 0 trained for {training['cpu_minutes']} CPU-minutes",
    )
    headers = (
        "Network",
        "Parameters",
        *(f"{title}, %" for title in RULE_TITLES.values()),
        "Source",
    )
    return [dict(zip(headers, row, strict=True)) for row in (measured, *PUBLISHED_MAZE_HARD)]
