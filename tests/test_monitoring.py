"""track_threshold and monitor_rate."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from sktop import OperatingPointClassifier, monitor_rate, track_threshold


def drifting(n, drift=1.0, seed=0):
    """Return labels, of which a fifth are 1, and scores that rise by `drift` over the rows."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.2).astype(float)
    return y, rng.normal(2 * y + np.linspace(0, drift, n))


def replay(y, scores, hide, batch=500, **target):
    """Return the decisions of a job that tracks the threshold after each batch but the first."""
    decisions = np.full(len(y), np.nan)
    for now in range(batch, len(y), batch):
        known = np.where(hide(decisions[:now]), np.nan, y[:now])
        threshold = track_threshold(known, scores[:now], decisions[:now], **target)
        decisions[now : now + batch] = scores[now : now + batch] > threshold
    return decisions


def is_recent(decisions):
    return ~np.isnan(decisions) & (np.arange(len(decisions))[::-1] < 2000)


HIDDEN_LABELS = {
    "none": lambda decisions: np.zeros(len(decisions), bool),
    "late": is_recent,
    "alerts first": lambda decisions: is_recent(decisions) & (decisions == 0),
    "alerts only": lambda decisions: decisions == 0,
    "audit": lambda decisions: (decisions == 0) & (np.arange(len(decisions)) % 4 > 0),
}


@pytest.mark.parametrize(
    ("hidden", "drift"),
    [
        ("none", 1),
        ("late", -1),
        ("late", 1),
        ("alerts first", 1),
        ("alerts only", -1),
        ("audit", 1),
    ],
)
def test_a_tracked_fpr_stays_on_target_under_drift(hidden, drift):
    y, scores = drifting(15_000, drift)
    decisions = replay(y, scores, HIDDEN_LABELS[hidden], fpr=0.02)
    # While no recent row has a label, shifted scores look like a change in the share of positives.
    tolerance = 0.3 if hidden == "late" else 0.15
    assert np.nanmean(decisions[y == 0]) == pytest.approx(0.02, rel=tolerance)
    assert np.mean(scores[y == 0] > norm.isf(0.02)) != pytest.approx(0.02, rel=0.5)


@pytest.mark.parametrize("hidden", ["none", "late", "audit"])
def test_a_tracked_tpr_stays_on_target_under_drift(hidden):
    y, scores = drifting(15_000, -1)
    decisions = replay(y, scores, HIDDEN_LABELS[hidden], tpr=0.9)
    assert np.nanmean(decisions[y == 1]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("hidden", ["none", "late", "alerts only"])
def test_a_tracked_precision_stays_on_target_while_the_prevalence_falls(hidden):
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.random(15_000) < np.geomspace(0.25, 0.06, 15_000))
    scores = rng.normal(2 * y)
    decisions = replay(y, scores, HIDDEN_LABELS[hidden], precision=0.7)
    assert y[decisions == 1].mean() == pytest.approx(0.7, abs=0.03)
    assert y[scores > track_threshold(y[:500], scores[:500], None, precision=0.7)].mean() < 0.6


def test_a_precision_takes_the_lowest_threshold_that_parts_no_ties():
    scores, y = np.repeat([3, 2, 1], 20), np.repeat([1, 1, 0, 0], [20, 10, 10, 20])
    for precision, n_alerts in [(0.74, 40), (0.76, 20)]:
        threshold = track_threshold(y, scores, None, precision=precision, half_life=1e9)
        assert np.count_nonzero(scores > threshold) == n_alerts


def test_a_top_fraction_needs_no_labels():
    y, scores = drifting(10_000)
    decisions = replay(y, scores, lambda decisions: True, top_fraction=0.05)
    assert np.nanmean(decisions) == pytest.approx(0.05, rel=0.1)
    assert monitor_rate(None, decisions, top_fraction=0.05).alarm is None
    assert monitor_rate(None, decisions, top_fraction=0.02).alarm is not None


