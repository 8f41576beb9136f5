"""Reading and checking the labels, scores and weights that metrics are given."""

from typing import NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
from numpy.typing import ArrayLike, NDArray

from sktop.data.arrays import to_numpy
from sktop.data.labels import check_labels, encode_labels, find_classes, name_labels, positive_index
from sktop.data.weights import check_weights
from sktop.typing import Array, Floats, Label, Mask, Matrix, Vector


class Sample(NamedTuple):
    """Scores of some rows, and their positive weights (None if there are no weights)."""

    scores: Array
    weights: Floats | None

    @property
    def total(self) -> float:
        """The weight of all rows."""
        return len(self.scores) if self.weights is None else float(self.weights.sum())

    def weigh(self, mask: Mask) -> float:
        """Return the weight of the rows in a mask."""
        return float(np.count_nonzero(mask) if self.weights is None else self.weights[mask].sum())

    def share_above(self, threshold: float | None) -> float:
        """Return the share of the weight that scores above a threshold; all of it for None."""
        return 1.0 if threshold is None else self.weigh(self.scores > threshold) / self.total

    def take(self, mask: Mask) -> "Sample":
        """Return the rows in a mask."""
        return Sample(self.scores[mask], None if self.weights is None else self.weights[mask])


class ClassScores(NamedTuple):
    """Scores for every class, matched with the true labels."""

    scores: Array  # (rows, columns)
    labels: Array  # the class of each column
    classes: Array  # the distinct true labels
    codes: Array  # each row's index in `classes`
    columns: NDArray[np.intp]  # the column of each row's class, or -1 if it has none
    weights: Floats | None

    @property
    def true_scores(self) -> Array:
        """Each row's score for its class; meaningless where `columns` is -1."""
        return self.scores[np.arange(len(self.scores)), self.columns]

    def class_means(self, values: Array) -> Floats:
        """Return the weighted mean of row values for each class; NaN for one without weight."""
        weights = np.ones(len(values)) if self.weights is None else self.weights
        totals = np.bincount(self.codes, weights)
        return np.bincount(self.codes, weights * values) / np.where(totals > 0, totals, np.nan)


def _refuse_masked(values: Matrix, name: str) -> None:
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise ValueError(
            f"{name} has masked values, which cannot be measured. Drop those rows from every "
            f"argument, or pass {name}.filled(value)."
        )


def _check_weights(sample_weight: Vector, n_rows: int) -> Floats | None:
    _refuse_masked(sample_weight, "sample_weight")
    return check_weights(sample_weight, n_rows)


def check_scores(y_score: ArrayLike, n_rows: int | None = None) -> Array:
    """Return scores as floats of one or two dimensions. Infinities rank like any other value."""
    _refuse_masked(y_score, "y_score")
    scores = to_numpy(y_score)
    if scores.dtype.kind == "O" and not any(isinstance(value, str) for value in scores.flat):
        try:
            scores = scores.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y_score must hold numbers, with none missing: {error}") from error
    if scores.dtype.kind not in "biuf":
        raise ValueError(
            f"y_score must hold numbers, but its dtype is {scores.dtype}. Pass the output of "
            "decision_function or predict_proba, not of predict."
        )
    if scores.ndim not in (1, 2) or scores.size == 0:
        raise ValueError(f"y_score must be a non-empty 1d or 2d array, got shape {scores.shape}.")
    if n_rows is not None and len(scores) != n_rows:
        raise ValueError(f"There are {n_rows:,} labels but scores for {len(scores):,} rows.")
    if scores.dtype.kind != "f":
        return scores.astype(np.float64)
    if np.isnan(scores.min()):
        raise ValueError(
            f"y_score contains NaN, first in row {np.argwhere(np.isnan(scores))[0, 0]}. Such a "
            "score has no rank: check the model and its input."
        )
    return scores


def check_binary_scores(y_score: ArrayLike, n_rows: int | None) -> Array:
    """Return one score for each row."""
    scores = check_scores(y_score, n_rows)
    if scores.ndim == 2 and scores.shape[1] != 1:
        raise ValueError(
            f"y_score must hold one score for each row, but its shape is {scores.shape}. Pass "
            "the positive class's column, such as predict_proba(X)[:, 1]."
        )
    return scores.reshape(-1)


