"""Mistakes are loud, and cost nothing that was there before."""

import signal
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import BatchScoring, Callback, EarlyStopping, InputShapeSetter, LoadInitState
from torch import nn

from sktop import DeepTopPushClassifier, TopKClassifier
from tests.support import ESTIMATORS, MLP, binary, linear, multiclass, quick


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_parameter_is_checked(cls):
    X, y = binary()
    for name in cls().get_params():
        with pytest.raises((ValueError, TypeError), match=rf"\b{name}( must| takes|=-1.5)"):
            cls(**{name: -1.5}).fit(X, y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fpr": 0.1, "tpr": 0.9}, "at most one"),
        ({"objective": "smooth"}, "Choose from 'auto', 'deep_top_push'"),
        ({"objective": nn.BCEWithLogitsLoss}, "pass an instance"),
        ({"objective": nn.BCEWithLogitsLoss(reduction="none")}, "single number"),
        ({"objective": nn.BCEWithLogitsLoss(), "objective__x": 1}, "a loss object"),
        ({"objective": "deep_top_push", "objective__cary": True}, "Did you mean 'carry'"),
        ({"objective__positive_share": 2}, "positive_share"),
        ({"module__hiden_sizes": (3,)}, "Did you mean 'hidden_sizes'"),
        ({"module__hidden_sizes": 3}, "tuple of widths"),
        ({"module__dropout": 1}, "dropout"),
        ({"module": MLP, "module__widht": 3}, "Did you mean 'width'"),
        ({"module": MLP(4, 1), "module__width": 3}, "module is an instance"),
        ({"module": lambda: 3}, "torch.nn.Module"),
        ({"module": linear().requires_grad_(False)}, "no parameters"),
        ({"optimizer__momentum": 0.9}, "AdamW does not take"),
        ({"optimizer__lr": 0.1}, "on the estimator itself"),
        ({"module": MLP, "optimizer__param_groups": [("tail.*", {})]}, "matches no parameter"),
        ({"callbacks": [print]}, "skorch callbacks"),
        ({"callbacks": [LoadInitState(None)]}, "checkpoint parameter"),
        ({"callbacks": [InputShapeSetter()]}, "InputShapeSetter.*n_features"),
        ({"callbacks": [BatchScoring("recall", use_caching=False)]}, "BatchScoring.*use_caching"),
        ({"eval_transform": torch.tensor}, "serve your own module"),
        ({"warm_start": True, "checkpoint": "unused.pt"}, "Use one of them"),
        ({"distributed": True}, "torchrun"),
        ({"device": "cuda:99"}, "not available"),
        ({"warm_start": "no"}, "True or False"),
    ],
)
def test_mistakes_are_named(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DeepTopPushClassifier(max_epochs=1).set_params(**params).fit(*binary())


def test_a_wrong_output_shape_is_told_the_right_one():
    with pytest.raises(ValueError, match=r"shape \(8, 3\).*of shape \(8, 1\) or \(8,\)"):
        quick(module=linear(4, 3)).fit(*binary())
    with pytest.raises(ValueError, match=r"shape \(8, 7\).*of shape \(8, 6\)"):
        quick(TopKClassifier, module=linear(6, 7)).fit(*multiclass())


@pytest.mark.parametrize("objective", ["auto", "deep_top_push"])
@pytest.mark.parametrize("early_stopping", [True, False])
def test_a_diverging_loss_raises(objective, early_stopping):
    model = quick(module=MLP, optimizer=torch.optim.SGD, lr=1e9, batch_size=16)
    with pytest.raises(ValueError, match=r"diverged.*Lower lr"):
        model.set_params(objective=objective, early_stopping=early_stopping).fit(*binary())
    with pytest.raises(NotFittedError):
        model.predict(binary()[0])


class CtrlC(Callback):
    def __init__(self, event):
        self.event = event

    def on_batch_end(self, net, **kwargs):
        if self.event == "batch":
            signal.raise_signal(signal.SIGINT)

    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def keyboard():
    """A shell's background job starts with Ctrl-C ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("event", ["batch", "epoch"])
def test_ctrl_c_stops_a_whole_search(event):
    model = quick(callbacks=[EarlyStopping(), CtrlC(event)])
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model, {"lr": [0.1, 0.2]}).fit(*binary())


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("warm_start", [False, True])
def test_an_interrupted_refit_leaves_the_earlier_model_whole(warm_start):
    X, y = binary()
    X = pd.DataFrame(X, columns=list("abcd"))
    model = quick(warm_start=warm_start).fit(X, y)
    expected, epochs = model.decision_function(X), len(model.history_)
    other = (X, y) if warm_start else (X[["b", "a"]], np.where(y, "yes", "no"))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[CtrlC("epoch")]).fit(*other)
    np.testing.assert_array_equal(model.decision_function(X), expected)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert (model.classes_.tolist(), len(model.history_)) == ([0, 1], epochs)


def test_a_refit_drops_attributes_that_no_longer_hold():
    X, y = binary()
    model = quick().fit(pd.DataFrame(X, columns=list("abcd")), y).fit(X, y)
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.slow
def test_only_a_fit_that_was_cut_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_epochs=2") as caught:
        quick(module=MLP, max_epochs=2, lr=0.01, objective="cross_entropy").fit(*binary(2000))
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(quick(max_epochs=None).fit(*binary(2000)).history_) < 100


@pytest.mark.slow
def test_a_collapse_warns_and_names_the_remedy():
    # One negative beyond all positives makes constant scores the best that DeepTopPush can do.
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    X = np.column_stack([rng.random(600) + y - 1, rng.uniform(-1, 1, 600)])
    X[:20:2] = 2, 0
    model = quick(module=linear(2), lr=0.01, batch_size=32, max_epochs=30, early_stopping=False)
    with pytest.warns(UserWarning, match='nearly constant.*objective="auto"'):
        model.set_params(objective="deep_top_push").fit(X, y)
    assert model.set_params(objective="auto").fit(X, y).score(X, y) > 0.9
