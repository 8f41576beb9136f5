"""Class labels: reading them, and finding their classes and the positive one."""

import sys
import unicodedata
from collections import defaultdict
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from sktop.data.arrays import holds_text, to_numpy
from sktop.data.checks import warn
from sktop.data.missing import is_missing
from sktop.typing import Array, Label, Mask, Vector

# Long label arrays are read this many rows at a time, which bounds the temporary memory.
_CHUNK = 1 << 18
# numpy pads each string to the longest, so longer labels stay Python objects.
_MAX_PADDED_LENGTH = 100
# Among more classes than this, short labels such as "a" and "A" can differ in case on purpose.
_FEW_CLASSES = 10


def name_labels(labels: ArrayLike, limit: int = 6) -> str:
    """Return the first few labels as text for a message."""
    labels = np.asarray(labels, dtype=object if holds_text(labels) else None)
    shown = ", ".join(f"{label!r:.100}" for label in labels[:limit].tolist())
    return f"[{shown}, ...]" if len(labels) > limit else f"[{shown}]"


def check_labels(y: Vector, *, name: str = "y") -> Array:
    """Return strings, booleans or whole numbers, in any common container, as a 1d array.

    The result may share memory with `y`, and its dtype is object only if it holds strings.
    Messages call the labels `name`.
    """
    if y is None:
        raise ValueError(f"{name} should be a 1d array of class labels, but it is None.")
    if issparse(y):
        raise ValueError(f"{name} should be a 1d array of class labels, not a sparse matrix.")
    labels = _read_labels(y)
    if labels.dtype.kind == "T":
        labels = labels.astype(object)

    if labels.ndim == 2 and labels.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. Change the shape of "
            f"{name} to (n_samples,), for example with ravel().",
            DataConversionWarning,
        )
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array with one class label for each row, but its shape is "
            f"{labels.shape}. For one-hot labels, pass {name}.argmax(axis=1)."
        )
    if len(labels) == 0:
        raise ValueError(f"{name} has no rows; at least one is needed.")
    if np.ma.isMaskedArray(y):
        _refuse_missing(np.ma.getmaskarray(y).ravel(), name)

    if labels.dtype.kind == "O":
        labels = _check_objects(labels, name)
    if labels.dtype.kind == "f":
        _check_floats(labels, name)
    elif labels.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported in {name}. Use strings or integers as labels."
        )
    elif labels.dtype.kind not in "biuUSO":
        raise ValueError(
            f"Unknown label type: {name} has dtype {labels.dtype}. Convert the labels to strings "
            "or integers."
        )
    return labels


def _read_labels(y: Vector) -> Array:
    """Convert to an array. In a long column of text, equal labels come to share one string."""
    if holds_text(y):
        labels = np.asarray(y, dtype=object)
        are_short = all(isinstance(x, str) and len(x) <= _MAX_PADDED_LENGTH for x in labels.flat)
        return labels.astype(str) if are_short else labels
    is_column = hasattr(y, "to_numpy") and len(getattr(y, "shape", [0])) == 1
    if not is_column or len(y) <= _CHUNK:
        return to_numpy(y)
    column: Vector = getattr(y, "iloc", y)
    if to_numpy(column[:1]).dtype.kind not in "OU":
        return to_numpy(y)
    # Converted at once, Arrow text would take a string of some 50 bytes for each row.
    labels = np.empty(len(y), dtype=object)
    for start in range(0, len(y), _CHUNK):
        chunk = to_numpy(column[start : start + _CHUNK]).tolist()
        labels[start : start + _CHUNK] = [sys.intern(v) if type(v) is str else v for v in chunk]
    return labels


def _refuse_missing(missing: Mask, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"Input {name} contains NaN or other missing labels: {np.count_nonzero(missing):,}, "
            f"the first in row {missing.argmax()}. Drop these rows, or give them a label."
        )


def _check_objects(labels: Array, name: str) -> Array:
    kinds = set(map(type, labels))
    if all(issubclass(kind, str) for kind in kinds):
        return labels
    _refuse_missing(np.array(list(map(is_missing, labels))), name)
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(labels.tolist())
    found = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise ValueError(
        f"Unknown label type: {name} holds {found} values. Labels must be all strings or all "
        f"whole numbers; convert them, for example with {name}.astype(str)."
    )


def _check_floats(labels: Array, name: str) -> None:
    for start in range(0, len(labels), _CHUNK):
        chunk = labels[start : start + _CHUNK]
        bad = (chunk != np.rint(chunk)) | np.isinf(chunk)
        if not bad.any():
            continue
        _refuse_missing(np.isnan(labels), name)
        where = f"{chunk[bad.argmax()]} in row {start + bad.argmax()}"
        if np.isinf(chunk[bad.argmax()]):
            raise ValueError(f"Input {name} contains infinity ({where}), which is not a label.")
        raise ValueError(
            f"Unknown label type: {name} is continuous ({where}). Class labels must be strings, "
            "booleans or whole numbers."
        )


