"""The smooth top-k loss, and the probability that a class is in the top k.

Write ``σ_j`` for the elementary symmetric polynomial of degree j in ``exp(scores / temperature)``.
The loss needs ``log σ_k - log σ_(k-1)`` and its gradient, and the probabilities are the gradient of
``log σ_k``. Power sums give them for a small k and Fourier inversion for a large one, both in a few
arrays of the scores' size.
"""

import cmath
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sktop.data.checks import check_integer, check_number
from sktop.losses._closed_form import may_read, with_gradient
from sktop.losses.base import MultiClassLoss, check_k, full_precision, like_scores

# Newton's identities amplify the rounding of the power sums by up to about 2 ** k.
_MAX_K_FLOAT32 = 8
_MAX_K_FLOAT64 = 20
# On the CPU, rows are taken in blocks of about this many scores, which stay in the cache.
_BLOCK_SIZE = 2**19


def _with_float64(scores: Tensor) -> Tensor:
    """Detach the scores, and move them to the CPU if their device has no float64."""
    return scores.detach().cpu() if scores.is_mps else scores.detach()


class SmoothTopKLoss(MultiClassLoss):
    """The smooth top-k loss of Berrada, Zisserman and Kumar.

    With ``σ_j`` for the elementary symmetric polynomials of ``exp(s / (k * tau))`` over the classes
    other than the label y, a row costs::

        tau * softplus(margin / tau + log σ_k - log σ_(k-1) - s_y / (k * tau))

    With ``k=1``, ``tau=1`` and ``margin=0`` this is cross-entropy. The value and the gradient are
    exact at every temperature.

    Parameters
    ----------
    k, reduction, ignore_index
        As in :class:`TopKHingeLoss`.
    tau : float, default=1.0
        The temperature. Towards 0 the loss becomes a hinge, with a sparse gradient.
    margin : float, default=1.0
        The cost of a set of k classes that lacks the label.

    See Also
    --------
    topk_marginals : Each class's probability of being in the top k.
    NoisedTopKLoss : Smooths a hinge with noise.
    sktop.TopKClassifier : An estimator that trains with this loss.

    References
    ----------
    L. Berrada, A. Zisserman and M. P. Kumar, "Smooth Loss Functions for Deep Top-k Classification".
    """

    def __init__(
        self,
        k: int = 5,
        tau: float = 1.0,
        margin: float = 1.0,
        *,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(reduction, ignore_index)
        self.k = check_integer("k", k)
        self.tau = check_number("tau", tau, above=0)
        self.margin = check_number("margin", margin, at_least=0)

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        s, k, tau = _with_float64(scores), check_k(self.k, scores), self.tau
        label = labels.to(s.device).unsqueeze(1)
        soft_kth, gradient = _expand(s, k, k * tau, without=label, marginals=False)
        excess = (self.margin + (soft_kth.unsqueeze(1) - s.gather(1, label)) / k) / tau
        values = (-tau * F.logsigmoid(-excess.squeeze(1))).to(s.dtype)
        gradient.scatter_(1, label, -1.0).mul_((excess.sigmoid() / k).to(s.dtype))
        return with_gradient(scores, values.to(scores.device), gradient.to(scores.device))


def topk_marginals(scores: Tensor, k: int) -> Tensor:
    """Compute each class's probability of being in the top k.

    A set of k classes has a probability proportional to the exponential of the sum of its scores,
    and a class's marginal is the probability of the sets that hold it. With ``k=1`` this is the
    softmax. To combine several crops or models, average their marginals.

    Parameters
    ----------
    scores : Tensor of shape (..., classes)
        Scores. Divide them by a temperature first, if you want one.
    k : int
        The size of the sets, at most the number of classes.

    Returns
    -------
    Tensor of shape (..., classes)
        Probabilities that sum to k in each row, or to the number of scores above ``-inf`` if that
        is less. They carry no gradient.

    Examples
    --------
    >>> import torch
    >>> crops = torch.tensor([[[1.0, 2.0, 3.0]], [[3.0, 2.0, 1.0]]]).log()  # (crops, rows, classes)
    >>> topk_marginals(crops, 2).mean(dim=0)
    tensor([[0.6364, 0.7273, 0.6364]])
    """
    k = check_integer("k", k)
    s = _with_float64(full_precision(scores))
    if s.ndim == 0 or k > s.shape[-1]:
        raise ValueError(
            f"scores must have shape (..., classes) with at least k={k} classes; got "
            f"{tuple(s.shape)}. Lower k."
        )
    matrix = s.reshape(math.prod(s.shape[:-1]), s.shape[-1])
    marginals = _expand(matrix, k, 1.0, None, marginals=True)[1] if len(matrix) else matrix
    return like_scores(torch.clamp(marginals, 0, 1).reshape(s.shape).to(scores.device), scores)


def _expand(
    scores: Tensor, k: int, temperature: float, without: Tensor | None, marginals: bool
) -> tuple[Tensor, Tensor]:
    """Evaluate the polynomials on each row of a matrix, leaving out its column in `without`.

    Return ``soft_kth = temperature * log(σ_k / σ_(k-1))`` in float64, and its gradient or else the
    marginals. It is a smooth k-th largest score, and ``-inf`` in a row with under k finite scores.
    """
    evaluate = _operator if torch.compiler.is_compiling() else _evaluate
    return evaluate(scores.detach(), k, temperature, without, marginals)


def _evaluate(
    scores: Tensor, k: int, temperature: float, without: Tensor | None, marginals: bool
) -> tuple[Tensor, Tensor]:
    rows, columns = scores.shape
    algorithm = _by_power_sums if k <= _MAX_K_FLOAT64 else _by_fourier_inversion
    dtype = scores.dtype if k <= _MAX_K_FLOAT32 else torch.float64
    soft_kth = scores.new_empty(rows, dtype=torch.float64)
    gradient = scores.new_empty(rows, columns)
    step = max(1, _BLOCK_SIZE // columns) if scores.is_cpu else rows
    for start in range(0, rows, step):
        block = slice(start, start + step)
        x = scores[block].to(dtype, copy=True, memory_format=torch.contiguous_format)
        if without is not None:
            x.scatter_(1, without[block], -math.inf)
        out = gradient[block] if dtype == scores.dtype else torch.empty_like(x)
        head, top = x.topk(k, sorted=False)
        is_short = head.amin(1).isneginf()
        values = algorithm(x, top, temperature, marginals, out)
        soft_kth[block] = values.masked_fill(is_short, -math.inf)
        if not may_read(x) or is_short.any():
            out.masked_fill_(is_short[:, None], 0)
            if marginals:
                out.add_(is_short[:, None] & scores[block].isfinite())
        if dtype != scores.dtype:
            gradient[block] = out
    return soft_kth, gradient


# To the compiler this is one operation. Traced, its loops would unroll into thousands.
_operator = torch.library.custom_op("sktop::expand", _evaluate, mutates_args=())
_operator.register_fake(
    lambda scores, *_: (
        scores.new_empty(scores.shape[0], dtype=torch.float64),
        scores.new_empty(scores.shape),
    )
)


def _by_power_sums(
    x: Tensor, head_columns: Tensor, temperature: float, marginals: bool, out: Tensor
) -> Tensor:
    """Return ``soft_kth`` and write the gradient to ``out``, for small k. Overwrites ``x``.

    The k-th largest score p splits a row into a head of k scores and a tail. Both
    ``v = exp(p - head)`` and ``u = exp(tail - p)`` are at most 1 at any temperature. The tail
    enters only through its first k power sums, and its gradient is a polynomial in u.
    """
    k = head_columns.shape[1]
    head = x.gather(1, head_columns)
    pivot = head.amin(1, keepdim=True)
    u = x.sub_(pivot).mul_(math.log2(math.e) / temperature)
    u.scatter_(1, head_columns, -math.inf).exp2_()
    sums = [u.sum(1)]
    for degree in range(2, k + 1):
        sums.append(torch.mul(u if degree == 2 else out, u, out=out).sum(1))

    pivot = pivot.double()
    v = ((pivot - head) / temperature).exp_().T.contiguous()
    ratio, coefficients, head_gradient = _combine(v, torch.stack(sums[::-1]).double(), marginals)

    by_degree = coefficients.to(x.dtype).unsqueeze(-1).unbind()
    torch.mul(u, by_degree[-1], out=out)
    for coefficient in reversed(by_degree[:-1]):
        out.add_(coefficient).mul_(u)
    out.scatter_(1, head_columns, head_gradient.to(x.dtype).T)
    return pivot.squeeze(1) + temperature * ratio.log()


def _combine(v: Tensor, sums: Tensor, marginals: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Join the head and the tail. Both arguments are (k, rows); ``sums`` falls in degree.

    A set of k scores swaps j of the head for j of the tail. So with H and T for the polynomials
    of v and of u, ``σ_k`` is proportional to ``Σ H[j] T[j]`` and ``σ_(k-1)`` to ``Σ H[j+1] T[j]``.

    Returns the ratio of these sums, the coefficients of ``u, u², ...`` in the tail's gradient,
    and the head's gradient.
    """
    k, rows = v.shape

    sums[k % 2 :: 2] *= -1.0  # Newton's identities subtract the even degrees.
    tail = v.new_zeros(k + 1, rows)
    tail[0] = 1.0
    for j in range(1, k + 1):
        tail[j] = (sums[k - j :] * tail[:j]).sum(0) / j

    head = v.new_zeros(k + 1, rows)
    head[0] = 1.0
    terms = []
    for i in range(k):
        terms.append(v[i] * head[: i + 1])
        head[1 : i + 2] += terms[i]

    upper, lower = (head * tail).sum(0), (head[1:] * tail[:-1]).sum(0)
    by_tail, by_head = head / upper, tail / upper
    if not marginals:
        by_tail[:-1] -= head[1:] / lower
        by_head[1:] -= tail[:-1] / lower

    coefficients = torch.stack([(by_tail[m + 1 :] * tail[: k - m]).sum(0) for m in range(k)])
    coefficients[1::2] *= -1.0

    # The head's recursion runs in reverse: dividing a factor out of H would cancel, and the huge
    # T of a long tail would magnify the error.
    dropped = v.new_zeros(k, rows)
    for i in reversed(range(k)):
        dropped[i] = (by_head[1 : i + 2] * terms[i]).sum(0)
        by_head[: i + 1] += v[i] * by_head[1 : i + 2]
    return upper / lower, coefficients, float(marginals) - dropped


def _by_fourier_inversion(
    x: Tensor, head_columns: Tensor, temperature: float, marginals: bool, out: Tensor
) -> Tensor:
    """Return ``soft_kth`` and write the gradient to ``out``, for any k. Overwrites ``x``.

    Toss a coin for each score, with the chance ``sigmoid(x - shift)``. Then ``σ_j`` is proportional
    to ``exp(j * shift) * P(j heads)``. A shift that makes ``k - 1/2`` heads the mean makes both
    probabilities large, so that inverting the characteristic function loses no precision. The
    count is concentrated, so a number of frequencies that grows as the root of k is enough.
    """
    columns, k = x.shape[1], head_columns.shape[1]
    pivot = x.gather(1, head_columns).amin(1, keepdim=True)
    x.sub_(pivot).div_(temperature)

    # Bisect between shifts at which the mean is surely too high and too low.
    shift = torch.full_like(pivot, -math.log(2 * k))
    width = math.log(2 * k) + math.log(2 * columns)
    while width * k > 0.1:
        width /= 2
        mean = torch.sub(x, shift + width, out=out).sigmoid_().sum(1, keepdim=True)
        shift = torch.where(mean > k - 0.5, shift + width, shift)
    chance = x.sub_(shift).sigmoid_()
    variance = chance * (1 - chance)

    # By Bernstein's inequality, counts that alias k have a probability below exp(-36). With an odd
    # period no factor of the characteristic function is 0.
    reach = 14 + math.sqrt(144 + 72 * min(k, columns - k + 1))
    period = min(columns + 1, math.ceil(reach)) | 1
    roots = [cmath.exp(2j * math.pi * m / period) for m in range(1, period // 2 + 1)]
    factors = torch.empty_like(chance, dtype=torch.complex128)
    spectrum = [
        factors.copy_(chance).mul_(root - 1).add_(1).prod(1, keepdim=True) * (2 * root ** (1 - k))
        for root in roots
    ]
    del factors
    upper = 1 + torch.stack([f / w for f, w in zip(spectrum, roots, strict=True)]).real.sum(0)
    lower = 1 + torch.stack(spectrum).real.sum(0)

    # Score i is in the set if its coin shows heads and the others show one head fewer.
    out.copy_(1 / upper if marginals else 1 / upper - 1 / lower)
    for f, root in zip(spectrum, roots, strict=True):
        c = f / upper if marginals else f / upper - f * root / lower
        numerator = (chance * (c * (root - 1).conjugate()).real).add_(c.real)
        out.addcdiv_(numerator, (variance * (2 * root.real - 2)).add_(1))
    out.mul_(chance)
    return (pivot + temperature * (shift + (upper / lower).log())).squeeze(1)
