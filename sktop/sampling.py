"""Batch samplers, and replay buffers of rows that are scored again with the next batch.

All of them hold only row indices, and have a ``state_dict``. A buffer is used like this::

    rows = np.concatenate([batch, buffer.rows])
    scores = model(X[rows])
    ...  # the loss, and the optimizer's step
    buffer.update(rows, scores, y[rows])
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.arrays import to_numpy
from sktop.data.checks import check_choice, check_integer, check_number
from sktop.data.weights import check_weights
from sktop.typing import Array, Floats, Indices, Mask, State

__all__ = ["BalancedSampler", "CarriedThresholdRow", "PositiveBuffer", "ShuffledSampler"]


def _draw(rows: Indices, weights: Floats | None, size: int, rng: np.random.Generator) -> Indices:
    """Draw shuffled rows by systematic sampling: each within one of its expected count."""
    if weights is None:
        passes = [rng.permutation(rows) for _ in range(size // len(rows))]
        return np.concatenate([*passes, rng.choice(rows, size % len(rows), replace=False)])
    ends = np.cumsum(weights[rows])
    ends *= size / ends[-1]
    ends[-1] = size
    counts: Array = np.diff(np.minimum(ends + rng.random(), size).astype(np.int64), prepend=0)
    return rng.permutation(np.repeat(rows, counts))


class _Sampler:
    """Batches that are a function of the seed and the epoch alone."""

    def __init__(
        self,
        n_rows: int,
        batch_size: int = 32,
        *,
        rows: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        n_batches: int | None = None,
        seed: int | Sequence[int] = 0,
    ) -> None:
        n_rows = check_integer("n_rows", n_rows)
        self.batch_size = check_integer("batch_size", batch_size)
        self.seed = seed
        self.epoch = 0
        # The weights are only read, and an ensemble's samplers share one array of them.
        checked = check_weights(sample_weight, n_rows)
        self._weights = None if checked is None else np.asarray(to_numpy(sample_weight), np.float64)
        pool = np.arange(n_rows) if rows is None else to_numpy(rows)
        if pool.ndim != 1 or pool.dtype.kind not in "iu" or len(pool) == 0:
            raise ValueError("rows must be a non-empty 1d array of integer row indices.")
        if pool.min() < 0 or pool.max() >= n_rows:
            raise ValueError(f"rows must lie from 0 to {n_rows - 1}, the rows of the data.")
        self._rows = pool if self._weights is None else pool[self._weights[pool] > 0]
        if len(self._rows) == 0:
            raise ValueError("All of rows have a sample_weight of zero. Give some a weight.")
        whole_epoch = math.ceil(len(self._rows) / batch_size)
        self.n_batches = whole_epoch if n_batches is None else check_integer("n_batches", n_batches)

    def _batches(self, rng: np.random.Generator) -> Indices:
        raise NotImplementedError

    def _columns(self, rows: Indices, width: int, rng: np.random.Generator) -> Indices:
        return _draw(rows, self._weights, self.n_batches * width, rng).reshape(-1, width)

    def batches(self, epoch: int) -> Indices:
        """Return an epoch's row indices, with shape (n_batches, batch_size)."""
        return self._batches(np.random.default_rng([epoch, *np.atleast_1d(self.seed).tolist()]))

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[list[int]]:
        """Yield the next epoch's batches, as a DataLoader's ``batch_sampler`` does."""
        batches = self.batches(self.epoch)
        self.epoch += 1
        for batch in batches:
            yield batch.tolist()

    def state_dict(self) -> State:
        """Return the position between epochs."""
        return {"epoch": self.epoch}

    def load_state_dict(self, state: State) -> None:
        """Go on from a position that :meth:`state_dict` gave."""
        self.epoch = state["epoch"]


class ShuffledSampler(_Sampler):
    """Plain shuffled batches, all of one size: the last is filled up with repeated rows.

    Parameters
    ----------
    n_rows : int
        The number of rows in the data.
    batch_size : int, default=32
        Rows in a batch.
    rows : array-like of int, optional
        The rows to draw from; all by default.
    sample_weight : array-like of shape (n_rows,), optional
        Rows are drawn in proportion to these.
    n_batches : int, optional
        Batches in an epoch; by default ``ceil(rows / batch_size)``.
    seed : int or sequence of int, default=0
        With the epoch's number, it decides the batches.
    """

    def _batches(self, rng: np.random.Generator) -> Indices:
        return self._columns(self._rows, self.batch_size, rng)


class BalancedSampler(_Sampler):
    """Batches with a fixed number of positives, which come first.

    Parameters
    ----------
    labels : array-like of shape (n_rows,)
        1 or True for a positive, 0 or False for a negative.
    batch_size : int, default=32
        Rows in a batch, at least 2.
    positive_share : float, default=0.5
        The positives' share of a batch, which holds at least one row of each class.
    rows, sample_weight, n_batches, seed
        As in :class:`ShuffledSampler`. The weights act within each class.
    """

    def __init__(
        self,
        labels: ArrayLike,
        batch_size: int = 32,
        *,
        positive_share: float = 0.5,
        rows: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        n_batches: int | None = None,
        seed: int | Sequence[int] = 0,
    ) -> None:
        is_positive = _check_binary_labels(labels)
        check_integer("batch_size", batch_size, 2)
        super().__init__(
            len(is_positive),
            batch_size,
            rows=rows,
            sample_weight=sample_weight,
            n_batches=n_batches,
            seed=seed,
        )
        share = check_number("positive_share", positive_share, above=0, below=1)
        self.n_positives = min(max(round(share * batch_size), 1), batch_size - 1)
        self._rows = self._rows[np.argsort(~is_positive[self._rows], kind="stable")]
        self._split = int(np.count_nonzero(is_positive[self._rows]))
        if self._split in (0, len(self._rows)):
            raise ValueError(
                "Balanced batches need rows of both classes, with a weight above zero, but there "
                "is only one class. Add rows of the other."
            )

    def _batches(self, rng: np.random.Generator) -> Indices:
        positives = self._columns(self._rows[: self._split], self.n_positives, rng)
        negatives = self._columns(
            self._rows[self._split :], self.batch_size - self.n_positives, rng
        )
        return np.hstack([positives, negatives])


