"""Training samples that outlive a step: a pool of running searches, and replay buffers.

A sample is a dataclass whose fields are numbers, tuples, arrays or tensors of fixed shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor


class SampleList[S]:
    """At least one sample, and their form in a checkpoint."""

    def __init__(self, samples: Iterable[S]) -> None:
        self.samples = list(samples)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> S:
        return self.samples[index]

    def sample(self, rng: Generator) -> S:
        """Return one sample, uniformly at random."""
        return self.samples[rng.integers(len(self))]

    def serialize(self) -> list[Tensor]:
        """Return one CPU tensor [samples, ...] per field."""
        return [
            torch.stack(values).cpu()
            if isinstance(values[0], Tensor)
            else torch.from_numpy(np.array(values))
            for values in zip(*map(_list_fields, self.samples), strict=True)
        ]

    def restore(self, tensors: Sequence[Tensor]) -> None:
        """Replace the samples with those of `serialize`. Missing last fields take defaults."""
        template = self.samples[0]
        columns = map(_convert_column, tensors, _list_fields(template))
        self.samples = [type(template)(*values) for values in zip(*columns, strict=True)]


class SamplePool[S](SampleList[S]):
    """`size` running searches, which training advances. `create_sample(rng)` starts one."""

    def __init__(self, create_sample: Callable[[Generator], S], size: int, rng: Generator) -> None:
        super().__init__(create_sample(rng) for _ in range(size))
        self._create_sample = create_sample

    def sample_indices(self, count: int, rng: Generator) -> list[int]:
        """Return the indices of `count` distinct samples."""
        indices: list[int] = rng.choice(len(self), count, replace=False).tolist()
        return indices

    def update(self, index: int, sample: S | None, rng: Generator) -> None:
        """Store `sample` at `index`. None means that it has ended, and starts a new search."""
        self.samples[index] = self._create_sample(rng) if sample is None else sample


class ReplayBuffer[S](SampleList[S]):
    """The last `capacity` samples that were added, oldest first."""

    def __init__(self, first_sample: S, capacity: int) -> None:
        super().__init__([first_sample])
        self._capacity = capacity

    def add(self, sample: S) -> None:
        self.samples = [*self.samples, sample][-self._capacity :]


class PriorityReplayBuffer[S](SampleList[S]):
    """The samples of the highest priorities. The initial `samples` have the priority 0."""

    def __init__(self, samples: Iterable[S]) -> None:
        super().__init__(samples)
        self.priorities = np.zeros(len(self), np.float32)

    def add(self, sample: S, priority: float) -> None:
        """Replace the sample of the lowest priority, if `priority` is higher."""
        index = self.priorities.argmin()
        if priority > self.priorities[index]:
            self.samples[index], self.priorities[index] = sample, priority


def _list_fields(sample: Any) -> list[Any]:
    return [getattr(sample, field.name) for field in fields(sample)]


def _convert_column(column: Tensor, template: object) -> Iterable[Any]:
    """Return the rows of `column` with the type and the device of `template`."""
    if isinstance(template, Tensor):
        return column.to(template.device)
    if isinstance(template, np.ndarray):
        return column.numpy()
    return map(tuple, column.tolist()) if isinstance(template, tuple) else column.tolist()
