"""Keeps a user's own code from corrupting a command's stdout or its exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar

from wavesearch.errors import InputError

_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2
_is_stdout_reserved = ContextVar("is_stdout_reserved", default=False)


@contextmanager
def reserve_stdout() -> Iterator[None]:
    """Enable `isolate_user_code`. Commands do so; a program on the library does not."""
    token = _is_stdout_reserved.set(True)
    try:
        yield
    finally:
        _is_stdout_reserved.reset(token)


@contextmanager
def isolate_user_code() -> Iterator[None]:
    """In a command, send stdout to stderr, also of child processes, and reject `sys.exit`."""
    if not _is_stdout_reserved.get():
        yield
        return
    sys.stdout.flush()
    original_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SystemExit as error:
        raise InputError(
            f"The code of a planner or model called sys.exit({error.code!r}). Remove that call."
        ) from error
    finally:
        sys.stdout.flush()
        os.dup2(original_descriptor, _STDOUT_DESCRIPTOR)
        os.close(original_descriptor)
