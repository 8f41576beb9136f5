"""Scores, decisions, thresholds and probabilities."""

from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils import get_tags

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier
from sktop.metrics import macro_topk
from tests.support import MLP, binary, multiclass, quick, table


@pytest.mark.parametrize(
    ("negative", "positive", "pos_label"),
    [
        (0, 1, None),
        (-1, 1, None),
        (False, True, None),
        (7, 5, None),
        ("ok", "fraud", None),
        (1, 0, 0),
    ],
)
def test_outputs_agree_for_any_labels(negative, positive, pos_label):
    X, y = binary()
    model = quick(pos_label=pos_label).fit(X, np.where(y, positive, negative))
    scores = model.score_samples(X)
    assert model.pos_label_ == positive
    assert roc_auc_score(y, scores) > 0.85
    assert (model.predict(X) == np.where(scores > model.threshold_, positive, negative)).all()
    sign = 1 if model.classes_[1] == positive else -1
    np.testing.assert_array_equal(model.decision_function(X), sign * (scores - model.threshold_))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "point"),
    [
        (RankRegClassifier, {"fpr": 0.05}),
        (DeepTopPushClassifier, {"tpr": 0.9}),
        (DeepTopPushClassifier, {"top_fraction": 0.2}),
    ],
)
def test_the_rate_holds_on_new_rows(cls, point):
    model = quick(cls, max_epochs=2, n_members=1, **point).fit(*binary(10_000))
    X, y = binary(20_000, seed=1)
    flagged = model.predict(X)
    rates = {
        "fpr": flagged[y == 0].mean(),
        "tpr": flagged[y == 1].mean(),
        "top_fraction": flagged.mean(),
    }
    ((kind, rate),) = point.items()
    assert rates[kind] == pytest.approx(rate, abs=0.04 if kind != "fpr" else 0.02)
    assert roc_auc_score(y, model.score_samples(X)) > 0.9


class Spy:
    """A transform that drops the last column, a row's number, and notes the numbers."""

    def __init__(self):
        self.calls = []

    def __call__(self, rows):
        self.calls.append(rows[:, -1].astype(int))
        return torch.tensor(rows[:, :-1], dtype=torch.float32)


@pytest.mark.parametrize(
    ("cls", "confidence"), [(DeepTopPushClassifier, None), (RankRegClassifier, 0.9)]
)
def test_threshold_rows_serve_neither_training_nor_validation(cls, confidence):
    X, y = binary(600)
    train, evaluate = Spy(), Spy()
    model = quick(cls, module=MLP(4, 1), n_members=3, confidence=confidence, batch_size=500)
    model.set_params(train_transform=train, eval_transform=evaluate)
    model.fit(np.column_stack([X, np.arange(600)]), y)
    held_out = evaluate.calls[-1]
    assert not set(held_out) & set(np.concatenate(train.calls + evaluate.calls[:-1]))
    assert set(y[held_out]) == {int(cls is RankRegClassifier)}
    scores = model.score_samples(np.column_stack([X, y])[held_out])
    rate = model.operating_point_.tpr if cls is RankRegClassifier else model.operating_point_.fpr
    assert (scores > model.threshold_).mean() == pytest.approx(rate)


def test_validation_rows_give_the_threshold():
    (X, y), (X_val, y_val) = binary(), binary(200, seed=1)
    model = quick(fpr=0).fit(X, y, X_val=X_val, y_val=y_val)
    assert model.threshold_ == pytest.approx(model.score_samples(X_val)[y_val == 0].max(), abs=1e-3)
    assert model.operating_point_.tpr == model.predict(X_val)[y_val == 1].mean()


def test_too_few_rows_warn_or_with_a_confidence_raise():
    X, y = binary(200)
    with pytest.warns(UserWarning, match="at least 999 held-out negative"):
        quick(fpr=0.001).fit(X, y)
    with pytest.raises(ValueError, match="at least 299 held-out negative"):
        quick(fpr=0.01, confidence=0.95).fit(X, y)


