import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from sktop.losses import ALMLoss, BinaryLoss


def test_matches_the_sum_over_pairs():
    scores = torch.randn(20, dtype=torch.float64, requires_grad=True)
    labels, rows = torch.arange(20) % 4 == 0, torch.randperm(50)[:20]
    base = BinaryLoss("a_ml")
    loss = ALMLoss(50, base=base, mu=0.25, delta=0.3)
    loss.multipliers.uniform_()
    q = (0.3 + scores[~labels] - scores[labels, None]).relu().sum(1)
    penalty = (0.25 * q**2 / 2 + loss.multipliers[rows[labels]] * q).sum() / (5 * 15)
    assert_close(loss(scores, labels, rows), base(scores, labels) + penalty)
    assert gradcheck(lambda s: loss(s, labels, rows), scores)


def test_only_update_moves_the_multipliers():
    loss = ALMLoss(5, mu=0.5, delta=1)
    scores = torch.tensor([0.0, 0.0, 9.0, 1.0, -0.5], requires_grad=True)
    batch = scores, torch.tensor([1, 1, 1, 0, 0]), torch.tensor([3, 3, 0, 1, 2])
    value = loss(*batch)
    assert not loss.multipliers.any()
    loss.update(*batch)
    assert loss.multipliers.tolist() == [0, 0, 0, 2 * 0.5 * (2 + 0.5), 0]
    value.backward()  # An update before the backward pass leaves the graph valid.


def test_mu_rises_when_the_auc_falls_and_survives_a_checkpoint():
    history, state = [], ALMLoss(3, mu=0.25).state_dict()
    for auc in (0.7, 0.7, 0.6, 0.8, 0.75, 0.1):
        loss = ALMLoss(3, max_mu=0.75)
        loss.load_state_dict(state)
        loss.end_epoch(auc)
        history.append(loss.mu.item())
        state = loss.state_dict()
    assert history == [0.25, 0.25, 0.5, 0.5, 0.75, 0.75]


@pytest.mark.parametrize(
    ("shape", "rows", "message"),
    [
        ((2,), [0, 3], "Set n_rows"),
        ((2,), [-1, 0], "from 0 to 2"),
        ((2,), [0], "integer index"),
        ((2,), [0.0, 1.0], "integer index"),
        ((2, 2), [[0, 1], [0, 1]], "one ALMLoss for each member"),
    ],
)
def test_refuses_bad_rows(shape, rows, message):
    with pytest.raises(ValueError, match=message):
        ALMLoss(3)(torch.zeros(shape), torch.zeros(shape), torch.tensor(rows))
