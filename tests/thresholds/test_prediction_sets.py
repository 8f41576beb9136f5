"""Prediction sets: for a coverage, for a coverage in each class, and for a precision."""

import pickle

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktop import (
    PredictionSetClassifier,
    TopKClassifier,
    choose_threshold,
    operating_point_report,
    predict_set,
)
from sktop.metrics import set_coverage
from tests.support import binary, multiclass, quick

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def top_k(**params):
    return quick(TopKClassifier, **{"k": 1, "max_epochs": 2, **params})


def wrapper(**params):
    return PredictionSetClassifier(LinearDiscriminantAnalysis(), random_state=0, **params)


def with_a_hard_class(n, seed=0):
    X, y = multiclass(n, 4, seed, shift=2.5)
    X[y == 0] = 2 * np.random.default_rng(seed + 9).normal(size=X[y == 0].shape)
    return X, np.array(["hard", "x", "y", "z"])[y]


@pytest.mark.slow
@pytest.mark.parametrize("params", [{}, {"cross_fit": True}])
def test_a_networks_sets_cover_and_grow_on_hard_rows(params):
    # 750 calibration rows keep the bounds below over three standard deviations away.
    pipeline = make_pipeline(StandardScaler(), top_k(coverage=0.9, **params))
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(*multiclass(5000, shift=1.5))))
    X, y = multiclass(5000, seed=1, shift=1.5)
    sets, best = predict_set(pipeline, X), pipeline.predict_proba(X).max(axis=1)
    assert np.array_equal(sets, pipeline[-1].predict_set(pipeline[0].transform(X)))
    assert 0.86 < set_coverage(y, sets) < 0.95
    assert sets[np.arange(len(y)), pipeline.predict(X)].all()
    assert sets[best > np.median(best)].sum() < 0.8 * sets[best <= np.median(best)].sum()


@pytest.mark.parametrize("cross_fit", [False, True])
def test_macro_sets_cover_rare_classes(cross_fit):
    X, y = multiclass(20_000, 10, shift=1.5)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(y)) < np.where(y < 2, 0.8, 0.03))
    found = {}
    for average in ("micro", "macro"):
        model = wrapper(coverage=0.9, average=average, cross_fit=cross_fit)
        found[average] = set_coverage(y, model.fit(X[rows], y[rows]).predict_set(X))
    assert found["micro"] < 0.7 < 0.86 < found["macro"] < 0.97


def test_sets_of_two_classes_and_without_coverage():
    X, y = binary(shift=0.7)
    model = quick(TopKClassifier, coverage=0.9).fit(X, y)
    assert np.array_equal(predict_set(model, X), model.predict_set(X))
    assert set(model.predict_set(X).sum(axis=1)) == {1, 2}
    with pytest.raises(ValueError, match="fitted without coverage"):
        quick(TopKClassifier).fit(X, y).predict_set(X)
    with pytest.raises(ValueError, match="Set coverage or precision too"):
        quick(TopKClassifier, confidence=0.9).fit(X, y)
    with pytest.raises(TypeError, match="makes no prediction sets"):
        predict_set(LogisticRegression().fit(X, y), X)


@pytest.mark.parametrize("k", [1, 2])
def test_answers_follow_the_binary_rule_for_a_precision(k):
    X_val, y_val = multiclass(2000, seed=1, shift=1.5)
    model = top_k(k=k, precision=0.9).fit(*multiclass(2000, shift=1.5), X_val=X_val, y_val=y_val)
    guesses = model.predict_topk(X_val)
    probability = np.take_along_axis(model.predict_proba(X_val), guesses, axis=1).sum(axis=1)
    is_right = (guesses == y_val[:, None]).any(axis=1)
    assert model.threshold_ == pytest.approx(
        choose_threshold(is_right, probability, precision=0.9).threshold
    )
    sets, is_answered = model.predict_set(X_val), probability > model.threshold_
    assert 0.05 < is_answered.mean() < 0.95
    assert np.array_equal(sets.sum(axis=1), k * is_answered)
    assert np.take_along_axis(sets, guesses, axis=1)[is_answered].all()


