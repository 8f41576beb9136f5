"""The data of a fit: the input, and each row's label, weight, group and segment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing, indexable

from sktop.data.groups import check_groups
from sktop.data.labels import (
    check_labels,
    encode_labels,
    name_labels,
    warn_if_regression,
)
from sktop.data.rows import Rows
from sktop.data.segments import Segments
from sktop.data.table import Table, read_table
from sktop.data.weights import check_weights
from sktop.typing import Array, Floats, Indices, Mask, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Scored:
    """A model's scores of some rows, of shape (rows, outputs), with what is known of the rows."""

    scores: Array
    codes: Indices
    rows: Indices
    weights: Floats | None = None
    groups: Indices | None = None
    segments: Indices | None = None

    def take(self, rows: Indices | Mask | slice) -> Self:
        """Return some of the rows."""
        return replace(self, **{key: x[rows] for key, x in vars(self).items() if x is not None})


def join(first: Scored, second: Scored) -> Scored:
    """Return the rows of two parts of the same data."""
    parts = {key: (x, getattr(second, key)) for key, x in vars(first).items() if x is not None}
    return replace(first, **{key: np.concatenate(pair) for key, pair in parts.items()})


@dataclass(frozen=True, eq=False)
class Data:
    """Checked labels and weights, beside the input as it was given.

    Attributes
    ----------
    X : any container of rows
    classes : ndarray
        The sorted labels of the active rows.
    codes : ndarray of int
        Each row's index in `classes`.
    weights : ndarray or None
        None if the active rows' are all equal.
    active : ndarray of int
        The rows in use: those whose weight is not zero.
    groups : ndarray of int or None
        Each row's group: the user's, or else its set of duplicates. None if every row stands alone.
    segments : Segments or None
        The column whose values get thresholds of their own.
    labelled : bool
        If False, the codes mean nothing.
    groups_given : bool
        Whether the user passed groups.
    times : ndarray or None
        Each row's place in time, if the latest rows are to set the threshold.
    encoded : Rows or None
        The rows as a torch model takes them, once a learner has checked them.
    table : Table or None
        X's columns, each read at most once. None if X is no table.
    """

    X: Matrix
    classes: Array
    codes: Indices
    weights: Floats | None
    active: Indices
    groups: Indices | None = None
    segments: Segments | None = None
    labelled: bool = True
    groups_given: bool = False
    times: Floats | None = None
    encoded: Rows | None = None
    table: Table | None = None

    @property
    def time_ordered(self) -> bool:
        return self.times is not None

    @property
    def units(self) -> str:
        """What messages call the independent units of the data."""
        return "rows" if self.groups is None else "groups"

    @property
    def n_segments(self) -> float:
        """The effective number of segments: one over the chance that two rows share one."""
        if self.segments is None:
            return 1.0
        shares = np.unique(self.segments.codes, return_counts=True)[1] / len(self.codes)
        return float(1 / (shares @ shares))

    def counts(self, rows: Indices) -> NDArray[np.intp]:
        """Return how many of some rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.classes))

    def weights_of(self, rows: Indices) -> Floats | None:
        return None if self.weights is None else self.weights[rows]

    def unequal_weights(self, rows: Indices) -> Floats | None:
        """Return some rows' weights, or None if these are all the same."""
        weights = self.weights_of(rows)
        return None if weights is None or np.allclose(weights, weights[:1], 1e-10, 0) else weights

    def groups_of(self, rows: Indices) -> Indices | None:
        return None if self.groups is None else self.groups[rows]

    def n_independent(self, rows: Indices) -> int:
        """Return the number of groups among some rows, or else of the rows."""
        return len(rows) if self.groups is None else len(np.unique(self.groups[rows]))

    def independent_counts(self, rows: Indices) -> NDArray[np.intp]:
        """Return in how many groups, or else rows, each class occurs among some rows."""
        if self.groups is None:
            return self.counts(rows)
        pairs = np.unique(self.groups[rows].astype(np.int64) * len(self.classes) + self.codes[rows])
        return np.bincount(pairs % len(self.classes), minlength=len(self.classes))

    def without(self, rows: Indices) -> Indices:
        """Return the active rows but for some of them, and for all others of their groups."""
        if self.groups is not None:
            return self.active[~np.isin(self.groups[self.active], self.groups[rows])]
        return np.delete(self.active, np.searchsorted(self.active, rows))

    def oldest_first(self, rows: Indices) -> Indices:
        """Return some rows in the order of their times, if they have any."""
        return rows if self.times is None else rows[np.argsort(self.times[rows], kind="stable")]

    def scored(self, rows: Indices, scores: Array) -> Scored:
        segments = None if self.segments is None else self.segments.codes[rows]
        return Scored(
            scores, self.codes[rows], rows, self.weights_of(rows), self.groups_of(rows), segments
        )


