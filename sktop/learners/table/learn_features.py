"""Choosing the built-in network's features from the training rows."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sktop.data.columns import TableEncoder
from sktop.data.dataset import Floats
from sktop.data.rows import Indices, Rows
from sktop.learners.table.bins import Values
from sktop.learners.table.features import FeatureLayer
from sktop.learners.table.rates import CrossFitted, choose_lookups, count_rates, exact_value_matters
from sktop.learners.table.sample import Sample, Table
from sktop.training.task import Task

_SAMPLE_ROWS = 50_000
_COUNTED_ROWS = 500_000
# Wide tables get fewer bins a column, so that all together stay near this number. Past so many
# numbers, as in embeddings, each has one bin and one step, and keeps some of its own scale.
_RAMP_BUDGET = 512
MANY_NUMBERS = 128
# A column with more values than this is large; a category keeps flags for its commonest.
_FEW_VALUES = 16
_MOST_FLAGS = 32
# The hour, the weekday and the day of the year: seconds in a unit, and units in the cycle.
_CYCLES = ((3600, 24), (86_400, 7), (86_400, 365.2425))
# Columns of sparse input that are filled this often are encoded like those of a dense table.
_DENSE_SHARE = 0.9
_MOST_DENSE_COLUMNS = 256
# A sparse column keeps the matrix's common scale, unless its own is further off than this.
_SCALE_SLACK = 4.0


def learn_features(
    rows: Rows,
    encoder: TableEncoder,
    task: Task,
    n_members: int,
    *,
    n_bins: int,
    supervised_bins: bool,
    rates: bool,
) -> dict[str, Any]:
    """Return the arrays of the features that suit the training rows, short of the rates' tables.

    Constant columns get no feature.
    """
    table, training = Table(rows, _cycles(rows, encoder.dates, task)), task.split.training
    n_cycles = len(table.cycles["cycle_columns"])
    columns, wide = (
        _sparse_columns(rows, training)
        if rows.is_sparse
        else (np.arange(n_cycles + rows.shape[1]), {})
    )
    sample = Sample.draw(table, columns, task, n_members, _SAMPLE_ROWS)
    lows, highs, gaps = _extremes(table, training, columns)
    is_category = [_is_category(encoder, column - n_cycles) for column in columns.tolist()]
    many_valued: Any = ((sample.values > lows) & (sample.values < highs)).any(axis=0)
    n_numbers = int(np.count_nonzero(many_valued & np.logical_not(is_category)))
    may_cut = supervised_bins and n_bins >= 4
    n_bins = 1 if n_numbers > MANY_NUMBERS else min(_RAMP_BUDGET // max(n_numbers, 1), n_bins)
    n_cuts = max(n_bins // 2 - 1, 1) if may_cut else 0

    found: dict[str, list[Any]] = defaultdict(list)
    for j, column in enumerate(columns.tolist()):
        is_present = ~np.isnan(sample.values[:, j])
        present = sample.values[is_present, j]
        if gaps[j] and highs[j] >= lows[j]:
            found["flags"].append((column, np.nan, 1 - is_present.mean()))
        if is_category[j]:
            codes, counts = np.unique(present, return_counts=True)
            found["categories"].append((len(codes), column))
            for i in np.sort(np.argsort(-counts, kind="stable")[: _MOST_FLAGS if rates else 255]):
                if counts[i] < len(is_present):
                    found["flags"].append((column, codes[i], counts[i] / len(is_present)))
            continue
        if not highs[j] > lows[j]:
            continue
        values = ends = Values.of(np.array([lows[j], highs[j]]))
        if many_valued[j]:
            values = Values.of(present)
        if len(values.distinct) <= 2:
            edges = (values if len(values.distinct) == 2 else ends).distinct
            found["switches"] += _ramps(column, edges, present)
            continue
        is_cut = n_cuts > 0 and len(values.distinct) > n_bins + 1
        found["ramps"] += _ramps(column, values.edges(max(n_bins // (1 + is_cut), 1)), present)
        found["smooth"].append((column, *values.centre_and_scale()))
        labels, members = task.data.codes[sample.rows[is_present]], sample.members[:, is_present]
        if is_cut:
            found["steps"] += _steps(column, values, values.best_cuts(labels, members, n_cuts))
        repeats = _FEW_VALUES < len(values.distinct) <= len(present) / 3
        # The dates to come are new ones, so nothing is to be had from their exact values.
        if rates and repeats and column - n_cycles not in encoder.dates:
            tests = (exact_value_matters(values.position[own], labels[own]) for own in members)
            found["exact"] += [column] if any(tests) else []

    smooth = np.reshape(found["smooth"], (-1, 3)).T
    if n_numbers > MANY_NUMBERS and smooth.size:
        smooth[2] *= (2 * np.sqrt(np.median(smooth[2]) / smooth[2])).clip(1, _SCALE_SLACK)
    by_size = sorted(found["categories"], key=lambda pair: -pair[0])
    large = [column for size, column in by_size if rates and size > _FEW_VALUES]
    ramps, flags = found["ramps"] + found["switches"], found["flags"]
    steps = np.reshape([step[1] for step in found["steps"]], (-1, 3, n_members, 1))
    return {
        **table.cycles,
        "step_columns": [step[0] for step in found["steps"]],
        **_named("step", "lows widths centres", steps.transpose(1, 2, 3, 0) if len(steps) else ()),
        **_named("ramp", "columns lows widths", np.transpose(ramps)),
        **_named("flag", "columns codes", np.transpose(flags)),
        "centres": [feature[-1] for feature in ramps + flags],
        "rate_columns": choose_lookups(large, found["exact"], task),
        **_named("smooth", "columns centres scales", smooth),
        **wide,
    }


def with_rates(
    arrays: dict[str, Any], rows: Rows, encoder: TableEncoder, task: Task, n_members: int
) -> tuple[FeatureLayer, CrossFitted | None]:
    """Return the layer with its rates counted on this fit's rows, and those that training reads."""
    lookups = arrays["rate_columns"]
    if not len(lookups):
        return FeatureLayer(arrays), None
    table = Table(rows, {name: x for name, x in arrays.items() if name.startswith("cycle")})
    sample = Sample.draw(table, np.unique(lookups), task, n_members, _COUNTED_ROWS)
    own = lookups[:, 0] - len(arrays["cycle_columns"])
    is_number = np.array([not _is_category(encoder, column) for column in own])
    counted, cross_fitted = count_rates(lookups, is_number, sample, task)
    return FeatureLayer({**arrays, **counted}), cross_fitted


