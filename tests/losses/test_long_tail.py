import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck
from torch.testing import assert_close

from sktop.losses import FocalLoss, LDAMLoss, LogitAdjustedLoss


def test_focal_by_hand():
    loss = FocalLoss(gamma=2)(torch.tensor([[1.0, 3.0]]).log(), torch.tensor([0]))
    assert loss.item() == pytest.approx(0.75**2 * math.log(4))


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_gradient_vanishes_on_a_certain_row(gamma):
    scores = torch.tensor([[200.0, 0.0]], requires_grad=True)
    FocalLoss(gamma=gamma)(scores, torch.tensor([0])).backward()
    assert scores.grad.tolist() == [[0, 0]]


def test_ldam_lowers_the_label_by_its_margin():
    scores, labels = torch.rand(4, 4), torch.arange(4)
    lowered = scores - torch.tensor([0.15, 0.3, 0.1, 0.3]).diag()  # An empty class is the rarest.
    loss = LDAMLoss([8, 0.5, 40.5, 0], max_margin=0.3, scale=7)
    assert_close(loss(scores, labels), F.cross_entropy(7 * lowered, labels))


@pytest.mark.parametrize(("tau", "probability"), [(1, 1 / 4), (2, 1 / 10), (0, 1 / 2)])
def test_logit_adjustment_by_hand(tau, probability):
    loss = LogitAdjustedLoss([30, 10], tau=tau)(torch.zeros(1, 2), torch.tensor([1]))
    assert loss.item() == pytest.approx(-math.log(probability))


@pytest.mark.parametrize(
    "loss", [FocalLoss(gamma=0.5), LDAMLoss([5, 2, 1]), LogitAdjustedLoss([5, 2, 0])]
)
def test_gradient(loss):
    scores = torch.rand(3, 3, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda s: loss(s, torch.arange(3)), scores)
