"""The loss: an example should cost less than any route that keeps away from it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from wavesearch.arrays import Float32Array
from wavesearch.search.dijkstra import run_dijkstra
from wavesearch.search.query import Query

_TOLERANCE_SIGMAS = 1.5  # a cell this close to the track counts as on it
_MAX_DEVIATION_SIGMAS = 5.0


def compute_margin_loss(
    prices: Tensor, query: Query, distances_m: Float32Array, noise_m: float, margin: float
) -> Tensor:
    """Return log(cost of the matched path ÷ cost of the best alternative), which is at least 0.

    A recorded track wanders and passes through buildings, so it is not used as a path. The matched
    path is the cheapest one near it. The alternative is the cheapest path of all, when cells away
    from the track are discounted by the fraction `margin`.

    prices, distances_m: each cell's predicted price, and its distance from the track.
    noise_m: the standard deviation of the track's positions.
    """
    sigmas = distances_m / noise_m - _TOLERANCE_SIGMAS
    deviation = prices.new_tensor(sigmas.clip(0, _MAX_DEVIATION_SIGMAS))
    # Divided by the discount, since `run_dijkstra` requires prices of at least 1.
    margin_prices = prices * (1 - margin * deviation.clamp(max=1)) / (1 - margin)
    matched_cost = _compute_path_cost(margin_prices, prices + deviation, query)
    alternative_cost = _compute_path_cost(margin_prices, margin_prices, query)
    return matched_cost.log() - alternative_cost.log()


def _compute_path_cost(prices: Tensor, search_prices: Tensor, query: Query) -> Tensor:
    """Return the differentiable cost, under `prices`, of the cheapest path in `search_prices`."""
    grid_map, start, goal = query
    plane = search_prices.detach().contiguous().cpu().numpy()
    tree = run_dijkstra(grid_map.blocked, plane, start, goal, connectivity=grid_map.connectivity)
    path = tree.get_path(goal)
    path_prices = prices[*torch.from_numpy(path.T)]
    step_lengths = prices.new_tensor(np.hypot(*np.diff(path, axis=0).T))
    return step_lengths @ (path_prices[:-1] + path_prices[1:]) / 2
