"""Seeds, and the global state that a fit borrows and gives back."""

import functools
import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch


class Use(IntEnum):
    """What a random stream is for. No two uses share one."""

    HOLDOUT = 1
    FOLDS = 2
    ENCODING = 3
    WEIGHTS = 4
    BATCHES = 5
    CARRIED = 6
    MODULE = 7
    LOSS = 8
    TRANSFORM = 9
    SAMPLE = 10


def stream(seed: int, use: Use, *position: int) -> np.random.Generator:
    """Return the generator of one use, at a position such as (epoch, member)."""
    return np.random.default_rng([seed, use, *position])


def derive(seed: int, use: Use, *position: int) -> int:
    """Return a seed for a generator that is not numpy's."""
    return int(np.random.SeedSequence([seed, use, *position]).generate_state(1)[0])


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    """Return a fit's seed. None gives a fresh one, without drawing from a global generator."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(random_state)


def seed_globally(seed: int) -> None:
    """Seed the global generators, from which the user's modules and transforms draw."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)


def _save_generators() -> Callable[[], None]:
    states: list[tuple[Any, Any]] = [
        (random.setstate, random.getstate()),
        (np.random.set_state, np.random.get_state()),  # noqa: NPY002
        (torch.set_rng_state, torch.get_rng_state()),
    ]
    if torch.cuda.is_initialized():
        states.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    if torch.backends.mps.is_available():
        states.append((torch.mps.set_rng_state, torch.mps.get_rng_state()))

    def restore() -> None:
        for put, state in states:
            put(state)

    return restore


class _Shared:
    """A value that the first of several overlapping threads reads on behalf of them all.

    A later thread would read what the first had already changed, and restore that.
    """

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._users = 0

    @contextmanager
    def borrowed(self, give_back: Callable[[Any, bool], None]) -> Iterator[None]:
        """On leaving, call ``give_back(value, is_last_thread)``."""
        with self._lock:
            if self._users == 0:
                self._value = self._read()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                give_back(self._value, self._users == 0)


_GENERATORS = _Shared(_save_generators)
_THREAD_COUNT = _Shared(torch.get_num_threads)


def global_generators_kept() -> AbstractContextManager[None]:
    """Leave the global generators as they were found, also when threads overlap."""
    return _GENERATORS.borrowed(lambda restore, is_last: restore() if is_last else None)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Give a block global generators of its own, within `global_generators_kept`."""
    restore = _save_generators()
    seed_globally(seed)
    try:
        yield
    finally:
        restore()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch on one thread: sums round differently for each number of threads."""
    with _THREAD_COUNT.borrowed(lambda count, _: torch.set_num_threads(count)):
        torch.get_num_threads()  # a new thread takes over the process's setting at its first call
        torch.set_num_threads(1)
        yield


@functools.cache
def one_thread_after_fork() -> None:
    """Keep forked children on one thread. They would wait for ever for their parent's others."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
