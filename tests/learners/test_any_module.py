"""Modules and settings that are at home in plain torch."""

import gc
import multiprocessing
import os
import pickle
import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import mannwhitneyu
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from skorch.callbacks import Callback
from torch import nn

from sktop import RankRegClassifier, TopKClassifier
from sktop.data.dataset import Scored
from sktop.data.rows import Rows
from sktop.learners.custom.loading import Reader
from sktop.training.collapse import is_at_chance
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


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("n_rows", [200, 2000])
def test_a_dead_network_warns(cls, n_rows):
    with pytest.warns(ConvergenceWarning, match="no better than chance.*lower lr"):
        quick(cls, module=dead, max_epochs=2).fit(*binary(n_rows))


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
    for seed in range(2):
        with pytest.warns(ConvergenceWarning, match="no better than chance"):
            model.fit(*make(3000, shift=0, seed=seed))


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 6])
def test_the_chance_check_is_reliable_both_ways(n_classes):
    rng = np.random.default_rng(0)

    def at_chance(shift):
        codes = rng.integers(n_classes, size=400)
        scores = rng.normal(size=(400, n_classes)) + shift * np.eye(n_classes)[codes]
        scores = np.diff(scores) if n_classes == 2 else scores
        return is_at_chance(Scored(scores, codes, np.arange(400)), positive=1)

    # Even if early stopping could choose among ten independent models of pure noise.
    assert sum(all(at_chance(0) for _ in range(10)) for _ in range(50)) >= 48
    assert not any(at_chance(0.4) for _ in range(100))


def test_for_two_classes_the_chance_check_is_the_mann_whitney_test():
    rng, codes = np.random.default_rng(0), (np.arange(500) % 4 > 0).astype(int)
    verdicts = set()
    for _ in range(40):
        scores = (rng.normal(size=500) + 0.33 * (codes == 0)).round(1)
        test = mannwhitneyu(scores[codes == 0], scores[codes == 1], False, "greater")
        found = is_at_chance(Scored(scores[:, None], codes, np.arange(500)), positive=0)
        verdicts.add((found, bool(test.pvalue >= 0.00135)))  # three standard deviations
    assert verdicts == {(True, True), (False, False)}


@pytest.mark.slow
@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.parametrize("module", [{}, {"module": MLP, "lr": 0.05}], ids=["built-in", "own"])
def test_the_callers_autocast_changes_nothing(module, mixed_precision):
    X, y = binary()

    def results():
        model = quick(mixed_precision=mixed_precision, **module).fit(X, y)
        explained = [] if module else [model.explain(X[:20]).values, model.feature_importances_]
        labels = model.predict(np.tile(X, (3, 1)))
        return [model.threshold_, model.score_samples(X), labels, *explained]

    with torch.autocast("cpu"):
        found = results()
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_equal(found, results())


class Through(nn.Module):
    """A small network with the given layer or function in its middle."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(4, 8), middle, nn.Linear(8, 1)

    def forward(self, x):
        x = self.first(x)
        if isinstance(self.middle, nn.GRU):
            return self.last(self.middle(x[:, None])[0][:, 0])
        return self.last(self.middle(x))


class NeverTrains(Callback):
    def on_train_begin(self, net, **kwargs):
        pytest.fail("training began")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (lambda: nn.BatchNorm1d(8, track_running_stats=False), lambda: nn.BatchNorm1d(8)),
        (lambda: nn.GRU(8, 8), lambda: nn.GRU(8, 8, batch_first=True)),
        (lambda: lambda x: F.dropout(x, 0.1), nn.Dropout),
    ],
    ids=["batch norm", "gru", "dropout"],
)
def test_scores_that_depend_on_the_batch_are_refused_before_training(wrong, right):
    for seed in range(10):
        model = quick(module=lambda: Through(wrong()), random_state=seed, callbacks=[NeverTrains])
        with pytest.raises(ValueError, match="apart in two batches"):
            model.fit(*binary())
    X, y = binary(shift=4)
    assert quick(module=lambda: Through(right()), lr=0.05).fit(X, y).score(X, y) > 0.9


def test_a_last_layer_of_zeros_only_delays_that_refusal():
    module = Through(F.dropout)
    nn.init.zeros_(module.last.weight)
    with pytest.raises(ValueError, match="apart in two batches"):
        quick(module=module).fit(*binary())


@pytest.mark.parametrize("has_transform", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_train_as_float32_ones(dtype, has_transform):
    X, y = binary()
    X, half = torch.tensor(X).to(dtype).float().numpy(), MLP(4, 1).to(dtype)
    transform = (lambda rows: torch.tensor(rows).to(dtype)) if has_transform else None
    found = quick(module=half, eval_transform=transform).fit(X, y).score_samples(X)
    assert half.head.weight.dtype == dtype
    np.testing.assert_array_equal(found, quick(module=half.float()).fit(X, y).score_samples(X))


def test_mixed_precision_with_a_frozen_bfloat16_body():
    X, y = binary(shift=4)
    module = nn.Sequential(linear(4, 16).bfloat16().requires_grad_(False), linear(16, 1))
    model = quick(module=module, mixed_precision=True, lr=0.05).fit(X, y)
    assert roc_auc_score(y, model.score_samples(X)) > 0.98
    assert torch.equal(model.module_[0].weight, module[0].weight.float())


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
def test_weight_norm():
    X, y = binary(shift=4)
    model = clone(quick(module=nn.utils.weight_norm(linear()), lr=0.1, warm_start=True))
    model = pickle.loads(pickle.dumps(model.fit(X, y).fit(X, y)))
    assert roc_auc_score(y, model.score_samples(X)) > 0.98
    exported = model.to_module()(torch.tensor(X).float())
    np.testing.assert_allclose(exported, model.decision_function(X), atol=1e-5)


class Bystander(Callback):
    """Starts a thread in each epoch, which reports its random numbers and torch threads."""

    def __init__(self, report):
        self.report = report

    def on_epoch_end(self, net, **kwargs):
        with ThreadPoolExecutor(1) as pool:
            self.report(pool.submit(global_state).result())


def global_state():
    return np.random.random(), random.random(), torch.get_num_threads()  # noqa: NPY002


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [{}, {"module": MLP}, {"module": MLP, "eval_transform": lambda x: torch.tensor(x).float()}],
    ids=["built-in", "own", "transform"],
)
def test_other_threads_do_not_notice_a_fit(params):
    seen, threads, before = [], torch.get_num_threads(), (np.random.get_state(), random.getstate())  # noqa: NPY002
    torch.set_num_threads(2)
    try:
        quick(callbacks=[Bystander(seen.append)], **params).fit(*binary())
        seen.append(global_state())
        np.random.set_state(before[0])  # noqa: NPY002
        random.setstate(before[1])
        assert seen == [global_state() for _ in range(7)]
    finally:
        torch.set_num_threads(threads)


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
import multiprocessing, pickle, numpy as np, torch
from tests.support import MLP, binary, quick
torch.set_num_threads(2)
X, y = binary(2000)
model = quick(module=MLP, module_params={"width": 512}, batch_size=1000, max_epochs=1).fit(X, y)
expected, model = model.score_samples(X), pickle.loads(pickle.dumps(model))
def child():
    assert torch.get_num_threads() == 2  # no hook has changed it
    np.testing.assert_allclose(model.score_samples(X), expected, atol=1e-5)
    model.fit(X, y)
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
process.join(60)
print(process.exitcode, torch.get_num_threads())
"""


@pytest.mark.slow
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


@pytest.mark.slow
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