class ReplayBuffer:
    """The indices of rows to append to the next batch, which are chosen after each step."""

    def __init__(self, rows: ArrayLike = ()) -> None:
        self.rows: NDArray[np.int64] = np.array(rows, dtype=np.int64).reshape(-1)

    def update(self, rows: ArrayLike, scores: ArrayLike, labels: ArrayLike) -> None:
        """Choose the rows to replay in the next step.

        Parameters
        ----------
        rows : array-like of shape (n,)
            The step's row indices in the data set: the batch's, followed by the buffer's.
        scores : array-like or Tensor of shape (n,) or (n, 1)
            Their scores; higher is more positive.
        labels : array-like or Tensor of shape (n,)
            1 for a positive and 0 for a negative.
        """
        indices, values = to_numpy(rows), to_numpy(scores).reshape(-1)
        is_positive = _check_binary_labels(labels)
        if not indices.shape == values.shape == is_positive.shape:
            raise ValueError(
                "rows, scores and labels must have one entry for each row of the step; got "
                f"{indices.size}, {values.size} and {is_positive.size}."
            )
        if not np.array_equal(indices[len(indices) - len(self.rows) :], self.rows):
            raise ValueError(
                "rows must end with the buffer's rows. Append this object's rows to the batch's "
                "indices in the data set, and score them all."
            )
        self._advance(indices, values, is_positive)

    def _advance(self, rows: Array, scores: Array, positive: Array) -> None:
        """Do the work of `update`, on arrays that need no checks."""
        raise NotImplementedError

    def state_dict(self) -> State:
        """Return the buffer's rows."""
        return {"rows": self.rows.tolist()}

    def load_state_dict(self, state: State) -> None:
        """Restore what :meth:`state_dict` gave."""
        self.rows = np.array(state["rows"], dtype=np.int64)


class CarriedThresholdRow(ReplayBuffer):
    """DeepTopPush's replay buffer: the highest-scored negative of the previous step.

    Parameters
    ----------
    rows : array-like of int, default=()
        A negative row to start with.

    Attributes
    ----------
    rows : ndarray of int, of shape (0,) or (1,)
        The row to append to the next batch.
    """

    def _advance(self, rows: Array, scores: Array, positive: Array) -> None:
        top = np.where(positive, -np.inf, scores).argmax()
        if not positive[top]:
            self.rows = rows[top : top + 1].astype(np.int64)


class PositiveBuffer(ReplayBuffer):
    """RankReg's replay buffer of positives, which each batch's positives join.

    Once it is full, each newcomer takes the place of one row that was there before the step. A
    row is never held twice.

    Parameters
    ----------
    size : int, default=32
        The most rows that it holds.
    policy : {"max", "fifo", "min"}, default="max"
        Which rows leave first: the highest-scored, which keeps the hard ones; the oldest; or the
        lowest-scored.
    rows : array-like of int, default=()
        Positive rows to start with.

    Attributes
    ----------
    rows : ndarray of int
        The rows to append to the next batch.
    """

    def __init__(self, size: int = 32, policy: str = "max", *, rows: ArrayLike = ()) -> None:
        super().__init__(rows)
        self.size = check_integer("size", size)
        self.policy = check_choice("policy", policy, ("max", "fifo", "min"))
        if len(self.rows) > self.size:
            raise ValueError(f"{len(self.rows)} rows do not fit a buffer of size {size}. Raise it.")

    def _advance(self, rows: Array, scores: Array, positive: Array) -> None:
        n_batch = len(rows) - len(self.rows)
        held = set(self.rows.tolist())
        incoming = dict.fromkeys(rows[:n_batch][positive[:n_batch]].tolist())
        new = [row for row in incoming if row not in held][-self.size :]
        if not new:
            return
        kept = self.rows
        n_leaving = len(kept) + len(new) - self.size
        if n_leaving > 0 and self.policy != "fifo":
            sign = -1 if self.policy == "max" else 1
            kept = kept[np.argsort(sign * scores[n_batch:], kind="stable")]
        self.rows = np.concatenate([kept[max(n_leaving, 0) :], new])


def _check_binary_labels(labels: ArrayLike) -> Mask:
    """Return labels of 0 and 1 as booleans."""
    values = to_numpy(labels)
    if values.ndim != 1 or (values.dtype != bool and not np.isin(values, (0, 1)).all()):
        raise ValueError(
            "labels must be a 1d array of 0 and 1, or of booleans. Pass labels == positive_class."
        )
    return values.astype(bool, copy=False)
