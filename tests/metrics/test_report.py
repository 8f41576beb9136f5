import json
import re

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktop import OperatingPointClassifier, operating_point_report
from sktop.metrics import OperatingPointReport
from sktop.metrics.counting import build_report
from sktop.thresholds import Target

rng = np.random.default_rng(0)
y = np.where(rng.random(1000) < 0.3, "fraud", "ok")
X = 50 + rng.normal(size=(1000, 1)) + 2 * (y == "fraud")[:, None]


def report_of(counts, target=None, **params):
    cells = np.repeat(np.arange(4), counts)
    params = {"threshold": np.float32(0.5), "pos_label": np.str_("<b>"), **params}
    return build_report(cells >= 2, cells % 2 == 1, target=target, **params)


def test_rates_and_exact_intervals():
    report = report_of([200, 0, 10, 30])
    assert (report.n_positives, report.n_negatives, report.n_alerts) == (40, 200, 30)
    for rate, (hits, n_rows) in {
        "tpr": (30, 40),
        "fpr": (0, 200),
        "specificity": (200, 200),
        "precision": (30, 30),
        "npv": (200, 210),
        "alert_rate": (30, 240),
    }.items():
        assert getattr(report, rate) == hits / n_rows
        assert report.interval(rate) == pytest.approx(binomtest(hits, n_rows).proportion_ci())
    assert "75.0%  58.8% to 87.3%  30 of 40 positives" in str(report)
    assert re.search(r"NPV +95.2% .* 200 of 210 rows without an alert", str(report))
    assert report.to_frame().loc["(all)", "specificity_low"] == report.interval("specificity")[0]
    assert "30 of 40 positives" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_weights_widen_intervals_whatever_their_scale():
    plain = report_of([0, 0, 20, 20]).interval("tpr")
    scaled = report_of([0, 0, 20, 20], sample_weight=np.full(40, 100)).interval("tpr")
    uneven = report_of([0, 0, 20, 20], sample_weight=np.tile([1, 9], 20)).interval("tpr")
    assert scaled == pytest.approx(plain)
    assert uneven[0] < plain[0] < plain[1] < uneven[1]


def test_absent_class():
    report = report_of([98, 1, 0, 0], Target("fpr", 0.02))
    assert np.isnan([report.tpr, report.precision, report.npv, report.alert_rate]).all()
    assert "No positive rows were held out" in str(report)
    assert report_of([98, 2, 0, 0], Target("top_fraction", 0.03)).alert_rate == 0.02


def test_only_a_clear_miss_is_called_one():
    for counts, target, missed in [
        ([98, 2, 5, 5], Target("fpr", 0.01), False),
        ([90, 10, 5, 5], Target("fpr", 0.01), True),
        ([90, 10, 5, 5], Target("tpr", 0.95), True),
        ([90, 10, 1, 9], Target("tpr", 0.95), False),
    ]:
        assert ("target is clearly broken" in str(report_of(counts, target))) == missed


def test_plain_values_round_trip():
    report = report_of([98, 1, 0, 0], Target("fpr", np.float64(0.02), 0.9))
    assert "np." not in repr(report.to_dict())
    assert OperatingPointReport.from_dict(json.loads(json.dumps(report.to_dict()))) == report


def test_pipeline_is_measured_at_its_own_threshold():
    model = make_pipeline(StandardScaler(), OperatingPointClassifier(LogisticRegression(), tpr=0.9))
    weights = np.arange(1000) % 3
    report = operating_point_report(model.fit(X, y), X, y, sample_weight=weights)
    params = {"pos_label": "fraud", "sample_weight": weights}
    assert report.tpr == pytest.approx(recall_score(y, model.predict(X), **params))
    assert report.precision == pytest.approx(precision_score(y, model.predict(X), **params))
    assert (report.threshold, report.target) == (model[-1].threshold_, Target("tpr", 0.9))
    assert sum(report.counts) == np.count_nonzero(weights)


