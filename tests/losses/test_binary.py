import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck

from sktop.losses import BinaryLoss


def sp(z):
    return math.log1p(math.exp(z))


P = 1 / (1 + math.exp(-0.3))
# The cost of a positive and of a negative with the score 0.3, among 2 negatives to 1 positive.
# At beta=0.5 their effective numbers are 1.5 and 1.
CASES = [
    ("bce", {}, sp(-0.3), sp(0.3)),
    ("s_ml", {"margin": 2}, sp(1.7), sp(2.3)),
    ("a_ml", {"margin": 2}, sp(1.7), sp(0.3)),
    ("s_fl", {"gamma": 0.5}, (1 - P) ** 0.5 * sp(-0.3), P**0.5 * sp(0.3)),
    ("a_fl", {"gamma": 0.5}, sp(-0.3), P**0.5 * sp(0.3)),
    ("w_bce", {"cost": 1 / 3}, 2 / 3 * sp(-0.3), sp(0.3)),
    ("cb_bce", {"beta": 0.5}, 1.2 * sp(-0.3), 0.8 * sp(0.3)),
    ("ldam", {"max_margin": 0.4, "scale": 5}, sp(2 - 3), sp(2 / 2**0.25 + 3)),
]


@pytest.mark.parametrize(("kind", "settings", "positive", "negative"), CASES)
def test_value_and_gradient(kind, settings, positive, negative):
    loss = BinaryLoss(kind, (2, 1), **settings)
    labels = torch.tensor([1, 0, 0])
    scores = torch.full((3,), 0.3, dtype=torch.float64, requires_grad=True)
    assert loss(scores, labels).item() == pytest.approx((positive + 2 * negative) / 3)
    assert gradcheck(lambda s: loss(s, labels), scores)
    assert loss.expects_cosine == (kind == "ldam")


def test_ldam_is_cross_entropy_of_two_cosines():
    cosines, labels = 2 * torch.rand(20, 2) - 1, torch.randint(2, (20,))
    lowered = cosines - F.one_hot(labels) * torch.tensor([0.25, 0.5])
    loss = BinaryLoss("ldam", (16, 1))((cosines[:, 1] - cosines[:, 0]) / 2, labels)
    torch.testing.assert_close(loss, F.cross_entropy(30 * lowered, labels))


def test_focal_gradient_is_finite_where_the_sigmoid_saturates():
    scores = torch.tensor([500.0, -500.0, 500.0, -500.0], requires_grad=True)
    BinaryLoss("s_fl", gamma=0.5)(scores, torch.tensor([1, 0, 0, 1])).backward()
    assert scores.grad.tolist() == [0, 0, 0.25, -0.25]


def test_gradient_at_a_score_of_zero():
    scores = torch.zeros(2, requires_grad=True)
    BinaryLoss("w_bce", (3, 1))(scores, torch.tensor([1, 0])).backward()
    assert scores.grad.tolist() == [-0.75, 0.25]


def test_takes_two_columns():
    scores, labels = torch.randn(5, 1), torch.ones(5, 1)
    torch.testing.assert_close(BinaryLoss()(scores, labels), F.softplus(-scores).mean())
