"""Reports of logs: missing labels, a baseline, frames and segments."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from sktop import OperatingPointClassifier
from sktop.metrics import OperatingPointReport, decision_report, operating_point_report

RATES = ["tpr", "fpr", "precision", "alert_rate"]


def log_of(*cells):
    """Return the columns of a log, from (number of rows, label, decision, ...) tuples."""
    return [list(column) for column in zip(*(row for n, *row in cells for _ in range(n)))]  # noqa: B905


def test_decisions_give_the_report_of_the_model_that_made_them():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(600) < 0.3, "fraud", "ok")
    X = rng.normal(size=(600, 1)) + 2 * (y == "fraud")[:, None]
    model, known = LogisticRegression().fit(X, y), np.where(rng.random(600) < 0.5, y, None)
    given = {"pos_label": "fraud", "groups": np.arange(600) // 3, "segment": np.arange(600) % 2}
    given["sample_weight"] = rng.integers(3, size=600)
    for labels in (y, known, None):
        report = decision_report(labels, model.predict(X), **given)
        assert report == operating_point_report(model, X, labels, **given)


def test_labelled_rows_stand_for_their_side():
    # 100 alerts at a precision of 60%, and 1,000 other rows of which 2% are positive.
    alerts, others = (
        [(30, 1, 1), (20, 0, 1), (50, None, 1)],
        [(2, 1, 0), (98, 0, 0), (900, None, 0)],
    )
    report = decision_report(*log_of(*alerts, *others, (7, 1, None)))
    expected = [60 / 80, 40 / 1020, 0.6, 100 / 1100]
    assert [getattr(report, rate) for rate in RATES] == pytest.approx(expected)
    assert (report.n_rows, report.n_alerts, report.n_unlabelled) == (1100, 100, 950)
    assert report.counts == (98, 20, 2, 30)
    assert report.interval("precision") == pytest.approx(binomtest(30, 50).proportion_ci())
    assert (report.specificity, report.npv) == pytest.approx((980 / 1020, 0.98))
    assert report.interval("npv") == pytest.approx(binomtest(98, 100).proportion_ci())
    assert report.interval("alert_rate") == pytest.approx(binomtest(100, 1100).proportion_ci())
    whole = decision_report(*log_of((60, 1, 1), (40, 0, 1), (20, 1, 0), (980, 0, 0)))
    for rate in RATES[:3]:
        assert np.ptp(report.interval(rate)) > 1.1 * np.ptp(whole.interval(rate))
    assert "950 of 1,100 rows have no label" in str(report)


def test_one_missing_label_hardly_changes_the_exact_intervals():
    cells = (30, 1, 1), (0, 0, 1), (10, 1, 0), (200, 0, 0)
    report = decision_report(*log_of(*cells, (1, None, 0)))
    assert report.interval("tpr") == pytest.approx(binomtest(30, 40).proportion_ci(), abs=0.01)
    assert report.interval("fpr") == pytest.approx(binomtest(0, 200).proportion_ci(), abs=0.001)


def test_labels_for_alerts_only():
    report = decision_report(*log_of((30, 1, 1), (10, 0, 1), (40, None, 1), (980, None, 0)))
    assert np.isnan([report.tpr, *report.interval("tpr")]).all()
    assert (report.fpr, report.precision) == (20 / 1000, 0.75)
    assert "counts the other rows as negative" in str(report)
    report = decision_report(*log_of((40, None, 1), (5, 1, 0), (50, 0, 0)))
    assert np.isnan([report.tpr, report.fpr, report.precision]).all()
    assert "None of the 40 alerts has a label" in str(report)


def test_a_baseline_gives_paired_differences():
    positives = (50, 1, 1, 1), (12, 1, 1, 0), (2, 1, 0, 1), (36, 1, 0, 0)
    negatives = (10, 0, 1, 1), (5, 0, 1, 0), (9, 0, 0, 1), (976, 0, 0, 0)
    y, new, old = log_of(*positives, *negatives, (4, 1, 1, None))
    report = decision_report(y, new, baseline=old)
    assert report.gained == {"positives": 12, "negatives": 5, "unlabelled": 0}
    assert report.lost == {"positives": 2, "negatives": 9, "unlabelled": 0}
    assert report.baseline.counts == decision_report(y, old).counts
    expected = [0.1, -0.004, 62 / 77 - 52 / 71, 6 / 1100]
    assert [report.difference(rate).estimate for rate in RATES] == pytest.approx(expected)
    assert report.difference("specificity").estimate == pytest.approx(0.004)
    assert report.difference("npv").estimate == pytest.approx(985 / 1023 - 981 / 1029)
    # McNemar's exact test finds the gain, though the two intervals overlap.
    assert binomtest(12, 14).pvalue < 0.05
    assert report.difference("tpr").low > 0 > report.difference("fpr").low
    assert report.interval("tpr")[0] < report.baseline.interval("tpr")[1]
    assert report.to_metrics()["tpr_difference"] == pytest.approx(0.1)
    assert report.to_frame().loc["(all)", "positives_gained"] == 12
    assert "+10.00" in str(report)
    assert OperatingPointReport.from_dict(json.loads(json.dumps(report.to_dict()))) == report
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_challenger_whose_new_alerts_nobody_reviewed_has_no_precision():
    y, new, old = log_of((30, 1, 1, 1), (10, 0, 0, 1), (50, None, 1, 0), (900, None, 0, 0))
    report = decision_report(y, new, baseline=old)
    assert np.isnan([report.precision, report.difference("fpr").estimate]).all()
    assert report.baseline.precision == 0.75
    assert "None of the 50 alerts gained" in str(report)
    unlabelled = decision_report(None, new, baseline=old)
    assert unlabelled.difference("alert_rate").estimate == pytest.approx(40 / 990)


def test_the_frame_has_periods_in_time_order():
    dates = pd.Series(pd.to_datetime(["2024-10-05", "2024-02-01", None, "2023-12-31"] * 5))
    y, flagged = np.arange(20) % 3 == 0, np.arange(20) % 4 < 2
    report = decision_report(y, flagged, segment=dates.dt.to_period("M"))
    frame = report.to_frame()
    assert list(frame.index) == ["(all)", "2023-12", "2024-02", "2024-10", "(missing)"]
    assert frame["n_alerts"].tolist() == [10, 0, 5, 5, 0]
    assert frame.loc["2024-02", "precision"] == y[1::4].mean()
    assert tuple(frame.loc["(all)", ["tpr_low", "tpr_high"]]) == report.interval("tpr")
    assert str(report).index("2023-12") < str(report).index("2024-10")
    assert list(decision_report(y, flagged, segment=dates.dt.month).segments) == [2, 10, 12, None]
    assert "2024-02-01" in decision_report(y, flagged, segment=dates.to_numpy()).segments


def test_a_column_of_periods_can_be_named():
    class Rule(LogisticRegression):
        classes_ = np.array([False, True])

        def predict(self, X):
            return X["amount"] > 1

    X = pd.DataFrame({"amount": [1, 2], "month": pd.PeriodIndex(["2024-02", "2024-01"], freq="M")})
    assert operating_point_report(Rule(), X, segment="month").segments["2024-01"].n_alerts == 1


def test_weights_alone_do_not_move_the_alert_rate():
    rng = np.random.default_rng(0)
    y = rng.random(8000) < 0.05
    X, weights = rng.normal(2.5 * y)[:, None], np.where(y, 500, 1)
    model = OperatingPointClassifier(LogisticRegression(), top_fraction=0.04, random_state=0)
    model.fit(X, y)
    kept = y | (np.arange(8000) % 20 == 0)
    for rows, labels, given, has_moved in [
        (X, y, weights, False),
        (X[kept], y[kept], np.where(y, 1, 20)[kept], False),
        (X + 2, y, weights, True),
    ]:
        report = operating_point_report(model, rows, labels, sample_weight=given)
        assert report.alert_rate_has_moved is has_moved
    model.set_params(top_fraction=0.5).fit(X, y, sample_weight=weights)
    assert operating_point_report(model, X, y).alert_rate_has_moved is None
    assert operating_point_report(model, X, y, sample_weight=weights).alert_rate_has_moved is False


def test_the_alert_rate_has_moved_only_if_it_clearly_halved_or_doubled():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.3
    X = rng.normal(size=(4000, 1)) + 2 * y[:, None]
    model = OperatingPointClassifier(LogisticRegression(), top_fraction=0.1, random_state=0)
    model.fit(X, y)
    for rows, verdict in [(X + 1.5, "over twice"), (X - 1.5, "under half")]:
        report = operating_point_report(model, rows)
        assert report.alert_rate_has_moved is True
        assert f"alert rate has moved: it is clearly {verdict}" in str(report)
    for rows in (X, X + 0.3, X[:10] - 9):
        assert operating_point_report(model, rows).alert_rate_has_moved is False
    assert "monitor_rate" in str(operating_point_report(model, X))
    assert decision_report(y, y).alert_rate_has_moved is None


@pytest.mark.parametrize(
    ("y_true", "y_pred", "params", "message"),
    [
        ([], [], {}, "log is empty"),
        ([None, None], [0, 1], {}, "No decided row has a label"),
        ([1, None], [None, 1], {}, "No decided row has a label"),
        ([0, 1], [None, None], {}, "No row has a decision"),
        ([0, 1], [0, 1, 1], {}, "2 rows, but y_pred has 3"),
        ([0, 1], [0, 1], {"baseline": [0]}, "2 rows, but baseline has 1"),
        (None, [0, 1], {"baseline": [0]}, "2 rows, but baseline 1"),
        ([0, 1], [0, 1], {"segment": "country"}, "Pass the column itself"),
    ],
)
def test_unusable_logs_are_refused(y_true, y_pred, params, message):
    with pytest.raises(ValueError, match=message):
        decision_report(y_true, y_pred, **params)
