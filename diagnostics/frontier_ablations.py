"""Score variants of a looped network on the same routes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wavesearch.cli import options, run_command
from wavesearch.comparison.candidates import ComparisonCandidate, evaluate_candidate
from wavesearch.comparison.results import COMPARISON_FILE, Comparison
from wavesearch.comparison.views import create_result_rows, format_caption, format_failures
from wavesearch.errors import InputError
from wavesearch.networks.runtime import Runtime
from wavesearch.planners import resolve_planner
from wavesearch.render.tables import format_table
from wavesearch.routes.selection import select_route_set
from wavesearch.routes.sets import RouteSet
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides

# A weak network can oscillate until its own pass limit, which takes minutes per route.
MAX_PASSES_PER_WINDOW_CELL = 10
COLUMNS = (
    "Planner",
    "Solved, %",
    "Against the first, points",
    "Parameters",
    "Training, CPU-min",
    "Cost ÷ optimum",
)


def compare_variants(
    runs: Sequence[str], routes: RouteSet, *, threads: int | None, trust_code: bool
) -> Comparison:
    """Return the scores of `runs` on `routes`, with the first also given its teacher's states."""
    entries = []
    for run in runs:
        source = resolve_planner(run)
        planner = source.load(Runtime("torch", threads=threads), trust_code=trust_code)
        if not isinstance(planner, LoopedPlanner):
            raise InputError(f"{planner.name} has no scratchpad. Name a run of a looped network.")
        candidate = ComparisonCandidate(planner, source)
        for mode in ("free",) if entries else ("free", "scheduled"):
            limited = _limit_passes(planner, force_states=mode == "scheduled")
            entries.append(
                evaluate_candidate(replace(candidate, planner=limited), routes, mode=mode)
            )
    return Comparison(entries)


def _limit_passes(planner: LoopedPlanner[Any], *, force_states: bool) -> LoopedPlanner[Any]:
    def create_overrides(query: Query) -> RolloutOverrides[Any]:
        model = planner.model
        overrides = model.create_teacher_overrides(query) if force_states else RolloutOverrides()
        limit = MAX_PASSES_PER_WINDOW_CELL * max(query.grid_map.shape)
        return replace(overrides, max_passes=overrides.max_passes or limit)

    return planner.with_overrides(create_overrides)


def create_ablation_rows(comparison: Comparison) -> list[dict[str, object]]:
    """Return one table row per entry of `comparison`."""
    return [
        {column: row[column] for column in COLUMNS} | {"Failures": format_failures(entry)}
        for row, entry in zip(create_result_rows(comparison), comparison.entries, strict=True)
    ]


def main(
    runs: Annotated[list[str], Argument(metavar="RUN...")],
    out: Annotated[Path, Option(help="The directory for the record.")],
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "helsinki",
    split: options.SplitName = "test",
    window: Annotated[int, Option(min=1, help="The side of a window in metres.")] = 128,
    n: Annotated[int, Option(min=1, help="Routes.")] = 300,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Score looped runs against the first, and the first also with its teacher's states."""
    routes = select_route_set(district, split=split, window=window, n=n, seed=seed)
    out.mkdir(parents=True, exist_ok=True)
    comparison = compare_variants(runs, routes, threads=threads, trust_code=trust_code)
    comparison.save(out / COMPARISON_FILE)
    print(format_table(create_ablation_rows(comparison)), format_caption(comparison), sep="\n")


if __name__ == "__main__":
    run_command(main)
