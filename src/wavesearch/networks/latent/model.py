"""The latent network: one small recurrent cell, applied to every map cell in every iteration.

The hidden state starts as zero except at the goal, and its channels have no assigned meaning. Each
cell outputs a move towards the goal, and whether following the moves arrives there, which marks it.
The start is no input of the cell: it only ends SEARCH, and places the cursor of BACK.

SEARCH ends when the start has been marked for SETTLED_AGE passes, or no mark is younger than that.
BACK follows if the start is marked, and else DONE. BACK ends at the goal; then come DRAW and DONE.

`planes` is [batch, 3, height, width]: obstacles, start and goal, in whole cells.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.networks.latent.config import (
    BACK,
    DRAW,
    MARK_AGE,
    MARK_THRESHOLD,
    MIN_CHANGE,
    MOVES_PER_PASS,
    OUTPUT_CHANNELS,
    PATH,
    PREDICATE_COUNT,
    SEARCH,
    SETTLED_AGE,
    LatentConfig,
)
from wavesearch.networks.looped_module import LoopedModule
from wavesearch.networks.state_token import StateToken
from wavesearch.runs.custom_code import CustomCode
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP


class Encoder(nn.Module):
    """From the free and goal pixels to each cell's features, once per route."""

    def __init__(self, config: LatentConfig) -> None:
        super().__init__()
        width = config.width
        self.stem = nn.Conv2d(2, width, config.cell_size + 2, config.cell_size, padding=1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in range(1, config.depth + 1)
        )
        self.output = nn.Conv2d(width, config.feature_count, 1)
        with torch.no_grad():
            self.stem.weight *= 2
            self.stem.weight[:, 1] *= config.cell_size**2  # the goal is one of a cell's pixels

    def forward(self, planes: Tensor) -> Tensor:
        inputs = torch.stack([1 - planes[:, 0].float(), planes[:, 2].float()], dim=1)
        x = self.stem(inputs.contiguous(memory_format=torch.channels_last)).relu()
        for block in self.blocks:
            x = x + block(x).relu()
        return self.output(x)  # type: ignore[no-any-return]


