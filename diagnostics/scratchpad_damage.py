"""Corrupt a looped network's scratchpad once during a rollout, and measure whether it recovers."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from typer import Argument, Option

from wavesearch.cli import options, run_command
from wavesearch.errors import InputError
from wavesearch.evaluation.scoring import score_route
from wavesearch.evaluation.statistics import SuccessRate
from wavesearch.files import write_text
from wavesearch.hardware import describe_hardware
from wavesearch.networks.frontier.layout import EMPTY, OPEN
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad
from wavesearch.networks.published.planner import PublishedScratchpad
from wavesearch.networks.runtime import Runtime
from wavesearch.planners import resolve_planner
from wavesearch.render.tables import format_table
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import RouteExample
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.search.route import State

type Scratchpad = FrontierScratchpad | PublishedScratchpad
type Corruption = Callable[[Scratchpad, Generator], None]
type PassHook = Callable[[Query, Scratchpad, State, int], None]

# The frontier network's own pass limit would let a corrupted rollout oscillate for minutes.
MAX_PASSES_PER_WINDOW_CELL = 10


def erase_marks(scratchpad: Scratchpad, rng: Generator, probability: float) -> None:
    is_frontier = isinstance(scratchpad, FrontierScratchpad)
    marks = scratchpad.cell_state if is_frontier else scratchpad.cells
    marks[rng.random(marks.shape) < probability] = 0
    if not is_frontier:
        scratchpad.cells = marks


def add_false_fronts(scratchpad: Scratchpad, rng: Generator, probability: float) -> None:
    if isinstance(scratchpad, PublishedScratchpad):
        scratchpad.cells |= rng.random(scratchpad.cells.shape) < probability
        return
    is_candidate = (scratchpad.cell_state == EMPTY) & ~scratchpad.planes.blocked
    scratchpad.cell_state[is_candidate & (rng.random(is_candidate.shape) < probability)] = OPEN
    scratchpad.recompute_active_patches()


CORRUPTIONS: dict[str, Corruption] = {
    "1 % of the marks erased": partial(erase_marks, probability=0.01),
    "10 % of the marks erased": partial(erase_marks, probability=0.1),
    "half of the marks erased": partial(erase_marks, probability=0.5),
    "false fronts on 0.2 % of the cells": partial(add_false_fronts, probability=0.002),
}


def measure_recovery(
    planner: LoopedPlanner[Any], examples: Sequence[RouteExample], seed: int
) -> dict[str, Any]:
    """Return each route's failure reason, or "" if solved: intact, and after each corruption.

    A corruption is applied at the middle pass of SEARCH or of BACK in the intact rollout.
    """
    pass_indices: defaultdict[tuple[Query, State], list[int]] = defaultdict(list)

    def record_pass(query: Query, _scratchpad: Scratchpad, state: State, pass_index: int) -> None:
        pass_indices[query, state].append(pass_index)

    def create_hook(corrupt: Corruption, target_state: State) -> PassHook:
        def corrupt_once(query: Query, scratchpad: Scratchpad, _: State, pass_index: int) -> None:
            indices = pass_indices[query, target_state]
            if indices and pass_index == indices[len(indices) // 2]:
                corrupt(scratchpad, np.random.default_rng([seed, *query.start, *query.goal]))

        return corrupt_once

    return {
        "undamaged": _score_with_hook(planner, examples, record_pass),
        "damaged": {
            state.value: {
                name: _score_with_hook(planner, examples, create_hook(corrupt, state))
                for name, corrupt in CORRUPTIONS.items()
            }
            for state in (State.SEARCH, State.BACK)
        },
    }


def _score_with_hook(
    planner: LoopedPlanner[Any], examples: Sequence[RouteExample], hook: PassHook
) -> list[str]:
    def create_overrides(query: Query) -> RolloutOverrides[Any]:
        limit = MAX_PASSES_PER_WINDOW_CELL * max(query.grid_map.shape)
        # The hook returns None, so the network still selects its own states.
        return RolloutOverrides(partial(hook, query), limit if planner.reads_whole_map else None)

    queries = [example.query for example in examples]
    outputs = planner.with_overrides(create_overrides).plan_batch(queries)
    scores = [score_route(*pair, planner) for pair in zip(examples, outputs, strict=True)]
    return [score.failures[score.rule] or "" for score in scores]


def create_damage_rows(record: dict[str, Any]) -> list[dict[str, object]]:
    """Return one table row of success rates per corruption in `record`."""
    rows: dict[str, dict[str, object]] = {}
    for result in record["planners"]:
        for state, failures_by_name in result["damaged"].items():
            for name, failures in {"none": result["undamaged"], **failures_by_name}.items():
                rate = SuccessRate(failures.count(""), len(failures))
                row = rows.setdefault(name, {"Damage": name})
                row[f"{result['planner']} in {state}, %"] = rate.format_percent_interval()
    return list(rows.values())


def main(
    runs: Annotated[list[str], Argument(metavar="RUN...")],
    out: Annotated[Path, Option(help="The record's JSON file.")],
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "helsinki",
    split: options.SplitName = "test",
    window: Annotated[int, Option(min=1, help="The side of a window in metres.")] = 96,
    n: Annotated[int, Option(min=1, help="Routes.")] = 100,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> None:
    """Corrupt each run's scratchpad once, in the middle of SEARCH or of BACK."""
    routes = select_route_set(district, split=split, window=window, classes=True, n=n, seed=seed)
    examples, results = list(routes), []
    for run in runs:
        source = resolve_planner(run)
        planner = source.load(Runtime(threads=threads, window=window))
        is_looped = isinstance(planner, LoopedPlanner)
        scratchpad = planner.model.create_scratchpad(examples[0].query) if is_looped else None
        if not isinstance(scratchpad, FrontierScratchpad | PublishedScratchpad):
            raise InputError(f"{run} is not a frontier or published run. Name one, as frontier.")
        metadata = {"planner": planner.name, "weights_digest": source.weights_digest}
        results.append(metadata | measure_recovery(planner, examples, seed))
    record = {
        "set": {"name": routes.name, "fingerprint": routes.fingerprint, "n": n, "seed": seed},
        "hardware": describe_hardware(),
        "planners": results,
    }
    write_text(out, json.dumps(record, separators=(",", ":")) + "\n")
    print(format_table(create_damage_rows(record)))


if __name__ == "__main__":
    run_command(main)
