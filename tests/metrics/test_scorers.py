import pickle

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sktop import OperatingPointClassifier, metrics, predict_topk
from sktop.metrics import tpr_at_fpr, tpr_at_fpr_scorer

rng = np.random.default_rng(0)
y = (rng.random(400) < 0.3).astype(int)
X = rng.normal(size=(400, 1)) + 2 * y[:, None]
words = np.where(y == 1, "fraud", "ok")
weights = rng.exponential(size=400)
y4 = rng.choice(list("abcd"), 400)
X4 = rng.normal(size=(400, 4)) + 1.5 * (y4[:, None] == list("abcd"))


class Density(LogisticRegression):
    threshold_ = 0.0

    def score_samples(self, X):
        return -(X[:, 0] ** 2)


class Echo(ClassifierMixin, BaseEstimator):
    classes_ = np.array(list("abcde"))
    k = 2

    def decision_function(self, X):
        return X


class Critical(ClassifierMixin, BaseEstimator):
    """Flags class "b" by a threshold, as a multi-class RankRegClassifier does."""

    classes_, pos_label_, threshold_ = np.array(list("abcd")), "b", 0.5

    def score_samples(self, X):
        return X[:, 1]

    def decision_function(self, X):
        decision = X.copy()
        decision[:, 1] += X[:, [0, 2, 3]].max(axis=1) - self.threshold_
        return decision


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("tpr_at_fpr", {"fpr": 0.1}),
        ("neg_fpr_at_tpr", {"tpr": 0.8}),
        ("precision_at_recall", {"recall": 0.8}),
        ("recall_at_precision", {"precision": 0.8}),
        ("recall_at_top", {"k": 50}),
        ("recall_at_top", {"top_fraction": 0.2}),
        ("mean_tpr", {"fpr_range": (0, 0.2)}),
        ("neg_mean_fpr", {"tpr_range": (0.8, 1)}),
        ("neg_error_at_tpr", {"tpr": 0.8}),
    ],
)
def test_scorers_find_the_positive_class_of_any_classifier(name, params):
    metric = getattr(metrics, name.removeprefix("neg_"))
    sign = -1 if name.startswith("neg_") else 1
    scorer = getattr(metrics, f"{name}_scorer")(**params, pos_label="fraud")
    scorer = pickle.loads(pickle.dumps(scorer))
    assert scorer.__name__ == name
    expected = sign * metric(y, X[:, 0], sample_weight=weights, **params)
    for model in (RidgeClassifier(), GaussianNB(), Density()):
        found = scorer(model.fit(X, words), X, words, sample_weight=weights)
        assert found == pytest.approx(expected)


def test_pos_label_is_found_through_wrappers():
    scorer, expected = tpr_at_fpr_scorer(0.1), tpr_at_fpr(y, X[:, 0], fpr=0.1)
    inner = OperatingPointClassifier(RidgeClassifier(), fpr=0.1)
    pipeline = make_pipeline(StandardScaler(), inner)
    for model in [
        pipeline,
        GridSearchCV(pipeline, {}, cv=2),
        FrozenEstimator(pipeline),
        CalibratedClassifierCV(pipeline, cv=2),
    ]:
        assert scorer(model.fit(X, words), X, words) == expected
    assert tpr_at_fpr_scorer(0.1, "ok")(pipeline, X, words) == tpr_at_fpr(1 - y, -X[:, 0], fpr=0.1)
    # One-vs-rest recodes the labels, so its members' positive class is not the user's.
    assert scorer(OneVsRestClassifier(inner).fit(X, words), X, words) == expected
    with pytest.raises(ValueError, match="Name it with pos_label"):
        scorer(RidgeClassifier().fit(X4, y4), X4, y4)
    with pytest.raises(NotFittedError):
        scorer(RidgeClassifier(), X, y)


