"""The one rollout loop: a network reads its own scratchpad and state until it predicts DONE.

Nothing here searches, repairs a scratchpad or selects a state. The one exception is
RolloutOverrides, which only evaluation passes in, and which its reports label.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from wavesearch.arrays import Float32Array, Mask, Region
from wavesearch.hardware import get_core_count
from wavesearch.search.planner import Planner, PlannerTraits
from wavesearch.search.query import Query
from wavesearch.search.route import PlannerOutput, State, Step, TerminationReason


@dataclass
class PassOutputs:
    """What the network computed in one pass, before thresholds. The fields are those of Step."""

    probabilities: dict[str, Float32Array] = field(default_factory=dict)
    state_logits: Float32Array | None = None


class Scratchpad(Protocol):
    """The working memory of one rollout."""

    max_passes: int  # computed from the map alone
    token_count: int  # read by the network so far
    pass_outputs: PassOutputs | None  # if a trace sets it, `run_pass` fills it

    @property
    def is_stalled(self) -> bool:
        """Whether the network has stopped changing it."""

    @property
    def marked_region(self) -> Region:
        """A region of the map that holds every mark."""

    def get_drawing(self) -> Mask:
        """Return the marked pixels, in the map's shape."""

    def create_step(self, pass_index: int, state: State, /) -> Step:
        """Return a copy of the scratchpad, as the Step that wrote `state`."""


@dataclass(frozen=True)
class RolloutOverrides[S]:
    """Teacher forcing for one rollout, in evaluation only."""

    # (input scratchpad, its state, passes so far) -> the next state, or None for the network's own.
    force_state: Callable[[S, State, int], State | None] | None = None
    max_passes: int | None = None
    initialize_scratchpad: Callable[[S], State] | None = None  # returns the first state


class TeacherRollout(NamedTuple):
    """A teacher's passes on one query. Entry i of the lists is the input of pass i + 1."""

    planes: ArrayLike  # [planes, H, W]: what the network is given of the map
    scratchpads: Sequence[ArrayLike]
    states: Sequence[int]  # indices into STATES, ending in DONE


class RolloutModel[S: Scratchpad](PlannerTraits, ABC):
    """A network that maps (map, scratchpad, state) to (next scratchpad, next state)."""

    batch_size: int = 1  # rollouts that share a pass
    worker_count: int | None = 1  # threads, each with its own batch; None means one per core
    max_worker_count: int = 2**16
    can_claim_no_route: bool = True  # by reaching DONE without BACK
    animates_initial_scratchpad: bool = False  # whether a GIF shows it, as pass 0

    @abstractmethod
    def create_scratchpad(self, query: Query) -> S:
        """Return the scratchpad that a rollout for `query` starts with."""

    @abstractmethod
    def run_pass(
        self, scratchpads: Sequence[S], states: Sequence[State], /
    ) -> Sequence[State | None]:
        """Write one pass to `scratchpads`, and return the next states (None: not a state token)."""

    @abstractmethod
    def create_teacher_overrides(self, query: Query) -> RolloutOverrides[S]:
        """Return the overrides that force the teacher's states, for the scheduled mode."""

    def find_competing_region(self, scratchpad: S) -> Region | None:
        """Return `PlannerOutput.competing_region` of a finished rollout."""
        return None


@dataclass
class _Rollout[S: Scratchpad]:
    query_index: int
    scratchpad: S
    overrides: RolloutOverrides[S]
    state: State = State.SEARCH
    passes: int = 0
    has_backtracked: bool = False
    termination_reason: TerminationReason | None = None

    def get_forced_state(self) -> State | None:
        force_state = self.overrides.force_state
        return force_state(self.scratchpad, self.state, self.passes) if force_state else None

    def record_pass(self, state: State | None, can_claim_no_route: bool) -> None:
        self.passes += 1
        if state is None:
            self.termination_reason = "not_a_state"
            return
        self.state = state
        self.has_backtracked |= state is State.BACK
        if state is State.DONE:
            claims_no_route = can_claim_no_route and not self.has_backtracked
            self.termination_reason = "no_route" if claims_no_route else "done"
        elif self.scratchpad.is_stalled:
            self.termination_reason = "stalled"
        elif self.passes >= (self.overrides.max_passes or self.scratchpad.max_passes):
            self.termination_reason = "pass_cap"

    def create_output(self, model: RolloutModel[S]) -> PlannerOutput:
        assert self.termination_reason is not None
        return PlannerOutput(
            self.scratchpad.get_drawing(),
            self.termination_reason,
            self.passes,
            self.scratchpad.token_count,
            marked_region=self.scratchpad.marked_region,
            competing_region=model.find_competing_region(self.scratchpad),
        )


