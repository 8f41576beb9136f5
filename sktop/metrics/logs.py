"""Reading a log: the labels and decisions of a deployed classifier, of which some are missing."""

from typing import NamedTuple

import numpy as np

from sktop.data.arrays import to_numpy
from sktop.data.labels import check_labels, find_classes, name_labels, positive_index
from sktop.data.missing import is_missing
from sktop.typing import Array, Indices, Label, Mask, Vector


class Log(NamedTuple):
    """The labels and decisions of a deployed model, as one boolean for each row."""

    is_positive: Mask  # False where the label is missing
    is_labelled: Mask
    is_flagged: Mask  # False where the decision is missing
    is_decided: Mask
    pos_label: Label

    def only(self, rows: Mask) -> "Log":
        """Return the log in which all other rows have neither a label nor a decision."""
        return Log._make([*(mask & rows for mask in self[:4]), self.pos_label])


def time_order(n_rows: int, *columns: Vector) -> Indices:
    """Return the rows, oldest first: by a column's pandas index of times, or else as they come."""
    for column in columns:
        index: Vector = getattr(column, "index", None)
        if getattr(index, "inferred_type", None) in ("datetime64", "datetime", "date", "period"):
            return index.argsort(kind="stable")
    return np.arange(n_rows)


def read_partial_labels(y: Vector, name: str) -> tuple[Mask, Array]:
    """Return which rows have a value, and the checked labels of those rows alone."""
    # In a list that holds text, numpy would turn NaN and numbers into text too.
    values = np.array(y, dtype=object) if isinstance(y, list | tuple) else to_numpy(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must hold one value for each row, got shape {values.shape}.")
    if values.dtype.kind in "OUT":
        cells = values.tolist()
        gaps = set(filter(_is_gap, set(cells)))
        is_known = ~np.fromiter(map(gaps.__contains__, cells), bool, len(cells))
    else:
        is_known = values == values
    if np.ma.isMaskedArray(y):
        is_known &= ~np.ma.getmaskarray(y).ravel()
    return is_known, check_labels(values[is_known], name=name) if is_known.any() else np.empty(0)


def _is_gap(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "nan", "<NA>")  # a gap in a CSV file, or after astype(str)
    return is_missing(value)


def read_log(y_true: Vector, y_pred: Vector, pos_label: Label = None, name: str = "y_pred") -> Log:
    """Read labels and decisions, either of which may be missing as None, NaN, NA or empty text.

    A decision is a label, as ``predict`` gives it, or a boolean that is True for an alert. Beside
    text labels, 1 and 0 count as booleans. `y_true` may be None, and a class may be absent.
    `name` is what messages call the decisions.
    """
    is_decided, decisions = read_partial_labels(y_pred, name)
    if y_true is None:
        y_true = np.full(len(is_decided), np.nan)
    is_labelled, labels = read_partial_labels(y_true, "y_true")
    if len(is_labelled) != len(is_decided):
        raise ValueError(
            f"y_true has {len(is_labelled):,} rows, but {name} has {len(is_decided):,}. Pass "
            "columns of the same table, with None where a value is not known."
        )
    if len(is_decided) == 0:
        raise ValueError(f"The log is empty: y_true and {name} have no rows.")

    classes, choices = _distinct(labels), _distinct(decisions)
    if len(classes) > 2 and not set(classes) <= {pos_label, *choices}:
        raise ValueError(
            f"y_true holds the labels {name_labels(classes)}, but a log has two. Write None or NaN "
            "for a label that is not known, as in y_true.replace('pending', None). If they are all "
            "classes, pass booleans that are True for the positive one."
        )
    has_text = any(isinstance(label, str) for label in [*classes, pos_label])
    are_booleans = decisions.dtype == bool and labels.dtype != bool
    are_booleans |= has_text and set(choices) <= {0, 1}
    seen = list(dict.fromkeys(classes if are_booleans else classes + choices))
    if pos_label is None and any(set(classes) <= x for x in ({0, 1}, {-1, 1})):
        pos_label = 1 if set(choices) <= {-1, 0, 1} else None
    if pos_label is None:
        raise ValueError(
            f"The labels {name_labels(seen)} do not say which class is positive. Name it with "
            "pos_label."
        )
    # A log may lack positives so far, but then it holds one other label of the same type.
    if len(seen) < 2 and all(isinstance(x, str) == isinstance(pos_label, str) for x in seen):
        seen = list(dict.fromkeys([*seen, pos_label]))
    positive_index(np.array(seen, dtype=object), pos_label)  # refuses an absent or misspelt label
    alert = True if are_booleans else pos_label
    unknown = [choice for choice in choices if choice not in classes]
    if not are_booleans and alert not in choices and unknown and (classes[1:] or unknown[1:]):
        raise ValueError(
            f"{name} holds {name_labels(unknown)}, but the labels are {name_labels(classes)}. Give "
            "each decision as a label, or as a boolean that is True for an alert."
        )

    is_positive, is_flagged = np.zeros_like(is_labelled), np.zeros_like(is_decided)
    is_positive[is_labelled], is_flagged[is_decided] = labels == pos_label, decisions == alert
    return Log(is_positive, is_labelled, is_flagged, is_decided, pos_label)


def _distinct(labels: Array) -> list[Label]:
    return find_classes(labels).tolist() if len(labels) else []