def test_large_batches_get_a_threshold_from_many_rows():
    y, scores = drifting(120_000, drift=0)
    decisions = replay(y, scores, HIDDEN_LABELS["none"], batch=10_000, fpr=0.05)
    rates = pd.Series(decisions)[y == 0].groupby(lambda row: row // 10_000).mean()
    np.testing.assert_allclose(rates[4:], 0.05, rtol=0.2)


def test_a_long_half_life_gives_the_plain_quantile():
    y, scores = drifting(5000)
    for target, label, level in [({"fpr": 0.05}, 0, 0.95), ({"tpr": 0.8}, 1, 0.2)]:
        threshold = track_threshold(y, scores, None, half_life=1e9, **target)
        assert np.mean(scores[y == label] <= threshold) == pytest.approx(level, abs=0.002)


def test_past_errors_are_made_up_for():
    y, scores = drifting(5000, drift=0)
    strict, neutral, loose = (
        track_threshold(y, scores, decisions, fpr=0.05)
        for decisions in (scores > 0, None, scores > 9)
    )
    assert strict > neutral > loose


def test_tied_scores_fall_on_the_safe_side():
    scores = np.tile(np.float32([0.25, 0.5, 0.5, 0.75]), 100)
    assert 0.75 < track_threshold(np.zeros(400), scores, None, fpr=0.1) < 0.76
    assert (scores > track_threshold(np.ones(400), scores, None, tpr=0.9)).all()


def test_the_threshold_can_be_assigned_to_an_estimator():
    y, scores = drifting(4000, drift=2)
    X = scores[:, None]
    model = OperatingPointClassifier(LogisticRegression(), fpr=0.05, random_state=0)
    decisions = model.fit(X[:1000], y[:1000]).predict(X[1000:3500])
    before = model.predict(X[3500:])[y[3500:] == 0].mean()
    logged = y[1000:3500], model.score_samples(X[1000:3500]), decisions
    model.threshold_ = track_threshold(*logged, fpr=0.05)
    assert model.predict(X[3500:])[y[3500:] == 0].mean() < 0.08 < 0.3 < before


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series])
def test_text_labels_give_the_result_of_numbers(column):
    y, scores = drifting(2000)
    decisions = (scores > 1.5).astype(float)
    y[-300:], decisions[:200] = np.nan, np.nan
    text_y, text_decisions = (
        column([{0: "ok", 1: "fraud"}.get(value) for value in values]) for values in (y, decisions)
    )
    threshold = track_threshold(text_y, column(scores), text_decisions, pos_label="fraud")
    assert threshold == track_threshold(y, scores, decisions)
    result = monitor_rate(text_y, text_decisions, pos_label="fraud")
    np.testing.assert_array_equal(result.evidence, monitor_rate(y, decisions).evidence)
    assert result.alarm > 200


def test_evidence_is_a_mixture_of_likelihood_ratios():
    errors, allowed = np.array([0, 1, 1, 0, 1]), 0.2
    unspent = 1 / (1 + np.log1p(np.arange(6) * allowed / 10) / 3)
    expected = unspent[1:].copy()
    for end, start, ratio in itertools.product(range(5), range(5), (1.5, 2.5, 4)):
        rate = ratio * allowed / (1 - allowed + ratio * allowed)
        factors = np.where(errors, rate / allowed, (1 - rate) / (1 - allowed))[start : end + 1]
        expected[end] += (start <= end) * (unspent[start] - unspent[start + 1]) * factors.prod() / 3
    zeros, ones = np.zeros(5), np.ones(5)
    for result in [
        monitor_rate(zeros, errors, fpr=0.2),
        monitor_rate(ones, 1 - errors, tpr=0.8),
        monitor_rate(None, errors, top_fraction=0.2),
        monitor_rate(1 - errors, ones, precision=0.8),
    ]:
        np.testing.assert_allclose(result.evidence, expected)


@pytest.mark.parametrize("groups", [None, [0, 0, 0, 1, 2, 2], list("abacbc")])
def test_the_mean_evidence_on_target_is_one(groups):
    mean = 0
    for errors in map(np.array, itertools.product([0, 1], repeat=6)):
        chance = np.where(errors, 0.3, 0.7).prod()
        mean += chance * monitor_rate(np.zeros(6), errors, fpr=0.3, groups=groups).evidence
    np.testing.assert_allclose(mean, 1)


