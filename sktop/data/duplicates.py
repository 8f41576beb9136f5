"""Rows that leak into calibration: duplicates, oversampled classes, and X_val rows that are in X.

Data repeats rows by nature too, so each sign is judged against the rest of the same data.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from sktop.data.dataset import Data
from sktop.data.frames import open_table
from sktop.data.rows import Rows, sample_of
from sktop.data.table import rows_or_none
from sktop.typing import Array, Floats, Indices, Mask

# A larger set of equal rows is taken to be a common value of discrete data. As a group it would
# keep that value out of training, which costs most of the recall.
_MAX_DUPLICATES = 10
# Many tables repeat a few rows by nature. Such a share of duplicates can raise an error rate by
# at most about that share of itself, even for a model that memorises them.
_NEGLIGIBLE_SHARE = 0.1
_MIN_ROWS = 20
_MAX_VALUES = 2_000_000  # read from one class
_MAX_ROWS = 20_000
_MAX_COLUMNS = 200
_PROBES = 100
_NEIGHBOURS = 25
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_oversampling_is_safe = ContextVar("oversampling_is_safe", default=False)


@contextmanager
def threshold_set_elsewhere() -> Iterator[None]:
    """Let estimators that are fitted in here take oversampled rows."""
    token = _oversampling_is_safe.set(True)
    try:
        yield
    finally:
        _oversampling_is_safe.reset(token)


def group_duplicates(data: Data, positive: int | None) -> Data:
    """Make each small set of equal rows a group, so that it stays on one side of every split."""
    if data.groups_given or (rows := rows_or_none(data.X)) is None:
        return data
    # Most tables are told apart by their numbers, which are much cheaper to read than text.
    hashes = _all_hashes(rows, with_text=False)
    if not _has_repeats(hashes):
        return data
    if _has_text(rows) and not _has_repeats(hashes := _all_hashes(rows, with_text=True)):
        return data
    _, first, sets, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # One column whose values each have a few rows holds categories, unless all were copied alike.
    if _values_in_a_row(rows) == 1 and np.median(sizes) >= 3 and np.gcd.reduce(sizes) == 1:
        return data
    is_duplicate = _are_copies(sizes, sets[data.codes != data.codes[first][sets]])[sets]
    shares = (
        is_duplicate[data.active],
        is_duplicate[data.active[data.codes[data.active] == positive]],
    )
    if all(np.count_nonzero(x) <= _NEGLIGIBLE_SHARE * len(x) for x in shares):
        return data
    # Groups are numbered by their first rows, since hashes of text differ between processes.
    leaders = np.where(is_duplicate, first[sets], np.arange(len(sets)))
    return replace(data, groups=np.unique(leaders, return_inverse=True)[1])


def _are_copies(sizes: Indices, mixed: Indices) -> Mask:
    """Return which sets of equal rows are copies, given their sizes and those that mix labels.

    Discrete data repeats rows by chance. Those are independent, and a threshold from them holds.
    """
    is_mixed = np.bincount(mixed, minlength=len(sizes)) > 0
    # Where chance never gives equal rows different labels, even large sets are copies.
    is_pure = len(sizes) >= 100 and not is_mixed.any()
    is_small = (sizes > 1) & (sizes <= _MAX_DUPLICATES * (np.median(sizes) if is_pure else 1))
    # Chance mixes labels in some of the small sets, and leaves more single rows than pairs.
    is_chance = np.sum(is_mixed & is_small) > 0.02 * np.sum(is_small)
    return is_small & ~(is_chance and np.sum(sizes == 1) > np.sum(sizes == 2))


def check_not_oversampled(data: Data, calibrates: Mask) -> None:
    """Raise if a class that `calibrates` marks was filled up with copies, or interpolated rows."""
    if _oversampling_is_safe.get() or data.groups_given or (rows := rows_or_none(data.X)) is None:
        return
    if (found := _oversampled_class(data, rows, calibrates)) is not None:
        code, sign = found
        raise ValueError(
            f"The rows of class {data.classes.tolist()[code]!r} look oversampled: {sign}. The "
            "calibration rows would then resemble training rows, and the target would be missed "
            "by far. Drop the oversampling, or put it inside: "
            "OperatingPointClassifier(make_pipeline(SMOTE(), model)). If the rows are real, pass "
            "groups: one id for rows that belong together, or a different id for every row."
        )


def _oversampled_class(data: Data, rows: Rows, calibrates: Mask) -> tuple[int, str] | None:
    """Return an oversampled class, with the sign of that."""
    codes, counts = data.codes[data.active], data.counts(data.active)
    last = int(codes[-1])
    # Samplers append what they make, after rows in which the classes are mixed.
    run = int(np.argmax(codes[::-1] != last))
    earlier_share = (counts[last] - run) / (len(codes) - run)
    is_appended = run >= _MIN_ROWS and earlier_share > 0 and earlier_share**run < 1e-12
    compared = sorted({last, *np.argsort(-counts)[:3].tolist()})
    suspects = [
        code
        for code in compared
        if calibrates[code]
        and counts[code] >= _MIN_ROWS
        and counts[code] <= 1.5 * (rival := np.delete(counts, code).max())
        and (counts[code] >= rival / 4 or (is_appended and code == last))
    ]
    if not suspects:
        return None
    size = min(_MAX_ROWS, _MAX_VALUES // max(_values_in_a_row(rows), 1) + _MIN_ROWS)
    by_class = {code: data.active[codes == code] for code in compared}
    samples = {code: x[sample_of(len(x), size)] for code, x in by_class.items()}
    signs = {
        "most of them are exact copies": _share_copied,
        "many lie on a straight line with two others": _share_in_line,
    }
    for sign, measure in signs.items():
        shares = {code: measure(Rows(rows.take(sample))) for code, sample in samples.items()}
        for code in suspects:
            usual = min(share for other, share in shares.items() if other != code)
            if shares[code] > (0.1 if is_appended and code == last else 0.3) + 2 * usual:
                return code, sign
    is_balanced = counts[last] == np.delete(counts, last).max()
    if last in suspects and is_appended and is_balanced and run > counts[last] / 5:
        return last, f"the last {run:,} rows are all of it, and make the classes exactly equal"
    return None


def check_disjoint(data: Data, validation: Data) -> None:
    """Raise if far more validation rows occur in X than X repeats by itself."""
    rows, validation_rows = rows_or_none(data.X), rows_or_none(validation.X)
    if rows is None or validation_rows is None or len(validation.active) < _MIN_ROWS:
        return
    hashes = _all_hashes(rows, with_text=True)[data.active]
    given = _all_hashes(validation_rows, with_text=True)[validation.active]
    repeated = np.isin(given, hashes).mean()
    # A new row repeats one of X about as often as a row of X repeats another.
    natural = 1 - np.count_nonzero(np.unique(hashes, return_counts=True)[1] == 1) / len(hashes)
    if repeated > natural + 0.05 + 4 * np.sqrt(min(natural, 0.25) / min(len(given), len(hashes))):
        raise ValueError(
            f"{repeated:.0%} of the rows of X_val are also in X. The model would train on them, so "
            "they would mislead early stopping, and a threshold set on them would miss its target. "
            "Take them out of X, or pass no X_val."
        )


def _has_repeats(hashes: NDArray[np.uint64]) -> bool:
    ordered = np.sort(hashes)
    return bool(np.any(ordered[1:] == ordered[:-1]))


def _has_text(rows: Rows) -> bool:
    if rows.is_frame:
        return not all(open_table(rows).are_numbers())
    return rows.data.dtype.kind not in "biuf"


def _all_hashes(rows: Rows, *, with_text: bool) -> NDArray[np.uint64]:
    return np.concatenate([_hashes(Rows(block), with_text=with_text) for block in rows.blocks()])


def _values_in_a_row(rows: Rows) -> int:
    return (rows.data.nnz if rows.is_sparse else int(np.prod(rows.shape))) // len(rows)


def _flat(rows: Rows) -> Rows:
    is_flat = rows.is_frame or rows.is_sparse
    return rows if is_flat else Rows(rows.data.reshape(len(rows), -1))


def _numbers(rows: Rows) -> Floats:
    """Return the columns of numbers of a dense table, with zeros in place of all others."""
    table, numbers = open_table(rows), np.zeros(rows.shape)
    table.copy_numbers(table.is_number, numbers)
    return numbers


def _hashes(rows: Rows, *, with_text: bool) -> NDArray[np.uint64]:
    """Return a hash of each row's numbers, or of all of its values."""
    rows = _flat(rows)
    if rows.is_sparse:
        sums = np.append(np.uint64(0), _mix(rows.data.data, rows.data.indices).cumsum())
        return np.diff(sums[rows.data.indptr])
    is_array_of_numbers = not rows.is_frame and not _has_text(rows)
    numbers = rows.data if is_array_of_numbers else _numbers(rows)
    hashes = _mix(numbers, np.arange(rows.shape[1])).sum(axis=1)
    if not (with_text and _has_text(rows)):
        return hashes
    if rows.is_frame:
        others = np.flatnonzero(np.logical_not(open_table(rows).are_numbers())).tolist()
        frame = nw.from_native(rows.data, eager_only=True)
        values = zip(*(frame[:, j].to_list() for j in others), strict=True)
    else:
        values = rows.data.tolist()
    # Any cell has a repr, also a list or a dict, which a wrapped classifier may take.
    return hashes + np.array([hash(repr(row)) for row in values]).view(np.uint64)


