"""Data on disk is read a batch at a time."""

import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode

from tests.support import MLP, quick


class TensorBytes(TorchFunctionMode):
    """Follows the memory of live tensors, which tracemalloc does not see."""

    def __init__(self):
        super().__init__()
        self.live, self.now, self.peak = set(), 0, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        storage = result.untyped_storage() if isinstance(result, torch.Tensor) else None
        # A storage that cannot be resized is numpy's.
        if storage is not None and storage.resizable() and id(storage) not in self.live:
            self.live.add(id(storage))
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self.free, id(storage), storage.nbytes())
        return result

    def free(self, key, size):
        self.live.remove(key)
        self.now -= size


def peaks_of(work):
    """Return the most bytes that numpy and Python, and that torch, held at once."""
    tracemalloc.start()
    try:
        with TensorBytes() as tensors:
            work()
        return tracemalloc.get_traced_memory()[1], tensors.peak
    finally:
        tracemalloc.stop()


def test_a_copy_is_seen_wherever_it_is_made():
    values = np.ones(1_000_000)
    assert peaks_of(values.copy)[0] >= values.nbytes
    assert peaks_of(lambda: [torch.tensor(values).sum() for _ in "abc"])[1] // values.nbytes == 1


@pytest.mark.parametrize("module", [{}, {"module": MLP}], ids=["built-in", "own"])
@pytest.mark.parametrize("layout", ["C", "F", "sparse"])
def test_the_data_is_never_copied_whole(module, layout, tmp_path, monkeypatch):
    # The samples and blocks of bounded size are scaled down with the data.
    monkeypatch.setattr("sktop.learners.table.learn_features._SAMPLE_ROWS", 1000)
    monkeypatch.setattr("sktop.data.columns._PROFILED_ROWS", 500)
    monkeypatch.setattr("sktop.data.rows._BLOCK_VALUES", 50_000)
    monkeypatch.setattr("sktop.data.duplicates._MOST_VALUES", 50_000)
    monkeypatch.setattr("sktop.data.duplicates._PROBES", 10)
    rng = np.random.default_rng(0)
    values = rng.integers(2, size=(30_000, 100)).astype(np.float64)
    y = values[:, 0].astype(int)
    if layout == "sparse":
        X = sparse.csr_array(values)
    else:
        np.save(tmp_path / "X.npy", np.asarray(values, order=layout))
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = quick(max_epochs=1, lr=0.02, **module).fit(X[:500], y[:500])
    assert max(peaks_of(lambda: model.fit(X, y).predict(X))) < values.nbytes / 4
    assert model.score(X, y) > 0.99
