"""The callbacks of skorch and Optuna do what they do in plain skorch."""

import pickle
import re
from unittest.mock import MagicMock

import numpy as np
import optuna
import pytest
import torch
from optuna_integration import SkorchPruningCallback
from sklearn.metrics import recall_score
from sklearn.model_selection import cross_validate
from skorch import callbacks as skorch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from sktop import OperatingPointClassifier, RankRegClassifier
from sktop.metrics import tpr_at_fpr, tpr_at_fpr_scorer
from tests.support import MLP, binary, linear, quick

X, y = binary()
X_val, y_val = binary(300, seed=1)
OWN = {"module": MLP, "lr": 0.05}
BOTH = pytest.mark.parametrize("module", [{"n_members": 1}, OWN], ids=["built-in", "own"])


def column(model, key):
    return [row[key] for row in model.history_]


def wrapped(model):
    return OperatingPointClassifier(model, fpr=0.1, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda model: model, wrapped])
def test_tensorboard_gets_each_epoch(wrap, tmp_path):
    model = wrap(quick(**OWN, callbacks=[skorch.TensorBoard(SummaryWriter(tmp_path))])).fit(X, y)
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("Loss/valid_score")
    expected = column(getattr(model, "estimator_", model), "valid_score")
    assert [event.value for event in logged] == pytest.approx(expected)


@pytest.mark.parametrize("fit", [lambda model: model.fit(X, y), lambda m: wrapped(m).fit(X, y)])
def test_optuna_prunes_a_poor_trial(fit):
    def objective(trial):
        pruning = SkorchPruningCallback(trial, "valid_score")
        return fit(quick(module=linear(), lr=[0.3, 1e-9][trial.number], callbacks=[pruning])).score(
            X, y
        )

    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert [len(trial.intermediate_values) for trial in study.trials] == [6, 3]


def test_other_loggers_get_numbers_only(tmp_path):
    sacred, mlflow, wandb = MagicMock(), MagicMock(), MagicMock(dir=tmp_path)
    callbacks = [
        skorch.SacredLogger(sacred, log_on_batch_end=True),
        skorch.MlflowLogger(MagicMock(), mlflow),
        skorch.WandbLogger(wandb),
    ]
    cross_validate(quick(callbacks=callbacks), X, y, cv=2, error_score="raise")
    logged = [call.args[1] for call in sacred.log_scalar.mock_calls]
    logged += [call.args[2] for call in mlflow.log_metric.mock_calls]
    logged += [x for call in wandb.log.mock_calls for x in call.args[0].values()]
    assert all(isinstance(value, int | float) for value in logged)
    assert (len(wandb.log.mock_calls), len(mlflow.log_artifact.mock_calls)) == (12, 8)
    assert (tmp_path / "best_model.pth").exists()


@pytest.mark.parametrize(("monitor", "second"), [("train_loss", 3), ("valid_loss", 2)])
def test_early_stopping_ends_each_stage(monitor, second):
    stop = skorch.EarlyStopping(monitor=monitor, patience=2, threshold=0.99)
    model = quick(max_epochs=50, callbacks=[stop]).fit(X, y)
    assert column(model, "objective") == ["cross_entropy"] * 3 + ["pat_mat_np"] * second


class Rigged(skorch.Callback):
    """Calls the second epoch the best, and keeps each epoch's validation scores."""

    def initialize(self):
        self.scores_ = []
        return self

    def on_epoch_end(self, net, **kwargs):
        net.history.record("rigged", abs(len(net.history) - 2))
        net.history.record("rigged_best", len(net.history) <= 2)
        self.scores_.append(net.decision_function(X_val))


@BOTH
@pytest.mark.parametrize(
    "make",
    [
        lambda _: skorch.EarlyStopping("rigged", patience=9, load_best=True),
        lambda folder: skorch.Checkpoint("rigged_best", dirname=folder, load_best=True),
        lambda folder: skorch.Checkpoint(
            "rigged_best", dirname=folder, load_best=True, f_history=None
        ),
    ],
)
def test_load_best_gives_the_model(make, module, tmp_path):
    model = quick(callbacks=[("rigged", Rigged()), make(tmp_path)], **module).fit(X, y)
    scores = dict(model.net_.callbacks_)["rigged"].scores_
    np.testing.assert_allclose(model.score_samples(X_val), scores[1], atol=1e-5)
    assert not np.allclose(scores[1], scores[-1], atol=1e-3)
    assert model.objective_ == "cross_entropy"


class OtherFit(skorch.Callback):
    """Stands for a parallel fit, which writes its weights into the same folder."""

    def __init__(self, folder):
        self.folder = folder

    def on_epoch_end(self, net, **kwargs):
        torch.save(MLP(4, 1).state_dict(), self.folder / "params.pt")


def test_load_best_is_not_misled_by_another_fit_in_its_folder(tmp_path):
    best = skorch.Checkpoint("rigged_best", dirname=tmp_path, load_best=True)
    model = quick(callbacks=[("rigged", Rigged()), best, OtherFit(tmp_path)], **OWN).fit(X, y)
    scores = dict(model.net_.callbacks_)["rigged"].scores_
    np.testing.assert_allclose(model.score_samples(X_val), scores[1], atol=1e-5)
    assert best.load_best


