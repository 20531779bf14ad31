"""Scoring walkers on test mazes, beside rule-based policies and the frontier network."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from wavesearch.arrays import Mask
from wavesearch.errors import InputError
from wavesearch.evaluation.statistics import SuccessRate, format_percent
from wavesearch.files import FORMAT_VERSION
from wavesearch.hardware import describe_hardware
from wavesearch.planners import load_planner
from wavesearch.render.plots import SuccessCurve, write_success_plot
from wavesearch.search.planner import Planner
from wavesearch.walkers.animation import write_episode_gif
from wavesearch.walkers.environment import (
    EpisodeResults,
    compute_move_accuracy,
    compute_recovery_rate,
    run_episodes,
)
from wavesearch.walkers.loading import Walker, load_walker
from wavesearch.walkers.mazes import SCATTER, THIN, MazeBatch, can_recur_in_training, generate_mazes
from wavesearch.walkers.policies import NoBacktrackPolicy, RandomPolicy, WallFollowerPolicy

type Row = dict[str, Any]

MAX_CELLS = 10**8  # in one batch of mazes
EXTRA_METRICS = {"move_accuracy": compute_move_accuracy, "recovery": compute_recovery_rate}


@dataclass(frozen=True)
class MazeSuite:
    """Test mazes for the policies whose `maze_family` is `family`."""

    name: str
    family: str
    maze_types: tuple[str, ...]
    default_sizes: tuple[int, ...]
    gif_size: int = 21

    @property
    def has_thin_walls(self) -> bool:
        return self.maze_types == (THIN,)

    def accepts(self, walker: Walker, size: int) -> bool:
        policy = walker.policy
        return policy.maze_family == self.family and size <= (policy.max_maze_size or size)

    def generate_mazes(self, size: int, n: int, seed: int) -> MazeBatch:
        if n * size**2 > MAX_CELLS:
            raise InputError(
                f"{n:,} mazes of {size} × {size} exceed {MAX_CELLS:,} cells. Use a smaller --n."
            )
        return generate_mazes(self.maze_types, [size], "test", n=n, seed=seed)


SUITES = (
    MazeSuite("thin-wall", "thin-wall", (THIN,), (5, 7, 9, 15), gif_size=9),
    MazeSuite("obstacles", "obstacles", (SCATTER,), (10, 20), gif_size=10),
    MazeSuite("grids", "grids", ("backtracker", "braided", "rooms", SCATTER), (9, 15, 21, 51, 101)),
    MazeSuite("untrained grids", "grids", ("kruskal", "prim", "division"), (21, 51)),
)


def score_walkers(walkers: Sequence[Walker], sizes: Sequence[int], *, n: int, seed: int) -> Row:
    """Return the record of `walkers` on `n` mazes per suite and size.

    Empty `sizes` selects each suite's default sizes. A walker skips sizes above its limit.
    """
    jobs = [
        (suite, size, accepted)
        for suite in SUITES
        for size in sizes or suite.default_sizes
        if (accepted := [walker for walker in walkers if suite.accepts(walker, size)])
    ]
    frontier, blind_policy = load_planner("frontier"), load_walker("blind").policy
    rows = []
    for suite, size, accepted in tqdm(jobs, desc="mazes", unit="set", leave=False, disable=None):
        mazes = suite.generate_mazes(size, n, seed)
        baselines = {
            "random walk": run_episodes(RandomPolicy(seed), mazes),
            "wall follower": run_episodes(WallFollowerPolicy(), mazes),
            "blind, no backtrack": run_episodes(NoBacktrackPolicy(blind_policy), mazes),
            "frontier": _run_planner(frontier, mazes, suite.has_thin_walls),
        }
        for walker in accepted:
            row = _create_row(walker.name, suite, mazes, run_episodes(walker.policy, mazes))
            rows.append(row | _compute_extra_metrics(walker, mazes))
        rows += [_create_row(name, suite, mazes, results) for name, results in baselines.items()]
    scored_names = {walker.name for *_, accepted in jobs for walker in accepted}
    warnings = [
        f"There are too few mazes of {size} × {size} cells in the suite {suite.name!r} to keep "
        "them out of training: a walker that trained on this size may have seen these layouts."
        for suite, size, _ in jobs
        if any(can_recur_in_training(maze_type, size) for maze_type in suite.maze_types)
    ]
    return {
        "format": FORMAT_VERSION,
        "n": n,
        "seed": seed,
        "hardware": describe_hardware(),
        "walkers": {
            walker.name: _get_metadata(walker) for walker in walkers if walker.name in scored_names
        },
        "rows": rows,
        "warnings": warnings,
    }


def write_walker_gif(walker: Walker, path: Path, size: int | None = None, seed: int = 0) -> Row:
    """Animate one episode in the walker's first suite, and return its outcome.

    `size` is the maze's size in cells, and `seed` selects the maze.
    """
    policy = walker.policy
    suite = next(suite for suite in SUITES if suite.family == policy.maze_family)
    if size is None:
        size = min(policy.max_maze_size or suite.gif_size, suite.gif_size)
    policy.validate_maze_size(walker.name, size)
    maze = suite.generate_mazes(size, 1, seed)
    reached_goal, move_count = write_episode_gif(
        path, walker.name, policy, maze, thin_walls=suite.has_thin_walls
    )
    return {
        "walker": walker.name,
        "mazes": suite.name,
        "side": size,
        "reached": reached_goal,
        "moves": move_count,
        "optimum": int(maze.optimal_move_counts[0]),
    }


def _get_metadata(walker: Walker) -> Row:
    config = walker.run.config.model_dump(include={"recipe", "training"}) if walker.run else {}
    return {"weights_digest": walker.weights_digest} | config


def _run_planner(planner: Planner, mazes: MazeBatch, thin_walls: bool) -> EpisodeResults:
    """Return a planner's routes as episodes, in which a diagonal step counts as two moves."""
    reached_goal, move_counts = [], []
    for indices in batched(range(len(mazes)), 256, strict=False):
        queries = [mazes.create_query(index, thin_walls=thin_walls) for index in indices]
        for route in planner.routes(queries):
            reached_goal.append(route.status == "found")
            move_counts.append(np.abs(np.diff(route.pixels, axis=0)).sum() // (1 + thin_walls))
    return EpisodeResults(np.array(reached_goal), np.array(move_counts))


def _create_row(name: str, suite: MazeSuite, mazes: MazeBatch, results: EpisodeResults) -> Row:
    reached, optimal_counts = results.reached_goal, mazes.optimal_move_counts
    move_ratios = results.move_counts / optimal_counts
    terciles = np.array_split(optimal_counts.argsort(stable=True), 3)
    row = {
        "walker": name,
        "mazes": suite.name,
        "side": int(mazes.sizes[0]),
        "reached": _count_successes(reached),
        "within_twice": _count_successes(reached & (move_ratios <= 2)),
        "steps_ratio": round(float(move_ratios[reached].mean()), 2) if reached.any() else None,
        "by_length": [
            {"median_moves": float(np.median(optimal_counts[indices]))}
            | _count_successes(reached[indices])
            for indices in terciles
            if len(indices)
        ],
        "by_ground": {
            maze_type: _count_successes(reached[index :: len(suite.maze_types)])
            for index, maze_type in enumerate(suite.maze_types)
        },
    }
    if (step_counts := results.ponder_step_counts) is not None:
        row["rounds_a_move"] = round(float(step_counts.sum() / results.move_counts.sum()), 2)
    return row


def _compute_extra_metrics(walker: Walker, mazes: MazeBatch) -> Row:
    return {
        key: {"solved": rate.solved, "n": rate.n}
        for key in walker.policy.extra_metrics
        if (rate := EXTRA_METRICS[key](walker.policy, mazes))
    }


def _count_successes(outcomes: Mask) -> Row:
    return {"solved": int(outcomes.sum()), "n": len(outcomes)}


def create_table_rows(rows: Sequence[Row]) -> Iterator[dict[str, object]]:
    """Yield the table cells of each of a record's `rows`."""

    def format_rate(counts: Row) -> str:
        return format_percent(SuccessRate.from_json(counts).value)

    for row in rows:
        notes = [f"{row['rounds_a_move']} ponder steps a move"] if "rounds_a_move" in row else []
        notes += [
            f"{key.replace('_', ' ')} {format_rate(row[key])} %"
            for key in EXTRA_METRICS
            if key in row
        ]
        yield {
            "Mazes": "{mazes}, {side} × {side}".format_map(row),
            "Walker": row["walker"],
            "Reached, %": SuccessRate.from_json(row["reached"]).format_percent_interval(),
            "Short, middle, long": ", ".join(map(format_rate, row["by_length"])),
            "Within 2 ×, %": format_rate(row["within_twice"]),
            "Moves ÷ optimum": row["steps_ratio"],
            "Also": ", ".join(notes),
        }


def write_plots(rows: Sequence[Row], output_directory: Path) -> Iterator[Path]:
    """Plot each suite's success rates against maze size and path length; yield the files' paths.

    The path-length panel uses the largest size that every walker was scored on.
    """
    for suite_name in dict.fromkeys(row["mazes"] for row in rows):
        rows_by_walker: dict[str, dict[int, Row]] = {}
        for row in (row for row in rows if row["mazes"] == suite_name):
            rows_by_walker.setdefault(row["walker"], {})[row["side"]] = row
        common_size = min(max(rows_by_size) for rows_by_size in rows_by_walker.values())
        size_curves: dict[str, SuccessCurve] = {}
        length_curves: dict[str, SuccessCurve] = {}
        for name, rows_by_size in rows_by_walker.items():
            size_curves[name] = [
                (size, SuccessRate.from_json(row["reached"]))
                for size, row in sorted(rows_by_size.items())
            ]
            length_curves[name] = [
                (tercile["median_moves"], SuccessRate.from_json(tercile))
                for tercile in rows_by_size[common_size]["by_length"]
            ]
        path = output_directory / f"{suite_name.replace(' ', '-')}.png"
        x_labels = ["Side of the maze, cells", "Moves on the shortest path"]
        panels = {"": size_curves, f"{common_size} × {common_size}": length_curves}
        write_success_plot(path, f"Mazes: {suite_name}", x_labels, panels)
        yield path
