"""Muon for the blocks' matrices, AdamW for the other parameters, and the learning rate schedule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from wavesearch.training.recipe import OptimizerConfig

MUON_MOMENTUM = 0.95


def get_learning_rate_multiplier(step: int, step_count: int, config: OptimizerConfig) -> float:
    """Return the learning rate at `step` of `step_count`, as a fraction of its peak."""
    remaining = min((1 - step / step_count) / config.falling_share, 1.0)
    decay = remaining if config.shape == "linear" else (1 - math.cos(math.pi * remaining)) / 2
    warmup = min((step + 1) / max(config.warmup, 1), 1.0)
    return warmup * (config.final_share + (1 - config.final_share) * decay)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Return a stack of wide matrices after five Newton–Schulz iterations."""
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


def _get_wide_view(matrix: Tensor) -> Tensor:
    matrix = matrix.flatten(1)  # of a convolution
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


class _Muon:
    """Muon in float32, batched by shape. torch's is unbatched and in bf16: slow on most CPUs."""

    def __init__(self, matrices: Iterable[nn.Parameter], weight_decay: float) -> None:
        groups: defaultdict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for matrix in matrices:
            groups[_get_wide_view(matrix).shape].append(matrix)
        self.groups, self.weight_decay = list(groups.values()), weight_decay
        self.momenta = [group[0].new_zeros(len(group), *shape) for shape, group in groups.items()]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = [
                torch.zeros_like(matrix) if matrix.grad is None else matrix.grad for matrix in group
            ]
            stacked = torch.stack([_get_wide_view(gradient) for gradient in gradients])
            momentum.lerp_(stacked, 1 - MUON_MOMENTUM)
            updates = _orthogonalize(stacked.lerp_(momentum, MUON_MOMENTUM))
            for matrix, update in zip(group, updates, strict=True):
                scale = max(matrix.shape[0] / matrix.shape[1], 1) ** 0.5
                decayed = _get_wide_view(matrix).mul_(1 - learning_rate * self.weight_decay)
                decayed.add_(update, alpha=-learning_rate * scale)


class Optimizer:
    """Trains `model` with AdamW, and its `block_matrices` with Muon if `config.muon_rate` > 0."""

    def __init__(
        self, model: nn.Module, block_matrices: Iterable[nn.Parameter], config: OptimizerConfig
    ) -> None:
        self._config = config
        self._parameters = [tensor for tensor in model.parameters() if tensor.requires_grad]
        muon_parameters = list(block_matrices) if config.muon_rate else []
        muon_ids = set(map(id, muon_parameters))
        adam_parameters = [tensor for tensor in self._parameters if id(tensor) not in muon_ids]
        matrices = [tensor for tensor in adam_parameters if tensor.ndim >= 2]
        vectors = [tensor for tensor in adam_parameters if tensor.ndim < 2]
        self._is_fused = all(tensor.device.type in ("cpu", "cuda") for tensor in self._parameters)
        self._muon = _Muon(muon_parameters, config.muon_decay)
        self._adam = torch.optim.AdamW(
            [
                {"params": matrices, "weight_decay": config.decay},
                {"params": vectors, "weight_decay": 0.0},
            ],
            betas=config.betas,
            fused=self._is_fused,
        )

    def step(self, multiplier: float) -> None:
        """Clip, apply and clear the gradients, at `multiplier` × the peak learning rates."""
        nn.utils.clip_grad_norm_(self._parameters, self._config.clip)
        for group in self._adam.param_groups:
            group["lr"] = multiplier * self._config.rate
        self._adam.step()
        self._muon.step(multiplier * self._config.muon_rate)
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "muon": self._muon.momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The checkpoint may come from a device with other kernels.
        groups = [group | {"fused": self._is_fused} for group in state["adam"]["param_groups"]]
        self._adam.load_state_dict(state["adam"] | {"param_groups": groups})
        for momentum, stored_momentum in zip(self._muon.momenta, state["muon"], strict=True):
            momentum.copy_(stored_momentum)
