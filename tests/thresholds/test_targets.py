"""Precision, segments, cross-fitting, probabilities, prediction sets and choose_threshold."""

import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from sktop import (
    DeepTopPushClassifier,
    OperatingPointClassifier,
    RankRegClassifier,
    choose_threshold,
    operating_point_report,
)
from sktop.metrics import recall_at_precision
from tests.support import MLP, binary, multiclass, quick

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def wrapper(**params):
    return OperatingPointClassifier(LogisticRegression(), random_state=0, **params)


THRESHOLDED = [partial(quick, n_members=1), partial(quick, RankRegClassifier, n_members=1), wrapper]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 1, 1, 1])), max_size=60),
    st.sampled_from([2, 3]),
)
def test_precision_rule_against_enumeration(rows, quarters):
    scores, y = np.array([(3, True), (3, False), *rows]).T
    floor = min(0.9 * quarters / 4, (y.mean() + quarters / 4) / 2)
    passing = [
        m
        for cut in range(10)
        if (m := np.sum(scores >= cut))
        and np.sum(y[scores >= cut]) >= 10
        and 4 * (np.sum((scores >= cut) & (y == 0)) + 1) <= (4 - quarters) * (m + 1)
        and binom.sf(np.sum(y[scores >= cut]) - 1, m, floor) <= 0.005
    ]
    with warnings.catch_warnings(record=True, action="always") as seen:
        report = choose_threshold(y, scores, precision=quarters / 4)
    assert (report.n_alerts, len(seen)) == (max(passing, default=0), not passing)


def test_confident_precision_stops_at_the_first_failed_test():
    y = np.arange(400) < 100
    report = choose_threshold(y, -np.arange(400), precision=0.8, confidence=0.95)
    false = report.n_alerts - 100
    assert binom.cdf(false, 100 + false, 0.2) <= 0.05 / 3 < binom.cdf(false + 1, 101 + false, 0.2)


@pytest.mark.parametrize("make", THRESHOLDED)
def test_precision_holds_on_new_rows(make):
    model = make(precision=0.8).fit(*binary(3000))
    X, y = binary(20_000, seed=1)
    report = operating_point_report(model, X, y)
    assert report.precision == pytest.approx(0.8, abs=0.06)
    assert report.tpr > 0.6
    assert model.score(X, y) == recall_at_precision(y, model.score_samples(X), precision=0.8)


def test_a_precision_out_of_reach_flags_nothing():
    X, y = binary(3000, shift=0.3)
    with pytest.warns(UserWarning, match=r"nothing is flagged.*best precision seen is 0\.\d"):
        model = wrapper(precision=0.95).fit(X, y)
    assert not model.predict(10 * X).any()
    assert len(np.unique(model.decision_function(X))) > 2900
    with pytest.raises(ValueError, match="best precision seen"):
        wrapper(precision=0.95, confidence=0.9).fit(X, y)
    with pytest.raises(ValueError, match="both classes"):
        choose_threshold([0, 0, 0], [1, 2, 3], precision=0.5)


def test_a_few_lucky_rows_carry_no_precision():
    rng = np.random.default_rng(0)
    for _ in range(20):
        y = rng.random(3000) < 0.02
        with pytest.warns(UserWarning, match="nothing is flagged"):
            assert choose_threshold(y, rng.normal(size=3000) + y, precision=0.5).n_alerts == 0


def test_a_lucky_run_near_the_prevalence_carries_no_precision():
    y = np.arange(600) % 4 == 0
    y[:30] = np.arange(30) % 2 == 0
    with pytest.warns(UserWarning, match="nothing is flagged.*too few to show"):
        assert choose_threshold(y, -np.arange(600), precision=0.4).n_alerts == 0


def test_a_dozen_true_alerts_far_above_the_prevalence_carry_one():
    y = np.isin(np.arange(150), [*range(12), *range(60, 150, 5)])
    assert choose_threshold(y, -np.arange(150), precision=0.8).tpr == 12 / 30


def test_true_alerts_that_are_too_few_are_named():
    y = (np.arange(400) < 37) & (np.arange(400) != 5)
    with pytest.raises(
        ValueError, match=r"0.973, among 37.*too few.*Add data, or lower confidence"
    ):
        choose_threshold(y, -np.arange(400), precision=0.8, confidence=0.95)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("target", [{"tpr": 0.95}, {"fpr": 0.05}, {"precision": 0.9}])
