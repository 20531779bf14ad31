"""One block, applied `depth` times, in place of the published network's separate blocks.

wavesearch train published-small-96 --set model=examples/tied_trunk.py:TiedTrunk --out runs/tied
"""

import torch
from torch import Tensor, nn

from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.model import Block


class TiedTrunk(nn.Module):
    def __init__(self, size: PublishedConfig) -> None:
        super().__init__()
        self.block = Block(size)
        # Tells the shared block which repetition it is in.
        self.step_embeddings = nn.Parameter(torch.zeros(size.depth, size.width))

    def forward(self, tokens: Tensor, bias_indices: Tensor) -> Tensor:
        """[batch, tokens, width] and [tokens, tokens] → [batch, tokens, width]."""
        for step_embedding in self.step_embeddings:
            tokens = self.block(tokens + step_embedding, bias_indices)
        return tokens
