"""Train the published recipe and its one-pass baseline on Helsinki, and score both.

It needs no download and no map library. Repeating the command resumes it.
"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]) + "/src")

from wavesearch.cli import options, run_command
from wavesearch.comparison.published import format_published_table
from wavesearch.errors import RunError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.networks.runtime import Runtime
from wavesearch.planners import create_task, resolve_planner
from wavesearch.render.tables import format_table
from wavesearch.routes.selection import select_route_set
from wavesearch.runs.card import refresh_card
from wavesearch.runs.run import CONFIG_FILE, Run
from wavesearch.training.loop import TrainingOptions, train
from wavesearch.training.recipe import Recipe, read_recipe

HELSINKI, MONACO = (str(ROOT / f"data/built/{name}-built") for name in ("helsinki", "monaco"))
DISTRICTS = {"Held out": HELSINKI, "Unseen": MONACO, "House maze": "maze-house"}
# Each run's recipe, in training order.
RECIPES = {
    "published-stage1": "published",
    "published-stage2": "published-stage2",
    "one-pass-full": "one-pass",
}


def reproduce_published(
    device: options.Device = "cpu",
    out: Annotated[Path, Option(help="The directory for the three runs.")] = Path("runs"),
    n: Annotated[int, Option(min=1, help="Routes in each scored set.")] = 500,
    only: Annotated[
        list[str] | None, Option(metavar="RUN", help=f"Any of {', '.join(RECIPES)}.")
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Applies to every recipe.")
    ] = None,
) -> None:
    """Train stages 1 and 2 of the published network and its one-pass baseline, and score them."""
    if unknown_names := set(only or ()) - RECIPES.keys():
        raise RunError(f"--only {min(unknown_names)} is not one of {', '.join(RECIPES)}.")
    rows: list[dict[str, object]] = []
    for name in [name for name in RECIPES if name in (only or RECIPES)]:
        recipe = read_recipe(RECIPES[name], overrides or ())
        init_from = recipe.init_from and str((out / recipe.init_from).resolve())
        recipe = recipe.model_copy(update={"districts": (HELSINKI,), "init_from": init_from})
        rows += _score_run(_finish_training(recipe, out / name, device), n, device)
    print(f"{format_table(rows)}\n\nMeasured: n {n}, seed 0, Helsinki and Monaco.\n")
    print(format_published_table())


def _finish_training(recipe: Recipe, directory: Path, device: str) -> Run:
    """Return the run of `recipe` in `directory`, training whatever is left of it."""
    if (directory / CONFIG_FILE).exists():
        run = Run.open(directory)
        if (
            Recipe.from_dict(run.config.recipe, directory).to_shareable_dict()
            != recipe.to_shareable_dict()
        ):
            raise RunError(f"{directory} holds a run of another recipe. Choose another --out.")
        return run
    print(f"Training {directory}", file=sys.stderr)
    if trained_run := train(recipe, create_task, directory, TrainingOptions(device)):
        return trained_run
    print("Stopped. The same command resumes.", file=sys.stderr)
    raise Exit(130)


def _score_run(run: Run, n: int, device: str) -> list[dict[str, object]]:
    """Save the records of `run`, and return one row of success rates for each rule."""
    planner = resolve_planner(run.directory).load(Runtime("torch", device))
    reports = {
        title: evaluate(
            planner,
            select_route_set(district, window=planner.window_size, classes=True, n=n),
            weights_digest=run.weights_digest,
            trained_on=run.config.trained_on,
            progress=True,
        )
        for title, district in DISTRICTS.items()
    }
    for report in reports.values():
        report.save(run.directory / "results")
    refresh_card(run)
    return [
        {"Solved, %": run.name, "Rule": rule}
        | {
            title: (rate := report.share(rule)) and rate.format_percent_interval()
            for title, report in reports.items()
        }
        for rule in ("tidy", "cell", "polyline")
    ]


if __name__ == "__main__":
    run_command(reproduce_published)
