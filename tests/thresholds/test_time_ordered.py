import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import TimeSeriesSplit

from sktop import OperatingPointClassifier, RankRegClassifier, TopKClassifier
from sktop.data.splits import Folds
from tests.support import binary, quick

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


class Recorder(ClassifierMixin, BaseEstimator):
    """Scores by the column `x`, and notes the rows that it trains on."""

    def fit(self, X, y):
        self.classes_, self.rows_ = np.unique(y), X.index.to_numpy()
        return self

    def decision_function(self, X):
        return X["x"].to_numpy()


def history(n=2000, seed=0):
    """Return rows whose scores rise by 1 for the last third of the time."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.3
    return pd.DataFrame({"x": rng.normal(size=n) + 2 * y + (np.arange(n) > 2 * n / 3)}), y


def wrapper(**params):
    return OperatingPointClassifier(Recorder(), **{"time_ordered": True, **params})


X, y = history()


@pytest.mark.parametrize(
    "params",
    [{"fpr": 0.05}, {"tpr": 0.9, "confidence": 0.9}, {"top_fraction": 0.1}, {"precision": 0.6}],
)
def test_the_latest_rows_of_both_classes_calibrate_and_all_earlier_ones_train(params):
    model = wrapper(**params).fit(X, y)
    n_trained, report = len(model.estimator_.rows_), model.operating_point_
    assert model.estimator_.rows_.tolist() == list(range(n_trained))
    assert (report.n_positives, report.n_negatives) == (sum(y[n_trained:]), sum(~y[n_trained:]))


def test_groups_of_the_latest_rows_stay_out_of_training():
    groups = (np.arange(2000) + np.random.default_rng(0).integers(100, size=2000)) // 8
    model = wrapper(fpr=0.1).fit(X, y, groups=groups)
    first = 2000 - model.operating_point_.n_positives - model.operating_point_.n_negatives
    expected = np.flatnonzero(~np.isin(groups, groups[first:]))
    assert model.estimator_.rows_.tolist() == expected.tolist()
    assert len(expected) < first
    with pytest.raises(ValueError, match="groups of the latest rows stay out of training"):
        model.fit(X, y, groups=np.arange(2000) % 100)


def test_the_latest_rows_are_enough_for_each_segment():
    model = wrapper(fpr=0.05, segment="shop").fit(X.assign(shop=np.arange(2000) % 25 == 0), y)
    assert set(model.thresholds_) == {False, True}
    assert model.estimator_.rows_.tolist() == list(range(len(model.estimator_.rows_)))


@pytest.mark.parametrize("cls", [RankRegClassifier, TopKClassifier])
def test_a_network_trains_and_validates_on_earlier_rows(cls, monkeypatch):
    splits, split = [], Folds.split
    monkeypatch.setattr(Folds, "split", lambda *a: splits.append(split(*a)) or splits[-1])
    extra = {"coverage": 0.8} if cls is TopKClassifier else {}
    quick(cls, time_ordered=True, n_members=4, max_epochs=1, **extra).fit(*binary())
    used = np.unique(np.concatenate([part for pair in splits for part in pair]))
    assert 300 < len(used) < 380
    assert used.tolist() == list(range(len(used)))


def test_validation_rows_are_the_latest():
    X_val, y_val = history(seed=1)
    model = quick(time_ordered=True, confidence=0.9, max_epochs=1)
    report = model.fit(X, y, X_val=X_val, y_val=y_val).operating_point_
    n_rows = report.n_positives + report.n_negatives
    assert report.n_alerts == model.predict(X_val[-n_rows:]).sum()


DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) // 70, "D")
SHUFFLED = np.random.default_rng(0).permutation(2000)
BY_SHOP = np.argsort(np.arange(2000) % 2, kind="stable")


@pytest.mark.parametrize("times", [DAYS, DAYS.astype(str), np.arange(2000) // 70])
def test_a_time_column_needs_no_sorted_rows_and_keeps_each_day_whole(times):
    rows = X.assign(day=times).iloc[SHUFFLED]
    model = wrapper(fpr=0.05, time_ordered="day").fit(rows, y[SHUFFLED])
    # Sorted rows would be cut within a day, and all of that day now calibrates.
    n_sorted = len(wrapper(fpr=0.05).fit(X, y).estimator_.rows_)
    assert n_sorted % 70 > 0
    assert (model.estimator_.rows_ // 70).tolist() == [i // 70 for i in range(n_sorted // 70 * 70)]


def test_a_time_series_split_follows_the_time_column():
    model = wrapper(fpr=0.1, time_ordered="day", cv=TimeSeriesSplit(4))
    model.fit(X.assign(day=DAYS).iloc[SHUFFLED], y[SHUFFLED])
    assert sorted(model.estimator_.rows_) == list(range(1600 // 70 * 70))


def test_a_network_is_calibrated_on_the_latest_times():
    rows = X.assign(day=DAYS).iloc[SHUFFLED]
    model = quick(time_ordered="day", max_epochs=1).fit(rows, y[SHUFFLED])
    report = model.operating_point_
    latest = X.assign(day=DAYS)[-report.n_positives - report.n_negatives :]
    assert latest.index[0] % 70 == 0
    assert report.n_alerts == model.predict(latest).sum()


@pytest.mark.parametrize(
    "rows",
    [
        X.assign(day=DAYS[::-1].astype(str), note="a"),
        X.assign(day=DAYS[SHUFFLED]),
        X.assign(day=DAYS[BY_SHOP]),
        X.set_index(DAYS[::-1]),
        X.set_index([BY_SHOP % 2, DAYS[BY_SHOP]]),
    ],
    ids=["backwards", "shuffled", "by shop", "index", "two-level index"],
)
def test_dates_that_contradict_the_order_are_refused(rows):
    with pytest.raises(ValueError, match=r"do not rise with the rows.*time_ordered='name'"):
        wrapper().fit(rows, y)


def test_one_rising_column_is_enough_and_rows_may_be_logged_late():
    delays = pd.to_timedelta(np.random.default_rng(0).exponential(1, 2000), "D")
    expected = wrapper().fit(X, y).threshold_
    for columns in [
        {"born": DAYS[SHUFFLED], "day": DAYS},
        {"day": DAYS - delays},
        {"year": DAYS[np.arange(2000) // 1900 * 1900]},
        {"exported": DAYS[0]},
    ]:
        assert wrapper().fit(X.assign(**columns), y).threshold_ == expected


@pytest.mark.parametrize("time_ordered", [True, "day"])
def test_validation_rows_must_be_dated_after_the_others(time_ordered):
    rows, model = X.assign(day=DAYS), quick(time_ordered=time_ordered, max_epochs=1)
    for is_given in (np.arange(2000) < 200, SHUFFLED < 200):
        with pytest.raises(ValueError, match="X_val must be later than X"):
            model.fit(rows[~is_given], y[~is_given], X_val=rows[is_given], y_val=y[is_given])
    model.fit(rows[:1800], y[:1800], X_val=rows[1800:], y_val=y[1800:])
    assert model.operating_point_.n_positives == y[1800:].sum()


def test_rows_that_recur_are_named_as_the_cause():
    rows, labels = pd.concat([X[:300]] * 6, ignore_index=True), np.tile(y[:300], 6)
    with pytest.raises(ValueError, match=r"copies of the latest rows.*groups=range\(len\(X\)\)"):
        wrapper(fpr=0.1).fit(rows, labels)
    assert len(wrapper(fpr=0.1).fit(rows, labels, groups=range(1800)).estimator_.rows_) > 1500


def test_what_time_order_does_not_combine_with():
    assert len(wrapper(fpr=0.1, cv=TimeSeriesSplit(4)).fit(X, y).estimator_.rows_) == 1600
    assert wrapper(cross_fit="auto").fit(X, y).operating_point_.source == "held_out"
    for params, labels, message in [
        ({"cv": [(np.arange(1000, 2000), np.arange(1000))]}, y, "later than its training rows"),
        ({"cross_fit": True}, y, "Drop time_ordered"),
        ({"time_ordered": "day"}, y, "'day'.* is not among"),
        ({"time_ordered": "gaps"}, y, "missing values: 1, the first in row 7"),
        ({"time_ordered": "same"}, y, "occur in no earlier row"),
        ({"time_ordered": 1}, y, "the name of a column"),
        ({}, np.arange(2000) // 10 == 198, r"\[True\] occur in no earlier row"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            wrapper(**params).fit(X.assign(gaps=X.x.mask(X.index == 7), same=1), labels)