def test_a_threshold_works_in_the_scores_dtype(dtype, target):
    y = np.repeat([0, 1], 100)
    for values in (
        y,
        2 + y / 64,
        -3 * (1 - y) - 1,
        1e-6 * (np.arange(200) - 150),
    ):
        scores = torch.tensor(values).to(dtype)
        for form in [scores] if dtype == torch.bfloat16 else [scores, scores.numpy()]:
            report = choose_threshold(y, form, **target)
            assert (form > report.threshold).sum() == report.n_alerts >= 96


def test_labels_of_the_negative_class_alone():
    report = choose_threshold(["ok"] * 199, np.arange(199), fpr=0.05, pos_label="fraud")
    assert (report.n_alerts, report.n_negatives, report.pos_label) == (9, 199, "fraud")


def test_block_review_and_pass_by_two_thresholds():
    y, scores = np.repeat(["ok", "fraud"], [99, 19]), np.append(np.arange(99), np.arange(90, 109))
    block = choose_threshold(y, scores, fpr=0.02, pos_label="fraud")
    review = choose_threshold(y, scores, tpr=0.9, pos_label="minority")
    assert (block.threshold, review.threshold) == pytest.approx((97, 91), abs=0.01)
    assert (block.fpr, review.tpr, review.pos_label) == (1 / 99, 18 / 19, "fraud")
    with pytest.raises(ValueError, match="Name it with pos_label"):
        choose_threshold(y, scores, fpr=0.02)
    with pytest.raises(ValueError, match="one score for each row"):
        choose_threshold(y, np.column_stack([scores, scores]), fpr=0.02, pos_label="fraud")


def test_a_top_fraction_needs_no_labels():
    assert choose_threshold(None, np.arange(99), top_fraction=0.1).n_alerts == 9
    X, y = binary(999)
    frozen = FrozenEstimator(LogisticRegression().fit(*binary(seed=1)))
    model = OperatingPointClassifier(frozen, top_fraction=0.1).fit(X)
    assert model.predict(X).sum() == 99
    assert (model.operating_point_.alert_rate, model.operating_point_.n_negatives) == (99 / 999, 0)
    assert model.threshold_ == model.fit(X, y).threshold_
    with pytest.raises(ValueError, match="Only top_fraction needs no labels"):
        OperatingPointClassifier(frozen, fpr=0.1).fit(X)


def shops(n=6000, seed=0):
    """Return rows whose scores run higher in one country, whatever their label."""
    X, y = binary(n, seed=seed)
    country = np.random.default_rng(seed + 9).choice(["Éire", "Peru"], n, p=[0.3, 0.7])
    return pd.DataFrame({"x": X[:, 0] + (country == "Éire"), "country": country}), y


def by_x_alone(**params):
    columns = make_column_transformer(("passthrough", ["x"]))
    inner = make_pipeline(columns, LogisticRegression())
    return OperatingPointClassifier(inner, segment="country", random_state=0, **params)


