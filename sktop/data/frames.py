"""Reading the columns of pandas, Polars and Arrow frames, and of arrays of mixed values.

Each library is called directly. A common layer such as narwhals costs some 100 µs a column, which
would be most of the time that a prediction of few rows takes.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from datetime import time, timedelta
from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import get_polars, get_pyarrow, is_polars_dataframe, is_pyarrow_table
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from sktop.data.labels import is_missing
from sktop.data.rows import Rows
from sktop.typing import Array, Floats, Indices, Mask

# Numbers are copied this many at a time, which bounds the temporary memory.
_BLOCK_VALUES = 1 << 18
_IGNORED = re.compile(r"[\s\0\u0300-\u036f\u200b\ufeff]")  # spaces, and accents once decomposed
_PLAIN_MARKS = str.maketrans("‘’“”‐–—−", "''\"\"----")


@dataclass
class Column:
    """A raw column, as its values and each row's position among them (-1 where it is missing).

    Values are distinct, so that each text is parsed once; only dates may repeat. `is_category` says
    that the dtype is categorical. With a `zone`, the values are datetime64 in UTC.
    """

    name: Any
    values: Array
    codes: Indices
    is_category: bool = False
    zone: str | None = None

    @cached_property
    def types(self) -> set[type]:
        """The types of the values."""
        return set(map(type, self.values if self.values.dtype == object else self.values[:1]))

    def holds(self, kinds: Any) -> bool:
        """Return whether every value is an instance of `kinds`."""
        return all(issubclass(found, kinds) for found in self.types)

    @cached_property
    def is_present(self) -> Mask:
        """Whether each value is more than blank text."""
        if self.values.dtype != object:
            return np.ones(len(self.values), dtype=bool)
        if self.types == {str}:
            return np.fromiter(map(bool, map(str.strip, self.values)), bool, len(self.values))
        return np.array([not is_blank(value) for value in self.values], dtype=bool)

    def counts(self, rows: Indices) -> NDArray[np.intp]:
        """Return how often each value occurs in some rows. Blank text counts as missing."""
        counts = np.bincount(self.codes[rows] + 1, minlength=len(self.values) + 1)[1:]
        return counts * self.is_present

    def per_row(self, numbers: ArrayLike) -> Floats:
        """Return each row's number, given one for each value. A missing row gets NaN."""
        return np.append(np.asarray(numbers, dtype=np.float64), np.nan).take(self.codes)


def zone_name(zone: Any) -> str | None:
    """Return the IANA name of a zoneinfo or pytz time zone, or None for a bare UTC offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or ("UTC" if zone.utcoffset(None) == timedelta() else None)


def is_blank(value: Any) -> bool:
    """Return whether a value is text without a visible character."""
    return isinstance(value, (str, bytes)) and not value.strip()


def fold(text: str) -> str:
    """Return text without case, spaces, accents and a final stop, in plain quotes and dashes."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text).translate(_PLAIN_MARKS)
    return _IGNORED.sub("", text.casefold()).removesuffix(".")


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, dtype=object, count=len(values))


def _from_array(name: Any, values: Array, **flags: Any) -> Column:
    """Factorize a one-dimensional array. `flags` are further fields of the column."""
    if values.dtype.kind == "M":
        present = ~np.isnat(values)
        return Column(name, values[present], np.where(present, present.cumsum() - 1, -1), **flags)
    if values.dtype.kind in "biufm":
        distinct, codes = np.unique(values, return_inverse=True)
        return Column(name, distinct[distinct == distinct], np.where(values == values, codes, -1))
    items = values.tolist()
    try:
        code_of = dict.fromkeys(items, -1)
    except TypeError:
        raise unsupported_type(name, next(type(x) for x in items if not _is_hashable(x))) from None
    kept = [x for x in code_of if isinstance(x, str) or not is_missing(x)]
    code_of.update(zip(kept, range(len(kept)), strict=True))
    codes = np.fromiter(map(code_of.__getitem__, items), np.intp, len(items))
    return Column(name, _objects(kept), codes, **flags)


