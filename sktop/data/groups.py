"""Reading the ids of rows that belong together."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from sktop.data.arrays import to_numpy
from sktop.data.missing import is_missing
from sktop.typing import Array, Mask, Vector


def check_groups(groups: Vector, n_rows: int) -> NDArray[np.intp] | None:
    """Return each row's group as a code from 0, given hashable ids in any common container.

    Groups are numbered in the order of their first rows, so the ids' spelling has no effect.
    """
    if groups is None:
        return None
    # As objects, a list's NaN does not become the text "nan", nor its large integers floats.
    ids = np.asarray(groups, dtype=object) if isinstance(groups, list | tuple) else to_numpy(groups)
    if ids.ndim == 0:
        raise ValueError(
            f"groups must hold one id for each row, got {groups!r:.60}. Pass the column itself, "
            "as in groups=X['customer']."
        )
    if ids.shape not in ((n_rows,), (n_rows, 1)):
        remedy = "Join several columns into one id." if len(ids) == n_rows else "Split it as X is."
        raise ValueError(
            f"groups has shape {ids.shape}, but one id for each of {n_rows:,} rows is expected. "
            + remedy
        )
    ids = ids.reshape(-1)
    if ids.dtype.kind in "OT":
        codes, missing = _factorize_objects(ids)
    else:
        _, first, codes = np.unique(ids, return_index=True, return_inverse=True)
        codes, missing = np.argsort(np.argsort(first))[codes], ids != ids
    if np.ma.isMaskedArray(groups):
        missing |= np.ma.getmaskarray(groups).reshape(-1)
    if missing.any():
        raise ValueError(
            f"groups has missing values: {np.count_nonzero(missing):,}, the first in row "
            f"{missing.argmax()}. Give each such row an id of its own, or drop it."
        )
    return codes


def _factorize_objects(ids: Array) -> tuple[NDArray[np.intp], Mask]:
    """Return each row's code, and whether its id is missing."""
    code_of: dict[Hashable, int] = {}
    try:
        codes = np.array([code_of.setdefault(x, len(code_of)) for x in ids], dtype=np.intp)
    except TypeError as error:
        raise ValueError(f"groups must hold a string or a number for each row: {error}") from None
    return codes, np.array(list(map(is_missing, code_of)), dtype=bool)[codes]
