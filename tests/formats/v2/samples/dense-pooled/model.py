import torch
from torch import nn

from wavesearch.networks.dense.config import CELLS, FEATURES, OUTPUTS
from wavesearch.networks.dense.model import Trunk


class PooledTrunk(nn.Module):
    """Its mean over all tokens depends on the exact patch list."""

    def __init__(self, size):
        super().__init__()
        self.embed = nn.Linear(CELLS * FEATURES, size.width)
        self.read = nn.Linear(10 * size.width, CELLS * OUTPUTS)

    def forward(self, tokens, neighbours):
        x = self.embed(tokens).relu()
        parts = [x, x[neighbours].flatten(1), x.mean(dim=0).expand_as(x)]
        return self.read(torch.cat(parts, dim=1))


class NormalizedTrunk(Trunk):
    def __init__(self, size):
        super().__init__(size)
        self.norm = nn.LayerNorm(size.width)

    def forward(self, tokens, neighbours):
        return self.run_blocks(self.norm(self.embed(tokens)), neighbours)
