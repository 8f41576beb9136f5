"""Free text through the estimators."""

import pickle
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from sktop import TopKClassifier
from tests.support import quick

FILLER = ["the", "parcel", "card", "my", "again", "iPhone", "Café", "заказ", "किताब", "退款", "👍"]


def sentences(n, rng):
    return [" ".join(rng.choice(FILLER, rng.integers(3, 12))) for _ in range(n)]


def claims(n=600, seed=0):
    """Return a table in which a row is positive by a word of its `note`, or by its `channel`."""
    rng = np.random.default_rng(seed)
    is_stolen, channel = (
        rng.random(n) < 0.2,
        rng.choice(["shop", "web", "post"], n, p=[0.5, 0.3, 0.2]),
    )
    notes = [
        text + ", stolen!" * int(x) for text, x in zip(sentences(n, rng), is_stolen, strict=True)
    ]
    columns = {
        "title": [text if rng.random() < 0.9 else None for text in sentences(n, rng)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n), "D"),
        "note": notes,
        "channel": channel,
        "amount": rng.lognormal(size=n),
    }
    return pd.DataFrame(columns), (is_stolen | (channel == "post")).astype(int)


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning, match=r"\['post'\] have too few rows"):  # they have no negative
        return quick(segment="channel", fpr=0.2, columns={"title": "text"}).fit(*claims())


@pytest.fixture
def odd_rows():
    X = claims(8, seed=1)[0]
    X["note"] = [None, "", "?!", "STOLEN", "pigeon", "stolen card " * 50_000, "退款👍किताब।", "7"]
    return X


def test_words_and_other_columns_are_learnt_together(model):
    X, y = claims(seed=1)
    assert roc_auc_score(y, model.score_samples(X)) > 0.98


def test_remarks_among_placeholders_are_learnt():
    def remarks(seed):
        X, y = claims(1500, seed)
        X["note"] = X["note"].where(X.index % 10 < 3, "N/A")
        return X[["note", "amount"]], X["note"].str.contains("stolen") | (y & (X.index % 50 == 9))

    model, (X, y) = quick(TopKClassifier).fit(*remarks(0)), remarks(1)
    is_remark = X["note"] != "N/A"
    assert model.encoder_.categories[0] == ["N/A"]
    assert roc_auc_score(y[is_remark], model.decision_function(X[is_remark])) > 0.98


@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda x: np.c_[x["note"]]])
def test_a_table_of_nothing_but_text(wrap):
    notes = claims()[0]["note"]
    X, y = wrap({"note": notes.tolist()}), notes.str.contains("stolen")
    assert roc_auc_score(y, quick().fit(X, y).decision_function(X)) > 0.98


@pytest.mark.parametrize("wrap", [list, pd.Series, np.array])
def test_bare_texts_are_told_to_become_a_column(wrap):
    X, y = claims()
    with pytest.raises(ValueError, match=r"pd.DataFrame\(\{'text': texts\}\)"):
        quick().fit(wrap(X["note"].tolist()), y)


def test_reasons_name_the_column_and_show_its_text(model):
    X = claims(seed=1)[0]
    reasons = model.explain(X)
    assert_allclose(reasons.values.sum(axis=1) + reasons.base_values, model.score_samples(X))
    assert_array_equal(reasons.data[:, 2], X["note"])
    assert max(map(len, reasons.display_data[:, 2])) == 41
    assert roc_auc_score(X["note"].str.contains("stolen"), reasons.values[:, 2]) > 0.99
    assert set(X.columns[np.argsort(model.feature_importances_)[-2:]]) == {"note", "channel"}


def test_a_saved_model_agrees(model, odd_rows):
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.decision_function(odd_rows), model.decision_function(odd_rows))


def test_cells_without_a_known_word_score_alike(model, odd_rows):
    X = odd_rows.iloc[[0] * 4].assign(note=[None, "", "?!", "pigeon"])
    assert_allclose(model.decision_function(X), model.decision_function(X.assign(note=np.nan)))


def test_the_module_takes_the_encoders_batch(model, odd_rows):
    batch = torch.from_numpy(model.encoder_.transform(odd_rows))
    assert_allclose(model.to_module()(batch), model.decision_function(odd_rows))


