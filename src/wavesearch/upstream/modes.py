"""The evaluation modes of the author's script: --mode and --start.

All but "free" use the teacher, and their reports say so.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from wavesearch.errors import InputError
from wavesearch.evaluation.record import EvaluationMode
from wavesearch.networks.published import teacher
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.planes import Window
from wavesearch.networks.published.planner import (
    PublishedNetwork,
    PublishedScratchpad,
    create_state_schedule,
)
from wavesearch.routes.sets import RouteExample
from wavesearch.search.planner import Planner
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.search.route import STATES, State
from wavesearch.upstream.route_stores import StoreExample

type StartPass = int | Literal["first_back"]


class ModeArguments(TypedDict):
    """The keyword arguments of `evaluate` for one mode."""

    mode: EvaluationMode
    teacher_forcing: NotRequired[Callable[[RouteExample], RolloutOverrides[Any]]]
    start_pass: NotRequired[int | None]


def find_network(planner: Planner) -> PublishedNetwork | None:
    """Return the published network that `planner` loops, or None for any other planner."""
    model = planner.model if isinstance(planner, LoopedPlanner) else None
    return model if isinstance(model, PublishedNetwork) else None


def require_network(planner: Planner, flag: str) -> PublishedNetwork:
    """Return the published network of `planner`, or raise an InputError that names `flag`."""
    if (network := find_network(planner)) is None:
        raise InputError(f"{flag} needs a published network, and {planner.name} is not one.")
    return network


def select_modes(
    planner: Planner, mode: str | None, start: str, uses_store: bool
) -> list[ModeArguments]:
    """Return the evaluations that `--mode mode --start start` ask for.

    `uses_store` says that the routes are the author's. The default is then "both", and a free run
    is repeated under his pass limit, as "capped".
    """
    start_pass = _parse_start(start)
    mode = mode or ("both" if uses_store and isinstance(planner, LoopedPlanner) else "free")
    names = ["free", "scheduled"] if mode == "both" else [mode]
    if start_pass != 1:
        require_network(planner, f"--start {start}")
        if mode == "capped":
            raise InputError(f"--start {start} takes --mode free, scheduled or both.")
    elif mode == "capped":
        require_network(planner, "--mode capped")
    elif uses_store and find_network(planner) and "free" in names:
        names.insert(1, "capped")
    return [_create_mode_arguments(planner, name, start_pass) for name in names]


def create_overrides(
    example: RouteExample, config: PublishedConfig, start_pass: StartPass, forces_states: bool
) -> RolloutOverrides[PublishedScratchpad]:
    """Return the overrides of a rollout that begins at `start_pass` of the teacher's 2n + 1.

    It ends with pass 2n + 1 if it `forces_states`, and otherwise by pass 2n + 4. A `start_pass`
    beyond the route's last pass begins at that one. n comes from the example's own teacher.
    """
    front_count = teacher.count_fronts(np.nan_to_num(example.length_m), config.front_m)
    skipped = front_count if start_pass == "first_back" else min(start_pass - 1, 2 * front_count)
    overrides: RolloutOverrides[PublishedScratchpad] = (
        create_state_schedule(front_count, skipped)
        if forces_states
        else RolloutOverrides(max_passes=2 * front_count + 4 - skipped)
    )
    if not skipped:
        return overrides
    field = _get_labels(example, config).field

    def initialize_scratchpad(scratchpad: PublishedScratchpad) -> State:
        import torch

        arrays = field, scratchpad.cells, front_count, skipped
        inputs, _ = teacher.create_scratchpads(*(torch.tensor(array)[None] for array in arrays))
        scratchpad.cells = inputs[0].numpy()
        state_index: int = teacher.get_state_index(skipped, front_count)
        return STATES[state_index]

    return replace(overrides, initialize_scratchpad=initialize_scratchpad)


def _parse_start(start: str) -> StartPass:
    if start == "first_back":
        return "first_back"
    if not start.isdecimal() or int(start) < 1:
        raise InputError(f"--start is {start!r}. Give a pass number from 1, or first_back.")
    return int(start)


def _create_mode_arguments(planner: Planner, name: str, start_pass: StartPass) -> ModeArguments:
    suffix = {1: "", "first_back": "-from-back"}.get(start_pass, "-from-pass")
    mode, network = cast("EvaluationMode", name + suffix), find_network(planner)
    if mode == "free" or network is None:
        return {"mode": mode}
    if network.labeller.code:
        raise InputError(
            f"The mode {mode} follows the published teacher, and {planner.name} has its own."
        )
    teacher_forcing = partial(
        create_overrides,
        config=network.config,
        start_pass=start_pass,
        forces_states=name == "scheduled",
    )
    pass_number = start_pass if isinstance(start_pass, int) and start_pass > 1 else None
    return {"mode": mode, "teacher_forcing": teacher_forcing, "start_pass": pass_number}


def _get_labels(example: RouteExample, config: PublishedConfig) -> teacher.TeacherLabels:
    if isinstance(example, StoreExample) and len(example.cell_distances_m) == config.cells_per_side:
        levels = teacher.compute_levels(example.cell_distances_m, config.front_m)
        return teacher.create_labels(levels, example.path, example.length_m, config.front_m)
    query = Window.from_query(example.query, config.window).crop_query(example.query)
    return teacher.TeacherLabeller(config.front_m).compute_labels(*query[:2], [query.goal])[0]
