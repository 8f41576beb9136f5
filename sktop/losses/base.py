"""The base classes of the losses."""

from typing import Any

import torch
from torch import Tensor, nn

from sktop.data.checks import check_choice
from sktop.losses._inputs import check_cosine, like_scores, multiclass_inputs
from sktop.losses._settings import check_ignore_index
from sktop.migrations import upgrade


class Loss(nn.Module):
    """A loss of scores and labels.

    Attributes
    ----------
    check_values : bool
        Whether to run the checks that read tensor values: the range of the labels and of cosine
        scores. They make the host wait for an accelerator, so a training loop may turn them off
        on each of ``loss.modules()``. Shapes and dtypes are always checked.
    expects_cosine : bool
        Whether the scores must be cosines, as :class:`sktop.modules.CosineHead` gives.
    """

    check_values: bool = True
    expects_cosine: bool = False

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, int | float | str)
            and not name.startswith("_")
            and name not in ("training", "check_values", "expects_cosine")
        )


class MultiClassLoss(Loss):
    """A loss of several classes, with torch's ``reduction`` and ``ignore_index``."""

    def __init__(self, reduction: str, ignore_index: int) -> None:
        super().__init__()
        self.reduction = check_choice("reduction", reduction, ("mean", "sum", "none"))
        self.ignore_index = check_ignore_index(ignore_index)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state, "multiclass_loss"))

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Map scores (rows, classes), in float32 or float64, and labels (rows,) to (rows,)."""
        raise NotImplementedError

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss.

        Parameters
        ----------
        scores : Tensor of shape (..., rows, classes)
            A class whose score is ``-inf`` is absent from that row.
        labels : Tensor of shape (..., rows)
            Class indices, or ``ignore_index``.

        Returns
        -------
        Tensor of shape (), or (..., rows) with ``reduction="none"``
            An ignored row costs 0, and does not count in the mean.
        """
        s, y, ignored = multiclass_inputs(scores, labels, self.check_values, self.ignore_index)
        if self.expects_cosine and self.check_values:
            check_cosine(s)
        losses = self._row_losses(s, y)
        if ignored is not None:
            losses = losses.masked_fill(ignored, 0)
        if self.reduction == "none":
            result = losses.reshape(labels.shape)
        elif self.reduction == "sum":
            result = losses.sum()
        else:
            result = losses.mean() if ignored is None else losses.sum() / torch.sum(~ignored)
        return like_scores(result, scores)
