"""Time each network's training step and batched rollouts on one torch device.

Like reproduce_published.py, it needs no download and no map library.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import torch
from typer import Option

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]) + "/src")

from wavesearch.cli import options, run_command
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.files import write_json
from wavesearch.hardware import describe_hardware
from wavesearch.planners import create_task, load_planner
from wavesearch.routes.selection import select_route_set
from wavesearch.runs.run import LOG_FILE
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import read_recipe

HELSINKI = str(ROOT / "data/built/helsinki-built")
ROUND_COUNT = 3  # of the rollouts, after a warm-up; the median is reported
TRAINING_ROUTE_COUNT = 600  # labelling more takes minutes, and does not change a step's work


def measure_training_step(name: str, device: str, step_count: int) -> dict[str, object]:
    """Return the milliseconds per step in the last three quarters of an uncompiled run."""
    recipe = read_recipe(name, [f"steps={step_count}", "compile=false", "validations=0"])
    task_keys = recipe.task | ({"routes": TRAINING_ROUTE_COUNT} if "routes" in recipe.task else {})
    recipe = recipe.model_copy(update={"districts": (HELSINKI,), "task": task_keys})
    with tempfile.TemporaryDirectory() as directory:
        train(recipe, create_task, Path(directory), TrainingOptions(device, threads=1))
        entries = list(map(json.loads, Path(directory, LOG_FILE).read_text().splitlines()))
    first, last = entries[len(entries) // 4], entries[-1]
    step_ms = 1000 * (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
    return {"recipe": name, "ms": round(step_ms, 1)}


def measure_rollouts(name: str, device: str, route_count: int) -> dict[str, object]:
    """Return the milliseconds per route of the run `name`, on held-out routes in batches."""
    planner = load_planner(name, engine="torch", device=device, threads=1)
    routes = select_route_set(HELSINKI, window=planner.window_size, classes=True, n=route_count)
    _warm_up, *reports = (evaluate(planner, routes) for _ in range(1 + ROUND_COUNT))
    seconds = statistics.median(report.seconds for report in reports)
    return {
        "run": planner.name,
        "set": routes.name,
        "solved": reports[0].solved.solved,
        "ms": round(1000 * seconds / route_count, 2),
    }


def measure_device_speed(
    out: Annotated[Path, Option(help="The record to write.")],
    recipe_names: Annotated[
        list[str] | None, Option("--recipe", help="Time its training step; may be repeated.")
    ] = None,
    run_names: Annotated[
        list[str] | None, Option("--run", help="Time its rollouts; may be repeated.")
    ] = None,
    device: options.Device = "cpu",
    steps: Annotated[int, Option(min=4, help="Steps of each training run.")] = 200,
    n: Annotated[int, Option(min=1, help="Routes in each round.")] = 64,
) -> None:
    """Time training steps and rollouts on Helsinki, with one CPU thread beside the device."""
    record = {
        "training": [measure_training_step(name, device, steps) for name in recipe_names or ()],
        "rollouts": [measure_rollouts(name, device, n) for name in run_names or ()],
        "steps": steps,
        "n": n,
        "rounds": ROUND_COUNT,
        "seed": 0,
        "hardware": describe_hardware(),
        "torch": str(torch.__version__),
    }
    write_json(out, record)
    print(json.dumps(record))


if __name__ == "__main__":
    run_command(measure_device_speed)