def test_checkpoints_hold_the_trained_weights(tmp_path):
    callbacks = [
        skorch.Checkpoint(dirname=tmp_path, f_pickle="net.pkl"),
        skorch.TrainEndCheckpoint(dirname=tmp_path),
    ]
    model = quick(callbacks=callbacks, verbose=1, **OWN).fit(X, y)
    for name in ("params.pt", "train_end_params.pt"):
        saved = MLP(4, 1)
        saved.load_state_dict(torch.load(tmp_path / name))
        found = saved(torch.tensor(X).float())[:, 0].detach()
        np.testing.assert_allclose(found, model.score_samples(X), atol=1e-5)
    net = pickle.loads((tmp_path / "net.pkl").read_bytes())
    np.testing.assert_allclose(net.decision_function(X), model.score_samples(X), atol=1e-5)
    assert X[7].tobytes() not in (tmp_path / "net.pkl").read_bytes()


def test_clipping_bounds_each_step():
    start, clip = linear(), skorch.GradientNormClipping(1e-3)
    model = quick(module=start, optimizer=torch.optim.SGD, lr=1, early_stopping=False, max_epochs=1)
    model.set_params(callbacks=[clip], batch_size=1000).fit(X, y)
    vectors = [torch.nn.utils.parameters_to_vector(m.parameters()) for m in (start, model.module_)]
    assert torch.dist(*vectors).item() == pytest.approx(1e-3, rel=1e-2)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (skorch.LRScheduler("StepLR", step_size=1, gamma=0.5), [1, 0.5, 0.25]),
        (skorch.LRScheduler("CosineAnnealingLR", T_max=3), [1, 0.75, 0.25]),
        (skorch.LRScheduler("ReduceLROnPlateau", patience=1), [1, 1, 1]),
    ],
)
def test_a_schedule_starts_again_with_each_stage(schedule, rates):
    model = quick(module=MLP, callbacks=[schedule], lr=0.01).fit(X, y)
    assert column(model, "event_lr") == pytest.approx([0.01 * rate for rate in rates] * 2)


@pytest.mark.parametrize(("use_caching", "module"), [(True, {"n_members": 1}), (False, OWN)])
def test_scoring_is_at_the_operating_point(use_caching, module):
    def elsewhere(net, *_):
        return tpr_at_fpr(y, net.decision_function(X), fpr=0.1)

    words = np.array(["ok", "fraud"])
    callbacks = [
        skorch.EpochScoring("recall", use_caching=use_caching),
        skorch.EpochScoring(tpr_at_fpr_scorer(0.1, "fraud"), use_caching=use_caching),
        skorch.EpochScoring(elsewhere, use_caching=False),
    ]
    model = quick(callbacks=callbacks, early_stopping=False, **module)
    last = model.fit(X, words[y], X_val=X_val, y_val=words[y_val]).history_[-1]
    recall = recall_score(y_val, model.predict(X_val) == "fraud")
    assert last["recall"] == pytest.approx(recall, abs=0.05)
    assert last["tpr_at_fpr"] == model.score(X_val, words[y_val])
    assert last["elsewhere"] == model.score(X, words[y])


def test_scoring_without_validation_rows_is_at_the_operating_point_too():
    callbacks = [
        skorch.EpochScoring("recall", on_train=True, use_caching=False),
        skorch.BatchScoring("recall", on_train=True, name="by_batch"),
    ]
    model = quick(RankRegClassifier, tpr=0.5, early_stopping=False, callbacks=callbacks, **OWN)
    last = model.fit(X, y).history_[-1]
    assert last["recall"] == pytest.approx(0.5, abs=0.02)
    assert last["by_batch"] == pytest.approx(0.5, abs=0.1)


class Stop(skorch.Callback):
    def __init__(self, event):
        self.event = event

    def on_batch_end(self, net, **kwargs):
        if self.event == "batch" and len(net.history) == 2:
            raise KeyboardInterrupt

    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 2:
            raise KeyboardInterrupt

    def on_train_end(self, net, X, y):
        self.sizes_ = len(X), len(y)


@BOTH
@pytest.mark.parametrize("event", ["batch", "epoch"])
def test_a_callback_may_stop_the_fit(event, module):
    model = quick(callbacks=[Stop(event)], batch_size=16, **module).fit(X, y)
    assert (len(model.history_), model.net_.callbacks_[0][1].sizes_) == (2, (400, 400))
    assert model.score(X, y) > 0.5


def test_printed_columns_stay_in_place(capsys):
    lines = []
    quick(callbacks=[skorch.PrintLog(sink=lines.append), skorch.ProgressBar()]).fit(X, y)
    assert len(lines) == 8
    assert len({len(re.sub(r"\x1b\[\d+m", "", line)) for line in lines}) == 1
    assert "%|" in capsys.readouterr().err


def test_an_initializer_and_a_passthrough():
    callbacks = [
        skorch.Initializer("weight", fn=torch.nn.init.ones_),
        skorch.PassthroughScoring("valid_batch_size"),
        skorch.EpochTimer,
    ]
    model = quick(module=linear(), lr=1e-9, callbacks=callbacks).fit(
        X, y, X_val=X_val[:99], y_val=y_val[:99]
    )
    torch.testing.assert_close(model.module_.weight, torch.ones(1, 4))
    assert model.history_[0]["valid_batch_size"] == 99
