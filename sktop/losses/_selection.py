"""Find the few largest entries in each row of a matrix. NaN counts as the largest value."""

import numpy as np
import torch
from torch import Tensor

from sktop.losses._arrays import uses_numpy

# A row is screened by the maxima of this many groups for each entry wanted.
_GROUPS_PER_ENTRY = 16


def _n_groups(columns: int, k: int) -> int:
    """Return the number of groups to screen a row by, or 0 if the row is too short to gain."""
    groups = max(_GROUPS_PER_ENTRY * k, 128, columns // 64)
    return groups if columns >= 4 * groups else 0


def _kth_value(x: np.ndarray, k: int) -> np.ndarray:
    position = x.shape[1] - k
    return np.partition(x, position)[:, position, None]


def shortlist(scores: Tensor, k: int, slack: float = 0.0) -> tuple[Tensor, Tensor] | None:
    """Narrow each row down to entries that include all within ``slack`` of its k largest.

    Returns their values, padded with ``-inf``, and their columns. Returns None if that would not
    halve the rows, or if the scores are on an accelerator, which a size that depends on the data
    would stall.
    """
    if not uses_numpy(scores) or scores.shape[1] < 3 * k:
        return None
    x = scores.numpy(force=True)
    rows, columns = x.shape
    leaders = x
    if groups := _n_groups(columns, k):
        # The k-th largest of any subset of a row is a lower bound on the row's own.
        leaders = x[:, : columns - columns % groups].reshape(rows, -1, groups).max(1)
    kept = x < _kth_value(leaders, k) - slack
    np.logical_not(kept, out=kept)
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


def top_columns(scores: Tensor, k: int) -> Tensor:
    """Return the columns of each row's k largest entries, (rows, k), in no particular order."""
    scores = scores.detach()
    rows, columns = scores.shape
    if _n_groups(columns, k):
        if (listed := shortlist(scores, k)) is not None:
            values, indices = listed
            return indices.gather(1, top_columns(values, k))
    elif uses_numpy(scores):
        # numpy selects values several times faster than either library selects indices.
        x = scores.numpy()
        kept = ~(x < _kth_value(x, k))
        if np.count_nonzero(kept) == rows * k:
            flat = np.flatnonzero(kept).reshape(rows, k)
            return torch.from_numpy(flat - np.arange(0, x.size, columns)[:, None])
    return scores.topk(k, sorted=False).indices


def kth_column(scores: Tensor, k: int) -> Tensor:
    """Return the column of each row's k-th largest entry, (rows, 1), or of a NaN if it has one."""
    scores = scores.detach()
    if uses_numpy(scores) and not _n_groups(scores.shape[1], k):
        x = scores.numpy()
        if not np.isnan(x.max()):
            return torch.from_numpy((x == _kth_value(x, k)).argmax(1, keepdims=True))
    top = top_columns(scores, k)
    return top.gather(1, scores.gather(1, top).argmin(1, keepdim=True))
