import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

from sktop.metrics import (
    error_at_tpr,
    fpr_at_tpr,
    macro_topk,
    set_coverage,
    set_size,
    topk_accuracy,
    topk_by_frequency,
)

rng = np.random.default_rng(0)
y = rng.choice(5, 300, p=[0.5, 0.2, 0.1, 0.1, 0.1])
scores = rng.normal(size=(300, 5)) + 1.5 * np.eye(5)[y]
weights = rng.exponential(size=300)


@pytest.mark.parametrize("w", [None, weights])
def test_against_scikit_learn(w):
    expected = top_k_accuracy_score(y, scores, k=2, sample_weight=w)
    assert topk_accuracy(y, scores, k=2, sample_weight=w) == pytest.approx(expected)
    expected = balanced_accuracy_score(y, scores.argmax(axis=1), sample_weight=w)
    assert macro_topk(y, scores, k=1, sample_weight=w) == pytest.approx(expected)


def test_ties_count_against_the_true_class():
    tied = [[1, 1, 0], [1, 1, 1], [2, 0, 0]]
    assert [3 * topk_accuracy([0, 1, 2], tied, k=k) for k in (1, 2, 3)] == [0, 1, 3]


def test_columns_follow_labels():
    given = {"y_true": ["b", "b", "z"], "y_score": [[3, 2, 1], [1, 3, 2], [1, 2, 3]]}
    assert macro_topk(**given, k=1, labels=["b", "a", "c"]) == 0.25
    assert macro_topk(**given, k=9, labels=["b", "a", "c"]) == 0.5
    assert macro_topk(**given, k=1, labels=["b", "a", "c"], sample_weight=[3, 1, 0]) == 0.75


@pytest.mark.parametrize(
    ("labels", "y_score", "params", "message"),
    [
        ([0, 1, 1], np.eye(3), {}, "labels=estimator.classes_"),
        ([0, 1, 2], np.eye(3), {"labels": ["0", "1", "2"]}, "same way"),
        ([0, 1, 2], np.eye(3), {"labels": [0, 1, 1]}, "twice"),
        ([0, 1, 2], np.eye(3), {"k": 0}, "k must be"),
        ([0, 1, 2], [0, 1, 2], {}, "one column for each class"),
        ([0, 1], [[0, 1], [np.nan, 0]], {}, "NaN"),
    ],
)
def test_bad_input(labels, y_score, params, message):
    with pytest.raises(ValueError, match=message):
        macro_topk(labels, y_score, **params)


def test_frequency_groups():
    y_train = np.repeat(["a", "b", "c", "d"], [19, 20, 100, 101])
    y_true, guesses = ["a", "new", "b", "c", "c", "d"], np.eye(4)[[0, 0, 1, 2, 0, 0]]
    found = topk_by_frequency(y_true, guesses, y_train=y_train, k=1)
    assert found == {"few": 0.5, "medium": 0.75, "many": 0.0}
    found = topk_by_frequency(y_true, guesses, y_train=y_train, k=1, bounds=(20, 500))
    assert np.isnan(found["many"])


@pytest.mark.parametrize("as_probabilities", [False, True])
def test_error_at_tpr_against_explicit_predictions(as_probabilities):
    given = softmax(scores, axis=1) if as_probabilities else scores
    rest = np.array([0, 1, 3, 4])
    ranking = given[:, 2] if as_probabilities else given[:, 2] - given[:, rest].max(axis=1)
    cut = max(
        t for t in ranking if np.average(ranking[y == 2] >= t, weights=weights[y == 2]) >= 0.8
    )
    predicted = np.where(ranking >= cut, 2, rest[given[:, rest].argmax(axis=1)])
    errors = [np.average(predicted[y == c] != c, weights=weights[y == c]) for c in rest]
    found = error_at_tpr(y, given, tpr=0.8, pos_label=2, sample_weight=weights)
    assert found == pytest.approx(np.mean(errors))


def test_error_at_tpr_of_two_classes_is_the_fpr():
    expected = fpr_at_tpr(y == 1, scores[:, 1] - scores[:, 0])
    assert error_at_tpr(y == 1, scores[:, :2]) == pytest.approx(expected)
    assert error_at_tpr(y == 1, scores[:, 1] - scores[:, 0]) == expected


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frames_columns_go_by_name(library):
    names, order = np.array(list("abcde")), [3, 0, 4, 1, 2]
    for classes in (names, np.arange(5) + 10):
        frame = library.DataFrame({str(classes[j]): scores[:, j] for j in order})
        expected = top_k_accuracy_score(y, scores, k=2)
        assert topk_accuracy(classes[y], frame, k=2) == expected
        assert topk_accuracy(classes[y], frame, k=2, labels=classes) == expected
        found = error_at_tpr(classes[y], frame, pos_label=classes[2])
        assert found == pytest.approx(error_at_tpr(y, scores, pos_label=2))
    assert topk_accuracy(["b"], library.DataFrame({"b": [2], "a": [1]}), k=1) == 1
    with pytest.raises(ValueError, match="name only some"):
        topk_accuracy(["b", "c"], library.DataFrame({"b": [2, 1], "a": [1, 2]}))
    # Columns that count from 0 are positions, even where a label is among them.
    assert topk_accuracy(y + 1, pd.DataFrame(scores), k=2) == expected


def test_a_short_y_train_gets_the_blame():
    with pytest.raises(ValueError, match="y_train holds 2 classes"):
        topk_by_frequency([0, 1, 2], np.eye(3), y_train=[0, 1])


def test_label_sets():
    given = (["b", "b", "b", "a", "new"], np.array([[1, 1], [1, 0], [0, 0], [0, 1], [1, 1]]) > 0)
    assert set_coverage(*given, labels=["b", "a"]) == 3 / 5
    assert set_coverage(*given, labels=["b", "a"], average="macro") == pytest.approx(5 / 9)
    assert set_coverage(*given, labels=["b", "a"], sample_weight=[1, 0, 3, 0, 0]) == 1 / 4
    assert set_size(*given, labels=["b", "a"]) == 6 / 5
    assert set_size(*given, labels=["b", "a"], average="macro") == pytest.approx(4 / 3)
    for wrong in (scores, [["a", "b"]] * 300, y):
        with pytest.raises(ValueError, match="must hold booleans"):
            set_coverage(y, wrong)
    with pytest.raises(ValueError, match="average must be"):
        set_size(y, scores > 0, average="weighted")