def _is_hashable(value: Any) -> bool:
    return type(value).__hash__ is not None and not isinstance(value, tuple)


def unsupported_type(name: Any, kind: type) -> Exception:
    """Return the error for a value that no kind of column takes."""
    if issubclass(kind, time | timedelta | np.timedelta64):
        return ValueError(
            f"Column {name!r} holds durations or times of day. Convert it to a number, such as "
            "seconds with .dt.total_seconds(), or join a time with its date."
        )
    return TypeError(
        f"Column {name!r} holds a {kind.__name__}, but each value of the X argument must be a "
        "string, a real number or a date. Spread it over columns of its own, or drop it."
    )


class Table:
    """The columns of a two-dimensional array. Subclasses read frames."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def names(self) -> list[Any]:
        """Return the columns' names, or their positions."""
        return list(range(self.data.shape[1]))

    def are_numbers(self) -> list[bool]:
        """Return whether each column's dtype is one of numbers or booleans."""
        return [self.data.dtype.kind in "biuf"] * self.data.shape[1]

    def column(self, j: int) -> Column:
        """Return one column."""
        return _from_array(j, self.data[:, j])

    def copy_numbers(self, columns: list[int], out: Floats) -> None:
        """Copy columns of numbers into the same columns of `out`."""
        step = max(_BLOCK_VALUES // max(len(columns), 1), 1024)
        place = slice(None) if len(columns) == out.shape[1] else columns  # a slice is faster
        for start in range(0, len(out) if columns else 0, step):
            out[start : start + step, place] = self._numbers(slice(start, start + step), columns)

    def _numbers(self, rows: slice, columns: list[int]) -> Array:
        return self.data[rows, columns]

    def is_sparse(self) -> bool:
        """Return whether all columns hold numbers, and most of them are sparse."""
        return False

    def to_sparse(self) -> Any:
        """Return a table of numbers as a CSR matrix."""
        return sparse.csr_array(self.data)


class _Pandas(Table):
    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.data.dtypes.tolist()

    def names(self) -> list[Any]:
        return self.data.columns.tolist()

    def are_numbers(self) -> list[bool]:
        return [dtype.kind in "biuf" for dtype in self._dtypes]

    def _numbers(self, rows: slice, columns: list[int]) -> Array:
        block = self.data.iloc[rows]
        block = block if len(columns) == block.shape[1] else block.take(columns, axis=1)
        return block.to_numpy(np.float64, na_value=np.nan)

    def column(self, j: int) -> Column:
        name, dtype = self.data.columns[j], self._dtypes[j]
        series = self.data[name]
        if hasattr(dtype, "pyarrow_dtype"):
            return _from_arrow(name, get_pyarrow().chunked_array(get_pyarrow().array(series)))
        if dtype.kind == "M":
            zone = zone_name(dtype.tz) if hasattr(dtype, "tz") else None
            is_unnamed = hasattr(dtype, "tz") and zone is None
            return _from_array(name, series.to_numpy("O" if is_unnamed else "M8[us]"), zone=zone)
        if isinstance(dtype, np.dtype):
            return _from_array(name, series.to_numpy())
        codes, values = series.array.factorize()
        return Column(name, np.asarray(values, dtype=object), codes, dtype.name == "category")

    def _are_sparse(self) -> Mask:
        return np.array([getattr(dtype, "fill_value", None) in {0} for dtype in self._dtypes])

    def is_sparse(self) -> bool:
        return self._are_sparse().mean() > 0.5 and all(self.are_numbers())

    def to_sparse(self) -> Any:
        is_sparse = self._are_sparse()
        rest = self.data.iloc[:, ~is_sparse].to_numpy(np.float64, na_value=np.nan)
        parts = [sparse.coo_array(rest), self.data.iloc[:, is_sparse].sparse.to_coo()]
        order = np.argsort(np.argsort(is_sparse, kind="stable"))
        return sparse.csr_array(sparse.hstack(parts, format="csc", dtype=np.float64)[:, order])


class _Polars(Table):
    def names(self) -> list[Any]:
        return self.data.columns

    def are_numbers(self) -> list[bool]:
        pl, kinds = get_polars(), [dtype.base_type() for dtype in self.data.dtypes]
        plain = {x for x in set(kinds) if x.is_float() or x.is_integer() or x is pl.Boolean}
        return [kind in plain for kind in kinds]

    def _numbers(self, rows: slice, columns: list[int]) -> Array:
        block = self.data[rows]
        return (block if len(columns) == block.width else block[:, columns]).to_numpy()

    def column(self, j: int) -> Column:
        series, pl = self.data.to_series(j), get_polars()
        if series.dtype in (pl.String, pl.Categorical, pl.Enum):
            text = series.cast(pl.String)
            values = text.drop_nulls().unique(maintain_order=True)
            codes = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
            return Column(series.name, values.to_numpy(), codes, series.dtype != pl.String)
        if series.dtype in (pl.Date, pl.Datetime, pl.Float32):
            zone = getattr(series.dtype, "time_zone", None)
            return _from_array(series.name, series.to_numpy(), zone=zone)
        return _from_array(series.name, _objects(series.to_list()))


class _Arrow(Table):
    def names(self) -> list[Any]:
        return self.data.column_names

    def are_numbers(self) -> list[bool]:
        types = get_pyarrow().types
        tests = (types.is_floating, types.is_integer, types.is_boolean)
        dtypes = self.data.schema.types
        plain = {key for key, x in {x.id: x for x in dtypes}.items() if any(f(x) for f in tests)}
        return [dtype.id in plain for dtype in dtypes]

    def _numbers(self, rows: slice, columns: list[int]) -> Array:
        block = self.data[rows].select(columns)
        return np.array([column.to_numpy() for column in block.columns], np.float64).T

    def column(self, j: int) -> Column:
        return _from_arrow(self.data.field(j).name, self.data.column(j))


def _from_arrow(name: Any, array: Any) -> Column:
    pa, dtype = get_pyarrow(), array.type
    is_category = pa.types.is_dictionary(dtype)
    if is_category:
        array, dtype = array.cast(dtype.value_type), dtype.value_type
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        coded = array.cast(pa.large_string()).combine_chunks().dictionary_encode()
        values = coded.dictionary.to_numpy(zero_copy_only=False)
        return Column(name, values, coded.indices.fill_null(-1).to_numpy(), is_category)
    zone = getattr(dtype, "tz", None)
    if pa.types.is_date(dtype) or (pa.types.is_timestamp(dtype) and str(zone)[0] not in "+-"):
        return _from_array(name, array.to_numpy(), zone=zone)
    if dtype == pa.float32() and not is_category:
        return _from_array(name, array.to_numpy())
    return _from_array(name, _objects(array.to_pylist()), is_category=is_category)


def open_table(rows: Rows) -> Table:
    """Return the reader of a frame or of a dense array."""
    if not rows.is_frame:
        return Table(rows.data)
    if is_polars_dataframe(rows.data):
        return _Polars(rows.data)
    return _Arrow(rows.data) if is_pyarrow_table(rows.data) else _Pandas(rows.data)


def column_names(rows: Rows) -> list[str] | None:
    """Return a data frame's column names as strings, unless they merely count from 0."""
    names = open_table(rows).names() if rows.is_frame else []
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"X has {count} columns named {name!r}. Give each a name of its own.")
    return None if names == list(range(len(names))) else list(map(str, names))


def _names_match(given: list[str], names: list[str]) -> bool:
    """Return whether names are equal but for case, spaces and accents, with no swap hidden."""
    if given == names:
        return True
    folded = list(map(fold, names))
    return list(map(fold, given)) == folded and len(set(folded)) == len(folded)


def check_columns(rows: Rows, names: list[str] | None, n_columns: int, owner: str) -> None:
    """Raise if the rows' columns are not the ones that were seen in fit."""
    given = column_names(rows)
    if names is None and given is not None and all(map(str.isdigit, given)):
        names = [str(j) for j in range(n_columns)]  # numbered columns may have been reordered
    if names is not None and given is not None and not _names_match(given, names):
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
