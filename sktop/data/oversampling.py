"""The check for a class that a sampler has filled up, with copies or with interpolated rows.

Data repeats rows by nature too, so each sign is judged against the other classes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from sklearn.neighbors import NearestNeighbors

from sktop.data.dataset import Data
from sktop.data.hashing import dropped_columns, flat_table, hash_rows, numbers_of
from sktop.data.rows import sample_of
from sktop.data.table import Table
from sktop.typing import Floats, Indices, Mask

_MIN_ROWS, _MAX_ROWS = 20, 20_000
_MAX_VALUES = 2_000_000  # read from one class
_MAX_COLUMNS = 200
_PROBES, _NEIGHBOURS = 100, 25
_is_safe = ContextVar("oversampling_is_safe", default=False)


@contextmanager
def threshold_set_elsewhere() -> Iterator[None]:
    """Let estimators that are fitted in here take oversampled rows."""
    token = _is_safe.set(True)
    try:
        yield
    finally:
        _is_safe.reset(token)


def check_not_oversampled(data: Data, calibrates: Mask) -> None:
    """Raise if a class that `calibrates` marks was filled up with copies, or interpolated rows."""
    if _is_safe.get() or data.groups_given or (table := flat_table(data)) is None:
        return
    codes, counts = data.codes[data.active], data.counts(data.active)
    compared = sorted({int(codes[-1]), *np.argsort(-counts)[:3].tolist()})
    n_values = table.data.nnz // len(table) if table.is_sparse else table.shape[1]
    size = min(_MAX_ROWS, _MAX_VALUES // max(n_values, 1) + _MIN_ROWS)
    samples = {x: data.active[codes == x][sample_of(counts[x], size)] for x in compared}
    for code in compared:
        if not calibrates[code] or counts[code] < _MIN_ROWS:
            continue
        ratio = counts[code] / np.delete(counts, code).max()
        others = [rows for other, rows in samples.items() if other != code]
        if sign := _find_sign(table, samples[code], others, ratio, _appended(data, code)):
            raise ValueError(
                f"The rows of class {data.classes.tolist()[code]!r} look oversampled: {sign}. The "
                "calibration rows would then resemble training rows, and the target would be "
                "missed by far. Drop the oversampling, or put it inside: "
                "OperatingPointClassifier(make_pipeline(SMOTE(), model)). If the rows are real, "
                "pass groups: one id for rows that belong together, or another id for every row."
            )


def _appended(data: Data, code: int) -> Indices:
    """Return a class's last rows, if they follow mixed classes as the rows of a sampler do."""
    is_class = data.codes[data.active] == code
    run = int(np.argmin(is_class[::-1]))
    earlier_share = is_class[: len(is_class) - run].mean()
    is_appended = run >= _MIN_ROWS and earlier_share > 0 and earlier_share**run < 1e-12
    return data.active[len(is_class) - run * is_appended :]


def _find_sign(
    table: Table, rows: Indices, others: list[Indices], ratio: float, appended: Indices
) -> str | None:
    """Return what shows that a class's rows are oversampled, given its size over its rival's."""
    # Spam repeats too, so copies are a sign only where they balance the classes or are appended.
    for sign, measure, least_ratio in [
        ("most of them are exact copies", _share_copied, 0.8),
        ("many lie on a straight line with two others", _share_in_line, 0.25),
    ]:
        if ratio <= 1.5 and (len(appended) or ratio >= least_ratio):
            excess = measure(table, rows) - (0.1 if len(appended) else 0.3)
            if excess > 0 and excess > 2 * min(measure(table, other) for other in others):
                return sign
    # Interpolated whole numbers are rounded off their lines, but still set no column's record.
    if ratio == 1 and len(appended):
        is_appended = np.isin(rows, appended)
        records = _record_holders(_points(table, rows))
        if not is_appended[records].any() and (1 - is_appended.mean()) ** len(records) < 1e-3:
            return "the last rows make the classes exactly equal, and lie between earlier ones"
    return None


def _share_copied(table: Table, rows: Indices) -> float:
    """Return the share of the distinct rows that repeat. Natural repeats are of a few rows."""
    hashes = hash_rows(table, rows, ~dropped_columns(table))
    return float(np.mean(np.unique(hashes, return_counts=True)[1] > 1))


def _share_in_line(table: Table, rows: Indices) -> float:
    """Return the share of rows that are in line with two neighbours, in directions of their own.

    Real rows are in line too, on a grid or where two columns are equal, but in few directions.
    """
    points = _points(table, rows)
    points = points[:, (points != np.round(points)).any(axis=0)][:, :_MAX_COLUMNS]
    if points.shape[1] < 2 or len(points := np.unique(points, axis=0)) < _MIN_ROWS:
        return 0.0
    probes = points[sample_of(len(points), _PROBES)]
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(points)), algorithm="brute")
    near = search.fit(points).kneighbors(probes, return_distance=False)[:, 1:]
    steps = (points[near] - probes[:, None]) / np.maximum(points.std(axis=0), 1e-100)
    steps /= np.maximum(np.linalg.norm(steps, axis=2, keepdims=True), 1e-100)
    in_line = (np.abs(steps @ steps.transpose(0, 2, 1)) > 1 - 1e-9).sum(axis=2) > 1
    nearest = steps[np.arange(len(probes)), in_line.argmax(axis=1)][in_line.any(axis=1)]
    return len(np.unique(np.abs(nearest).round(2), axis=0)) / len(probes)


def _points(table: Table, rows: Indices) -> Floats:
    """Return some rows of the columns of finite numbers; of a sparse table, of the fullest."""
    if table.is_sparse:
        matrix = table.take(rows)
        columns, filled = np.unique(matrix.indices, return_counts=True)
        points = matrix[:, columns[np.argsort(-filled)[:_MAX_COLUMNS]]].toarray()
    else:
        points = numbers_of(table, rows)[:, ~dropped_columns(table)]
    return points[:, (np.abs(points) < np.float64(1e100)).all(axis=0)].astype(np.float64)


def _record_holders(points: Floats) -> Indices:
    """Return the rows that alone hold some column's least or greatest value."""
    is_record = np.hstack([points == points.min(axis=0), points == points.max(axis=0)])
    return np.flatnonzero(is_record[:, is_record.sum(axis=0) == 1].any(axis=1))
