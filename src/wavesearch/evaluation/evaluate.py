"""Run a planner on a route set and score it."""

from __future__ import annotations

import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from wavesearch.arrays import allocate_lazy_zeros
from wavesearch.errors import InputError, QueryTooLargeError
from wavesearch.evaluation.record import RULES_VERSION, EvaluationMode, RouteSetMetadata
from wavesearch.evaluation.report import Report
from wavesearch.evaluation.scoring import RouteScore, score_rejected_route, score_route
from wavesearch.hardware import describe_hardware
from wavesearch.routes.sets import DETOUR_EDGES, RouteExample, RouteSet
from wavesearch.routes.splits import describe_maze_shortage
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.search.route import PlannerOutput
from wavesearch.streams import isolate_user_code

type TeacherForcing = Callable[[RouteExample], RolloutOverrides[Any]]

# Bounds on the routes in memory at once: 256 windows of 256 m, or one large map.
_MAX_CHUNK_CELLS = 2**24
_MAX_CHUNK_ROUTES = 512


@isolate_user_code()
def evaluate(
    planner: Planner,
    routes: RouteSet,
    *,
    mode: EvaluationMode = "free",
    weights_digest: str | None = None,
    trained_on: Sequence[dict[str, Any]] | None = None,
    progress: bool = False,
    teacher_forcing: TeacherForcing | None = None,
    start_pass: int | None = None,
    max_passes: int | None = None,
    on_outputs: Callable[[list[PlannerOutput]], object] | None = None,
    rules_version: int = RULES_VERSION,
) -> Report:
    """Return the report of `planner` on `routes`. A query that it rejects as too large fails.

    mode: "free", "scheduled", or the label of what `teacher_forcing` does.
    weights_digest, start_pass: are only copied to the report.
    trained_on: a run's training footprints; the report counts the routes that overlap them.
    progress: show a progress bar, if stderr is a terminal.
    teacher_forcing: returns the overrides of a looped planner's rollout for an example.
    max_passes: replaces a looped planner's own limit.
    on_outputs: is called with consecutive lists of outputs, one output per route.
    rules_version: an earlier one applies the primary rules of that version.
    """
    if teacher_forcing and mode == "free":
        raise InputError(
            'mode="free" cannot be combined with `teacher_forcing`. '
            'Pass mode="scheduled" or "capped".'
        )
    if not len(routes):
        raise InputError(f"This slice of {routes.name} has no routes.")
    planner.spec.validate_connectivity(routes.grid_map.connectivity, planner.name)
    runner = planner.bind_routes(
        (route_id, routes.get_query(index)) for index, route_id in enumerate(routes.route_ids)
    )
    if not teacher_forcing:
        runner = apply_mode(runner, mode)
    scores: list[RouteScore] = []
    seconds = cpu_seconds = 0.0
    with tqdm(
        desc=routes.name, total=len(routes), unit="route", leave=False, disable=not progress or None
    ) as progress_bar:
        for examples in _iterate_chunks(routes):
            accepted = [example for example in examples if _accepts_query(runner, example.query)]
            progress_bar.update(len(examples) - len(accepted))
            chunk_runner = (
                _apply_teacher_forcing(runner, accepted, teacher_forcing)
                if teacher_forcing
                else runner
            )
            chunk_runner = apply_max_passes(chunk_runner, max_passes)
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            # Not `Planner.routes`, which answers for the planner when the start is the goal.
            results = chunk_runner.plan_with_progress(
                [example.query for example in accepted], progress_bar.update
            )
            seconds += time.perf_counter() - start_time
            cpu_seconds += time.process_time() - start_cpu_time
            outputs = dict(zip(accepted, results, strict=True))
            scores += [
                score_route(example, outputs[example], planner, rules_version)
                if example in outputs
                else score_rejected_route(example, planner)
                for example in examples
            ]
            if on_outputs:
                on_outputs(
                    [outputs.get(example) or _create_empty_output(example) for example in examples]
                )
    return Report(
        planner=planner.name,
        mode=mode,
        routes=describe_route_set(routes, scores),
        records=scores,
        route_ids=list(routes.route_ids),
        seconds=seconds,
        cpu_seconds=cpu_seconds,
        hardware=describe_hardware(),
        input_description=planner.describe_inputs(),
        parameter_count=planner.parameter_count,
        weights_digest=weights_digest,
        training_overlap_count=(
            None if trained_on is None else routes.count_training_overlap(trained_on)
        ),
        start_pass=start_pass,
        max_passes=max_passes,
        rules_version=rules_version,
    )


def apply_mode(planner: Planner, mode: EvaluationMode) -> Planner:
    """Return `planner` itself for "free", and with the teacher's states for "scheduled"."""
    if mode == "free":
        return planner
    if mode != "scheduled":
        raise InputError(f'mode={mode!r} needs `teacher_forcing`. Pass "free" or "scheduled".')
    return _require_looped(planner).with_teacher_states()


def apply_max_passes(planner: Planner, max_passes: int | None) -> Planner:
    """Return `planner` with the limit `max_passes`, or unchanged for None."""
    if max_passes is None:
        return planner
    if not isinstance(planner, LoopedPlanner):
        raise InputError(f"{planner.name} is not a looped network. Leave out --max-passes.")
    if max_passes < 1:
        raise InputError(f"max_passes is {max_passes}. Give 1 or more.")
    return planner.with_max_passes(max_passes)


def _require_looped(planner: Planner) -> LoopedPlanner[Any]:
    if not isinstance(planner, LoopedPlanner):
        raise InputError(f"{planner.name} has no states to schedule. Use the mode free.")
    return planner


def _apply_teacher_forcing(
    planner: Planner, examples: Sequence[RouteExample], teacher_forcing: TeacherForcing
) -> Planner:
    overrides = {example.query: teacher_forcing(example) for example in examples}
    return _require_looped(planner).with_overrides(overrides.__getitem__)


def _accepts_query(planner: Planner, query: Query) -> bool:
    try:
        planner.validate_query(query)
    except QueryTooLargeError:
        return False
    return True


def _create_empty_output(example: RouteExample) -> PlannerOutput:
    return PlannerOutput(allocate_lazy_zeros(example.query.grid_map.shape, np.bool_), "done")


def _iterate_chunks(routes: RouteSet) -> Iterator[list[RouteExample]]:
    max_window_cells = int(routes.windows[:, 2:].prod(axis=1).max())
    chunk_size = min(max(_MAX_CHUNK_CELLS // max_window_cells, 1), _MAX_CHUNK_ROUTES)
    for first in range(0, len(routes), chunk_size):
        yield [routes[index] for index in range(len(routes))[first : first + chunk_size]]


def describe_route_set(routes: RouteSet, scores: Sequence[RouteScore] = ()) -> RouteSetMetadata:
    """Return what a record stores about `routes`. The detour strata count only `scores`."""
    footprint = routes.footprint
    strata = Counter(bisect(DETOUR_EDGES, score.detour) for score in scores if score.detour > 0)
    return RouteSetMetadata.model_validate(
        {
            "name": routes.name,
            "n": len(routes),
            "seed": int(routes.seed),
            "fingerprint": routes.fingerprint,
            "distinct_area_km2": float(routes.distinct_area_km2),
            "bands": routes.length_buckets,
            "source": footprint and footprint.source,
            "source_digest": footprint and footprint.source_digest,
            "obstacles": footprint and footprint.obstacles,
            "choice": routes.selection,
            "detour_thirds": [strata[index] for index in range(len(DETOUR_EDGES) + 1)],
            **({"warning": warning} if (warning := describe_maze_shortage(routes)) else {}),
        }
    )
