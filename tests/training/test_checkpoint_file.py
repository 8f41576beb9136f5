"""The checkpoint as a file: damage, paths, failed writes and what it may hold."""

import errno
import signal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import MLP, binary, quick

X, y = binary()


def wide(path, max_epochs=1):
    return quick(module=MLP, module_params={"width": 2048}, checkpoint=path, max_epochs=max_epochs)


def test_a_zeroed_block_anywhere_is_refused(tmp_path):
    path = tmp_path / "fit.pt"
    wide(path).fit(X, y)
    content = path.read_bytes()
    for start in np.linspace(0, len(content) - 4096, 12, dtype=int):
        path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        with pytest.raises(ValueError, match="damaged"):
            wide(path, 2).fit(X, y)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    wide("~/fit.pt").fit(X, y)
    assert list(tmp_path.rglob("fit.pt")) == [tmp_path / "home" / "fit.pt"]


@pytest.mark.parametrize("room", [10, 50_000])
def test_a_failed_write_names_the_file_and_leaves_the_earlier_one(tmp_path, room):
    resource, path = pytest.importorskip("resource"), tmp_path / "fit.pt"
    wide(path).fit(X, y)
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="not replaced") as caught:
            wide(path, 2).fit(X, y)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


class WithExtraState(MLP):
    extra = None

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        assert state == self.extra


def test_extra_state_resumes_or_says_how_to_allow_it(tmp_path, monkeypatch):
    def scores(path, epochs):
        model = quick(module=WithExtraState, objective="cross_entropy", max_epochs=epochs)
        return model.set_params(checkpoint=path).fit(X, y).score_samples(X)

    monkeypatch.setattr(WithExtraState, "extra", {"vocabulary": Path("words.txt")})
    scores(tmp_path / "a.pt", 1)
    np.testing.assert_array_equal(scores(tmp_path / "a.pt", 2), scores(None, 2))

    monkeypatch.setattr(WithExtraState, "extra", Fraction(1, 3))
    scores(tmp_path / "b.pt", 1)
    with pytest.raises(ValueError, match=r"is whole.*add_safe_globals"):
        scores(tmp_path / "b.pt", 2)
    with torch.serialization.safe_globals([Fraction]):
        np.testing.assert_array_equal(scores(tmp_path / "b.pt", 2), scores(None, 2))
