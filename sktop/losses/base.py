"""The base classes of the losses, and the checks of their scores, labels and settings."""

import math
from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sktop.data.checks import check_choice, warn
from sktop.losses._closed_form import may_read
from sktop.migrations import upgrade
from sktop.typing import Floats, State

_FULL_PRECISION = (torch.float32, torch.float64)
# Wide enough for a cosine that was computed in bfloat16.
_COSINE_LIMIT = 1.02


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

    def __setstate__(self, state: State) -> None:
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


def full_precision(scores: Tensor) -> Tensor:
    """Check that ``scores`` is a floating-point tensor, and widen half precision to float32."""
    if not isinstance(scores, Tensor):
        raise TypeError(
            f"scores must be a tensor; got {type(scores).__name__}. Use torch.as_tensor(scores)."
        )
    if scores.dtype in _FULL_PRECISION:
        return scores
    if not scores.is_floating_point():
        raise TypeError(
            f"scores must be floating-point; got {scores.dtype}. The order of a loss's arguments "
            "is (scores, labels)."
        )
    return scores.float()


def like_scores(result: Tensor, scores: Tensor) -> Tensor:
    """Give ``result`` the dtype of ``scores``, or at least float32 under autocast."""
    dtype = scores.dtype
    if dtype not in _FULL_PRECISION:
        kind = scores.device.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            dtype = torch.float32
    return result if result.dtype == dtype else result.to(dtype)


def _check_labels(scores: Tensor, labels: Tensor) -> Tensor:
    if not isinstance(labels, Tensor):
        raise TypeError(
            f"labels must be a tensor; got {type(labels).__name__}. Use torch.as_tensor(labels)."
        )
    if labels.ndim == 0 or labels.numel() == 0:
        raise ValueError(
            f"labels must have shape (..., rows) with at least one row; got {tuple(labels.shape)}."
        )
    return labels if labels.device == scores.device else labels.to(scores.device)


def binary_inputs(
    scores: Tensor, labels: Tensor, check_values: bool, *, compares_rows: bool = True
) -> tuple[Tensor, Tensor]:
    """Check a binary batch, and return scores and labels of one shape, (..., rows).

    A loss that ``compares_rows`` refuses two columns of shape (n, 1). They would read as n members
    of one row each, which has nothing to be compared with. It warns of more members than rows,
    which is how multi-label scores read.
    """
    scores = full_precision(scores)
    labels = _check_labels(scores, labels)
    shape = labels.shape
    if scores.shape != shape:
        if scores.shape != (*shape, 1):
            raise ValueError(
                f"A binary loss takes one score for each label, but scores have shape "
                f"{tuple(scores.shape)} and labels {tuple(shape)}. Pass labels of shape "
                "(..., rows) and scores of shape (..., rows) or (..., rows, 1); for two logits, "
                "pass scores[..., 1] - scores[..., 0]."
            )
        scores = scores.squeeze(-1)
    elif compares_rows and shape[-1] == 1 and labels.numel() > 1:
        raise ValueError(
            f"Scores and labels both have shape {tuple(shape)}, which is ambiguous: rows lie along "
            "the labels' last dimension. Pass labels.squeeze(-1), or, for members of one row "
            "each, scores.unsqueeze(-1)."
        )
    elif compares_rows and check_values and len(shape) == 2 and shape[0] > shape[1]:
        warn(
            f"Scores and labels of shape {tuple(shape)} are read as {shape[0]} separate batches of "
            f"{shape[1]} rows. For multi-label scores of shape (rows, labels), pass scores.T and "
            "labels.T. If separate batches are meant, pass scores.unsqueeze(-1)."
        )
    if check_values and labels.dtype != torch.bool:
        wrong = (labels != 0) & (labels != 1)
        if wrong.any():
            raise ValueError(
                f"Binary labels must be 0 or 1; got {labels[wrong][0].item()}. Pass "
                "labels == positive_class."
            )
    return scores, labels