@pytest.mark.parametrize(
    ("model", "rate", "value", "grouped"),
    [
        (by_x_alone(fpr=0.1), "fpr", 0.1, True),
        (by_x_alone(tpr=0.8, cross_fit=True), "tpr", 0.8, True),
        (by_x_alone(precision=0.7, cross_fit=True), "precision", 0.7, False),
        (quick(fpr=0.1, segment=1, max_epochs=1), "fpr", 0.1, False),
    ],
)
def test_each_segment_gets_its_threshold(model, rate, value, grouped):
    model.fit(*shops(), groups=np.arange(6000) // 2 if grouped else None)
    X, y = shops(20_000, seed=1)
    report = operating_point_report(pickle.loads(pickle.dumps(model)), X, y)
    assert set(model.thresholds_) == set(model.operating_point_.segments) == {"Éire", "Peru"}
    for country, own in report.segments.items():
        assert getattr(own, rate) == pytest.approx(value, abs=0.055)
        assert own.threshold == model.thresholds_[country]
    above = model.score_samples(X) > X["country"].map(model.thresholds_)
    assert np.array_equal(model.predict(X), above)


class FirstColumn(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, 0]


def segment_thresholds(seed, sizes, shifts, signal=(2, 2), groups=None, **params):
    """Return the thresholds of two segments, whose negatives score as N(shift, 1)."""
    rng, segment = np.random.default_rng(seed), np.repeat([0, 1], sizes)
    y = rng.random(len(segment)) < 0.2
    scores = rng.normal(size=len(y)) + np.take(shifts, segment) + np.take(signal, segment) * y
    model = OperatingPointClassifier(FirstColumn(), segment=1, random_state=seed, **params)
    model.fit(np.column_stack([scores, segment]), y, groups=groups)
    return [model.thresholds_.get(value, model.threshold_) for value in (0, 1)]


def test_each_segment_holds_out_the_rows_that_its_own_threshold_needs():
    segment, y = np.repeat([0, 1], [4000, 200]), np.arange(4200) % 4 == 0
    X = np.column_stack([np.random.default_rng(0).normal(size=4200), segment])
    report = OperatingPointClassifier(FirstColumn(), fpr=0.02, segment=1).fit(X, y).operating_point_
    # 15% of 3,000 negatives allow eight errors, and the 150 must give 49 to allow none.
    assert [(x.n_negatives, x.n_alerts) for x in report.segments.values()] == [(449, 8), (49, 0)]


def test_a_small_segment_gets_a_stricter_threshold_only_if_its_scores_are_higher():
    with pytest.warns(UserWarning, match="too few rows"):
        higher, lower = (segment_thresholds(0, (2000, 150), (0, x), fpr=0.01) for x in (3, -3))
    assert higher[0] < 4.5 < higher[1] < 7
    assert lower[1] == pytest.approx(2.3, abs=0.5)


def test_a_segment_of_noise_gets_no_alerts_under_a_precision():
    with pytest.warns(UserWarning, match="In the segment 1.*nothing is flagged.*rank too poorly"):
        good, noise = segment_thresholds(
            0, (8000, 8000), (0, 2), (3, 0), precision=0.8, confidence=0.95
        )
    assert 1 < good < 2.5
    assert noise > 100
    with pytest.warns(UserWarning, match=r"segments \[1.0\] have too few rows"):
        assert segment_thresholds(0, (20_000, 60), (0, 3), (3, 0), precision=0.8)[1] > 100


def test_small_unseen_and_respelt_segments():
    X, y = shops()
    X.loc[:5, "country"] = "Fiji"
    with pytest.warns(UserWarning, match=r"\['Fiji'\] have too few rows.*share threshold_"):
        model = by_x_alone(fpr=0.1).fit(X, y)
    names = ["Fiji", "Mars", None, " eire", "PERU"]
    rows = pd.DataFrame({"country": names, "x": [0.0] * 5})
    expected = [model.threshold_] * 3 + [model.thresholds_[x] for x in ("Éire", "Peru")]
    assert model.score_samples(rows) - model.decision_function(rows) == pytest.approx(expected)
    model.thresholds_["Fiji"] = -99.0
    assert pickle.loads(pickle.dumps(model)).predict(rows).tolist() == [1, 0, 0, 0, 0]


def test_a_renamed_segment_warns_and_a_rare_one_is_not_saved():
    X, y = shops()
    X.loc[:1, "country"] = "ann@example.org"
    saved = pickle.dumps(by_x_alone(fpr=0.1).fit(X, y))
    assert b"example.org" not in saved
    with pytest.warns(UserWarning, match="'country' no longer looks as it did in fit"):
        pickle.loads(saved).predict(X.replace("Éire", "Ireland"))


def test_segments_are_read_from_polars():
    model = quick(fpr=0.1, segment="country", max_epochs=1).fit(*shops(2000))
    rows = pl.DataFrame({"x": [0.0] * 4, "country": ["Mars", None, " eire", "PERU"]})
    expected = [model.threshold_] * 2 + [model.thresholds_[x] for x in ("Éire", "Peru")]
    assert len(set(expected)) == 3
    assert model.score_samples(rows) - model.decision_function(rows) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("segment", "message"),
    [("land", "not among X's columns"), (2, "no position"), (["x"], "join them into one")],
)
def test_bad_segments(segment, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick(segment=segment).fit(*shops(200))


def test_the_wrappers_cross_fit_against_cross_val_predict():
    X, y = binary()
    cv = StratifiedKFold(4)
    model = wrapper(tpr=0.9, cross_fit=True, cv=cv).fit(X, y)
    scores = cross_val_predict(LogisticRegression(), X, y, cv=cv, method="decision_function")
    # Weibull's quantile lies at the position 0.1 (n + 1).
    quantile = np.quantile(scores[y == 1], 0.1, method="weibull")
    assert model.threshold_ == pytest.approx(quantile, abs=1e-4)
    members = [LogisticRegression().fit(X[rows], y[rows]) for rows, _ in cv.split(X, y)]
    median = np.median([member.decision_function(X) for member in members], axis=0)
    assert pickle.loads(pickle.dumps(model)).score_samples(X) == pytest.approx(median)
    flipped = wrapper(fpr=0.1, pos_label=0, cross_fit=True, cv=cv).fit(X, y)
    assert flipped.score_samples(X) == pytest.approx(-median)
    with pytest.raises(ValueError, match="test rows of two splits"):
        wrapper(cross_fit=True, cv=ShuffleSplit(5, random_state=0)).fit(X, y)


def test_cross_fitted_trees_keep_the_rate():
    model = OperatingPointClassifier(DecisionTreeClassifier(), fpr=0.05, cross_fit=True)
    X, y = binary(1000, shift=4)
    assert 0.005 < operating_point_report(model.fit(X, y), *binary(20_000, 4, 1, 4)).fpr < 0.05


@pytest.mark.parametrize(
    ("params", "n_rows", "source"),
    [
        ({"n_members": 2}, 400, "held_out"),
        ({"n_members": 2, "tpr": 0.95}, 284, "out_of_fold"),
        ({}, 400, "out_of_fold"),
        ({}, 2000, "held_out"),
        ({"cross_fit": False}, 400, "held_out"),
        ({"validation_fraction": 0.3}, 400, "held_out"),
        ({"confidence": 0.8}, 400, "held_out"),
        ({"module": MLP}, 400, "held_out"),
        ({"module": MLP, "cross_fit": True}, 400, "out_of_fold"),
    ],
)
def test_when_a_network_cross_fits(params, n_rows, source):
    X, y = binary(n_rows)
    report = (
        quick(RankRegClassifier, **{"n_members": 4, "max_epochs": 1, **params})
        .fit(X, y)
        .operating_point_
    )
    assert report.source == source
    assert (report.n_positives == y.sum()) == (source == "out_of_fold")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"confidence": 0.8}, "cannot have a confidence"),
        ({"n_members": 1}, "Raise n_members"),
        ({"n_members": 150}, "too few rows"),
        ({"validation_fraction": 0.3}, "Drop validation_fraction"),
        ({"cross_fit": "yes"}, "True, False or 'auto'"),
    ],
)
def test_what_cross_fit_does_not_combine_with(params, message):
    with pytest.raises(ValueError, match=message):
        quick(**{"cross_fit": True, **params}).fit(*binary())


