"""Score planners on one route set, beside any saved results."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wavesearch.comparison.results import (
    COMPARISON_FILE,
    Comparison,
    ComparisonEntry,
    PlannerMetadata,
    validate_same_routes,
)
from wavesearch.errors import InputError
from wavesearch.evaluation.evaluate import describe_route_set, evaluate
from wavesearch.evaluation.record import EvaluationMode
from wavesearch.files import expand_user_path
from wavesearch.networks.runtime import Runtime
from wavesearch.planners import PlannerSource, resolve_planner
from wavesearch.prices.preference import load_preference
from wavesearch.registry import find_model_spec
from wavesearch.render.plots import render_tile
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import RouteSet
from wavesearch.runs.run import CONFIG_FILE
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput

DEFAULT_COMPARISON = "docs/records/baselines/helsinki-256"  # shown when no planner is named
DEFAULT_DISTRICT = "helsinki"
# The contact sheet shows this many routes, evenly spaced by length among the set's first.
_TILE_COUNT, _TILE_POOL_SIZE = 6, 60


@dataclass(frozen=True)
class ComparisonCandidate:
    """A loaded planner, and where it came from."""

    planner: Planner
    source: PlannerSource


def compare_planners(
    names: Sequence[str],
    route_options: Mapping[str, Any],
    runtime: Runtime,
    *,
    trust_code: bool = False,
) -> Comparison:
    """Return the comparison of `names`: planners, saved comparisons or evaluation records.

    `route_options` are arguments of `select_route_set`. Those not given are the first saved
    result's, and else the defaults. The default window is the smallest of the planners' windows.
    """
    entries = {
        name: Comparison.read(expand_user_path(name)).entries
        for name in names
        if _is_saved_result(name)
    }
    planner_names = [name for name in dict.fromkeys(names) if name not in entries]
    if route_options and not planner_names:
        raise InputError(
            f"--{next(iter(route_options))} selects routes to run, but no planner is named. "
            "Name some, as in: wavesearch compare frontier exact"
        )
    if planner_names:
        saved_entries = [saved[0] for saved in entries.values()]
        options = {**_get_default_options(saved_entries), **route_options}
        runtime = replace(runtime, window=options.get("window"))
        candidates = {
            name: ComparisonCandidate(source.load(runtime, trust_code), source)
            for name, source in {name: resolve_planner(name) for name in planner_names}.items()
        }
        routes = _select_routes([candidate.planner for candidate in candidates.values()], options)
        for entry in saved_entries:
            validate_same_routes(entry, planner_names[0], describe_route_set(routes))
        for name, candidate in candidates.items():
            entries[name] = [evaluate_candidate(candidate, routes, on_cpu=runtime.device == "cpu")]
    return Comparison([entry for name in dict.fromkeys(names) for entry in entries[name]])


def evaluate_candidate(
    candidate: ComparisonCandidate,
    routes: RouteSet,
    *,
    on_cpu: bool = True,
    mode: EvaluationMode = "free",
) -> ComparisonEntry:
    """Return the entry of `candidate` on `routes`, timed in CPU time if `on_cpu`.

    `mode` only labels the entry, for a planner that already has teacher forcing built in.
    """
    planner, source = candidate.planner, candidate.source
    evaluate(planner, routes[:1])  # a warm-up, so that first-call setup is not timed
    outputs: list[PlannerOutput] = []
    report = evaluate(
        planner,
        routes,
        weights_digest=source.weights_digest,
        trained_on=source.trained_on,
        progress=True,
        on_outputs=lambda chunk: outputs.extend(chunk[: _TILE_POOL_SIZE - len(outputs)]),
    )
    record = replace(report, mode=mode).to_record()
    lengths = [score.teacher_m for score in report.records[:_TILE_POOL_SIZE]]
    groups = np.array_split(np.argsort(lengths, stable=True), _TILE_COUNT)
    tile_indices = [int(group[len(group) // 2]) for group in groups if len(group)]
    map_sizes = routes.windows[:, 2:].max(axis=1).tolist()
    seconds = report.cpu_seconds if on_cpu else report.seconds
    return ComparisonEntry(
        report=record,
        about=PlannerMetadata.from_record(record, source.run),
        ms=round(1000 * seconds / report.attempted_count, 2),
        tiles={
            index: _encode_tile(routes.get_query(index), outputs[index]) for index in tile_indices
        },
        sides=map_sizes if len(set(map_sizes)) > 1 else (),
        credit=routes.grid_map.credit,
    )


def _is_saved_result(name: str) -> bool:
    prefix, colon, _ = name.partition(":")
    if colon and find_model_spec(prefix):
        return False
    path = expand_user_path(name)
    if path.suffix == ".json":
        return path.name != CONFIG_FILE
    return (path / COMPARISON_FILE).is_file() and not (path / CONFIG_FILE).exists()


def _get_default_options(saved_entries: Sequence[ComparisonEntry]) -> dict[str, Any]:
    if not saved_entries:
        return {"district": DEFAULT_DISTRICT}
    routes = saved_entries[0].report.set
    selection = routes.choice.to_json() if routes.choice else {"district": DEFAULT_DISTRICT}
    return selection | {"n": routes.n, "seed": routes.seed}


def _select_routes(planners: Sequence[Planner], options: Mapping[str, Any]) -> RouteSet:
    window_sizes = [planner.window_size for planner in planners if planner.window_size]
    planner_options: dict[str, Any] = {
        "window": options.get("window") or min(window_sizes, default=None),
        "classes": any(planner.spec.needs_class_planes for planner in planners),
    }
    if name := options.get("prefer"):
        planner_options["prefer"] = load_preference(name, *planners)
    return select_route_set(**{**options, **planner_options})


def _encode_tile(query: Query, output: PlannerOutput) -> str:
    png = io.BytesIO()
    render_tile(query, output.drawing).save(png, "PNG", optimize=True)
    return base64.b64encode(png.getvalue()).decode()
