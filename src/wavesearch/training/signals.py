"""Ctrl-C and SIGTERM during training."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class StepAborted(KeyboardInterrupt):
    """A signal ended training within a step, so the last checkpoint stays the latest."""


@contextmanager
def defer_stop_signals(has_progress: Callable[[], bool]) -> Iterator[threading.Event]:
    """Turn SIGINT and SIGTERM into an event, so that no checkpoint holds half a step.

    A second signal raises StepAborted. So does the first until `has_progress()`: there is nothing
    to save, and the first step may spend minutes in torch.compile.
    """
    stop_requested = threading.Event()

    def handle_signal(*_arguments: object) -> None:
        if stop_requested.is_set() or not has_progress():
            raise StepAborted
        stop_requested.set()

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield stop_requested
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
