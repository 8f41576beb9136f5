"""Rows that are appended to the next batch, and scored again there.

Each memory is used in the same way::

    rows = np.concatenate([batch, memory.rows])
    scores = model(X[rows])
    ...  # the loss, and the optimizer's step
    memory.update(rows, scores, y[rows])
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.checks import check_choice, check_integer
from sktop.data.labels import to_numpy
from sktop.sampling.samplers import check_binary_labels


class CarriedRows:
    """Indices of data-set rows, chosen anew after each step."""

    def __init__(self, rows: ArrayLike = ()) -> None:
        self.rows: NDArray[np.int64] = np.array(rows, dtype=np.int64).reshape(-1)

    def update(self, rows: ArrayLike, scores: ArrayLike, labels: ArrayLike) -> None:
        """Choose the rows to carry into the next step.

        Parameters
        ----------
        rows : array-like of shape (n,)
            The step's row indices in the data set: the batch's, followed by the carried ones.
        scores : array-like or Tensor of shape (n,) or (n, 1)
            Their scores; higher is more positive.
        labels : array-like or Tensor of shape (n,)
            1 for a positive and 0 for a negative.
        """
        indices, values = to_numpy(rows), to_numpy(scores).reshape(-1)
        is_positive = check_binary_labels(labels)
        if not indices.shape == values.shape == is_positive.shape:
            raise ValueError(
                "rows, scores and labels must have one entry for each row of the step; got "
                f"{indices.size}, {values.size} and {is_positive.size}."
            )
        if not np.array_equal(indices[len(indices) - len(self.rows) :], self.rows):
            raise ValueError(
                "rows must end with the carried rows. Append this object's rows to the batch's "
                "indices in the data set, and score them all."
            )
        self._advance(indices, values, is_positive)

    def _advance(self, rows: NDArray[Any], scores: NDArray[Any], positive: NDArray[Any]) -> None:
        """Do the work of `update`, on arrays that need no checks."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Return the carried rows."""
        return {"rows": self.rows.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what :meth:`state_dict` gave."""
        self.rows = np.array(state["rows"], dtype=np.int64)


class CarriedThresholdRow(CarriedRows):
    """DeepTopPush's memory: the highest-scored negative of the previous step.

    Parameters
    ----------
    rows : array-like of int, default=()
        A negative row to start with.

    Attributes
    ----------
    rows : ndarray of int, of shape (0,) or (1,)
        The row to append to the next batch.
    """

    def _advance(self, rows: NDArray[Any], scores: NDArray[Any], positive: NDArray[Any]) -> None:
        top = np.where(positive, -np.inf, scores).argmax()
        if not positive[top]:
            self.rows = rows[top : top + 1].astype(np.int64)


class PositiveBuffer(CarriedRows):
    """RankReg's memory: a buffer of positives, which each batch's positives join.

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

    def _advance(self, rows: NDArray[Any], scores: NDArray[Any], positive: NDArray[Any]) -> None:
        n_batch = len(rows) - len(self.rows)
        held = set(self.rows.tolist())
        incoming = dict.fromkeys(rows[:n_batch][positive[:n_batch]].tolist())
        new = [row for row in incoming if row not in held][-self.size :]
        if not new:
            return
        kept = self.rows
        n_leaving = len(kept) + len(new) - self.size
        if n_leaving > 0:
            if self.policy != "fifo":
                own = scores[n_batch:]
                kept = kept[(-own if self.policy == "max" else own).argsort(kind="stable")]
            kept = kept[n_leaving:]
        self.rows = np.concatenate([kept, new])
