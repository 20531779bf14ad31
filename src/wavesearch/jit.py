"""The decorators that compile kernels with numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, cast

import numba
from numba.core.caching import FunctionCache

from wavesearch.files import compute_source_digest, get_cache_directory


def compile_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` to run without the GIL, and cache it in the user's cache directory."""
    return _compile(function, inline="never")


def compile_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a helper of an inner loop, where a call would count references to its arrays."""
    return _compile(function, inline="always")


class _RecoveringCache(FunctionCache):
    """Treats a corrupt cache file as a miss."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # deserializing corrupt data can raise any type
            self.flush()  # type: ignore[no-untyped-call]
            return None


def _compile[**P, R](
    function: Callable[P, R], inline: Literal["never", "always"]
) -> Callable[P, R]:
    # numba tracks only the kernel's own file, but compiles in imported helpers and constants.
    directory = get_cache_directory("kernels") / compute_source_digest(function.__module__)
    dispatcher: Any = numba.njit(nogil=True, inline=inline)(function)
    # numba reads this setting when a cache is created; other users of numba keep theirs.
    numba_config: Any = numba.config
    previous_directory, numba_config.CACHE_DIR = numba_config.CACHE_DIR, str(directory)
    try:
        dispatcher._cache = _RecoveringCache(function)  # type: ignore[no-untyped-call]
    finally:
        numba_config.CACHE_DIR = previous_directory
    return cast("Callable[P, R]", dispatcher)