def test_several_metrics_side_by_side():
    scoring = {
        "auc": "roc_auc",
        "ours": tpr_at_fpr_scorer(0.1, pos_label="fraud"),
        "top": metrics.macro_topk_scorer(1),
        "balanced": "balanced_accuracy",
    }
    result = cross_validate(RidgeClassifier(), X, words, scoring=scoring, cv=2)
    made = make_scorer(tpr_at_fpr, response_method="decision_function", fpr=0.1, pos_label="fraud")
    expected = cross_validate(RidgeClassifier(), X, words, scoring=made, cv=2)["test_score"]
    assert expected.min() > 0.5
    assert_array_equal(result["test_ours"], expected)
    assert_allclose(result["test_top"], result["test_balanced"])


@pytest.mark.parametrize("routing", [False, True])
def test_weighted_search(routing):
    train, test = np.arange(200), np.arange(200, 400)
    with config_context(enable_metadata_routing=routing):
        model, scoring = RidgeClassifier(), {"a": tpr_at_fpr_scorer(0.1), "b": tpr_at_fpr_scorer()}
        search = GridSearchCV(model, {}, scoring=scoring, refit="a", cv=[(train, test)])
        if routing:
            model.set_fit_request(sample_weight=True)
            with pytest.raises(UnsetMetadataPassedError):
                search.fit(X, y, sample_weight=weights)
            for scorer in scoring.values():
                scorer.set_score_request(sample_weight=True)
        else:
            with pytest.raises(RuntimeError, match="enable_metadata_routing"):
                scoring["a"].set_score_request(sample_weight=True)
        search.fit(X, y, sample_weight=weights)
    # Without routing, scikit-learn 1.6 passes no weights to any scorer.
    passed = weights[test] if routing or not sklearn.__version__.startswith("1.6.") else None
    assert search.best_score_ == tpr_at_fpr(y[test], X[test, 0], fpr=0.1, sample_weight=passed)


def test_topk_scorers_on_a_fold_that_lacks_a_class():
    model, fold = LogisticRegression().fit(X4, y4), y4 != "a"
    hits = model.predict(X4[fold]) == y4[fold]
    assert metrics.topk_scorer(1)(model, X4[fold], y4[fold]) == hits.mean()
    expected = np.mean([hits[y4[fold] == label].mean() for label in "bcd"])
    assert metrics.macro_topk_scorer(1)(model, X4[fold], y4[fold]) == pytest.approx(expected)


def test_critical_class_against_the_rest():
    assert tpr_at_fpr_scorer(0.1)(Critical(), X4, y4) == tpr_at_fpr(y4 == "b", X4[:, 1], fpr=0.1)
    for model, method in [
        (Critical(), "decision_function"),
        (LogisticRegression().fit(X4, y4), "predict_proba"),
        (RidgeClassifier().fit(X4, y4), "decision_function"),
    ]:
        expected = metrics.error_at_tpr(y4, getattr(model, method)(X4), tpr=0.8, pos_label="b")
        assert metrics.neg_error_at_tpr_scorer(0.8, "b")(model, X4, y4) == -expected


def test_pairwise_decision_values_are_refused():
    three = y4 != "a"
    model = SVC(decision_function_shape="ovo").fit(X4[three], y4[three])
    with pytest.raises(TypeError, match="no score for each class"):
        predict_topk(model, X4)


def test_misspelt_labels_do_not_pass_for_negatives():
    with pytest.raises(ValueError, match="'Fraud'"):
        tpr_at_fpr_scorer(0.1, "fraud")(GaussianNB().fit(X, words), X, ["Fraud", *words[1:]])


def test_bad_rate_fails_at_once():
    with pytest.raises(ValueError, match="fpr must be"):
        tpr_at_fpr_scorer(fpr=5)


@given(arrays(float, (6, 5), elements=st.sampled_from([-np.inf, 0, 1, 2])), st.integers(1, 6))
def test_predict_topk_orders_tied_scores(scores, k):
    expected = [sorted("abcde", key=lambda c: -row["abcde".index(c)])[:k] for row in scores]
    assert predict_topk(Echo(), scores, k).tolist() == expected
    assert predict_topk(Echo(), scores).shape == (6, 2)


def test_predict_topk_runs_the_whole_pipeline():
    for data, labels in [(X, words), (X4, y4)]:
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(data + 50, labels)
        assert_array_equal(predict_topk(model, data + 50, k=2)[:, 0], model.predict(data + 50))
