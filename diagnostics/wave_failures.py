"""Find and plot the outputs that made a looped network fail its routes.

Each failed route is replayed free-running. For frontier, every output is compared with the
teacher's labels. The other networks have no single right output, so their passes are checked for
what no search can do: a mark or a cursor beyond walking range, a wrong state, or a gap in the path.
"""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from typer import Option

from wavesearch.arrays import Cell, Int64Array, Mask, UInt8Array
from wavesearch.cli import options, run_command
from wavesearch.cli.outputs import report_written, validate_output_files
from wavesearch.errors import InputError
from wavesearch.evaluation.evaluate import evaluate
from wavesearch.evaluation.route_sets import RouteOptions
from wavesearch.networks.dense.teacher import UNREACHABLE, search_from_seeds
from wavesearch.networks.frontier import teacher
from wavesearch.networks.frontier.config import FrontierTaskConfig
from wavesearch.networks.frontier.labels import OPTIMAL, Labels
from wavesearch.networks.frontier.layout import (
    BUDGET_OUTPUT,
    EMPTY,
    KEEP_PARENT,
    PARENT_LOGITS,
)
from wavesearch.networks.frontier.planner import FrontierRolloutModel
from wavesearch.networks.frontier.scratchpad import FrontierScratchpad, list_cells
from wavesearch.planners import load_planner
from wavesearch.render import palette
from wavesearch.render.plots import save_figure
from wavesearch.routes.sets import RouteSet
from wavesearch.runs.run import Run, find_run
from wavesearch.search.cells import downsample_mask, upsample_mask
from wavesearch.search.dijkstra import (
    COLUMN_STEP,
    ROW_STEP,
    get_blocked_moves,
    run_dijkstra,
    search_map,
)
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query
from wavesearch.search.rollout import LoopedPlanner, RolloutOverrides
from wavesearch.search.route import STATES, CellState, Route, State, Step

type OutputName = Literal[
    "cell state", "parent", "invalid parent", "state", "leak", "cursor", "gap"
]

DIRECTION_NAMES = ("N", "NE", "E", "SE", "S", "SW", "W", "NW")
CROP_RADIUS = 6  # in cells, around a deviation
MAX_ADVANCE = 2  # in fronts or bands: how far a mark may lie from those of the previous pass


@dataclass(frozen=True, eq=False)
class Deviation:
    """An output that is not among the teacher's optimal ones."""

    pass_index: int
    state: State
    cell: Cell
    output_name: OutputName  # an invalid parent lies across a blocked move or on an empty cell
    predicted: str
    expected: tuple[str, ...]
    # Around the cell: blocked, the input cell states, the output cell states, and any parents.
    planes: UInt8Array = field(repr=False)

    def __str__(self) -> str:
        return (
            f"pass {self.pass_index} ({self.state}), cell {self.cell}: {self.output_name} "
            f"{self.predicted}, expected {' or '.join(self.expected) or 'none'}"
        )


@dataclass(frozen=True)
class Diagnosis:
    route_index: int
    failure_reason: str
    deviation_count: int
    first_deviation: Deviation | None
    likely_cause: Deviation | None

    def to_json(self) -> dict[str, Any]:
        return {
            "route": self.route_index,
            "failure": self.failure_reason,
            "mistakes": self.deviation_count,
            "first": self.first_deviation and str(self.first_deviation),
            "cause": self.likely_cause and str(self.likely_cause),
        }


def find_deviations(
    run: Run, planner: LoopedPlanner[Any], query: Query
) -> tuple[Route, list[Deviation]]:
    """Return the free-running route for `query`, and its deviations in the order of passes."""
    if isinstance(planner.model, FrontierRolloutModel):
        return _find_label_deviations(planner, query, FrontierTaskConfig.from_run(run))
    advance = run.config.size.get("band") or run.config.size["front_m"]
    steps = list(planner.trace(*query, ignore_prices=True))
    route = steps[-1].route
    assert route is not None
    return route, list(_check_steps(query, steps, MAX_ADVANCE * advance))


