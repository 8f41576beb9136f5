"""How the built-in network reads a column of vectors."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from sktop import TopKClassifier
from tests.learners.test_features import learn
from tests.support import binary, quick


def test_a_vector_has_one_scale_and_no_bins():
    vectors = np.random.default_rng(0).normal(size=(400, 3)) * [1, 2, 3]
    layer = learn(pd.DataFrame({"v": list(vectors)}))[0]
    z = (vectors - vectors.mean(axis=0)) / (0.5 * np.sqrt(vectors.var(axis=0).mean()))
    features = layer(torch.tensor(np.c_[np.zeros(400), vectors])).dense[0]
    assert_allclose(features, z / np.sqrt(1 + (z / 3) ** 2))


def test_a_vector_alone_is_learnt_and_is_one_column_in_explain():
    X, y = binary(800, d=30, shift=3)
    X = pd.DataFrame({"v": list(X)})
    X.loc[::50, "v"] = None
    model = quick().fit(X[:600], y[:600])
    assert roc_auc_score(y[600:], model.score_samples(X[600:])) > 0.9
    result = model.explain(X)
    assert result.feature_names == ["v"]
    assert_allclose(result.values[:, 0] + result.base_values, model.score_samples(X))


def test_the_networks_without_it_win_where_a_vector_says_nothing():
    X, y = binary(800, shift=3)
    noise = np.random.default_rng(1).normal(size=(800, 300))
    model = quick(max_epochs=15).fit(pd.DataFrame(X).rename(columns=str).assign(v=list(noise)), y)
    assert len(model.feature_importances_) == 5
    assert model.feature_importances_[-1] < 0.05


@pytest.mark.parametrize("params", [{}, {"kinds": ("ramps",)}])
def test_a_vector_helps_beside_words(params):
    rng = np.random.default_rng(0)
    by_word, by_vector = rng.integers(2, size=(2, 900))
    X = pd.DataFrame(
        {
            "note": [
                f"ticket {i} about a {'card' if x else 'loan'}" for i, x in enumerate(by_word)
            ],
            "v": list(rng.normal(size=(900, 8)) + 2 * by_vector[:, None]),
        }
    )
    y = 2 * by_word + by_vector
    model = quick(TopKClassifier, max_epochs=10, module_params=params)
    assert model.fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.9


def test_no_choice_of_kinds_leaves_words_unread():
    X, y = binary(600, shift=0)
    notes = [f"ticket {i} about a {'theft' if label else 'loan'}" for i, label in enumerate(y)]
    X = pd.DataFrame({"amount": X[:, 0], "note": notes})
    model = quick(module_params={"kinds": ("both",)}).fit(X[:400], y[:400])
    assert roc_auc_score(y[400:], model.score_samples(X[400:])) > 0.99
