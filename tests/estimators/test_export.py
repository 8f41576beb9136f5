"""ONNX files and torch modules make the estimator's decisions."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from torch import nn

import sktop
from sktop import OperatingPointClassifier, RankRegClassifier, TopKClassifier
from sktop.modules.decision import DecisionModule
from tests.support import MLP, ROOT, binary, multiclass, python, quick, table

ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["sktop", "torch", "sklearn", "pandas", "onnx"]))
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
columns = json.load(open("columns.json"))
outputs = session.run(["label", "decision"], {name: np.array(x) for name, x in columns.items()})
print(json.dumps([output.tolist() for output in outputs]))
"""


def payments(n, seed):
    X, y = table(n, seed)
    rng = np.random.default_rng(seed + 100)
    X["shop"] = pd.Categorical(rng.integers(60, size=n))
    X["till"] = [f"Till {number}" for number in rng.integers(40, size=n)]
    X["time"] = pd.to_datetime(1.7e9 + rng.integers(4 * 10**7, size=n), unit="s")
    X["note"] = np.nan
    return X.mask(rng.random(X.shape) < 0.05), y


def run(model, feed, folder, X=None):
    model.to_onnx(folder / "model.onnx", X)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    if isinstance(feed, pd.DataFrame):
        kinds = {x.name: object if "string" in x.type else float for x in session.get_inputs()}
        feed = {name: feed[name].to_numpy(kind) for name, kind in kinds.items()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def metadata_of(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}


def assert_same_decisions(outputs, model, X):
    assert_array_equal(outputs["label"], model.predict(X))
    assert_allclose(outputs["decision"], model.decision_function(X), atol=1e-5)


@pytest.mark.slow
def test_raw_columns_give_the_label_without_sktop_or_torch(tmp_path, capfd, recwarn):
    model = quick().fit(*payments(600, 0))
    recwarn.clear()
    model.to_onnx(tmp_path / "model.onnx")
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])
    onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert "onnxruntime" not in capfd.readouterr().err
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()

    X, _ = payments(300, 1)
    X.loc[:9, "channel"], X.loc[10:19, "channel"], X["note"] = "pigeon", "WEB", 7.0
    columns = {name: X[name].astype(float).tolist() for name in ("amount", "new", "note")}
    columns["time"] = (X["time"] - pd.Timestamp(0)).dt.total_seconds().tolist()
    for name in ("channel", "shop", "till"):
        columns[name] = ["" if pd.isna(value) else str(value) for value in X[name]]
    (tmp_path / "columns.json").write_text(json.dumps(columns), encoding="utf-8")
    label, decision = json.loads(python("-c", ALONE, cwd=tmp_path))
    assert set(label) == {"fraud", "ok"}
    assert metadata_of(tmp_path)["dates"] == ["time"]
    assert_same_decisions({"label": label, "decision": decision}, model, X)


@pytest.mark.slow
def test_top_k_gives_its_probabilities_and_takes_a_frames_own_missing_values(tmp_path):
    X, y = payments(400, 0)
    X = X.drop(columns="time").rename(columns={"new": "label", "amount": "label_"})
    y = (y == "ok") + 2 * (X.index % 2)
    model = quick(TopKClassifier, objective="ldam", coverage=0.8).fit(X, y)
    outputs = run(model, X, tmp_path)
    assert list(outputs) == ["label__", "decision", "probabilities", "set"]
    assert_array_equal(outputs["set"], model.predict_set(X))
    assert_array_equal(outputs["label__"], model.predict(X))
    assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-6)
    assert metadata_of(tmp_path)["classes"] == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{"precision": 0.9, "k": 2}, {"coverage": 0.8, "classwise": True}], ids=str
)
def test_selective_and_classwise_sets(params, tmp_path):
    X, y = multiclass(1500, shift=1.5)
    X = pd.DataFrame(X, columns=list("abcdef"))
    model = quick(TopKClassifier, **params).fit(X, y)
    sets = model.predict_set(X)
    assert len(set(sets.sum(axis=1))) > 1
    assert_array_equal(run(model, X, tmp_path)["set"], sets)
    assert dict(metadata_of(tmp_path)["thresholds"]) == getattr(model, "thresholds_", {})


@pytest.mark.slow
def test_a_sparse_matrix_is_one_dense_input(tmp_path):
    X, y = multiclass()
    X = np.where(np.abs(X) > 1, X, 0)
    model = quick(RankRegClassifier, pos_label=2, probability=True).fit(sparse.csr_array(X), y)
    outputs = run(model, {"X": X}, tmp_path)
    assert_same_decisions(outputs, model, sparse.csr_array(X))
    assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-6)


@pytest.mark.slow
def test_a_score_at_the_threshold_is_not_flagged(tmp_path):
    X, y = binary()
    X = pd.DataFrame(X).add_prefix("c")
    model = quick(module=MLP, pos_label=False).fit(X, y == 1)
    nn.init.zeros_(model.module_.head.weight)
    model.threshold_ = model.module_.head.bias.item()
    assert run(model, X[:1], tmp_path)["label"].tolist() == [True]


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 1)

    def forward(self, ids, mask=None):
        return (self.embedding(ids)[..., 0] * (1 if mask is None else mask)).sum(dim=1)


def tokenize(rows):
    return {"ids": torch.from_numpy(rows), "mask": torch.from_numpy(rows > 0)}


