"""The top-k hinge losses: three plain ones, and two that are smoothed with noise."""

import math
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sktop.data.checks import check_integer, check_number
from sktop.losses._closed_form import may_read
from sktop.losses.base import (
    MultiClassLoss,
    by_class,
    check_class_counts,
    check_k,
    full_precision,
    like_scores,
)
from sktop.losses.long_tail import class_margins

# The most that leaving low scores without noise may change the probability of any event in a draw.
_TOTAL_VARIATION = 1e-9
# More noise than this is drawn in parts: by rows on the CPU, and one draw at a time elsewhere.
_BLOCK_SIZE = 2**19
_MAX_SAMPLES = 1000


def _kth_column(scores: Tensor, k: int) -> Tensor:
    """Return the column of each row's k-th largest score, (rows, 1), or of a NaN if it has one."""
    values, columns = scores.detach().topk(k, sorted=False)
    return columns.gather(1, values.argmin(1, keepdim=True))


def _leads(scores: Tensor, label: Tensor, columns: Tensor) -> Tensor:
    """Return by how much the scores in ``columns`` exceed the label's."""
    picked = scores.gather(1, torch.cat([label, columns], dim=1))
    return picked[:, 1:] - picked[:, :1]


class _TopKHinge(MultiClassLoss):
    """A loss that asks for the label among the k largest scores."""

    def __init__(self, k: int = 5, *, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(reduction, ignore_index)
        self.k = check_integer("k", k)


class TopKHingeLoss(_TopKHinge):
    """The top-k hinge: ``max(0, 1 + (k-th largest score of the other classes) - s_y)``.

    Parameters
    ----------
    k : int, default=5
        How many classes are predicted. It must be below the number of classes.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        The label of rows to leave out.

    See Also
    --------
    SmoothTopKLoss : A smooth relative, which trains deep networks better.

    References
    ----------
    The loss of Lapin et al. (2015), as described in Garcin, Servajean, Joly and Salmon, "Stochastic
    Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        label = labels.unsqueeze(1)
        rival = _kth_column(scores.detach().scatter(1, label, -math.inf), check_k(self.k, scores))
        # The label itself can come up only where fewer than k other classes are present.
        return (_leads(scores, label, rival) + (rival != label)).squeeze(1).relu()


class ConvexTopKHingeLoss(_TopKHinge):
    """The convex top-k hinge: ``max(0, mean of the k largest of (s + 1 - e_y), minus s_y)``.

    Here ``e_y`` is 1 at the label and 0 elsewhere.

    Parameters
    ----------
    k, reduction, ignore_index
        As in :class:`TopKHingeLoss`.

    See Also
    --------
    TopKHingeLoss : Takes the k-th largest score in place of the mean.

    References
    ----------
    The loss of Lapin et al. (2015), as described in Garcin, Servajean, Joly and Salmon, "Stochastic
    Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        label, detached = labels.unsqueeze(1), scores.detach()
        raised = (detached + 1).scatter_(1, label, detached.gather(1, label))
        rivals = raised.topk(check_k(self.k, scores), sorted=False).indices
        return (_leads(scores, label, rivals) + (rivals != label)).mean(1).relu()


class CalibratedTopKHingeLoss(_TopKHinge):
    """The top-k calibrated hinge: ``max(0, 1 + ((k+1)-th largest of all scores) - s_y)``.

    Parameters
    ----------
    k, reduction, ignore_index
        As in :class:`TopKHingeLoss`.

    See Also
    --------
    NoisedTopKLoss : The same loss, smoothed with noise.

    References
    ----------
    The loss of Yang and Koyejo (2020), as described in Garcin, Servajean, Joly and Salmon,
    "Stochastic Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        rival = _kth_column(scores, check_k(self.k, scores) + 1)
        return (1 + _leads(scores, labels.unsqueeze(1), rival)).squeeze(1).relu()


def _check_noise(epsilon: float, n_samples: int, generator: object) -> tuple[float, int]:
    """Check the settings of the noise, and return ``epsilon`` and ``n_samples``."""
    if check_integer("n_samples", n_samples) > _MAX_SAMPLES:
        raise ValueError(
            f"n_samples={n_samples:,} is over the limit of {_MAX_SAMPLES:,}. Every row gets that "
            "many draws of noise in every step, and about 5 are enough to train with."
        )
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(
            "generator must be None or a torch.Generator, such as "
            f"torch.Generator().manual_seed(0); got {generator!r}."
        )
    return check_number("epsilon", epsilon, at_least=0), int(n_samples)


def _negligible_gap(k: int, n_classes: int) -> float:
    """Return how far below the k-th largest, in units of the noise, a score needs no noise.

    To matter it must overtake one of the k largest. There are fewer than ``k * n_classes`` such
    pairs, and the noise in the difference of a pair has a variance of 2.
    """
    return -math.sqrt(2) * NormalDist().inv_cdf(_TOTAL_VARIATION / (k * n_classes))


def _shortlist(scores: Tensor, k: int, slack: float) -> tuple[Tensor, Tensor] | None:
    """Narrow each row down to entries that include all within ``slack`` of its k largest.

    Returns their values, padded with ``-inf``, and their columns. Returns None if that would not
    halve the rows, or if the scores are on an accelerator, which a size that depends on the data
    would stall.
    """
    if not may_read(scores) or scores.shape[1] < 3 * k:
        return None
    x = scores.numpy(force=True)
    rows, columns = x.shape
    leaders = x
    groups = max(16 * k, 128, columns // 64)
    if columns >= 4 * groups:
        # The k-th largest of some groups' maxima is a quick lower bound on the row's k-th largest.
        leaders = x[:, : columns - columns % groups].reshape(rows, -1, groups).max(1)
    kept = ~(x < np.partition(leaders, -k)[:, -k, None] - slack)  # NaN is kept too
    if np.count_nonzero(kept) > x.size // 3:
        return None
    flat = np.flatnonzero(kept)
    counts = np.diff(flat.searchsorted(np.arange(0, x.size + 1, columns)))
    width = counts.max()
    if width > columns // 2:
        return None
    filled = np.arange(width) < counts[:, None]
    values = np.full((rows, width), -np.inf, x.dtype)
    values[filled] = x.take(flat)
    indices = np.zeros((rows, width), np.int64)
    indices[filled] = flat - np.arange(0, x.size, columns).repeat(counts)
    return torch.from_numpy(values), torch.from_numpy(indices)


def _draw_for_all(
    values: Tensor, k: int, epsilon: float, n_samples: int, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Do the work of :func:`_draw` with noise on every value, in blocks that bound the memory."""
    rows, width = values.shape
    if rows * n_samples * width > _BLOCK_SIZE:
        if values.is_cpu and rows > 1:
            halves = [
                _draw_for_all(half, k, epsilon, n_samples, generator) for half in values.chunk(2)
            ]
            return torch.cat([h[0] for h in halves]), torch.cat([h[1] for h in halves])
        if n_samples > 1:
            draws = [_draw_for_all(values, k, epsilon, 1, generator) for _ in range(n_samples)]
            return torch.cat([d[0] for d in draws], 1), torch.cat([d[1] for d in draws], 1)
    source = values.device if generator is None else generator.device
    noise = torch.empty(rows, n_samples, width, dtype=values.dtype, device=source)
    noise.normal_(0, epsilon, generator=generator)
    noise = noise.to(values.device, non_blocking=values.is_cuda)
    columns = _kth_column((noise + values.unsqueeze(1)).reshape(-1, width), k)
    return columns.view(rows, -1), noise.view(-1, width).gather(1, columns).view(rows, -1)


def _draw(
    scores: Tensor, k: int, epsilon: float, n_samples: int, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Return the column that is k-th largest in each draw, and its noise, both (rows, draws)."""
    if torch.compiler.is_compiling():
        # Compiled code would draw other noise from the same seed, and for every score.
        return torch.compiler.disable(_draw)(scores, k, epsilon, n_samples, generator)
    scores = scores.detach()
    if epsilon == 0:
        return _kth_column(scores, k), scores.new_zeros(len(scores), 1)
    listed = _shortlist(scores, k, epsilon * _negligible_gap(k, scores.shape[1]))
    if listed is None:
        return _draw_for_all(scores, k, epsilon, n_samples, generator)
    values, columns = listed
    winners, noise = _draw_for_all(values, k, epsilon, n_samples, generator)
    return columns.gather(1, winners), noise


def noised_kth_largest(
    scores: Tensor,
    k: int,
    *,
    epsilon: float = 0.2,
    n_samples: int = 5,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Estimate the expected k-th largest of ``scores + epsilon * Z``, for standard normal Z.

    Every row has its own noise. A score's gradient is the share of the draws in which it is the
    k-th largest. On the CPU, scores too low to matter get no noise, which changes the distribution
    of a draw by less than 1e-9 in total variation.

    Parameters
    ----------
    scores : Tensor of shape (..., classes)
        Scores. The result has their shape without the last dimension.
    k : int
        The rank, 1 for the largest.
    epsilon : float, default=0.2
        The standard deviation of the noise. With 0 the result is the k-th largest score.
    n_samples : int, default=5
        The number of draws to average, at most 1,000.
    generator : torch.Generator, default=None
        The source of the noise, best on the scores' device. None is torch's global generator.
    """
    k = check_integer("k", k)
    epsilon, n_samples = _check_noise(epsilon, n_samples, generator)
    s = full_precision(scores)
    if s.ndim == 0 or s.numel() == 0 or k > s.shape[-1]:
        raise ValueError(
            f"scores must have shape (..., classes), with at least one row and k={k} classes; got "
            f"{tuple(s.shape)}."
        )
    s = s.reshape(-1, s.shape[-1])
    columns, noise = _draw(s, k, epsilon, n_samples, generator)
    return like_scores((s.gather(1, columns) + noise).mean(1).reshape(scores.shape[:-1]), scores)


class _NoisedLoss(_TopKHinge):
    """The settings that the balanced and the imbalanced loss share."""

    def __init__(
        self,
        k: int = 5,
        epsilon: float = 0.2,
        n_samples: int = 5,
        generator: torch.Generator | None = None,
        *,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(k, reduction=reduction, ignore_index=ignore_index)
        self.epsilon, self.n_samples = _check_noise(epsilon, n_samples, generator)
        self.generator = generator

    def _hinge(self, scores: Tensor, labels: Tensor, margins: Tensor | float) -> Tensor:
        """Compute each row's ``max(0, margin + noised (k+1)-th largest score - s_y)``."""
        columns, noise = _draw(scores, self.k + 1, self.epsilon, self.n_samples, self.generator)
        # With a single gather, the backward pass fills a single array of the scores' size.
        draws = columns.shape[1]
        picked = scores.gather(1, torch.cat([columns, labels.unsqueeze(1)], dim=1))
        weights = scores.new_full((draws + 1,), 1 / draws)
        weights[draws:].fill_(-1.0)
        return ((picked * weights).sum(1) + (noise.mean(1) + margins)).relu()


class NoisedTopKLoss(_NoisedLoss):
    """The balanced noised top-k loss of Garcin, Servajean, Joly and Salmon.

    A row costs ``max(0, 1 + T - s_y)``, where T is :func:`noised_kth_largest` at rank ``k + 1``.

    Parameters
    ----------
    k, reduction, ignore_index
        As in :class:`TopKHingeLoss`.
    epsilon : float, default=0.2
        The standard deviation of the noise. With 0 this is :class:`CalibratedTopKHingeLoss`.
    n_samples, generator
        As in :func:`noised_kth_largest`.

    See Also
    --------
    ImbalancedNoisedTopKLoss : For a long tail.
    SmoothTopKLoss : Smooths the hinge without noise.

    References
    ----------
    Garcin, Servajean, Joly and Salmon, "Stochastic Smoothing of the Top-K Calibrated Hinge Loss for
    Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        check_k(self.k, scores)
        return self._hinge(scores, labels, 1.0)


class ImbalancedNoisedTopKLoss(_NoisedLoss):
    """The noised top-k loss with wider margins for rarer classes, on cosine scores.

    A row costs ``scale * max(0, m_y + T - s_y)``, where T is :func:`noised_kth_largest` at rank
    ``k + 1`` and ``m_c = max_margin * (n_min / n_c) ** (1 / 4)``. The scores must lie in [-1, 1],
    as those of :class:`sktop.modules.CosineHead` do.

    Parameters
    ----------
    class_counts, max_margin
        As in :class:`LDAMLoss`.
    k, reduction, ignore_index
        As in :class:`TopKHingeLoss`.
    epsilon : float, default=0.01
        The standard deviation of the noise, in cosine units.
    n_samples, generator
        As in :func:`noised_kth_largest`.
    scale : float, default=60.0
        The factor on the loss.

    See Also
    --------
    NoisedTopKLoss : Has one margin for all classes.
    LogitAdjustedLoss, LDAMLoss : Other losses for a long tail.

    References
    ----------
    Garcin, Servajean, Joly and Salmon, "Stochastic Smoothing of the Top-K Calibrated Hinge Loss for
    Deep Imbalanced Classification".
    """

    expects_cosine = True
    margins: Tensor

    def __init__(
        self,
        class_counts: ArrayLike | Tensor,
        *,
        k: int = 5,
        epsilon: float = 0.01,
        n_samples: int = 5,
        max_margin: float = 0.2,
        scale: float = 60.0,
        generator: torch.Generator | None = None,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(
            k, epsilon, n_samples, generator, reduction=reduction, ignore_index=ignore_index
        )
        self.max_margin = check_number("max_margin", max_margin, at_least=0)
        self.scale = check_number("scale", scale, above=0)
        margins = class_margins(check_class_counts(class_counts), self.max_margin)
        self.register_buffer("margins", torch.tensor(margins.tolist()))

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        check_k(self.k, scores)
        margins = by_class(self.margins, scores).index_select(0, labels)
        return self.scale * self._hinge(scores, labels, margins)
