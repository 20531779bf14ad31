"""The tables of the latent network's ablations and training runs."""

from records import RECORDS, Rows, format_rate, pool_rates, read_json, read_records

from wavesearch.evaluation.record import EvaluationRecord

ABLATIONS = {
    "latent-short": "None",
    "latent-no-deadline": "No deadline",
    "latent-no-rest-state": "No zero rest state",
    "latent-one-start": "One route a crop",
    "latent-every-start": "The route from every start",
    "latent-gru": "The example GRU as the cell",
}
SEEDS = range(3)


def create_tables() -> dict[str, Rows]:
    """Return the rows of each table, by the name of its block in the docs."""
    ablation_rows: Rows = []
    for recipe, change in ABLATIONS.items():
        records = [_read_only_record(f"{recipe}-seed{seed}") for seed in SEEDS]
        ablation_rows.append(
            {"Change": change, "Recipe": f"`{recipe}`"}
            | {
                f"Solved, seed {seed}": f"{record.solved.solved}/{record.solved.n}"
                for seed, record in zip(SEEDS, records, strict=True)
            }
        )
    quick_config = read_json(RECORDS / "latent/latent-quick-seed0/config.json")
    quick_row = {
        "Recipe": "latent-quick",
        "Training, CPU-min": quick_config["training"]["cpu_minutes"],
        "Routes": "Porto; buildings",
        "Solved": format_rate(pool_rates([_read_only_record("latent-quick-seed0")])),
    }
    return {"latent-ablations": ablation_rows, "latent-quick": [quick_row]}


def _read_only_record(run_name: str) -> EvaluationRecord:
    (record,) = read_records(f"latent/{run_name}").values()
    return record
