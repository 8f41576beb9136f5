"""Modules and settings that are at home in plain torch."""

import gc
import multiprocessing
import os
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from torch import nn

from sktop import RankRegClassifier, TopKClassifier
from sktop.data.rows import Rows
from sktop.learners.custom.loading import Reader
from tests.support import ESTIMATORS, MLP, binary, linear, multiclass, python, quick


class WithLogits(MLP):
    def forward(self, x):
        return SimpleNamespace(logits=super().forward(x))


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("n_members", [1, 2])
def test_two_logits_are_those_of_the_classes_in_order(positive, n_members):
    X, y = binary(shift=4)
    model = quick(module=WithLogits, module_params={"n_outputs": 2}, n_members=n_members, lr=0.03)
    model = pickle.loads(pickle.dumps(model.set_params(pos_label=positive).fit(X, y)))
    inputs = torch.tensor(X).float()
    output = model.module_(inputs)
    logits = getattr(output, "logits", output).detach()
    assert roc_auc_score(y, logits[:, 1] - logits[:, 0]) > 0.98
    difference = logits[:, positive] - logits[:, 1 - positive]
    np.testing.assert_allclose(model.score_samples(X), difference, atol=1e-5)
    np.testing.assert_allclose(model.to_module()(inputs), model.decision_function(X), atol=1e-5)


def test_an_output_with_logits_serves_many_classes():
    X, y = multiclass()
    assert quick(TopKClassifier, module=WithLogits, lr=0.05).fit(X, y).score(X, y) > 0.85


def dead(n_features, n_outputs):
    module = MLP(n_features, n_outputs)
    nn.init.constant_(module.body[0].bias, -100)
    return module


@pytest.mark.parametrize("objective", ["auto", "cross_entropy"])
@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("n_rows", [200, 2000])
def test_a_dead_network_warns(cls, objective, n_rows):
    with pytest.warns(ConvergenceWarning, match="no better than chance.*lower lr"):
        quick(cls, module=dead, objective=objective, max_epochs=2).fit(*binary(n_rows))


@pytest.mark.parametrize(
    ("cls", "make", "params"),
    [
        (RankRegClassifier, binary, {}),
        (RankRegClassifier, multiclass, {"pos_label": 0}),
        (TopKClassifier, multiclass, {}),
    ],
)
def test_chance_is_told_from_a_weak_model(cls, make, params):
    model = quick(cls, module=MLP, lr=0.03, max_epochs=2, validation_fraction=0.3, **params)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*chance")
        model.fit(*make(3000, shift=0.5))
    # The best of several epochs on pure noise now and then looks better than chance.
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seed in range(5):
            model.fit(*make(3000, shift=0, seed=seed))
    assert sum("no better than chance" in str(x.message) for x in caught) >= 3


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize("is_own", [False, True])
def test_a_fit_where_gradients_are_off(mode, is_own):
    X, y = binary()

    def scores():
        return quick(**{"module": linear()} if is_own else {}).fit(X, y).score_samples(X)

    with mode():
        found = scores()
        assert not torch.is_grad_enabled()
    np.testing.assert_array_equal(found, scores())


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1, dtype=torch.complex64)

    def forward(self, x):
        return self.layer(x.to(torch.complex64)).real


def test_complex_weights():
    X, y = binary(shift=4)
    model = pickle.loads(pickle.dumps(quick(module=Complex, lr=0.1).fit(X, y)))
    assert roc_auc_score(y, model.score_samples(X)) > 0.98


FORKED = """
import multiprocessing, numpy as np, torch
from tests.support import MLP, binary, quick
torch.set_num_threads(2)
X, y = binary(2000)
model = quick(module=MLP, module_params={"width": 512}, batch_size=1000, max_epochs=1).fit(X, y)
expected = model.score_samples(X)
def child():
    np.testing.assert_allclose(model.score_samples(X), expected, atol=1e-5)
    model.fit(X, y)
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
process.join(60)
print(process.exitcode, torch.get_num_threads())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_answers_after_its_parent_used_threads():
    assert python("-c", FORKED).split() == ["0", "2"]


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1000:], np.s_[::-2, 3:]])
def test_a_spawned_worker_gets_a_mapped_file_by_reference(tmp_path, view):
    X = np.random.default_rng(0).random((5000, 8))
    np.save(tmp_path / "X.npy", X)
    mapped = np.asarray(np.load(tmp_path / "X.npy", mmap_mode="r")[view])
    sent = pickle.dumps(Reader(Rows(mapped), None, torch.float64, reseed=False))
    assert len(sent) < 2000
    np.testing.assert_array_equal(pickle.loads(sent).rows.data, X[view])


def test_changes_that_a_mapped_file_lacks_reach_the_worker(tmp_path):
    np.save(tmp_path / "X.npy", np.zeros((5, 2)))
    changed = np.load(tmp_path / "X.npy", mmap_mode="c")
    changed += 1
    sent = pickle.dumps(Reader(Rows(changed), None, torch.float64, reseed=False))
    assert pickle.loads(sent).rows.data.min() == 1


class NotesItsProcess:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, rows):
        (self.folder / str(os.getpid())).touch()
        return torch.tensor(rows).float()


def test_workers_last_for_the_fit_and_no_longer(tmp_path):
    before = set(multiprocessing.active_children())
    model = quick(module=MLP, train_transform=NotesItsProcess(tmp_path), num_workers=1)
    gc.disable()
    try:
        model.fit(*binary())
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()
    assert len(model.history_) > 1
    assert len({path.name for path in tmp_path.iterdir()} - {str(os.getpid())}) == 1
