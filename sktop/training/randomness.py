"""The random streams of a fit, and the global generators that the user's own code draws from."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    REPLAY = 6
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
    """Seed torch's global generators, from which dropout draws. Call it within `torch_seeded`."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)


# Global generators as they were saved: for each, the function that sets its state, and that state.
Saved = list[tuple[Callable[[Any], None], Any]]


def _save_torch() -> Saved:
    saved: Saved = [(torch.set_rng_state, torch.get_rng_state())]
    if torch.cuda.is_initialized():
        saved.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    if torch.backends.mps.is_available():
        saved.append((torch.mps.set_rng_state, torch.mps.get_rng_state()))
    return saved


def _save_python_and_numpy() -> Saved:
    return [(random.setstate, random.getstate()), (np.random.set_state, np.random.get_state())]  # noqa: NPY002


def _restore(saved: Saved) -> None:
    for set_state, state in saved:
        set_state(state)


class _Preserved:
    """A context that saves global generators, and restores them when the last thread leaves it.

    If each thread saved for itself, a later one would save and restore the first one's seed.
    """

    def __init__(self, save: Callable[[], Saved]) -> None:
        self._save, self._lock, self._n_inside = save, threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._n_inside == 0:
                self._saved = self._save()
            self._n_inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if self._n_inside == 0:
                _restore(self._saved)


_TORCH = _Preserved(_save_torch)
_PYTHON_AND_NUMPY = _Preserved(_save_python_and_numpy)


@contextmanager
def torch_seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generators for a fit that runs the user's module or loss."""
    with _TORCH:
        seed_globally(seed)
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators of torch, Python and numpy for one call of a transform or a factory.

    Afterwards they go on where they were, so neither the fit nor another thread repeats a number.
    """
    saved = _save_torch()
    with _PYTHON_AND_NUMPY:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        seed_globally(seed)
        try:
            yield
        finally:
            _restore(saved)