class RecurrentCell(nn.Module):
    """One iteration. With `zero_rest_state`, a cell stays exactly zero while its neighbours are."""

    def __init__(self, config: LatentConfig) -> None:
        super().__init__()
        self.config = config
        self._feature_sizes = [config.hidden, config.hidden, config.connectivity]
        self.mix = nn.Linear((1 + config.connectivity) * config.channels, 2 * config.hidden, False)
        self.project = nn.Linear(config.hidden, config.channels, bias=False)

    def forward(self, hidden: Tensor, features: Tensor) -> Tensor:
        """Map [batch, channels, rows, columns] and the encoded map to the next hidden state."""
        hidden, (gate, value, links) = hidden.movedim(1, -1), self.split(features.movedim(1, -1))
        padded, (rows, columns) = functional.pad(hidden, (0, 0, 1, 1, 1, 1)), hidden.shape[1:3]
        messages = [
            padded.narrow(1, 1 + ROW_STEP[d], rows).narrow(2, 1 + COLUMN_STEP[d], columns) * link
            for d, link in zip(self.config.directions, torch.split(links, 1, dim=-1), strict=True)
        ]
        return self.update(hidden, torch.cat([hidden, *messages], -1), gate, value).movedim(-1, 1)

    def split(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gate, the value, and the weight of the link to each neighbour."""
        gate, value, links = torch.split(features, self._feature_sizes, dim=-1)
        # A link can close completely, since any leak would grow into a wave. It keeps a gradient.
        soft = torch.sigmoid(4 * links + 1.5)
        return gate, value, soft + ((1.25 * soft - 0.25).relu() - soft).detach()

    def update(self, hidden: Tensor, neighbourhood: Tensor, gate: Tensor, value: Tensor) -> Tensor:
        """Return each cell's next hidden state. Channels are the last axis of every argument."""
        a, b = self.mix(neighbourhood).chunk(2, dim=-1)
        if self.config.zero_rest_state:
            value = value * hidden.square().mean(-1, keepdim=True)
        hidden = hidden + self.project((a + gate + 0.3).relu() * (b + value))
        return torch.mul(hidden, torch.rsqrt(hidden.square().mean(-1, keepdim=True) + 0.3))


class LatentModel(LoopedModule):
    """`custom_cell` replaces RecurrentCell. `config.py` lists the scratchpad's channels."""

    def __init__(self, config: LatentConfig, custom_cell: CustomCode | None = None) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.cell = (custom_cell.load_class(nn.Module) if custom_cell else RecurrentCell)(config)
        self.seed = nn.Parameter(torch.randn(config.channels, 1, 1) / 2)
        self.head = nn.Linear(config.channels, config.connectivity + 1)
        self.state_token = StateToken(PREDICATE_COUNT)
        with torch.no_grad():
            self.head.weight /= 4

    def initialize(self, planes: Tensor) -> Tensor:
        _, start, goal = self.downsample(planes)
        empty = torch.zeros_like(goal)
        outputs = [empty, empty, goal, empty, start]  # MOVE, ARRIVAL, MARK_AGE, PATH, CURSOR
        return torch.cat([*outputs, self.seed * goal, self.encoder(planes)], dim=1)

    def step(self, planes: Tensor, scratchpad: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        config, (free, start, goal) = self.config, self.downsample(planes)
        sizes = [1] * OUTPUT_CHANNELS + [config.channels, config.feature_count]
        move, arrival, mark_age, path, cursor, hidden, features = torch.split(
            scratchpad, sizes, dim=1
        )

        def select(active_state: int, written: Tensor, unchanged: Tensor) -> Tensor:
            return written.where(state.view(-1, 1, 1, 1) == active_state, unchanged)

        # SEARCH iterates the cell, and reads each cell's outputs from its hidden state.
        searched = self.iterate(hidden, features, free, config.iterations, MIN_CHANGE)[-1]
        hidden = select(SEARCH, searched, hidden)
        outputs = self.read_outputs(hidden.movedim(1, -1), mark_age.movedim(1, -1)).movedim(-1, 1)
        outputs = select(SEARCH, outputs, torch.cat([move, arrival, mark_age], dim=1))
        move, arrival, mark_age = torch.split(outputs, 1, dim=1)
        # BACK follows the moves, and DRAW widens the line of 2 m cells.
        moved_cursor, visited = self._follow_moves(cursor, move * (1 - goal))
        cursor, path = select(BACK, moved_cursor, cursor), select(BACK, path.maximum(visited), path)
        if config.cell_size > 1:
            path = select(DRAW, functional.max_pool2d(path, 3, stride=1, padding=1), path)

        predicates = [  # the arguments of `get_next_state`, each true if it holds for any cell
            start * mark_age * (arrival > MARK_THRESHOLD) >= SETTLED_AGE,
            start * mark_age > 0,
            (mark_age > 0) & (mark_age < SETTLED_AGE),
            cursor * goal > 0,
        ]
        state_logits = self.predict_state(state, torch.cat(predicates, 1).flatten(2).any(dim=2))
        return torch.cat([outputs, path, cursor, hidden, features], dim=1), state_logits

    def decode(self, scratchpad: Tensor) -> Tensor:
        return scratchpad[:, PATH] > 0

    def summarize(self, scratchpad: Tensor) -> Tensor:
        """Return the sum of MARK_AGE and PATH, which grows while the rollout progresses."""
        return (scratchpad[:, MARK_AGE] + scratchpad[:, PATH]).sum((1, 2))[:, None]

    def downsample(self, planes: Tensor) -> tuple[Tensor, ...]:
        """Return whether each cell has a free pixel, the start and the goal, as 0 or 1."""
        pixels = torch.cat([1 - planes[:, :1].float(), planes[:, 1:].float()], dim=1)
        return torch.split(functional.max_pool2d(pixels, self.config.cell_size), 1, dim=1)

    def iterate(
        self, hidden: Tensor, features: Tensor, free: Tensor, count: int, min_change: float = 0
    ) -> list[Tensor]:
        """Return the hidden state after each of `count` iterations. Blocked cells stay zero."""
        features = features.contiguous(memory_format=torch.channels_last)
        states = [hidden.contiguous(memory_format=torch.channels_last)]
        for _ in range(count):
            updated = self.cell(states[-1], features) * free
            if min_change:
                change = (updated - states[-1]).abs().amax(dim=1, keepdim=True)
                updated = updated.where(change > min_change, states[-1])
            states.append(updated)
        return states[1:]

    def compute_logits(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Map `hidden` [..., channels] to the logits of the moves [..., moves], and of arrival."""
        logits = 4 * self.head(hidden)
        return logits[..., :-1], logits[..., -1]

    def read_outputs(self, hidden: Tensor, mark_age: Tensor) -> Tensor:
        """Map [..., channels] and [..., 1] to the next MOVE, ARRIVAL and MARK_AGE, [..., 3]."""
        move_logits, arrival = self.compute_logits(hidden)
        is_active, age = hidden.abs().amax(dim=-1) > 0, mark_age[..., 0]
        move, arrival = (1.0 + move_logits.argmax(dim=-1)) * is_active, arrival * is_active
        age = (age + ((age > 0) | (arrival > MARK_THRESHOLD))).clamp(max=SETTLED_AGE)
        return torch.stack([move, arrival, age], dim=-1)

    def predict_state(self, state: Tensor, predicates: Tensor) -> Tensor:
        """Map `state` [batch] and boolean `predicates` [batch, 4] to the next state's logits."""
        return self.state_token(state, 8.0 * predicates - 4)  # type: ignore[no-any-return]

    def find_next_cells(self, move: Tensor) -> Tensor:
        """Map MOVE [..., rows, columns] to the flat index of each move's target, [..., cells].

        A cell without a move, or whose move leaves the map, is its own target.
        """
        (rows, columns), device = move.shape[-2:], move.device
        steps = [(0, 0), *((ROW_STEP[d], COLUMN_STEP[d]) for d in self.config.directions)]
        row_step, column_step = torch.tensor(steps, device=device)[move.long()].unbind(-1)
        row = torch.arange(rows, device=device)[:, None] + row_step
        column = torch.arange(columns, device=device) + column_step
        is_inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        target = row * columns + column - ~is_inside * (row_step * columns + column_step)
        return target.flatten(-2)

    def _follow_moves(self, cursor: Tensor, move: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cursor after MOVES_PER_PASS moves, and the cells that it has visited."""
        next_cell, cells = self.find_next_cells(move), [cursor.flatten(2).argmax(2, keepdim=True)]
        for _ in range(MOVES_PER_PASS):
            cells.append(next_cell.gather(2, cells[-1]))
        empty = torch.zeros_like(cursor).flatten(2)
        moved_cursor, visited = (empty.scatter(2, x, 1.0) for x in (cells[-1], torch.cat(cells, 2)))
        return moved_cursor.view_as(cursor), visited.view_as(cursor)
