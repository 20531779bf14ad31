"""The dense network: a small transformer over every patch of the map. Read `DenseModel` first.

A scratchpad has one entry per 2 m cell, in eight channels: the depth behind the front, the path
bit, the cursor, the previous cursor, and the four outputs of the last pass. One pass has 3 parts:

1. `encode_patches` makes a token of each patch of 4 × 4 pixels, from the features in config.py.
   There is no position code, so any map size works.
2. `Trunk` maps the tokens to four outputs per cell. In each block, head h attends only to the
   neighbouring patch in direction h, by a sigmoid of query · key.
3. `Writer` turns the outputs into the whole next scratchpad, through fixed skip connections, and
   reads the next state's logits from it.
"""

from __future__ import annotations

import inspect
from typing import Literal

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.networks.dense.config import (
    BACK,
    BACK_STEP,
    CELL_FLAGS,
    CELLS,
    DEPTH,
    EMPTY,
    FEATURES,
    HEADS,
    MAX_DEPTH,
    MIN_DEPTH,
    NEW_DEPTH,
    OUTPUTS,
    PATH,
    PREDICATES,
    PROBE_TARGETS,
    RECENT_DEPTH,
    SEARCH,
    DenseConfig,
)
from wavesearch.networks.dense.patches import (
    encode_patches,
    pad_to_patches,
    run_on_grid,
    run_on_list,
)
from wavesearch.networks.layers import NeighbourBlock, compute_head_rows, create_linear, run_trunk
from wavesearch.networks.looped_module import LoopedModule
from wavesearch.networks.state_token import StateToken
from wavesearch.runs.custom_code import CustomCode
from wavesearch.search.cells import CELL_SIZE


