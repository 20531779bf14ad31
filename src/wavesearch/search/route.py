"""What a planner returns: its raw output, the validated Route, and the Steps of a trace."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Literal

import numpy as np

from wavesearch.arrays import (
    FULL_REGION,
    Float32Array,
    Float64Array,
    Int64Array,
    Mask,
    Region,
    UInt8Array,
    allocate_lazy_zeros,
)
from wavesearch.geometry import CellRectangle
from wavesearch.search.hidden_state import HiddenState
from wavesearch.search.paths import (
    compute_path_cost,
    compute_path_length,
    extract_path,
    is_path_walkable,
    leaves_map,
    simplify_path,
)
from wavesearch.search.query import Query, find_isolated_component

type Status = Literal["found", "no_route", "failed"]
type TerminationReason = Literal[
    "done", "no_route", "pass_cap", "stalled", "not_a_state", "unparseable"
]

# A drawing may cover this many times the area of its path at the planner's line width.
MAX_DRAWN_AREA_RATIO = 2
_PREVIEW_MARGIN = 128  # in cells; a notebook shows this much of the map around a route

_FAILURE_MESSAGES = {
    "pass_cap": "The planner did not reach DONE within its maximum number of passes.",
    "stalled": "The planner stopped changing its scratchpad before DONE.",
    "not_a_state": "The planner predicted a token that is not a state.",
    "unparseable": "The planner's response holds no list of points.",
}


class State(StrEnum):
    SEARCH = "SEARCH"
    BACK = "BACK"
    DRAW = "DRAW"
    DONE = "DONE"


STATES = tuple(State)  # a network's state output is an index into this


class CellState(IntEnum):
    """What a scratchpad cell holds. A scratchpad of one bit per cell uses EMPTY and MARKED."""

    EMPTY = 0
    OPEN = 1  # on the front
    CLOSED = 2  # behind the front
    PATH = 3
    CURSOR = 4  # the position of the backtrace
    MARKED = 5


@dataclass(frozen=True, eq=False)
class PlannerOutput:
    """A planner's output before validation. "done" and "no_route" both reached DONE."""

    drawing: Mask
    termination_reason: TerminationReason
    passes: int = 0
    token_count: int = 0
    points: Float64Array | None = None  # (n, 2) rows and columns, if the planner answers with them
    marked_region: Region = FULL_REGION  # the drawing is false outside it
    # By the planner's own wave, every cheaper route would begin within this region, and could leave
    # the map only where the region meets its edge. None if the planner cannot tell.
    competing_region: Region | None = None
    path: Int64Array | None = None  # (n, 2) cells in order, if the drawing is a returned path


@dataclass(frozen=True, eq=False)
class Route:
    """A planner's validated result."""

    status: Status
    reason: str  # why the status is not "found"
    pixels: Int64Array = field(repr=False)  # (n, 2) rows and columns, start to goal; else empty
    output: PlannerOutput = field(repr=False)
    query: Query = field(repr=False)
    notes: tuple[str, ...] = ()  # such as an endpoint that was moved out of an obstacle

    @property
    def passes(self) -> int:
        return self.output.passes

    @property
    def drawing(self) -> Mask:
        """The planner's last output, unmodified."""
        return self.output.drawing

    @cached_property
    def polyline(self) -> Int64Array:
        """The path's vertices: (m, 2) cells, joined by lines that touch no obstacle."""
        grid_map = self.query.grid_map
        return simplify_path(self.pixels, grid_map.blocked, grid_map.connectivity)

    @property
    def length_m(self) -> float:
        """The length of `pixels` in metres. NaN unless found."""
        if self.status != "found":
            return math.nan
        return compute_path_length(self.pixels) * self.query.grid_map.cell_m

    @property
    def cost(self) -> float:
        """Metres times price along `pixels`, which planners minimise. NaN unless found."""
        if self.status != "found":
            return math.nan
        return compute_path_cost(self.pixels, self.query.grid_map) * self.query.grid_map.cell_m

    def _repr_png_(self) -> bytes:
        from wavesearch import panels  # only notebooks need Pillow here

        grid_map, start, goal = self.query
        cells = np.vstack([start, goal, np.argwhere(self.drawing)])
        view = CellRectangle.from_cells(cells).expand(_PREVIEW_MARGIN, grid_map.shape)
        is_marked = self.drawing[view.region].astype(bool)
        length = f", {self.length_m:,.0f} m" if self.status == "found" else ""
        image = panels.render_panel(
            np.where(is_marked, np.uint8(2), grid_map.blocked[view.region]),
            f"{self.status.replace('_', ' ')}{length}, {self.passes} passes",
            {**panels.MAP_LEGEND, "marked": panels.MARKED},
            covered=None if grid_map.covered is None else grid_map.covered[view.region],
            attribution=grid_map.credit,
            overlays=[
                panels.Overlay("path", panels.PATH, self.pixels - view[:2], 2),
                panels.Overlay("start", panels.START, cells[:1] - view[:2], 11),
                panels.Overlay("goal", panels.GOAL, cells[1:2] - view[:2], 11),
            ],
        )
        return panels.encode_png(image)


