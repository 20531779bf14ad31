"""The dense network: a small transformer over every patch of the map.

- A token is a patch of 4 × 4 pixels. There is no position code, so any map size works.
- Head h attends to the neighbouring patch in direction h, by a sigmoid of query · key.
- `Trunk` maps tokens to raw outputs. `Writer` turns those into the whole next scratchpad, through
  fixed skip connections, and reads the next state's logits from it.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from wavesearch.networks.dense.config import (
    BACK,
    BACK_STEP,
    CELLS,
    CURSOR_LOGIT,
    DONE,
    EMPTY,
    FEATURES,
    HEADS,
    MAX_DEPTH,
    MIN_DEPTH,
    NEW_DEPTH,
    OUTPUTS,
    PATH_LOGIT,
    PREDICATES,
    PROBE_TARGETS,
    REACHED_LOGIT,
    RECENT_DEPTH,
    SEARCH,
    DenseConfig,
)
from wavesearch.networks.layers import NeighbourBlock, compute_head_rows, create_linear, run_trunk
from wavesearch.runs.custom_code import CustomCode

CELL_FLAGS = 4  # what the state token reads of a cell: is the cursor, reached, deep, recent


def _normalize_rms(x: Tensor) -> Tensor:
    return x * ((x * x).mean(dim=1) + 1e-6).rsqrt()[:, None]


class Embedding(nn.Module):
    """A linear map of the patch, plus a stem: one ReLU layer that is shared by its cells."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.linear = create_linear(CELLS * FEATURES, config.width, (CELLS * FEATURES) ** -0.5)
        self.stem = create_linear(FEATURES, config.stem, 1.5 * FEATURES**-0.5)
        stem_width = CELLS * config.stem
        self.merge = create_linear(stem_width, config.width, stem_width**-0.5, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:  # [tokens, CELLS × FEATURES] → [tokens, width]
        cells = self.stem(tokens.reshape(-1, FEATURES)).relu()
        x: Tensor = self.linear(tokens)
        return x.addmm(cells.reshape(-1, self.merge.in_features), self.merge.weight.T)


class Block(NeighbourBlock):
    """A pre-norm block with a gated MLP."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        width, values = config.width, HEADS * config.value
        self.query = nn.Linear(width, HEADS * config.key)
        self.key = nn.Linear(width, HEADS * config.key)
        self.value = nn.Linear(width, values)
        self.mix = create_linear(values, width, 0.5 * values**-0.5, bias=False)
        self.gate = nn.Linear(width, config.hidden)
        self.up = nn.Linear(width, config.hidden)
        self.down = create_linear(config.hidden, width, 0.3 * config.hidden**-0.5, bias=False)
        # Products with these matrices are faster than sums and broadcasts over short axes.
        identity = torch.eye(HEADS)
        self.sum_heads = nn.Buffer(identity.repeat_interleave(config.key, 0), persistent=False)
        self.to_values = nn.Buffer(
            2 * identity.repeat_interleave(config.value, 1), persistent=False
        )

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        normalized = _normalize_rms(x)
        return self.query(normalized), self.key(normalized), self.value(normalized)

    def update(self, x: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        attention = ((query * key) @ self.sum_heads).sigmoid() @ self.to_values
        x = x.addmm(attention * value, self.mix.weight.T)
        normalized = _normalize_rms(x)
        return x.addmm(self.gate(normalized).relu() * self.up(normalized), self.down.weight.T)


class Trunk(nn.Module):
    """A recipe's `model` may name a class to replace this one, with the same signatures."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.embed = Embedding(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.read = create_linear(config.width, CELLS * OUTPUTS, 0.02)
        # Used in training only: it makes the embedding show which sides of a cell are open.
        self.probe = nn.Linear(config.width, CELLS * PROBE_TARGETS)

    def forward(self, tokens: Tensor, neighbours: Tensor) -> Tensor:
        """[tokens, CELLS × FEATURES] and [tokens, HEADS] → [tokens, CELLS × OUTPUTS]."""
        return self.run_blocks(self.embed(tokens), neighbours)

    def run_blocks(self, x: Tensor, neighbours: Tensor) -> Tensor:
        """Return the trunk's outputs for the embedded tokens `x`."""
        head_rows = compute_head_rows(neighbours)
        for block in self.blocks:
            x = block(x, head_rows)
        return self.read(x)  # type: ignore[no-any-return]


class StateToken(nn.Module):
    """A linear layer reads predicates per cell; an MLP reads the next state from their maxima."""

    def __init__(self) -> None:
        super().__init__()
        self.predicates = nn.Linear(CELL_FLAGS, PREDICATES)
        self.mlp = nn.Sequential(nn.Linear(DONE + PREDICATES, 32), nn.ReLU(), nn.Linear(32, 4))

    def read_predicates(self, flags: Tensor) -> Tensor:  # [CELL_FLAGS, cells] → [PREDICATES, cells]
        return 8 * (self.predicates.weight @ flags + self.predicates.bias[:, None])

    def forward(self, state: Tensor, predicate_logits: Tensor) -> Tensor:  # [n], [n, PREDICATES]
        one_hot = state[:, None] == torch.arange(DONE, device=state.device)
        inputs = torch.cat([2.0 * one_hot, 4 * predicate_logits.sigmoid() - 2], dim=1)
        return self.mlp(inputs)  # type: ignore[no-any-return]


class Writer(nn.Module):
    """The output layer: from the trunk's outputs to the next scratchpad and state."""

    def __init__(self) -> None:
        super().__init__()
        self.blocked_gain = nn.Parameter(torch.full((OUTPUTS,), -6.0))
        self.state_token = StateToken()
        with torch.no_grad():
            self.blocked_gain[NEW_DEPTH] = 0

    def decode_cells(
        self, outputs: Tensor, slots: Tensor, blocked_cells: Tensor, depth: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the reached logit, new depth, cursor logit and path logit, each [cells]."""
        x = outputs.reshape(-1, OUTPUTS).index_select(0, slots).T
        x = x + self.blocked_gain[:, None] * blocked_cells
        return (
            2 * x[REACHED_LOGIT] + 8.0 * (depth > EMPTY) - 3,
            0.3 * x[NEW_DEPTH] + 0.5,
            2 * x[CURSOR_LOGIT],
            2 * x[PATH_LOGIT] - 3,
        )

    def forward(
        self,
        outputs: Tensor,  # [tokens, CELLS × OUTPUTS]
        slots: Tensor,  # [cells], as are the next three
        blocked_cells: Tensor,
        depth: Tensor,
        path: Tensor,
        cursor: Tensor,  # a scalar, as are the next two
        previous: Tensor,
        state: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the next depth, path, cursor and previous cursor, and the state logits [4].

        The reached, cursor and path logits follow, for traces.
        """
        reached_logit, new_depth, cursor_logit, path_logit = self.decode_cells(
            outputs, slots, blocked_cells, depth
        )
        is_search, is_back = state == SEARCH, state == BACK
        retreated = torch.where(is_back & (depth >= BACK_STEP), depth - BACK_STEP, EMPTY)
        written = torch.where(is_search, advance_depth(depth, reached_logit, new_depth), retreated)
        path = path | (~is_search & (path_logit > 0))
        previous = torch.where(is_back, cursor, previous)
        cursor = torch.where(is_back, cursor_logit.argmax(), cursor)

        is_reached = written >= BACK_STEP  # so the cursor's first step is as short as the others
        is_recent = (written > EMPTY) & (depth > EMPTY) & (written < RECENT_DEPTH)
        is_cursor = torch.arange(depth.shape[0], device=depth.device) == cursor
        flags = torch.stack([is_cursor, is_reached, written >= 1, is_recent]).to(depth.dtype)
        predicate_logits = self.state_token.read_predicates(flags).amax(dim=1)
        state_logits = self.state_token(state[None], predicate_logits[None])[0]
        return (
            written,
            path,
            cursor,
            previous,
            state_logits,
            reached_logit,
            cursor_logit,
            path_logit,
        )


def advance_depth(depth: Tensor, reached_logit: Tensor, new_depth: Tensor) -> Tensor:
    """Return the depths that a SEARCH pass writes."""
    reached_depth = torch.where(depth > EMPTY, depth + 1, new_depth.clamp(MIN_DEPTH, MAX_DEPTH))
    return torch.where(reached_logit > 0, reached_depth, EMPTY)


class DenseModel(nn.Module):
    def __init__(self, config: DenseConfig, custom_code: CustomCode | None = None) -> None:
        super().__init__()
        self.trunk: nn.Module = (custom_code.load_class(nn.Module) if custom_code else Trunk)(
            config
        )
        self.writer = Writer()

    def run_trunk(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """[tokens, CELLS, FEATURES] and [tokens, HEADS] → [tokens, CELLS × OUTPUTS]."""
        return run_trunk(self.trunk, features, neighbours, CELLS * OUTPUTS)

    def forward(
        self,
        features: Tensor,
        neighbours: Tensor,
        slots: Tensor,
        blocked_cells: Tensor,
        depth: Tensor,
        path: Tensor,
        cursor: Tensor,
        previous: Tensor,
        state: Tensor,
    ) -> tuple[Tensor, ...]:
        """One full pass. The arguments from `slots` on, and the result, are those of `Writer`."""
        outputs = self.run_trunk(features, neighbours)
        return tuple(
            self.writer(outputs, slots, blocked_cells, depth, path, cursor, previous, state)
        )