def _mix(values: Array, columns: Indices) -> NDArray[np.uint64]:
    """Hash each value together with its column, by Fibonacci hashing."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # makes -0.0 equal to 0.0
    bits += columns.astype(np.uint64) * _GOLDEN
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _GOLDEN
    bits ^= bits >> np.uint64(32)
    return bits


def _share_copied(rows: Rows) -> float:
    """Return the share of the distinct rows that repeat. Natural repeats are of a few rows."""
    return float(np.mean(np.unique(_all_hashes(rows, with_text=True), return_counts=True)[1] > 1))


def _share_in_line(rows: Rows) -> float:
    """Return the share of rows that have two near neighbours in one direction, or in opposite."""
    rows = _flat(rows)
    if rows.is_sparse:
        columns, filled = np.unique(rows.data.indices, return_counts=True)
        points = rows.data[:, columns[np.argsort(-filled)[:_MAX_COLUMNS]]].toarray()
    else:
        points = _numbers(rows)
    # Samplers round what they make of whole numbers, which takes it off the line.
    usable = np.isfinite(points).all(axis=0) & (points != np.round(points)).any(axis=0)
    points = points[:, np.flatnonzero(usable)[:_MAX_COLUMNS]].astype(np.float64)
    points = (
        points[np.unique(_hashes(Rows(points), with_text=False), return_index=True)[1]]
        if points.size
        else points
    )
    if points.shape[1] < 2 or len(points) < _MIN_ROWS or np.abs(points).max() > 1e100:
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