@pytest.mark.slow
@pytest.mark.parametrize("transform", [None, tokenize])
def test_a_module_of_tensors_exports_from_an_example(transform, tmp_path):
    X = np.random.default_rng(0).integers(10, size=(400, 5))
    model = quick(module=Words, train_transform=transform, eval_transform=transform)
    model.fit(X, X[:, 0] > 6)
    with pytest.raises(ValueError, match=r"to_onnx\(path, X\)"):
        model.to_onnx(tmp_path / "model.onnx")
    later = X if transform is None else X[:, :3].copy()
    feed = {"X": later} if transform is None else {"ids": later, "mask": later > 0}
    assert_same_decisions(run(model, feed, tmp_path, X[:1]), model, later)


@pytest.mark.slow
def test_moved_thresholds_ship_also_for_a_segment_that_is_new(tmp_path):
    inner = quick().fit(*table())
    X, y = table(1500, seed=1)
    X["channel"] = X["channel"].replace("shop", "kiosk").mask(X.index % 50 == 0)
    model = OperatingPointClassifier(FrozenEstimator(inner), fpr=0.4, segment="channel").fit(X, y)
    assert "kiosk" in model.thresholds_
    X.loc[:99, "channel"], X.loc[100:199, "channel"] = "pigeon", "KIOSK"
    assert (model.predict(X) != inner.predict(X)).any()
    assert_same_decisions(run(model, X, tmp_path), model, X)
    assert metadata_of(tmp_path) == {
        "classes": ["fraud", "ok"],
        "pos_label": "fraud",
        "target": {"kind": "fpr", "rate": 0.4, "confidence": None},
        "threshold": model.threshold_,
        "thresholds": [list(pair) for pair in model.thresholds_.items()],
        "dates": [],
        "texts": [],
        "sktop_version": sktop.__version__,
    }
    with pytest.raises(ValueError, match=r"\['kiosk'\].*to_onnx"):
        model.to_module()


@pytest.mark.slow
@pytest.mark.parametrize("segment", ["channel", "new"])
def test_segments_and_probabilities_ship(segment, tmp_path):
    model = quick(fpr=0.3, segment=segment, probability=True).fit(*table(1500))
    assert len(set(model.thresholds_.values())) > 1
    model.thresholds_[next(iter(model.thresholds_))] = np.inf
    X, _ = table(seed=1)
    X[segment] = X[segment].mask(X.index % 10 == 0)
    outputs = run(model, X, tmp_path)
    assert_same_decisions(outputs, model, X)
    assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-6)
    batch = torch.from_numpy(model.encoder_.transform(X))
    assert_allclose(model.to_module()(batch), model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("n_segments", [1, 3, 2000])
def test_each_row_gets_the_threshold_of_its_segment(n_segments):
    rng = np.random.default_rng(0)
    thresholds = {2.0 * key: rng.normal() for key in rng.permutation(n_segments).tolist()}
    module = DecisionModule(nn.Identity(), 1, 9.0, 1)
    module.set_segments(0, thresholds)
    values = [np.nan, *range(-1, 2 * n_segments + 1)]
    batch = torch.tensor(values, dtype=torch.float64)[:, None]
    with torch.profiler.profile(profile_memory=True) as profile:
        found = module.threshold_of(batch)
    assert found.tolist() == [thresholds.get(value, 9.0) for value in values]
    assert max(event.cpu_memory_usage for event in profile.events()) <= 16 * len(values)


@pytest.mark.slow
def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "model.onnx"
    model = quick(module=MLP(4, 1, width=20_000), max_epochs=1).fit(*binary(100))
    path.write_bytes(b"the earlier model")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model.to_onnx(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"the earlier model"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column")  # the ids are far from those in fit
def test_weights_of_over_2_gb_go_into_a_second_file(tmp_path):
    X = np.random.default_rng(0).integers(10, size=(400, 5))
    model = quick(module=Words, max_epochs=1).fit(X, X[:, 0] > 6)
    weights = torch.zeros(2**29 + 10, 1)
    weights[-10:], X = model.module_.embedding.weight.detach(), X + 2**29
    model.module_.embedding = nn.Embedding.from_pretrained(weights)
    try:
        assert_same_decisions(run(model, {"X": X}, tmp_path, X), model, X)
    finally:
        (tmp_path / "model.onnx.data").unlink()


def test_the_module_runs_in_float32():
    X, y = payments(600, 0)
    model = quick().fit(X, y)
    module, batch = model.to_module().float(), torch.from_numpy(model.encoder_.transform(X))
    assert module(batch.float()).dtype == module(batch).dtype == torch.float32
    assert_allclose(module(batch), model.decision_function(X), atol=1e-3)
    # As float32, a time is up to a minute off, which can change its hour.
    assert np.isclose(module(batch.float()), module(batch), atol=1e-3).mean() > 0.95


@pytest.mark.parametrize(
    ("inner", "pos_label"),
    [
        (quick(pos_label=1), 0),
        (quick(TopKClassifier), 0),
        (quick(TopKClassifier), 1),
        (GridSearchCV(quick(module=MLP), {"lr": [0.01]}, cv=2), 1),
        (make_pipeline(RandomOverSampler(random_state=0), quick()), 1),
    ],
)
def test_the_wrappers_module_gives_its_decision_function(inner, pos_label):
    X, y = binary()
    model = OperatingPointClassifier(inner, fpr=0.3, pos_label=pos_label, random_state=0).fit(X, y)
    module = pickle.loads(pickle.dumps(model.to_module()))
    assert_allclose(module(torch.from_numpy(X)), model.decision_function(X), atol=1e-5)


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        (LogisticRegression(), "not LogisticRegression"),
        (make_pipeline(StandardScaler(), quick()), "standardscaler"),
        (quick(max_epochs=1), "cross_fit"),
    ],
)
def test_what_cannot_be_exported_is_named(inner, message):
    model = OperatingPointClassifier(inner, fpr=0.3, cross_fit=message == "cross_fit").fit(
        *binary()
    )
    with pytest.raises(AttributeError, match=message):
        model.to_module()