def _positive_mask(labels: Array, pos_label: Label) -> Mask:
    """Return which of some checked labels are positive."""
    if pos_label is None and labels.dtype.kind in "biuf":
        # The usual labels are recognised without the sort that finding the classes takes.
        mask = labels == 1
        n_others = len(labels) - np.count_nonzero(mask)
        if 0 < n_others < len(labels) and any(
            np.count_nonzero(labels == other) == n_others for other in (0, -1)
        ):
            return mask
    elif labels.dtype.kind in "biuf" and np.ndim(pos_label) == 0:
        mask = labels == pos_label
        if mask.any():
            return mask
    classes = find_classes(labels)
    return labels == classes[positive_index(classes, pos_label)]


def check_binary(
    y_true: ArrayLike, y_score: ArrayLike, pos_label: Label, sample_weight: ArrayLike | None
) -> tuple[Sample, Sample]:
    """Return the positive rows and the negative ones, as copies, less those of zero weight."""
    labels = check_labels(y_true, name="y_true")
    scores = check_binary_scores(y_score, len(labels))
    rows = Sample(scores, _check_weights(sample_weight, len(labels)))
    is_positive = _positive_mask(labels, pos_label)
    is_negative = ~is_positive
    if rows.weights is not None:
        is_positive &= rows.weights > 0
        is_negative &= rows.weights > 0
    if not (is_positive.any() and is_negative.any()):
        raise ValueError(
            f"y_true holds only one class{'' if rows.weights is None else ' with any weight'}. "
            "Both positive and negative rows are needed; in cross-validation, use stratified "
            "folds, or fewer."
        )
    return rows.take(is_positive), rows.take(is_negative)


def _column_labels(y_score: Matrix, classes: Array) -> list[Label] | None:
    """Return a data frame's column names, spelt as `classes` are, if any of them is a class."""
    names = nw.from_native(y_score, eager_only=True).columns if is_into_dataframe(y_score) else []
    if list(map(str, names)) == list(map(str, range(len(names)))):
        return None  # mere positions
    label_of = {key: label for label in classes.tolist() for key in (label, str(label))}
    return [label_of.get(name, name) for name in names] if label_of.keys() & set(names) else None


def check_multiclass(
    y_true: ArrayLike,
    y_score: ArrayLike,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    *,
    y_train: ArrayLike | None = None,
    name: str = "y_score",
) -> ClassScores:
    """Match true labels with the columns of class scores.

    A data frame's columns go by name if they are named after classes. Any others are `labels`,
    or else the sorted classes of `y_train`, or else those of `y_true`.
    """
    classes, codes = encode_labels(check_labels(y_true, name="y_true"))
    scores = check_scores(y_score, len(codes))
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(
            f"{name} must have one column for each class, but its shape is {scores.shape}. Pass "
            "the whole output of predict_proba, or use the scorer of this metric."
        )
    source, names = "y_true", classes
    if labels is not None:
        source, names = "labels", check_labels(labels, name="labels")
    elif y_train is not None:
        source, names = "y_train", find_classes(check_labels(y_train, name="y_train"))
    if (titles := _column_labels(y_score, names)) is not None:
        if set(names.tolist()) <= set(titles):
            names = np.array(titles, dtype=object)
        elif labels is None:
            raise ValueError(
                f"The columns of {name}, {name_labels(titles)}, name only some of the classes in "
                f"{source}, {name_labels(names)}. Name the class of each column with labels."
            )
    if len(names) != scores.shape[1]:
        raise ValueError(
            f"{name} has {scores.shape[1]} columns, but {source} holds {len(names)} classes. Name "
            "the class of each column with labels=estimator.classes_."
        )
    column_of = {label: column for column, label in enumerate(names.tolist())}
    if len(column_of) < len(names):
        raise ValueError("labels names a class twice. It must give the class of each column.")
    columns = np.array([column_of.get(label, -1) for label in classes.tolist()], dtype=np.intp)
    if (columns < 0).all():
        raise ValueError(
            f"No label in y_true, {name_labels(classes)}, is among the columns' labels, "
            f"{name_labels(names)}. Encode both in the same way."
        )
    weights = _check_weights(sample_weight, len(codes))
    return ClassScores(scores, names, classes, codes, columns[codes], weights)
