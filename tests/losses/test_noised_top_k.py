import pickle

import pytest
import torch
from scipy.stats import chi2_contingency, ks_2samp
from torch.autograd import gradcheck
from torch.testing import assert_close

from sktop.losses import (
    CalibratedTopKHingeLoss,
    ImbalancedNoisedTopKLoss,
    NoisedTopKLoss,
    noised_kth_largest,
    top_k_hinges,
)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    ("row", "skips_noise"),
    [
        (3 * torch.randn(600, generator=seeded()), True),
        # A crowd four deviations below the leaders still wins many draws.
        (torch.cat([torch.zeros(3), torch.full((60,), -0.8), torch.full((150,), -9.0)]), True),
        (torch.zeros(20), False),
    ],
    ids=["spread", "crowd", "equal"],
)
def test_has_the_distribution_of_noise_on_every_score(row, skips_noise):
    n = 6000
    scores = row.expand(n, -1).clone().requires_grad_()
    listed = top_k_hinges._shortlist(scores, 3, 0.2 * top_k_hinges._negligible_gap(3, len(row)))
    assert (listed is not None) == skips_noise
    actual = noised_kth_largest(scores, 3, epsilon=0.2, n_samples=2)
    actual.sum().backward()
    values, columns = (row + 0.2 * torch.randn(n, 2, len(row))).topk(3)
    assert ks_2samp(actual.detach(), values[..., 2].mean(1)).pvalue > 1e-3
    wins = torch.stack([2 * scores.grad.sum(0), columns[..., 2].flatten().bincount(None, len(row))])
    often = wins.sum(0) >= 20
    table = torch.cat([wins[:, often], 1 + wins[:, ~often].sum(1, keepdim=True)], dim=1)
    assert chi2_contingency(table).pvalue > 1e-3


def test_a_score_beyond_reach_overtakes_with_negligible_probability():
    gap = torch.tensor(top_k_hinges._negligible_gap(6, 10_000), dtype=torch.float64)
    assert 6 * 10_000 * torch.erfc(gap / 2).item() / 2 == pytest.approx(1e-9, rel=1e-6, abs=0)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("block_size", [7, 2**19])
def test_mean_and_variance_of_the_larger_of_two_normals(block_size, monkeypatch):
    monkeypatch.setattr(top_k_hinges, "_BLOCK_SIZE", block_size)
    draws = noised_kth_largest(torch.zeros(800, 2), 1, epsilon=2, n_samples=4)
    assert draws.mean().item() == pytest.approx(2 / torch.pi**0.5, abs=0.1)
    assert draws.var().item() == pytest.approx(4 * (1 - 1 / torch.pi) / 4, rel=0.15)


def test_balanced_loss_is_the_hinge_of_the_mean():
    scores, labels = torch.randn(50, 8), torch.randint(8, (50,))
    noise = torch.randn(50, 4, 8, generator=seeded())
    third = (scores[:, None] + 1.5 * noise).sort(descending=True).values[..., 2]
    expected = (1 + third.mean(1) - scores[range(50), labels]).relu().mean()
    assert_close(NoisedTopKLoss(2, 1.5, 4, seeded())(scores, labels), expected)


def test_no_noise_is_the_calibrated_hinge():
    scores, labels = torch.randn(20, 9), torch.randint(9, (20,))
    assert_close(NoisedTopKLoss(3, 0)(scores, labels), CalibratedTopKHingeLoss(3)(scores, labels))


def test_imbalanced_loss_by_hand():
    loss = ImbalancedNoisedTopKLoss([16, 1, 81], k=1, epsilon=0, max_margin=0.3, scale=10)
    scores = torch.tensor([[0.5, 0.1, 0.6]] * 3)
    expected = 10 * ((0.15 + 0.5 - 0.5) + (0.3 + 0.5 - 0.1) + 0) / 3
    assert loss(scores, torch.arange(3)).item() == pytest.approx(expected)


@pytest.mark.usefixtures("backend")
def test_gradient_under_fixed_noise():
    scores = (8 * torch.randn(3, 30, dtype=torch.float64)).requires_grad_()
    labels = torch.arange(3)
    assert gradcheck(lambda s: NoisedTopKLoss(2, generator=seeded())(s, labels), scores)


def test_noise_comes_from_the_generator_alone():
    scores, labels = torch.randn(20, 9), torch.randint(9, (20,))
    loss, state = NoisedTopKLoss(), torch.get_rng_state()
    loss.generator = seeded()
    first = loss(scores, labels)
    twin = pickle.loads(pickle.dumps(loss))
    assert loss(scores, labels) == twin(scores, labels) != first
    assert torch.equal(torch.get_rng_state(), state)
