"""A convolutional network in place of the dense network's transformer.

    wavesearch train dense-quick --set model=examples/grid_trunk.py:GridTrunk --out runs/grid

Its `forward` has one argument, so it is given a grid of patches, with one map per batch entry.
"""

from torch import Tensor, nn

from wavesearch.networks.dense.config import DenseConfig


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.convolve = nn.Conv2d(width, width, 3, padding=1)
        self.mlp = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(x + self.convolve(x.movedim(3, 1)).movedim(1, 3))


class GridTrunk(nn.Module):
    def __init__(self, size: DenseConfig) -> None:
        super().__init__()
        self.embed = nn.Linear(size.input_width, size.width)
        self.blocks = nn.Sequential(*(Block(size.width, size.hidden) for _ in range(size.depth)))
        self.read = nn.Linear(size.width, size.output_width)

    def forward(self, grid: Tensor) -> Tensor:
        """[batch, rows, columns, input_width] → [batch, rows, columns, output_width]."""
        return self.read(self.blocks(self.embed(grid)))
