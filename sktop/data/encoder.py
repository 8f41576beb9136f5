"""The encoder, which turns a raw table into a matrix of numbers, column by column."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from sktop.data.categories import UNSEEN, Categories
from sktop.data.display import HEADER, Line, as_html, as_text
from sktop.data.drift import MIN_BATCH, Profile, wide_bounds
from sktop.data.groups import check_groups
from sktop.data.inference import KINDS, learn_kinds, learn_numbers
from sktop.data.kind import Content, Kind, TrainingRows
from sktop.data.labels import check_labels, encode_labels
from sktop.data.numbers import Numbers
from sktop.data.rows import Rows, as_rows, check_numbers, check_table, column_ranges, sample_of
from sktop.data.scale import check_same_scale
from sktop.data.table import Table, check_columns, column_names
from sktop.data.text import Text
from sktop.migrations import stamp, upgrade
from sktop.migrations.encoder import OLD_KINDS
from sktop.typing import Array, Floats, Indices, Mask, Matrix, State, Vector

if TYPE_CHECKING:
    import pandas as pd

# The feed's profile is learnt from about so many values, and compared with so many rows.
_PROFILE_VALUES, _CHECKED_ROWS = 2_000_000, 500
_FITTED = (
    "n_features_in_",
    "feature_names_in_",
    "_names",
    "_allow_nan",
    "_kinds",
    "_constant",
    "_used",
    "_profile",
)


class TableEncoder(TransformerMixin, BaseEstimator):
    """The map from a raw table to the numeric batch that the network reads.

    It is an estimator's ``encoder_``. Print it, or call `to_frame`, to see how each column is read.

    Numbers and booleans pass through, and a date becomes seconds since 1970 on its local clock. A
    category becomes its position in ``categories``; a rare or unseen one becomes -1. A vector, and
    text without categories, become their length. Whatever is missing or dropped becomes NaN. After
    the table's last column come its vectors' values, and then the TF-IDF weights of ``words``.

    Parameters
    ----------
    columns : dict, optional
        What some columns are. Each name or position maps to "number", "category", "text", "date",
        "drop" or a ``strptime`` format.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Their names, if the table had any.
    """

    __module__ = "sktop.data"  # the name in pickles, wherever this file moves

    def __init__(self, columns: Mapping[str | int, str] | None = None) -> None:
        self.columns = columns

    def fit(self, X: Matrix, y: Vector = None, groups: Vector = None) -> Self:
        """Learn how to read each column.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            The classes, which show whether the words of a column help.
        groups : array-like of shape (n_samples,), optional
            Where there are many, a category or a word is stored only if three groups hold it.

        Returns
        -------
        self
        """
        check_table(rows := as_rows(X))
        labels = None if y is None else encode_labels(check_labels(y))[1]
        check_consistent_length(everything := np.arange(len(rows)), labels)
        training = TrainingRows(everything, labels, check_groups(groups, len(rows)))
        learnt = self.learn(Table(rows, self.columns), training)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(learnt), columns=self.columns)
        return self

    @classmethod
    def learn(cls, table: Table, training: TrainingRows, *, numbers_only: bool = False) -> Self:
        """Return the encoder of a table. With `numbers_only`, other kinds and gaps are refused."""
        self = cls(table.columns and dict(table.columns))
        self._set_columns(column_names(table), table.shape[1], allow_nan=not numbers_only)
        if not table.is_frame and table.data.dtype.kind == "c":
            check_numbers(table, None, allow_nan=True)  # raises
        if table.declared or table.sparse_matrix() is None:
            self._kinds = learn_numbers(table) if numbers_only else learn_kinds(table, training)
            if not (encoded := self.encode(table)).is_sparse:
                self._learn_profile(encoded, table.active)
        return self

    def _set_columns(self, names: list[str] | None, n_columns: int, *, allow_nan: bool) -> None:
        self._names, self.n_features_in_, self._allow_nan = names, n_columns, allow_nan
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        # Columns of plain numbers are left out, since a sparse matrix can have millions.
        self._kinds: dict[int, Kind] = {}
        self._constant: list[int] = []
        self._used: Indices | None = None
        self._profile: Profile | None = None

    @property
    def names(self) -> list[str] | None:
        """The columns' names, if the table had them."""
        return self._names

    @property
    def n_columns(self) -> int:
        """The number of the table's columns."""
        return self.n_features_in_

    @property
    def allow_nan(self) -> bool:
        """Whether values may be missing."""
        return self._allow_nan

    @property
    def categories(self) -> list[list[str] | None]:
        """For each column, its categories as sorted strings, or None if it holds none."""
        found: list[list[str] | None] = [None] * self.n_columns
        for j, kind in self._kinds.items():
            if isinstance(kind, Categories) and kind.content == "codes":
                found[j] = kind.names
        return found

    @property
    def dates(self) -> list[int]:
        """The positions of the columns of dates."""
        return self.holding("times").tolist()

    @property
    def words(self) -> dict[int, list[str]]:
        """The vocabulary of each column whose words are used, by the column's position."""
        return {j: kind.words for j, kind in self._kinds.items() if isinstance(kind, Text)}

    def kind(self, position: int) -> Kind:
        """Return the object that reads one column."""
        return self._kinds.get(position) or Numbers()

    def positions(self, kinds: Matrix = object) -> list[int]:
        """Return the positions of the columns of some kinds, among those not of plain numbers."""
        return sorted(j for j, kind in self._kinds.items() if isinstance(kind, kinds))

    def blocks(self) -> dict[int, slice]:
        """Return where each column that has a block of further output has it in `transform`."""
        places, start = {}, self.n_columns
        for j, kind in sorted(self._kinds.items(), key=lambda x: (x[1].has_sparse_block, x[0])):
            if width := len(kind.block_names()):
                places[j], start = slice(start, start + width), start + width
        return places

    @property
    def n_features_out(self) -> int:
        """The number of columns that `transform` returns."""
        return max((place.stop for place in self.blocks().values()), default=self.n_columns)

    def sources(self, features: Indices) -> Indices:
        """Return the table's column from which each of some columns of `transform` comes."""
        sources = features.copy()
        for j, place in self.blocks().items():
            sources[features >= place.start] = j
        return sources

    def holding(self, content: Content) -> Indices:
        """Return the columns of `transform` that hold one type of content."""
        if content == "vectors":
            dense = (x for j, x in self.blocks().items() if not self._kinds[j].has_sparse_block)
            return np.arange(self.n_columns, max((x.stop for x in dense), default=0))
        return np.array([j for j, x in self._kinds.items() if x.content == content], dtype=np.intp)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of `transform`'s columns, such as ``amount`` and ``note: refund``."""
        check_is_fitted(self)
        names = self.names or [f"x{j}" for j in range(self.n_columns)]
        if input_features is not None:
            names = np.asarray(input_features).tolist()
            if len(names) != self.n_columns or names != (self.names or names):
                raise ValueError("input_features is not equal to feature_names_in_.")
        further = [f"{names[j]}: {x}" for j in self.blocks() for x in self._kinds[j].block_names()]
        return np.array(names + further, dtype=object)

    def transform(self, X: Matrix) -> Floats:
        """Return a table as a dense float64 matrix: the same columns, then vectors and words.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The columns seen in ``fit``, in the same order.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        check_is_fitted(self)
        check_table(rows := as_rows(X))
        check_columns(rows, self.names, self.n_columns, type(self).__name__)
        encoded = self.encode(rows)
        self.check_feed(encoded)
        parts = [part for part in (encoded.data, encoded.sparse) if part is not None]
        return np.hstack([x.toarray() if sparse.issparse(x) else x for x in parts], dtype=float)

    def encode(self, rows: Rows) -> Rows:
        """Return rows with the fit's columns as checked numbers. Numeric arrays are not copied."""
        table = rows if isinstance(rows, Table) else Table(rows)
        matrix, names = self._encode_columns(table), self.names
        blocks = {j: self._kinds[j].block(table.column(j)) for j in self.blocks()}
        if dense := [block for block in blocks.values() if not sparse.issparse(block)]:
            matrix, names = np.hstack([matrix, *dense]), self.get_feature_names_out().tolist()
        check_numbers(Rows(matrix), names, allow_nan=self.allow_nan, active=table.active)
        words = [block for block in blocks.values() if sparse.issparse(block)]
        return Rows(matrix, sparse.hstack(words, "csr") if words else None)

    def _encode_columns(self, table: Table) -> Matrix:
        """Return one number for each cell."""
        if not self._kinds:
            if not table.is_frame and table.data.dtype.kind in "biufc":
                return table.data
            if (matrix := table.sparse_matrix()) is not None:
                return matrix
        if table.is_sparse:
            raise TypeError(
                "X is sparse, but the model reads some columns as other than plain numbers. Pass "
                "a dense table."
            )
        matrix, is_plain = np.empty(table.shape), table.is_number.copy()
        is_plain[list(self._kinds)] = False
        table.copy_numbers(is_plain, matrix)
        for j in np.flatnonzero(~is_plain).tolist():
            try:
                matrix[:, j] = self.kind(j).encode(table.column(j))
            except (TypeError, ValueError):
                if j not in self._constant:
                    raise
                matrix[:, j] = np.nan
        return matrix

    def readable_values(self, X: Matrix) -> Array:
        """Return a table's numbers as floats, and its other cells as text that plots can sort."""
        table = Table(as_rows(X))
        matrix = self._encode_columns(table)
        values = np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)
        for j, kind in self._kinds.items():
            if kind.content is not None:
                column, values = table.column(j), values.astype(object, copy=False)
                values[:, j] = np.array([*kind.readable(column), "(missing)"], object)[column.codes]
        return values

    def _learn_profile(self, encoded: Rows, active: Indices) -> None:
        """Find the constant columns, and what the others held."""
        ranges = column_ranges(encoded.blocks(active), encoded.shape[1])
        least, most, n_gaps = ranges[:, : self.n_columns]
        is_constant = np.isnan(least) | ((least == most) & (n_gaps == 0))
        is_constant[list(self.blocks())] = False
        self._constant = np.flatnonzero(is_constant).tolist() if self.allow_nan else []
        is_number = self._is_number()
        bounds = wide_bounds(least, most, is_number, self.holding("times"))
        rows = active[sample_of(len(active), max(_PROFILE_VALUES // self.n_columns, 100))]
        profile = Profile.learn(self._watched(encoded, rows), len(active), bounds, is_number)
        self._profile = profile and profile.restricted_to(np.flatnonzero(~is_constant))

    def _is_number(self) -> Mask:
        return ~np.isin(np.arange(self.n_columns), [j for j, x in self._kinds.items() if x.content])

    def _watched(self, encoded: Rows, rows: Indices) -> Array:
        """Return some rows' numbers, in which a text counts as unseen only without a known word."""
        sample = encoded.take(rows)[:, : self.n_columns]
        if (words := encoded.take_sparse(rows)) is not None:
            row, position = words.nonzero()
            has_word = np.zeros(sample.shape, dtype=bool)
            has_word[row, self.sources(position + encoded.shape[1])] = True
            is_length = np.isin(
                np.arange(self.n_columns), [*{*self.words} - {*self.holding("codes")}]
            )
            sample[is_length & ~has_word & (sample > 0)] = UNSEEN
            sample[has_word & (sample == UNSEEN)] = 0
        return sample

    def watch_only(self, columns: ArrayLike) -> None:
        """Take note of the columns that the model uses, and limit `check_feed` to them."""
        self._used = np.asarray(columns, dtype=np.intp)
        self._profile = self._profile and self._profile.restricted_to(self._used)

    def check_feed(self, encoded: Rows) -> None:
        """Warn of each column in which many encoded rows hold what fit almost never saw."""
        if self._profile and len(encoded) >= MIN_BATCH and not encoded.is_sparse:
            sample = self._watched(encoded, sample_of(len(encoded), _CHECKED_ROWS))
            self._profile.check(sample, len(encoded), self.names)

    def check_same_scale(self, encoded: Rows, validation: Rows) -> None:
        """Raise if the numbers in the encoded X_val are on another scale than those in X."""
        if not (encoded.is_sparse or validation.is_sparse):
            check_same_scale(encoded, validation, np.flatnonzero(self._is_number()))

    def to_frame(self) -> "pd.DataFrame":
        """Return how each column is read. This needs pandas, which printing the encoder does not.

        Returns
        -------
        pandas.DataFrame
            For each column its `kind`, whether it is `used`, and a `detail`.
        """
        import pandas as pd

        check_is_fitted(self)
        return pd.DataFrame(self._lines(), columns=HEADER).set_index("column")

    def _lines(self) -> Iterator[Line]:
        constant, used = set(self._constant), None if self._used is None else set(self._used)
        for j in range(self.n_columns):
            kind, reason = self.kind(j), ""
            if kind.is_usable() and j in constant:
                reason = "the same in every row"
            elif kind.is_usable() and used is not None and j not in used:
                reason = "hardly moves the score"
            detail = "; ".join(filter(None, [kind.detail(), reason]))
            name = self.names[j] if self.names else f"x{j}"
            yield name, kind.name, kind.is_usable() and not reason, detail

    def __repr__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return super().__repr__()
        return as_text(self._lines(), self.n_columns)

    def _repr_html_(self) -> str | None:
        return as_html(self._lines(), self.n_columns) if self.__sklearn_is_fitted__() else None

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self)}  # a notebook adds `_repr_html_`

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_kinds")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def state(self) -> State:
        """Return the plain values from which `from_state` builds this encoder again."""
        params = {name: value for name, value in vars(self).items() if name not in _FITTED}
        if not self.__sklearn_is_fitted__():
            return stamp({"params": params})
        state = {
            "params": params,
            "names": self.names,
            "n_columns": self.n_columns,
            "allow_nan": self.allow_nan,
            "columns": [
                {"position": j, "kind": kind.tag, **asdict(kind)} for j, kind in self._kinds.items()
            ],
            "constant": self._constant,
            "used": self._used,
            "profile": self._profile and asdict(self._profile),
        }
        return stamp(state)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Return the encoder that `state` described, in any saved format."""
        self = cls()
        self.__setstate__(state)
        return self

    __getstate__ = state

    def __setstate__(self, state: State) -> None:
        state = upgrade(state, "encoder")
        self.__dict__.update(state["params"])
        if "columns" not in state:
            return
        self._set_columns(state["names"], state["n_columns"], allow_nan=state["allow_nan"])
        for column in map(dict, state["columns"]):
            j, tag = column.pop("position"), column.pop("kind")
            self._kinds[j] = (KINDS.get(tag) or resolve_name(OLD_KINDS[tag]))(**column)
        self._constant, self._used = state["constant"], state["used"]
        self._profile = state["profile"] and Profile.from_state(state["profile"])
