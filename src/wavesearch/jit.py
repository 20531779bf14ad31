"""The decorators that compile kernels with numba.

Every new user waits for the compiler, and a NumPy function such as `np.where` or `max()` adds up
to a second to a kernel. So a route's kernels use plain loops, and leave such calls to their caller.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from enum import EnumType
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.extending import register_jitable

from wavesearch.files import compute_digest, compute_file_digest, get_cache_directory

# A check for division by zero, or a call, keeps numba from removing reference counts in a loop.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
_helper_keys: dict[object, str] = {}


def compile_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` to run without the GIL, and cache it in the user's cache directory."""
    return _compile(function, nogil=True)


def compile_short_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel that keeps the GIL, since it takes less time than a thread switch."""
    return _compile(function, nogil=False)


def _compile[**P, R](function: Callable[P, R], nogil: bool) -> Callable[P, R]:
    directory = get_cache_directory("kernels") / _compute_key(function)
    for path in directory.glob("*/*.nb[ci]"):
        if not path.read_bytes().endswith(b"."):  # a truncated pickle, which numba would raise on
            path.unlink(missing_ok=True)
    # numba reads this setting in the decorator; other users of numba keep theirs.
    numba_config: Any = numba.config
    previous_directory, numba_config.CACHE_DIR = numba_config.CACHE_DIR, str(directory)
    try:
        return cast("Callable[P, R]", numba.njit(nogil=nogil, cache=True, **_OPTIONS)(function))
    finally:
        numba_config.CACHE_DIR = previous_directory


def compile_helper[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` only into the kernels that call it; a call from Python is interpreted.

    That is quicker to compile than a kernel, which also gets a wrapper for Python.
    """
    _helper_keys[function] = _compute_key(function)
    return register_jitable(**_OPTIONS)(function)


def _compute_key(function: Callable[..., object]) -> str:
    # numba tracks only the kernel's own file, but compiles in imported kernels and constants.
    constants = json.dumps(_select_globals(function.__globals__), default=_describe, skipkeys=True)
    file_digest = compute_file_digest(Path(function.__code__.co_filename))
    return compute_digest(function.__name__, file_digest, constants)


def _select_globals(namespace: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def _describe(value: object) -> object:
    """Return JSON-like data that changes when `value` would compile differently."""
    match value:
        case Dispatcher():
            return value.stats.cache_path  # which holds that kernel's own key
        case FunctionType():
            return _helper_keys.get(value)
        case np.ndarray() | np.generic():
            return str(value.dtype), value.tolist()
        case EnumType():
            return repr(value.__members__)
        case type():
            return value.__qualname__, getattr(value, "_fields", None)
        case ModuleType() if value.__name__.startswith("wavesearch."):
            return _select_globals(vars(value))
    return None