def test_the_alarm_is_the_first_row_with_enough_evidence_and_does_not_move():
    errors = np.random.default_rng(0).random(8000) < np.repeat([0.01, 0.04], 4000)
    alarm, evidence = monitor_rate(np.zeros(8000), errors, confidence=0.99)
    assert 4000 < alarm < 5000
    assert evidence[:alarm].max() < 100 <= evidence[alarm]
    assert monitor_rate(np.zeros(alarm + 1), errors[: alarm + 1], confidence=0.99).alarm == alarm
    assert monitor_rate(np.zeros(alarm), errors[:alarm], confidence=0.99).alarm is None


def test_overwhelming_evidence_stays_finite():
    assert np.isfinite(monitor_rate(np.zeros(5000), np.ones(5000)).evidence).all()


@pytest.mark.parametrize("target", [{"fpr": 0.05}, {"tpr": 0.7}, {"precision": 0.8}])
@pytest.mark.parametrize("groups", [None, np.arange(3000) // 100])
def test_pending_labels_never_add_evidence(target, groups):
    """This is why the guarantee holds while labels arrive."""
    y, scores = drifting(3000)
    alerts, row = scores > 2, np.arange(3000)
    complete = monitor_rate(y, alerts, groups=groups, **target).evidence
    for alerts_until, others_until in [(2900, 1000), (1000, 2900), (3000, 50)]:
        known = np.where(row < np.where(alerts, alerts_until, others_until), y, np.nan)
        partial = monitor_rate(known, alerts, groups=groups, **target).evidence
        assert (partial <= complete * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    ("target", "threshold", "broken", "shares"),
    [
        ({"fpr": 0.05}, norm.isf(0.05), norm.isf(0.15), (1, 0)),
        ({"fpr": 0.05}, norm.isf(0.05), norm.isf(0.15), (0.2, 0.05)),
        ({"tpr": 0.9}, 2 + norm.ppf(0.1), 2 + norm.ppf(0.3), (1, 0.2)),
        ({"tpr": 0.9}, 2 + norm.ppf(0.1), 2 + norm.ppf(0.3), (0.2, 1)),
    ],
)
def test_sampled_labels_neither_fake_nor_hide_a_broken_rate(target, threshold, broken, shares):
    def alarms(threshold, seed):
        y, scores = drifting(6000, drift=0, seed=seed)
        chance = np.where(scores > threshold, *shares)
        y[np.random.default_rng(100 + seed).random(6000) >= chance] = np.nan
        return monitor_rate(y, scores > threshold, **target).alarm is not None

    assert sum(alarms(threshold, seed) for seed in range(30)) <= 3
    assert all(alarms(broken, seed) for seed in range(5))


def test_groups_prevent_false_alarms_from_correlated_days():
    rng, days = np.random.default_rng(0), np.arange(6000) // 100

    def count_alarms(rate, groups):
        logs = (rng.random(6000) < rate * rng.exponential(size=60)[days] for _ in range(20))
        results = [monitor_rate(np.zeros(6000), log, fpr=0.05, groups=groups) for log in logs]
        return sum(result.alarm is not None for result in results)

    assert count_alarms(0.05, days) <= 2 < 10 <= count_alarms(0.05, None)
    assert count_alarms(0.15, days) == 20


@pytest.mark.parametrize("groups", [None, np.arange(1000) // 50])
def test_rows_before_the_deployment_are_skipped(groups):
    y, scores = drifting(1000)
    decisions = np.where(np.arange(1000) < 200, np.nan, scores > 1)
    whole = monitor_rate(y, decisions, groups=groups)
    later = monitor_rate(y[200:], decisions[200:], groups=None if groups is None else groups[200:])
    assert whole.alarm == later.alarm + 200
    np.testing.assert_allclose(whole.evidence, np.r_[np.ones(200), later.evidence])


Y, SCORES = drifting(1000)
ALERTS = SCORES > 2
DAYS = pd.date_range("2024", periods=1000)


def test_slight_disorder_and_a_few_overruled_decisions_are_accepted():
    labels = pd.Series(Y, DAYS[np.arange(1000) ^ 3])
    decisions = ALERTS | (np.arange(1000) % 50 == 0)
    assert track_threshold(labels, SCORES, decisions) == track_threshold(Y, SCORES, decisions)


@pytest.mark.parametrize(
    ("y", "decisions", "target", "message"),
    [
        ([], [], {}, "empty"),
        (Y[1:], ALERTS, {}, "999 rows, but y_pred has 1,000"),
        (None, ALERTS, {}, "no usable labels"),
        (Y * np.nan, ALERTS, {"tpr": 0.9}, "no usable labels"),
        (np.where(ALERTS, Y, np.nan), ALERTS, {"tpr": 0.9}, "Label a random sample of the rows"),
        (np.where(ALERTS, np.nan, Y), ALERTS, {}, "no alert has a label"),
        (pd.Series(Y, DAYS[::-1]), ALERTS, {}, "oldest row first"),
        (np.where(np.arange(1000) < 900, Y, -1), ALERTS, {"pos_label": 1}, "Write None or NaN"),
        (Y, ALERTS, {"fpr": 0}, "allows no errors"),
        (Y, ALERTS, {"fpr": 5}, "0.05 for 5%"),
        (Y, ALERTS, {"fpr": 0.1, "tpr": 0.9}, "at most one"),
        (np.where(Y, "a", "b"), ALERTS, {}, "pos_label"),
    ],
)
def test_both_functions_refuse(y, decisions, target, message):
    with pytest.raises(ValueError, match=message):
        monitor_rate(y, decisions, **target)
    with pytest.raises(ValueError, match=message):
        track_threshold(y, SCORES[: len(decisions)], decisions, **target)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ((Y, SCORES[1:], ALERTS), {}, "999"),
        ((Y, SCORES[1:], None), {}, "999"),
        ((Y, np.c_[SCORES, SCORES], ALERTS), {}, "one score for each row"),
        ((Y, np.r_[SCORES[1:], np.inf], ALERTS), {}, "infinite in row 999"),
        ((Y, SCORES, ALERTS), {"fpr": 0.0001}, "at least 9,999 negative rows"),
        ((Y * 0, SCORES, ALERTS), {"tpr": 0.9}, "at least 9 positive rows"),
        ((Y, -SCORES, ALERTS), {}, "contradicts y_pred.* score_samples"),
        ((Y, SCORES[::-1], ALERTS), {}, "contradicts y_pred"),
        ((Y, SCORES[::-1], None), {"precision": 0.8}, "No threshold reaches precision=0.8"),
        ((Y, pd.Series(SCORES, DAYS[::-1]), ALERTS), {}, "oldest row first"),
        ((Y, SCORES, ALERTS), {"half_life": 7}, "at least 100"),
        ((Y[ALERTS], SCORES[ALERTS], ALERTS[ALERTS]), {"fpr": 0.1}, "all scored rows"),
        ((Y[ALERTS], SCORES[ALERTS], ALERTS[ALERTS]), {"tpr": 0.9}, "all scored rows"),
    ],
)
def test_the_tracker_refuses(log, options, message):
    with pytest.raises(ValueError, match=message):
        track_threshold(*log, **options)


@pytest.mark.parametrize(
    ("decisions", "options", "message"),
    [
        (Y * np.nan, {}, "Every decision"),
        (ALERTS, {"confidence": 95}, "confidence"),
        (ALERTS, {"confidence": None}, "confidence"),
        (ALERTS, {"groups": [1, 2]}, "one id for each"),
    ],
)
def test_the_monitor_refuses(decisions, options, message):
    with pytest.raises(ValueError, match=message):
        monitor_rate(Y, decisions, **options)


def test_a_first_alert_may_still_wait_for_its_label():
    scores = np.r_[np.arange(200) / 200, np.full(99, 0.5), 2.0]
    labels = np.r_[np.zeros(200), np.full(100, np.nan)]
    assert monitor_rate(labels, scores > 1, fpr=0.01).alarm is None
    assert 0.95 < track_threshold(labels, scores, scores > 1, fpr=0.01) <= 2
