"""The table of the runs of the published network."""

from records import ROOT, Rows, pool_rates, read_run_records

from wavesearch.runs.run import CONFIG_FILE

RUN_NAMES = ("published-small", "published-stage2", "one-pass-full")
# By the start of a route set's name.
COLUMNS = {"helsinki": "Helsinki", "monaco": "Monaco", "maze-house": "House maze"}


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    rows: Rows = []
    for run_name in RUN_NAMES:
        if not (ROOT / "runs" / run_name / CONFIG_FILE).exists():
            continue
        records = read_run_records(run_name)
        rows += [
            {"Solved, %": run_name, "Rule": rule}
            | {
                title: pool_rates([records[name]], rule).format_percent_interval()
                for prefix, title in COLUMNS.items()
                for name in records
                if name.startswith(prefix)
            }
            for rule in ("tidy", "cell")
        ]
    return {"published-results": rows}