class LoopedPlanner[S: Scratchpad](Planner):
    """A RolloutModel looped on its own output."""

    def __init__(
        self,
        name: str,
        model: RolloutModel[S],
        create_overrides: Callable[[Query], RolloutOverrides[S]] = lambda _: RolloutOverrides(),
    ) -> None:
        self.name, self.model, self._create_overrides = name, model, create_overrides
        self.cell_size, self.line_width = model.cell_size, model.line_width
        self.window_size = model.window_size
        self.reads_whole_map = model.reads_whole_map
        self._traces_probabilities = False

    def validate_query(self, query: Query) -> None:
        self.model.validate_query(query)

    def get_initial_steps(self, query: Query) -> list[Step]:
        if not self.model.animates_initial_scratchpad:
            return []
        return [self.model.create_scratchpad(query).create_step(0, State.SEARCH)]

    def with_overrides(
        self, create_overrides: Callable[[Query], RolloutOverrides[S]]
    ) -> LoopedPlanner[S]:
        """Return this planner with `create_overrides(query)` applied to each rollout."""
        planner = copy.copy(self)
        planner._create_overrides = create_overrides
        return planner

    def with_max_passes(self, max_passes: int) -> LoopedPlanner[S]:
        """Return this planner with `max_passes` in place of its own limit."""
        create_overrides = self._create_overrides
        return self.with_overrides(
            lambda query: replace(create_overrides(query), max_passes=max_passes)
        )

    def _with_probabilities(self) -> LoopedPlanner[S]:
        planner = copy.copy(self)
        planner._traces_probabilities = True
        return planner

    def with_teacher_states(self) -> LoopedPlanner[S]:
        """Return this planner with the teacher's states in place of its own, for evaluation."""
        return self.with_overrides(self.model.create_teacher_overrides)

    def plan_batch(self, queries: Sequence[Query]) -> list[PlannerOutput]:
        return self.plan_with_progress(queries, lambda _: None)

    def plan_with_progress(
        self, queries: Sequence[Query], on_finished: Callable[[int], object]
    ) -> list[PlannerOutput]:
        worker_count = max(min(self.model.max_worker_count, len(queries)), 1)
        if worker_count > 1:
            worker_count = min(worker_count, self.model.worker_count or get_core_count())
        batch_size = min(self.model.batch_size, -(-len(queries) // worker_count))
        pending_indices: SimpleQueue[int | None] = SimpleQueue()
        for index in [*range(len(queries)), *[None] * worker_count]:
            pending_indices.put(index)
        outputs: dict[int, PlannerOutput] = {}
        is_cancelled = False

        def run_worker() -> None:
            indices = iter(pending_indices.get, None)
            rollouts = (self._start_rollout(index, queries[index]) for index in indices)
            for batch in self._iterate_passes(rollouts, batch_size):
                if is_cancelled:
                    return
                for rollout in batch:
                    if rollout.termination_reason:
                        outputs[rollout.query_index] = rollout.create_output(self.model)
                        on_finished(1)

        with ThreadPoolExecutor(worker_count) as pool:
            futures = [pool.submit(run_worker) for _ in range(worker_count - 1)]
            try:
                run_worker()
                for future in futures:
                    future.result()
            finally:
                is_cancelled = True  # after Ctrl-C or an error, other workers stop after their pass
        return [outputs[index] for index in range(len(queries))]

    def iterate_steps(self, query: Query) -> Generator[Step, None, PlannerOutput]:
        rollout = self._start_rollout(0, query)
        scratchpad = rollout.scratchpad
        scratchpad.pass_outputs = PassOutputs() if self._traces_probabilities else None
        for _ in self._iterate_passes(iter([rollout]), batch_size=1):
            step = scratchpad.create_step(rollout.passes, rollout.state)
            if scratchpad.pass_outputs:
                step = replace(step, **vars(scratchpad.pass_outputs))
                scratchpad.pass_outputs = PassOutputs()
            yield step
        return rollout.create_output(self.model)

    def _start_rollout(self, query_index: int, query: Query) -> _Rollout[S]:
        scratchpad, overrides = self.model.create_scratchpad(query), self._create_overrides(query)
        initialize = overrides.initialize_scratchpad
        state = initialize(scratchpad) if initialize else State.SEARCH
        return _Rollout(query_index, scratchpad, overrides, state)

    def _iterate_passes(
        self, pending: Iterator[_Rollout[S]], batch_size: int
    ) -> Iterator[list[_Rollout[S]]]:
        """Yield the batch after each pass. A pending rollout replaces each finished one."""
        batch = list(islice(pending, batch_size))
        while batch:
            forced_states = [rollout.get_forced_state() for rollout in batch]
            predicted_states = self.model.run_pass(
                [rollout.scratchpad for rollout in batch], [rollout.state for rollout in batch]
            )
            for rollout, forced, predicted in zip(
                batch, forced_states, predicted_states, strict=True
            ):
                rollout.record_pass(forced or predicted, self.model.can_claim_no_route)
            yield batch
            batch = [rollout for rollout in batch if rollout.termination_reason is None]
            batch += islice(pending, batch_size - len(batch))
