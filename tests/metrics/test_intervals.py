import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, confusion_matrix, roc_auc_score

from sktop.metrics import (
    confidence_interval,
    fpr_at_tpr,
    macro_topk,
    mean_fpr,
    mean_tpr,
    precision_at_recall,
    recall_at_precision,
    recall_at_top,
    topk_accuracy,
    tpr_at_fpr,
)


@pytest.mark.parametrize("n_hits", [0, 12, 40])
def test_plain_proportions_get_the_exact_interval(n_hits):
    expected = (n_hits / 40, *binomtest(n_hits, 40).proportion_ci())
    hits, y = np.where(np.arange(40) < n_hits, 1, -1), np.arange(40) % 2
    for metric in (topk_accuracy, macro_topk):
        found = confidence_interval(metric, y, np.eye(2)[y] * hits[:, None], k=1)
        assert found == pytest.approx(expected, abs=0.01)
    # With many tied rows in the other class, the threshold is certain.
    y, scores = np.arange(1040) < 40, np.append(hits, np.zeros(1000))
    assert confidence_interval(tpr_at_fpr, y, scores, fpr=0.5) == pytest.approx(expected, abs=0.01)
    assert confidence_interval(fpr_at_tpr, ~y, scores, tpr=0.5) == pytest.approx(expected, abs=0.01)


def test_too_few_negatives_vouch_for_nothing():
    y = np.arange(200) < 100
    assert confidence_interval(tpr_at_fpr, y, 1.0 * y, fpr=0.01) == (1, 0, 1)


BINARY = [
    (tpr_at_fpr, {"fpr": 0.1}),
    (fpr_at_tpr, {"tpr": 0.8}),
    (precision_at_recall, {"recall": 0.7}),
    (recall_at_precision, {"precision": 0.7}),
    (recall_at_top, {"k": 600}),
    (mean_tpr, {"fpr_range": (0.05, 0.2)}),
    (mean_fpr, {"tpr_range": (0.7, 0.9)}),
]


@pytest.mark.parametrize(("metric", "params"), BINARY)
@pytest.mark.slow
def test_against_reweighting_the_metric_itself(metric, params):
    rng, groups = np.random.default_rng(0), np.arange(3000) // 3
    y = groups % 3 == 0
    scores = rng.normal(size=1000)[groups] + 0.5 * rng.normal(size=3000) + 2 * y
    for ids in (np.arange(3000), groups):
        draws = (rng.exponential(size=3000)[ids] for _ in range(400))
        values = [metric(y, scores, sample_weight=w / w.mean(), **params) for w in draws]
        low, high = np.quantile(values, [0.025, 0.975])
        given = {"groups": groups if ids is groups else None, "n_resamples": 400, **params}
        found = confidence_interval(metric, y, scores, **given)
        assert found[1:] == pytest.approx((low, high), abs=0.25 * (high - low))


@pytest.mark.parametrize("metric", [tpr_at_fpr, fpr_at_tpr])
def test_a_weighted_difference_against_reweighting(metric):
    rng, y = np.random.default_rng(0), np.arange(6000) < 3000
    noise, other, weights = *rng.normal(size=(2, 6000)), rng.uniform(0, 5, 6000)
    ours, theirs = noise + 2 * y, 0.8 * noise + 0.6 * other + 1.5 * y
    rate = {"fpr": 0.1} if metric is tpr_at_fpr else {"tpr": 0.9}
    values = [
        metric(y, ours, sample_weight=w, **rate) - metric(y, theirs, sample_weight=w, **rate)
        for w in weights * rng.exponential(size=(150, 6000))
    ]
    low, high = np.quantile(values, [0.025, 0.975])
    given = {"baseline": theirs, "sample_weight": weights, "n_resamples": 400, **rate}
    found = confidence_interval(metric, y, ours, **given)
    assert found[1:] == pytest.approx((low, high), abs=0.25 * (high - low))


def share_of_positives_flagged(y_true, y_pred, *, sample_weight=None, pos_label):
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    return np.average(y_pred[y_true == pos_label], weights=weights[y_true == pos_label])


