"""Time training on two cores: one process with two threads, and two processes with one each."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesearch.cli import run_command
from wavesearch.files import write_json
from wavesearch.hardware import describe_hardware
from wavesearch.runs.run import LOG_FILE

LAYOUTS = ((1, 1), (1, 2), (2, 1))  # processes, and threads in each


def measure_step_ms(recipe: str, step_count: int, process_count: int, thread_count: int) -> float:
    """Return the milliseconds per step in the last three quarters of an uncompiled run."""
    torchrun = ["torch.distributed.run", "--standalone", f"--nproc-per-node={process_count}", "-m"]
    keys = [f"steps={step_count}", "validations=0", "compile=false"]
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", *torchrun * (process_count > 1), "wavesearch", "train"]
        options = [f"--out={directory}", f"--threads={thread_count}"]
        options += [f"--set={key}" for key in keys]
        subprocess.run([*command, recipe, *options], check=True, capture_output=True)
        entries = list(map(json.loads, Path(directory, LOG_FILE).read_text().splitlines()))
    first, last = entries[len(entries) // 4], entries[-1]
    return round(1000 * (last["seconds"] - first["seconds"]) / (last["step"] - first["step"]), 1)


def main(
    recipes: Annotated[list[str], Argument(metavar="RECIPE...")],
    out: Annotated[Path, Option(help="The record to write.")],
    steps: Annotated[int, Option(min=4, help="Steps in each measurement.")] = 400,
) -> None:
    """Measure each recipe's time per step. Its batch is the same in every layout."""
    rows = [
        {"recipe": recipe, "processes": process_count, "threads": thread_count}
        | {"ms": measure_step_ms(recipe, steps, process_count, thread_count)}
        for recipe in recipes
        for process_count, thread_count in LAYOUTS
    ]
    write_json(
        out, record := {"steps": steps, "seed": 0, "hardware": describe_hardware(), "rows": rows}
    )
    print(json.dumps(record))


if __name__ == "__main__":
    run_command(main)
