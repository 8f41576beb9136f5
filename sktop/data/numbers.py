"""Columns of numbers, and checks on input that is all numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.checks import warn
from sktop.data.frames import Column, is_blank, odd_value
from sktop.data.rows import Indices, Rows

NUMBERS = (Real, Decimal, np.bool_)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass
class Numbers:
    """Numbers and booleans, which pass through."""

    @classmethod
    def learn(cls, column: Column, used: Indices) -> Self | None:
        """Return the kind if every value is a number and the dtype is not categorical."""
        return cls() if _holds_numbers(column) and not column.is_category else None

    def encode(self, column: Column) -> NDArray[np.float64]:
        """Return each row's number. Text that spells one is read as that number."""
        if _holds_numbers(column):
            return column.spread(column.values)
        return column.spread([_read_number(column.name, value) for value in column.values])


def _holds_numbers(column: Column) -> bool:
    return column.holds(NUMBERS) and np.timedelta64 not in column.types  # to numpy, an integer


def _read_number(name: Any, value: Any) -> float:
    if isinstance(value, np.datetime64 | np.timedelta64) or hasattr(value, "isoformat"):
        raise ValueError(
            f"Column {name!r} holds dates or times, but held numbers in fit. Convert it as in fit."
        )
    if not isinstance(value, (str, bytes, *NUMBERS)):
        raise odd_value(name, type(value))
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.strip().lower(), value)
    try:
        return np.nan if is_blank(value) else float(value)
    except ValueError:
        raise ValueError(
            f"Column {name!r} held numbers in fit, but now holds text such as {value!r}. Convert "
            "it to numbers, with NaN for missing values: see read_csv's decimal, thousands and "
            "na_values."
        ) from None


def check_table_shape(shape: tuple[int, ...]) -> None:
    """Raise unless the shape is that of a table with a row and a column."""
    if len(shape) == 1:
        raise ValueError(
            "Expected a 2D array, got a 1D array instead. Reshape your data with X.reshape(-1, 1) "
            "if it is one column, or X.reshape(1, -1) if it is one row. Raw text needs a "
            "vectorizer before it, or your own module with train_transform and eval_transform."
        )
    if len(shape) > 2:
        raise ValueError(
            f"X has shape {shape}, but the built-in network takes tables. Flatten it with "
            "X.reshape(len(X), -1), or pass your own module."
        )
    check_not_empty(shape)


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Raise if there are no rows, or no columns."""
    for size, what in zip(shape, ("sample", "feature"), strict=False):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
            )


def check_numbers(rows: Rows, names: Sequence[Any] | None, *, allow_nan: bool) -> None:
    """Raise, naming the column, at a value that a network cannot take. Reads block by block."""
    kind = rows.data.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported. Give real and imaginary parts a column each.")
    if kind not in "biuf":
        raise ValueError(
            f"X has dtype {rows.data.dtype}, where numbers are expected. Convert it to numbers, "
            "or pass train_transform and eval_transform with your own module."
        )
    if kind != "f":
        return
    for block in rows.blocks():
        values = block.data if rows.is_sparse else block
        limit = min(_FLOAT32_MAX, float(np.finfo(values.dtype).max))
        if -limit <= values.min(initial=0) and values.max(initial=0) <= limit:
            continue
        bad = np.abs(values) > limit if allow_nan else ~(np.abs(values) <= limit)
        if not bad.any():
            continue
        first = int(bad.argmax())
        where = "X"
        if len(rows.shape) == 2:
            column = int(block.indices[first]) if rows.is_sparse else first % rows.shape[1]
            where = f"Column {column if names is None else names[column]!r} of X"
        raise ValueError(f"{where} contains {_fault(float(values.flat[first]))}")


def _fault(value: float) -> str:
    if np.isnan(value):
        return "NaN, which your own module cannot take. Impute it, as with SimpleImputer."
    if np.isinf(value):
        return "infinity. Replace it with a finite number, or with NaN if the value is missing."
    return f"{value:g}, which is too large for float32. Rescale it, or take its logarithm."


def warn_if_float32_merges(rows: Rows, names: Sequence[Any] | None) -> None:
    """Warn of a column whose values differ by less than float32 can tell."""
    if rows.is_sparse or len(rows.shape) != 2 or rows.data.dtype == np.float32:
        return
    sample = np.sort(rows.take(np.arange(0, len(rows), len(rows) // 1000 + 1)), axis=0)
    steps, kept = (
        np.count_nonzero(values[1:] != values[:-1], axis=0)
        for values in (sample, sample.astype(np.float32))
    )
    large = np.abs(sample[len(sample) // 2].astype(np.float64)) > 2**24
    for column in np.flatnonzero(large & (kept < 0.9 * steps))[:1].tolist():
        warn(
            f"Column {column if names is None else names[column]!r} has large values with small "
            "differences, which your module's float32 rounds away. Subtract their offset first, "
            "as StandardScaler does."
        )
