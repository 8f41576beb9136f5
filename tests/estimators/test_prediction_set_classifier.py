"""Prediction sets around any classifier."""

import pickle

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import sktop
from sktop import OperatingPointClassifier, PredictionSetClassifier, TopKClassifier
from sktop.metrics import set_coverage, topk_accuracy
from tests.support import MLP, binary, multiclass, quick

X, y = multiclass(3000, shift=1.5)
X_new, y_new = multiclass(3000, seed=1, shift=1.5)
FITTED = GaussianNB().fit(*multiclass(seed=2, shift=1.5))


def wrap(estimator=None, **params):
    estimator = GaussianNB() if estimator is None else estimator
    return PredictionSetClassifier(estimator, random_state=0, **params)


def is_covered(model, X, y):
    return model.predict_set(X)[np.arange(len(y)), y]


class Given(ClassifierMixin, BaseEstimator):
    """Takes the rows for its decision values, and notes their index."""

    def fit(self, X, y):
        self.classes_, self.rows_ = np.unique(y), pd.DataFrame(X).index.to_numpy()
        return self

    def decision_function(self, X):
        return np.asarray(X)[:, self.classes_]


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [PredictionSetClassifier(LogisticRegression())],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "held-out rows are drawn at random"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_sets_worked_by_hand_from_the_classifiers_probabilities():
    model = wrap(FrozenEstimator(FITTED), k=2).fit(X[:199], y[:199])
    probabilities = FITTED.predict_proba(X[:199])
    is_best = FITTED.predict(X[:199]) == y[:199]
    # Of 199 rows, 19 may be missed. The best class is never missed.
    cut = np.sort(probabilities[np.arange(199), y[:199]][~is_best])[19]
    new = FITTED.predict_proba(X_new)
    assert model.threshold_ == pytest.approx(cut, abs=1e-4)
    assert_array_equal(model.predict_set(X_new), (new > model.threshold_) | (new.max(1) == new.T).T)
    assert_allclose(model.predict_proba(X_new), new, atol=1e-12)
    assert_array_equal(model.predict(X_new), FITTED.predict(X_new))
    assert_array_equal(model.predict_topk(X_new), np.argsort(-new)[:, :2])
    assert model.score(X_new, y_new) == topk_accuracy(y_new, new, k=2)


