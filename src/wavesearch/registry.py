"""The registry: one ModelSpec per planner or walker. No caller tests a model's name."""

from __future__ import annotations

import pkgutil
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from wavesearch.config import suggest_name
from wavesearch.errors import InputError, RunError
from wavesearch.streams import isolate_user_code

type _CodeField = Literal["loader", "task", "teacher_rollout", "dataset_item", "factory"]

ENTRY_POINT_GROUP = "wavesearch.models"
STANDARD_DISTRICTS = ("helsinki", "monaco", "maze-house", "maze-thin")


@dataclass(frozen=True)
class ModelSpec:
    """What callers need to know about a model. Code is named as "module:attribute"."""

    name: str  # a recipe's `network`, or the name of a planner that has no run
    input_description: str  # what the model is given, for comparisons
    loader: str | None = None  # (run, runtime) -> Planner; for a walker, its policy class
    task: str | None = None  # (recipe, device) -> Task
    teacher_rollout: str | None = None  # (query, the [size] table) -> TeacherRollout
    factory: str | None = None  # without a run: () -> Planner
    takes_argument: bool = False  # "NAME:ARGUMENT" calls the factory with (argument, runtime)
    kind: Literal["planner", "walker", "prices"] = "planner"
    default_districts: tuple[str, ...] = STANDARD_DISTRICTS  # what `eval` scores it on
    needs_class_planes: bool = False
    uses_prices: bool = False  # whether its route follows the map's price plane
    supports_four_connectivity: bool = False  # whether it can keep to straight moves
    custom_roles: tuple[str, ...] = ()  # which of the keys `model` and `teacher` a recipe may set
    designed_parts: str = ""  # what is set by hand and not learned, for a run's model card
    dataset_item: str | None = None  # with no teacher's passes: (query, [size]) -> named arrays

    def require_prices(self, name: str, feature: str) -> None:
        """Raise InputError if this model, called `name`, would ignore the prices of `feature`."""
        if not self.uses_prices:
            raise InputError(
                f"The planner {name} is not given prices, so it would ignore {feature}. "
                "Use the planner frontier or exact. In `route`, that is --planner frontier."
            )

    def validate_connectivity(self, connectivity: int, name: str) -> None:
        """Raise InputError, which calls this model `name`, unless it supports `connectivity`."""
        if connectivity == 4 and not self.supports_four_connectivity:
            raise InputError(
                f"The map has connectivity=4, and {name} cannot avoid diagonal moves. "
                "Use the shipped frontier or latent-maze-hard, or exact."
            )

    def resolve(self, role: _CodeField) -> Any:
        """Import and return the function or class that the field `role` names."""
        if (reference := getattr(self, role)) is None:
            raise RunError(f"The model {self.name!r} has no {role}. Name another model.")
        try:
            return pkgutil.resolve_name(reference)
        except Exception as error:
            if self in _BUILT_IN_SPECS:
                raise
            raise RunError(
                f"Cannot import {reference!r}, the {role} of the model {self.name!r} "
                f"({type(error).__name__}: {error}). Repair or reinstall its package."
            ) from error


