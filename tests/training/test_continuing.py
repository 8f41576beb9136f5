"""Warm starts and checkpoints."""

import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, LRScheduler

from sktop import RankRegClassifier, TopKClassifier
from tests.support import MLP, ROOT, binary, linear, quick

OWN = {"module": MLP, "module_params": {"dropout": 0.2}, "lr": 0.02}
CASES = {
    "built-in": {},
    "threshold row": {**OWN, "objective": "deep_top_push", "n_members": 2},
    "buffer": {**OWN, "cls": RankRegClassifier, "objective": "rank_reg"},
    "alm": {**OWN, "cls": RankRegClassifier, "objective": "alm"},
    "noise": {"cls": TopKClassifier, "objective": "noised_balanced"},
    "restarts": {**OWN, "callbacks": [LRScheduler("WarmRestartLR", base_period=2)]},
    "schedule": {**OWN, "callbacks": [LRScheduler("StepLR", step_every="batch", step_size=4)]},
}


@pytest.mark.parametrize("case", CASES)
def test_a_warm_start_goes_on_where_the_fit_stopped(case):
    X, y = binary()
    whole = quick(max_epochs=4, early_stopping=False, **CASES[case]).fit(X, y)
    halves = quick(max_epochs=2, early_stopping=False, warm_start=True, **CASES[case])
    halves.fit(X, y).fit(X, y)
    assert [row["epoch"] for row in halves.history_] == [1, 2, 3, 4]
    np.testing.assert_array_equal(halves.decision_function(X), whole.decision_function(X))


@pytest.mark.parametrize("module", [{}, OWN], ids=["built-in", "own"])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_loaded_model_goes_on_from_its_weights(module, early_stopping):
    X, y = binary()
    model = quick(random_state=None, early_stopping=early_stopping, **module).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, lr=1e-9, max_epochs=1)
    assert len(loaded.fit(X, y).history_) == len(model.history_) + 1
    np.testing.assert_allclose(loaded.decision_function(X), model.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[399::-1]], ids=["more", "reordered"])
def test_a_warm_start_refuses_calibration_rows_that_it_may_have_trained_on(rows):
    X, y = binary(500)
    model = quick(warm_start=True, **OWN).fit(X[:400], y[:400])
    with pytest.raises(ValueError, match=r"trained on before.*X_val"):
        model.fit(X[rows], y[rows])
    X_val, y_val = binary(seed=1)
    assert len(model.fit(X[rows], y[rows], X_val=X_val, y_val=y_val).history_) > 6


@pytest.mark.parametrize("in_place", [False, True])
def test_a_warm_start_goes_on_from_an_edited_module(in_place):
    X, y = binary()
    model = quick(module=linear(), lr=1e-9, early_stopping=False, warm_start=True).fit(X, y)
    if in_place:
        model.module_.load_state_dict(linear(seed=1).state_dict())
    else:
        model.module_ = linear(seed=1)
    torch.testing.assert_close(model.fit(X, y).module_.weight, linear(seed=1).weight)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({}, {"n_members": 3}),
        ({}, {"module__hidden_sizes": (3,)}),
        ({}, {"module__n_bins": 3}),
        ({}, {"module": MLP}),
        ({}, {"pos_label": 0}),
        (OWN, {"module__width": 3}),
    ],
)
def test_a_warm_start_refuses_another_architecture(first, then):
    model = quick(warm_start=True, max_epochs=1, **first).fit(*binary())
    with pytest.raises(ValueError, match="warm_start cannot continue"):
        model.set_params(**then).fit(*binary())


class Crash(Callback):
    epoch = None

    def on_batch_end(self, net, **kwargs):
        if len(net.history) == Crash.epoch:
            raise RuntimeError("power cut")


# The fifth epoch is in the second stage, where a fit has two.
@pytest.mark.slow
@pytest.mark.parametrize(("case", "epoch"), [*((case, 5) for case in CASES), ("built-in", 2)])
def test_a_resumed_fit_is_the_uninterrupted_one(case, epoch, tmp_path, monkeypatch):
    X, y = binary()
    params = {**CASES[case], "callbacks": [*CASES[case].get("callbacks", []), Crash()]}
    model = quick(checkpoint=tmp_path / "new" / "fit.pt", **params)
    monkeypatch.setattr(Crash, "epoch", epoch)
    with pytest.raises(RuntimeError, match="power cut"):
        model.fit(X, y)
    monkeypatch.setattr(Crash, "epoch", epoch - 1)  # a finished epoch must not run again
    model.fit(X, y)
    monkeypatch.setattr(Crash, "epoch", None)
    whole = quick(**params).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(X), whole.decision_function(X))


SCRIPT = """
import os, signal, sys, torch
from tests.support import MLP, binary, quick

def save(state, file, real=torch.save):
    if len(state["state"]["history"]) == 3:
        file.write(b"half a file")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    real(state, file)

torch.save = save
quick(module=MLP, checkpoint=sys.argv[1], random_state=None).fit(*binary())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_process_killed_while_writing_resumes_from_the_epoch_before(tmp_path):
    path = tmp_path / "fit.pt"
    killed = subprocess.run([sys.executable, "-c", SCRIPT, path], cwd=ROOT, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    saved, (X, y) = torch.load(path), binary()
    model = quick(module=MLP, checkpoint=path, random_state=None).fit(X, y)
    assert model.history_[:2] == saved["state"]["history"]
    whole = quick(module=MLP, random_state=saved["seed"]).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(X), whole.decision_function(X))
    assert list(tmp_path.iterdir()) == [path]


def test_a_checkpoint_from_another_fit_is_refused_and_kept(tmp_path):
    X, y = binary()
    path = tmp_path / "fit.pt"
    quick(checkpoint=path).fit(X, y)
    content, changed = path.read_bytes(), X.copy()
    changed[217, 2] += 1e-9
    with pytest.raises(ValueError, match="different data"):
        quick(checkpoint=path).fit(changed, y)
    with pytest.raises(ValueError, match="different lr"):
        quick(checkpoint=path, lr=0.5).fit(X, y)
    with pytest.raises(ValueError, match="more than max_epochs=2"):
        quick(checkpoint=path, max_epochs=2).fit(X, y)
    assert path.read_bytes() == content
    assert len(quick(checkpoint=path, max_epochs=7).fit(X, y).history_) == 7
    for damaged in (content[:100], content[:-100], b"", b"notes"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            quick(checkpoint=path).fit(X, y)


def test_a_checkpoint_with_another_weight_in_the_loss_is_refused(tmp_path):
    def fit(weight):
        loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weight))
        return quick(module=MLP, objective=loss, checkpoint=tmp_path / "fit.pt").fit(*binary())

    assert fit(2.0).history_ == fit(2.0).history_  # with the first fit's durations
    with pytest.raises(ValueError, match="different objective"):
        fit(5.0)


@pytest.mark.parametrize(("first", "then"), [(2, 8), (6, 8)])
def test_a_fit_that_resumes_with_more_epochs_keeps_its_stages(first, then, tmp_path):
    model = quick(RankRegClassifier, checkpoint=tmp_path / "fit.pt", max_epochs=first, **OWN)
    before = {row["objective"] for row in model.fit(*binary()).history_}
    history = model.set_params(max_epochs=then).fit(*binary()).history_
    assert (len(history), {row["objective"] for row in history}) == (then, before)
