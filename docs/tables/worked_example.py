"""The tables of docs/how-it-works.md."""

from records import RECORDS, Rows, read_json

from wavesearch.planners import resolve_planner

OUTPUT_NAMES = ("Move ↑", "Move →", "Move ↓", "Move ←", "Arrival")


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    record = read_json(RECORDS / "worked-example.json")
    is_current = record["weights_digest"] == resolve_planner(record["run"]).weights_digest
    assert is_current, f"The weights of {record['run']} have changed. Run `make worked-example`."
    logits = [*record["start_move_logits"], record["start_arrival_logit"]]
    return {
        "worked-logits": [
            {name: f"{logit:.1f}" for name, logit in zip(OUTPUT_NAMES, logits, strict=True)}
        ],
        "worked-passes": [
            {
                "Pass": pass_number,
                "State": step["state"],
                "Marked cells": step["marked_cells"],
                "Age of S's mark": step["start_mark_age"],
                "Path cells": step["path_cells"],
                "Next state": step["next_state"],
            }
            for pass_number, step in enumerate(record["passes"], start=1)
        ],
    }
