"""From a raw table to a matrix of numbers, through one kind of column for each column."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.categories import Categories, ExactCategories
from sktop.data.dates import Dates
from sktop.data.drift import Profile, sample_of
from sktop.data.frames import Column, check_columns, column_names, odd_value, open_table
from sktop.data.numbers import Numbers, check_numbers, check_table_shape
from sktop.data.rows import Indices, Rows, as_rows

_PROFILED_ROWS = 2000
_PROFILED_VALUES = 1 << 19


@dataclass
class Empty:
    """A column without a value in the training rows. Whatever it holds later counts as missing."""

    @classmethod
    def learn(cls, column: Column, used: Indices) -> Self | None:
        """Return the kind if the rows in use are all missing, or else None."""
        return None if column.counts(used).any() else cls()

    def encode(self, column: Column) -> NDArray[np.float64]:
        """Return NaN for each row."""
        return np.full(len(column.codes), np.nan)


# A column is of the first kind that takes it. The keys are the kinds' names in saved models.
KINDS: dict[str, Any] = {
    "empty": Empty,
    "numbers": Numbers,
    "dates": Dates,
    "categories": Categories,
    "exact_categories": ExactCategories,
}
_KEYS = {kind: key for key, kind in KINDS.items()}


class TableEncoder:
    """The fitted map from a raw table to the numeric batch that the network reads.

    It is an estimator's ``encoder_``. Numbers and booleans pass through, and a date becomes seconds
    since 1970. A category becomes its position in ``categories``; a rare or unseen one becomes -1.
    Whatever is missing becomes NaN.

    Attributes
    ----------
    names : list of str or None
        The columns' names, if the table had them.
    n_columns : int
        The number of columns.
    allow_nan : bool
        Whether values may be missing.
    """

    __module__ = "sktop.data"  # the name in pickles, wherever this file moves

    def __init__(
        self, names: list[str] | None, categories: list[list[str] | None], allow_nan: bool
    ) -> None:
        self.names, self.n_columns, self.allow_nan = names, len(categories), allow_nan
        # Columns of numbers are left out, since a sparse matrix can have millions.
        self._kinds: dict[int, Any] = {
            j: ExactCategories(known) for j, known in enumerate(categories) if known is not None
        }
        self._profile: Profile | None = None

    @cached_property
    def categories(self) -> list[list[str] | None]:
        """For each column, its categories as sorted strings, or None if it holds none."""
        found: list[list[str] | None] = [None] * self.n_columns
        for j in self._positions(Categories):
            found[j] = self._kinds[j].names
        return found

    @property
    def dates(self) -> list[int]:
        """The positions of the columns of dates."""
        return self._positions(Dates)

    def _positions(self, kinds: Any) -> list[int]:
        return sorted(j for j, kind in self._kinds.items() if isinstance(kind, kinds))

    @classmethod
    def _learn(cls, rows: Rows, used: Indices, *, numbers_only: bool) -> Self:
        """Find each column's kind from the rows in use. With `numbers_only`, refuse any other."""
        check_table_shape(rows.shape)
        self = cls(column_names(rows), [], allow_nan=not numbers_only)
        self.n_columns = rows.shape[1]
        if rows.is_sparse or (table := open_table(rows)).is_sparse():
            return self
        if not rows.is_frame and rows.data.dtype.kind == "c":
            check_numbers(rows, None, allow_nan=True)  # raises
        for j in np.flatnonzero(np.logical_not(table.are_numbers())).tolist():
            self._learn_column(j, table.column(j), used)
        size = min(_PROFILED_ROWS, max(_PROFILED_VALUES // self.n_columns, 200))
        sample = self._read(Rows(rows.take(used[sample_of(len(used), size)]))).astype(np.float64)
        # read_csv gives a column of text that happens to be empty as numbers.
        for j in np.flatnonzero(np.isnan(sample).all(axis=0) & rows.is_frame).tolist():
            if j not in self._kinds:
                self._learn_column(j, table.column(j), used)
        others = self._positions(Dates | Empty)
        self._profile = Profile.learn(sample, self._positions(Categories), others)
        return self

    def _learn_column(self, j: int, column: Column, used: Indices) -> None:
        if not self.allow_nan:
            if len(column.values) and Numbers.learn(column, used) is None:
                raise ValueError(
                    f"Column {column.name!r} holds text, categories or dates, but your own module "
                    "takes numbers. Encode it in a Pipeline, pass train_transform and "
                    "eval_transform, or use the built-in network (module=None)."
                )
            return
        kind = next(filter(None, (kind.learn(column, used) for kind in KINDS.values())), None)
        if kind is None:
            odd = sorted(column.types - {str}, key=lambda found: issubclass(found, int | float))
            raise odd_value(column.name, odd[0])
        if not isinstance(kind, Numbers):
            self._kinds[j] = kind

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

    def _encode(self, rows: Rows, *, is_validation: bool = False) -> Rows:
        """Return checked numeric rows. Input that is numeric already is not copied."""
        check_table_shape(rows.shape)
        check_columns(rows, self.names, self.n_columns, "the estimator")
        encoded = Rows(self._read(rows))
        check_numbers(encoded, self.names, allow_nan=self.allow_nan)
        if self._profile is not None:
            check = self._profile.check_validation if is_validation else self._profile.check
            check(encoded, self.names)
        return encoded

    def _read(self, rows: Rows) -> Any:
        if not (self._kinds or rows.is_frame) and rows.data.dtype.kind in "biufc":
            return rows.data
        if rows.is_sparse:
            raise TypeError(
                "X is sparse, but the model was fitted on a table with text, dates or empty "
                "columns. Pass such a table."
            )
        table = open_table(rows)
        if not self._kinds and table.is_sparse():
            return table.to_sparse()
        matrix = np.empty(rows.shape)
        is_plain = np.array(table.are_numbers())
        is_plain[list(self._kinds)] = False
        table.copy_numbers(np.flatnonzero(is_plain).tolist(), matrix)
        for j in np.flatnonzero(~is_plain).tolist():
            matrix[:, j] = self._kinds.get(j, Numbers()).encode(table.column(j))
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "n_columns": self.n_columns,
            "allow_nan": self.allow_nan,
            "columns": [
                {"position": j, "kind": _KEYS[type(kind)], **asdict(kind)}
                for j, kind in self._kinds.items()
            ],
            "profile": None if self._profile is None else self._profile._asdict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 1 has `categories` in place of `n_columns`, `columns` and `profile`.
        TableEncoder.__init__(self, state["names"], state.get("categories", []), state["allow_nan"])
        self.n_columns = state.get("n_columns", self.n_columns)
        for column in map(dict, state.get("columns", [])):
            j, key = column.pop("position"), column.pop("kind")
            self._kinds[j] = KINDS[key](**column)
        if state.get("profile") is not None:
            self._profile = Profile(**state["profile"])
