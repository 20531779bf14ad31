"""The interface of a network that is defined as one torch module. `unrolling.py` loops it."""

from __future__ import annotations

from abc import ABC, abstractmethod

from torch import Tensor, nn


class LoopedModule(nn.Module, ABC):
    """Its methods take batches on any device, use no NumPy, and never read a tensor on the host.

    A scratchpad is one tensor [batch, channels, rows, columns], which no method modifies.
    """

    @abstractmethod
    def initialize(self, planes: Tensor) -> Tensor:
        """Return the first scratchpad for the input `planes`. It may also encode the map."""

    @abstractmethod
    def step(self, planes: Tensor, scratchpad: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Run one pass in `state` [batch], and return the next scratchpad and the state logits.

        States and logits are in the order of STATES. Any further logits are not states.
        """

    @abstractmethod
    def decode(self, scratchpad: Tensor) -> Tensor:
        """Return the drawing: a mask of cells [batch, rows, columns]."""

    def summarize(self, scratchpad: Tensor) -> Tensor:
        """Return a few numbers [batch, n] from which the loop can detect a stalled rollout."""
        return scratchpad.new_zeros(scratchpad.shape[0], 1)

    def forward(self, planes: Tensor, scratchpad: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        """Return the results of `step`, and the summary of the next scratchpad."""
        scratchpad, state_logits = self.step(planes, scratchpad, state)
        return scratchpad, state_logits, self.summarize(scratchpad)
