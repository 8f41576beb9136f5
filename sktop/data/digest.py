"""One digest of a whole table, by which a model knows it again. It reveals no row."""

from itertools import islice

import narwhals as nw
import numpy as np

from sktop.data.fingerprint import saved_fingerprint
from sktop.data.rows import Rows, sample_of
from sktop.data.table import rows_or_none
from sktop.typing import Floats, Matrix

_SORTED_BY_COLUMNS = 10
_NOT_IN_NUMPY = (nw.Decimal, nw.Int128, nw.UInt128)
_SAMPLED_ROWS = 50


def table_digest(X: Matrix) -> str | None:
    """Return a digest of the rows, or None for a container that only a wrapped classifier reads.

    It is part of the saved format. Where numbers tell the rows apart, their order has no effect.
    """
    if (rows := rows_or_none(X)) is None:
        return None
    keys, first, counts = np.unique(_sort_keys(rows), return_index=True, return_counts=True)
    # Rows that share their key have no order but the given one.
    order = first[counts == 1] if (counts == 1).any() else np.arange(len(rows))
    return saved_fingerprint(keys, counts, rows.take(order[sample_of(len(order), _SAMPLED_ROWS)]))


@np.errstate(all="ignore")
def _sort_keys(rows: Rows) -> Floats:
    """Return a sum of each row's first numbers, with irrational weights so that few sums tie."""
    if rows.is_sparse:
        return rows.data @ np.sqrt(np.arange(rows.shape[1]) + np.pi)
    if rows.is_frame:
        series = nw.from_native(rows.data, eager_only=True).iter_columns()
        numeric = (x for x in series if x.dtype.is_numeric())
        columns = (x.to_numpy() for x in numeric if x.dtype not in _NOT_IN_NUMPY)
    else:
        places = np.ndindex(rows.shape[1:]) if rows.data.dtype.kind in "biuf" else ()
        columns = (rows.data[:, *place] for place in places)
    keys = np.zeros(len(rows))
    for j, column in enumerate(islice(columns, _SORTED_BY_COLUMNS)):
        keys += np.nan_to_num(column.astype(np.float64)) * np.sqrt(j + np.pi)
    return keys
