"""A route from a new start, along the moves of an earlier search and without a network pass.

This applies to a network whose wave begins at the goal, so that its moves serve every start.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from cachetools import LRUCache

from wavesearch.arrays import UInt8Array
from wavesearch.errors import InputError
from wavesearch.geometry import CellRectangle
from wavesearch.search.planner import Planner
from wavesearch.search.query import Query, validate_endpoints
from wavesearch.search.rollout import LoopedPlanner
from wavesearch.search.route import CellState, PlannerOutput, State, Step, validate_output
from wavesearch.web.scene import Scene, SceneSearch, SearchEvent, SearchRequest

_REDRAWN_NOTE = "Redrawn along the network's moves, with no new search."


@runtime_checkable
class _MoveFollower(Protocol):
    """A rollout model that can run its BACK and DRAW on given `moves`."""

    def follow_moves(self, query: Query, moves: UInt8Array) -> PlannerOutput: ...


class Wave(NamedTuple):
    """The `step` that ended SEARCH, on the crop `rectangle`. Later passes change no move."""

    rectangle: CellRectangle
    step: Step

    def redraw_route(self, scene: Scene, planner: Planner) -> Step | None:
        """Return the last Step for the start of `scene`, or None if the wave has not reached it."""
        start, goal = np.subtract([scene.start, scene.goal], self.rectangle[:2]).tolist()
        if not all(
            0 <= index < size for index, size in zip(start, self.rectangle[2:], strict=True)
        ):
            return None
        query, notes = validate_endpoints(scene.get_crop(self.rectangle), start, goal)
        if query.start == query.goal or not self.step.pad[query.start]:
            return None
        if not (isinstance(planner, LoopedPlanner) and isinstance(planner.model, _MoveFollower)):
            return None
        assert self.step.moves is not None
        output = replace(
            planner.model.follow_moves(query, self.step.moves), passes=self.step.number
        )
        route = validate_output(query, output, planner.line_width, (*notes, _REDRAWN_NOTE))
        cell_states = (self.step.pad > 0) * np.uint8(CellState.CLOSED)
        cell_states[output.drawing] = CellState.PATH
        return replace(self.step, state=State.DONE, pad=cell_states, route=route)


class WaveCache:
    """The waves of the most recent searches, up to `max_cells` cells together."""

    def __init__(self, max_cells: int) -> None:
        self._waves: LRUCache[SearchRequest, Wave] = LRUCache(
            max_cells, lambda wave: wave.step.pad.size
        )
        self._lock = threading.Lock()

    def get_wave(self, request: SearchRequest) -> Wave | None:
        """Return the wave of `request` as it was with the start `wave_start`, if it is cached."""
        if request.wave_start is None:
            return None
        with self._lock:
            return self._waves.get(request.restore_wave_start())

    def record_search(self, request: SearchRequest, search: SceneSearch) -> Iterator[SearchEvent]:
        """Yield the events of `search`, and store the wave of the rollout that gives its result."""
        waves: dict[CellRectangle, Wave] = {}
        for event in search.iterate_events():
            if isinstance(event, Query):
                rectangle = search.scene.locate_crop(event.grid_map)
            elif isinstance(event, Step):
                if event.moves is not None and event.state != State.SEARCH:
                    step = replace(event, compact_hidden_state=None, route=None)
                    waves.setdefault(rectangle, Wave(rectangle, step))
            elif (wave := waves.get(search.scene.locate_crop(event.query.grid_map))) and (
                wave.step.pad.size <= self._waves.maxsize
            ):
                with self._lock:
                    self._waves[request.model_copy(update={"wave_start": None})] = wave
            yield event


@dataclass(frozen=True, kw_only=True)
class RedrawnSearch(SceneSearch):
    """A redrawn route as a search, for saving: the wave of `original`, and then the new route."""

    original: SceneSearch

    def iterate_events(self) -> Iterator[SearchEvent]:
        rectangle, _ = self._original_rollout
        endpoints = np.subtract([self.scene.start, self.scene.goal], rectangle[:2]).tolist()
        query, _ = validate_endpoints(self.scene.get_crop(rectangle), *endpoints)
        yield query
        for step in self.repeat_rollout(query):
            yield step
            if step.route is not None:
                yield step.route

    def repeat_rollout(self, query: Query) -> Iterator[Step]:
        rectangle, original_query = self._original_rollout
        for step in self.original.repeat_rollout(original_query):
            if step.moves is None:
                break
            yield replace(step, route=None)
            if step.state != State.SEARCH:
                if last_step := Wave(rectangle, step).redraw_route(self.scene, self.planner):
                    yield last_step
                    return
                break
        raise InputError("No wave from wave_start reaches the start. Search again.")

    @cached_property
    def _original_rollout(self) -> tuple[CellRectangle, Query]:
        query = self.original.find_route().query
        return self.original.scene.locate_crop(query.grid_map), query