class DenseModel(LoopedModule):
    """Its `planes` are [batch, 3, height, width]: the obstacles, the start and the goal."""

    def __init__(self, config: DenseConfig, custom_code: CustomCode | None = None) -> None:
        super().__init__()
        trunk_class = custom_code.load_class(nn.Module) if custom_code else Trunk
        self.trunk: nn.Module = trunk_class(config)
        self.writer = Writer()
        self.layout = _get_layout(self.trunk)

    def initialize(self, planes: Tensor) -> Tensor:
        """The start has the depth 0, and both cursors are on the goal."""
        start, goal = functional.max_pool2d(pad_to_patches(planes[:, 1:], 0), CELL_SIZE).unbind(1)
        depth, zeros = torch.where(start > 0, 0, EMPTY), torch.zeros_like(start)
        return torch.stack([depth, zeros, goal, goal, *[zeros] * OUTPUTS], dim=1)

    def step(self, planes: Tensor, scratchpad: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, blocked_cells = self.run_trunk(planes, scratchpad, state)
        return self.writer(outputs, blocked_cells, scratchpad, state)  # type: ignore[no-any-return]

    def run_trunk(
        self, planes: Tensor, scratchpad: Tensor, state: Tensor, is_omitted: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the trunk's outputs as planes of cells, and the plane of wholly blocked cells.

        To save time, training passes `is_omitted`, a mask of patches that need no outputs.
        """
        blocked = pad_to_patches(planes[:, :1], 1)
        patches = encode_patches(blocked[:, 0], scratchpad, state)
        if self.layout == "grid":
            outputs = run_trunk(self.trunk, CELLS * OUTPUTS, patches.to_grid())
        elif self.layout == "list" or is_omitted is not None:
            outputs = run_on_list(self.trunk, patches, is_omitted)
        else:
            outputs = run_on_grid(self.trunk, patches)
        return unpack_cells(outputs), functional.avg_pool2d(blocked, CELL_SIZE).floor()

    def decode(self, scratchpad: Tensor) -> Tensor:
        return scratchpad[:, PATH] > 0

    def summarize(self, scratchpad: Tensor) -> Tensor:
        """Return the number of reached cells, and the greatest depth."""
        depth = scratchpad[:, DEPTH].flatten(1)
        return torch.stack([(depth > EMPTY).sum(dim=1), depth.amax(dim=1)], dim=1)


class Writer(nn.Module):
    """The output layer: from the trunk's outputs to the next scratchpad and state."""

    def __init__(self) -> None:
        super().__init__()
        self.blocked_gain = nn.Parameter(torch.full((OUTPUTS,), -6.0))
        self.state_token = StateToken(PREDICATES, flag_count=CELL_FLAGS)
        with torch.no_grad():
            self.blocked_gain[NEW_DEPTH] = 0

    def read_outputs(self, outputs: Tensor, blocked_cells: Tensor, depth: Tensor) -> list[Tensor]:
        """Return each cell's reached logit, new depth, cursor logit and path logit."""
        x = outputs + self.blocked_gain[:, None, None] * blocked_cells
        reached, new_depth, cursor, path = torch.split(x, 1, dim=1)
        reached = 2 * reached + 8.0 * (depth > EMPTY) - 3  # a skip connection
        return [reached, 0.3 * new_depth + 0.5, 2 * cursor, 2 * path - 3]

    def forward(
        self, outputs: Tensor, blocked_cells: Tensor, scratchpad: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """All tensors but `state` are [batch, channels, rows, columns], of cells."""
        depth, path, cursor, previous = torch.split(scratchpad[:, :4], 1, dim=1)
        last_outputs = self.read_outputs(outputs, blocked_cells, depth)
        reached_logit, new_depth, cursor_logit, path_logit = last_outputs

        # SEARCH advances the front. BACK makes it retreat and DRAW clears it; both add to the path.
        is_search, is_back = (state.view(-1, 1, 1, 1) == index for index in (SEARCH, BACK))
        retreated = torch.where(is_back & (depth >= BACK_STEP), depth - BACK_STEP, EMPTY)
        written = torch.where(is_search, advance_depth(depth, reached_logit, new_depth), retreated)
        path = path.maximum((~is_search & (path_logit > 0)).float())
        best_index = cursor_logit.flatten(1).argmax(dim=1, keepdim=True)
        best_cell = torch.zeros_like(cursor).flatten(1).scatter(1, best_index, 1).view_as(cursor)
        previous = torch.where(is_back, cursor, previous)
        cursor = torch.where(is_back, best_cell, cursor)

        # The state token reads four flags of each cell of the written scratchpad.
        is_reached = written >= BACK_STEP  # so the cursor's first step is as short as the others
        is_recent = (written > EMPTY) & (depth > EMPTY) & (written < RECENT_DEPTH)
        is_deep = written >= 1
        flags = torch.cat([cursor, is_reached.float(), is_deep.float(), is_recent.float()], dim=1)
        predicate_logits = self.state_token.read_predicates(flags.flatten(2)).amax(dim=2)
        scratchpad = torch.cat([written, path, cursor, previous, *last_outputs], dim=1)
        return scratchpad, self.state_token(state, predicate_logits)


def advance_depth(depth: Tensor, reached_logit: Tensor, new_depth: Tensor) -> Tensor:
    """Return the depths that a SEARCH pass writes."""
    reached_depth = torch.where(depth > EMPTY, depth + 1, new_depth.clamp(MIN_DEPTH, MAX_DEPTH))
    return torch.where(reached_logit > 0, reached_depth, EMPTY)


def unpack_cells(outputs: Tensor) -> Tensor:
    """Return the trunk's `outputs`, a grid of patches, as planes of cells."""
    return rearrange(outputs, "b r c (y x output) -> b output (r y) (c x)", y=2, x=2)


def _normalize_rms(x: Tensor) -> Tensor:
    return x * ((x * x).mean(dim=-1, keepdim=True) + 1e-6).rsqrt()


def _add_linear(x: Tensor, layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Return `x + layer(inputs)`. On a patch list, training and exports fuse the addition."""
    can_fuse = x.ndim == 2 and type(layer) is nn.Linear and layer.bias is None
    if can_fuse and (layer.training or torch.compiler.is_exporting()):
        return x.addmm(inputs, layer.weight.T)
    return x + layer(inputs)  # type: ignore[no-any-return]


class Embedding(nn.Module):
    """A linear map of the patch, plus a stem: one ReLU layer that is shared by its cells."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.linear = create_linear(CELLS * FEATURES, config.width, (CELLS * FEATURES) ** -0.5)
        self.stem = create_linear(FEATURES, config.stem, 1.5 * FEATURES**-0.5)
        stem_width = CELLS * config.stem
        self.merge = create_linear(stem_width, config.width, stem_width**-0.5, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:  # [..., CELLS × FEATURES] → [..., width]
        cells = self.stem(torch.unflatten(tokens, -1, (CELLS, FEATURES))).relu()
        return self.linear(tokens) + self.merge(cells.flatten(-2))  # type: ignore[no-any-return]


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
        x = _add_linear(x, self.mix, attention * value)
        normalized = _normalize_rms(x)
        return _add_linear(x, self.down, self.gate(normalized).relu() * self.up(normalized))


class Trunk(nn.Module):
    """A recipe's `model` may name a class to replace this one; see docs/extending.md."""

    def __init__(self, config: DenseConfig) -> None:
        super().__init__()
        self.embed = Embedding(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.read = create_linear(config.width, CELLS * OUTPUTS, 0.02)
        # Used in training only: it makes the embedding show which sides of a cell are open.
        self.probe = nn.Linear(config.width, CELLS * PROBE_TARGETS)

    def forward(self, tokens: Tensor, neighbours: Tensor) -> Tensor:
        """Map `tokens` [..., CELLS × FEATURES], a grid or a list, to [..., CELLS × OUTPUTS].

        `neighbours` [..., HEADS] holds indices into the flattened tokens.
        """
        return self.run_blocks(self.embed(tokens), neighbours)

    def run_blocks(self, x: Tensor, neighbours: Tensor) -> Tensor:
        """Return the trunk's outputs for the embedded tokens `x`."""
        head_rows = compute_head_rows(neighbours)
        for block in self.blocks:
            x = block(x, head_rows)
        return self.read(x)  # type: ignore[no-any-return]


def _get_layout(trunk: nn.Module) -> Literal["grid", "list", "either"]:
    """A custom trunk takes a patch list if its `forward` has a parameter for the neighbours."""
    if type(trunk) is Trunk:
        return "either"
    parameters = inspect.signature(trunk.forward).parameters
    return "grid" if len(parameters) == 1 and "*" not in str(*parameters.values()) else "list"
