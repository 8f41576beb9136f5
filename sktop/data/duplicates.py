"""Telling that rows which should be new to a model are copies of others, or made from them.

Data repeats rows by nature too. So each sign counts only against the rest of the same data.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from sktop.data.checks import warn
from sktop.data.dataset import Data, Floats
from sktop.data.drift import sample_of
from sktop.data.frames import open_table
from sktop.data.rows import Indices, Rows, as_rows

_FEWEST_ROWS = 20
_MOST_VALUES = 2_000_000  # read from one class
_MOST_ROWS = 20_000
_MOST_COLUMNS = 200
_PROBES = 100
_NEIGHBOURS = 25
# A wrapped classifier, or a transform, may take what is no table and cannot be compared.
_NO_TABLE = (AttributeError, TypeError, ValueError)
_oversampling_is_safe = ContextVar("oversampling_is_safe", default=False)


@contextmanager
def threshold_set_elsewhere() -> Iterator[None]:
    """Let estimators that are fitted in here take oversampled rows without a warning."""
    token = _oversampling_is_safe.set(True)
    try:
        yield
    finally:
        _oversampling_is_safe.reset(token)


def warn_if_oversampled(data: Data) -> None:
    """Warn if a class seems to have been filled up with copies, or with interpolated rows."""
    if _oversampling_is_safe.get() or data.groups is not None:
        return
    found = None
    with suppress(*_NO_TABLE):
        found = _oversampled_class(data)
    if found is not None:
        code, sign = found
        warn(
            f"The rows of class {data.classes.tolist()[code]!r} look oversampled: {sign}. Rows "
            "that set the threshold then resemble training rows, so the target can be missed by "
            "far while operating_point_ says that it is met. Drop the oversampling, or put it "
            "inside: OperatingPointClassifier(make_pipeline(SMOTE(), model)). If such rows belong "
            "together by nature, pass groups."
        )


def _oversampled_class(data: Data) -> tuple[int, str] | None:
    codes, counts = data.codes[data.active], data.counts(data.active)
    last = int(codes[-1])
    # Samplers append what they make, after rows in which the classes are mixed.
    run = int(np.argmax(codes[::-1] != last))
    earlier_share = (counts[last] - run) / (len(codes) - run)
    is_appended = run >= _FEWEST_ROWS and earlier_share > 0 and earlier_share**run < 1e-12
    compared = sorted({last, *np.argsort(-counts)[:3].tolist()})
    suspects = [
        code
        for code in compared
        if counts[code] >= _FEWEST_ROWS
        and counts[code] <= 1.5 * (rival := np.delete(counts, code).max())
        and (counts[code] >= rival / 4 or (is_appended and code == last))
    ]
    if not suspects:
        return None
    rows = as_rows(data.X)
    size = min(_MOST_ROWS, _MOST_VALUES // max(_values_in_a_row(rows), 1) + _FEWEST_ROWS)
    own = {code: data.active[codes == code] for code in compared}
    samples = {code: Rows(rows.take(x[sample_of(len(x), size)])) for code, x in own.items()}
    signs = {
        "most of them are exact copies": _share_copied,
        "many lie on a straight line with two others": _share_in_line,
    }
    for sign, measure in signs.items():
        shares = {code: measure(sample) for code, sample in samples.items()}
        for code in suspects:
            usual = min(share for other, share in shares.items() if other != code)
            if shares[code] > (0.1 if is_appended and code == last else 0.3) + 2 * usual:
                return code, sign
    if is_appended and counts[last] == np.delete(counts, last).max() and run > counts[last] / 5:
        return last, f"the last {run:,} rows are all of it, and make the classes exactly equal"
    return None


def warn_if_repeated(data: Data, validation: Data) -> None:
    """Warn if far more validation rows occur in X than X repeats by itself."""
    if len(validation.active) < _FEWEST_ROWS:
        return
    try:
        hashes, given = _all_hashes(data), _all_hashes(validation)
    except _NO_TABLE:
        return
    repeated = np.isin(given, hashes).mean()
    # A new row repeats one of X about as often as a row of X repeats another.
    natural = 1 - np.count_nonzero(np.unique(hashes, return_counts=True)[1] == 1) / len(hashes)
    if repeated > natural + 0.05 + 4 * np.sqrt(min(natural, 0.25) / min(len(given), len(hashes))):
        warn(
            f"{repeated:.0%} of the rows of X_val are also in X. The model has trained on them, so "
            "they mislead early stopping, and a threshold that is set on them misses its target. "
            "Take them out of X, or pass no X_val."
        )


def _all_hashes(data: Data) -> NDArray[np.uint64]:
    return np.concatenate([_hashes(Rows(block)) for block in as_rows(data.X).blocks()])[data.active]


def _values_in_a_row(rows: Rows) -> int:
    return (rows.data.nnz if rows.is_sparse else int(np.prod(rows.shape))) // len(rows)


def _flat(rows: Rows) -> Rows:
    is_flat = rows.is_frame or rows.is_sparse
    return rows if is_flat else Rows(rows.data.reshape(len(rows), -1))


def _numbers(rows: Rows) -> Floats:
    """Return the columns of numbers of a dense table, with zeros in place of all others."""
    table, numbers = open_table(rows), np.zeros(rows.shape)
    table.copy_numbers(np.flatnonzero(table.are_numbers()).tolist(), numbers)
    return numbers


def _hashes(rows: Rows) -> NDArray[np.uint64]:
    """Return a number for each row, which only equal rows share."""
    rows = _flat(rows)
    if rows.is_sparse:
        sums = np.append(np.uint64(0), _mix(rows.data.data, rows.data.indices).cumsum())
        return np.diff(sums[rows.data.indptr])
    table, numbers = open_table(rows), _numbers(rows)
    if not rows.is_frame and not all(table.are_numbers()):
        return np.array([hash(repr(row)) for row in rows.data.tolist()]).view(np.uint64)
    for j in np.flatnonzero(np.logical_not(table.are_numbers())).tolist():
        column = table.column(j)
        numbers[:, j] = column.spread([hash(str(value)) for value in column.values])
    return _mix(numbers, np.arange(rows.shape[1])).sum(axis=1)


def _mix(values: NDArray[Any], columns: Indices) -> NDArray[np.uint64]:
    bits = values.astype(np.float64).view(np.uint64) + columns.astype(np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


def _share_copied(rows: Rows) -> float:
    """Return the share of the distinct rows that repeat. Natural repeats are of a few rows."""
    return float(np.mean(np.unique(_hashes(rows), return_counts=True)[1] > 1))


def _share_in_line(rows: Rows) -> float:
    """Return the share of rows that have two near neighbours in one direction, or in opposite."""
    rows = _flat(rows)
    if rows.is_sparse:
        columns, filled = np.unique(rows.data.indices, return_counts=True)
        points = rows.data[:, columns[np.argsort(-filled)[:_MOST_COLUMNS]]].toarray()
    else:
        points = _numbers(rows)
    # Samplers round what they make of whole numbers, which takes it off the line.
    usable = np.isfinite(points).all(axis=0) & (points != np.round(points)).any(axis=0)
    points = points[:, np.flatnonzero(usable)[:_MOST_COLUMNS]].astype(np.float64)
    points = (
        points[np.unique(_hashes(Rows(points)), return_index=True)[1]] if points.size else points
    )
    if points.shape[1] < 2 or len(points) < _FEWEST_ROWS or np.abs(points).max() > 1e100:
        return 0.0
    probes = points[sample_of(len(points), _PROBES)]
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(points)), algorithm="brute")
    near = search.fit(points).kneighbors(probes, return_distance=False)[:, 1:]
    steps = (points[near] - probes[:, None]) / np.maximum(points.std(axis=0), 1e-100)
    lengths = np.maximum(np.linalg.norm(steps, axis=2), 1e-100)
    steps /= lengths[..., None]
    in_line = np.abs(steps @ steps.transpose(0, 2, 1)) > 1 - 1e-9
    # Rounded values are in line by nature, but along one column, or at whole multiples of a step.
    in_line &= np.abs(steps).max(axis=2, keepdims=True) < 1 - 1e-9
    ratios = 840 * lengths[:, :, None] / lengths[:, None, :]
    in_line &= (ratios < 840) & (np.abs(ratios - np.round(ratios)) > 0.01)
    return float(np.mean(in_line.any(axis=(1, 2))))
