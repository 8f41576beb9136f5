"""From the arguments of ``fit`` and ``predict`` to checked rows and labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.columns import TableEncoder, check_columns, column_names
from sktop.data.labels import check_labels, check_weights, encode_labels, name_labels
from sktop.data.numbers import check_not_empty, check_numbers, check_table_shape
from sktop.data.rows import Indices, Rows, as_rows
from sktop.data.warn import warn


class Labels(NamedTuple):
    """Labels without the rows of zero weight, which `active` leaves out.

    `weights` is None if the active rows' are all equal.
    """

    classes: NDArray[Any]
    codes: NDArray[np.integer]
    weights: NDArray[np.float64] | None
    active: Indices


def read_labels(y: Any, sample_weight: Any, n_rows: int) -> Labels:
    """Check the training labels and weights."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    classes, codes = encode_labels(y)
    _check_length(n_rows, len(codes), "X", "y")
    weights = check_weights(sample_weight, n_rows)
    active: Indices = np.arange(n_rows, dtype="int32" if n_rows < 2**31 else "int64")
    if weights is not None:
        active = active[weights > 0]
        present = np.bincount(codes[active], minlength=len(classes)) > 0
        renumbered = np.maximum(np.cumsum(present) - 1, 0).astype(codes.dtype)
        classes, codes = classes[present], renumbered[codes]
        if np.ptp(weights[active]) == 0:
            weights = None
    if len(classes) < 2:
        raise ValueError(
            f"The training rows hold only one class, {name_labels(classes)}. Rows of at least two "
            "classes are needed, with a weight above zero."
        )
    return Labels(classes, codes, weights, active)


def read_validation_labels(y_val: Any, classes: NDArray[Any], n_rows: int) -> NDArray[np.intp]:
    """Return each validation row's index in `classes`."""
    found, codes = encode_labels(check_labels(y_val, name="y_val"))
    _check_length(n_rows, len(codes), "X_val", "y_val")
    index = {label: i for i, label in enumerate(classes.tolist())}
    unknown = [label for label in found.tolist() if label not in index]
    if unknown:
        raise ValueError(
            f"y_val has labels that y lacks: {name_labels(unknown)}. Drop those rows, or move "
            "some of them to the training data."
        )
    return np.array([index[label] for label in found.tolist()])[codes]


def _check_length(n_rows: int, n_labels: int, rows: str, labels: str) -> None:
    if n_rows != n_labels:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {rows} has {n_rows:,} "
            f"rows and {labels} has {n_labels:,}. Pass one label for each row."
        )


def read_rows(X: Any, *, is_table: bool) -> Rows:
    """Wrap X, and check what can be checked before anything is known of it."""
    rows = as_rows(X)
    (check_table_shape if is_table else check_not_empty)(rows.shape)
    return rows


@dataclass(frozen=True)
class Layout:
    """What X looked like in fit, and so must look like later.

    Attributes
    ----------
    n_features : int or None
        The length of X's second dimension, if it has one.
    names : list of str or None
    encoder : TableEncoder or None
        None where X is not a table, or goes to a transform as it is.
    """

    n_features: int | None
    names: list[str] | None
    encoder: TableEncoder | None

    @classmethod
    def learn(cls, rows: Rows, used: Indices, *, built_in: bool, transformed: bool) -> Self:
        """Describe the training rows."""
        n_dims = len(rows.shape)
        are_ids = n_dims == 1 and rows.data.dtype.kind in "iu"
        encoder = None
        if built_in or not (transformed or n_dims > 2 or are_ids):
            encoder = TableEncoder._learn(rows, used, numbers_only=not built_in)
        return cls(rows.shape[1] if n_dims > 1 else None, column_names(rows), encoder)

    def apply(self, rows: Rows, owner: str, *, transformed: bool) -> Rows:
        """Return the rows as the module's feed takes them."""
        if self.encoder is not None:
            check_table_shape(rows.shape)
        names = column_names(rows)
        if self.n_features is not None and (self.encoder or (self.names and names)):
            check_columns(rows, self.names, self.n_features, owner)
        if (self.names is None) != (names is None):
            warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names"
                if names is None
                else f"X has feature names, but {owner} was fitted without feature names"
            )
        if self.encoder is not None:
            return self.encoder._encode(rows)
        if not transformed:
            check_numbers(rows, None, allow_nan=False)
        return rows
