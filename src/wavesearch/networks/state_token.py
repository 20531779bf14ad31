"""The state token: the next state's logits, from the state and a few predicates.

A predicate holds for a scratchpad if it holds for any cell, so its logit is a maximum over cells.
The token has so few distinct inputs that every training step fits all of them, to a table.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.search.route import STATES

_INPUT_STATE_COUNT = len(STATES) - 1  # no pass runs in DONE


class StateToken(nn.Module):
    """`state_count` is the width of the one-hot state. A `flag_count` adds `read_predicates`."""

    def __init__(
        self, predicate_count: int, *, state_count: int = _INPUT_STATE_COUNT, flag_count: int = 0
    ) -> None:
        super().__init__()
        self.state_count = state_count
        if flag_count:
            self.predicates = nn.Linear(flag_count, predicate_count)
        self.mlp = nn.Sequential(
            nn.Linear(state_count + predicate_count, 32), nn.ReLU(), nn.Linear(32, len(STATES))
        )

    def read_predicates(self, flags: Tensor) -> Tensor:
        """Map each cell's `flags` [..., flags, cells] to its logits [..., predicates, cells]."""
        return 8 * (self.predicates.weight @ flags + self.predicates.bias[:, None])

    def forward(self, state: Tensor, predicate_logits: Tensor) -> Tensor:
        """Map `state` [batch] and `predicate_logits` [batch, predicates] to logits [batch, 4]."""
        one_hot = state[:, None] == torch.arange(self.state_count, device=state.device)
        inputs = torch.cat([2.0 * one_hot, 4 * predicate_logits.sigmoid() - 2], dim=1)
        return self.mlp(inputs)  # type: ignore[no-any-return]


class TransitionTable:
    """Every input of a state token, labelled by `get_next_state(state, *predicates)`."""

    def __init__(
        self, get_next_state: Callable[..., int], predicate_count: int, device: torch.device
    ) -> None:
        cases = list(product(range(_INPUT_STATE_COUNT), *[(False, True)] * predicate_count))
        inputs = torch.tensor(cases, device=device)
        self._states, self._signs = inputs[:, 0], 2 * inputs[:, 1:] - 1
        self._next_states = torch.tensor([get_next_state(*case) for case in cases], device=device)

    def sample_predicate_logits(self) -> Tensor:
        """Return the logits of each case's predicates, with a random magnitude from 1 to 7."""
        return self._signs * (1 + 6 * torch.rand(self._signs.shape)).to(self._signs.device)

    def compute_loss(self, state_token: StateToken, predicate_logits: Tensor) -> Tensor:
        """Return the cross entropy on all cases, given `sample_predicate_logits()`."""
        state_logits = state_token(self._states, predicate_logits)
        return functional.cross_entropy(state_logits, self._next_states)


def create_flag_table(flag_count: int, device: torch.device) -> Tensor:
    """Return every combination of a cell's flags, [flags, 2 ** flags], for `read_predicates`."""
    return torch.tensor(list(product((0.0, 1.0), repeat=flag_count)), device=device).T
