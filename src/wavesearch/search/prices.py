"""Whether a map has prices that a planner cannot infer from its obstacles."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from wavesearch.maps.grid_map import CLEARANCE_PRICE, MIN_PRICE, Map, compute_clearance_prices

_TOLERANCE = 1e-3
_CHUNK_CELLS = 2**20
_results: WeakKeyDictionary[Map, bool] = WeakKeyDictionary()


def has_custom_prices(grid_map: Map) -> bool:
    """Return whether the prices of free cells differ from those of every `clearance_price`."""
    if grid_map not in _results:
        _results[grid_map] = _differs_from_clearance_prices(grid_map)
    return _results[grid_map]


def _differs_from_clearance_prices(grid_map: Map) -> bool:
    """Each cell bounds the `clearance_price` from both sides; they may leave no value."""
    blocked = grid_map.blocked
    # A window keeps the prices of obstacles outside it, which may lie along its whole border.
    walled = np.pad(blocked, 1, constant_values=True)
    min_factors = compute_clearance_prices(blocked, 1)
    max_factors = compute_clearance_prices(walled, 1)[1:-1, 1:-1]
    lower_bound, upper_bound = 0.0, CLEARANCE_PRICE
    row_count = max(_CHUNK_CELLS // blocked.shape[1], 1)
    for top in range(0, len(blocked), row_count):
        rows = np.s_[top : top + row_count]
        extra_price, min_factor, max_factor = (
            plane[rows][~blocked[rows]] - np.float32(MIN_PRICE)
            for plane in (grid_map.price, min_factors, max_factors)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            lower_bound = ((extra_price - _TOLERANCE) / max_factor).max(initial=lower_bound)
            upper_bound = ((extra_price + _TOLERANCE) / min_factor).min(initial=upper_bound)
    return bool(lower_bound > upper_bound)