def run_onnx(model, X, path):
    model.to_onnx(path)
    feed = {name: X[name].to_numpy(object) for name in ("title", "note", "channel")}
    feed["day"] = (X["day"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    feed["amount"] = X["amount"].to_numpy()
    session = onnxruntime.InferenceSession(path)
    assert session.run(["label"], {name: x[:0] for name, x in feed.items()})[0].shape == (0,)
    return session.run(["label", "decision"], feed)


@pytest.mark.slow
def test_onnx_takes_the_raw_text(model, odd_rows, tmp_path):
    X = pd.concat([odd_rows, claims(200, seed=2)[0]])
    labels, decisions = run_onnx(model, X, tmp_path / "model.onnx")
    assert_array_equal(labels, model.predict(X))
    assert_allclose(decisions, model.decision_function(X), atol=1e-9)


@pytest.mark.slow
def test_onnx_and_predict_find_the_same_categories_in_prepared_text(tmp_path):
    X, y = claims()
    X.loc[::5, "note"] = np.where(y[::5] == y[0], "All  Fine", "Not good")
    model = quick().fit(X, y)
    notes = X[:5].assign(note=["all fine", "All fine.", "NOT GOOD ", "notgood", "Not good !"])
    prepared = notes.assign(note=notes.note.str.lower().str.split().str.join(" "))
    assert model.encoder_.transform(notes)[:, 2].clip(max=0).tolist() == [0, -1, 0, -1, -1]
    decisions = run_onnx(model, prepared, tmp_path / "model.onnx")[1]
    assert_allclose(decisions, model.decision_function(notes), atol=1e-9)


def test_a_warm_start_keeps_the_vocabulary():
    (X, y), (X_val, y_val) = claims(seed=1), claims(seed=2)
    model = quick(warm_start=True, max_epochs=2).fit(*claims())
    words = model.encoder_.words
    model.fit(X.assign(note=X["note"] + " pigeon"), y, X_val=X_val, y_val=y_val)
    assert model.encoder_.words == words
    assert roc_auc_score(y_val, model.decision_function(X_val)) > 0.98


@pytest.mark.parametrize("n_groups", [None, 200])
def test_a_name_in_one_persons_rows_is_not_saved(n_groups):
    X, y = claims(200)
    X.loc[0, "note"] += " Zebedee"
    groups = n_groups and np.arange(600) % n_groups
    model = quick(max_epochs=1).fit(pd.concat([X] * 3), np.tile(y, 3), groups=groups)
    assert "stolen" in model.encoder_.words[2]
    assert b"zebedee" not in pickle.dumps(model).lower()


@pytest.mark.parametrize(
    ("value", "sign"), [(None, "missing"), (" ", "missing"), ("not available", "unseen")]
)
def test_a_text_that_has_gone_empty_or_constant_warns(model, value, sign):
    X = claims(seed=1)[0]
    with warnings.catch_warnings(action="error"):
        model.predict(X)
    with pytest.warns(UserWarning, match=f"'note' no longer looks .* are {sign}"):
        model.predict(X.assign(note=value))


@pytest.mark.slow
def test_vectors_and_a_dropped_segment_export_to_onnx(tmp_path):
    X, y = claims(900)
    vectors = np.random.default_rng(1).normal(y[:, None], size=(900, 8))
    X = pd.DataFrame({"shop": X.index % 2, "vector": list(vectors), "id": X.index})
    model = quick(segment="shop", fpr=0.2, columns={"shop": "drop", "id": "drop"}).fit(X, y)
    assert roc_auc_score(y, model.score_samples(X)) > 0.9
    with pytest.raises(ValueError, match="cannot tell them from others"):
        model.to_module()
    model.to_onnx(tmp_path / "model.onnx")
    X.loc[0, "vector"], vectors[0] = None, np.nan
    feed = {"shop": X["shop"].to_numpy(object), "vector": vectors}
    [decisions] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["decision"], feed)
    assert_allclose(decisions, model.decision_function(X), atol=1e-9)
