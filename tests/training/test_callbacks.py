"""Early stopping, the history, the progress bar, and what callbacks see."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from skorch.callbacks import (
    Callback,
    EpochScoring,
)

from sktop import TopKClassifier
from tests.support import MLP, binary, multiclass, quick


def test_early_stopping_restores_the_best_weights():
    (X, y), (X_val, y_val) = binary(200, 30), binary(400, 30, seed=1)
    params = {"module": MLP, "lr": 0.05, "objective": "cross_entropy"}
    model = quick(max_epochs=200, early_stopping=4, **params).fit(X, y, X_val=X_val, y_val=y_val)
    best = max(model.history_, key=lambda row: row["valid_score"])["epoch"]
    assert best < len(model.history_) <= best + 4
    shorter = quick(max_epochs=best, early_stopping=False, **params).fit(
        X, y, X_val=X_val, y_val=y_val
    )
    np.testing.assert_array_equal(model.score_samples(X), shorter.score_samples(X))


def test_the_history_tracks_the_thresholds():
    model = quick(module=MLP, objective="deep_top_push", max_epochs=3).fit(*binary())
    assert [row["epoch"] for row in model.history_] == [1, 2, 3]
    keys = {"train_loss", "valid_score", "threshold", "batch_threshold", "best"}
    assert all(keys <= set(row) for row in model.history_)
    assert "batches" not in model.history_[0]


class Spoiler(Callback):
    """Turns the scores round after the third epoch, and raises them all."""

    def on_epoch_end(self, net, **_):
        if len(net.history) == 3:
            net.module_.head.weight.data.neg_()
            net.module_.head.bias.data.add_(50)


def test_the_net_decides_by_the_kept_weights():
    model = quick(module=MLP, objective="cross_entropy", lr=0.01, max_epochs=4)
    model.set_params(callbacks=[Spoiler()]).fit(*binary(2000))
    X, y = binary(4000, seed=1)
    assert model.history_[-1]["threshold"] > 10
    assert 0.05 < model.net_.predict(X)[y == 0].mean() < 0.15


def test_only_verbose_prints_and_then_one_bar(capsys):
    quick(early_stopping=False).fit(*binary())
    assert capsys.readouterr() == ("", "")
    quick(verbose=1).fit(*binary())
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "6/6" in err
    assert "valid_score=" in err


class Sizes(Callback):
    def initialize(self):
        self.sizes_ = set()
        return self

    def on_batch_end(self, net, batch, training, y_pred, **kwargs):
        if training:
            self.sizes_.add((len(batch[0]), len(batch[1]), len(y_pred)))


def test_callbacks_do_not_see_replayed_rows():
    model = quick(objective="deep_top_push", batch_size=20, callbacks=[("sizes", Sizes())])
    assert dict(model.fit(*binary()).net_.callbacks_)["sizes"].sizes_ == {(20, 20, 20)}


def test_epoch_scoring_sees_the_validation_rows():
    (X, y), (X_val, y_val) = binary(), binary(300, seed=1)
    callbacks = [
        EpochScoring("roc_auc", name="auc"),
        EpochScoring("accuracy", name="fit", on_train=True),
    ]
    model = quick(module=MLP, lr=0.05, early_stopping=False, callbacks=callbacks)
    last = model.fit(X, y, X_val=X_val, y_val=y_val).history_[-1]
    assert last["auc"] == pytest.approx(roc_auc_score(y_val, model.score_samples(X_val)))
    assert last["fit"] > 0.7
    model = quick(TopKClassifier, callbacks=[EpochScoring("accuracy", name="accuracy")])
    assert model.fit(*multiclass()).history_[-1]["accuracy"] > 0.7


def test_the_training_loss_is_the_mean_of_the_batches_and_each_stage_has_its_own_best():
    model = quick(module=MLP, batch_size=32, callbacks=[Callback()]).fit(*binary())
    rows = list(model.net_.history)
    for row in rows:
        losses = [batch["train_loss"] for batch in row["batches"] if "train_loss" in batch]
        assert row["train_loss"] == pytest.approx(np.mean(losses))
    first = next(row for row in rows if row["objective"] != "cross_entropy")
    assert first["train_loss"] > rows[0]["train_loss"]
    assert first["train_loss_best"]
