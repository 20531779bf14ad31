"""Score the published teacher's own drawings, and time the build of its training data.

Usage: python diagnostics/published_teacher.py --help
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
from typer import Option

from wavesearch.benchmarks.measurement import measure_resources, run_in_subprocess, use_empty_cache
from wavesearch.cli import run_command
from wavesearch.cli.outputs import report_written, validate_output_files
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.files import write_json
from wavesearch.hardware import describe_hardware
from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.data import TeacherStore
from wavesearch.networks.published.planes import create_seed_cells
from wavesearch.networks.published.planner import PublishedNetwork
from wavesearch.networks.published.teacher import TeacherLabeller, create_scratchpads
from wavesearch.registry import STANDARD_DISTRICTS
from wavesearch.routes.sampling import route_set
from wavesearch.search.cells import upsample_mask
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput


class TeacherPlanner(Planner):
    """Its drawing is the training target of the DRAW pass."""

    cell_size, line_width = PublishedNetwork.cell_size, PublishedNetwork.line_width

    def __init__(self, over_buildings: bool) -> None:
        self.name = "as published" if over_buildings else "kept off buildings"
        self._over_buildings = over_buildings

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        return [self._create_output(query) for query in queries]

    def _create_output(self, query: Query) -> PlannerOutput:
        (labels,) = TeacherLabeller(PublishedConfig().front_m).compute_labels(
            *query[:2], [query.goal]
        )
        fields, front_counts, starts = (torch.tensor(x)[None] for x in (*labels, query.start))
        seeds = create_seed_cells(starts, torch.arange(len(labels.field)))
        _, targets = create_scratchpads(
            fields, seeds, front_counts, 2 * front_counts, over_buildings=self._over_buildings
        )
        drawing = upsample_mask(targets[0].numpy(), query.grid_map.shape)
        return PlannerOutput(drawing, "done", 2 * labels.front_count + 1)


def score_teacher(window_size: int, district: str, route_count: int) -> list[dict[str, Any]]:
    """Return the cell and tidy results of the teacher, with and without `over_buildings`."""
    routes, scores = route_set(district, window=window_size, n=route_count), []
    for over_buildings in (True, False):
        report = evaluate(TeacherPlanner(over_buildings), routes)
        print(report, end="\n\n", flush=True)
        summary = report.summarize()
        rules = {rule: summary["rules"][rule] for rule in ("cell", "tidy")}
        scores.append({"teacher": report.planner, "set": summary["set"], **rules})
    return scores


def measure_store(route_count: int) -> dict[str, Any]:
    """Return the cost of sampling and labelling `route_count` routes of 256 m, uncached."""
    with use_empty_cache() as cache_directory:
        with measure_resources() as usage:
            routes = route_set("helsinki", "train", n=route_count)
            TeacherStore([routes], PublishedConfig(), torch.device("cpu"))
        disk_bytes = sum(path.stat().st_size for path in cache_directory.rglob("*"))
    return {
        "set": routes.name,
        "n": route_count,
        "seed": routes.seed,
        "minutes": round(usage["wall_s"] / 60, 1),
        "cpu_minutes": round(usage["cpu_s"] / 60, 1),
        "peak_memory_mb": usage["peak_mb"],
        "disk_mb": round(disk_bytes / 2**20),
    }


def study_published_teacher(
    window: Annotated[list[int] | None, Option(help="May be repeated.", show_default="256")] = None,
    n: Annotated[int, Option(min=1, help="Routes in each scored set.")] = 500,
    store_routes: Annotated[int, Option(min=1, help="Routes in the timed store.")] = 100_000,
    out: Annotated[Path, Option(help="The JSON record.")] = Path("published-teacher.json"),
) -> None:
    """Score the teacher's drawings, and time a training store of 256 m with an empty cache."""
    validate_output_files([out], [out.suffix.lower()])
    scores = [
        score
        for window_size in window or [PublishedConfig().window]
        for district in STANDARD_DISTRICTS
        for score in score_teacher(window_size, district, n)
    ]
    store = run_in_subprocess(measure_store, store_routes)
    print(store)
    write_json(out, {"hardware": describe_hardware(), "store": store, "scores": scores})
    report_written(out)


if __name__ == "__main__":
    run_command(study_published_teacher)
