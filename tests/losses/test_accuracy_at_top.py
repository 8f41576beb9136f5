import math
from fractions import Fraction
from functools import partial
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from torch.autograd import gradcheck

from sktop.losses import (
    DeepTopPushLoss,
    PatMatNPLoss,
    PrecAtRecLoss,
    RecAtKLoss,
    TauFPLLoss,
    TopPushKLoss,
)

SURROGATES = {
    "hinge": lambda u: max(0, 1 + u),
    "squared_hinge": lambda u: max(0, 1 + u) ** 2,
    "logistic": lambda u: math.log2(1 + math.exp(u)),
}
LOSSES = {
    "deep_top_push": DeepTopPushLoss,
    "pat_mat_np": partial(PatMatNPLoss, fpr=0.3),
    "surrogate_quantile": partial(PatMatNPLoss, fpr=0.3, quantile="surrogate", theta=0.7),
    "rec_at_k": partial(RecAtKLoss, top_fraction=0.3),
    "rebalanced": partial(RecAtKLoss, top_fraction=0.3, pos_fraction=0.1),
    "prec_at_rec": partial(PrecAtRecLoss, tpr=0.7),
    "top_push_k": partial(TopPushKLoss, k=3),
    "tau_fpl": partial(TauFPLLoss, fpr=0.3),
}


def mean(values):
    return sum(values) / len(values)


def threshold_by_definition(name, positives, negatives, surrogate):
    positives, negatives = sorted(positives, reverse=True), sorted(negatives, reverse=True)
    everything = sorted(positives + negatives, reverse=True)
    share = Fraction(3, 10)
    match name:
        case "deep_top_push":
            return negatives[0]
        case "pat_mat_np":
            return negatives[math.ceil(share * len(negatives)) - 1]
        case "surrogate_quantile":
            return brentq(
                lambda t: mean([surrogate(0.7 * (s - t)) for s in negatives]) - 0.3, -99, 99
            )
        case "rec_at_k":
            return everything[math.ceil(share * len(everything)) - 1]
        case "rebalanced":
            return next(
                t
                for t in everything
                if Fraction(sum(s >= t for s in positives), 10 * len(positives))
                + Fraction(9 * sum(s >= t for s in negatives), 10 * len(negatives))
                >= share
            )
        case "prec_at_rec":
            return positives[math.ceil((1 - share) * len(positives)) - 1]
        case "top_push_k":
            return mean(negatives[:3])
        case "tau_fpl":
            return mean(negatives[: math.floor(share * len(negatives)) + 1])


scores_with_ties = st.lists(st.integers(-12, 12).map(lambda i: i / 4), min_size=1, max_size=20)


@pytest.mark.parametrize("name", LOSSES)
@given(scores_with_ties, scores_with_ties, st.sampled_from(list(SURROGATES)))
def test_matches_the_definition(name, positives, negatives, surrogate):
    scores = torch.tensor(positives + negatives, dtype=torch.float64)
    labels = torch.arange(len(scores)) < len(positives)
    loss, function = LOSSES[name](surrogate=surrogate), SURROGATES[surrogate]
    t = threshold_by_definition(name, positives, negatives, function)
    gaps = [s - t for s in negatives] if name == "prec_at_rec" else [t - s for s in positives]
    assert loss.threshold(scores, labels).item() == pytest.approx(t, abs=1e-9)
    assert loss(scores, labels).item() == pytest.approx(mean([*map(function, gaps)]), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "surrogate"),
    [
        *((name, "squared_hinge") for name in LOSSES),
        *product(["surrogate_quantile", "prec_at_rec"], ["hinge", "logistic"]),
    ],
)
def test_gradient(name, surrogate):
    scores = torch.randn(2, 12, dtype=torch.float64, requires_grad=True)
    labels = torch.arange(12) < torch.tensor([[3], [7]])
    loss = LOSSES[name](surrogate=surrogate)
    assert gradcheck(lambda s: (loss(s, labels), loss.threshold(s, labels)), scores)


def test_deep_top_push_by_hand():
    scores = torch.tensor([3.0, 1.0, 2.0, 2.0, 0.0], requires_grad=True)
    loss = DeepTopPushLoss()(scores, torch.tensor([1, 1, 0, 0, 0]))
    loss.backward()
    assert loss.item() == 2.0
    assert scores.grad.tolist() == [0, -2, 1, 1, 0]  # The tied negatives share the threshold's.


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (PatMatNPLoss(fpr=0.07), 94),  # 0.07 * 100 rounds to just above 7,
        (TauFPLLoss(fpr=0.29), 85.5),  # and 0.29 * 100 to just below 29.
        (PatMatNPLoss(fpr=0), 100),
        (TauFPLLoss(fpr=1), 50.5),
        (RecAtKLoss(top_fraction=0.07, pos_fraction=0.5), 94),
    ],
)
def test_ranks_at_exact_fractions(loss, expected):
    assert loss.threshold(torch.arange(1.0, 101), torch.zeros(100)).item() == expected


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize(("fpr", "theta"), [(1e-6, 1e-3), (1e-6, 50), (0.01, 1), (0.99, 50)])
def test_surrogate_quantile_solves_its_equation_at_extremes(surrogate, fpr, theta):
    scores = 1e4 + torch.randn(1000, dtype=torch.float64)
    loss = PatMatNPLoss(fpr=fpr, quantile="surrogate", theta=theta, surrogate=surrogate)
    gaps = theta * (scores - loss.threshold(scores, torch.zeros(1000)))
    assert mean([*map(SURROGATES[surrogate], gaps.tolist())]) == pytest.approx(fpr, rel=1e-5)


@pytest.mark.parametrize("name", [n for n in LOSSES if n not in ("rec_at_k", "rebalanced")])
@pytest.mark.parametrize("label", [0, 1])
def test_one_class_costs_nothing(name, label):
    scores = torch.randn(6, requires_grad=True)
    loss = LOSSES[name]()(scores, torch.full((6,), label))
    loss.backward()
    assert loss.item() == 0
    assert not scores.grad.any()


def test_threshold_without_its_class_is_infinite():
    scores, labels = torch.tensor([[1.0, 2.0]] * 2), torch.tensor([[0, 0], [1, 1]])
    assert DeepTopPushLoss().threshold(scores, labels).tolist() == [2, -math.inf]
    assert PrecAtRecLoss().threshold(scores, labels).tolist() == [math.inf, 1]


def test_second_derivatives_are_refused():
    scores = torch.randn(4, requires_grad=True)
    loss = DeepTopPushLoss()(scores, torch.tensor([0, 1, 0, 1]))
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(loss, scores, create_graph=True)
