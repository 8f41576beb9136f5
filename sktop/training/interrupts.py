"""Telling Ctrl-C from a callback's wish to stop, which skorch spells ``KeyboardInterrupt`` too."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def marking_ctrl_c() -> Iterator[None]:
    """Mark the interrupts that come from a signal. Only the main thread gets any."""
    handler: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def mark(*arguments: Any) -> None:
        try:
            handler(*arguments)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["is_ctrl_c"] = True
            raise

    signal.signal(signal.SIGINT, mark)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def asks_to_stop(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    """Call a function, and return whether it asked to stop. Ctrl-C goes on to end the fit."""
    try:
        function(*args, **kwargs)
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "is_ctrl_c"):
            raise
        return True
    return False
