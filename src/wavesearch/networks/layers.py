"""Building blocks that several networks share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from itertools import pairwise, starmap
from typing import Any

import torch
from torch import Tensor, nn

_DIRECTION_COUNT = 8  # a token's neighbours; attention head h reads the one in direction h


def create_linear(
    in_features: int, out_features: int, std: float = 0.02, *, bias: bool = True
) -> nn.Linear:
    """Return a linear layer with normal weights of deviation `std`, and a bias of zero."""
    layer = nn.Linear(in_features, out_features, bias=bias)
    nn.init.normal_(layer.weight, std=std)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def compute_head_rows(neighbours: Tensor) -> Tensor:
    """Return the indices for `gather_heads`, from the token indices `neighbours` [..., 8]."""
    head_indices = torch.arange(_DIRECTION_COUNT, device=neighbours.device)
    return (neighbours * _DIRECTION_COUNT + head_indices).flatten()


def gather_heads(heads: Tensor, head_rows: Tensor) -> Tensor:
    """Return `heads` [..., 8 × n] with head h from the neighbour in direction h."""
    rows = heads.reshape(-1, heads.shape[-1] // _DIRECTION_COUNT)
    return rows.index_select(0, head_rows).reshape(heads.shape)


def run_trunk(trunk: nn.Module, output_width: int, tokens: Tensor, *inputs: Tensor) -> Tensor:
    """Return the outputs [..., `output_width`] of `trunk`, which may be a custom model."""
    outputs: Tensor = trunk(tokens, *inputs)
    if outputs.shape != (*tokens.shape[:-1], output_width):  # a later reshape would hide it
        axes = "tokens" if tokens.ndim == 2 else "batch, rows, columns"
        raise ValueError(
            f"its output has the shape {tuple(outputs.shape)}, not ({axes}, {output_width})"
        )
    return outputs


class NeighbourBlock(nn.Module, ABC):
    """A block that is split where tokens exchange keys and values: `project`, then `update`."""

    @abstractmethod
    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the query, key and value of each token of `x` [..., width]."""

    @abstractmethod
    def update(self, x: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return the next `x`. Head h of `key` and `value` is the neighbour's in direction h."""

    def forward(self, x: Tensor, head_rows: Tensor) -> Tensor:
        query, key, value = self.project(x)
        return self.update(x, query, gather_heads(key, head_rows), gather_heads(value, head_rows))


class InputStage(nn.Module):
    """The trunk up to its first exchange of keys and values: features → (x, query, key, value)."""

    def __init__(self, embed: nn.Module, block: NeighbourBlock) -> None:
        super().__init__()
        self.embed, self.block = embed, block

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        x = self.embed(features.flatten(1))
        return x, *self.block.project(x)


class BlockStage(nn.Module):
    """The trunk from one exchange to the next, or from the last one to its outputs."""

    def __init__(self, block: NeighbourBlock, following: nn.Module) -> None:
        super().__init__()
        self.block, self.following = block, following

    def forward(self, x: Tensor, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        x, following = self.block.update(x, query, key, value), self.following
        return (
            (x, *following.project(x)) if isinstance(following, NeighbourBlock) else (following(x),)
        )


def split_stages(trunk: Any) -> list[nn.Module]:
    """Return a default trunk as `depth + 1` stages, within each of which tokens are independent."""
    pairs = pairwise([*trunk.blocks, trunk.read])
    return [InputStage(trunk.embed, trunk.blocks[0]), *starmap(BlockStage, pairs)]
