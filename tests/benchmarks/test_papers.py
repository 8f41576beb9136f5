"""The papers' scripts: their data preparation, and whole runs on tiny synthetic files."""

import csv
import gzip
import json
import struct
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from benchmarks.papers import deep_top_push, long_tail, rank_reg, smooth_top_k, study
from benchmarks.papers.fashion import load_fashion, read_idx, to_jittered_pixels, to_pixels
from benchmarks.papers.label_noise import redraw, similar_groups
from benchmarks.papers.splits import Rows
from benchmarks.papers.tasks import banking_task

# The fits are far too short to learn anything.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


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
    with gzip.open(folder / "banking77.csv.gz", "wt", newline="") as file:
        rows = [(f"topic{i % 7},\nrow{i}", f"intent{i % 7}") for i in range(140)]
        csv.writer(file).writerows([("text", "target"), *rows])
    return folder


def numbered(size: int) -> Rows:
    """Return ten classes of this size, where each row is its own number."""
    return Rows(np.arange(10 * size), np.arange(10 * size) % 10)


def test_images_are_read_with_their_labels(folder: Path) -> None:
    train, test = load_fashion(folder)
    assert (train.X.shape, test.X.shape) == ((120, 28, 28), (30, 28, 28))
    np.testing.assert_array_equal(train.X[:, :, 0].argmax(axis=1), 2 * train.y + 4)


def test_missing_and_foreign_files_are_refused(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="--fashion"):
        load_fashion(tmp_path)
    (tmp_path / "other.gz").write_bytes(gzip.compress(b"text,target"))
    with pytest.raises(ValueError, match="not an IDX file"):
        read_idx(tmp_path / "other.gz")


def test_jitter_moves_by_a_pixel_and_mirrors() -> None:
    images = np.zeros((400, 28, 28), dtype=np.uint8)
    images[:, 10, 5] = 255
    torch.manual_seed(0)
    jittered = to_jittered_pixels(images)
    places = {divmod(place, 28) for place in jittered.flatten(1).argmax(dim=1).tolist()}
    assert places == {(row, column) for row in (9, 10, 11) for column in (4, 5, 6, 21, 22, 23)}
    assert jittered.max() == to_pixels(images).max()


def test_one_against_rest_keeps_validation_rows_apart() -> None:
    train, valid, _ = deep_top_push.one_against_rest(numbered(100), numbered(5), seed=0)
    assert sorted([*train.X, *valid.X]) == list(range(1000))
    assert np.bincount(valid.y).tolist() == [90, 10]
    np.testing.assert_array_equal(train.y, train.X % 10 == 0)


def test_tpr_at_top_allows_one_negative_and_no_tie() -> None:
    y, scores = np.array([0, 1, 0, 1, 1, 0]), np.array([9.0, 8, 7, 7, 6, 5])
    assert deep_top_push.tpr_at_top(y, scores) == pytest.approx(1 / 3)


def test_pair_has_the_published_sizes() -> None:
    split = rank_reg.imbalanced_pair(numbered(6000), numbered(1000), (6, 0), seed=0)
    assert [np.bincount(part.y).tolist() for part in split] == [[5900, 59], [100] * 2, [1000] * 2]
    assert not set(split.train.X) & set(split.valid.X)
    for part in split:
        np.testing.assert_array_equal(part.X % 10, 6 * part.y)


def test_groups_join_similar_classes() -> None:
    means = np.array([[9, 0, 0], [0, 9, 0], [9, 1, 0], [0, 0, 9], [0, 9, 2]])
    groups = similar_groups(Rows(means, np.arange(5)), 2)
    assert sorted(map(sorted, groups)) == [[0, 2], [1, 4], [3]]


def test_noise_stays_within_groups_at_its_rate() -> None:
    labels = np.arange(20_000) % 4
    noisy = redraw(labels, [[0, 2], [1, 3]], 0.6, np.random.default_rng(0))
    np.testing.assert_array_equal(noisy % 2, labels % 2)
    assert np.mean(noisy != labels) == pytest.approx(0.3, abs=0.01)


