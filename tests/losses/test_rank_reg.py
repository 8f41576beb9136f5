import math

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import rankdata
from torch.testing import assert_close

from sktop.losses import BinaryLoss, FocalLoss, MultiClassRankRegLoss, RankRegLoss, blackbox_rank

PENALTIES = {
    "raw": lambda r: r,
    "squared": torch.square,
    "cubed": lambda r: r**3,
    "exponential": torch.exp,
}


def rank_term(scores, labels, **settings):
    bce = F.binary_cross_entropy_with_logits(scores, labels.to(scores.dtype))
    return RankRegLoss(**settings)(scores, labels) - bce


def assert_same_value_and_gradient(actual, expected, scores):
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, scores), torch.autograd.grad(expected, scores))


@pytest.mark.parametrize(("labels", "total"), [([1, 0, 0, 1, 0, 0], 17), ([0, 1, 1, 0, 0, 0], 13)])
def test_figure_1_of_the_paper(labels, total):
    scores = torch.linspace(2, -2, 6, dtype=torch.float64)
    assert rank_term(scores, torch.tensor(labels)).item() * 2 * 6**2 == pytest.approx(total)


@pytest.mark.parametrize("shape", [(1,), (30,), (2, 3, 30)])
@pytest.mark.parametrize("levels", [4, 10**6])
def test_ranks_match_scipy(shape, levels):
    scores = torch.randint(levels, shape).double()
    expected = rankdata(-scores.numpy(), "max", axis=-1) / shape[-1]
    assert_close(blackbox_rank(scores), torch.from_numpy(expected))


def test_blackbox_gradient_by_hand():
    scores = torch.tensor([4.0, 3.0, 2.0, 1.0], requires_grad=True)
    # The step of 2 * 1.25 lifts the last score over two others.
    blackbox_rank(scores, gamma=2).backward(torch.tensor([0, 0, 0, 1.25]))
    assert scores.grad.tolist() == [0, 1 / 8, 1 / 8, -2 / 8]


def test_constant_scores_cost_the_most_and_are_left():
    scores = torch.zeros(8, dtype=torch.float64, requires_grad=True)
    term = rank_term(scores, torch.arange(8) < 2)
    term.backward()
    assert term.item() == pytest.approx(1)
    assert (scores.grad[:2] < -0.1).all()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("rank_on", ["probability", "logit"])
@pytest.mark.parametrize("buffer_in_base", [True, False])
@pytest.mark.parametrize("base", [None, BinaryLoss("s_fl"), torch.nn.BCEWithLogitsLoss()])
def test_is_base_plus_blackbox_penalty(penalty, rank_on, buffer_in_base, base):
    scores = torch.randn(30, dtype=torch.float64, requires_grad=True)
    labels = torch.arange(30) >= 22
    rows = 30 if buffer_in_base else 26
    ranks = blackbox_rank(scores.sigmoid() if rank_on == "probability" else scores, 0.7)
    expected = (base or F.binary_cross_entropy_with_logits)(scores[:rows], labels[:rows].double())
    expected = expected + 3 * PENALTIES[penalty](ranks[labels]).mean()
    loss = RankRegLoss(
        base=base,
        weight=3,
        penalty=penalty,
        gamma=0.7,
        rank_on=rank_on,
        buffer_in_base=buffer_in_base,
    )
    assert_same_value_and_gradient(loss(scores, labels, n_buffered=4), expected, scores)


@pytest.mark.parametrize("base", [None, FocalLoss()])
def test_multi_class_ranks_the_critical_probability(base):
    scores = torch.randn(30, 4, dtype=torch.float64, requires_grad=True)
    labels = torch.arange(30) % 4
    expected = (base or F.cross_entropy)(scores[:27], labels[:27])
    expected = expected + blackbox_rank(scores.softmax(1)[:, 2])[labels == 2].square().mean()
    loss = MultiClassRankRegLoss(2, base=base, buffer_in_base=False)
    assert_same_value_and_gradient(loss(scores, labels, 3), expected, scores)


def test_two_classes_are_the_binary_loss():
    scores = torch.randn(30, 2, dtype=torch.float64, requires_grad=True)
    labels = torch.arange(30) % 2
    expected = RankRegLoss(rank_on="logit", gamma=5)(scores[:, 1] - scores[:, 0], labels)
    actual = MultiClassRankRegLoss(1, rank_on="logit", gamma=5)(scores, labels)
    assert_same_value_and_gradient(actual, expected, scores)


def test_confident_rows_keep_their_order():
    scores = torch.tensor([30.0, 25.0, 20.0, -1.0])  # In float32, the first three sigmoids are 1.
    assert math.isclose(rank_term(scores, torch.tensor([1, 0, 0, 0])), 1 / 16, abs_tol=1e-5)


@pytest.mark.parametrize("n_buffered", [-1, 4, 1.5])
def test_refuses_an_impossible_buffer(n_buffered):
    with pytest.raises(ValueError, match="n_buffered"):
        RankRegLoss()(torch.randn(4), torch.ones(4), n_buffered)


def test_refuses_a_critical_class_without_a_column():
    with pytest.raises(ValueError, match="critical_class=3 is not a column"):
        MultiClassRankRegLoss(3)(torch.randn(2, 3), torch.tensor([0, 1]))
