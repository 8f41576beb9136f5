import pytest
import torch
from torch.testing import assert_close

from sktop.modules.cosine import CosineHead


@pytest.fixture
def head():
    head = CosineHead(2, 3)
    head.load_state_dict({"weight": torch.tensor([[2.0, 0.0], [0.0, -0.5], [6.0, 8.0]])})
    return head


def test_scores_are_cosines(head):
    scores = head(torch.tensor([[[3.0, 4.0]], [[-0.03, -0.04]]]))
    assert_close(scores, torch.tensor([[[0.6, -0.8, 1.0]], [[-0.6, 0.8, -1.0]]]))


def test_a_zero_vector_scores_zero_with_a_small_gradient(head):
    x = torch.zeros(1, 2, requires_grad=True)
    scores = head(x)
    scores.sum().backward()
    assert not scores.any()
    assert x.grad.abs().max() <= 3


def test_half_precision_does_not_overflow(head):
    scores = head.half()(torch.tensor([45000.0, 60000.0]).half())
    assert_close(scores, torch.tensor([0.6, -0.8, 1.0]).half())


def test_refuses_a_bad_size():
    with pytest.raises(ValueError, match="n_outputs must be an integer"):
        CosineHead(4, 0)