@pytest.mark.parametrize("segment", [None, 1])
def test_only_the_fitted_threshold_claims_the_fitted_target(segment):
    rows = np.c_[X - 50, np.arange(1000) % 2]
    model = OperatingPointClassifier(LogisticRegression(), fpr=0.1, segment=segment).fit(rows, y)
    assert operating_point_report(model.set_params(fpr=0.2), rows, y).target == Target("fpr", 0.1)
    if segment is None:
        model.threshold_ -= 1
    else:
        model.thresholds_[0] -= 1
    report = operating_point_report(model, rows, y)
    assert (report.target, report.target_is_broken) == (None, None)


def test_calibrator_does_not_use_the_inner_threshold():
    inner = OperatingPointClassifier(LogisticRegression(), tpr=0.9)
    report = operating_point_report(CalibratedClassifierCV(inner, cv=2).fit(X, y), X, y)
    assert (report.pos_label, report.threshold, report.target) == ("fraud", None, None)


def test_one_class_against_several():
    three = np.where(y == "fraud", y, np.tile(["ok", "refund"], 500))
    model = LogisticRegression().fit(X - 50, three)
    report = operating_point_report(model, X - 50, three, pos_label="fraud")
    assert report.fpr == np.mean(model.predict(X - 50)[y == "ok"] == "fraud")


def test_misspelt_labels_do_not_pass_for_negatives():
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="'Fraud'"):
        operating_point_report(model, X, np.where(y == "ok", y, "Fraud"), pos_label="fraud")


def test_a_report_without_labels_stands_beside_the_fit():
    model = OperatingPointClassifier(LogisticRegression(), top_fraction=0.1, random_state=0)
    report = operating_point_report(model.fit(X, y), X + 1)
    n_alerts = int(np.sum(model.predict(X + 1) == "fraud"))
    assert report.interval("alert_rate") == pytest.approx(binomtest(n_alerts, 1000).proportion_ci())
    assert report.alert_rate_at_fit == model.operating_point_.alert_rate
    assert report.target_is_broken
    assert np.isnan([report.tpr, report.fpr, report.precision]).all()
    assert "Alert rate at fit" in str(report)
    assert "FPR" not in str(report)
    report = operating_point_report(model.set_params(top_fraction=None, fpr=0.1).fit(X, y), X)
    assert (report.alert_rate_at_fit, report.target_is_broken) == (None, None)
    assert "not clearly broken" in str(operating_point_report(model, X, y))


def test_segments_and_the_flat_dict():
    model, parts = LogisticRegression().fit(X, y), ["<i>", "a/b", "a:b", None] * 250
    report = operating_point_report(model, X, y, pos_label="fraud", segment=parts)
    alone = operating_point_report(model, X[1::4], y[1::4], pos_label="fraud")
    assert report.segments["a/b"] == alone
    assert sum(report.segments[None].counts) == 250
    assert "<i>" not in report._repr_html_()
    assert OperatingPointReport.from_dict(json.loads(json.dumps(report.to_dict()))) == report
    flat = report.to_metrics("test/")
    assert (flat["test/tpr"], flat["test/a_b/fpr_high"]) == (report.tpr, alone.interval("fpr")[1])
    assert len(flat) == 5 * 18
    assert all(type(x) is float and re.fullmatch(r"[\w ./-]+", key) for key, x in flat.items())


@pytest.mark.parametrize("scale", [1e-170, 1, 1e170])
def test_weighted_figures_say_so_at_any_scale(scale):
    report = report_of([0, 10, 0, 10], sample_weight=scale * np.repeat([1, 9], 10))
    assert report.precision == pytest.approx(0.9)
    assert re.search(r"Precision, weighted +90.0% .* 10 of 20 alerts, unweighted", str(report))


def test_messages_name_the_real_cause():
    class RawScores(LogisticRegression):
        def predict(self, X):
            return self.decision_function(X)

    with pytest.raises(ValueError, match=r"RawScores\.predict gave .* choose_threshold"):
        operating_point_report(RawScores().fit(X, y == "ok"), X, y == "ok")
    model, rows = LogisticRegression().fit(X, y), y == "ok"
    report = operating_point_report(model, X[rows], y[rows], pos_label="fraud")
    assert "y has no positive rows" in str(report)
