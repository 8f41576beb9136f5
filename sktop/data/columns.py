"""From a raw table to a matrix of numbers."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from sktop.data.numbers import check_numbers, check_table_shape
from sktop.data.rows import Indices, Rows, as_rows
from sktop.data.warn import warn

MAX_CATEGORIES = 255
_NUMBER_AS_TEXT = re.compile(
    r"\s*[-+]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s?[%$€£¥]?\s*"
)
_NUMBERS = (Real, Decimal, np.bool_)
_DATES = (date, time, timedelta, np.datetime64, np.timedelta64)

# A column is float64 with NaN for a missing number, or objects: strings, and None where missing.
Column = NDArray[Any]


class TableEncoder:
    """The fitted map from a raw table to the numeric batch that the network reads.

    It is an estimator's ``encoder_``. Numbers and booleans pass through, with NaN where they are
    missing. A category becomes its position in ``categories``; a rare or unseen one becomes -1,
    and a missing one NaN.

    Attributes
    ----------
    names : list of str or None
        The columns' names, if the table had them.
    categories : list
        For each column, its frequent categories as strings, or None if it holds numbers.
    allow_nan : bool
        Whether values may be missing.
    """

    __module__ = "sktop.data"  # the name in pickles, wherever this file moves

    def __init__(
        self, names: list[str] | None, categories: list[list[str] | None], allow_nan: bool
    ) -> None:
        self.names = names
        self.categories = categories
        self.allow_nan = allow_nan

    @classmethod
    def _learn(cls, rows: Rows, used: Indices, *, numbers_only: bool) -> Self:
        """Find the categories among the rows in use. With `numbers_only`, refuse any."""
        check_table_shape(rows.shape)
        categories: list[list[str] | None] = [None] * rows.shape[1]
        if not _is_numeric(rows):
            for j, (name, column, is_category) in enumerate(_read_columns(rows)):
                if column.dtype != object:
                    continue
                if numbers_only:
                    raise ValueError(
                        f"Column {name!r} holds text or categories, but your own module takes "
                        "numbers. Encode it in a Pipeline, pass train_transform and "
                        "eval_transform, or use the built-in network (module=None)."
                    )
                categories[j] = _frequent_categories(name, column[used], is_category)
        return cls(column_names(rows), categories, allow_nan=not numbers_only)

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return a table as a dense float64 matrix with the same columns.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The columns seen in ``fit``, in the same order.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        rows = self._encode(as_rows(X))
        return np.array(rows.data.toarray() if rows.is_sparse else rows.data, dtype=np.float64)

    def _encode(self, rows: Rows) -> Rows:
        """Return checked numeric rows. Input that is numeric already is not copied."""
        check_table_shape(rows.shape)
        check_columns(rows, self.names, len(self.categories), "the estimator")
        if not _is_numeric(rows) or any(known is not None for known in self.categories):
            matrix = np.empty(rows.shape)
            for j, (name, column, _) in enumerate(_read_columns(rows)):
                matrix[:, j] = _encode_column(name, column, self.categories[j])
            rows = Rows(matrix)
        check_numbers(rows, self.names, allow_nan=self.allow_nan)
        return rows


def column_names(rows: Rows) -> list[str] | None:
    """Return a data frame's column names as strings, unless they merely count from 0."""
    names = list(nw.from_native(rows.data, eager_only=True).columns) if rows.is_frame else []
    return None if names == list(range(len(names))) else [str(name) for name in names]


def check_columns(rows: Rows, names: list[str] | None, n_columns: int, owner: str) -> None:
    """Raise if the rows' columns are not the ones that were seen in fit."""
    given = column_names(rows)
    if names is None and given is not None and all(map(str.isdigit, given)):
        names = [str(j) for j in range(n_columns)]  # numbered columns may have been reordered
    if names is not None and given is not None and given != names:
        parts = {
            "Feature names unseen at fit time": sorted(set(given) - set(names)),
            "Feature names seen at fit time, yet now missing": sorted(set(names) - set(given)),
        }
        detail = "".join(
            f"{title}:\n" + "".join(f"- {name}\n" for name in found[:20])
            for title, found in parts.items()
            if found
        )
        if not detail:
            now, before = next(
                pair for pair in zip(given, names, strict=True) if len(set(pair)) > 1
            )
            detail = (
                "Feature names must be in the same order as they were in fit.\n"
                f"Column {now!r} stands where {before!r} stood.\n"
            )
        raise ValueError(
            f"The feature names should match those that were passed during fit.\n{detail}"
            "Pass the columns of feature_names_in_, in that order."
        )
    if len(rows.shape) < 2 or rows.shape[1] != n_columns:
        raise ValueError(
            f"X has {rows.shape[1] if len(rows.shape) > 1 else 'no'} features, but {owner} is "
            f"expecting {n_columns} features as input. Pass the columns that were seen in fit."
        )


