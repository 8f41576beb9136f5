import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import TimeSeriesSplit

from sktop import OperatingPointClassifier, TopKClassifier
from sktop.data.splits import Folds
from tests.support import ESTIMATORS, binary, quick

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


def test_the_rate_holds_for_the_latest_period():
    def mean_fpr(**params):
        models = (wrapper(fpr=0.05, random_state=i, **params) for i in range(100))
        found = [model.fit(*history(seed=model.random_state)).threshold_ for model in models]
        return norm.sf(np.array(found) - 1).mean()

    assert mean_fpr() == pytest.approx(0.05, abs=0.005)
    assert mean_fpr(time_ordered=False) > 0.1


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


@pytest.mark.parametrize("cls", ESTIMATORS)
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


@pytest.mark.parametrize("as_text", [False, True])
def test_dates_that_run_backwards_are_refused(as_text):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) // 100, "D")
    days = days.astype(str) if as_text else days
    with pytest.raises(ValueError, match="column 'day' run backwards"):
        wrapper().fit(X.assign(day=days[::-1], note="a"), y)
    expected = wrapper().fit(X, y).threshold_
    assert wrapper().fit(X.assign(expiry=days[::-1], day=days), y).threshold_ == expected
    born = np.random.default_rng(0).permutation(days)
    assert wrapper().fit(X.assign(born=born), y).threshold_ == expected


def test_what_time_order_does_not_combine_with():
    assert len(wrapper(fpr=0.1, cv=TimeSeriesSplit(4)).fit(X, y).estimator_.rows_) == 1600
    assert wrapper(cross_fit="auto").fit(X, y).operating_point_.source == "held_out"
    for params, labels, message in [
        ({"cv": [(np.arange(1000, 2000), np.arange(1000))]}, y, "later than its training rows"),
        ({"cross_fit": True}, y, "Drop time_ordered"),
        ({"time_ordered": "day"}, y, "time_ordered"),
        ({}, np.arange(2000) // 10 == 198, r"\[True\] occur in no earlier row"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            wrapper(**params).fit(X, labels)
