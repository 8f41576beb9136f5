"""Input that would make a threshold miss its target without a word."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from imblearn.over_sampling import ADASYN, SMOTE, SMOTENC, RandomOverSampler
from imblearn.pipeline import make_pipeline
from scipy import sparse
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sktop import (
    OperatingPointClassifier,
    RankRegClassifier,
    TopKClassifier,
    choose_threshold,
    operating_point_report,
)
from sktop.data.dataset import read_data
from sktop.data.duplicates import check_disjoint, group_duplicates
from sktop.data.oversampling import check_not_oversampled
from tests.support import binary, quick

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)

rng = np.random.default_rng(0)
y = rng.random(3000) < 0.1
X = rng.normal(size=(3000, 4)) + np.eye(4)[0] * 2 * y[:, None]
names = np.where(y, "fraud", "ok")
frame = pd.DataFrame(X, columns=list("abcd"))
BOTH = np.ones(2, dtype=bool)


def wrapper(estimator=None, **params):
    return OperatingPointClassifier(estimator or LogisticRegression(), random_state=0, **params)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("sampler", "rows"),
    [
        (SMOTE(), X),
        (SMOTE(sampling_strategy=0.3), X.astype(np.float32)),
        (SMOTE(), sparse.csr_matrix(X)),
        (ADASYN(), frame),
        (SMOTENC(["e"]), frame.assign(e=rng.choice(["p", "q"], 3000))),
        (RandomOverSampler(), frame.assign(e="text")),
        (RandomOverSampler(), sparse.csr_matrix(X)),
    ],
)
def test_oversampled_rows_are_refused(sampler, rows, shuffled):
    rows, labels = sampler.set_params(random_state=0).fit_resample(rows, y)
    if shuffled:
        order = np.random.default_rng(0).permutation(len(labels))
        rows, labels = getattr(rows, "iloc", rows)[order], labels[order]
    with pytest.raises(ValueError, match="class True look oversampled"):
        check_not_oversampled(read_data(rows, labels), BOTH)


@pytest.mark.parametrize("model", [quick(RankRegClassifier, max_epochs=2), wrapper(tpr=0.9)])
def test_oversampling_belongs_inside_the_wrapper(model):
    pipeline = make_pipeline(SMOTE(random_state=0), model)
    with pytest.raises(ValueError, match=r"OperatingPointClassifier\(make_pipeline\(SMOTE"):
        pipeline.fit(X, y)
    assert operating_point_report(wrapper(pipeline, tpr=0.9).fit(X, y), X, y).tpr > 0.8


def test_a_tensor_is_checked_as_an_array_is():
    rows, labels = SMOTE(random_state=0).fit_resample(X, y)
    with pytest.raises(ValueError, match="look oversampled"):
        wrapper(tpr=0.9).fit(torch.tensor(rows), labels)


def test_whole_numbers_that_were_oversampled_are_refused():
    rows = (frame * 1000).astype(int)
    with pytest.raises(ValueError, match="make the classes exactly equal"):
        check_not_oversampled(read_data(*SMOTE(random_state=0).fit_resample(rows, y)), BOTH)


@pytest.mark.parametrize("sampler", [SMOTE(random_state=0), RandomOverSampler(random_state=0)])
def test_an_fpr_holds_with_oversampled_positives(sampler):
    model = wrapper(fpr=0.05).fit(*sampler.fit_resample(X, y))
    assert model.predict(np.random.default_rng(1).normal(size=(20_000, 4))).mean() < 0.07


def nearest_neighbours(**params):
    """Return a model that knows its training rows by heart."""
    return wrapper(KNeighborsClassifier(50, weights="distance"), **params)


@pytest.mark.parametrize(
    ("copies", "params"),
    [
        (2, {}),
        (2, {"cross_fit": True}),
        (2, {"cv": 4, "cross_fit": True}),
        (12, {"cv": ShuffleSplit(1, test_size=0.25, random_state=0)}),
    ],
)
def test_repeated_rows_keep_the_rate(copies, params):
    rows, labels = binary(600)
    order = np.random.default_rng(0).permutation(600 * copies) % 600
    model = nearest_neighbours(tpr=0.8, **params).fit(rows[order], labels[order])
    assert operating_point_report(model, *binary(2000, seed=1)).tpr > 0.7


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        sparse.csr_array,
        lambda rows: rows.reshape(-1, 2, 2),
        lambda rows: [str(row) for row in rows.tolist()],
        lambda rows: pd.DataFrame({"one": 1.0, "tags": rows.tolist()}),
        lambda rows: pl.DataFrame({"one": [1] * 100, "text": list(map(str, rows[:, 0]))}),
    ],
)
def test_equal_rows_are_a_group_in_any_container(convert):
    originals = np.append(np.arange(60), [*range(20), *[59] * 20])
    data = group_duplicates(read_data(convert(X[originals]), y[originals]), 1)
    # The 21 rows of the common value stay apart.
    assert data.groups.tolist() == [*range(60), *range(20), *range(60, 80)]


IDS = [np.arange(900), np.arange(900.0)[::-1], [f"L-{i}" for i in range(900)]]


@pytest.mark.parametrize("ids", IDS)
def test_copies_are_found_whatever_identifier_they_carry(ids):
    rows, labels = pd.concat([frame[:300]] * 3).assign(id=ids), np.tile(y[:300], 3)
    for table in (rows, rows.to_numpy()):
        assert group_duplicates(read_data(table, labels), 1).groups.tolist() == [*range(300)] * 3
    with pytest.raises(ValueError, match="100% of the rows of X_val"):
        check_disjoint(read_data(rows[:300], y[:300]), read_data(rows[600:], y[:300]))


def test_row_numbers_or_a_dropped_column_do_not_move_the_threshold():
    rows, labels = binary(600)
    rows, labels = np.c_[np.tile(rows, (3, 1)), np.arange(1800)], np.tile(labels, 3)
    first = FunctionTransformer(lambda rows: rows[:, :4])
    model = wrapper(make_pipeline(first, KNeighborsClassifier(50, weights="distance")), tpr=0.8)
    assert model.fit(rows, labels).threshold_ == model.fit(rows[:, :4], labels).threshold_
    rows[:, 4] /= 7
    assert group_duplicates(read_data(rows, labels), 1).groups is None
    assert group_duplicates(read_data(rows, labels, columns={4: "drop"}), 1).groups.max() == 599


def test_an_identifier_beside_discrete_columns_makes_no_groups():
    for rows in (X > 0, X.round(), (2 * X[:, :2]).round(1)):
        assert group_duplicates(read_data(np.c_[rows, np.arange(3000)], y), 1).groups is None


def test_real_rows_that_resemble_oversampled_ones_are_taken():
    rng = np.random.default_rng(1)
    is_fraud = rng.random(3000) < 0.4
    amount, balance = rng.lognormal(5, 1, (2, 3000)).round(2)
    emptied = np.c_[np.where(is_fraud, balance, amount), balance]
    spam = np.where(is_fraud[:, None], X[rng.integers(100, size=3000)], X + 1)
    added = np.r_[y, [True] * (3000 - 2 * y.sum())]
    balanced = (1000 * rng.normal(2 * added[:, None], size=(len(added), 4))).astype(int)
    for rows, labels in [(emptied, is_fraud), (spam, is_fraud), (balanced, added)]:
        assert check_not_oversampled(read_data(rows, labels), BOTH) is None
    # The spam's copies stay on one side of the split.
    assert len(set(group_duplicates(read_data(spam, is_fraud), 1).groups[is_fraud])) == 100


def test_copies_of_discrete_rows_are_groups_and_errors_say_so():
    groups = group_duplicates(read_data(np.tile(X.round(), (2, 1)), np.tile(y, 2)), 1).groups
    _, cell, sizes = np.unique(X.round(), axis=0, return_inverse=True, return_counts=True)
    assert np.array_equal(groups[:3000] == groups[3000:], sizes[cell.ravel()] <= 5)
    with pytest.raises(ValueError, match=r"(?s)299 groups.*each set of equal rows counts as one"):
        wrapper(fpr=0.01, confidence=0.95).fit(np.tile(X[:300], (2, 1)), np.tile(y[:300], 2))


def test_one_column_holds_categories_unless_its_rows_were_copied_alike():
    merchants = np.random.default_rng(0).integers(500, size=3000)
    assert group_duplicates(read_data(merchants[:, None], merchants % 9 == 0), 1).groups is None
    copied = group_duplicates(read_data(np.tile(X[:, :1], (3, 1)), np.tile(y, 3)), 1)
    assert copied.groups.tolist() == [*range(3000)] * 3


def test_discrete_or_distinct_rows_get_no_groups():
    circle = np.exp(2j * np.pi * np.arange(3000) / 3000).view(float).reshape(-1, 2)
    for rows in (X, circle, X > 0, X.round(), np.vstack([X[:-5], X[:5]])):
        assert group_duplicates(read_data(rows, y), 1).groups is None


@pytest.mark.parametrize("order", [np.arange(3000), np.argsort(X[:, 0] > 0, kind="stable")])
@pytest.mark.parametrize(
    "rows", [X, X.round(), X.round(1)[:, :2], X > 0, np.where(X[:, [0]] < -0.4, 0, X), X[:, :1]]
)
def test_natural_repeats_are_taken(rows, order):
    data = read_data(rows[order], X[order, 0] > 0)
    assert check_not_oversampled(data, BOTH) is None


def test_recoded_labels_are_refused_and_minority_survives_them():
    def scores(model):
        return cross_val_predict(model, X, names, cv=2, method="decision_function")

    with pytest.raises(ValueError, match=r"% of the rows.*pos_label='minority'"):
        scores(wrapper(fpr=0.05))
    model = wrapper(fpr=0.05, pos_label="minority")
    assert np.mean(scores(model)[~y] < 0) == pytest.approx(0.05, abs=0.03)
    for ensemble in (BaggingClassifier(wrapper(fpr=0.05), 2), VotingClassifier([("w", wrapper())])):
        with pytest.raises(ValueError, match="pos_label='minority'"):
            ensemble.fit(X, names)
    assert quick(pos_label="minority").fit(X, ~y).pos_label_ is False
    named = np.where(y, "other", "minority")
    assert wrapper(fpr=0.1, pos_label="minority").fit(X, named).pos_label_ == "minority"


def test_a_pos_label_is_found_at_any_depth():
    search = GridSearchCV(wrapper(fpr=0.1, pos_label="ok"), {}, cv=2)
    assert wrapper(CalibratedClassifierCV(search, cv=2), fpr=0.1).fit(X, names).pos_label_ == "ok"


def test_the_wrapper_takes_an_inner_target():
    inner = wrapper(tpr=0.9, confidence=0.8).fit(X, y)
    for estimator in (FrozenEstimator(inner), make_pipeline(StandardScaler(), wrapper(inner))):
        for params, target in [
            ({}, "tpr=0.9 with confidence=0.8"),
            ({"confidence": 0.7}, "tpr=0.9 with confidence=0.7"),
            ({"fpr": 0.01}, "fpr=0.01"),
        ]:
            assert (
                str(wrapper(estimator, **params).fit(X[1:], y[1:]).operating_point_.target)
                == target
            )


def test_with_a_confidence_later_rows_set_the_threshold():
    (X_val, y_val), (X_new, y_new) = binary(3000, seed=1), binary(10_000, seed=2)
    model = quick(fpr=0.05, confidence=0.95).fit(*binary(1000), X_val=X_val + 0.7, y_val=y_val)
    assert 0.01 < operating_point_report(model, X_new + 0.7, y_new).fpr < 0.06
    assert model.operating_point_.n_negatives < np.sum(y_val == 0) / 2
    with pytest.warns(UserWarning, match="X_val cannot set the threshold, so rows of X do"):
        model.fit(*binary(1000), X_val=X_val[:60], y_val=y_val[:60])


def test_validation_rows_that_repeat_or_are_unscaled_are_refused():
    with pytest.raises(ValueError, match="100% of the rows of X_val are also in X"):
        quick().fit(frame, y, X_val=frame[:500], y_val=y[:500])
    pipeline, raw = make_pipeline(StandardScaler(), quick()), X + 3
    given = {"deeptoppushclassifier__X_val": raw[:500], "deeptoppushclassifier__y_val": y[:500]}
    with pytest.raises(ValueError, match=r"X_val.*transform_input"):
        pipeline.fit(raw[500:], y[500:], **given)
    quick().fit(X[500:].round(), y[500:], X_val=X[:500].round(), y_val=y[:500])


def test_the_heaviest_weight_counts_though_it_is_not_held_out():
    weights = np.ones(3000)
    weights[np.flatnonzero(~y)[:3]] = 200
    model = wrapper(fpr=0.05, cv=[(np.arange(1500), np.arange(1500, 3000))])
    with pytest.warns(UserWarning, match="such unequal weights"):
        assert model.fit(X, y, sample_weight=weights).operating_point_.fpr == 0


class ByPosition(LogisticRegression):
    """Like LightGBM, it takes a frame and ignores its names."""

    def fit(self, X, y):
        return super().fit(np.asarray(X), y)

    def decision_function(self, X):
        return super().decision_function(np.asarray(X))


def test_moved_columns_are_refused_where_they_matter():
    moved, model = frame[list("dcba")], wrapper(ByPosition()).fit(frame, y)
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="same order as they were in fit"):
            method(moved)
    columns = make_column_transformer((StandardScaler(), ["a", "b"]))
    model = wrapper(make_pipeline(columns, LogisticRegression())).fit(frame, y)
    assert np.array_equal(model.predict(moved), model.predict(frame))


@pytest.mark.parametrize("target", [{"fpr": 0.05}, {"tpr": 0.9}, {"top_fraction": 0.05}])
@pytest.mark.parametrize("rows", [np.ones((3000, 2)), (X[:, :1] > 1) * 1.0])
def test_ties_that_waste_the_rate_warn(target, rows):
    make = quick if "fpr" in target else wrapper
    with pytest.warns(UserWarning, match="tie at the score|beyond a score of exactly"):
        make(**target).fit(rows, y)


def test_ties_that_cost_nothing_do_not_warn():
    model = wrapper(DecisionTreeClassifier(), fpr=0.05).fit(X[:, :1] > 1, X[:, 0] > 1)
    assert model.predict([[False], [True]]).tolist() == [False, True]
    with pytest.warns(UserWarning, match="49% of the negative rows tie"):
        choose_threshold(np.arange(1100) >= 1000, [9] * 490 + [2] * 510 + [9] * 100, fpr=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "other"), [({"fpr": 0.1}, "tpr"), ({"tpr": 0.8}, "fpr")])
def test_validation_rows_give_the_other_rate(target, other):
    model = quick(cross_fit=False, **target).fit(*binary(6000))
    report, truth = model.operating_point_, operating_point_report(model, *binary(20_000, seed=1))
    assert report.from_validation == other
    assert "from validation" in repr(report)
    for rate in ("tpr", "fpr", "precision", "alert_rate"):
        assert getattr(report, rate) == pytest.approx(getattr(truth, rate), abs=0.06)


class Copies(LogisticRegression):
    """Like CatBoost, it copies a list that its constructor is given."""

    def __init__(self, columns=None):
        super().__init__()
        self.columns = list(columns)


def test_errors_from_inside_name_the_remedy():
    with pytest.raises(ValueError, match=r"SMOTE changes the rows.*FrozenEstimator"):
        wrapper(make_pipeline(SMOTE(), LogisticRegression())).fit(X, y, sample_weight=1 + y)
    with pytest.raises(RuntimeError, match="a tuple for CatBoost's cat_features"):
        wrapper(Copies([0])).fit(X, y)
    with pytest.raises(ValueError, match="OneVsRestClassifier passes sample_weight on only with"):
        wrapper(OneVsRestClassifier(LogisticRegression())).fit(X, y, sample_weight=1 + y)
    with pytest.raises(AttributeError, match="only with probability=True"):
        quick().predict_proba(X)


def test_routed_groups_do_not_follow_rows_through_a_sampler():
    pipeline = make_pipeline(SMOTE(random_state=0), wrapper(tpr=0.9))
    with config_context(enable_metadata_routing=True):
        model = wrapper(pipeline, tpr=0.9).fit(X, y, groups=np.arange(3000) // 2)
    assert operating_point_report(model, X, y).tpr > 0.8


def test_the_limit_on_classes():
    with pytest.raises(ValueError, match=r"20,000 classes.*at most 10,000"):
        TopKClassifier().fit(np.zeros((40_000, 2)), np.arange(40_000) // 2)


@pytest.mark.parametrize(
    "rows",
    [
        frame.assign(tags=[[1, 2]] * 3000),
        [{"a": a} for a in X[:, 0]],
    ],
)
def test_the_wrapper_takes_what_no_table_holds(rows):
    first = FunctionTransformer(lambda rows: pd.DataFrame(rows).iloc[:, :1].to_numpy())
    model = wrapper(make_pipeline(first, LogisticRegression()), fpr=0.05).fit(rows, X[:, 0] > 0)
    assert operating_point_report(model, rows, X[:, 0] > 0).tpr == 1
