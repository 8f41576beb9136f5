"""Features of two columns."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from sktop.learners.table.families.base import Inputs
from sktop.learners.table.families.pairs import Pairs
from sktop.learners.table.pair_search import DIFFERENCE, PRODUCT, RATIO
from tests.learners.test_features import learn
from tests.support import quick


def accounts(n=2000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(0, 1, (n, 4)), columns=["debt", "income", "age", "amount"])
    X["shop"] = pd.Categorical(rng.integers(25, size=n))
    X["amount"] += 10 * X["shop"].astype(int)
    return X


def chosen(layer, X):
    return [name for part in layer.derived for name in part.names(list(X))]


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("debt / income", "debt / income"),
        ("debt - income", "debt - income"),
        ("debt * income", "debt * income"),
        ("amount % 10", "amount - its mean by shop"),
    ],
)
def test_the_pair_behind_the_labels_is_chosen(expression, name):
    X = accounts()
    truth = X.eval(expression)
    y = truth.between(*truth.quantile([0.55, 0.72]))
    assert name in chosen(learn(X, y.to_numpy())[0], X)


def test_an_additive_truth_gets_no_pair():
    X = accounts()
    y = np.log(X["debt"]) + (X["age"] > 1) + np.random.default_rng(1).logistic(size=len(X)) > 2
    assert chosen(learn(X, y.to_numpy())[0], X) == []


def test_values_worked_by_hand_with_zeros_gaps_and_unseen_categories():
    pairs = Pairs(
        columns=[[0, 1], [0, 1], [0, 1], [0, 2]],
        operations=[RATIO, DIFFERENCE, PRODUCT, DIFFERENCE],
        means=[[0.0] * 3] * 3 + [[5.0, 1.0, 2.0]],
        uses_mean=[False, False, False, True],
        members=[[True] * 4],
    )
    rows = [[3, 1, 0], [3, -1, 1], [3, 0, -1], [0, 0, np.nan], [np.nan, 1, 0]]
    expected = [
        [0.75, 2, 3, 2],
        [-0.75, 4, -3, 1],
        [1, 3, 0, -2],
        [np.nan, 0, 0, -5],
        [np.nan] * 4,
    ]
    assert_allclose(pairs(Inputs(torch.tensor(rows), torch.float64)), expected)


def test_a_member_chooses_without_the_labels_of_its_fold():
    X = accounts(4000)
    folds = learn(X, fraction=0.5, n_members=2)[2]
    y, held_out = np.arange(len(X)) % 2, folds.split(0)[1]
    y[held_out] = (X["debt"] / X["income"]).between(1, 2)[held_out]
    layer = learn(X, y, n_members=2, folds=folds)[0]
    assert layer.derived[0].chosen_by(2)[:, chosen(layer, X).index("debt / income")].tolist() == [
        False,
        True,
    ]


def test_no_mean_of_fewer_than_three_rows_is_stored():
    X = accounts()
    y = (X["amount"] % 10 > 2).to_numpy()
    X.loc[X.index[X["shop"] == 7][2:], "amount"] = np.nan
    layer = learn(X, y)[0]
    means = layer.derived[0].means[chosen(layer, X).index("amount - its mean by shop")]
    truth = X.groupby(X["shop"].astype(str))["amount"].mean()
    truth["7"] = X["amount"].mean()
    assert_allclose(means[1:26], truth)


@pytest.fixture(scope="module")
def fitted():
    X = accounts()
    y = (X["debt"] / X["income"]).between(1, 1.5) | (X["amount"] % 10 > 4)
    model = quick(max_epochs=8).fit(X, y)
    assert {"debt / income", "amount - its mean by shop"} <= set(chosen(model.module_.encoding, X))
    X.loc[:20, "income"], X.loc[10:30, "debt"], X.loc[25:40, "amount"] = 0, 0, np.nan
    return model, X[:200]


def test_explain_credits_a_pair_to_its_columns(fitted):
    model, X = fitted
    result = model.explain(X)
    assert_allclose(result.values.sum(axis=1) + result.base_values, model.score_samples(X))
    debt, income, age, *_ = model.feature_importances_
    assert min(debt, income) > 3 * age


@pytest.mark.slow
def test_onnx_computes_the_pairs(fitted, tmp_path):
    model, X = fitted
    model.to_onnx(tmp_path / "model.onnx")
    inputs = {name: X[name].to_numpy() for name in X} | {"shop": X["shop"].astype(str).tolist()}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    labels, decisions = session.run(["label", "decision"], inputs)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(decisions, model.decision_function(X), atol=1e-6)
