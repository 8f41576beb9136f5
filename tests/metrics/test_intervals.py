import numpy as np
import pytest
from scipy.stats import binomtest, norm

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


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("metric", [tpr_at_fpr, fpr_at_tpr])
def test_coverage_and_width(metric, paired, weighted):
    rng, y = np.random.default_rng(0), np.arange(600) < 300
    truth = norm.cdf(np.array([2, 1.5]) - norm.ppf(0.9))
    truth = truth if metric is tpr_at_fpr else 1 - truth
    truth = truth[0] - paired * truth[1]
    results = []
    for seed in range(40):
        noise, other = rng.normal(size=(2, 600))
        results.append(
            confidence_interval(
                metric,
                y,
                noise + 2 * y,
                baseline=0.8 * noise + 0.6 * other + 1.5 * y if paired else None,
                sample_weight=rng.uniform(0, 5, 600) if weighted else None,
                n_resamples=200,
                random_state=seed,
                **({"fpr": 0.1} if metric is tpr_at_fpr else {"tpr": 0.9}),
            )
        )
    estimate, low, high = np.array(results).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.mean(high - low) < 1.6 * (2 * 1.96 * estimate.std())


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