@pytest.mark.slow
def test_out_of_fold_scores_know_nothing_of_their_labels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 10))).add_prefix("x")
    X["id"] = [f"shop{i}" for i in rng.integers(300, size=900)]
    model = DeepTopPushClassifier(fpr=0.3, cross_fit=True, n_members=4, random_state=0)
    assert model.fit(X, rng.random(900) < 0.5).operating_point_.tpr < 0.42


def test_cross_fitting_does_not_let_a_tie_through():
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.2
    X = (rng.random(6000) < np.where(y, 0.9, 0.07))[:, None] * 1.0
    with pytest.warns(UserWarning, match="tie at the score"):
        assert not wrapper(fpr=0.05, cross_fit=True).fit(X, y).predict(X).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pos_label", "params"), [(0, {}), (1, {"confidence": 0.9}), (1, {"early_stopping": False})]
)
def test_probabilities_are_the_true_ones(pos_label, params):
    model = quick(RankRegClassifier, probability=True, pos_label=pos_label, **params)
    model = pickle.loads(pickle.dumps(model.fit(*binary(4000))))
    X, _ = binary(5000, seed=1)
    found, true = model.predict_proba(X), expit(2 * X[:, 0] - 2 + np.log(3 / 7))
    assert found.sum(axis=1) == pytest.approx(1)
    assert found[:, 1].mean() == pytest.approx(true.mean(), abs=0.025)
    assert np.abs(found[:, 1] - true).mean() < 0.07


def test_probabilities_of_several_classes_and_only_on_request():
    X, y = multiclass(1500, 3, shift=2)
    model = quick(RankRegClassifier, pos_label=1, probability=True).fit(X, y)
    assert model.predict_proba(X).mean(axis=0) == pytest.approx(np.bincount(y) / 1500, abs=0.03)
    assert not hasattr(quick(), "predict_proba")
    with pytest.raises(ValueError, match="Fit it again"):
        quick().fit(*binary()).set_params(probability=True).predict_proba(binary()[0])