@pytest.mark.parametrize(
    ("model", "groups"),
    [
        (top_k(precision=0.9, cross_fit=False), None),
        (wrapper(precision=0.9, cross_fit=True), np.arange(6000) // 3),
        (wrapper(precision=0.9, confidence=0.9), np.arange(6000) // 3),
        (wrapper(precision=0.9, average="macro", time_ordered=True), None),
    ],
)
def test_answers_reach_their_precision(model, groups):
    model.fit(*multiclass(6000, shift=2), groups=groups)
    report = operating_point_report(pickle.loads(pickle.dumps(model)), *multiclass(9000, 6, 1, 2))
    assert 0.86 < report.accuracy < 0.98
    assert 0.2 < report.answered < 0.8
    assert report.target.rate == 0.9


def test_a_model_that_never_errs_answers_and_a_useless_one_does_not():
    X, y = multiclass(2000, shift=30)
    assert wrapper(precision=0.98).fit(X, y).predict_set(X).any(axis=1).mean() > 0.98
    X, y = multiclass(2000, shift=0.7)
    with pytest.warns(UserWarning, match="No threshold reaches precision=0.98.*is an answer"):
        assert not wrapper(precision=0.98).fit(X, y).predict_set(X).any()
    with pytest.raises(ValueError, match="No threshold reaches"):
        wrapper(precision=0.98, confidence=0.9).fit(X, y)


@pytest.mark.parametrize(
    ("make", "params", "groups"),
    [
        (top_k, {}, None),
        (wrapper, {"cross_fit": True}, None),
        (wrapper, {"confidence": 0.9}, np.arange(8000) // 2),
        (wrapper, {"time_ordered": True}, np.arange(8000) // 2),
    ],
)
def test_classwise_sets_cover_a_hard_class(make, params, groups):
    model = make(coverage=0.9, classwise=True, **params)
    model = pickle.loads(pickle.dumps(model.fit(*with_a_hard_class(8000), groups=groups)))
    X, y = with_a_hard_class(8000, seed=1)
    assert list(model.thresholds_) == ["hard", "x", "y", "z"]
    assert min(set_coverage(y, model.predict_set(X), labels=model.classes_, average=None)) > 0.84


def test_one_threshold_leaves_that_hard_class_short():
    model, (X, y) = wrapper(coverage=0.9).fit(*with_a_hard_class(8000)), with_a_hard_class(8000, 1)
    assert set_coverage(y, model.predict_set(X), labels=model.classes_, average=None)[0] < 0.84


def test_each_class_gets_its_own_order_statistic():
    X_val, y_val = multiclass(600, seed=1, shift=1)
    model = top_k(coverage=0.9, classwise=True).fit(*multiclass(shift=1), X_val=X_val, y_val=y_val)
    is_missed = ~model.predict_set(X_val)[np.arange(600), y_val]
    assert np.array_equal(np.bincount(y_val, is_missed), (np.bincount(y_val) + 1) // 10 - 1)


def test_small_classes_are_named_and_share_a_threshold_that_can_be_edited():
    X, y = with_a_hard_class(2000)
    y[:5], y[5] = "rare", "once"
    with pytest.warns(UserWarning, match="classes .*'once', 'rare'.* share threshold_"):
        model = wrapper(coverage=0.9, classwise=True).fit(X, y)
    assert list(model.thresholds_) == ["hard", "x", "y", "z"]
    model.threshold_, model.thresholds_["z"] = 0.0, 0.0
    assert model.predict_set(X).all(axis=0).tolist() == [False, True, True, False, False, True]
    model.thresholds_["typo"] = 0.5
    with pytest.raises(ValueError, match="'typo'"):
        model.predict_set(X)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"coverage": 0.9, "precision": 0.9}, "not both"),
        ({"classwise": True}, "Set coverage too"),
        ({"classwise": True, "precision": 0.9}, "Set coverage too"),
        ({"classwise": "yes", "coverage": 0.9}, "classwise must be"),
        ({"cross_fit": True}, "Without a target there is no threshold"),
        ({"precision": 98}, "percentage"),
    ],
)
def test_options_that_do_not_combine_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        top_k(**params).fit(*multiclass())