def multiclass_inputs(
    scores: Tensor, labels: Tensor, check_values: bool, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check a multi-class batch, and return scores (n, classes), labels (n,) and the ignored rows.

    An ignored row gets the scores and the label 0, whatever it held. The mask of these rows is None
    where it is known to be empty.
    """
    scores = full_precision(scores)
    labels = _check_labels(scores, labels)
    if scores.shape[:-1] != labels.shape:
        raise ValueError(
            f"Scores have shape {tuple(scores.shape)} and labels {tuple(labels.shape)}. Pass "
            "scores of shape (..., rows, classes) and class indices of shape (..., rows)."
        )
    if labels.is_floating_point() or labels.is_complex():
        raise TypeError(f"labels must be class indices; got {labels.dtype}. Pass labels.long().")
    columns = scores.shape[-1]
    if columns < 2:
        raise ValueError(
            f"A multi-class loss needs a column of scores for each of two or more classes; got "
            f"{columns}. For a single output, use a binary loss."
        )
    scores = scores if scores.ndim == 2 else scores.reshape(-1, columns)
    labels = labels.reshape(-1).long()
    mask = labels == ignore_index
    ignored = None if may_read(mask) and not mask.any() else mask
    if ignored is not None:
        scores, labels = scores.masked_fill(ignored[:, None], 0), labels.masked_fill(ignored, 0)
    if check_values and ((labels < 0) | (labels >= columns)).any():
        raise ValueError(
            f"Labels must be column indices from 0 to {columns - 1}, or ignore_index="
            f"{ignore_index}; they run from {int(labels.min())} to {int(labels.max())}. Encode "
            "them, for example with sklearn's LabelEncoder."
        )
    return scores, labels, ignored


def check_k(k: int, scores: Tensor) -> int:
    """Return ``k``, or raise unless the scores have more columns."""
    if k >= scores.shape[-1]:
        raise ValueError(
            f"k={k} must be below the number of classes, {scores.shape[-1]}: otherwise every label "
            "is in the top k. Lower k."
        )
    return k


def by_class(values: Tensor, scores: Tensor) -> Tensor:
    """Return one value for each class, with the scores' dtype and on their device."""
    if len(values) != scores.shape[-1]:
        raise ValueError(
            f"class_counts has {len(values)} entries, but the scores have {scores.shape[-1]} "
            "columns. Give one count for each column, as "
            "numpy.bincount(labels, minlength=n_classes) does."
        )
    return values.to(scores)


def check_cosine(scores: Tensor) -> None:
    """Raise if a score other than ``-inf`` lies outside [-1, 1] by more than rounding."""
    lowest, highest = scores.detach().nan_to_num(0.0, math.inf, 0.0).aminmax()
    if (lowest < -_COSINE_LIMIT) | (highest > _COSINE_LIMIT):
        raise ValueError(
            f"This loss expects cosine scores in [-1, 1]; they run from {lowest:.3g} to "
            f"{highest:.3g}. End the network with sktop.modules.CosineHead, and leave the "
            "scaling to the loss."
        )


def check_class_counts(class_counts: ArrayLike | Tensor) -> Floats:
    """Return the counts as a float64 vector, or raise unless they can be counts."""
    if isinstance(class_counts, Tensor):
        class_counts = class_counts.tolist()
    try:
        counts = np.array(class_counts, dtype=np.float64)
    except (TypeError, ValueError):
        counts = np.empty(0)
    if counts.ndim != 1 or counts.size < 2:
        raise ValueError(
            "class_counts must be a sequence of one number for each of two or more classes, such "
            f"as numpy.bincount(labels); got {class_counts!r}."
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.max() > 0):
        raise ValueError(
            f"class_counts must be finite, not negative and not all zero; got {counts}."
        )
    return counts


def check_base(base: object) -> nn.Module:
    """Return ``base``, or raise unless it is a module that can give a scalar loss."""
    if not isinstance(base, nn.Module):
        raise TypeError(
            "base must be None or an instance of a loss module, such as BinaryLoss(kind='s_fl') "
            f"or FocalLoss(); got {base!r}."
        )
    if getattr(base, "reduction", None) == "none":
        raise ValueError("base must give a scalar; build it with reduction='mean'.")
    return base


def check_ignore_index(label: object) -> int:
    """Return ``label``, or raise unless it is an integer."""
    if isinstance(label, bool) or not isinstance(label, Integral):
        raise ValueError(f"ignore_index must be an integer, such as -100; got {label!r}.")
    return int(label)
