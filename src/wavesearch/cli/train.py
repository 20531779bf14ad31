"""wavesearch train"""

import json
import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from wavesearch.cli import options
from wavesearch.cli.outputs import report_written

if TYPE_CHECKING:
    from wavesearch.runs.run import Run


def train(
    recipe_name: Annotated[
        str, Argument(metavar="RECIPE", help="A shipped recipe, such as frontier, or a TOML file.")
    ],
    out: Annotated[
        Path | None, Option(help="The run's directory.", show_default="runs/RECIPE-seedN")
    ] = None,
    district: Annotated[
        list[str] | None,
        Option(metavar="<str>", help="Replaces the recipe's districts; may be repeated."),
    ] = None,
    examples: options.Examples = None,
    name_files: options.NameFiles = False,
    init_from: Annotated[
        str | None, Option(metavar="RUN", help="Start from this run's weights.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Replaces the recipe's seed.")] = None,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a recipe's key, as in steps=2000; may be repeated.",
        ),
    ] = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    minutes: Annotated[float | None, Option(min=0, help="Save and stop after this long.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Train a network. The same command resumes a run that was stopped or killed."""
    from wavesearch.training.recipe import read_recipe

    option_values = {"districts": district, "init_from": init_from, "seed": seed}
    option_values |= {"examples": examples}
    option_overrides = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in option_values.items()
        if value is not None
    ]
    recipe = read_recipe(recipe_name, [*(overrides or []), *option_overrides])
    recipe = recipe.model_copy(update={"name_files": name_files or recipe.name_files})
    out = out or Path("runs") / f"{Path(recipe_name).stem}-seed{recipe.seed}"

    from wavesearch.planners import create_task
    from wavesearch.registry import get_model_spec
    from wavesearch.runs.run import CHECKPOINT_FILE
    from wavesearch.training import loop
    from wavesearch.training.distributed import get_rank

    time_limit = math.inf if minutes is None else minutes
    training_options = loop.TrainingOptions(device, threads, time_limit, overwrite)
    run = loop.train(recipe, create_task, out, training_options)
    if get_rank():
        return
    if run and run.spec.kind == "prices":
        _report_prices(run, as_json)
    elif as_json:
        metadata = run.config.training if run else None
        print(json.dumps({"out": str(out), "finished": run is not None, "training": metadata}))
    elif run:
        district_arguments = [word for name in district or () for word in ("--district", name)]
        is_walker = get_model_spec(recipe.network).kind == "walker"
        arguments = ["walkers", str(out)] if is_walker else ["eval", str(out), *district_arguments]
        print(f"Trained {out}. Score it with: wavesearch {shlex.join(arguments)}")
    elif (out / CHECKPOINT_FILE).exists():
        print(f"Stopped. The same command resumes from the checkpoint in {out}.")
    else:
        print("Stopped before the first checkpoint.")
    if run is None and minutes is None:
        raise typer.Exit(130)


def _report_prices(run: "Run", as_json: bool) -> None:
    from wavesearch.prices.summary import PICTURE_FILE, TrainingSummary

    summary, out = TrainingSummary.from_run(run), str(run.directory)
    if as_json:
        result = {"out": out, "finished": True, "training": run.config.training}
        print(json.dumps(result | summary.model_dump() | {"conclusion": summary.conclusion}))
    else:
        print(f"{summary}\nTrained {out}; --prefer {shlex.quote(out)} applies it.")
    report_written(run.directory / PICTURE_FILE)