def _is_numeric(rows: Rows) -> bool:
    return not rows.is_frame and rows.data.dtype.kind in "biufc"


def _read_columns(rows: Rows) -> Iterator[tuple[Any, Column, bool]]:
    """Yield each column's name, its values, and whether its dtype is categorical."""
    if rows.is_sparse:
        raise TypeError("X is sparse, but the model was fitted on text columns. Pass such a table.")
    if not rows.is_frame:
        for j in range(rows.shape[1]):
            yield j, _read_values(j, rows.data[:, j], is_category=False), False
        return
    for series in nw.from_native(rows.data, eager_only=True).iter_columns():
        name, dtype = series.name, series.dtype
        if dtype.is_temporal():
            raise _date_error(name)
        if (dtype.is_numeric() and not dtype.is_decimal()) or dtype == nw.Boolean:
            yield name, np.asarray(series.cast(nw.Float64).to_numpy(), dtype=np.float64), False
        else:
            values = np.fromiter(series.to_list(), dtype=object, count=len(series))
            is_category = dtype in (nw.Categorical, nw.Enum)
            yield name, _read_values(name, values, is_category=is_category), is_category


def _read_values(name: Any, values: NDArray[Any], *, is_category: bool) -> Column:
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind in "mM":
        raise _date_error(name)
    values = values.astype(object)
    kinds = set(map(type, values))
    if kinds == {str}:
        return values
    values[np.fromiter(map(_is_missing, values), dtype=bool, count=len(values))] = None
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, _DATES) or kind.__name__ == "Period" for kind in kinds):
        raise _date_error(name)
    odd = [kind for kind in kinds if not issubclass(kind, (str, bytes, *_NUMBERS))]
    if odd and not is_category:
        raise TypeError(
            f"Column {name!r} holds a {odd[0].__name__}, but each value of the X argument must be "
            "a string or a real number. Spread it over columns of its own, or drop it."
        )
    if not is_category and all(issubclass(kind, _NUMBERS) for kind in kinds):
        return values.astype(np.float64)
    return np.array([None if value is None else _spell(value) for value in values], dtype=object)


def _is_missing(value: Any) -> bool:
    if isinstance(value, Real | Decimal):
        return bool(value != value)
    return type(value).__name__ in ("NoneType", "NAType", "NaTType")


def _spell(value: Any) -> str:
    """Return a category's name. 3 and 3.0 are one: a missing value turns one into the other."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _date_error(name: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} holds dates or times. Turn it into the numbers that matter, such as "
        "the hour, the weekday or the days since an event, or drop it."
    )


def _frequent_categories(name: Any, column: Column, is_category: bool) -> list[str]:
    counts = Counter(column.tolist())
    counts.pop(None, None)
    n_present = counts.total()
    commonest = counts.most_common(1000)
    numbers = [text for text, _ in commonest if _NUMBER_AS_TEXT.fullmatch(text)]
    if numbers and not is_category and len(numbers) >= 0.75 * len(commonest):
        warn(
            f"Column {name!r} holds numbers written as text, such as {numbers[0]!r}. They are "
            "treated as categories, without their order. Convert the column to numbers, or to "
            "a categorical dtype if they are codes."
        )
    elif len(counts) > max(20, n_present / 2):
        warn(
            f"Column {name!r} has {len(counts):,} different values in {n_present:,} rows, like an "
            "identifier, a date or free text. Only its frequent values are used. Drop it, or turn "
            "it into features."
        )
    enough = int(np.clip(len(column) // 200, 2, 10))
    return sorted(text for text, count in commonest[:MAX_CATEGORIES] if count >= enough)


def _encode_column(name: Any, column: Column, categories: list[str] | None) -> Column:
    if categories is None:
        if column.dtype != object:
            return column
        try:
            return column.astype(np.float64)
        except ValueError as error:
            raise ValueError(
                f"Column {name!r} held numbers in fit, but now holds text ({error}). Convert it "
                "to numbers, with NaN for missing values."
            ) from None
    was_numeric = column.dtype != object
    values = [None if x != x else _spell(x) for x in column] if was_numeric else column
    code_of: dict[str | None, float] = {text: code for code, text in enumerate(categories)}
    code_of[None] = np.nan
    codes = np.fromiter((code_of.get(x, -1) for x in values), np.float64, count=len(values))
    if was_numeric and categories and (codes == -1).any():
        warn(
            f"Column {name!r} held categories such as {categories[0]!r} in fit, but now holds "
            f"numbers such as {column[codes == -1][0]:g} that match none. They count as unseen. "
            "Read the column with the dtype that it had in fit."
        )
    return codes