_VLM_INPUTS = "An image of the buildings and endpoints, and a prompt; it answers with points"
_BUILT_IN_SPECS = (
    ModelSpec(
        "frontier",
        "Obstacles, prices and endpoints; a scratchpad with parent pointers; "
        "a rule that selects active patches",
        loader="wavesearch.networks.frontier.planner:load_planner",
        task="wavesearch.networks.frontier.task:FrontierTask",
        teacher_rollout="wavesearch.networks.frontier.teacher:run_teacher",
        uses_prices=True,
        supports_four_connectivity=True,
        custom_roles=("model",),
        designed_parts="inputs, initial output weights, patch selection, state transition table",
    ),
    ModelSpec(
        "dense",
        "The obstacle plane and endpoints; a scratchpad with a cost depth per 2 m cell",
        loader="wavesearch.networks.dense.planner:load_planner",
        task="wavesearch.networks.dense.task:DenseTask",
        teacher_rollout="wavesearch.networks.dense.demonstration:run_teacher",
        custom_roles=("model", "teacher"),
        designed_parts="skip connections, initial output gains, state transition table",
    ),
    ModelSpec(
        "published",
        "Class planes and endpoints; a scratchpad of one bit per 2 m cell",
        loader="wavesearch.networks.published.planner:load_planner",
        task="wavesearch.networks.published.task:PublishedTask",
        teacher_rollout="wavesearch.networks.published.data:run_teacher",
        needs_class_planes=True,
        custom_roles=("model", "teacher"),
    ),
    ModelSpec(
        "latent",
        "The obstacle plane and endpoints; a hidden state with no assigned meaning",
        loader="wavesearch.networks.latent.planner:load_planner",
        task="wavesearch.networks.latent.task:LatentTask",
        dataset_item="wavesearch.networks.latent.data:create_dataset_item",
        supports_four_connectivity=True,  # if its [size] says so
        custom_roles=("model",),
        designed_parts="The mask of blocked cells, a minimum change per iteration, the cursor "
        "that follows the moves, the count of passes since a cell was marked, and the table "
        "to which the state token is fitted",
    ),
    ModelSpec(
        "one-pass",
        "Class planes and endpoints; one pass",
        loader="wavesearch.baselines.loading:load_one_pass_planner",
        task="wavesearch.baselines.one_pass:OnePassTask",
        needs_class_planes=True,
    ),
    ModelSpec(
        "unet",
        "Class planes and endpoints; one pass",
        loader="wavesearch.baselines.loading:load_unet_planner",
        task="wavesearch.baselines.unet:UNetTask",
        needs_class_planes=True,
    ),
    ModelSpec(
        "unet-mazes",
        "Walls and endpoints, resized to one image; one pass",
        loader="wavesearch.baselines.loading:load_maze_planner",
        task="wavesearch.baselines.unet_mazes:MazeTask",
        default_districts=("division",),
    ),
    ModelSpec(
        "vlm",
        _VLM_INPUTS,
        loader="wavesearch.baselines.vlm.planner:load_planner",
        task="wavesearch.baselines.vlm.task:LoraTask",
        factory="wavesearch.baselines.vlm.planner:load_named_planner",
        takes_argument=True,
    ),
    ModelSpec(
        "answers",
        _VLM_INPUTS,
        factory="wavesearch.baselines.vlm.planner:load_saved_answers",
        takes_argument=True,
    ),
    ModelSpec(
        "paths",
        "Unknown: its paths come from a file",
        factory="wavesearch.custom_planners:load_saved_paths",
        takes_argument=True,
        default_districts=("helsinki",),  # a file holds the paths of one route set
        uses_prices=True,
        supports_four_connectivity=True,
    ),
    ModelSpec(
        "straight",
        "The endpoints alone",
        factory="wavesearch.baselines.planners:StraightPlanner",
    ),
    ModelSpec(
        "exact",
        "Obstacles, prices and endpoints; it is Dijkstra's algorithm",
        factory="wavesearch.search.planner:ExactPlanner",
        uses_prices=True,
        supports_four_connectivity=True,
    ),
    ModelSpec(
        "overhead",
        "The whole maze before each move",
        loader="wavesearch.walkers.policies:OverheadPolicy",
        task="wavesearch.walkers.task:OverheadTask",
        kind="walker",
    ),
    ModelSpec(
        "blind",
        "The walls of its cell",
        loader="wavesearch.walkers.policies:BlindPolicy",
        task="wavesearch.walkers.task:ImitationTask",
        kind="walker",
    ),
    ModelSpec(
        "spider",
        "The walls of its cell, its last move, and optionally one view of the whole maze",
        loader="wavesearch.walkers.spider:SpiderPolicy",
        task="wavesearch.walkers.task:ImitationTask",
        kind="walker",
    ),
    ModelSpec(
        "tiny",
        "The walls of its cell, its last move, and whether the goal is ahead",
        loader="wavesearch.walkers.tiny:TinyPolicy",
        task="wavesearch.walkers.task:AnnealingTask",
        kind="walker",
    ),
    ModelSpec(
        "local",
        "A small view, and optionally its last moves, the goal's offset and four ranges",
        loader="wavesearch.walkers.policies:LocalPolicy",
        task="wavesearch.walkers.task:ImitationTask",
        kind="walker",
    ),
    ModelSpec(
        "prices",
        "The clearance price and the classes of one cell",
        task="wavesearch.prices.task:PriceTask",
        kind="prices",
        supports_four_connectivity=True,
    ),
)

MODEL_SPECS = {spec.name: spec for spec in _BUILT_IN_SPECS}


def register_model(spec: ModelSpec) -> None:
    """Add `spec` to the registry, so that recipes and runs can name it as their `network`."""
    if MODEL_SPECS.setdefault(spec.name, spec) != spec:
        raise RunError(f"Another model is registered as {spec.name!r}. Choose another name.")


def find_model_spec(name: str) -> ModelSpec | None:
    """Return the spec registered as `name`, or None. Only an unknown name loads the plugins."""
    if name not in MODEL_SPECS:
        load_plugins()
    return MODEL_SPECS.get(name)


def get_model_spec(name: str) -> ModelSpec:
    """Return the spec registered as `name`, or raise RunError with the closest name."""
    if spec := find_model_spec(name):
        return spec
    hint = " ".join(load_plugins()) or "If a plugin adds it, install that package."
    raise RunError(f"There is no network {name!r}. {suggest_name(name, MODEL_SPECS)} {hint}")


@cache
def load_plugins() -> tuple[str, ...]:
    """Register the specs of installed packages; print and return the error of each broken one."""
    from importlib.metadata import entry_points

    errors = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            with isolate_user_code():
                value = entry_point.load()
            specs = value if isinstance(value, list | tuple) else [value]
            if not all(isinstance(spec, ModelSpec) for spec in specs):
                raise TypeError(f"expected a ModelSpec or a list of them, but found {value!r:.80}")
            for spec in specs:
                register_model(spec)
        except (Exception, SystemExit) as error:
            package = entry_point.dist.name if entry_point.dist else entry_point.module
            errors.append(
                f"The plugin {entry_point.name} = {entry_point.value!r} of the package {package} "
                f"cannot be loaded ({type(error).__name__}: {error}). Repair or uninstall it."
            )
            print(f"Warning: {errors[-1]}", file=sys.stderr)
    return tuple(errors)
