"""Data on disk is read a batch at a time."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from tests.support import MLP, quick


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("module", [{}, {"module": MLP}], ids=["built-in", "own"])
@pytest.mark.parametrize("layout", ["C", "F", "sparse"])
def test_the_data_is_never_copied_whole(module, layout, tmp_path, monkeypatch):
    # The samples and blocks of bounded size are scaled down with the data.
    monkeypatch.setattr("sktop.modules.learn_encoding._SAMPLE_ROWS", 1000)
    monkeypatch.setattr("sktop.data.rows._BLOCK_VALUES", 50_000)
    rng = np.random.default_rng(0)
    values = rng.integers(2, size=(30_000, 100)).astype(np.float64)
    y = values[:, 0].astype(int)
    if layout == "sparse":
        X = sparse.csr_array(values)
    else:
        np.save(tmp_path / "X.npy", np.asarray(values, order=layout))
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = quick(max_epochs=1, lr=0.02, **module).fit(X[:500], y[:500])
    assert peak_of(lambda: model.fit(X, y).predict(X)) < values.nbytes / 4
    assert model.score(X, y) > 0.99
