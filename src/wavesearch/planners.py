"""From a name to a planner, and from a recipe to its training task."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavesearch.custom_planners import CustomPlanner, load_custom_planner
from wavesearch.errors import RunError
from wavesearch.files import compute_file_digest
from wavesearch.networks.runtime import Engine, Runtime
from wavesearch.registry import ModelSpec, find_model_spec, get_model_spec
from wavesearch.runs.hub import HubName
from wavesearch.runs.run import RUN_FILES, WEIGHTS_FILE, Run, find_run
from wavesearch.search.planner import Planner
from wavesearch.streams import isolate_user_code

if TYPE_CHECKING:
    import torch

    from wavesearch.training.recipe import Recipe
    from wavesearch.training.task import Task


def load_planner(
    name: str | Path | CustomPlanner = "frontier",
    *,
    engine: Engine = "auto",
    device: str = "cpu",
    threads: int | None = None,
    window: int | None = None,
    revision: str | None = None,
    trust_code: bool = False,
) -> Planner:
    """Return the planner `name`.

    name: a run's name, directory or Hub id; a checkpoint of the published system; "exact",
        "straight", "vlm", "vlm:MODEL", "answers:FILE" or "paths:FILE"; or a function
        (grid_map, start, goal) or a Planner subclass, itself or as "file.py:name".
    engine, device, threads: how a network runs; see `Runtime`.
    window: for a network with a fixed window, another size in metres than it was trained on.
    revision: a branch, tag or commit on the Hub.
    trust_code: allow a run from another user to import the Python files of its model and teacher.
    """
    runtime = Runtime(engine, device, threads, window)
    return resolve_planner(name, revision).load(runtime, trust_code=trust_code)


@dataclass(frozen=True)
class PlannerSource:
    """What a planner's name refers to: a run, a checkpoint file, a user's code, or a factory."""

    spec: ModelSpec
    run: Run | None = None
    checkpoint_path: Path | None = None
    argument: str = ""  # what follows the colon in "NAME:ARGUMENT"
    is_from_hub: bool = False
    custom: str | CustomPlanner | None = None

    @property
    def local_checkpoint_path(self) -> Path | None:
        """`checkpoint_path`, unless that lies in the Hub's cache."""
        return None if self.is_from_hub else self.checkpoint_path

    @property
    def weights_digest(self) -> str | None:
        if self.checkpoint_path:
            return compute_file_digest(self.checkpoint_path)
        return self.run.weights_digest if self.run else None

    @property
    def trained_on(self) -> tuple[dict[str, Any], ...] | None:
        """The footprints of the training districts, or None if they are unknown."""
        return (self.run.config.trained_on or None) if self.run else None

    @isolate_user_code()
    def load(self, runtime: Runtime, trust_code: bool = False) -> Planner:
        """Return the planner, running on `runtime`."""
        planner: Planner
        if self.checkpoint_path:
            from wavesearch.upstream.checkpoints import load_checkpoint_planner

            planner = load_checkpoint_planner(self.checkpoint_path, runtime)
        elif self.custom is not None:
            planner = load_custom_planner(self.custom)
        elif self.run:
            planner = self._load_run(self.run, runtime, trust_code)
        else:
            arguments = (self.argument, runtime) if self.spec.takes_argument else ()
            planner = self.spec.resolve("factory")(*arguments)
        if planner.spec is Planner.spec:  # a loader may have refined it for this run
            planner.spec = self.spec
        return planner

    def _load_run(self, run: Run, runtime: Runtime, trust_code: bool) -> Planner:
        if self.spec.kind == "walker":
            raise RunError(
                f"{run.name} is a walker, and plans no route. Score it with `wavesearch walkers`."
            )
        if self.spec.kind == "prices":
            raise RunError(f"{run.name} holds prices, and plans no route. Name it with --prefer.")
        for code in () if trust_code else run.custom_code.values():
            code.check_trusted(run.name)
        planner: Planner = self.spec.resolve("loader")(run, runtime)
        return planner


def resolve_planner(name: str | Path | CustomPlanner, revision: str | None = None) -> PlannerSource:
    """Return what `name` refers to, downloaded if it is on the Hub. See `load_planner`."""
    if not isinstance(name, (str, os.PathLike)):
        return PlannerSource(Planner.spec, custom=name)
    if isinstance(name, str):
        if name.rpartition(":")[0].endswith(".py"):
            return PlannerSource(Planner.spec, custom=name)
        if name.endswith(".py"):
            raise RunError(f"Name the function or the class in the file, as {name}:plan_route.")
        prefix, colon, argument = name.partition(":")
        spec = find_model_spec(prefix)
        if spec and spec.factory and (spec.takes_argument or not colon):
            return PlannerSource(spec, argument=argument)
    hub_name = HubName.parse(name, revision)
    weights = _download_weights(hub_name) if hub_name else _find_local_weights(name)
    if isinstance(weights, Path):
        spec = get_model_spec("published")
        return PlannerSource(spec, checkpoint_path=weights, is_from_hub=bool(hub_name))
    return PlannerSource(get_model_spec(weights.config.network), run=weights)


def _find_local_weights(name: str | Path) -> Run | Path:
    try:
        return find_run(name)
    except RunError:
        from wavesearch.upstream.checkpoints import find_checkpoint

        if checkpoint_path := find_checkpoint(name):
            return checkpoint_path
        raise


def _download_weights(name: HubName) -> Run | Path:
    directory = name.fetch([name.file] if name.file else [*RUN_FILES, "*.pt"])
    if name.file is None and (directory / WEIGHTS_FILE).is_file():
        return Run.open(directory, name.repo)
    paths = sorted(directory.glob(name.file or "**/*.pt"))
    if not paths:
        raise RunError(f"{name.repo} holds no {name.file or 'run or .pt file'}. Check the name.")
    if len(paths) > 1:
        names = ", ".join(f"{name.repo}/{path.relative_to(directory).as_posix()}" for path in paths)
        raise RunError(f"{name.repo} holds several checkpoints. Name one of: {names}.")
    return paths[0]


def create_task(recipe: Recipe, device: torch.device) -> Task[Any, Any]:
    """Return the training task of `recipe.network`, with its model on `device`."""
    task: Task[Any, Any] = get_model_spec(recipe.network).resolve("task")(recipe, device)
    return task
