"""What the built-in network learns from raw columns, and how its kinds train and mix."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics import roc_auc_score
from skorch.callbacks import Freezer

from sktop import TopKClassifier
from sktop.metrics import tpr_at_fpr
from sktop.modules.ensemble import shares_by_error
from sktop.training.muon import Muon, orthogonalizer
from tests.support import MLP, binary, quick, table
from tests.training.test_memory import peaks_of

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def halves(X, y, **params):
    """Fit on the even rows, and return the model with the odd ones."""
    model = quick(**{"n_members": 1, "max_epochs": 3, **params})
    return model.fit(X[::2], y[::2]), X[1::2], y[1::2]


def test_every_ninth_of_1500_merchants():
    merchant = np.random.default_rng(0).integers(1500, size=20_000)
    X = pd.DataFrame({"merchant": [f"m{x}" for x in merchant]})
    model, X, y = halves(X, merchant % 9 == 0, max_epochs=1)
    assert tpr_at_fpr(y, model.score_samples(X), fpr=0.01) > 0.9


@pytest.mark.parametrize("n_classes", [2, 40])
def test_the_exact_value_of_a_number_also_in_float32(n_classes):
    rng = np.random.default_rng(0)
    value = rng.integers(400, size=12_000)
    X, y = value[:, None] * 0.1 + 0.99, rng.integers(n_classes, size=400)[value]
    model, X, y = halves(X, y, cls=TopKClassifier, max_epochs=2)
    assert model.score(X.astype(np.float32), y) > 0.95


def test_a_weekend_night_in_the_weeks_to_come():
    minutes = np.sort(np.random.default_rng(0).integers(120 * 1440, size=4000))
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min")
    X, y = pd.DataFrame({"time": time}), (time.day_of_week >= 5) & (time.hour < 8)
    model = quick(n_members=1).fit(X[:3000], y[:3000])
    assert roc_auc_score(y[3000:], model.score_samples(X[3000:])) > 0.99


@pytest.mark.slow
def test_one_column_among_hundreds_of_noise_is_found():
    X = np.random.default_rng(0).exponential(size=(20_000, 301))
    model, X, y = halves(X, X[:, 0] > 5.6, fpr=0.01, n_members=None, max_epochs=None)
    assert tpr_at_fpr(y, model.score_samples(X), fpr=0.01) > 0.9


@pytest.mark.slow
def test_screening_many_noise_columns_does_not_flatter_the_out_of_fold_scores():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 5000)), np.arange(200) % 2
    model = quick(fpr=0.2, n_members=4, cross_fit=True, max_epochs=3).fit(X, y)
    assert model.operating_point_.tpr < 0.4  # 0.2 is chance
    assert np.count_nonzero(model.feature_importances_) <= 4 * 256


def test_rounding_noise_does_not_move_decisions():
    rng = np.random.default_rng(0)
    net, fee = rng.lognormal(5, 1, 3000), rng.choice([0.3, 1.1, 2.7], 3000)
    X = np.c_[(net + fee) - net, rng.normal(size=3000)]
    model, X, _ = halves(X, X[:, 1] + fee + rng.normal(size=3000) > 3)
    rounded = model.decision_function(X.astype(np.float32))
    np.testing.assert_allclose(rounded, model.decision_function(X), atol=1e-4)


def test_one_sparse_row_takes_no_memory_for_each_column():
    X, y = binary(200)
    X = sparse.hstack([X, sparse.random(200, 2**21, 1e-6, random_state=np.random.default_rng(0))])
    model, row = quick(max_epochs=1).fit(X, y), X.tocsr()[:1]
    assert max(peaks_of(lambda: model.predict(row))) < 2**18


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_many_rows_are_predicted_as_in_float64_also_next_to_the_threshold(layout):
    X, y = binary(5000)
    X = layout(np.c_[X, X[:, 1] > 1])
    model = quick(max_epochs=1).fit(X[:400], y[:400])
    for row in range(3):
        for offset in (-1e-11, 1e-11):
            model.threshold_ = model.score_samples(X[row : row + 1])[0] + offset
            np.testing.assert_array_equal(model.predict(X), model.decision_function(X) > 0)


def test_the_kinds_share_by_their_errors():
    assert shares_by_error([0.2, 0.2]) == [0.5, 0.5]
    first, second, third = shares_by_error([0.5, 0.6, 1.5])
    assert (first / second, third) == (pytest.approx(1.2 ** (1 / 0.3), rel=1e-3), 0)


def test_a_kind_trains_and_stops_as_it_would_alone():
    params = {"objective": "cross_entropy", "max_epochs": 60, "early_stopping": 2}
    X = binary(600)[0]
    mixed, alone = (
        quick(module_params=given, **params).fit(X, X[:, 1] * X[:, 2] > 0.3)
        for given in ({}, {"kinds": ("ramps",)})
    )
    assert len(mixed.history_) > len(alone.history_)
    weights = [model.module_.networks[0].state_dict() for model in (mixed, alone)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_the_score_is_the_asinh_mean_of_the_networks():
    X, y = binary()
    model = quick().fit(X, y)
    module = model.module_
    features = module.encoding(torch.tensor(X))
    scores = np.array([kind(features).detach()[..., 0].numpy() for kind in module.networks])
    mean = np.average(np.arcsinh(scores / 2).mean(axis=1), axis=0, weights=module.shares)
    np.testing.assert_allclose(model.score_samples(X), 2 * np.sinh(mean), atol=1e-6)


@pytest.mark.parametrize("module", [{}, {"module": MLP, "lr": 0.02}], ids=["built-in", "own"])
def test_an_objective_that_does_not_help_takes_at_most_a_quarter(module):
    X, y = binary(3000, shift=30)  # nothing is left to gain
    history = quick(max_epochs=None, n_members=1, **module).fit(X, y).history_
    steps = pd.DataFrame(history).groupby("objective")["train_batch_count"].sum()
    assert 0 < steps["pat_mat_np"] <= steps.sum() / 4


def test_n_jobs_changes_no_score():
    model, X = quick().fit(*table()), table(10_000)[0]
    scores = model.decision_function(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=3).decision_function(X), scores)


def test_a_frozen_layer_keeps_its_weights_under_mixed_precision():
    params = {"callbacks": [Freezer("weights.1")], "mixed_precision": True}
    short, long = (quick(max_epochs=n, **params).fit(*binary()).module_.networks[1] for n in (1, 4))
    assert torch.equal(short.weights[1], long.weights[1])
    assert not torch.equal(short.weights[0], long.weights[0])


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_sizes": ()},
        {"activation": "tanh"},
        {"dropout": 0.5},
        {"column_dropout": 0.5},
        {"n_bins": 2},
        {"supervised_bins": False},
        {"gates": False},
        {"l1": 1.0},
        {"averaging": 0},
        {"kinds": ("both",)},
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_setting_acts(change):
    X, y = binary(shift=3)
    usual, changed = (quick(module_params=x, max_epochs=2).fit(X, y) for x in ({}, change))
    assert not np.allclose(usual.score_samples(X), changed.score_samples(X))
    assert roc_auc_score(y, changed.score_samples(X)) > 0.7


@pytest.mark.parametrize(
    "params",
    [
        {"n_members": 10**6},
        {"n_members": 10**6, "module": MLP},
        {"module_params": {"hidden_sizes": (10**5, 10**5)}},
        {"module_params": {"hidden_sizes": (10**7,)}},
    ],
)
def test_a_huge_network_is_refused(params):
    with pytest.raises(ValueError, match="limit"):
        quick(**params).fit(*binary())


@pytest.mark.parametrize("shape", [(8, 8), (40, 8), (10, 8)])
def test_orthogonalizing_acts_on_the_singular_values_alone(shape):
    matrices = torch.tensor(np.random.default_rng(0).normal(size=(2, *shape)))
    left, values, right = torch.linalg.svd(matrices, full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left @ torch.diag_embed(values) @ right
    torch.testing.assert_close(matrices @ orthogonalizer(matrices), expected)


def test_muon_leaves_other_parameters_to_adamw():
    matrix, bias, twin = (torch.ones(shape, requires_grad=True) for shape in ((1, 4, 4), 3, 3))
    muon = Muon([matrix, bias], {matrix: (2.0, 3.0)}, lr=0.1, weight_decay=0.1)
    adamw = torch.optim.AdamW([twin], lr=0.1, weight_decay=0.1)
    matrix.grad, bias.grad, twin.grad = torch.eye(4)[None], torch.arange(3.0), torch.arange(3.0)
    muon.step(), adamw.step()
    torch.testing.assert_close(bias, twin)
    expected = 1 - 0.2 * 0.3 - 0.2 * 0.2 * 2 * orthogonalizer(torch.eye(4)[None])
    torch.testing.assert_close(matrix, expected)
    assert muon.param_groups[0]["lr"] == 0.1
