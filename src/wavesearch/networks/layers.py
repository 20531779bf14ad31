"""Building blocks that several networks share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial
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
    head_width = heads.shape[-1] // _DIRECTION_COUNT
    if heads.requires_grad and heads.is_cpu and not torch.compiler.is_compiling():
        # The gradient of single elements takes half the time of that of such short rows.
        indices = _list_elements(head_rows, head_width)
        return heads.flatten().index_select(0, indices).view_as(heads)
    return heads.reshape(-1, head_width).index_select(0, head_rows).reshape(heads.shape)


@lru_cache(maxsize=2)  # every block of a pass asks for the same two, of keys and of values
def _list_elements(rows: Tensor, width: int) -> Tensor:
    return torch.arange(len(rows) * width).view(-1, width).index_select(0, rows).flatten()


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


def split_stages(trunk: Any) -> list[Callable[..., tuple[Tensor, ...]]]:
    """Return a default trunk as `depth + 1` stages, within each of which tokens are independent.

    The first takes the tokens, and the last returns the outputs. Between two stages pass x, query,
    key and value, and the caller gathers the neighbours' heads of the last two.
    """

    def run_stage(index: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        x = trunk.blocks[index - 1].update(*inputs) if index else trunk.embed(inputs[0].flatten(1))
        if index == len(trunk.blocks):
            return (trunk.read(x),)
        return x, *trunk.blocks[index].project(x)

    return [partial(run_stage, index) for index in range(len(trunk.blocks) + 1)]