@pytest.mark.parametrize(
    ("params", "groups"),
    [
        ({}, np.arange(3000) // 2),
        ({"cross_fit": True}, None),
        ({"confidence": 0.9}, None),
        ({"average": "macro"}, None),
        ({"classwise": True, "time_ordered": True}, None),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_coverage_holds_on_new_rows(params, groups):
    model = wrap(**params).fit(X, y, groups=groups)
    assert 0.86 < set_coverage(y_new, model.predict_set(X_new)) < 0.95


def test_the_latest_rows_calibrate():
    rows = pd.DataFrame(X).add_prefix("x").assign(age=-np.arange(3000))
    model = wrap(Given(), time_ordered="age").fit(rows, y)
    assert model.estimator_.rows_.tolist() == list(range(2999, 448, -1))


@pytest.mark.parametrize("scale", [0.01, 100])
def test_decision_values_get_a_temperature(scale):
    # The true logits are 1.5 X.
    model = wrap(Given(), precision=0.8, cross_fit=True).fit(scale * X, y)
    assert model.temperature_ == pytest.approx(scale / 1.5, rel=0.1)
    assert_allclose(model.predict_proba(scale * X_new), softmax(1.5 * X_new, axis=1), atol=0.04)
    is_answered = model.predict_set(scale * X_new).any(axis=1)
    assert is_covered(model, scale * X_new, y_new)[is_answered].mean() == pytest.approx(0.8, 0.05)


def test_two_classes_from_one_decision_value():
    model = wrap(LinearSVC()).fit(*binary(2000, shift=1))
    assert 0.86 < is_covered(model, *binary(2000, seed=1, shift=1)).mean() < 0.94


@pytest.mark.filterwarnings("error::UserWarning")
def test_equal_votes_are_treated_alike():
    forest = RandomForestClassifier(10, random_state=0).fit(X[:500], y[:500])
    votes = forest.predict_proba(X_new).round(9)
    sets = wrap(FrozenEstimator(forest), coverage=0.8).fit(X[500:], y[500:]).predict_set(X_new)
    is_best = np.arange(6) == votes.argmax(axis=1)[:, None]
    assert votes[sets & ~is_best].min() > votes[~sets].max()
    assert sets[np.arange(3000), y_new].mean() > 0.8
    model = wrap(FrozenEstimator(forest), precision=0.7).fit(X[500:], y[500:])
    is_answered = model.predict_set(X_new).any(axis=1)
    assert votes.max(axis=1)[is_answered].min() > votes.max(axis=1)[~is_answered].max()


def test_probabilities_of_zero_that_fill_every_set_warn():
    with pytest.warns(UserWarning, match="every set holds all classes.*finer scores"):
        assert wrap(DecisionTreeClassifier(random_state=0)).fit(X, y).predict_set(X_new).all()


@pytest.mark.parametrize("estimator", [GaussianNB(), Given()])
def test_a_class_that_a_fold_lacks(estimator):
    # One group holds all rows of the largest class, and is dealt out under its rarest class.
    groups = np.where(y == np.bincount(y).argmax(), -1, np.arange(3000))
    groups[np.argmax(y == np.bincount(y).argmin())] = -1
    model = wrap(estimator, coverage=0.5, cross_fit=True).fit(X, y, groups=groups)
    assert min(len(member.classes_) for member in model.estimator_.estimators_) < 6
    assert np.mean(model.predict(X_new) == y_new) > 0.5


def test_classes_that_the_calibration_rows_or_the_classifier_lack():
    model = wrap(FrozenEstimator(FITTED)).fit(X[y > 0], y[y > 0])
    assert model.predict_set(X_new).shape == (3000, 6)
    assert 0.87 < is_covered(model, X_new, y_new)[y_new > 0].mean() < 0.93
    with pytest.warns(UserWarning, match=r"classes \[0\] have too few rows.*in every set"):
        model.set_params(classwise=True, confidence=0.9).fit(X[y > 0], y[y > 0])
    assert model.predict_set(X_new).all(axis=0).tolist() == [True] + [False] * 5
    with pytest.raises(ValueError, match=r"y has labels that the training rows lack: \[6\]"):
        model.fit(X, y + 1)


def test_a_small_hard_class_gets_a_lower_threshold():
    rows = np.flatnonzero((y > 0) | (np.cumsum(y == 0) <= 8))
    hard = np.where((y == 0)[:, None], X - 3 * np.eye(6)[0], X)
    model = wrap(FrozenEstimator(FITTED), classwise=True)
    with pytest.warns(UserWarning, match="unless their scores call for a lower one"):
        model.fit(hard[rows], y[rows])
    assert model.thresholds_[0] < model.threshold_
    assert is_covered(model, hard, y)[y == 0].mean() > 0.8


def test_in_a_pipeline_a_search_and_a_report():
    labels = np.array(list("abcdef"))
    grid = {"predictionsetclassifier__estimator__var_smoothing": [1e3, 1e-9]}
    search = GridSearchCV(make_pipeline(StandardScaler(), wrap()), grid, cv=2).fit(X, labels[y])
    assert search.best_index_ == 1
    assert_array_equal(sktop.predict_topk(search, X_new)[:, 0], search.predict(X_new))
    report = sktop.operating_point_report(search, X_new, labels[y_new])
    assert str(report.target) == "coverage=0.9"
    assert report.coverage == sktop.predict_set(search, X_new)[np.arange(3000), y_new].mean()


@pytest.mark.parametrize("params", [{"classwise": True, "cross_fit": True}, {"precision": 0.8}])
def test_round_trips(params, tmp_path):
    model = wrap(**params).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    trusted = ["sktop.PredictionSetClassifier", "sktop.learners.wrapped.folds.FoldMedian"]
    for loaded in (
        joblib.load(tmp_path / "model"),
        skops.io.loads(skops.io.dumps(model), trusted=trusted),
    ):
        assert_array_equal(loaded.predict_set(X_new), model.predict_set(X_new))
        assert (loaded.get_params().keys(), loaded.target_) == (
            model.get_params().keys(),
            model.target_,
        )


def test_the_fitted_target_outlives_set_params_but_not_an_edit():
    model = wrap(classwise=True).fit(X, y).set_params(coverage=0.5)
    assert str(model.target_) == "coverage=0.9"
    model.thresholds_[0] = 0.5
    assert model.target_ is pickle.loads(pickle.dumps(model)).target_ is None
    assert wrap(average="macro").fit(X, y).target_ is None


@pytest.mark.slow
@pytest.mark.parametrize(("n_classes", "target"), [(6, {"precision": 0.8}), (2, {})])
def test_a_network_is_recalibrated_and_exported(n_classes, target, tmp_path):
    network = quick(TopKClassifier, module=MLP, lr=0.05)  # a small graph exports quickly
    network.fit(*multiclass(1000, n_classes, shift=1.5))
    rows, labels = multiclass(1000, n_classes, seed=1, shift=1.5)
    model = wrap(FrozenEstimator(network), **target).fit(rows, labels)
    assert_allclose(
        model.to_module()(torch.from_numpy(rows)), model.decision_function(rows), atol=1e-5
    )
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    label, sets = session.run(["label", "set"], {"X": rows})
    assert_array_equal(label, network.predict(rows))
    assert_array_equal(sets, model.predict_set(rows))
    assert len(set(sets.sum(axis=1))) == 2


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (wrap(LinearRegression()), y, "decision_function or predict_proba"),
        (wrap(coverage=0.9, precision=0.9), y, "not both"),
        (wrap(coverage=0.9999, confidence=0.95), y, "at least 29,956 held-out rows.*Add data"),
        (wrap(FrozenEstimator(FITTED)), None, "requires y"),
        (OperatingPointClassifier(GaussianNB()), y, "Use PredictionSetClassifier"),
    ],
)
def test_mistakes_name_the_remedy(model, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, labels)
