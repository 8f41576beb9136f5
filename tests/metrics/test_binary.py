from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from sktop.metrics import (
    fpr_at_tpr,
    mean_fpr,
    mean_tpr,
    precision_at_recall,
    recall_at_precision,
    recall_at_top,
    tpr_at_fpr,
)

METRICS = [
    tpr_at_fpr,
    fpr_at_tpr,
    precision_at_recall,
    partial(recall_at_precision, precision=0.6),
    partial(recall_at_top, top_fraction=0.3),
    mean_tpr,
    mean_fpr,
]
row = st.tuples(st.integers(0, 1), st.integers(0, 4), st.integers(0, 3))
tied_rows = st.lists(row, max_size=25).map(lambda rows: np.array([(0, 2, 1), (1, 2, 1), *rows]).T)


@given(tied_rows, st.integers(1, 10), st.booleans())
def test_against_enumeration(rows, tenths, weighted):
    y, scores, weights = rows
    w = weights if weighted else np.ones_like(y)
    given = {"sample_weight": weights if weighted else None}
    rate, P, N = Fraction(tenths, 10), int(w @ y), int(w @ (1 - y))
    points = [
        (int(w @ (y * (scores > t))), int(w @ ((1 - y) * (scores > t)))) for t in range(-1, 5)
    ]

    expected = max(tp for tp, fp in points if fp <= rate * N) / P
    assert tpr_at_fpr(y, scores, fpr=float(rate), **given) == pytest.approx(expected)
    tp, fp = [point for point in points if point[0] >= rate * P][-1]
    assert fpr_at_tpr(y, scores, tpr=float(rate), **given) == pytest.approx(fp / N)
    found = precision_at_recall(y, scores, recall=float(rate), **given)
    assert found == pytest.approx(tp / (tp + fp))
    expected = max(tp for tp, fp in points if tp >= rate * (tp + fp)) / P
    assert recall_at_precision(y, scores, precision=float(rate), **given) == pytest.approx(expected)
    for top, size in [({"k": tenths}, tenths), ({"top_fraction": float(rate)}, rate * (P + N))]:
        expected = max(tp for tp, fp in points if tp + fp <= size) / P
        assert recall_at_top(y, scores, **top, **given) == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_against_roc_curve(weighted, decimals):
    rng = np.random.default_rng(decimals)
    y = np.arange(1100) < 100
    scores = (rng.normal(size=1100) + y).round(decimals)
    weights = rng.exponential(size=1100) if weighted else None
    fpr, tpr, _ = roc_curve(y, scores, sample_weight=weights, drop_intermediate=False)
    for rate in (0, 0.001, 0.07, 0.29, 0.57, 0.95, 1):
        found = tpr_at_fpr(y, scores, fpr=rate, sample_weight=weights)
        assert found == pytest.approx(tpr[fpr <= rate].max())
        found = fpr_at_tpr(y, scores, tpr=rate, sample_weight=weights)
        assert found == pytest.approx(fpr[tpr >= rate].min())

    grid = np.linspace(0.1, 0.6, 5001)
    found = mean_tpr(y, scores, fpr_range=(0.1, 0.6), sample_weight=weights)
    assert found == pytest.approx(tpr[np.searchsorted(fpr, grid, "right") - 1].mean(), abs=3e-4)
    found = mean_fpr(y, scores, tpr_range=(0.1, 0.6), sample_weight=weights)
    assert found == pytest.approx(fpr[np.searchsorted(tpr, grid)].mean(), abs=3e-4)


def test_mean_over_all_rates_is_the_auc():
    y, scores = np.arange(50) % 2, np.random.default_rng(0).normal(size=50)
    assert mean_tpr(y, scores, fpr_range=(0, 1)) == pytest.approx(roc_auc_score(y, scores))
    assert mean_fpr(y, scores, tpr_range=(0, 1)) == pytest.approx(1 - roc_auc_score(y, scores))


