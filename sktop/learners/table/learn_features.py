"""Choosing the built-in network's features from the training rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sktop.data.rows import Indices, Rows
from sktop.learners.table.bins import bin_edges
from sktop.learners.table.features import FeatureLayer

_SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 10_000_000
# Wide tables get fewer bins a column, so that all ramps together stay near this number.
_RAMP_BUDGET = 1024
# Columns of sparse input that are filled this often are encoded like those of a dense table.
_DENSE_SHARE = 0.9
_MOST_DENSE_COLUMNS = 256
# A sparse column keeps the matrix's common scale, unless its own is further off than this.
_SCALE_SLACK = 4.0


def learn_features(
    rows: Rows,
    training: Indices,
    codes: NDArray[np.integer],
    categories: list[list[str] | None],
    rng: np.random.Generator,
    *,
    n_bins: int,
    supervised_bins: bool,
) -> FeatureLayer:
    """Return the features that suit the training rows. Constant columns get no feature."""
    if rows.is_sparse:
        columns, wide = _sparse_columns(rows, training)
    else:
        columns = np.arange(rows.shape[1])
        wide = {"wide_columns": np.empty(0), "wide_scales": np.empty(0), "wide_gain": np.ones(1)}
    n_sampled = min(len(training), _SAMPLE_ROWS, max(1000, _SAMPLE_VALUES // max(len(columns), 1)))
    sampled = np.sort(rng.choice(training, n_sampled, replace=False))
    sample = rows.take(sampled)[:, columns].toarray() if rows.is_sparse else rows.take(sampled)
    sample = np.asfortranarray(sample, dtype=np.float64)
    low, high = np.fmin.reduce(sample, axis=0), np.fmax.reduce(sample, axis=0)
    many_valued = ((sample > low) & (sample < high)).any(axis=0)
    n_bins = int(np.clip(_RAMP_BUDGET // max(many_valued.sum(), 1), 1, n_bins))

    ramps: list[tuple[float, float, float, float]] = []
    flags: list[tuple[float, float, float]] = []
    for j, column in enumerate(columns):
        values, missing = sample[:, j], np.isnan(sample[:, j])
        present = values[~missing]
        if 0 < len(present) < len(values):
            flags.append((column, np.nan, missing.mean()))
        if categories[column] is not None:
            found = zip(*np.unique(present, return_counts=True), strict=True)
            flags += [(column, code, n / len(values)) for code, n in found if n < len(values)]
        elif high[j] > low[j]:
            edges = np.array([low[j], high[j]])
            if many_valued[j]:
                edges = bin_edges(present, codes[sampled][~missing], n_bins, supervised_bins)
            for start, width in zip(edges, np.diff(edges), strict=False):
                ramps.append(
                    (column, start, width, np.clip(present - start, 0, width).mean() / width)
                )

    ramp_table, flag_table = np.reshape(ramps, (-1, 4)).T, np.reshape(flags, (-1, 3)).T
    return FeatureLayer(
        {
            "ramp_columns": ramp_table[0],
            "ramp_lows": ramp_table[1],
            "ramp_widths": ramp_table[2],
            "flag_columns": flag_table[0],
            "flag_codes": flag_table[1],
            "centres": np.concatenate([ramp_table[3], flag_table[2]]),
            **wide,
        }
    )


def _sparse_columns(rows: Rows, training: Indices) -> tuple[Indices, dict[str, NDArray[Any]]]:
    """Return the columns to treat as dense, and the arrays that describe the other used ones."""
    n_columns = rows.shape[1]
    counts, log_sums = np.zeros(n_columns), np.zeros(n_columns)
    for start in range(0, len(training), _SAMPLE_ROWS):
        block = rows.take(training[start : start + _SAMPLE_ROWS])
        block.sum_duplicates()
        sizes = np.abs(block.data.astype(np.float64))
        filled = sizes > 0
        counts += np.bincount(block.indices[filled], minlength=n_columns)
        log_sums += np.bincount(block.indices[filled], np.log(sizes[filled]), minlength=n_columns)
    dense = np.flatnonzero(counts >= _DENSE_SHARE * len(training))
    dense = np.sort(dense[np.argsort(-counts[dense], kind="stable")[:_MOST_DENSE_COLUMNS]])
    wide = np.setdiff1d(np.flatnonzero(counts), dense)
    own = np.exp(log_sums[wide] / counts[wide])
    common = np.exp(log_sums[wide].sum() / max(counts[wide].sum(), 1))
    filled_in_a_row = max(counts[wide].sum() / len(training), 1.0)
    return dense, {
        "wide_columns": wide,
        "wide_scales": np.clip(common, own / _SCALE_SLACK, own * _SCALE_SLACK),
        "wide_gain": np.array([filled_in_a_row**-0.5]),
    }
