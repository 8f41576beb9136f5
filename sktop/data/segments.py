"""Segments: the values of one column, such as a country, that get thresholds of their own."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from sktop.data.categories import Categories, spell
from sktop.data.drift import Profile
from sktop.data.frames import Column, column_names, fold, open_table
from sktop.data.labels import name_labels
from sktop.data.rows import Rows, as_rows
from sktop.typing import Indices, Matrix

NO_SEGMENT = -1


@dataclass(frozen=True)
class SegmentColumn:
    """A column, by its name where X has names, and the values that it held in fit.

    A value's code is its position in `values`; a missing or unseen one has `NO_SEGMENT`. The
    profile tells when later rows no longer hold these values.
    """

    name: str | None
    position: int
    values: list[Any]
    profile: Profile | None = field(default=None, compare=False)

    @classmethod
    def learn(cls, X: Matrix, segment: Any, fewest_rows: int = 1) -> Self:
        """Find the column that the parameter `segment` names, and its values of enough rows."""
        rows = _as_table(X)
        names, n_columns = column_names(rows), rows.shape[1]
        if isinstance(segment, bool) or not isinstance(segment, str | Integral):
            raise TypeError(
                f"segment must be the name or the position of one column of X, got {segment!r:.60}."
                " To segment by several columns, join them into one."
            )
        if isinstance(segment, str) or segment in (open_table(rows).names() if names else []):
            position = _find(str(segment), names)
        elif -n_columns <= int(segment) < n_columns:
            position = int(segment) % n_columns
        else:
            raise ValueError(f"segment={segment} is no position among X's {n_columns} columns.")
        column = _read(rows, position)
        if column.values.dtype.kind in "mM":
            raise ValueError(
                f"segment={segment!r} holds dates or times. Make a column of periods as text, such "
                "as weekdays, and name that."
            )
        found = column.values[column.counts(np.arange(len(rows))) >= fewest_rows].tolist()
        values = {spell(x): x if type(x) in (str, int, float, bool) else spell(x) for x in found}
        name = names[position] if names else None
        learnt = cls(name, position, [values[x] for x in sorted(values)])
        codes = Rows(learnt.categories.encode(column)[:, None])
        return replace(learnt, profile=Profile.learn(codes, categories=[0]))

    @cached_property
    def categories(self) -> Categories:
        return Categories(list(map(spell, self.values)))

    def codes(self, X: Matrix) -> Indices:
        """Return each row's segment."""
        rows = _as_table(X)
        names = column_names(rows)
        position = _find(self.name, names) if self.name and names else self.position
        codes = self.categories.encode(_read(rows, position))
        if self.profile is not None:
            self.profile.check(Rows(codes[:, None]), [self.name or self.position])
        return np.nan_to_num(codes, nan=NO_SEGMENT).astype(np.int32)

    def value(self, code: int) -> Any:
        return None if code == NO_SEGMENT else self.values[code]

    def state(self) -> dict[str, Any]:
        profile = self.profile and self.profile._asdict()
        return {
            "name": self.name,
            "position": self.position,
            "values": self.values,
            "profile": profile,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        profile = state["profile"]
        return cls(**{**state, "profile": profile and Profile(**profile)})


@dataclass(frozen=True, eq=False)
class Segments:
    """Each row's code in a segment column."""

    column: SegmentColumn
    codes: Indices

    @classmethod
    def read(cls, X: Matrix, segment: Any, fewest_rows: int = 1) -> Self:
        column = SegmentColumn.learn(X, segment, fewest_rows)
        return cls(column, column.codes(X))


def rows_by_segment(codes: Indices) -> dict[int, Indices]:
    """Return the sorted positions of each code."""
    order = np.argsort(codes, kind="stable")
    found, starts = np.unique(codes[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts[1:]), strict=False))


def _as_table(X: Matrix) -> Rows:
    rows = as_rows(X)
    if len(rows.shape) != 2:
        raise ValueError(f"segment names a column, but X has shape {rows.shape}. Pass a table.")
    return rows


def _find(name: str, names: list[str] | None) -> int:
    if names is None:
        raise ValueError(
            f"segment={name!r} is a name, but X has no column names. Give the column's position; "
            "in a Pipeline, keep the names with set_output(transform='pandas')."
        )
    found = [j for j, other in enumerate(names) if fold(other) == fold(name)]
    if name not in names and len(found) != 1:
        raise ValueError(f"segment={name!r} is not among X's columns, {name_labels(names)}.")
    return names.index(name) if name in names else found[0]


def _read(rows: Rows, position: int) -> Column:
    if rows.is_sparse:
        rows, position = Rows(rows.data[:, [position]].toarray()), 0
    return open_table(rows).column(position)
