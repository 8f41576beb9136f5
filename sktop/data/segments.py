"""Segments: the values of one column, such as a country, that get thresholds of their own."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from sktop.data.categories import Categories
from sktop.data.column import spell
from sktop.data.drift import MIN_BATCH, Profile
from sktop.data.rows import as_rows
from sktop.data.table import Table, column_names
from sktop.typing import Indices, Label, Matrix, State

NO_SEGMENT = -1
# A renamed segment loses its threshold, so a small share of unseen values is worth a warning.
_MUCH = 0.1


@dataclass(frozen=True)
class SegmentColumn:
    """A column, by its name where X has names, and the values that it held in fit.

    A value's code is its position in `values`; a missing or unseen one has `NO_SEGMENT`. The
    profile tells when later rows no longer hold these values.
    """

    name: str | None
    position: int
    values: list[Label]
    profile: Profile | None = field(default=None, compare=False)

    @classmethod
    def learn(cls, X: Matrix, segment: Label, fewest_rows: int = 1) -> Self:
        """Find the column that the parameter `segment` names, and its values of enough rows."""
        table = _as_table(X)
        if isinstance(segment, list | tuple):
            raise TypeError(
                f"segment must be the name or the position of one column of X, got {segment!r:.60}."
                " To segment by several columns, join them into one."
            )
        names, position = column_names(table), table.position(segment, "segment")
        column = table.column(position)
        if column.values.dtype.kind in "mM":
            raise ValueError(
                f"segment={segment!r} holds dates or times. Make a column of periods as text, such "
                "as weekdays, and name that."
            )
        found = column.values[column.counts(np.arange(len(table))) >= fewest_rows].tolist()
        values = {spell(x): x if type(x) in (str, int, float, bool) else spell(x) for x in found}
        name = names[position] if names else None
        learnt = cls(name, position, [values[x] for x in sorted(values)])
        codes, bounds = learnt.categories.encode(column), np.array([[0], [np.inf]])
        profile = Profile.learn(codes[:, None], len(codes), bounds, is_number=np.array([False]))
        return replace(learnt, profile=profile)

    @cached_property
    def categories(self) -> Categories:
        return Categories(list(map(spell, self.values)))

    def codes(self, X: Matrix) -> Indices:
        """Return each row's segment."""
        table = _as_table(X)
        is_named = self.name and column_names(table)
        position = table.position(self.name or "", "segment") if is_named else self.position
        codes = self.categories.encode(table.column(position))
        if self.profile is not None and len(codes) >= MIN_BATCH:
            self.profile.check(codes[:, None], len(codes), [self.name or self.position], _MUCH)
        return np.nan_to_num(codes, nan=NO_SEGMENT).astype(np.int32)

    def value(self, code: int) -> Label:
        return None if code == NO_SEGMENT else self.values[code]

    def state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        profile = state["profile"]
        return cls(**{**state, "profile": profile and Profile.from_state(profile)})


@dataclass(frozen=True, eq=False)
class Segments:
    """Each row's code in a segment column."""

    column: SegmentColumn
    codes: Indices

    @classmethod
    def read(cls, X: Matrix, segment: Label, fewest_rows: int = 1) -> Self:
        column = SegmentColumn.learn(X, segment, fewest_rows)
        return cls(column, column.codes(X))


def rows_by_segment(codes: Indices) -> dict[int, Indices]:
    """Return the sorted positions of each code."""
    order = np.argsort(codes, kind="stable")
    found, starts = np.unique(codes[order], return_index=True)
    return dict(zip(found.tolist(), np.split(order, starts[1:]), strict=False))


def _as_table(X: Matrix) -> Table:
    rows = as_rows(X)
    if len(rows.shape) != 2:
        raise ValueError(f"segment names a column, but X has shape {rows.shape}. Pass a table.")
    return Table(rows)
