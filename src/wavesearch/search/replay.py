"""Matching queries to route ids, for planners that replay saved answers."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle

import numpy as np

from wavesearch.search.query import Query


def compute_query_digest(query: Query) -> str:
    """Return a digest of the obstacles and the endpoints. Saved answers store it as their id."""
    grid_map, start, goal = query
    header = np.array([grid_map.shape, start, goal], "<i8")
    return hashlib.sha256(header.tobytes() + grid_map.blocked.tobytes()).hexdigest()[:16]


class RouteIdLookup:
    """The route id of each query in `routes`, which are (route id, query) pairs."""

    def __init__(self, routes: Iterable[tuple[int, Query]] = ()) -> None:
        ids_by_digest = defaultdict(list)
        for route_id, query in routes:
            ids_by_digest[compute_query_digest(query)].append(route_id)
        self._ids = {digest: cycle(ids) for digest, ids in ids_by_digest.items()}

    def get_next_id(self, query: Query) -> int | None:
        """Return the id of `query`, or None. A repeated query gets its ids in the set's order."""
        ids = self._ids.get(compute_query_digest(query))
        return next(ids) if ids else None
