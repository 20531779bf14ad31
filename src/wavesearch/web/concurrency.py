"""The limits on what concurrent requests may use together."""

import math
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial

from fastapi import HTTPException

from wavesearch.errors import InputError
from wavesearch.search.query import Query

_RETRY_HINT = "Try again in a moment."


@dataclass
class ConcurrencyLimiter:
    """Rejects requests beyond `max_count` with `error_message`. Only the event loop uses it."""

    max_count: int
    error_message: str
    active_count: int = 0

    async def acquire_slot(self) -> AsyncIterator[None]:
        """As a dependency, hold a slot until the response is sent or the client disconnects."""
        if self.active_count >= self.max_count:
            raise HTTPException(429, f"{self.error_message} {_RETRY_HINT}")
        self.active_count += 1
        try:
            yield
        finally:
            self.active_count -= 1


@dataclass
class AreaLimiter:
    """Limits the cells of all running rollouts to `max_cells`, since memory follows their count."""

    max_cells: int
    _cell_counts: dict[object, int] = field(default_factory=dict)  # by request
    _lock: threading.Lock = field(default_factory=threading.Lock)

    async def open_reservation(self) -> AsyncIterator[Callable[[Query], None]]:
        """As a dependency, yield a function that reserves a query's cells, until the next call."""
        key = object()
        try:
            yield partial(self._reserve_cells, key)
        finally:
            with self._lock:
                self._cell_counts.pop(key, None)

    def _reserve_cells(self, key: object, query: Query) -> None:
        cell_count = math.prod(query.grid_map.shape)
        with self._lock:
            self._cell_counts.pop(key, None)
            if self._cell_counts and sum(self._cell_counts.values(), cell_count) > self.max_cells:
                raise InputError(
                    f"The server searches at most {self.max_cells:,} cells at once. {_RETRY_HINT}"
                )
            self._cell_counts[key] = cell_count
