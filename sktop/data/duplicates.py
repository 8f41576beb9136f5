"""Equal rows, which must not fall on both sides of a split: within X, and between X and X_val."""

from dataclasses import replace

import numpy as np

from sktop.data.dataset import Data
from sktop.data.hashing import Hashes, dropped_columns, flat_table, hash_rows, identifiers
from sktop.data.table import Table
from sktop.typing import Indices, Mask

# A larger set of equal rows is taken to be a common value of discrete data. As a group it would
# keep that value out of training, which costs most of the recall.
_MAX_DUPLICATES = 10
_MANY_SETS = 50
# Many tables repeat a few rows by nature. Such a share of duplicates can raise an error rate by
# at most about that share of itself, even for a model that memorises them.
_NEGLIGIBLE_SHARE = 0.1
_MIN_ROWS = 20


def group_duplicates(data: Data, positive: int | None) -> Data:
    """Make each set of copies a group, so that it stays on one side of every split."""
    if data.groups_given or (table := flat_table(data)) is None:
        return data
    rows, codes = data.active, data.codes[data.active]
    # Most tables are told apart by their numbers, which are much cheaper to read than text.
    numbers = table.is_number & ~dropped_columns(table)
    numbers &= ~identifiers(table, rows, numbers)
    by_numbers = hash_rows(table, rows, numbers)
    if np.diff(np.sort(by_numbers)).all():
        return data
    for columns, has_ids in _views(table, rows):
        hashes = by_numbers + hash_rows(table, rows, columns & ~numbers)
        is_one_column = (table.data.nnz / len(table) if table.is_sparse else columns.sum()) < 2
        leaders = _first_copies(hashes, codes, has_ids=has_ids, is_one_column=is_one_column)
        is_copy = np.bincount(leaders)[leaders] > 1
        if any(x.sum() > _NEGLIGIBLE_SHARE * len(x) for x in (is_copy, is_copy[codes == positive])):
            # Groups are numbered by their first rows, since hashes of text differ between runs.
            groups = np.arange(len(table))
            groups[rows] = rows[leaders]
            return replace(data, groups=np.unique(groups, return_inverse=True)[1])
    return data


def _views(table: Table, rows: Indices) -> list[tuple[Mask, bool]]:
    """Return the columns to compare, first without any identifiers, and whether those are out."""
    columns = ~dropped_columns(table)
    ids = identifiers(table, rows, columns)
    return [(columns & ~ids, True), (columns, False)] if ids.any() else [(columns, False)]


def _first_copies(hashes: Hashes, codes: Indices, *, has_ids: bool, is_one_column: bool) -> Indices:
    """Return for each row the first row of which it is a copy, or else itself.

    Discrete data repeats rows by chance. Those are independent, and a threshold from them holds.
    """
    _, first, sets, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_mixed = np.bincount(sets[codes != codes[first][sets]], minlength=len(sizes)) > 0
    # Where equal rows never differ in their labels, a class's usual size of set is one of copies.
    usual = np.ones(len(sizes))
    for code in np.flatnonzero(np.bincount(codes[first]) >= _MANY_SETS):
        if not is_mixed.any():
            usual[codes[first] == code] = np.median(sizes[codes[first] == code])
    is_small = (sizes > 1) & (sizes <= _MAX_DUPLICATES * usual)
    # Chance mixes labels in some of the small sets, and leaves more single rows than pairs.
    mixes = np.sum(is_mixed & is_small) > 0.02 * np.sum(is_small)
    is_chance = mixes and (np.sum(sizes == 1) > np.sum(sizes == 2) or (has_ids and sizes.min() < 2))
    # One column whose values each have a few rows holds categories, unless all were copied alike.
    is_categories = is_one_column and np.median(sizes) >= 3 and np.gcd.reduce(sizes) == 1
    is_copied = is_small & ~np.bool_(is_chance or is_categories)
    return np.where(is_copied[sets], first[sets], np.arange(len(sets)))


def check_disjoint(data: Data, validation: Data) -> None:
    """Raise if far more validation rows occur in X than X repeats by itself."""
    table, other = flat_table(data), flat_table(validation)
    if table is None or other is None or table.shape[1] != other.shape[1]:
        return
    for columns, _ in _views(table, data.active) if len(validation.active) >= _MIN_ROWS else []:
        hashes = hash_rows(table, data.active, columns)
        given = hash_rows(other, validation.active, columns)
        repeated = np.isin(given, hashes).mean()
        # A new row repeats one of X about as often as a row of X repeats another.
        natural = 1 - np.count_nonzero(np.unique(hashes, return_counts=True)[1] == 1) / len(hashes)
        noise = np.sqrt(min(natural, 0.25) / min(len(given), len(hashes)))
        if repeated > natural + 0.05 + 4 * noise:
            raise ValueError(
                f"{repeated:.0%} of the rows of X_val are also in X. The model would train on "
                "them, so they would mislead early stopping, and a threshold set on them would "
                "miss its target. Take them out of X, or pass no X_val."
            )