def _check_steps(query: Query, steps: Sequence[Step], max_distance: float) -> Iterator[Deviation]:
    """Yield the outputs of `steps` that no correct search has. Distances are in pixels."""
    grid_map, start, goal = query
    blocked, initial = grid_map.blocked, np.zeros(grid_map.shape, np.uint8)
    initial[start] = CellState.MARKED
    previous = Step(0, State.SEARCH, initial)

    def find_distant_pixels(pixels: Mask, sources: Mask) -> Int64Array:
        seed_cost = np.where(sources & ~blocked, 0, UNREACHABLE)
        price = np.ones(blocked.shape, np.float32)
        reached = search_from_seeds(blocked, price, seed_cost, limit=max_distance).reached
        return np.argwhere(
            pixels & ~blocked & ~upsample_mask(downsample_mask(reached), blocked.shape)
        )

    for step in steps:
        create = partial(_create_deviation, step, previous.state, [blocked, previous.pad, step.pad])
        if previous.state is State.SEARCH:
            if len(leaks := find_distant_pixels(step.pad > 0, previous.pad > 0)):
                yield create(tuple(leaks[0].tolist()), "leak", "marked", ["empty"])
            is_at_goal = not len(
                find_distant_pixels(query.create_endpoint_planes()[1], step.pad > 0)
            )
            if step.state is not State.SEARCH and not (is_at_goal and step.state is State.BACK):
                yield create(
                    goal, "state", step.state, [State.BACK if is_at_goal else State.SEARCH]
                )
        elif (cursors := previous.pad == CellState.CURSOR).any() and len(
            jumps := find_distant_pixels(step.pad == CellState.CURSOR, cursors)
        ):
            yield create(tuple(jumps[0].tolist()), "cursor", "out of range", ["near the last one"])
        if step.route is not None and step.state is State.DONE:
            drawn = run_dijkstra(blocked, grid_map.price, start, within=step.route.drawing.copy())
            if not drawn.is_reached(goal):
                # Of the drawn cells that the start connects with, the one nearest to the goal.
                to_goal = search_map(grid_map, goal)
                costs = np.where(drawn.reached & to_goal.reached, to_goal.cost, np.inf)
                yield create(divmod(int(costs.argmin()), costs.shape[1]), "gap", "end", ["path"])
        previous = step


def _find_label_deviations(
    planner: LoopedPlanner[FrontierScratchpad], query: Query, task: FrontierTaskConfig
) -> tuple[Route, list[Deviation]]:
    inputs: list[tuple[FrontierScratchpad, State]] = []

    def record_input(scratchpad: FrontierScratchpad, state: State, _passes: int) -> None:
        inputs.append((copy.deepcopy(scratchpad), state))

    deviations: list[Deviation] = []
    recording_planner = planner.with_overrides(lambda _: RolloutOverrides(record_input))
    for step in recording_planner.trace(*query, ignore_prices=True):
        if inputs:
            deviations += _compare_with_teacher(*inputs.pop(0), step, task)
    assert step.route is not None
    return step.route, deviations


def find_likely_cause(route: Route, deviations: list[Deviation]) -> Deviation | None:
    """Return the first deviation that neither lies off the route nor can be corrected later."""
    for deviation in deviations:
        breaks_path = deviation.output_name == "invalid parent" and route.drawing[deviation.cell]
        is_fatal = deviation.output_name in ("state", "leak") or deviation.state is not State.SEARCH
        if breaks_path or is_fatal:
            return deviation
    if route.drawing.any():
        return None
    # The wave ended early, so the last cell that should have been open is the cause.
    missed_cells = (item for item in reversed(deviations) if CellState.OPEN.name in item.expected)
    return next(missed_cells, None)


