"""Threads that share out independent pieces of work, so that their number changes no result."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from joblib import cpu_count

_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


def _take_one_core() -> None:
    torch.get_num_threads()  # a new thread takes over the process's setting at its first call
    torch.set_num_threads(1)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Give this thread's calls of `in_parallel` so many threads. -1 is one for each core."""
    size = n_jobs or 1
    size += cpu_count() + 1 if size < 0 else 0
    with ThreadPoolExecutor(max(size - 1, 1), initializer=_take_one_core) as pool:
        token = _POOL.set(pool if size > 1 else None)
        try:
            yield
        finally:
            _POOL.reset(token)


def has_threads() -> bool:
    return _POOL.get() is not None


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Return the function of each item, under this thread's settings of autograd and autocast."""
    pool, items = _POOL.get(), list(items)
    if pool is None or len(items) < 2:
        return [function(item) for item in items]
    grad, cast = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    def call(item: Any) -> Any:
        with torch.set_grad_enabled(grad), torch.autocast("cpu") if cast else nullcontext():
            return function(item)

    # The pool works from the front, and this thread from the back.
    futures = [pool.submit(call, item) for item in items]
    own = {i: function(items[i]) for i in reversed(range(len(items))) if futures[i].cancel()}
    return [own[i] if i in own else future.result() for i, future in enumerate(futures)]
