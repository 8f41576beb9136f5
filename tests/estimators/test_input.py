"""Data as users have it."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EarlyStopping, LRScheduler

from sktop import TopKClassifier
from sktop.losses import ALMLoss
from tests.support import ESTIMATORS, MLP, binary, linear, multiclass, quick, table


def scores_of(X, y, **params):
    return quick(**params).fit(X, y).score_samples(X)


@pytest.fixture(scope="module")
def model():
    return quick(max_epochs=15).fit(*table())


def test_a_raw_table_is_learned(model):
    X, y = table(seed=1)
    assert roc_auc_score(y == "ok", model.decision_function(X)) > 0.97
    assert model.feature_names_in_.tolist() == ["amount", "channel", "new"]
    with pytest.warns(UserWarning, match="no longer looks as it did in fit") as caught:
        assert np.isfinite(model.decision_function(X.assign(channel="pigeon", new=None))).all()
    # The label does not depend on "new", so the model hardly uses it.
    assert [str(warning.message).split("'")[1] for warning in caught] == ["channel"]
    assert model.encoder_.to_frame()["used"].tolist() == [True, True, False]


def test_columns_work_in_a_search_and_in_a_saved_model():
    X, y = table()
    codes = X["channel"].map({"shop": 1, "web": 2, "phone": 3})
    X = X.assign(channel=codes, leak=y == "fraud")
    grid = {"columns": [{"channel": "category", "leak": "drop"}, {1: "drop", -1: "drop"}]}
    search = GridSearchCV(quick(), grid, cv=2).fit(X, y)
    model = pickle.loads(pickle.dumps(search.best_estimator_))
    assert model.encoder_.to_frame()["kind"].tolist() == ["number", "category", "number", "drop"]
    np.testing.assert_array_equal(model.score_samples(X.assign(leak="?")), search.score_samples(X))


def test_columns_that_cannot_act_are_refused():
    X, y = binary()
    for rows, params, message in [
        (X, {"module": MLP}, "columns is for the built-in network"),
        (sparse.csr_array(X), {}, "columns is for a dense table"),
    ]:
        with pytest.raises(ValueError, match=message):
            quick(columns={0: "drop"}, **params).fit(rows, y)
    model = quick(warm_start=True, max_epochs=1).fit(X, y)
    with pytest.raises(ValueError, match="columns cannot change"):
        model.set_params(columns={0: "drop"}).fit(X, y)


def test_rare_dtypes_are_learned():
    X, y = binary()
    bands, whole = pd.cut(X[:, 0], 6), (X[:, 0] * 10).astype(int)
    for frame in (
        pd.DataFrame({"x": bands}),
        pd.DataFrame({"x": pd.arrays.IntervalArray(bands)}),
        pl.DataFrame({"x": pl.Series(whole, dtype=pl.Int128)}),
        pa.table(pl.DataFrame({"x": pl.Series(list(map(str, bands)), dtype=pl.Categorical)})),
    ):
        assert roc_auc_score(y, scores_of(frame, y)) > 0.8


def test_a_saved_model_reads_a_table_as_it_did():
    X, y = table()
    X["day"] = pd.date_range("2024-01-01", periods=len(X), freq="7h")
    model = quick().fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    respelt = X.assign(channel=X["channel"].str.upper(), day=X["day"].astype(str))
    np.testing.assert_array_equal(loaded.score_samples(respelt), model.score_samples(X))
    with pytest.warns(UserWarning, match="'amount' no longer looks"):
        loaded.predict(X.assign(amount=100 * X["amount"]))


def test_columns_typed_as_text_give_the_clean_tables_model():
    X, y = table()
    X["day"] = pd.date_range("2024-01-01", periods=len(X), freq="7h")
    amounts = ["?" if np.isnan(x) else f"{x} €".replace(".", ",") for x in X["amount"]]
    typed = X.assign(amount=amounts, day=X["day"].dt.strftime("%d/%m/%Y %H:%M"))
    np.testing.assert_array_equal(scores_of(typed, y), scores_of(X, y))


def test_a_local_hour_that_was_learnt_in_winter_is_found_in_summer():
    def hours(start):
        times = pd.date_range(start, periods=24 * 60, freq="h", tz="Europe/Paris")
        return pd.DataFrame({"time": times}), times.hour == 9

    model = quick(fpr=0.02, max_epochs=30).fit(*hours("2024-01-01"))
    X, y = hours("2024-06-01")
    assert roc_auc_score(y, model.score_samples(X)) > 0.99


def test_a_saved_model_names_nobody():
    X, y = table()
    X["email"] = [f"person{row // 3}@example.com" for row in range(len(X))]
    X["customer"] = [f"customer-{row // 5}" for row in range(len(X))]
    with pytest.warns(UserWarning, match=r"strings in \['email', 'customer'\]"):
        saved = pickle.dumps(quick().fit(X, y, groups=X["customer"]))
    assert b"phone" in saved
    assert b"@example.com" not in saved
    assert b"customer-" not in saved


def test_predict_checks_the_feed_and_explain_does_not(model):
    X, _ = table()
    broken = X.assign(amount=0)
    with pytest.warns(UserWarning, match="'amount' no longer looks"):
        model.predict(broken)
    with warnings.catch_warnings(action="error"):
        assert model.explain(broken).values.shape == X.shape


def test_prices_or_ids_as_labels_warn():
    X, _ = multiclass(60)
    with pytest.warns(UserWarning, match="regression problem.*60 rows hold 40 labels"):
        quick(TopKClassifier, max_epochs=1).fit(X, np.arange(60) % 40)


def test_frames_and_lists_give_one_model():
    X, y = table()
    expected = scores_of(X, y)
    for other in (
        pl.from_pandas(X),
        X.convert_dtypes(dtype_backend="pyarrow"),
        X.to_numpy().tolist(),
    ):
        np.testing.assert_array_equal(scores_of(other, pd.Categorical(y)), expected)


DTYPES = ["float16", "float32", ">f8", "int8", "uint64", "bool", "object"]
CONTAINERS = [np.ndarray.tolist, torch.tensor, np.asfortranarray, pd.DataFrame]


@pytest.mark.parametrize("module", [{}, {"module": MLP}], ids=["built-in", "own"])
def test_dtypes_and_containers_give_one_model(module):
    X, y = binary(200)
    X, params = (X > 1).astype(np.float64), {"max_epochs": 1, **module}
    expected = scores_of(X, y, **params)
    for other in [*map(X.astype, DTYPES), *(make(X) for make in CONTAINERS)]:
        np.testing.assert_allclose(scores_of(other, y, **params), expected, atol=1e-6)


@pytest.mark.parametrize("module", [{}, {"module": MLP}], ids=["built-in", "own"])
def test_sparse_formats_give_one_model(module):
    X, y = binary(100, shift=3)
    X[X < 1] = 0
    expected = quick(**module).fit(sparse.csr_matrix(X), y).score_samples(X)
    np.testing.assert_allclose(scores_of(sparse.dok_array(X), y, **module), expected)


@pytest.mark.slow
def test_a_sparse_matrix_too_large_to_be_dense_is_learned():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    columns = np.column_stack(
        [y * 1000 + rng.integers(20, size=3000), rng.integers(2**24, size=3000)]
    )
    X = sparse.csr_array(
        (np.ones(6000), columns.ravel(), np.arange(0, 6001, 2)), shape=(3000, 2**24)
    )
    assert quick(TopKClassifier, max_epochs=3).fit(X, y).score(X, y) > 0.95


def test_scale_offset_outliers_and_constant_columns_do_no_harm():
    X, y = binary(1000)
    X_new, y_new = binary(1000, seed=1)

    def spoil(rows):
        rows = np.column_stack([np.exp(6 * rows[:, 0]), rows[:, 1:] * [1e-12, 1e12, 1], 0 * rows])
        rows[::100, 3] = 1e30
        return rows

    clean = roc_auc_score(y_new, quick().fit(X, y).score_samples(X_new))
    assert roc_auc_score(y_new, quick().fit(spoil(X), y).score_samples(spoil(X_new))) > clean - 0.02


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_large_values_with_small_differences_keep_their_order(dtype):
    offsets = np.random.default_rng(0).integers(30, size=600)
    X, y = (1_700_000_000 + offsets).astype(dtype)[:, None], offsets > 20
    assert roc_auc_score(y, scores_of(X, y)) > 0.99
    with pytest.warns(UserWarning, match="Column 0 has large values with small differences"):
        quick(module=MLP).fit(X, y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.rename(columns={"new": "fresh"}), "unseen at fit time:\n- fresh"),
        (lambda X: X.drop(columns="channel"), "now missing:\n- channel"),
        (lambda X: X[["amount", "new", "channel"]], "'new' stands where 'channel' stood"),
        (lambda X: X.assign(amount=np.inf), "'amount' of X contains infinity"),
        (lambda X: X.assign(amount=-1e39), r"'amount' of X contains -1e\+39"),
        (lambda X: X.assign(amount=pd.Timestamp("2024-01-01")), "'amount' holds dates"),
    ],
)
def test_bad_columns_are_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(change(table()[0]))


@pytest.mark.parametrize("names", [[0, 1, 2, 3], [5, 6, 7, 8], ["a", "b", 0, 1]])
def test_reordered_columns_are_noticed_whatever_their_names(names):
    X, y = binary()
    frame = pd.DataFrame(X, columns=names)
    with pytest.raises(ValueError, match="same order"):
        quick(max_epochs=1).fit(frame, y).predict(frame[names[::-1]])


def test_the_users_module_is_spared_text_and_missing_values():
    X, y = table()
    with pytest.raises(ValueError, match="'channel' holds text"):
        quick(module=MLP).fit(X, y)
    with pytest.raises(ValueError, match="'amount' of X contains NaN"):
        quick(module=MLP).fit(X[["new", "amount"]], y)
    with pytest.raises(ValueError, match="Column 2 of X contains infinity"):
        quick().fit(sparse.csr_array([[0, 0, np.inf], [1, 0, 0]]), [0, 1])


def test_a_torch_dataset_is_refused_with_the_remedy():
    X, y = binary()
    with pytest.raises(TypeError, match=r"got TensorDataset.*array of paths"):
        quick(module=MLP).fit(torch.utils.data.TensorDataset(torch.tensor(X)), y)


def test_bad_labels_are_named():
    X, y = table()
    with pytest.raises(ValueError, match="pos_label='Fraud' is not among"):
        quick(pos_label="Fraud").fit(X, y)
    with pytest.raises(ValueError, match="the first in row 3"):
        quick().fit(X, [*y[:3], None, *y[4:]])
    with pytest.raises(
        ValueError, match=r"y_val has labels that the training rows lack: \['odd'\]"
    ):
        quick().fit(X, y, X_val=X[:3], y_val=["ok", "fraud", "odd"])
    with pytest.raises(ValueError, match="both positive and negative"):
        quick().fit(X, y, X_val=X[:2], y_val=["ok", "ok"])
    with pytest.raises(ValueError, match="go together"):
        quick().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="one spelling"):
        quick(pos_label="fraud").fit(X, ["Fraud ", *y[1:]])


def test_a_class_with_one_row_is_trained_on():
    X, y = multiclass(200, 3)
    X[0], y[0] = -9, 3
    model = quick(TopKClassifier, average="macro", max_epochs=40).fit(X, y)
    assert 3 in model.predict_topk(X[:1], k=2)


@pytest.mark.parametrize(
    ("cls", "weighted"), list(zip(ESTIMATORS, [False, True, True], strict=True))
)
def test_zero_weight_is_the_same_as_removing_the_row(cls, weighted):
    X, y = table()
    weights = np.random.default_rng(0).uniform(1, 2, len(y)) if weighted else np.full(len(y), 3.0)
    kept = np.arange(len(y)) % 4 > 0
    X.loc[~kept, "channel"], y[0] = "junk", "junk"
    X["price"] = X["amount"].round().astype(str)
    spoilt = X.assign(amount=X["amount"].where(kept, np.inf), price=X["price"].where(kept, "0123"))
    zeroed = quick(cls).fit(spoilt, y, sample_weight=weights * kept)
    removed = quick(cls).fit(X[kept], y[kept], sample_weight=weights[kept] if weighted else None)
    np.testing.assert_allclose(zeroed.decision_function(X), removed.decision_function(X), atol=1e-9)


def test_weights_move_the_threshold_and_the_validation_measure():
    X, y = binary(6000)
    weights = np.where((y == 0) & (X[:, 0] > 0.5), 10.0, 1.0)
    params = {"module": linear(), "lr": 1e-9, "max_epochs": 1}
    params["module"].weight.data = torch.tensor([[1.0, 0, 0, 0]])
    plain, weighted = quick(**params).fit(X, y), quick(**params).fit(X, y, weights)
    assert np.average(weighted.predict(X)[y == 0], weights=weights[y == 0]) == pytest.approx(
        0.1, abs=0.04
    )
    assert weighted.threshold_ > plain.threshold_ + 0.3
    assert weighted.history_[0]["valid_score"] < plain.history_[0]["valid_score"] - 0.05
    with pytest.raises(ValueError, match="confidence needs equal sample weights"):
        quick(confidence=0.9).fit(X, y, weights)


def test_the_callers_objects_are_left_alone():
    X, y = binary()
    X, weights = X.astype(np.float32), np.linspace(1, 2, len(y))
    for array in (X, y, weights):
        array.setflags(write=False)
    module, loss = MLP(4, 1), ALMLoss(len(y))
    callbacks = [LRScheduler("StepLR", step_size=1), ("stop", EarlyStopping())]
    options = {"param_groups": [("head.*", {"lr": 0.1})]}
    before = copy.deepcopy(
        (module.state_dict(), [vars(callbacks[0]), vars(callbacks[1][1])], options)
    )
    quick(
        module=module,
        objective=loss,
        callbacks=callbacks,
        optimizer_params=options,
        eval_transform=lambda rows: torch.from_numpy(rows).mul_(2),
    ).fit(X, y, weights)
    torch.testing.assert_close(module.state_dict(), before[0], rtol=0, atol=0)
    assert module.training
    assert not loss.multipliers.any()
    assert ([vars(callbacks[0]), vars(callbacks[1][1])], options) == before[1:]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=40)
@given(
    cls=st.sampled_from(ESTIMATORS),
    sizes=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    n_columns=st.integers(1, 5),
    dtype=st.sampled_from(DTYPES),
    labels=st.sampled_from([(0, 1), (1, -1), (5, 7), (True, False), ("b", "a"), (2.0, 0.0)]),
    weights=st.sampled_from([None, (1, 1), (1e-8, 1e8), (1, 0, 3)]),
    n_members=st.integers(1, 3),
    own=st.booleans(),
)
def test_any_small_input_gives_consistent_outputs(
    cls, sizes, n_columns, dtype, labels, weights, n_members, own
):
    y = np.repeat(labels, sizes)
    X = np.random.default_rng(sizes).integers(4, size=(len(y), n_columns)).astype(dtype)
    if weights is not None:
        weights = np.concatenate([np.resize(weights, size) for size in sizes])
    model = quick(cls, max_epochs=2, n_members=n_members, **({"module": MLP} if own else {}))
    values = model.fit(X, y, weights).decision_function(X)
    assert values.shape == y.shape
    assert np.isfinite(values).all()
    assert model.classes_.tolist() == sorted(labels)
    assert (model.predict(X) == model.classes_[(values > 0).astype(int)]).all()
    np.testing.assert_allclose(model.decision_function(X[-1:]), values[-1:], atol=1e-5)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_row_of_zeros_with_which_mapie_probes_a_model_is_scored(model):
    unseen = table()[0][:1].assign(amount=0.0, channel="post", new=False)
    assert model.decision_function(np.zeros((1, 3))) == model.decision_function(unseen)
    with pytest.raises(ValueError, match="holds numbers such as 1"):
        model.predict(np.ones((1, 3)))
