"""Deciding each column's kind: by the user's word, by its dtype, and then by its values."""

import numpy as np

from sktop.data.categories import Categories
from sktop.data.checks import warn
from sktop.data.column import Column
from sktop.data.dates import Dates
from sktop.data.kind import Dropped, Empty, Kind, TrainingRows
from sktop.data.numbers import Numbers
from sktop.data.table import Table
from sktop.data.text import Text
from sktop.data.vectors import Vectors

KINDS = {kind.tag: kind for kind in (Numbers, Dates, Categories, Text, Vectors, Dropped, Empty)}


def learn_kinds(table: Table, training: TrainingRows) -> dict[int, Kind]:
    """Return the kind of each column that is not of plain numbers, by its position."""
    kinds = {
        j: Dropped()
        if table.declared.get(j) == "drop"
        else _learn_kind(table.column(j), table.declared.get(j), training)
        for j in sorted({*np.flatnonzero(~table.is_number).tolist(), *table.declared})
    }
    strings = [
        j
        for j, kind in kinds.items()
        if type(kind) is Categories and j not in table.declared and not table.column(j).is_category
    ]
    # In a table of nothing but strings that seldom repeat, words are all that there is to go on.
    if len(strings) + sum(isinstance(x, Dropped) for x in kinds.values()) == table.shape[1]:
        for j in strings:
            column = table.column(j)
            if np.mean(kinds[j].encode(column)[training.rows] < 0) > 1 / 3:
                kinds[j] = Text.learn_words(column, training, if_useful=False) or kinds[j]
    _warn_of_unusable(
        [
            table.names[j]
            for j, x in kinds.items()
            if isinstance(x, Categories) and not x.is_usable()
        ]
    )
    return {j: kind for j, kind in kinds.items() if kind != Numbers()}


def _learn_kind(column: Column, declared: str | None, training: TrainingRows) -> Kind:
    if not column.counts(training.rows).any():
        return Empty(is_text=column.values.dtype == object and column.holds(str))
    match declared:
        case None:
            return _infer_kind(column, training)
        case "number":
            return Numbers.learn(column)
        case "category":
            return Categories.learn(column, training, declared=True)
        case "text":
            words = Text.learn_words(column, training, if_useful=False)
            return words or Categories.learn(column, training)
        case _:
            return Dates.learn(column, None if declared == "date" else declared)


def _infer_kind(column: Column, training: TrainingRows) -> Kind:
    try:
        if kind := Vectors.infer(column) or Numbers.infer(column) or Dates.infer(column):
            return kind
    except ValueError:
        if len(column.values) > 1:  # a constant is never used, so it need not be understood
            raise
    text = None if column.is_category else Text.learn_words(column, training, if_useful=True)
    return text or Categories.learn(column, training)


def _warn_of_unusable(names: list[str | int]) -> None:
    if names:
        warn(
            f"Nothing could be used from the strings in {names}: no value repeats often enough to "
            "be a category, and no words were found to help. If they are identifiers, pass "
            f"columns={dict.fromkeys(names, 'drop')} to end this warning. Else say 'text' there, "
            "or give a date's format."
        )


def learn_numbers(table: Table) -> dict[int, Kind]:
    """Return the kinds of a table that must hold only numbers, as `learn_kinds` does."""
    kinds: dict[int, Kind] = {}
    for j in np.flatnonzero(~table.is_number).tolist():
        column = table.column(j)
        try:
            kinds[j] = Numbers.learn(column)
        except ValueError as error:
            raise _not_for_a_module(column) from error
        if column.is_category:
            raise _not_for_a_module(column)
    return {j: kind for j, kind in kinds.items() if kind != Numbers()}


def _not_for_a_module(column: Column) -> ValueError:
    return ValueError(
        f"Column {column.name!r} holds text, categories, dates or vectors, but your own module "
        "takes numbers. Encode it in a Pipeline, pass train_transform and eval_transform, or use "
        "the built-in network (module=None)."
    )
