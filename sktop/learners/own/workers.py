"""Loader processes that last for a whole fit, and share a memory-mapped file."""

import mmap
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from sktop.training.recipe import Job


class Workers:
    """Reads jobs ahead. Its processes end when it is dropped."""

    def __init__(self, reader: Dataset[Any], count: int, *, pin_memory: bool) -> None:
        self.reader, self.count, self.pin_memory = reader, count, pin_memory
        # A loader serves one pass at a time, and validation runs in the middle of training's.
        self._idle: list[tuple[list[Job], DataLoader[Any]]] = []

    def read(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        """Yield each job with what was read for it."""
        listed, loader = self._idle.pop() if self._idle else self._new_loader()
        listed[:] = jobs
        yield from zip(listed, loader, strict=True)
        self._idle.append((listed, loader))

    def _new_loader(self) -> tuple[list[Job], DataLoader[Any]]:
        # Inside joblib's workers the chosen method is joblib's own, which loaders cannot use.
        methods = multiprocessing.get_all_start_methods()
        chosen = multiprocessing.get_start_method(allow_none=True)
        listed: list[Job] = []
        return listed, DataLoader(
            self.reader,
            batch_size=None,
            sampler=listed,
            num_workers=self.count,
            collate_fn=_unchanged,
            pin_memory=self.pin_memory,
            generator=torch.Generator(),
            multiprocessing_context=chosen if chosen in methods else methods[0],
            persistent_workers=True,
        )


def _unchanged(batch: Any) -> Any:
    return batch


class ByReference:
    """Unpickles as the data that it was given; a view of a mapped file, without a copy."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        data = whole = self.data
        while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
        # A file does not have the changes to a copy-on-write map, and may have been deleted.
        if not (is_mapped and whole.mode != "c" and os.path.exists(whole.filename or "")):
            return _unchanged, (data,)
        offset = whole.offset + data.ctypes.data - whole.ctypes.data
        return _reopen, (whole.filename, data.shape, data.dtype, offset, data.strides)


def _reopen(path: str, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