@dataclass(frozen=True, eq=False)
class Step:
    """The scratchpad and the state that one pass wrote. Planes are [H, W], in map pixels."""

    number: int
    state: State
    pad: UInt8Array = field(repr=False)  # each pixel's CellState
    parents: UInt8Array | None = field(default=None, repr=False)  # directions, clockwise from north
    awake: Int64Array | None = field(default=None, repr=False)  # (n, 2) origins of active patches
    route: Route | None = None  # on the last step
    depth: Float32Array | None = field(default=None, repr=False)  # in cost bands; NaN where empty
    # With trace(probabilities=True): a plane for each kind of output, and logits in STATES' order.
    probabilities: dict[str, Float32Array] | None = field(default=None, repr=False)
    state_logits: Float32Array | None = field(default=None, repr=False)
    moves: UInt8Array | None = field(default=None, repr=False)  # towards the goal; 8 where none
    compact_hidden_state: HiddenState | None = field(default=None, repr=False)

    @cached_property
    def hidden_state(self) -> Float32Array | None:
        """`compact_hidden_state` in map pixels, [channels, H, W]."""
        compact = self.compact_hidden_state
        return compact.to_pixels(range(compact.channel_count)) if compact else None


def create_path_output(path: Int64Array, shape: tuple[int, int]) -> PlannerOutput:
    """Return the output that draws `path` (n, 2) on a map of `shape`; n = 0 claims no route."""
    drawing = allocate_lazy_zeros(shape, np.bool_)
    if not len(path):
        return PlannerOutput(drawing, "no_route")
    drawing[*path.T] = True
    return PlannerOutput(drawing, "done", marked_region=CellRectangle.from_cells(path).region)


def validate_output(
    query: Query, output: PlannerOutput, line_width: int, notes: tuple[str, ...] = ()
) -> Route:
    """Return the Route for `output`. `line_width` is the width of the planner's line, in pixels."""

    def reject(reason: str, status: Status = "failed") -> Route:
        return Route(status, reason, np.empty((0, 2), np.int64), output, query, notes)

    if output.termination_reason in _FAILURE_MESSAGES:
        return reject(_FAILURE_MESSAGES[output.termination_reason])
    if output.termination_reason == "no_route":
        if find_isolated_component(query) is None:
            return reject("The planner claimed that there is no route, but there is one.")
        return reject("No free cells connect the start with the goal.", "no_route")
    if output.points is not None and _is_polyline_obstructed(query, output, output.points):
        return reject("The polyline crosses an obstacle, or leaves the map.")
    path = extract_path(output.drawing, query, output.marked_region)
    if not len(path):
        moves = " without diagonal moves" * (query.grid_map.connectivity == 4)
        return reject(f"The drawing holds no walkable path from start to goal{moves}.")
    if output.path is not None and not is_path_walkable(output.path, query.grid_map):
        return reject("The returned path crosses an obstacle, or makes a move that is not allowed.")
    drawn_count = np.count_nonzero(output.drawing[output.marked_region])
    if drawn_count > MAX_DRAWN_AREA_RATIO * _compute_line_area(path, line_width):
        return reject(f"The drawing covers {drawn_count} cells for a path of {len(path)}.")
    if output.path is not None and _is_retracing_route(output.path, query):
        path = output.path if tuple(output.path[0]) == query.start else output.path[::-1]
    return Route("found", "", path, output, query, notes)


def _is_retracing_route(path: Int64Array, query: Query) -> bool:
    """Return whether `path` joins the endpoints and repeats a cell, which no drawing can show."""
    joins_endpoints = {tuple(path[0]), tuple(path[-1])} == {query.start, query.goal}
    return joins_endpoints and len(np.unique(path, axis=0)) < len(path)


def _is_polyline_obstructed(query: Query, output: PlannerOutput, points: Float64Array) -> bool:
    grid_map = query.grid_map
    return leaves_map(points, grid_map.shape) or bool((output.drawing & grid_map.blocked).any())


def _compute_line_area(path: Int64Array, line_width: int) -> int:
    """Return the cells that a square of side `line_width` covers as it moves along `path`."""
    diagonal_count = int(np.count_nonzero(np.diff(path, axis=0).all(axis=1)))
    return line_width * (len(path) + line_width - 1) + (line_width - 1) * diagonal_count
