"""Every method by name, and what a step really does."""

import copy
from itertools import groupby

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from skorch.callbacks import Callback
from torch import nn

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier
from sktop.losses import DeepTopPushLoss, FocalLoss, RankRegLoss, SmoothTopKLoss
from sktop.training.objectives import FAMILIES
from tests.support import GOALS, MLP, binary, linear, multiclass, quick

BINARY = [
    *(
        (DeepTopPushClassifier, name, {})
        for name in [*FAMILIES["accuracy_at_top"], "cross_entropy"]
    ),
    *((RankRegClassifier, name, {}) for name in FAMILIES["rank_reg"]),
    (DeepTopPushClassifier, "deep_top_push", {"carry": False, "surrogate": "hinge"}),
    (DeepTopPushClassifier, "pat_mat_np", {"quantile": "surrogate"}),
    (DeepTopPushClassifier, nn.BCEWithLogitsLoss(), {}),
    (DeepTopPushClassifier, DeepTopPushLoss(), {}),
    (RankRegClassifier, "rank_reg", {"buffer_policy": "fifo", "buffer_in_base": False}),
    (RankRegClassifier, "rank_reg", {"base": "ldam", "penalty": "cubed", "buffer_size": 500}),
    (RankRegClassifier, "alm", {"base": "a_ml", "base_params": {"margin": 2}}),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*nearly constant")
@pytest.mark.parametrize(("cls", "objective", "params"), BINARY)
def test_every_binary_method_learns(cls, objective, params):
    # With fewer alerts than positives, constant scores would be Rec@K's optimum.
    point = {"top_fraction": 0.4} if objective == "rec_at_k" else {}
    model = quick(cls, objective=objective, objective_params=params, **point)
    model.set_params(max_epochs=4).fit(*binary(shift=4))
    X, y = binary(seed=1, shift=4)
    assert roc_auc_score(y, model.score_samples(X)) > 0.97
    assert params.items() <= model.objective_params_.items()


@pytest.mark.slow
@pytest.mark.parametrize(
    "objective", [*FAMILIES["top_k"], "cross_entropy", SmoothTopKLoss(2), F.cross_entropy]
)
def test_every_top_k_method_learns(objective):
    model = (
        quick(TopKClassifier, k=2, objective=objective).set_params(max_epochs=4).fit(*multiclass())
    )
    assert model.score(*multiclass(seed=1)) > 0.9


def test_losses_follow_the_operating_point():
    X, y = binary()
    assert quick(fpr=0.2, objective="tau_fpl").fit(X, y).objective_params_["fpr"] == 0.2
    for point, name in [({"tpr": 0.7}, "prec_at_rec"), ({"top_fraction": 0.2}, "rec_at_k")]:
        model = quick(early_stopping=False, **point).fit(X, y)
        assert model.objective_ == name
        assert point.items() <= model.objective_params_.items()


def test_a_cosine_loss_refuses_a_module_without_a_cosine_head():
    with pytest.raises(ValueError, match="CosineHead"):
        quick(TopKClassifier, objective="ldam", module=linear(6, 6)).fit(*multiclass())


def recorded_fit(cls, **params):
    """Fit a linear module by SGD, and return it, its start, the data and each step's rows."""
    X, y = binary(200)
    X, steps, start = torch.tensor(X, dtype=torch.float32), [], linear()

    def note(rows):
        steps.append(rows)
        return X[rows]

    model = quick(cls, module=start, optimizer=torch.optim.SGD, lr=0.1, batch_size=16, max_epochs=2)
    model.set_params(early_stopping=False, train_transform=note, eval_transform=X.__getitem__)
    model.set_params(**params).fit(np.arange(200), y)
    return model, copy.deepcopy(start), X, torch.tensor(y), steps


def sgd_step(module, loss):
    for parameter, gradient in zip(
        module.parameters(), torch.autograd.grad(loss, module.parameters()), strict=True
    ):
        parameter.data -= 0.1 * gradient


def test_deep_top_push_is_algorithm_3_2():
    model, module, X, y, steps = recorded_fit(DeepTopPushClassifier, objective="deep_top_push")
    carried = steps[0][-1]
    for rows in steps:
        assert (rows[-1], int(y[rows].sum()), len(rows)) == (carried, 8, 17)
        scores = module(X[rows])[:, 0]
        threshold, top = scores.masked_fill(y[rows] == 1, -torch.inf).max(dim=0)
        carried = rows[top]
        sgd_step(module, F.relu(1 + threshold - scores[y[rows] == 1]).square().mean())
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict())
    assert len(steps) == 2 * model.history_[0]["train_batch_count"] == 2 * -(-(200 - 19) // 16)


def test_rank_reg_scores_its_buffer_again_and_drops_the_easiest():
    settings = {"buffer_size": 10, "buffer_in_base": False}
    model, module, X, y, steps = recorded_fit(
        RankRegClassifier, objective="rank_reg", objective_params=settings
    )
    for rows, following in zip(steps, [*steps[1:], None], strict=True):
        scores = module(X[rows])[:, 0]
        new = {row for row in rows[:16] if y[row]} - set(rows[16:])
        hardest = rows[16:][scores[16:].argsort().numpy()][: 10 - len(new)]
        assert following is None or set(following[16:]) == new | set(hardest)
        sgd_step(module, RankRegLoss(buffer_in_base=False)(scores, y[rows], 10))
    torch.testing.assert_close(model.module_.state_dict(), module.state_dict())


def test_alm_raises_the_multipliers_of_positives_only():
    X, y = binary(shift=0.5)
    model = quick(
        RankRegClassifier, objective="alm", module=MLP, n_members=2, lr=0.05, max_epochs=20
    ).fit(X, y)
    losses = list(model.net_.criterion_[0].parts)
    assert len(losses) == 2
    for loss in losses:
        assert set(y[loss.multipliers.numpy() > 0]) == {1}
        assert loss.mu > 1e-4


def test_auto_keeps_cross_entropy_where_the_family_objective_does_harm(monkeypatch):
    X, y = binary(2000)
    params = {"module": MLP, "lr": 0.02, "max_epochs": 40, "early_stopping": 2}
    baseline = quick(RankRegClassifier, objective="cross_entropy", **params)
    monkeypatch.setattr(
        RankRegLoss, "forward", lambda self, s, y, n: 9 * (s * (y - 0.5)).tanh().mean()
    )
    model = quick(RankRegClassifier, **params).fit(X, y)
    assert model.objective_ == "cross_entropy"
    assert model.history_[-1]["objective"] == "rank_reg"
    baseline.fit(X, y)
    np.testing.assert_array_equal(model.score_samples(X), baseline.score_samples(X))


def test_auto_gives_unused_epochs_back_to_an_unfinished_first_stage(monkeypatch):
    X, y = binary(2000)
    monkeypatch.setattr(
        RankRegLoss, "forward", lambda self, s, y, n: 9 * (s * (y - 0.5)).tanh().mean()
    )
    params = {"module": MLP, "lr": 3e-4, "max_epochs": 24, "early_stopping": 24}
    model = quick(RankRegClassifier, **params).fit(X, y)
    names = [row["objective"] for row in model.history_]
    assert len(names) == 24
    assert [name for name, _ in groupby(names)] == ["cross_entropy", "rank_reg", "cross_entropy"]
    assert model.objective_ == "cross_entropy"
    assert model.history_[-1]["valid_score"] > model.history_[11]["valid_score"] + 0.01


@pytest.mark.slow
@pytest.mark.parametrize("cls", [DeepTopPushClassifier, TopKClassifier])
def test_a_small_table_that_is_soon_learnt_stops_soon(cls):
    steps = {}
    for shift in (1, 8):
        model = cls(**GOALS[cls], random_state=0).fit(*binary(shift=shift))
        steps[shift] = sum(row["train_batch_count"] for row in model.history_)
    assert steps[8] < 0.6 * steps[1]
    X, y = binary(shift=8, seed=1)
    assert roc_auc_score(y, model.decision_function(X)) > 0.999


def test_auto_takes_the_family_objective_where_it_improves():
    model = quick(RankRegClassifier, module=MLP, lr=0.002, max_epochs=6).fit(*binary(2000))
    assert [row["objective"] for row in model.history_] == ["cross_entropy"] * 3 + ["rank_reg"] * 3
    assert model.objective_ == "rank_reg"


def test_auto_does_not_oversample_an_own_modules_critical_class_among_several():
    model = quick(RankRegClassifier, module=MLP, pos_label=1, early_stopping=False)
    assert model.fit(*multiclass()).objective_params_["positive_share"] is None
    assert model.fit(*binary()).objective_params_["positive_share"] == 0.25


class Shares(Callback):
    """Records the positives' share of each epoch's batches."""

    def on_batch_end(self, net, batch, training, **kwargs):
        if training:
            net.history.record("share", float(batch[1].mean()))


@pytest.mark.parametrize(
    ("given", "shares"), [({}, (0.3, 0.25)), ({"positive_share": 0.5}, (0.5, 0.5))]
)
def test_auto_warms_an_own_module_up_on_plain_batches_unless_told(given, shares):
    model = quick(module=MLP, batch_size=1000, objective_params=given, callbacks=[Shares()])
    history = model.fit(*binary(1000)).history_
    assert (history[0]["share"], history[3]["share"]) == pytest.approx(shares, abs=0.025)


@pytest.mark.parametrize(
    ("params", "second_rate"),
    [({"module_params": {"kinds": ("both",), "averaging": 0}}, 0.03), ({"module": linear()}, 0.1)],
)
def test_only_the_built_in_network_takes_shorter_steps_in_the_second_stage(params, second_rate):
    class Lengths(Callback):
        def on_grad_computed(self, net, **kwargs):
            self.weight = next(x for x in net.module_.parameters() if x.grad is not None)
            self.before, self.gradient = self.weight.clone(), self.weight.grad

        def on_epoch_end(self, net, **kwargs):
            step = (self.weight - self.before).norm() / self.gradient.norm()
            net.history.record("rate", step.item())

    model = quick(optimizer=torch.optim.SGD, lr=0.1, callbacks=[Lengths()], **params)
    rates = [row["rate"] for row in model.fit(*binary()).history_]
    assert rates[:4] == pytest.approx([0.1, 0.1, 0.1, second_rate], rel=1e-3)


def test_auto_is_cross_entropy_alone_in_a_short_fine_tune():
    X, y = multiclass()
    auto, plain = (
        quick(TopKClassifier, k=2, module=MLP, max_epochs=3, objective=name).fit(X, y)
        for name in ("auto", "cross_entropy")
    )
    assert [row["objective"] for row in auto.history_] == ["cross_entropy"] * 3
    np.testing.assert_array_equal(auto.decision_function(X), plain.decision_function(X))
    auto.set_params(objective__tau=0.5).fit(X, y)
    assert auto.history_[-1]["objective"] == "smooth"


def smoothed(scores, labels):
    return F.binary_cross_entropy_with_logits(scores, 0.05 + 0.9 * labels)


def class_0_thrice(scores, labels):
    """The positive class is class 0 here."""
    weights = 1 + 2 * labels
    return F.binary_cross_entropy_with_logits(scores, labels, weights / weights.mean())


def pairwise(scores, labels):
    return F.softplus(scores[labels == 0] - scores[labels == 1].mean()).mean()


@pytest.mark.parametrize(
    ("loss", "meant", "pos_label"),
    [
        (nn.CrossEntropyLoss(label_smoothing=0.1), smoothed, 1),
        (lambda s, y: F.cross_entropy(s, y, label_smoothing=0.1), smoothed, 0),
        (nn.CrossEntropyLoss(torch.tensor([3.0, 1.0])), class_0_thrice, 0),
        (FocalLoss(gamma=0), nn.BCEWithLogitsLoss(), 1),
        (pairwise, lambda s, y: pairwise(s.view(len(y)), y), 1),
    ],
)
def test_a_loss_of_class_logits_gets_two_for_two_classes(loss, meant, pos_label):
    X, y = binary()
    model = quick(RankRegClassifier, module=linear(), optimizer=torch.optim.SGD, lr=0.5)
    model.set_params(pos_label=pos_label, early_stopping=False)
    found, expected = (model.set_params(objective=x).fit(X, y).module_ for x in (loss, meant))
    torch.testing.assert_close(found.state_dict(), expected.state_dict())