def test_multi_class_rank_reg():
    X, y = multiclass(1500, 4)
    labels = np.array(list("abcd"))[y]
    with pytest.raises(ValueError, match="pos_label"):
        RankRegClassifier().fit(X, labels)
    model = quick(RankRegClassifier, tpr=0.9, pos_label="c").fit(X, labels)
    assert get_tags(model).classifier_tags.multi_class
    logits = model.module_(torch.from_numpy(X)).detach().numpy()
    odds = logits[:, 2] - logsumexp(logits[:, [0, 1, 3]], axis=1)
    expected = np.where(
        odds > model.threshold_, "c", np.array(list("abd"))[logits[:, [0, 1, 3]].argmax(1)]
    )
    np.testing.assert_allclose(model.score_samples(X), odds)
    assert (model.predict(X) == expected).all()
    assert (model.classes_[model.decision_function(X).argmax(axis=1)] == expected).all()
    assert -0.15 < model.score(X, labels) < 0


def test_top_k_outputs_agree():
    X, y = multiclass()
    labels = np.array(list("abcdef"))[y]
    model = quick(TopKClassifier, k=2, average="macro").fit(X, labels)
    scores, guesses, proba = (
        model.decision_function(X),
        model.predict_topk(X),
        model.predict_proba(X),
    )
    assert (guesses == model.classes_[np.argsort(-scores)[:, :2]]).all()
    assert (guesses[:, 0] == model.predict(X)).all()
    assert model.predict_topk(X, k=9).shape == (len(X), 6)
    assert model.score(X, labels) == macro_topk(labels, scores, k=2, labels=model.classes_) > 0.9
    pairs = {pair: proba[0, list(pair)].prod() for pair in combinations(range(6), 2)}
    expected = [sum(p for pair, p in pairs.items() if c in pair) for c in range(6)]
    np.testing.assert_allclose(model.topk_marginals(X)[0], np.divide(expected, sum(pairs.values())))


@pytest.mark.slow
def test_the_temperature_calibrates_cosine_scores():
    model = quick(TopKClassifier, k=2, objective="ldam").fit(*multiclass(2000))
    X, y = multiclass(2000, seed=1)
    proba = model.predict_proba(X)
    assert proba.max(axis=1).mean() == pytest.approx((model.predict(X) == y).mean(), abs=0.04)
    assert log_loss(y, proba) < 0.4


@pytest.mark.slow
def test_macro_probabilities_assume_equal_priors():
    rng = np.random.default_rng(0)
    X, y = np.zeros((3000, 1)), rng.choice(3, 3000, p=[0.7, 0.2, 0.1])
    micro, macro = (
        quick(TopKClassifier, average=a, max_epochs=20, n_members=1).fit(X, y)
        for a in ("micro", "macro")
    )
    np.testing.assert_allclose(micro.predict_proba(X[:1])[0], [0.7, 0.2, 0.1], atol=0.05)
    np.testing.assert_allclose(macro.predict_proba(X[:1])[0], 1 / 3, atol=0.05)


def test_more_guesses_than_classes_warn_and_train_with_one():
    with pytest.warns(UserWarning, match="k=5 guesses among 3 classes"):
        model = quick(TopKClassifier, k=5, objective="smooth").fit(*multiclass(n_classes=3))
    assert model.k_ == model.objective_params_["k"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "strict"),
    [
        (quick(), table, True),
        (quick(TopKClassifier), table, False),
        (quick(TopKClassifier, objective="ldam"), multiclass, True),
        (quick(RankRegClassifier, pos_label=2), multiclass, False),
        (quick(module=MLP, n_members=2), binary, True),
    ],
)
def test_the_exported_module_gives_the_decision_function(model, data, strict, tmp_path):
    X, y = data()
    model.set_params(max_epochs=1)
    batch = torch.from_numpy(model.fit(X, y).encoder_.transform(X))
    rows = torch.export.Dim("rows")
    program = torch.export.export(
        model.to_module(), (batch[:7],), dynamic_shapes=({0: rows},), strict=strict
    )
    torch.export.save(program, tmp_path / "model.pt2")
    served = torch.export.load(tmp_path / "model.pt2").module()
    np.testing.assert_allclose(served(batch).detach(), model.decision_function(X), atol=1e-5)


@pytest.mark.filterwarnings("error:.*held-out")
def test_the_data_that_a_shortage_asks_for_is_enough():
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = quick(RankRegClassifier, tpr=0.95, cross_fit=False, max_epochs=1)
    with pytest.warns(UserWarning, match=r"at least 19 held-out positive rows.*twice that number"):
        model.fit(X, np.arange(200) < 37)
    assert model.fit(X, np.arange(200) < 38).operating_point_.tpr == 1
