"""The encoder, which turns a raw table into a matrix of numbers, column by column."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from sktop.data.categories import Categories, ExactCategories
from sktop.data.dates import Dates
from sktop.data.drift import Profile, check_same_scale
from sktop.data.frames import Column, check_columns, column_names, open_table
from sktop.data.numbers import Numbers
from sktop.data.rows import Rows, as_rows, check_numbers, check_table
from sktop.data.text import FreeText
from sktop.migrations import stamp, upgrade
from sktop.typing import Array, Floats, Indices, Matrix


@dataclass
class Empty:
    """A column without a value in the training rows. Whatever it holds later counts as missing."""

    is_text: bool = False

    def encode(self, column: Column) -> Floats:
        """Return NaN for each row."""
        return np.full(len(column.codes), np.nan)


# What a dense column of the output holds, where that is no plain number.
Content = Literal["codes", "times", "vectors", "nothing"]
Kind = Empty | Numbers | Dates | Categories | FreeText

# The keys are the kinds' names in saved models.
_KINDS = {
    "empty": Empty,
    "numbers": Numbers,
    "dates": Dates,
    "categories": Categories,
    "exact_categories": ExactCategories,
    "free_text": FreeText,
}
_KEYS = {kind: key for key, kind in _KINDS.items()}


def _learn_kind(column: Column, training: Indices, groups: Indices | None) -> Kind:
    """Return the first kind that takes a column."""
    if not column.counts(training).any():
        return Empty(is_text=column.values.dtype == object and column.holds(str))
    try:
        parsed = Numbers.learn(column) or Dates.learn(column)
    except ValueError:
        if len(column.values) > 1:  # a constant is never used, so it need not be understood
            raise
        parsed = None
    kind = parsed or FreeText.learn(column, training, groups)
    return kind or Categories.learn(column, training, groups)


def _learn_numbers(column: Column) -> Numbers:
    """Return the kind of a column that must hold numbers."""
    if not len(column.values):
        return Numbers()
    if kind := Numbers.learn(column):
        return kind
    raise ValueError(
        f"Column {column.name!r} holds text, categories or dates, but your own module takes "
        "numbers. Encode it in a Pipeline, pass train_transform and eval_transform, or use the "
        "built-in network (module=None)."
    )


def _unchanging_columns(matrix: Array) -> list[int]:
    """Return the columns that equal their first row throughout. A few rows rule most others out."""
    columns, start = np.arange(matrix.shape[1]), 1
    while len(columns) and start < len(matrix):
        first, block = matrix[0, columns], matrix[start : 2 * start, columns]
        columns = columns[((block == first) | (np.isnan(block) & np.isnan(first))).all(axis=0)]
        start *= 2
    return columns.tolist()


class TableEncoder:
    """The fitted map from a raw table to the numeric batch that the network reads.

    It is an estimator's ``encoder_``. Numbers and booleans pass through, and a date becomes seconds
    since 1970 on its local clock. A category becomes its position in ``categories``; a rare or
    unseen one becomes -1. Whatever is missing becomes NaN. Free text becomes its length, and the
    TF-IDF weights of its ``words`` follow the table's last column.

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

    def __init__(self, names: list[str] | None, n_columns: int, allow_nan: bool) -> None:
        self.names, self.n_columns, self.allow_nan = names, n_columns, allow_nan
        # Columns of plain numbers are left out, since a sparse matrix can have millions.
        self._kinds: dict[int, Any] = {}
        self._constant: list[int] = []
        self._profile: Profile | None = None

    @cached_property
    def categories(self) -> list[list[str] | None]:
        """For each column, its categories as sorted strings, or None if it holds none."""
        found: list[list[str] | None] = [None] * self.n_columns
        for j in self.positions(Categories):
            found[j] = self._kinds[j].names
        return found

    @property
    def dates(self) -> list[int]:
        """The positions of the columns of dates."""
        return self.positions(Dates)

    @cached_property
    def words(self) -> dict[int, list[str]]:
        """The vocabulary of each column of free text, by the column's position."""
        return {j: self._kinds[j].words for j in self.positions(FreeText)}

    @property
    def n_features_out(self) -> int:
        """The number of columns that `transform` returns."""
        return self.n_columns + sum(map(len, self.words.values()))

    def sources(self, features: Indices) -> Indices:
        """Return the table's column from which each of some columns of `transform` comes."""
        sources, start = features.copy(), self.n_columns
        for j, words in self.words.items():
            sources[features >= start] = j
            start += len(words)
        return sources

    def holding(self, content: Content) -> Indices:
        """Return the columns of `transform` that hold one type of content."""
        kinds = {"codes": Categories, "times": Dates, "nothing": FreeText, "vectors": ()}
        return np.array(self.positions(kinds[content]), dtype=np.intp)

    def kind(self, position: int) -> Kind:
        """Return the object that encodes one column."""
        return self._kinds.get(position) or Numbers()

    def positions(self, kinds: Any = object) -> list[int]:
        """Return the positions of the columns of some kinds, among those not of plain numbers."""
        return sorted(j for j, kind in self._kinds.items() if isinstance(kind, kinds))

    @classmethod
    def learn(
        cls,
        rows: Rows,
        training: Indices,
        *,
        groups: Indices | None = None,
        numbers_only: bool = False,
    ) -> Self:
        """Find each column's kind, with the categories of the training rows.

        `groups` has an entry for each of all rows. With `numbers_only`, other kinds are refused.
        """
        check_table(rows)
        self = cls(column_names(rows), rows.shape[1], allow_nan=not numbers_only)
        if rows.is_sparse or (table := open_table(rows)).is_sparse():
            return self
        if not rows.is_frame and rows.data.dtype.kind == "c":
            check_numbers(rows, None, allow_nan=True)  # raises
        read_column = cache(table.column)
        for j in np.flatnonzero(np.logical_not(table.are_numbers())).tolist():
            column = read_column(j)
            kind = _learn_numbers(column) if numbers_only else _learn_kind(column, training, groups)
            if kind != Numbers():
                self._kinds[j] = kind
        matrix = self._to_matrix(rows, read_column)
        if not numbers_only:
            for j in _unchanging_columns(matrix):
                if not np.isnan(matrix[0, j]):
                    self._constant.append(j)
                elif rows.is_frame:  # read_csv gives text that happens to be empty as numbers
                    self._kinds.setdefault(j, Empty())
        categories, texts = self.positions(Categories), self.positions(FreeText)
        self._profile = Profile.learn(Rows(matrix), categories, self.dates, texts)
        return self

    def transform(self, X: Matrix) -> Floats:
        """Return a table as a dense float64 matrix: the same columns, and then any words.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The columns seen in ``fit``, in the same order.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        rows = self.encode(as_rows(X))
        self.check_feed(rows)
        parts = [part for part in (rows.data, rows.sparse) if part is not None]
        return np.hstack([x.toarray() if sparse.issparse(x) else x for x in parts], dtype=float)

    def encode(self, rows: Rows) -> Rows:
        """Return checked numeric rows. Input that is numeric already is not copied."""
        check_table(rows)
        check_columns(rows, self.names, self.n_columns, "the estimator")
        matrix = self._to_matrix(rows)
        check_numbers(Rows(matrix), self.names, allow_nan=self.allow_nan)
        words = [self._kinds[j].tfidf(open_table(rows).column(j)) for j in self.words]
        return Rows(matrix, sparse.hstack(words, "csr") if words else None)

    def _to_matrix(self, rows: Rows, read_column: Callable[[int], Column] | None = None) -> Any:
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
            try:
                matrix[:, j] = self.kind(j).encode((read_column or table.column)(j))
            except (TypeError, ValueError):
                if j not in self._constant:
                    raise
                matrix[:, j] = np.nan
        return matrix

    def watch_only(self, positions: Iterable[int]) -> None:
        """Limit `check_feed` to the columns that the model uses."""
        if self._profile is not None:
            self._profile = self._profile.restricted_to(list(positions))

    def check_feed(self, encoded: Rows) -> None:
        """Warn of each column of encoded rows that a single value has taken over since fit."""
        if self._profile is not None:
            self._profile.check(encoded, self.names)

    def check_same_scale(self, encoded: Rows, validation: Rows) -> None:
        """Raise if the numbers in the encoded X_val are on another scale than those in X."""
        if not (encoded.is_sparse or validation.is_sparse):
            others = self.positions(Categories | Dates | FreeText)
            check_same_scale(encoded, validation, np.delete(np.arange(self.n_columns), others))

    def state(self) -> dict[str, Any]:
        """Return the plain values from which `from_state` builds this encoder again."""
        state = {
            "names": self.names,
            "n_columns": self.n_columns,
            "allow_nan": self.allow_nan,
            "columns": [
                {"position": j, "kind": _KEYS[type(kind)], **asdict(kind)}
                for j, kind in self._kinds.items()
            ],
            "constant": self._constant,
            "profile": None if self._profile is None else self._profile._asdict(),
        }
        return stamp(state)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the encoder that `state` described, in any saved format."""
        state = upgrade(state, "encoder")
        self = cls(state["names"], state["n_columns"], state["allow_nan"])
        for column in map(dict, state["columns"]):
            j, key = column.pop("position"), column.pop("kind")
            self._kinds[j] = _KINDS[key](**column)
        self._constant = state["constant"]
        self._profile = state["profile"] and Profile(**state["profile"])
        return self

    __getstate__ = state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_state(state)))
