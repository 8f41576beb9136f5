import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck
from torch.testing import assert_close

from sktop.losses import SmoothTopKLoss, smooth_top_k, topk_marginals


@pytest.fixture(params=["power_sums", "fourier"])
def route(request, monkeypatch):
    """Also send small k, where sets can be enumerated, down the route for large k."""
    if request.param == "fourier":
        monkeypatch.setattr(smooth_top_k, "_MAX_K_FLOAT64", 0)


def subsets(classes, k):
    chosen = torch.tensor(list(itertools.combinations(range(classes), k)))
    return F.one_hot(chosen, classes).sum(1).double()


def loss_by_enumeration(scores, labels, k, tau, margin):
    sets = subsets(scores.shape[1], k)
    means, holds_label = scores @ sets.T / k, sets.T[labels]
    every = ((margin * (1 - holds_label) + means) / tau).logsumexp(1)
    return tau * (every - (means / tau + holds_label.log()).logsumexp(1)).mean()


def log_polynomial(x, k):
    """Compute log σ_k by the recursion that has no subtraction."""
    # σ_j of every prefix that is long enough for it, and leaves room for the other factors.
    width = x.shape[1] - k + 1
    prefixes = x.new_zeros(len(x), width)
    for j in range(k):
        prefixes = (prefixes + x[:, j : j + width]).logcumsumexp(1)
    return prefixes[:, -1]


def loss_by_recursion(scores, labels, k, tau, margin):
    x = scores / (k * tau)
    own = F.one_hot(labels, scores.shape[1]).bool()
    others = x[~own].view(len(x), -1)
    excess = margin / tau + log_polynomial(others, k) - log_polynomial(others, k - 1) - x[own]
    return -tau * F.logsigmoid(-excess).mean()


def value_and_gradient(function, scores, *arguments):
    scores = scores.clone().requires_grad_()
    value = function(scores, *arguments)
    return value.detach(), torch.autograd.grad(value, scores)[0]


def hard_rows(classes, k):
    """Make rows that are spread, tied, or level at the top with the rest far below."""
    rows = [3 * torch.randn(classes), torch.randn(classes).round(), torch.zeros(classes)]
    rows.append(5 + 1e-3 * torch.randn(classes))
    rows += [torch.where(torch.arange(classes) <= k + extra, 0, -1e4) for extra in (1, 3)]
    rows.append(torch.where(torch.arange(classes) < k, 30.0, 0))
    return torch.stack(rows), torch.zeros(len(rows), dtype=torch.int64)


@pytest.mark.usefixtures("backend", "route")
@pytest.mark.parametrize("k", range(1, 7))
@pytest.mark.parametrize("tau", [10, 1, 0.01])
def test_matches_enumeration(k, tau):
    scores, labels = 3 * torch.randn(9, 7, dtype=torch.float64), torch.randint(7, (9,))
    scores[:4].round_()
    expected = value_and_gradient(loss_by_enumeration, scores, labels, k, tau, 0.7)
    actual = value_and_gradient(SmoothTopKLoss(k, tau, 0.7), scores, labels)
    assert_close(actual, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("tau", [10, 1, 0.1, 1e-2, 1e-3, 1e-4])
@pytest.mark.parametrize(
    ("classes", "ks"), [(26, range(1, 26)), (60, [8, 20, 50, 59]), (3000, [5, 8, 20])]
)
def test_float32_gradient_is_within_1e_4_of_float64(classes, ks, tau):
    for k in ks:
        scores, labels = hard_rows(classes, k)
        exact, expected = value_and_gradient(loss_by_recursion, scores.double(), labels, k, tau, 1)
        value, actual = value_and_gradient(SmoothTopKLoss(k, tau), scores, labels)
        assert value.item() == pytest.approx(exact.item(), rel=1e-5)
        assert ((actual - expected).abs().amax(1) <= 1e-4 * expected.abs().amax(1) + 1e-30).all()


@pytest.mark.parametrize(("classes", "k"), [(5_000, 150), (400, 200), (400, 399)])
def test_large_k(classes, k):
    scores, labels = 3 * torch.randn(2, classes, dtype=torch.float64), torch.tensor([0, 1])
    expected = value_and_gradient(loss_by_recursion, scores, labels, k, 0.1, 1)
    actual = value_and_gradient(SmoothTopKLoss(k, 0.1), scores, labels)
    assert_close(actual, expected, rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("k", [3, 10, 22])
def test_blocks_of_rows_change_nothing(k, monkeypatch):
    scores, labels = torch.randn(30, 7).T, torch.randint(30, (7,))
    expected = value_and_gradient(SmoothTopKLoss(k), scores, labels)
    monkeypatch.setattr(smooth_top_k, "_BLOCK_SIZE", 90)
    assert_close(value_and_gradient(SmoothTopKLoss(k), scores, labels), expected)


@pytest.mark.usefixtures("route")
def test_gradcheck():
    scores = torch.randn(3, 6, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda s: SmoothTopKLoss(3, 0.5)(s, torch.tensor([0, 2, 5])), scores)


def test_top_1_is_cross_entropy():
    scores, labels = 3 * torch.randn(20, 9), torch.randint(9, (20,))
    actual = value_and_gradient(SmoothTopKLoss(1, 1, 0), scores, labels)
    assert_close(actual, value_and_gradient(F.cross_entropy, scores, labels))


def test_tends_to_the_hinge():
    loss = SmoothTopKLoss(2, 1e-6)(torch.tensor([[1.0, 5.0, 4.0, 2.0]]), torch.tensor([0]))
    assert loss.item() == pytest.approx(1 + (4 - 1) / 2)


@pytest.mark.usefixtures("route")
def test_a_masked_class_is_left_out():
    scores, labels = torch.randn(4, 6), torch.arange(4)
    value, gradient = value_and_gradient(SmoothTopKLoss(3), scores, labels)
    masked = value_and_gradient(SmoothTopKLoss(3), F.pad(scores, (0, 2), value=-math.inf), labels)
    assert_close(masked, (value, F.pad(gradient, (0, 2))))


@pytest.mark.usefixtures("backend", "route")
@pytest.mark.parametrize("k", range(1, 8))
def test_marginals_match_enumeration(k):
    scores = 4 * torch.randn(2, 5, 7, dtype=torch.float64)
    scores[0].round_()
    sets = subsets(7, k)
    expected = (scores @ sets.T).softmax(-1) @ sets
    assert_close(topk_marginals(scores, k), expected, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("k", [1, 8, 20, 40])
def test_marginals_sum_to_k(k):
    marginals = topk_marginals(hard_rows(2000, k)[0], k)
    assert_close(marginals.sum(1), torch.full((7,), float(k)), rtol=1e-5, atol=0)


def test_marginals_refuse_k_above_the_classes():
    with pytest.raises(ValueError, match="at least k=4 classes"):
        topk_marginals(torch.zeros(2, 3), 4)
