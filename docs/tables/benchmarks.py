"""The table of frontier on the maze benchmarks."""

from records import Rows, format_rate, pool_rates, read_records, read_run_records

SET_NAMES = {
    "Maze-Hard": "Maze-Hard",
    "Maze-Unique": "Maze-Unique test",
    **{f"Easy-to-hard {size}": f"easy-to-hard {size} test" for size in (59, 201, 801)},
}


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    shipped = read_run_records("frontier")
    other_seeds = [read_records(f"seeds/frontier-seed{seed}") for seed in (1, 2)]
    rows: Rows = [
        {
            "Mazes": title,
            "Any shortest path": format_rate(pool_rates([shipped[name]], "shortest")),
            "Seeds 1, 2": ", ".join(
                f"{pool_rates([run[name]], 'shortest').solved:,}"
                for run in other_seeds
                if name in run
            ),
            "Exact match": pool_rates([shipped[name]], "exact_match").solved,
        }
        for title, name in SET_NAMES.items()
    ]
    return {"benchmarks": rows}
