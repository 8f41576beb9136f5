"""The augmented Lagrangian method for ranking positives above negatives."""

import torch
from torch import Tensor, nn

from sktop.data.checks import check_integer, check_number
from sktop.losses._closed_form import finite, widest_dtype
from sktop.losses.base import Loss, binary_inputs, check_base, like_scores
from sktop.losses.binary import BinaryLoss


def margin_violations(scores: Tensor, labels: Tensor, delta: float) -> Tensor:
    """Compute ``sum over negatives of max(0, delta + s_negative - s)`` for each positive.

    A negative gets 0. One sort and a running sum replace the matrix of all pairs.
    """
    negative = (labels == 0).to(widest_dtype(scores))
    keys, order = (finite(scores) + delta * negative).sort(descending=True)
    negative = negative[order]
    sums = ((keys * negative).cumsum(0) - keys * negative.cumsum(0)) * (1 - negative)
    return torch.zeros_like(sums).scatter(0, order, sums).to(scores.dtype)


class ALMLoss(Loss):
    """ALM: constrain each positive to score above every negative.

    In a batch with P positives and N negatives, positive j violates its constraint by
    ``q_j = sum over negatives of max(0, delta + s_negative - s_j)``, and the loss is
    ``base + sum_j (mu * q_j ** 2 / 2 + lambda_j * q_j) / (P * N)``. Calling the loss changes no
    state: call :meth:`update` after each batch and :meth:`end_epoch` after each epoch.

    Parameters
    ----------
    n_rows : int
        The number of rows in the training data. Each has a multiplier.
    base : torch.nn.Module, default=None
        A binary loss, such as a :class:`BinaryLoss`. None is binary cross-entropy.
    mu : float, default=1e-4
        The first weight of the quadratic term, which is also the multipliers' step.
    delta : float, default=0.5
        The margin by which a positive should lead.
    rho : float, default=2.0
        The factor on mu when the validation AUC falls.
    max_mu : float, default=1.0
        The cap on mu.

    Attributes
    ----------
    multipliers : Tensor of shape (n_rows,)
        Each row's lambda; a negative's stays 0. Like the next two, it is in the ``state_dict``.
    mu : Tensor of shape ()
        The current mu.
    previous_auc : Tensor of shape ()
        The last value given to :meth:`end_epoch`, or 0 before the first.

    See Also
    --------
    RankRegLoss : Serves the same goal, and keeps no state.

    References
    ----------
    The method of Sangalli et al. (2021), as described in K. Mohammadi, H. Zhao, M. Zhai and F.
    Tung, "Ranking Regularization for Critical Rare Classes: Minimizing False Positives at a High
    True Positive Rate".
    """

    multipliers: Tensor
    mu: Tensor
    previous_auc: Tensor

    def __init__(
        self,
        n_rows: int,
        *,
        base: nn.Module | None = None,
        mu: float = 1e-4,
        delta: float = 0.5,
        rho: float = 2.0,
        max_mu: float = 1.0,
    ) -> None:
        super().__init__()
        self.n_rows = check_integer("n_rows", n_rows)
        self.base = BinaryLoss() if base is None else check_base(base)
        self.expects_cosine = getattr(base, "expects_cosine", False)
        mu = check_number("mu", mu, above=0)
        self.delta = check_number("delta", delta, at_least=0)
        self.rho = check_number("rho", rho, at_least=1)
        self.max_mu = check_number("max_mu", max_mu, at_least=mu)
        self.register_buffer("multipliers", torch.zeros(self.n_rows))
        self.register_buffer("mu", torch.tensor(mu))
        self.register_buffer("previous_auc", torch.tensor(0.0))

    def _inputs(self, scores: Tensor, labels: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        scores, labels = binary_inputs(scores, labels, self.check_values)
        if labels.ndim != 1:
            raise ValueError(
                f"ALMLoss holds the state of one model, so labels must have shape (rows,); got "
                f"{tuple(labels.shape)}. Use one ALMLoss for each member."
            )
        rows = torch.as_tensor(rows)
        if rows.shape != labels.shape or rows.is_floating_point() or rows.dtype == torch.bool:
            raise ValueError(
                f"rows must hold each row's integer index in the training data, with shape "
                f"{tuple(labels.shape)}; got {rows.dtype} of shape {tuple(rows.shape)}."
            )
        if self.check_values and (rows.min() < 0 or rows.max() >= self.n_rows):
            raise ValueError(
                f"rows must lie from 0 to {self.n_rows - 1}; they run from {int(rows.min())} to "
                f"{int(rows.max())}. Set n_rows to the size of the training data."
            )
        return scores, labels.to(scores.dtype), rows.to(self.multipliers.device, torch.int64)

    def forward(self, scores: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        """Return the loss, which is the base loss alone on a batch of one class.

        Parameters
        ----------
        scores : Tensor of shape (rows,) or (rows, 1)
            Logits of the positive class.
        labels : Tensor of shape (rows,)
            1 for a positive and 0 for a negative.
        rows : Tensor of shape (rows,)
            Each row's index in the training data.
        """
        s, y, rows = self._inputs(scores, labels, rows)
        q = margin_violations(s, y, self.delta)
        terms = q * (self.mu.to(q) / 2 * q + self.multipliers.index_select(0, rows).to(q))
        positives = y.sum()
        pairs = (positives * (len(y) - positives)).clamp(min=1)
        return like_scores(self.base(s, y) + terms.sum() / pairs, scores)

    @torch.no_grad()
    def update(self, scores: Tensor, labels: Tensor, rows: Tensor) -> None:
        """Add ``mu * q`` to each positive's multiplier, once for each time that it is in the batch.

        The arguments are those of :meth:`forward`.
        """
        s, y, rows = self._inputs(scores, labels, rows)
        q = margin_violations(s, y, self.delta).to(self.multipliers)
        self.multipliers.index_add_(0, rows, self.mu * q)

    @torch.no_grad()
    def end_epoch(self, validation_auc: float) -> None:
        """Multiply mu by ``rho``, up to ``max_mu``, if the ROC AUC fell since the last call."""
        auc = check_number("validation_auc", float(validation_auc), at_least=0, at_most=1)
        raised = (self.mu * self.rho).clamp(max=self.max_mu)
        self.mu.copy_(torch.where(self.previous_auc > auc, raised, self.mu))
        self.previous_auc.fill_(auc)
