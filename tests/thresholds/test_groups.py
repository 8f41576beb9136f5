import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, GroupShuffleSplit, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktop import (
    OperatingPointClassifier,
    RankRegClassifier,
    TopKClassifier,
    choose_threshold,
    operating_point_report,
)
from sktop.data.splits import Folds
from sktop.thresholds.design_effect import effective_rows, effective_rows_by_rank
from tests.support import quick


def patients(n=300, copies=6, seed=0):
    """Return near-copies of each patient, which a flexible model learns by heart."""
    rng = np.random.default_rng(seed)
    sick = rng.random(n) < 0.4
    centres = rng.normal(size=(n, 8)) + np.eye(8)[0] * sick[:, None]
    ids = rng.permutation(np.repeat(np.arange(n), copies))
    return centres[ids] + 0.01 * rng.normal(size=(len(ids), 8)), sick[ids].astype(int), ids


class Spy(LogisticRegression):
    """Keeps the last column of what it was fitted on, and the groups."""

    def fit(self, X, y, groups=None):
        self.seen_, self.groups_ = X[:, -1], groups
        return super().fit(X, y)


def test_effective_rows_of_copies_and_of_independent_rows():
    hits, ones = np.repeat(np.arange(50) < 10, 4), np.ones(200)
    # Fifty groups of equal rows; one degree of freedom goes to the mean.
    assert effective_rows(hits, ones, np.arange(200) // 4) == pytest.approx(49)
    assert effective_rows(hits, ones, np.arange(200) % 10) == pytest.approx(200)
    assert effective_rows(hits & False, ones, np.arange(200) // 4) == pytest.approx(50)


def test_folds_keep_groups_whole_and_cover_every_row():
    _, y, ids = patients()
    rows = np.arange(len(y))
    folds = Folds(rows, y, 1 / 6, np.random.default_rng(0), every_class=False, groups=ids)
    splits = [folds.split(member) for member in range(6)]
    assert all(not set(ids[a]) & set(ids[b]) and len(a) + len(b) == len(y) for a, b in splits)
    assert sorted(np.concatenate([b for _, b in splits])) == rows.tolist()
    assert all(abs(y[b].mean() - y.mean()) < 0.03 for _, b in splits)


@pytest.mark.parametrize("params", [{}, {"cross_fit": True, "cv": 2}])
def test_near_copies_keep_the_rate_only_with_groups(params):
    X, y, ids = patients(300, 9)
    X_new, y_new, _ = patients(600, 1, seed=1)
    knn = KNeighborsClassifier(60, weights="distance")
    model = OperatingPointClassifier(knn, tpr=0.9, random_state=0, **params)
    assert operating_point_report(model.fit(X, y), X_new, y_new).tpr < 0.2
    assert operating_point_report(model.fit(X, y, groups=ids), X_new, y_new).tpr > 0.8


@pytest.mark.parametrize(
    ("cls", "cross_fit"),
    [(RankRegClassifier, False), (RankRegClassifier, True), (TopKClassifier, False)],
)
def test_no_group_is_on_two_sides_of_any_split(cls, cross_fit, monkeypatch):
    X, y, ids = patients(200, 3)
    splits, split = [], Folds.split
    monkeypatch.setattr(Folds, "split", lambda *a: splits.append(split(*a)) or splits[-1])
    extra = {"coverage": 0.8} if cls is TopKClassifier else {}
    quick(cls, cross_fit=cross_fit, max_epochs=1, **extra).fit(X, y, groups=[f"p{i}" for i in ids])
    assert splits
    for training, validation in splits:
        held_out = np.setdiff1d(np.arange(len(y)), np.union1d(training, validation))
        assert bool(len(held_out)) != cross_fit
        assert sum(len(set(ids[part])) for part in (training, validation, held_out)) == 200


def test_copies_in_groups_get_the_threshold_of_their_originals():
    scores, ids = np.random.default_rng(0).normal(size=500), np.arange(4000) // 8
    target = {"fpr": 0.1, "confidence": 0.95}
    originals = choose_threshold([0] * 500, scores, **target).fpr
    grouped = choose_threshold(0 * ids, scores[ids], groups=ids, **target).fpr
    assert originals - 0.005 < grouped <= originals
    assert grouped < choose_threshold(0 * ids, scores[ids], **target).fpr


def test_a_confidence_allows_for_correlated_scores_whose_errors_look_independent():
    # A group's two scores are close, but no group has two of the highest tenth.
    ids = np.arange(2000) % 1000
    scores = np.append(np.arange(1000), np.arange(1000) - 200.5)
    assert effective_rows_by_rank(scores, np.ones(2000), ids) < 1200
    assert effective_rows(scores >= 800, np.ones(2000), ids) == pytest.approx(2000)
    alone, grouped = (
        choose_threshold(0 * ids, scores, fpr=0.1, confidence=0.95, groups=x) for x in (None, ids)
    )
    assert grouped.n_alerts < alone.n_alerts - 5


def test_a_confidence_needs_as_many_groups_as_rows():
    scores, ids = np.random.default_rng(0).normal(size=14_950), np.arange(14_950) // 50
    assert choose_threshold(0 * ids, scores, fpr=0.01, confidence=0.95, groups=ids).fpr < 0.01
    with pytest.raises(ValueError, match="at least 299 groups, but they come from 298"):
        choose_threshold(0 * ids, scores, fpr=0.01, confidence=0.95, groups=ids % 298)


def test_too_few_groups_for_a_confidence():
    X, y, ids = patients(30, 40)
    with pytest.raises(ValueError, match=r"at least 20 groups.*confidence=None"):
        quick(RankRegClassifier, confidence=0.9).fit(X, y, groups=ids)
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    with pytest.raises(ValueError, match=r"at least 20 groups.*confidence=None"):
        OperatingPointClassifier(frozen, tpr=0.8, confidence=0.9).fit(X, y, groups=ids)
    with pytest.raises(ValueError, match="groups describes X alone"):
        quick(confidence=0.9).fit(X, y, groups=ids, X_val=X + 1, y_val=y)


def test_groups_of_one_row_change_nothing():
    X, y, _ = patients(400, 1)
    assert quick().fit(X, y, groups=np.arange(400)).threshold_ == quick().fit(X, y).threshold_


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [None, GroupShuffleSplit(1, random_state=0)])
def test_the_wrapper_hands_groups_on(routing, cv):
    X, y, ids = patients()
    X = np.column_stack([X, ids])
    with sklearn.config_context(enable_metadata_routing=routing):
        spy = Spy(max_iter=500).set_fit_request(groups=True) if routing else Spy(max_iter=500)
        model = OperatingPointClassifier(make_pipeline(spy), fpr=0.1, cv=cv, random_state=0)
        inner = model.fit(X, y, groups=pd.Series(ids)).estimator_[-1]
    assert np.array_equal(inner.seen_, inner.groups_)
    assert set(np.bincount(inner.groups_)) == {0, 6}


def test_the_wrapper_hands_groups_to_a_search_that_splits_by_them():
    X, y, ids = patients()
    search = GridSearchCV(make_pipeline(Spy()), {"spy__C": [1]}, cv=GroupKFold(2))
    model = OperatingPointClassifier(search, fpr=0.1).fit(X, y, groups=ids)
    assert set(np.bincount(model.estimator_.best_estimator_[-1].groups_)) == {0, 6}


def test_a_splitter_that_parts_groups_is_refused():
    X, y, ids = patients()
    model = OperatingPointClassifier(LogisticRegression(), fpr=0.1, cv=KFold(3), cross_fit=True)
    with pytest.raises(ValueError, match="groups on both of its sides"):
        model.fit(X, y, groups=ids)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_a_pipeline_in_a_search(routing):
    X, y, ids = patients(200, 3)
    pipeline = make_pipeline(StandardScaler(), quick(max_epochs=1))
    search = GridSearchCV(pipeline, {}, cv=GroupKFold(2), error_score="raise")
    extra = {} if routing else {"deeptoppushclassifier__groups": ids}
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, groups=ids, **extra)
    direct = quick(max_epochs=1).fit(StandardScaler().fit_transform(X), y, groups=ids)
    assert search.best_estimator_[-1].threshold_ == direct.threshold_


def test_a_report_of_copies_has_the_interval_of_the_originals():
    X, y, ids = patients(400, 8)
    model = LogisticRegression().fit(X, y)
    first = np.unique(ids, return_index=True)[1]
    grouped = operating_point_report(model, X, y, groups=ids).interval("tpr")
    assert grouped == pytest.approx(
        operating_point_report(model, X[first], y[first]).interval("tpr"), abs=0.01
    )
    assert np.ptp(operating_point_report(model, X, y).interval("tpr")) < np.ptp(grouped) / 2
