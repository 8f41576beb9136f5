"""The papers' scripts: their data preparation, and whole runs on tiny synthetic files."""

import gzip
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from benchmarks.papers import deep_top_push, embed, rank_reg, study, threshold_track, top_k
from benchmarks.papers.__main__ import EXPERIMENTS, main
from benchmarks.papers.cifar import Cifar, load_cifar, with_noise
from benchmarks.papers.fashion import load_fashion, read_idx
from benchmarks.papers.splits import Rows, long_tailed


def write_idx(path: Path, values: np.ndarray) -> None:
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Return a folder with both data sets. Class c's images have a bright row 2c + 4."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for part, size in (("train", 12), ("t10k", 3)):
        labels = np.tile(np.arange(10), size)
        images = rng.integers(50, size=(len(labels), 28, 28))
        images[np.arange(len(labels)), 2 * labels + 4] = 255
        write_idx(folder / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(folder / f"{part}-labels-idx1-ubyte.gz", labels)
    y = np.arange(40 * 24) % 40
    X = rng.integers(-20, 20, size=(len(y), 8))
    is_train = np.arange(len(y)) < 800
    np.savez(folder / "cifar.npz", X=X, y=y, is_train=is_train, superclass=np.arange(40) // 4)
    return folder


def numbered(size: int) -> Rows:
    """Return 100 classes of this size, where each row is its own number."""
    return Rows(np.arange(100 * size), np.arange(100 * size) % 100)


CIFAR = Cifar(numbered(500), numbered(100), np.arange(100) // 5)


def test_images_are_read_with_their_labels(folder: Path) -> None:
    train, test = load_fashion(folder)
    assert (train.X.shape, test.X.shape) == ((120, 28, 28), (30, 28, 28))
    np.testing.assert_array_equal(train.X[:, :, 0].argmax(axis=1), 2 * train.y + 4)


def test_missing_and_foreign_files_are_refused(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="Name the folder"):
        load_fashion(tmp_path)
    (tmp_path / "other.gz").write_bytes(gzip.compress(b"text,target"))
    with pytest.raises(ValueError, match="not an IDX file"):
        read_idx(tmp_path / "other.gz")


def test_embeddings_keep_each_image_with_its_labels(tmp_path, monkeypatch) -> None:
    monkeypatch.setattr(embed, "features", lambda images: images[:, 0, :10].reshape(-1, 320) / 1)
    for name, size in (("train", 300), ("test", 10)):
        y = np.arange(size) % 10
        data = np.random.default_rng(0).integers(9, size=(size, 3072)) + 200 * (y[:, None] == 3)
        record = {"data": data, "fine_labels": y.tolist(), "coarse_labels": (y % 2).tolist()}
        (tmp_path / name).write_bytes(pickle.dumps(record))
    embed.embed(tmp_path, tmp_path / "out.npz")
    train, test, superclass = load_cifar(tmp_path / "out.npz")
    assert (train.X.shape, superclass.tolist()) == ((300, 256), [0, 1] * 5)
    assert test.y[abs(test.X[:, 0]).argmax()] == 3


def test_one_against_rest_keeps_validation_rows_apart() -> None:
    split = deep_top_push.one_against_rest(CIFAR.train, CIFAR.test, 7, 0.5, seed=0)
    assert [np.bincount(x.y).tolist() for x in split] == [[22275, 450], [4950, 50], [9900, 100]]
    assert not set(split.train.X) & set(split.valid.X)
    np.testing.assert_array_equal(split.train.y, split.train.X % 100 == 7)


def test_tpr_at_top_allows_one_negative_and_no_tie() -> None:
    y, scores = np.array([0, 1, 0, 1, 1, 0]), np.array([9.0, 8, 7, 7, 6, 5])
    assert deep_top_push.tpr_at_top(y, scores) == pytest.approx(1 / 3)


def test_pair_is_a_class_and_another_superclass() -> None:
    split = rank_reg.imbalanced_pair(CIFAR, 100, np.random.default_rng(0))
    assert [np.bincount(x.y).tolist() for x in split] == [[2250, 22], [250, 50], [500, 100]]
    assert not set(split.train.X) & set(split.valid.X)
    assert len({(row % 100 // 5, y) for part in split for row, y in zip(*part, strict=True)}) == 2


def test_error_of_rest_counts_false_alarms_and_confusions() -> None:
    y, scores = np.array([9, 9, 0, 1, 2, 3]), np.array([5.0, 1, 6, 4, 0, 0])
    rest = np.array([0, 0, 0, 1, 2, 0])
    assert [rank_reg.error_of_rest(y, scores, rest, tpr) for tpr in (0.5, 1)] == [0.5, 0.75]


def test_noise_stays_within_superclasses_at_its_rate() -> None:
    noisy = with_noise(CIFAR.train, CIFAR.superclass, 0.6, np.random.default_rng(0))
    np.testing.assert_array_equal(noisy.y // 5, CIFAR.train.y // 5)
    assert np.mean(noisy.y != CIFAR.train.y) == pytest.approx(0.48, abs=0.01)


def test_noise_spares_the_test_labels() -> None:
    split = top_k.make_split(CIFAR, 0, share=0.2, noise=1)
    assert [len(y) for _, y in split] == [10_000, 2_500, 10_000]
    assert [(y == X % 100).all() for X, y in split] == [False, False, True]
    assert not set(split.train.X) & set(split.valid.X)


def test_long_tail_falls_geometrically() -> None:
    rows = Rows(np.arange(3000), np.arange(3000) % 3)
    tailed = long_tailed(rows, 100, np.random.default_rng(0))
    assert np.bincount(tailed.y).tolist() == [1000, 100, 10]


def test_study_tunes_on_validation_and_resumes(tmp_path: Path) -> None:
    calls = []

    def fit(config: study.Config, seed: int) -> study.Figures:
        calls.append((config["lr"], seed))
        return {"valid": -config["lr"], "test": config["lr"] + seed / 100}

    for _ in range(2):
        fits = study.Study(tmp_path / "fits.jsonl", fit)
        methods = {"a": study.Method({"lr": 0.5}, [{"lr": 0.05}, {"lr": 0.3}])}
        table = fits.compare({}, methods, ["test"], [{"lr": 0.1}])
        assert table.endswith("| a | 6.0 ± 1.0 | 0.0 ± 0.0 | lr=0.05 |")
    assert calls == [(0.5, 0), (0.1, 0), (0.05, 0), (0.3, 0), (0.05, 1), (0.05, 2)]


@pytest.fixture
def run(folder: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch):
    """Return a short run of an experiment, with two seeds and few of its cases."""
    for module, name, value in [
        (study, "SEEDS", (0, 1)),
        (top_k, "NOISES", (0.6,)),
        (rank_reg, "N_PAIRS", 1),
        (rank_reg, "BASES", ("ldam",)),
        (deep_top_push, "N_CLASSES", 1),
        (top_k, "CANDIDATES", top_k.CANDIDATES[:1]),
        (top_k, "TAIL_CANDIDATES", top_k.TAIL_CANDIDATES[:1]),
    ]:
        monkeypatch.setattr(module, name, value)

    def run(name: str, epochs: int) -> None:
        data = folder / "cifar.npz" if EXPERIMENTS[name][2] is load_cifar else folder
        main([name, str(data), "--results", str(tmp_path), "--epochs", str(epochs)])

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "figure_5"])
def test_experiment_prints_its_tables(name: str, run, capsys: pytest.CaptureFixture[str]) -> None:
    run(name, 1)
    rows = [line for line in capsys.readouterr().out.splitlines() if "±" in line]
    assert len(rows) >= 4
    assert not any("nan" in row for row in rows)


@pytest.mark.slow
def test_batch_threshold_reaches_but_never_passes_the_true_one(
    run, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(threshold_track, "SEEDS", (0, 1))
    monkeypatch.setattr(threshold_track, "SHARED", {"lr": 1e-4, "share": 0.5, "watched": 6})
    run("figure_5", 5)
    gaps = {True: [], False: []}
    for line in (tmp_path / "threshold_track.track.jsonl").read_text().splitlines():
        record = json.loads(line)
        track = record["figures"]
        gaps[record["config"]["carry"]].extend(np.subtract(track["true"], track["batch"]))
    assert len(gaps[True]) == 12
    assert min(gaps[True] + gaps[False]) == pytest.approx(0, abs=1e-5)
    assert np.mean(gaps[True]) < np.mean(gaps[False])
    assert (tmp_path / "threshold_track.png").read_bytes().startswith(b"\x89PNG")