def _compare_with_teacher(
    scratchpad: FrontierScratchpad, state: State, step: Step, task: FrontierTaskConfig
) -> Iterator[Deviation]:
    """Yield the deviations of `step`, the output of a pass on `scratchpad` in `state`."""
    assert step.parents is not None
    state_index = STATES.index(state)
    labels = Labels.allocate(scratchpad.select_active_patches(state_index))
    teacher.fill_labels(scratchpad, state_index, task, labels, 0)
    cells = list_cells(scratchpad.active_patches)
    is_inside = (cells < scratchpad.planes.blocked.shape).all(axis=1)
    (rows, columns), optimal = cells[is_inside].T, labels.classes[is_inside] == OPTIMAL
    optimal_states, optimal_parents, _ = np.split(optimal, [PARENT_LOGITS, BUDGET_OUTPUT], axis=1)
    indices = np.arange(len(rows))
    optimal_parents[indices, scratchpad.parent[rows, columns]] |= optimal_parents[:, KEEP_PARENT]
    cell_states, parents = step.pad[rows, columns], step.parents[rows, columns]
    planes = [scratchpad.planes.blocked, scratchpad.cell_state, step.pad, step.parents]
    create_deviation = partial(_create_deviation, step, state, planes)
    has_wrong_state = ~optimal_states[indices, cell_states]
    has_wrong_parent = (cell_states != EMPTY) & ~optimal_parents[indices, parents]
    for index in np.flatnonzero(has_wrong_state | has_wrong_parent):
        cell, direction = (int(rows[index]), int(columns[index])), int(parents[index])
        parent_cell = cell[0] + ROW_STEP[direction], cell[1] + COLUMN_STEP[direction]
        blocked_moves = get_blocked_moves(scratchpad.planes.blocked, *cell, False)
        is_blocked = (blocked_moves | scratchpad.wave.forbidden_moves) >> direction & 1
        is_valid_parent = not is_blocked and step.pad[parent_cell] != EMPTY
        if has_wrong_state[index]:
            names = [CellState(int(value)).name for value in np.flatnonzero(optimal_states[index])]
            yield create_deviation(cell, "cell state", CellState(cell_states[index]).name, names)
        if has_wrong_parent[index] and not (has_wrong_state[index] and is_valid_parent):
            directions = np.flatnonzero(optimal_parents[index, :KEEP_PARENT])
            yield create_deviation(
                cell,
                "parent" if is_valid_parent else "invalid parent",
                DIRECTION_NAMES[direction],
                [DIRECTION_NAMES[value] for value in directions],
            )
    expected_state = STATES[teacher.compute_next_state(scratchpad, state_index)]
    if step.state is not expected_state:
        yield create_deviation(scratchpad.wave.goal, "state", step.state, [expected_state])


def _create_deviation(
    step: Step,
    state: State,
    planes: Sequence[np.ndarray],
    cell: Cell,
    output_name: OutputName,
    predicted: str,
    expected: Sequence[str],
) -> Deviation:
    """`planes` are those of `Deviation.planes`, uncropped."""
    radius = CROP_RADIUS * (4 if step.parents is None else 1)  # coarse networks advance further
    crops = np.stack([_crop(plane, cell, radius, index == 0) for index, plane in enumerate(planes)])
    return Deviation(step.number, state, cell, output_name, predicted, tuple(expected), crops)


def _crop(plane: np.ndarray, centre: Cell, radius: int, fill_value: bool) -> UInt8Array:
    rows, columns = (np.arange(-radius, radius + 1) + value for value in centre)
    height, width = plane.shape
    is_inside = np.outer((rows >= 0) & (rows < height), (columns >= 0) & (columns < width))
    crop = plane.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    return np.where(is_inside, crop, fill_value).astype(np.uint8)


def diagnose_failures(
    run: Run, planner: Planner, routes: RouteSet, max_count: int
) -> tuple[int, list[Diagnosis]]:
    """Return how many of `routes` fail, and a diagnosis of the first `max_count` of those."""
    if not isinstance(planner, LoopedPlanner):
        raise InputError(f"{run.name} is not a looped network. Name one, such as frontier.")
    scores = evaluate(planner, routes, progress=True).records
    failed = [(index, score) for index, score in enumerate(scores) if not score.solved]
    diagnoses = []
    for index, score in failed[:max_count]:
        route, deviations = find_deviations(run, planner, routes.get_query(index))
        first, cause = next(iter(deviations), None), find_likely_cause(route, deviations)
        reason = str(score.failures[score.rule])
        diagnoses.append(Diagnosis(index, reason, len(deviations), first, cause))
    return len(failed), diagnoses


