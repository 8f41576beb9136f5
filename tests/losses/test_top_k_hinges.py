import pytest
import torch
from torch.autograd import gradcheck

from sktop.losses import CalibratedTopKHingeLoss, ConvexTopKHingeLoss, TopKHingeLoss

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(
    ("loss", "by_label"),
    [
        (TopKHingeLoss(2), [0, 0.5, 1.5, 4]),
        (ConvexTopKHingeLoss(2), [0, 1.75, 2.5, 5]),
        (CalibratedTopKHingeLoss(2), [0, 0.5, 1, 3.5]),
        (ConvexTopKHingeLoss(3), [0, 7 / 6, 5 / 3, 4.5]),
    ],
)
def test_by_hand(loss, by_label):
    scores = torch.tensor([[5.0, 3.0, 2.5, 0.0]])
    assert [loss(scores, torch.tensor([y])).item() for y in range(4)] == pytest.approx(by_label)


@pytest.mark.parametrize("cls", [TopKHingeLoss, ConvexTopKHingeLoss, CalibratedTopKHingeLoss])
def test_gradient(cls):
    scores = torch.randn(6, 6, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda s: cls(3)(s, torch.arange(6)), scores)
