"""The price network: an MLP from a cell's clearance and classes to its price.

It reads no neighbouring cell. So a window has the same prices as the whole map, and the network
runs once for each distinct combination of inputs, of which a city has a few thousand.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from wavesearch.maps.grid_map import MAX_PRICE, MIN_PRICE
from wavesearch.prices.inputs import PRICE_RANGE, EncodedMap, PriceNetworkConfig


class PriceNetwork(nn.Module):
    def __init__(self, config: PriceNetworkConfig) -> None:
        super().__init__()
        self.stem = nn.Linear(config.input_count, config.width)
        self.hidden = nn.Linear(config.width, config.width)
        self.head = nn.Linear(config.width, 1)
        # A class that no example comes near then keeps the price of class 0, not a random one.
        nn.init.zeros_(self.stem.weight[:, 1:])

    def forward(self, encoded: EncodedMap) -> Tensor:
        """Return the prices [rows, columns]: the learned price, plus that of price layers."""
        weight = self.head.weight
        features, indices, extra_price = map(torch.from_numpy, encoded)
        hidden = self.hidden(self.stem(features.to(weight)).relu()).relu()
        learned: Tensor = MIN_PRICE + PRICE_RANGE * (self.head(hidden) - 1).sigmoid()
        prices = learned.take(indices.to(weight.device)) + extra_price.to(weight)
        return prices.clamp(max=MAX_PRICE)