def test_noise_touches_only_training_labels(folder: Path) -> None:
    clean, noisy = (smooth_top_k.noisy_split(banking_task(folder), 1, x, 0) for x in (0, 1))
    assert [(a.y == b.y).all() for a, b in zip(clean, noisy, strict=True)] == [False, True, True]
    # The vocabulary holds the topics and the training rows' own words, and no others.
    assert clean.train.X.shape[1] == 7 + len(clean.train.y)


def test_long_tail_falls_geometrically() -> None:
    rows = Rows(np.arange(3000), np.arange(3000) % 3)
    tailed = long_tail.long_tailed(rows, 100, np.random.default_rng(0))
    assert np.bincount(tailed.y).tolist() == [1000, 100, 10]


def test_study_tunes_on_validation_and_resumes(tmp_path: Path) -> None:
    calls = []

    def fit(config: study.Config, seed: int) -> study.Figures:
        calls.append((config["lr"], seed))
        return {"valid": -config["lr"], "test": config["lr"] + seed / 100}

    for _ in range(2):
        fits = study.Study(tmp_path / "fits.jsonl", fit)
        runs = fits.repeat(fits.tune({}, [{"lr": 0.5}, {"lr": 0.1}]))
        assert study.spread(runs, "test") == "11.0 ± 1.0"
    assert calls == [(0.5, 0), (0.1, 0), (0.1, 1), (0.1, 2)]


@pytest.fixture
def arguments(folder: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """Return the command line of a short run, with two seeds and one level of each series."""
    monkeypatch.setattr(study, "SEEDS", (0, 1))
    monkeypatch.setattr(rank_reg, "PAIRS", rank_reg.PAIRS[:1])
    monkeypatch.setattr(smooth_top_k, "NOISES", (smooth_top_k.TUNED_NOISE,))
    monkeypatch.setattr(smooth_top_k, "SHARES", (smooth_top_k.TUNED_SHARE,))
    return ["--fashion", str(folder), "--results", str(tmp_path), "--epochs", "1"]


@pytest.mark.parametrize(
    ("script", "n_methods"), [(deep_top_push, 5), (rank_reg, 5), (smooth_top_k, 8), (long_tail, 12)]
)
def test_script_prints_each_method(
    script: ModuleType,
    n_methods: int,
    arguments: list[str],
    folder: Path,
    capsys: pytest.CaptureFixture[str],
) -> None:
    script.main(arguments + ["--data", str(folder)] * (script is long_tail))
    rows = [line for line in capsys.readouterr().out.splitlines() if "±" in line]
    assert len([row for row in rows if "LibAUC" not in row]) == n_methods


def test_methods_can_be_chosen(arguments: list[str], capsys: pytest.CaptureFixture[str]) -> None:
    deep_top_push.main([*arguments, "--methods", "Pat&Mat-NP"])
    rows = [line for line in capsys.readouterr().out.splitlines() if "±" in line]
    assert [row.split(" | ")[0] for row in rows] == ["| Pat&Mat-NP"]
    with pytest.raises(SystemExit):
        deep_top_push.main([*arguments, "--methods", "unknown"])


def test_batch_threshold_reaches_but_never_passes_the_true_one(
    arguments: list[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pytest.importorskip("matplotlib")
    from benchmarks.papers import threshold_track

    monkeypatch.setattr(threshold_track, "BUDGET", {"epochs": 1, "share": 0.5, "watched": 6})
    threshold_track.main([*arguments, "--epochs", "5"])
    gaps = {True: [], False: []}
    for line in (tmp_path / "threshold_track.jsonl").read_text().splitlines():
        record = json.loads(line)
        track = record["figures"]
        gaps[record["config"]["carry"]].extend(np.subtract(track["true"], track["batch"]))
    assert len(gaps[True]) == 12
    assert min(gaps[True] + gaps[False]) == pytest.approx(0, abs=1e-5)
    assert np.mean(gaps[True]) < np.mean(gaps[False])
    assert (tmp_path / "threshold_track.png").read_bytes().startswith(b"\x89PNG")
