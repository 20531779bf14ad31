"""The dense network's input: one token per patch of 4 × 4 pixels, as a grid or as a patch list.

Two kinds of patch read no scratchpad, and are their own neighbours: *solid* ones, whose 16 pixels
are blocked, and those *outside* the map.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from wavesearch.networks.dense.config import (
    CELLS,
    FEATURES,
    MAX_DEPTH,
    OBSTACLE_MEAN,
    OUTPUTS,
    PATCH_SIZE,
    PIXEL_FEATURES,
    SEARCH,
    encode_cell,
)
from wavesearch.networks.layers import run_trunk
from wavesearch.search.dijkstra import COLUMN_STEP, ROW_STEP


class Patches(NamedTuple):
    tokens: Tensor  # [batch, rows, columns, CELLS × FEATURES]
    is_solid: Tensor  # [batch, rows, columns]
    outside_token: Tensor  # [batch, 1, 1, CELLS × FEATURES], as is the next
    solid_token: Tensor

    def to_grid(self) -> Tensor:
        """Return `tokens`, with `solid_token` for each solid patch."""
        return torch.where(self.is_solid[..., None], self.solid_token, self.tokens)


def pad_to_patches(planes: Tensor, value: float) -> Tensor:
    """Return `planes` as floats, extended with `value` to whole patches."""
    height, width = planes.shape[-2:]
    padding = 0, -width % PATCH_SIZE, 0, -height % PATCH_SIZE
    return functional.pad(planes.float(), padding, value=value)


def encode_patches(blocked: Tensor, scratchpad: Tensor, state: Tensor) -> Patches:
    """Return the tokens of a pass in `state`. `blocked` is [batch, height, width], padded."""
    surrounded = functional.pad(blocked - OBSTACLE_MEAN, (1, 1, 1, 1), mode="replicate")
    windows = surrounded.unfold(1, 4, 2).unfold(2, 4, 2)  # 4 × 4 pixels around each cell
    pixels = [windows[..., row, column] for row in range(4) for column in range(4)]
    is_backtracing = (state != SEARCH)[:, None, None]
    depth, _, cursor, previous = scratchpad[:, :4].unbind(1)
    marks = encode_cell(depth.clamp(max=MAX_DEPTH), cursor, previous, is_backtracing)
    cells = torch.stack([*pixels, *marks, is_backtracing.float().expand_as(depth)], dim=1)
    tokens = rearrange(cells, "b f (r y) (c x) -> b r c (y x f)", y=2, x=2)

    feature = torch.arange(FEATURES, device=state.device).repeat(CELLS)
    outside_token = (is_backtracing[..., None] & (feature == FEATURES - 1)).float()
    solid_token = outside_token + (1 - OBSTACLE_MEAN) * (feature < PIXEL_FEATURES)
    is_solid = functional.avg_pool2d(blocked, PATCH_SIZE) == 1
    return Patches(tokens, is_solid, outside_token, solid_token)


def run_on_grid(trunk: nn.Module, patches: Patches) -> Tensor:
    """Run `trunk` on the grid of tokens, with one more row that lies outside the map."""
    outside_row = patches.outside_token.expand_as(patches.tokens[:, :1])
    tokens = torch.cat([patches.to_grid(), outside_row], dim=1)
    is_isolated = functional.pad(patches.is_solid, (0, 0, 0, 1), value=True)
    indices = torch.arange(is_isolated.numel(), device=tokens.device).view_as(is_isolated)
    neighbours = _find_neighbours(indices, outside_index=indices[:, -1:, -1:])
    neighbours = torch.where(is_isolated[..., None], indices[..., None], neighbours)
    return run_trunk(trunk, CELLS * OUTPUTS, tokens, neighbours)[:, :-1]


def run_on_list(trunk: nn.Module, patches: Patches, is_omitted: Tensor | None) -> Tensor:
    """Return what `run_on_grid` does, from a shorter list of tokens.

    Each map adds one outside token, one solid token, and then its other patches. Those that
    `is_omitted` count as outside. The list's length varies, so it is read on the host.
    """
    is_omitted = torch.zeros_like(patches.is_solid) if is_omitted is None else is_omitted
    is_listed = functional.pad(~(patches.is_solid | is_omitted).flatten(1), (2, 0), value=True)
    positions = is_listed.flatten().cumsum(0).view_as(is_listed) - 1
    outside_index, solid_index = positions[:, 0, None, None], positions[:, 1, None, None]
    indices = torch.where(patches.is_solid, solid_index, positions[:, 2:].view_as(is_omitted))
    indices = torch.where(is_omitted, outside_index, indices)

    # The first two tokens of each map copy any patch, and are then replaced.
    patch_indices = torch.arange(indices.numel(), device=indices.device).view(len(indices), -1)
    patch_indices, shared = functional.pad(patch_indices, (2, 0))[is_listed], positions[:, :2]
    tokens = patches.tokens.flatten(0, 2).index_select(0, patch_indices)
    tokens[shared] = torch.cat([patches.outside_token, patches.solid_token], dim=1)[:, :, 0]
    neighbours = _find_neighbours(indices, outside_index).view(-1, 8).index_select(0, patch_indices)
    neighbours[shared] = shared[..., None]
    outputs = run_trunk(trunk, CELLS * OUTPUTS, tokens, neighbours)
    return outputs.index_select(0, indices.flatten()).view(*indices.shape, -1)


def _find_neighbours(indices: Tensor, outside_index: Tensor) -> Tensor:
    """Return the eight neighbours [batch, rows, columns, 8] of each entry of `indices`."""
    padded = functional.pad(indices - outside_index, (1, 1, 1, 1)) + outside_index
    windows = padded.unfold(1, 3, 1).unfold(2, 3, 1)
    steps = zip(ROW_STEP, COLUMN_STEP, strict=True)
    return torch.stack([windows[..., 1 + down, 1 + right] for down, right in steps], dim=-1)