def find_classes(labels: Array) -> Array:
    """Return the sorted distinct values of labels that `check_labels` has passed."""
    if labels.dtype.kind == "O":
        return np.array(sorted(map(str.__str__, set(labels))), dtype=object)
    starts = range(0, len(labels), _CHUNK)
    return np.unique(np.concatenate([np.unique(labels[i : i + _CHUNK]) for i in starts]))


def encode_labels(y: Vector) -> tuple[Array, NDArray[np.signedinteger]]:
    """Return the sorted classes, and each row's index among them in the smallest signed dtype.

    Labels that look alike are refused if one spelling would leave two classes, since they are then
    misspelt binary labels. If it would leave more, they stay distinct, with a warning.
    """
    labels = check_labels(y)
    classes = find_classes(labels)
    if classes.dtype.kind in "UO":
        _check_spellings(classes.tolist())
    dtype = np.min_scalar_type(-len(classes))
    if labels.dtype.kind == "O":
        index = {label: code for code, label in enumerate(classes)}
        return classes, np.fromiter(map(index.__getitem__, labels), dtype, len(labels))
    codes = np.empty(len(labels), dtype)
    for start in range(0, len(labels), _CHUNK):
        codes[start : start + _CHUNK] = np.searchsorted(classes, labels[start : start + _CHUNK])
    return classes, codes


def _lookalikes(classes: list[Label]) -> list[list[str]]:
    """Return the groups of labels that differ only in case, spaces, Unicode form or a full stop."""
    spellings = defaultdict(list)
    for label in classes:
        if isinstance(label, str):
            key = "".join(unicodedata.normalize("NFKC", label).split()).removesuffix(".")
            keeps_case = len(key) <= (2 if len(classes) > _FEW_CLASSES else 0)
            spellings[(key if keeps_case else key.casefold()) or label].append(label)
    return [group for group in spellings.values() if len(group) > 1]


def _spelt_alike(group: list[str]) -> ValueError:
    return ValueError(
        f"The labels {name_labels(group)} differ only in case, spaces, Unicode form or a full "
        "stop. Give them one spelling, or clearly different names if they are different classes."
    )


def _check_spellings(classes: list[str]) -> None:
    groups = _lookalikes(classes)
    n_merged = len(classes) - sum(len(group) - 1 for group in groups)
    if groups and n_merged == 2:
        raise _spelt_alike(groups[0])
    if groups and n_merged > 2:
        warn(
            "Some labels differ only in case or spaces: "
            f"{', '.join(map(name_labels, groups[:5]))}. They count as different classes; if they "
            "mean the same, give them one spelling."
        )


def warn_if_regression(n_classes: int, n_rows: int) -> None:
    """Warn, by scikit-learn's rule and in its words, of training labels that seldom repeat."""
    if n_rows > 20 and n_classes > round(n_rows / 2):
        warn(
            "The number of unique classes is greater than 50% of the number of samples. `y` could "
            f"represent a regression problem, not a classification problem: {n_rows:,} rows hold "
            f"{n_classes:,} labels. Check that y is not a price or an id, or group it into classes."
        )


def positive_index(classes: ArrayLike, pos_label: Label, counts: ArrayLike | None = None) -> int:
    """Return the index of the positive class among the distinct labels.

    Without `pos_label`, it is 1 or True if the labels are {0, 1}, {-1, 1} or booleans. Given the
    classes' `counts`, any other pair defaults to its rarer class (on a tie, the second), and
    "minority" means the rarest class, unless a class has that name.
    """
    labels = np.asarray(classes, dtype=object if holds_text(classes) else None).tolist()
    index = _find_positive(labels, pos_label, counts)
    for group in _lookalikes(labels):
        if labels[index] in group:  # the other spellings' rows would count as negative
            raise _spelt_alike(group)
    return index


def _find_positive(labels: list[Label], pos_label: Label, counts: ArrayLike | None) -> int:
    is_minority = isinstance(pos_label, str) and pos_label == "minority"
    if is_minority and "minority" not in labels and counts is not None:
        return len(labels) - 1 - int(np.argmin(np.asarray(counts)[::-1]))
    if pos_label is not None:
        if np.ndim(pos_label) != 0 or pos_label not in labels:
            raise ValueError(
                f"pos_label={pos_label!r} is not among the labels {name_labels(labels)}. Pass "
                "one of them, or data that holds rows of this class."
            )
        return labels.index(pos_label)
    if len(labels) < 2:
        raise ValueError(
            f"The labels hold only one class, {name_labels(labels)}. Rows of both a positive and "
            "a negative class are needed."
        )
    if set(labels) in ({0, 1}, {-1, 1}):
        return labels.index(1)
    if counts is None or len(labels) > 2:
        raise ValueError(
            f"The labels {name_labels(labels)} do not say which class is positive. Name it with "
            "pos_label."
        )
    first, second = np.asarray(counts)
    return 0 if first < second else 1
