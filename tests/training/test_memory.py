"""Data on disk is read a batch at a time."""

import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode

from tests.support import MLP, quick

BUILT_IN = {"module_params": {"kinds": ("ramps",), "hidden_sizes": (8,)}}
OWN = {"module": MLP}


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "module"),
    [("F", BUILT_IN), ("sparse", BUILT_IN), ("C", OWN), ("sparse", OWN)],
    ids=["built-in", "built-in, sparse", "own", "own, sparse"],
)
def test_memory_grows_far_less_than_the_data(module, layout, tmp_path):
    values = np.random.default_rng(0).integers(2, size=(140_000, 100)).astype(np.float64)
    y = values[:, 0].astype(int)
    model = quick(max_epochs=1, lr=0.05, batch_size=1024, n_members=1, **module)
    model.fit(values[:500], y[:500])

    def peaks(n_rows):
        if layout == "sparse":
            X = sparse.csr_array(values[:n_rows])
        else:
            np.save(tmp_path / f"{n_rows}.npy", np.asarray(values[:n_rows], order=layout))
            X = np.load(tmp_path / f"{n_rows}.npy", mmap_mode="r")
        return np.array(peaks_of(lambda: model.fit(X, y[:n_rows]).predict(X)))

    # Both sizes are beyond the samples of bounded size that a fit takes.
    half, whole = peaks(70_000), peaks(140_000)
    assert max(whole - half) < values.nbytes / 2 / 4
    assert max(whole) < values.nbytes * 0.6
    assert model.score(values[:5000], y[:5000]) > 0.99
