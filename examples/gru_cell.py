"""A convolutional GRU in place of the latent network's recurrent cell.

    wavesearch train latent-quick --set model=examples/gru_cell.py:ConvGru --out runs/gru

The map enters each gate as a sum, so zero is not a rest state of this cell.
"""

import torch
from torch import Tensor, nn

from wavesearch.networks.latent.config import LatentConfig


class ConvGru(nn.Module):
    def __init__(self, size: LatentConfig) -> None:
        super().__init__()
        self.convolve = nn.Conv2d(size.channels, 3 * size.channels, 3, padding=1, bias=False)

    def forward(self, hidden: Tensor, features: Tensor) -> Tensor:
        """[batch, channels, rows, columns] and [batch, feature_count, rows, columns] → hidden."""
        reset, update, candidate = self.convolve(hidden).chunk(3, dim=1)
        # The features are a learned linear layer's outputs, so a slice serves as each gate's input.
        map_reset, map_update, map_candidate = features.split(hidden.shape[1], dim=1)[:3]
        candidate = torch.tanh(map_candidate + torch.sigmoid(map_reset + reset) * candidate)
        return torch.lerp(hidden, candidate, torch.sigmoid(map_update + update))