def write_plot(path: Path, panels: Sequence[tuple[str, Deviation]], attribution: str) -> None:
    """Plot the input and output scratchpads around each titled deviation in `panels`."""
    figure = Figure(figsize=(7, 3.7 * len(panels) + 0.6), layout="constrained")
    subfigures = figure.subfigures(len(panels), squeeze=False).ravel()
    for subfigure, (title, deviation) in zip(subfigures, panels, strict=True):
        blocked, input_states, output_states, *parent_planes = deviation.planes
        subfigure.suptitle(f"{title}\n{deviation}", fontsize=9)
        input_axes, output_axes = subfigure.subplots(1, 2)
        _plot_cell_states(input_axes, blocked, input_states, "input")
        _plot_cell_states(output_axes, blocked, output_states, "output")
        rows, columns = np.nonzero(output_states)
        for parents in parent_planes:
            arrows = (np.take(steps, parents[rows, columns]) for steps in (COLUMN_STEP, ROW_STEP))
            output_axes.quiver(columns, rows, *arrows, angles="xy", pivot="middle", scale=25)
    handles = [
        Patch(color=f"#{bytes(palette.CELL_STATE_COLOURS[state]).hex()}", label=state.name.lower())
        for state in palette.CELL_STATE_COLOURS
        if any(state in deviation.planes[1:3] for _, deviation in panels)
    ]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=4, frameon=False, title=attribution
    )
    save_figure(figure, path)


def _plot_cell_states(axes: Axes, blocked: UInt8Array, cell_states: UInt8Array, label: str) -> None:
    image = np.where(blocked[..., None], palette.BLOCKED, palette.FREE).astype(np.uint8)
    for state, colour in palette.CELL_STATE_COLOURS.items():
        image[cell_states == state] = colour
    image[(blocked > 0) & (cell_states > 0)] //= 2  # so that a wall under a mark stays visible
    axes.imshow(image)
    origin = (len(image) / 2 - 1,) * 2
    axes.add_patch(Rectangle(origin, 1, 1, fill=False, color="#cc0066", linewidth=2.5))
    axes.set(xticks=[], yticks=[], xlabel=label)


def main(
    run: options.RunName,
    district: Annotated[str, Option(help=options.DISTRICT_HELP)] = "helsinki",
    split: options.SplitName = "val",
    n: Annotated[int, Option(min=1, help="Routes to run.")] = 500,
    pairs: options.Pairs = "thirds",
    window: options.Window = None,
    obstacles: options.ObstacleRule = None,
    seed: options.Seed = 0,
    max_count: Annotated[int, Option("--most", min=1, max=30, help="Failures to diagnose.")] = 6,
    out: Annotated[Path, Option(help="The plot, as .png, .svg or .pdf.")] = Path("failures.png"),
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Find and plot the outputs at which failed rollouts deviated from the teacher."""
    validate_output_files([out], options.PLOT_SUFFIXES)
    planner = load_planner(run, window=window, trust_code=trust_code)
    routes = RouteOptions(pairs, split, window, obstacles, seed).select_route_set(
        planner, district, n
    )
    failure_count, diagnoses = diagnose_failures(find_run(run), planner, routes, max_count)
    panels = [
        (f"Route {diagnosis.route_index}, {label}", deviation)
        for diagnosis in diagnoses
        for label, deviation in (
            ("first deviation", diagnosis.first_deviation),
            ("likely cause", diagnosis.likely_cause),
        )
        if deviation and (label == "likely cause" or deviation is not diagnosis.likely_cause)
    ]
    if panels:
        write_plot(out, panels, routes.grid_map.credit)
        report_written(out)
    if as_json:
        record = {"set": routes.name, "n": n, "failed": failure_count}
        print(json.dumps(record | {"routes": [*map(Diagnosis.to_json, diagnoses)]}, indent=1))
        return
    print(f"{failure_count} of {len(routes)} routes fail on {routes.name}.")
    for diagnosis in diagnoses:
        print(
            f"Route {diagnosis.route_index}: {diagnosis.failure_reason}, "
            f"with {diagnosis.deviation_count} non-optimal outputs\n"
            f"  first: {diagnosis.first_deviation}\n"
            f"  likely cause: {diagnosis.likely_cause or 'no single output'}"
        )


if __name__ == "__main__":
    run_command(main)
