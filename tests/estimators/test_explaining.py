"""Reasons, where the truth is known."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_selection import RFE, SelectFromModel

from sktop import RankRegClassifier, TopKClassifier
from tests.support import MLP, ROOT, binary, multiclass, quick, table


def totals(result):
    return result.values.sum(axis=1) + result.base_values


def claims(n=500, seed=0):
    X, y = table(n, seed)
    rng = np.random.default_rng(seed + 100)
    X["shop"], X["till"] = (pd.Categorical(rng.integers(30, size=n)) for _ in range(2))
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D")
    return X.assign(currency="EUR", rate=1.0), y


def as_sparse(X, y):
    X[:, 1:] *= X[:, 1:] > 1
    return sparse.csr_array(X), y


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (quick(), *claims()),
        (quick(), *as_sparse(*binary())),
        (quick(RankRegClassifier, pos_label=2), *multiclass()),
        (quick(TopKClassifier), *claims()),
        (quick(TopKClassifier, objective="ldam"), *as_sparse(*multiclass())),
    ],
)
def test_contributions_add_up_to_the_score(model, X, y):
    result = model.fit(X, y).explain(X)
    if isinstance(model, TopKClassifier):
        decision = model.decision_function(X)
        expected = decision.max(axis=1) if decision.ndim == 2 else np.abs(decision)
    else:
        expected = model.score_samples(X)
        assert np.ptp(result.base_values) < 1e-9
        assert abs(result.base_values[0] - expected.mean()) < 0.15 * expected.std()
    assert result.values.shape == X.shape
    assert_allclose(totals(result), expected, atol=1e-9)
    with torch.inference_mode():
        assert_allclose(model.explain(X[:1]).values, result.values[:1], atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.slow
def test_a_network_without_hidden_layers_gets_its_own_terms_back(container):
    X, y = binary()
    X[:, 1:3] *= X[:, 1:3] > 0
    # One network alone, since the asinh mean of several is not additive.
    model = quick(n_members=1, module_params={"hidden_sizes": (), "kinds": ("both",)})
    values = model.fit(container(X), y).explain(container(X)).values
    for j in range(X.shape[1]):
        changed = X.copy()
        changed[:, j] = X[0, j]
        effect = model.score_samples(container(X)) - model.score_samples(container(changed))
        assert_allclose(values[:, j] - values[0, j], effect, atol=1e-9)


def test_a_linear_network_gets_its_contributions_worked_by_hand():
    X, y = binary()
    model = quick(n_members=1, module_params={"hidden_sizes": (), "kinds": ("smooth",)}).fit(X, y)
    weights = np.array([2.0, -1.0, 0.0, 0.5])
    model.module_.networks[0].weights[0].data[0, :, 0] = torch.from_numpy(weights)
    smooth = model.module_.encoding.state()["smooth"]
    z = (X - smooth["centres"]) / smooth["scales"]
    expected = weights * z / np.sqrt(1 + (z / 3) ** 2)
    values = model.explain(X).values
    assert_allclose(values - values[0], expected - expected[0], atol=1e-9)


@pytest.mark.slow
def test_the_terms_of_an_additive_truth_are_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["line", "bend", "noise"])
    X["shop"] = pd.Categorical(rng.integers(30, size=len(X)))
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=len(X)), "D")
    terms = {
        "line": 2 * X["line"],
        "bend": 2.5 * X["bend"].abs(),
        "shop": 2.5 * (X["shop"].astype(int) % 3 == 0),
        "day": 2.5 * (X["day"].dt.day_of_week >= 5),
    }
    y = sum(terms.values()) + rng.logistic(size=len(X)) > 5
    model = quick(max_epochs=10, objective="cross_entropy").fit(X, y)
    values = pd.DataFrame(model.explain(X).values, columns=X.columns)
    for name, term in terms.items():
        assert np.corrcoef(values[name], term)[0, 1] > 0.9, name
    importances = pd.Series(model.feature_importances_, X.columns)
    assert importances["noise"] < importances.drop("noise").min() / 3
    assert_allclose(importances, values.abs().mean() / values.abs().mean().sum(), atol=0.04)


@pytest.fixture(scope="module")
def fitted():
    return quick(max_epochs=15).fit(*claims())


def test_columns_that_are_never_used_get_nothing(fitted):
    X, _ = claims(40, seed=1)
    result = fitted.explain(X.assign(currency="USD", rate=1.3))
    assert result.feature_names[-2:] == ["currency", "rate"]
    assert not result.values[:, -2:].any()
    assert not fitted.feature_importances_[-2:].any()


def test_reasons_and_importances_are_saved(fitted):
    X, _ = claims(40, seed=1)
    loaded = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(loaded.feature_importances_, fitted.feature_importances_)
    assert_array_equal(
        loaded.explain(pl.from_pandas(X.astype({"shop": int, "till": int}))).values,
        fitted.explain(X).values,
    )


@pytest.mark.parametrize("name", ["channel", "day"])
def test_shap_scatters_a_column_with_gaps(fitted, name):
    X, _ = claims(40, seed=1)
    X.loc[:4, name] = None
    shap.plots.scatter(shap.Explanation(**fitted.explain(X))[:, name], show=False)
    axes = plt.gcf().axes[0]
    assert len(axes.collections[0].get_offsets()) == len(X)
    assert "(missing)" in {label.get_text() for label in axes.get_xticklabels()}
    plt.close("all")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_shap_draws_the_users_own_values(fitted):
    X, _ = claims(40, seed=1)
    X.loc[0, ["channel", "day"]] = "pigeon", pd.Timestamp("2024-02-29")
    explanation = shap.Explanation(**fitted.explain(X))
    shap.plots.waterfall(explanation[0], show=False)
    labels = {label.get_text() for label in plt.gcf().axes[0].get_yticklabels()}
    assert {"pigeon = channel", "2024-02-29 = day"} <= labels
    plt.close("all")
    top = shap.plots.beeswarm(explanation, show=False).get_yticklabels()[-2:]
    assert {label.get_text() for label in top} == {"amount", "channel"}
    plt.close("all")


@pytest.mark.parametrize(
    "selector", [SelectFromModel(quick(), max_features=1), RFE(quick(), n_features_to_select=1)]
)
def test_selectors_find_the_column_that_matters(selector):
    X, y = binary()
    assert selector.fit(X[:, ::-1], y).get_support(indices=True).tolist() == [3]


def test_a_module_of_ones_own_is_told_what_to_use():
    X, y = binary()
    model = quick(module=MLP).fit(X, y)
    with pytest.raises(TypeError, match="permutation_importance"):
        model.explain(X)
    with pytest.raises(AttributeError, match="permutation_importance"):
        model.feature_importances_  # noqa: B018
    assert not hasattr(quick(), "feature_importances_")


def test_a_model_of_format_1_explains_but_has_no_importances():
    model = pickle.loads((ROOT / "tests/saved/format_1/table.pkl").read_bytes())
    X, _ = table(40)
    assert_allclose(totals(model.explain(X)), model.score_samples(X), atol=1e-9)
    with pytest.raises(AttributeError, match="Fit it again, or take"):
        model.feature_importances_  # noqa: B018


def test_by_word_names_the_words_behind_a_score():
    rng = np.random.default_rng(0)
    words = rng.choice(["refund", "hello", "card", "thanks", "late", "parcel"], (600, 3))
    notes = [f"{' '.join(row)} x{i}" for i, row in enumerate(words)]
    X = pd.DataFrame({"age": rng.normal(size=600), "note": notes, "fee": rng.normal(size=600)})
    model = quick(max_epochs=10).fit(X, (words == "refund").any(axis=1))
    new = pd.DataFrame({"age": 0.0, "note": ["Refund, card!", "card unheard", None], "fee": 1.0})
    result, by_column = model.explain(new, by_word=True), model.explain(new)

    assert result.feature_names == ["age", "note: card", "note: refund", "note: (remainder)", "fee"]
    assert result.data[:, 1:3].tolist() == [[True, True], [True, False], [False, False]]
    assert result.values[0].argmax() == 2
    assert not result.values[1:, 2].any()
    assert_allclose(result.values[:, 1:4].sum(axis=1), by_column.values[:, 1])
    assert_allclose(totals(result), model.score_samples(new))


def test_by_word_changes_nothing_without_text(fitted):
    X, _ = claims(5, seed=1)
    assert_array_equal(fitted.explain(X, by_word=True).values, fitted.explain(X).values)
