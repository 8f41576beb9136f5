"""Hashes by which equal rows are found, whatever identifier each of them carries."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sktop.data.column import Column
from sktop.data.dataset import Data
from sktop.data.date_text import is_date
from sktop.data.parsing import mostly
from sktop.data.rows import Rows, sample_of
from sktop.data.table import Table, rows_or_none
from sktop.typing import Array, Indices, Label, Mask

Hashes = NDArray[np.uint64]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_DISTINCT_SHARE = 0.99  # of an identifier's values
_MAX_IDENTIFIERS = 10  # more columns of distinct whole numbers are measurements


def flat_table(data: Data) -> Table | None:
    """Return X as a table, with images and the like flattened, or None if it cannot be read."""
    if data.table is not None or (rows := rows_or_none(data.X)) is None:
        return data.table
    return Table(rows if rows.is_sparse else Rows(rows.data.reshape(len(rows), -1)))


def numbers_of(table: Table, rows: Indices) -> Array:
    """Return some rows of a dense table's numbers, with zeros in place of its other columns."""
    if not table.is_frame and table.is_number.all():
        return table.take(rows)
    numbers = np.zeros((len(rows), table.shape[1]))
    if table.is_number.any():
        Table(Rows(table.take(rows))).copy_numbers(table.is_number, numbers)
    return numbers


def dropped_columns(table: Table) -> Mask:
    """Return which columns the user has dropped."""
    return np.isin(np.arange(table.shape[1]), [j for j, x in table.declared.items() if x == "drop"])


def identifiers(table: Table, rows: Indices, among: Mask) -> Mask:
    """Return which of some columns give each row a whole number, or a name, of its own."""
    found = np.zeros(table.shape[1], dtype=bool)
    if table.is_sparse:
        return found
    sample = np.sort(numbers_of(table, rows[sample_of(len(rows), 300)]), axis=0)
    is_distinct = np.count_nonzero(sample[1:] != sample[:-1], axis=0) > 0.9 * len(sample)
    is_counter = is_distinct & (sample == np.round(sample)).all(axis=0)
    is_candidate = ~table.is_number | (is_counter & (is_counter.sum() <= _MAX_IDENTIFIERS))
    for j in np.flatnonzero(among & is_candidate).tolist():
        column = table.column(j)
        is_distinct = np.count_nonzero(column.counts(rows)) >= _DISTINCT_SHARE * len(rows)
        found[j] = is_distinct and (table.is_number[j] or mostly(column, _is_name))
    return found


def _is_name(cell: Label) -> bool:
    """Return whether a cell might be an identifier. A sentence, a time or a vector is content."""
    is_single = not isinstance(cell, float | list | tuple | dict | np.ndarray)
    return is_single and len(str(cell).split()) <= 2 and not is_date(cell, None)


def hash_rows(table: Table, rows: Indices, columns: Mask) -> Hashes:
    """Return a hash of some columns of each of some rows. Those of two tables can be compared."""
    if not columns.any():
        return np.zeros(len(rows), dtype=np.uint64)
    if table.is_sparse:
        return np.concatenate([_hash_sparse(block) for block in table.blocks(rows)])
    blocks = np.array_split(rows, min(len(rows), (len(rows) * table.shape[1] >> 20) + 1))
    numbers = np.flatnonzero(columns & table.is_number)
    hashes = np.concatenate(
        [_mix(numbers_of(table, x)[:, numbers], numbers).sum(1) for x in blocks]
    )
    for j in np.flatnonzero(columns & ~table.is_number).tolist():
        hashes += _mix(_hash_cells(table.column(j))[rows], np.array([j]))
    return hashes


def _hash_sparse(matrix: csr_array) -> Hashes:
    sums = np.append(np.uint64(0), _mix(matrix.data, matrix.indices).cumsum())
    return np.diff(sums[matrix.indptr])


def _hash_cells(column: Column) -> Array:
    # Any cell has a repr, also a list or a dict, which a wrapped classifier may take.
    keys = (x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in column.values.tolist())
    return column.per_row(list(map(hash, keys)))


def _mix(values: Array, columns: Indices) -> Hashes:
    """Hash each value together with its column, by Fibonacci hashing."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # makes -0.0 equal to 0.0
    bits += columns.astype(np.uint64) * _GOLDEN
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _GOLDEN
    bits ^= bits >> np.uint64(32)
    return bits
