"""The interface that every planner implements, and the exact planner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wavesearch.arrays import Cell
from wavesearch.errors import InputError
from wavesearch.maps.grid_map import Map
from wavesearch.registry import ModelSpec, get_model_spec
from wavesearch.search.dijkstra import search_map
from wavesearch.search.prices import has_custom_prices
from wavesearch.search.query import Query, validate_endpoints
from wavesearch.search.route import (
    CellState,
    PlannerOutput,
    Route,
    State,
    Step,
    create_path_output,
    validate_output,
)
from wavesearch.streams import isolate_user_code

if TYPE_CHECKING:
    from torch import nn

_PROGRESS_CHUNK_SIZE = 16


class PlannerTraits:
    """What callers may need to know about one loaded planner or model."""

    cell_size: int = 1  # the side of the cells that it draws, in map pixels
    line_width: int = 1  # the width of the line that it draws, in map pixels
    window_size: int | None = None  # the default side of evaluation windows, in map pixels
    reads_whole_map: bool = True  # False if it sees only a fixed window around the endpoints

    def validate_query(self, query: Query) -> None:
        """Raise QueryTooLargeError if `query` exceeds a window or a size limit."""


class Planner(PlannerTraits, ABC):
    """A subclass implements `plan_batch`; this class validates the input and the output."""

    name: str
    spec: ModelSpec = ModelSpec(
        "custom",
        "The whole map and the endpoints",
        uses_prices=True,
        supports_four_connectivity=True,
    )
    parameter_count: int | None = None  # where no run's config states it
    load_module: Callable[[], nn.Module] | None = None  # set by a network's loader

    @cached_property  # so that a subclass may assign it
    def module(self) -> nn.Module | None:
        """The network's torch module, or None. With engine="torch", it is the one that runs."""
        return self.load_module() if self.load_module else None

    @abstractmethod
    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        """Return the raw output for each of `queries`, whose endpoints are free cells."""

    def plan_with_progress(
        self, queries: Sequence[Query], on_finished: Callable[[int], object]
    ) -> list[PlannerOutput]:
        """Return `plan_batch(queries)`, and call `on_finished(count)` as queries finish."""
        outputs: list[PlannerOutput] = []
        for first in range(0, len(queries), _PROGRESS_CHUNK_SIZE):
            outputs += self.plan_batch(queries[first : first + _PROGRESS_CHUNK_SIZE])
            on_finished(len(outputs) - first)
        return outputs

    def iterate_steps(self, query: Query) -> Generator[Step, None, PlannerOutput]:
        """Yield each pass for `query`, and return the output. The default yields the drawing."""
        (output,) = self.plan_batch([query])
        yield _create_final_step(output)
        return output

    def bind_routes(self, routes: Iterable[tuple[int, Query]]) -> Planner:
        """Return the planner for `routes`, each (route id, query), if it replays answers by id."""
        return self

    def get_initial_steps(self, query: Query) -> list[Step]:
        """Return the steps that an animation of `query` shows before the first pass."""
        return []

    def describe_inputs(self) -> str:
        """Return what this planner is given, for comparisons."""
        return self.spec.input_description

    def route(self, grid_map: Map, start: Cell, goal: Cell) -> Route:
        """Return the Route from `start` to `goal`, each (row, column) on `grid_map`."""
        return self.routes([(grid_map, start, goal)])[0]

    @isolate_user_code()
    def routes(self, queries: Iterable[tuple[Map, Cell, Cell]]) -> list[Route]:
        """Return the Route for each (map, start, goal), searched in batches. Maps may differ."""
        validated = [self._validate_input(*query) for query in queries]
        outputs = iter(self.plan_batch([q for q, _ in validated if q.start != q.goal]))
        routes = []
        for query, notes in validated:
            output = _create_trivial_output(query) if query.start == query.goal else next(outputs)
            routes.append(validate_output(query, output, self.line_width, notes))
        return routes

    def trace(
        self,
        grid_map: Map,
        start: Cell,
        goal: Cell,
        *,
        probabilities: bool = False,
        ignore_prices: bool = False,
    ) -> Iterator[Step]:
        """Return an iterator over each pass as it is computed. The last Step carries the Route.

        `probabilities` also fills each Step's `probabilities` and `state_logits`.
        `ignore_prices` lets a planner that is not given prices run on a map with custom ones.
        """
        planner = self._with_probabilities() if probabilities else self
        return planner._iterate_trace(*self._validate_input(grid_map, start, goal, ignore_prices))

    def _with_probabilities(self) -> Planner:
        raise InputError(f"{self.name} is not a looped network. Leave out probabilities=True.")

    def _validate_input(
        self, grid_map: Map, start: Cell, goal: Cell, ignore_prices: bool = False
    ) -> tuple[Query, tuple[str, ...]]:
        query, notes = validate_endpoints(grid_map, start, goal)
        self.spec.validate_connectivity(grid_map.connectivity, self.name)
        if query.start != query.goal:
            self.validate_query(query)
        if not (self.spec.uses_prices or ignore_prices) and has_custom_prices(grid_map):
            raise InputError(
                f"The planner {self.name} is not given prices, so it would ignore the price plane "
                "of this map. Use the planner frontier or exact, or a map without `price` and "
                "price layers."
            )
        return query, notes

    def _iterate_trace(self, query: Query, notes: tuple[str, ...]) -> Iterator[Step]:
        if query.start == query.goal:
            output = _create_trivial_output(query)
            step = _create_final_step(output)
        else:
            steps = self.iterate_steps(query)
            get_next_step = isolate_user_code()(steps.__next__)
            step = get_next_step()  # yielded one pass late, since the last must carry the Route
            while True:
                try:
                    next_step = get_next_step()
                except StopIteration as stop:
                    output = stop.value
                    break
                yield step
                step = next_step
        yield replace(step, route=validate_output(query, output, self.line_width, notes))


def _create_trivial_output(query: Query) -> PlannerOutput:
    """Return the path from a cell to itself, which needs no search."""
    return create_path_output(np.array([query.start]), query.grid_map.shape)


def _create_final_step(output: PlannerOutput) -> Step:
    return Step(output.passes, State.DONE, output.drawing * np.uint8(CellState.PATH))


class ExactPlanner(Planner):
    """Dijkstra's algorithm on the price plane: the reference for every network."""

    name = "exact"
    spec = get_model_spec(name)

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        return [
            create_path_output(search_map(grid_map, start, goal).get_path(goal), grid_map.shape)
            for grid_map, start, goal in queries
        ]
