"""Volunteered labels never stand for the rows that have none."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from sktop import decision_report, monitor_rate, operating_point_report, track_threshold

rng, row = np.random.default_rng(0), np.arange(40_000)
y = rng.random(40_000) < 0.03
scores = rng.normal(2.5 * y)
alert = scores > norm.isf(0.01)
reported, luck = y & (rng.random(40_000) < 0.7), rng.random(40_000)
FPR, TPR, is_old = alert[~y].mean(), alert[y].mean(), row < 20_000


def known(has_label):
    return np.where(has_label, y, np.nan)


@pytest.mark.parametrize(
    "audited",
    [False, row == 0, row == 20_000, row == 39_999, luck < 0.01],
    ids=["none", "first row", "middle row", "last row", "1%"],
)
def test_reported_misses_give_an_fpr_and_no_tpr(audited):
    labels = known(alert | reported | audited)
    report = decision_report(labels, alert)
    assert report.fpr == pytest.approx(FPR, rel=0.02)
    assert np.isnan([report.tpr, report.npv]).all()
    assert report.n_volunteered == np.count_nonzero((reported | audited) & ~alert)
    assert "labels are left out" in str(report)
    assert monitor_rate(labels, alert, fpr=0.01).alarm is None
    assert monitor_rate(labels, alert, fpr=0.005).alarm is not None
    assert norm.sf(track_threshold(labels, scores, alert, half_life=1e4)) == pytest.approx(
        0.01, 0.2
    )
    with pytest.raises(ValueError, match="reported misses"):
        monitor_rate(labels, alert, tpr=0.5)
    with pytest.raises(ValueError, match="reported misses"):
        track_threshold(labels, scores, alert, tpr=0.9)


def test_an_fpr_holds_where_reported_misses_hide_in_a_large_audit():
    labels = known(alert | reported | (luck < 0.03))
    report = decision_report(labels, alert)
    assert report.n_volunteered == 0
    assert report.interval("fpr")[0] < FPR < report.interval("fpr")[1]
    assert monitor_rate(labels, alert, fpr=0.01).alarm is None
    with pytest.raises(ValueError, match="reported misses"):  # the scores show them
        track_threshold(labels, scores, alert, tpr=0.9)


@pytest.mark.parametrize(
    "reviewed",
    [is_old, is_old | alert, is_old & (alert | (luck < 0.05))],
    ids=["all", "alerts too", "audit"],
)
def test_positives_that_come_first_have_not_come_yet(reviewed):
    early, late = known(reviewed | (y & ~is_old)), known(reviewed)
    # The few positives before the first gap cannot be told from reviewed ones.
    assert decision_report(early, alert).counts == pytest.approx(
        decision_report(late, alert).counts, abs=5
    )
    for target in ({"fpr": 0.01}, {"tpr": 0.55}, {"precision": 0.6}):
        assert monitor_rate(early, alert, **target).alarm is None
        expected = track_threshold(late, scores, alert, half_life=5000, **target)
        found = track_threshold(early, scores, alert, half_life=5000, **target)
        assert found == pytest.approx(expected, abs=0.05)


def test_a_complete_past_does_not_vouch_for_the_reports_that_follow():
    report = decision_report(known(is_old | alert | y | (luck < 0.01)), alert)
    assert report.tpr == pytest.approx(TPR, abs=0.03)


def test_a_report_finds_the_latest_labels_by_an_index_of_times():
    labels = pd.Series(known(is_old | y), pd.date_range("2024", periods=40_000, freq="min"))
    assert decision_report(labels[::-1], alert[::-1]) == decision_report(labels, alert)


@pytest.mark.parametrize(
    "order", [row, np.argsort(y), np.argsort(-scores)], ids=["time", "y", "score"]
)
@pytest.mark.parametrize("shares", [(1, 0.01), (0.2, 0.2), (0.5, 0.5), (0.99, 0.99)], ids=str)
def test_a_random_sample_is_kept_whole(order, shares):
    labels = known(luck < np.where(alert, *shares))
    assert decision_report(labels[order], alert[order]).n_volunteered == 0


def test_a_sample_of_alerts_that_are_all_true_is_kept():
    assert decision_report(known(luck < 0.2), alert & y).precision == 1


@pytest.mark.parametrize("has_label", [y, y | (row == 20_000)], ids=["alone", "one negative"])
def test_chargebacks_alone_are_refused(has_label):
    labels, X = known(has_label), scores[:, None]
    model = LogisticRegression().fit(X, y)
    for call in [
        lambda: decision_report(labels, alert),
        lambda: operating_point_report(model, X, labels),
        lambda: monitor_rate(labels, alert),
        lambda: track_threshold(labels, scores, alert),
    ]:
        with pytest.raises(ValueError, match="negative once its deadline"):
            call()


def test_chargebacks_without_decisions_are_refused():
    with pytest.raises(ValueError, match="negative once its deadline"):
        track_threshold(known(y), scores, None)


def test_held_out_rows_carry_a_log_until_its_first_deadline():
    decisions = np.where(is_old, np.nan, alert)
    expected = track_threshold(known(is_old), scores, decisions)
    assert track_threshold(known(is_old | y), scores, decisions) == expected


def test_reported_misses_do_not_vouch_for_a_challenger():
    report = decision_report(known(alert | reported), scores > 2, baseline=alert)
    assert np.isnan([report.precision, report.tpr]).all()
    assert report.baseline.fpr == pytest.approx(FPR, rel=0.02)
