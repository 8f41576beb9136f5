"""Telling Ctrl-C from the ``KeyboardInterrupt`` with which a skorch callback stops a fit."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def marking_ctrl_c() -> Iterator[None]:
    """Mark a ``KeyboardInterrupt`` that comes from Ctrl-C, since callbacks raise one to stop.

    Only the main thread gets signals.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def mark(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["is_ctrl_c"] = True
            raise

    signal.signal(signal.SIGINT, mark)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def asks_to_stop(function: Callable[..., object], *args: object, **kwargs: object) -> bool:
    """Call a function, and return whether it asked to stop. Ctrl-C goes on to end the fit."""
    try:
        function(*args, **kwargs)
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "is_ctrl_c"):
            raise
        return True
    return False
