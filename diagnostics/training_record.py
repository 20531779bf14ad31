"""Collect the recipes, costs and training curves of several runs in one record."""

from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from typer import Argument, Option

from wavesearch.cli import run_command
from wavesearch.config import parse_json
from wavesearch.files import write_json
from wavesearch.runs.run import Run, find_run

LOSS_POINT_COUNT = 10


def summarize_training(run: Run) -> dict[str, Any]:
    """Return the run's recipe, cost, validation curve and downsampled loss curve."""
    curves = parse_json((run.directory / "training.json").read_bytes())
    chunk_size = max(len(curves["loss"]) // LOSS_POINT_COUNT, 1)
    chunks = batched(curves["loss"], chunk_size, strict=False)
    return {
        "weights_digest": run.weights_digest,
        "recipe": run.config.recipe,
        "training": run.config.training,
        "loss": {chunk[-1][0]: round(fmean(loss for _, loss in chunk), 5) for chunk in chunks},
        "solved": dict(curves["solved"]),
    }


def main(
    runs: Annotated[list[str], Argument(metavar="RUN...")],
    out: Annotated[Path, Option(help="The JSON file.")],
) -> None:
    """Record the recipes, costs and curves of runs whose weights are not distributed."""
    write_json(out, {run.name: summarize_training(run) for run in map(find_run, runs)})


if __name__ == "__main__":
    run_command(main)