def take(X: Matrix, rows: Indices) -> Matrix:
    """Return some rows of an array, frame, list or sparse matrix, in the same kind of container."""
    if type(X).__module__.startswith("pyarrow"):  # scikit-learn 1.6 cannot index these
        return X.take(rows)
    return _safe_indexing(indexable(X)[0], rows)


def read_data(
    X: Matrix,
    y: Vector,
    sample_weight: Vector = None,
    groups: Vector = None,
    *,
    columns: Mapping[str | int, str] | None = None,
    suffix: str = "",
) -> Data:
    """Check labels, weights and groups. Messages call the arguments X and y with `suffix`."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    classes, codes = encode_labels(check_labels(y, name=f"y{suffix}"))
    if (n_rows := count_rows(X)) != len(codes):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X{suffix} has {n_rows:,} "
            f"rows and y{suffix} has {len(codes):,}. Pass one label for each row."
        )
    weights = check_weights(sample_weight, n_rows)
    active: Indices = np.arange(n_rows, dtype="int32" if n_rows < 2**31 else "int64")
    if weights is not None:
        active = active[weights > 0]
        present = np.bincount(codes[active], minlength=len(classes)) > 0
        renumbered = np.maximum(np.cumsum(present) - 1, 0).astype(codes.dtype)
        classes, codes = classes[present], renumbered[codes]
        if np.ptp(weights[active]) == 0:
            weights = None
    groups, groups_given = check_groups(groups, n_rows), groups is not None
    if groups is not None and np.bincount(groups[active]).max() == 1:
        groups = None
    return Data(
        X,
        classes,
        codes,
        weights,
        active,
        groups,
        groups_given=groups_given,
        table=read_table(X, columns),
    )


def read_unlabelled(X: Matrix, classes: Array, sample_weight: Vector, groups: Vector) -> Data:
    """Check the weights and groups of rows whose labels are not known."""
    data = read_data(X, np.zeros(count_rows(X), dtype=np.int8), sample_weight, groups)
    return replace(data, classes=classes, labelled=False)


def count_rows(X: Matrix) -> int:
    return (np.shape(X) if hasattr(X, "__array__") or hasattr(X, "shape") else [len(X)])[0]


def require_two_classes(data: Data) -> None:
    """Raise if there is nothing to tell apart."""
    if len(data.classes) < 2:
        raise ValueError(
            f"The training rows hold only one class, {name_labels(data.classes)}. Rows of at least "
            "two classes are needed, with a weight above zero."
        )
    warn_if_regression(len(data.classes), len(data.active))


def recode(data: Data, classes: Array, name: str) -> Data:
    """Return rows that are not trained on, with codes that point into the model's classes."""
    index = {label: code for code, label in enumerate(classes.tolist())}
    unknown = [label for label in data.classes.tolist() if label not in index]
    if unknown:
        raise ValueError(
            f"{name} has labels that the training rows lack: {name_labels(unknown)}. Drop those "
            "rows, or move some of them to the training data."
        )
    codes = np.array([index[label] for label in data.classes.tolist()])[data.codes]
    return replace(data, classes=classes, codes=codes)