@pytest.mark.parametrize(("n_hits", "copies"), [(0, 1), (12, 1), (40, 1), (12, 5)])
def test_any_metric_that_is_a_proportion_gets_the_exact_interval(n_hits, copies):
    rows = np.repeat(np.arange(100), copies)
    y, flagged = np.where(rows < 40, "bad", "ok"), 1.0 * ((rows < n_hits) | (rows == 99))
    given = {"pos_label": "bad", "groups": rows if copies > 1 else None}
    found = confidence_interval(share_of_positives_flagged, y, flagged, **given)
    assert found == pytest.approx((n_hits / 40, *binomtest(n_hits, 40).proportion_ci()), abs=0.02)


@pytest.mark.slow
def test_the_auc_against_delongs_standard_error():
    rng, y = np.random.default_rng(0), np.arange(600) < 200
    scores = rng.normal(1.0 * y)
    wins = scores[y, None] > scores[~y]
    error = np.sqrt(wins.mean(axis=1).var() / 200 + wins.mean(axis=0).var() / 400)
    expected = wins.mean() + error * np.array([0, -1.96, 1.96])
    found = confidence_interval(roc_auc_score, y, scores, n_resamples=100)
    assert found == pytest.approx(expected, abs=0.7 * error)


def test_any_metric_takes_a_baseline_weights_and_several_classes():
    y, row = np.arange(300) % 3, np.arange(300)
    ours, theirs = (np.where(row < n, y, (y + 1) % 3) for n in (220, 200))
    given = {"baseline": theirs, "sample_weight": 1.0 * (row >= 100), "n_resamples": 100}
    gain = confidence_interval(accuracy_score, y, ours, **given)
    assert gain == pytest.approx((0.1, *binomtest(20, 200).proportion_ci()), abs=0.02)


@pytest.mark.parametrize("n_hits", [12, 40])
def test_copies_of_a_row_count_once(n_hits):
    groups = np.arange(400) // 10
    y, hits = groups % 2, np.where(groups < n_hits, 1, -1)
    found = confidence_interval(topk_accuracy, y, np.eye(2)[y] * hits[:, None], k=1, groups=groups)
    assert found[1:] == pytest.approx(binomtest(n_hits, 40).proportion_ci(), abs=0.01)


def test_rates_that_allow_every_row_are_certain():
    y, scores = np.arange(40) % 2, np.arange(40)
    assert confidence_interval(tpr_at_fpr, y, scores, fpr=1) == (1, 1, 1)
    assert confidence_interval(fpr_at_tpr, y, scores, tpr=0) == (0, 0, 0)


def test_pairing_sees_a_small_steady_gain():
    y = np.arange(1000) % 4
    ours, theirs = (
        np.eye(4)[y] * np.where(np.arange(1000) < n, 1, -1)[:, None] for n in (520, 500)
    )
    assert confidence_interval(macro_topk, y, ours, k=1).low < 0.5
    gain = confidence_interval(macro_topk, y, ours, baseline=theirs, k=1)
    assert 0 < gain.low < gain.estimate == pytest.approx(0.02)


def test_macro_interval_reflects_the_rare_class():
    y = np.arange(1002) < 2
    assert confidence_interval(topk_accuracy, y, np.eye(2)[1 * y], k=1).low > 0.99
    assert confidence_interval(macro_topk, y, np.eye(2)[1 * y], k=1).low < 0.6


@pytest.mark.parametrize(
    ("metric", "params", "message"),
    [
        (len, {}, "metric must be"),
        (confusion_matrix, {}, "one number"),
        (roc_auc_score, {"groups": [0, 1]}, "one class come from 1 group"),
        (mean_tpr, {"groups": [0, 1]}, "positive rows come from 1 group"),
        (mean_tpr, {"groups": [0]}, "groups has shape"),
        (tpr_at_fpr, {"confidence_level": 95}, "confidence_level"),
        (tpr_at_fpr, {"n_resamples": 10}, "at least 40"),
        (tpr_at_fpr, {"baseline": [0, 1, 2]}, "scores for 3 rows"),
    ],
)
def test_bad_input(metric, params, message):
    with pytest.raises(ValueError, match=message):
        confidence_interval(metric, [0, 1], [0.0, 1.0], **params)


def test_endless_resampling_is_refused():
    with pytest.raises(ValueError, match="at most 1,000,000"):
        confidence_interval(tpr_at_fpr, [0, 1], [0.0, 1.0], n_resamples=10**9)
