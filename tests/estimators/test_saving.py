import pickle
import pickletools
from functools import partial

import joblib
import numpy as np
import pytest
import skops.io
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import LRScheduler
from torch import nn

from sktop import RankRegClassifier, TopKClassifier
from sktop.migrations import FORMAT_VERSION
from tests.support import MLP, binary, multiclass, python, table
from tests.support import quick as quick_estimator

quick = partial(quick_estimator, max_epochs=2)


def as_sparse(X, y):
    return sparse.csr_array(np.where(X > 1, X, 0)), y


CASES = {
    "table": lambda: (quick(), *table()),
    "critical class": lambda: (quick(RankRegClassifier, pos_label=1), *multiclass()),
    "sparse": lambda: (quick(TopKClassifier, objective="ldam"), *as_sparse(*multiclass())),
    "pipeline": lambda: (make_pipeline(StandardScaler(), quick(RankRegClassifier)), *binary()),
    "own class": lambda: (quick(module=MLP, n_members=2), *binary()),
    "own instance": lambda: (
        quick(module=MLP(4, 1), callbacks=[LRScheduler("StepLR", step_size=2)]),
        *binary(),
    ),
}


def through_joblib(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


def through_skops(model, folder):
    data = skops.io.dumps(model)
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


def through_pickle(model, folder):
    return pickle.loads(pickle.dumps(model))


def through_all(model, folder):
    return through_joblib(through_skops(through_pickle(model, folder), folder), folder)


@pytest.mark.parametrize("case", CASES)
def test_a_round_trip_keeps_everything(case, tmp_path):
    unfitted, X, y = CASES[case]()
    model = through_all(unfitted, tmp_path).fit(X, y)
    loaded = through_all(model, tmp_path)
    assert [x for x in loaded.get_params().items() if np.isscalar(x[1])] == [
        x for x in unfitted.get_params().items() if np.isscalar(x[1])
    ]
    for method in ("decision_function", "predict", "predict_proba", "score_samples"):
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert loaded.score(X, y) == model.score(X, y)
    assert loaded.classes_.dtype == model.classes_.dtype
    assert set(vars(loaded)) == set(vars(model))
    for name in ("objective_", "objective_params_", "operating_point_", "pos_label_", "k_"):
        assert repr(getattr(loaded, name, None)) == repr(getattr(model, name, None))


@pytest.mark.slow
def test_a_new_process_gives_identical_outputs(tmp_path):
    fitted = [(model.fit(X, y), X) for model, X, y in (make() for make in CASES.values())]
    joblib.dump(fitted, tmp_path / "in")
    skops.io.dump([model for model, _ in fitted], tmp_path / "in.skops")
    code = """
import joblib, skops.io
pairs = joblib.load("in")
others = skops.io.load("in.skops", trusted=skops.io.get_untrusted_types(file="in.skops"))
joblib.dump([[m.decision_function(X) for m in (a, b)] for (a, X), b in zip(pairs, others)], "out")
"""
    python("-c", code, cwd=tmp_path)
    for (model, X), outputs in zip(fitted, joblib.load(tmp_path / "out"), strict=True):
        np.testing.assert_array_equal(outputs, [model.decision_function(X)] * 2)


@pytest.mark.slow
def test_the_built_in_network_is_saved_as_plain_state_without_the_data():
    small, large = (quick(max_epochs=1, warm_start=True).fit(*binary(n)) for n in (2000, 20_000))
    data = pickle.dumps(large, protocol=2)
    named = {name for op, name, _ in pickletools.genops(data) if op.name == "GLOBAL"}
    assert {x for x in named if not x.startswith(("numpy", "_codecs", "__builtin__"))} == {
        "sktop DeepTopPushClassifier"
    }
    # The network may grow a little with the data, but not by two bytes for each further row.
    assert len(pickle.dumps(large)) - len(pickle.dumps(small)) < 2 * 18_000


def test_a_newer_format_is_refused():
    state = quick().fit(*binary()).__getstate__()
    with pytest.raises(ValueError, match=rf"format {FORMAT_VERSION + 1}.*Upgrade sktop"):
        quick().__setstate__({**state, "sktop_format": FORMAT_VERSION + 1})


def test_a_parameter_that_the_file_lacks_takes_its_default():
    state = quick(verbose=1).__getstate__()
    del state["params"]["verbose"]
    model = object.__new__(type(quick()))
    model.__setstate__(state)
    assert model.get_params() == quick().get_params()


def test_a_threshold_set_by_hand_is_used_and_saved():
    X, y = binary()
    model = quick().fit(X, y)
    model.threshold_ = -1e9
    assert pickle.loads(pickle.dumps(model)).predict(X).all()


class Awkward(nn.Module):
    """Tied weights, a recurrent layer, a frozen part and a tensor that is not a buffer."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.recurrent = nn.LSTM(4, 1)
        self.norm = nn.BatchNorm1d(4).requires_grad_(False)
        self.scale = torch.tensor(2.0, dtype=torch.bfloat16)

    def forward(self, x):
        return self.recurrent(self.second(self.first(self.norm(x)))[None])[0][0] * self.scale


def test_the_users_module_keeps_its_structure(tmp_path):
    X, y = binary()
    model = quick(module=Awkward).fit(X, y)
    loaded = through_all(model, tmp_path)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    module = loaded.module_
    assert module.first.weight is module.second.weight
    assert (module.first.weight.requires_grad, module.norm.weight.requires_grad) == (True, False)
    assert module.scale.dtype == torch.bfloat16


def test_an_edited_temperature_is_saved():
    model = quick(TopKClassifier).fit(*multiclass())
    model.temperature_, X = 7.0, multiclass()[0]
    expected = softmax(model.decision_function(X) / 7, axis=1)
    assert pickle.loads(pickle.dumps(model)).predict_proba(X) == pytest.approx(expected)