def _is_category(encoder: TableEncoder, column: int) -> bool:
    return column >= 0 and encoder.categories[column] is not None


def _named(kind: str, names: str, arrays: Any) -> dict[str, Any]:
    return {f"{kind}_{name}": x for name, x in zip(names.split(), arrays, strict=False)}


def _ramps(column: int, edges: Floats, present: Floats) -> list[tuple[float, ...]]:
    """Return the column, the start, the width and the mean of each bin's ramp."""
    return [
        (column, low, width, np.clip(present - low, 0, width).sum() / max(len(present), 1) / width)
        for low, width in zip(edges, np.diff(edges), strict=False)
    ]


def _steps(column: int, values: Values, cuts: list[NDArray[np.intp]]) -> list[tuple[int, Floats]]:
    """Return each step's column, with its start, width and mean (3, members)."""
    above = 1 - np.cumsum(np.bincount(values.position)) / len(values.position)
    steps = np.zeros((max(map(len, cuts)), 3, len(cuts)))
    steps[:, :2] = [[np.inf], [1.0]]  # one that never rises, for a member with fewer cuts
    for member, own in enumerate(cuts):
        lows = values.distinct[own - 1]
        steps[: len(own), :, member] = np.c_[lows, values.distinct[own] - lows, above[own - 1]]
    return [(column, step) for step in steps]


def _extremes(table: Table, training: Indices, columns: Indices) -> tuple[Floats, Floats, Any]:
    """Return each column's ends, and whether it has gaps. A sample would miss rare values."""
    lows, highs = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    gaps = np.zeros(len(columns), dtype=bool)
    for block in table.blocks(training, columns):
        lows, highs = np.fmin(lows, np.fmin.reduce(block)), np.fmax(highs, np.fmax.reduce(block))
        gaps |= np.isnan(block).any(axis=0)
    return lows, highs, gaps


def _cycles(rows: Rows, dates: list[int], task: Task) -> dict[str, NDArray[Any]]:
    """Return the arrays of the dates' cycles. One that the rows span only once is a mere trend."""
    cycles = []
    for column in dates:
        seconds = rows.data[task.split.training, column]
        span = np.fmax.reduce(seconds) - np.fmin.reduce(seconds)
        cycles += [(column, unit, length) for unit, length in _CYCLES if span > unit * length]
    columns, units, lengths = np.reshape(cycles, (-1, 3)).T
    return {
        "cycle_columns": columns.astype(np.int64),
        "cycle_units": units,
        "cycle_lengths": lengths,
    }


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