def test_a_float32_rate_is_the_decimal_that_was_meant():
    y, scores = np.arange(101) == 100, np.append(np.arange(100.0), 98.5)
    assert tpr_at_fpr(y, scores, fpr=np.float32(0.01)) == 1
    assert tpr_at_fpr(y, scores, fpr=0.0099) == 0


def test_constant_scores_earn_nothing():
    y, scores = np.arange(10) % 2, np.ones(10)
    assert tpr_at_fpr(y, scores, fpr=0.999) == mean_tpr(y, scores, fpr_range=(0, 1)) == 0
    assert fpr_at_tpr(y, scores, tpr=0.001) == mean_fpr(y, scores) == 1
    assert recall_at_top(y, scores, k=9) == 0


@pytest.mark.parametrize("metric", METRICS)
def test_any_labels_and_untouched_input(metric):
    y = np.arange(200) % 3 == 0
    scores = np.random.default_rng(0).normal(size=200) + 2 * y
    scores.setflags(write=False)
    expected = metric(y, scores)
    assert 0 < expected < 1
    assert metric(2 * y - 1, list(scores)) == expected
    assert metric(1 - y, scores[:, None], pos_label=0) == expected
    assert metric(pd.Series(["a", "b", "c"] * 67)[:200], scores, pos_label="a") == expected
    assert metric(y, np.where(scores == scores.max(), np.inf, scores)) == expected


@pytest.mark.parametrize("metric", METRICS)
def test_bad_input(metric):
    for y, scores, params, message in [
        ([0, 1], [0, np.nan], {}, "NaN, first in row 1"),
        ([1, 1], [0, 1], {}, "one class"),
        ([1, 1], [0, 1], {"pos_label": 1}, "one class"),
        ([0, 1], [0, 1], {"sample_weight": [1, 0]}, "one class with any weight"),
        ([1, 2], [0, 1], {}, "pos_label"),
        ([0, 1, -1], [0, 1, 2], {}, "pos_label"),
        (["a", "b"], [0, 1], {"pos_label": "c"}, "'c' is not among"),
        ([0, 1], np.eye(2), {}, "positive class's column"),
        ([0, 1], ["a", "b"], {}, "not of predict"),
        ([0, 1], [0, 1, 2], {}, "2 labels but scores for 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            metric(y, scores, **params)


@pytest.mark.parametrize(
    ("metric", "params", "message"),
    [
        (tpr_at_fpr, {"fpr": -0.1}, "fpr must be"),
        (fpr_at_tpr, {"tpr": 95}, "tpr must be"),
        (precision_at_recall, {"recall": 0}, "recall must be"),
        (recall_at_top, {}, "exactly one"),
        (recall_at_top, {"k": 0.5}, "k must be an integer"),
        (mean_tpr, {"fpr_range": 0.1}, "pair"),
        (mean_fpr, {"tpr_range": (1, 0.9)}, "low < high"),
    ],
)
def test_bad_rates(metric, params, message):
    with pytest.raises(ValueError, match=message):
        metric([0, 1], [0, 1], **params)


@pytest.mark.parametrize("container", [list, pd.Series])
def test_a_misspelt_positive_label_is_refused(container):
    for labels in (["fraud", "ok", "Fraud "], ["Fraud ", "fraud", "ok"]):
        with pytest.raises(ValueError, match=r"'Fraud '.* one spelling"):
            tpr_at_fpr(container(labels), [1, 2, 3], pos_label="fraud")


@pytest.mark.parametrize("name", ["y_true", "y_score", "sample_weight"])
def test_masked_values_are_refused(name):
    given = {"y_true": [0, 1, 0], "y_score": [1, 2, 0], "sample_weight": [1, 1, 1]}
    assert tpr_at_fpr(**{**given, name: np.ma.array(given[name], mask=False)}) == 1
    with pytest.raises(ValueError, match=name):
        tpr_at_fpr(**{**given, name: np.ma.array(given[name], mask=[0, 0, 1])})
