"""A plain convolutional network in place of the transformer of `frontier` or `dense`.

    wavesearch train frontier-quick --set model=examples/conv_trunk.py:ConvTrunk --out runs/conv

The patches come as a list, so a 3 × 3 convolution is written as a gather of each patch's eight
neighbours and one linear layer. Token 0 represents every neighbour that is not in the list.
"""

import torch
from torch import Tensor, nn

from wavesearch.networks.frontier.layout import FrontierSize


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.convolve = nn.Linear(9 * width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        gathered = x.index_select(0, neighbours.flatten()).reshape(-1, 8 * x.shape[1])
        return x + self.down(self.convolve(torch.cat([x, gathered], dim=1)).relu())


class ConvTrunk(nn.Module):
    def __init__(self, size: FrontierSize) -> None:  # for `dense`, a DenseConfig
        super().__init__()
        self.embed = nn.Linear(size.input_width, size.width)
        # The matrices under `blocks` are trained with Muon, and the rest with AdamW.
        self.blocks = nn.ModuleList(Block(size.width, size.hidden) for _ in range(size.depth))
        self.read = nn.Linear(size.width, size.output_width)
        nn.init.normal_(self.embed.weight, std=0.25)

    def forward(self, tokens: Tensor, neighbours: Tensor) -> Tensor:
        """[tokens, input_width] and [tokens, 8] → [tokens, output_width]."""
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, neighbours)
        return self.read(x)
