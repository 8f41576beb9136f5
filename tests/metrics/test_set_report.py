"""The report of a model that gives prediction sets."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binomtest, ttest_1samp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sktop
from sktop.metrics import operating_point_report, set_coverage, set_size, topk_scorer
from sktop.thresholds import Target
from tests.support import multiclass, quick


class Echo(ClassifierMixin, BaseEstimator):
    """Its sets are its input."""

    classes_ = np.array(list("abc"))

    target_ = Target("precision", 0.98)

    def predict(self, X):
        return self.classes_[X.argmax(axis=1)]

    def predict_set(self, X):
        return X > 0


# Right, right among two, wrong, not answered, and a class that the model never saw.
sets = np.tile([[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0], [1, 0, 0]], (20, 1))
y = np.tile(list("abaaz"), 20)


def test_rates_and_intervals():
    report = operating_point_report(
        make_pipeline(FunctionTransformer(np.negative), Echo()), -sets, y
    )
    for rate, counts in {
        "coverage": (40, 100),
        "answered": (80, 100),
        "accuracy": (40, 80),
    }.items():
        assert getattr(report, rate) == counts[0] / counts[1]
        assert report.interval(rate) == pytest.approx(binomtest(*counts).proportion_ci())
    assert report.set_size == 1
    expected = ttest_1samp(sets.sum(axis=1), 0).confidence_interval()
    assert report.interval("set_size") == pytest.approx(expected)
    assert report.target_is_broken
    assert "40 of 80 answers" in str(report)
    assert "precision=0.98" in report._repr_html_()
    assert len(report.to_metrics()) == 12
    model = Echo()
    model.target_ = Target("coverage", 0.45)
    assert operating_point_report(model, sets, y).target_is_broken is False


def test_weights_groups_and_segments():
    weights, plain = np.arange(100) % 3, operating_point_report(Echo(), sets, y)
    report = operating_point_report(Echo(), sets, y, sample_weight=weights, segment=y)
    given = {"labels": Echo.classes_, "sample_weight": weights}
    assert report.coverage == pytest.approx(set_coverage(y, sets, **given))
    assert report.set_size == pytest.approx(set_size(y, sets, **given))
    assert report.to_frame().loc[["b", "z"], "accuracy"].tolist() == [1, 0]
    copies = np.repeat(np.arange(100), 9)
    grouped = operating_point_report(Echo(), sets[copies], y[copies], groups=copies)
    for rate in ("coverage", "answered", "accuracy", "set_size"):
        assert grouped.interval(rate) == pytest.approx(plain.interval(rate), abs=0.01)


def test_missing_labels():
    is_known = (np.arange(100) < 50) & sets.any(axis=1)
    report = operating_point_report(Echo(), sets, np.where(is_known, y, None))
    assert (report.coverage, report.accuracy, report.answered) == (0.4, 0.5, 0.8)
    assert np.ptp(report.interval("coverage")) > np.ptp(binomtest(40, 100).proportion_ci())
    report = operating_point_report(Echo(), sets)
    assert set(report.to_metrics()) >= {"answered", "set_size"}
    assert np.isnan([report.coverage, report.accuracy]).all()
    with pytest.raises(ValueError, match="Every label in y is missing"):
        operating_point_report(Echo(), sets, [None] * 100)


def test_coverage_of_each_class():
    found = set_coverage(y, sets, labels=Echo.classes_, average=None)
    assert_array_equal(found, [1 / 3, 1, np.nan])
    assert make_scorer(set_coverage)(Echo(), sets, y) == 0.4


@pytest.mark.slow
def test_a_top_k_classifier():
    X, labels = multiclass()
    model = quick(sktop.TopKClassifier, coverage=0.9).fit(X, labels)
    report = operating_point_report(model.set_params(coverage=0.5), X, labels)
    assert report.coverage == set_coverage(labels, model.predict_set(X))
    assert (report.answered, report.target.rate) == (1, 0.9)
    with pytest.raises(ValueError, match=r"topk_accuracy .* pos_label.* coverage"):
        operating_point_report(quick(sktop.TopKClassifier).fit(X, labels), X, labels)


@pytest.mark.parametrize("target", [{}, {"precision": 0.9}])
def test_any_classifier_with_sets_behind_a_pipeline(target):
    rng = np.random.default_rng(0)
    labels = rng.choice(list("abcd"), 2000)
    X = 50 + rng.normal(size=(2000, 4)) + 2 * (labels[:, None] == list("abcd"))
    wrapper = sktop.PredictionSetClassifier(LogisticRegression(), random_state=0, **target)
    model = make_pipeline(StandardScaler(), wrapper).fit(X, labels)
    found, predicted = sktop.predict_set(model, X), model.predict(X)
    assert_array_equal(found, wrapper.predict_set(model[0].transform(X)))
    assert_array_equal(sktop.predict_topk(model, X), predicted[:, None])
    assert topk_scorer(1)(model, X, labels) == np.mean(predicted == labels)
    report = operating_point_report(model, X, labels)
    assert (
        report.coverage
        == set_coverage(labels, found)
        == make_scorer(set_coverage)(model, X, labels)
    )
    assert report.target == Target("precision" if target else "coverage", 0.9)
    wrapper.threshold_ /= 2
    assert operating_point_report(model, X, labels).target is None
