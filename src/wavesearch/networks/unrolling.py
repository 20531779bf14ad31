"""A LoopedModule in the rollout loop.

Planes and scratchpads stay on the backend's device. Maps of one shape share a call, and a pass
copies only the state logits and the summaries to the host. This module does not import torch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from wavesearch.arrays import FULL_REGION, Float32Array, Mask, Region
from wavesearch.networks.backends import Backend
from wavesearch.search.rollout import PassOutputs, RolloutModel, Scratchpad
from wavesearch.search.route import STATES, State, Step

_STATE_BY_INDEX = dict(enumerate(STATES))


class BackendScratchpad(Scratchpad, Protocol):
    """What ModuleRolloutModel needs of a scratchpad. ModuleScratchpad documents the members."""

    shape: tuple[int, int]
    planes: Any
    values: Any

    def record_pass(self, state: State, values: Any, summary: Float32Array) -> None: ...

    def compute_probabilities(self) -> dict[str, Float32Array]: ...


class ModuleScratchpad(ABC):
    """One route's scratchpad. A network's subclass says how it looks on the map."""

    marked_region: Region = FULL_REGION
    is_stalled = False

    def __init__(
        self, backend: Backend, planes: NDArray[Any], max_passes: int, tokens_per_pass: int
    ) -> None:
        """`planes` is the module's input for this route, without the batch axis."""
        self._backend, self._tokens_per_pass = backend, tokens_per_pass
        self.shape: tuple[int, int] = planes.shape[-2], planes.shape[-1]
        self.planes, self.values = backend.initialize(planes)  # in the backend's own form
        self.max_passes, self.token_count = max_passes, 0
        self.pass_outputs: PassOutputs | None = None

    @abstractmethod
    def to_pixels(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Return the plane `cells` in the map's shape."""

    @abstractmethod
    def create_step(self, pass_index: int, state: State, /) -> Step:
        """Return a copy of the scratchpad, as the Step that wrote `state`."""

    @abstractmethod
    def compute_probabilities(self) -> dict[str, Float32Array]:
        """Return the last pass's `Step.probabilities`."""

    def record_pass(self, state: State, values: Any, summary: Float32Array) -> None:
        """Store the `values` that a pass in `state` wrote. A subclass may set `is_stalled`."""
        self.values = values
        self.token_count += self._tokens_per_pass

    def read(self) -> Float32Array:
        """Return the scratchpad [channels, rows, columns] on the host. Do not modify it."""
        return self._backend.to_numpy(self.values)

    def write(self, values: Float32Array) -> None:
        """Replace the scratchpad, for teacher forcing and experiments."""
        self.values = self._backend.from_numpy(values)

    def get_drawing(self) -> Mask:
        return self.to_pixels(self._backend.decode(self.values))


class ModuleRolloutModel[S: BackendScratchpad](RolloutModel[S]):
    """A network's subclass adds `create_scratchpad` and `create_teacher_overrides`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # A call takes as many routes as fit the processor's cache, or a few GB on a GPU.
        self.batch_size, self.max_call_pixels = (8, 2**16) if backend.is_cpu else (64, 2**22)

    def run_pass(self, scratchpads: Sequence[S], states: Sequence[State], /) -> list[State | None]:
        next_states: list[State | None] = [None] * len(scratchpads)
        for indices in self._group_by_shape(scratchpads):
            results = self.backend.step(
                [scratchpads[index].planes for index in indices],
                [scratchpads[index].values for index in indices],
                np.array([STATES.index(states[index]) for index in indices]),
            )
            for index, values, state_logits, summary in zip(indices, *results, strict=True):
                scratchpad = scratchpads[index]
                scratchpad.record_pass(states[index], values, summary)
                if scratchpad.pass_outputs:
                    scratchpad.pass_outputs.probabilities = scratchpad.compute_probabilities()
                    scratchpad.pass_outputs.state_logits = state_logits[: len(STATES)]
                next_states[index] = _STATE_BY_INDEX.get(int(state_logits.argmax()))
        return next_states

    def _group_by_shape(self, scratchpads: Sequence[S]) -> Iterator[tuple[int, ...]]:
        """Yield the indices for each call. Padding to one shape would change what a model sees."""
        groups = defaultdict(list)
        for index, scratchpad in enumerate(scratchpads):
            groups[scratchpad.shape].append(index)
        for (height, width), indices in groups.items():
            yield from batched(indices, max(self.max_call_pixels // (height * width), 1))
