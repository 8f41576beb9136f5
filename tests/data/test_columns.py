from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sktop.data.columns import MAX_CATEGORIES, TableEncoder
from sktop.data.rows import as_rows

NAN = np.nan


def learn(X):
    rows = as_rows(X)
    return TableEncoder._learn(rows, np.arange(len(rows)), numbers_only=False)


TEXT = ["b", "a", None, "b", "a", "rare"]
NUMBERS = [1, 0, None, 1, 0, 1]
FLAGS = [True, False, None, True, False, True]


@pytest.mark.parametrize(
    "column",
    [
        *(
            pd.Series(TEXT, dtype=kind)
            for kind in (object, "string", "category", "string[pyarrow]")
        ),
        pd.Series(TEXT, dtype=pd.ArrowDtype(pa.string())),
        *(pl.Series(TEXT, dtype=kind) for kind in (pl.String, pl.Categorical)),
        pa.array(TEXT),
    ],
)
def test_text_becomes_codes(column):
    X = frame_of(column)
    np.testing.assert_array_equal(learn(X).transform(X)[:, 0], [1, 0, NAN, 1, 0, -1])


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series(NUMBERS, dtype=kind) for kind in (object, "Int8", "Float32", "int64[pyarrow]")),
        *(pd.Series(FLAGS, dtype=kind) for kind in (object, "boolean", "bool[pyarrow]")),
        pd.Series([None if x is None else Decimal(x) for x in NUMBERS]),
        pl.Series(NUMBERS),
        pl.Series(FLAGS),
        pl.Series(NUMBERS).cast(pl.Decimal(5, 2)),
        pa.array(NUMBERS),
    ],
)
def test_numbers_pass_through(column):
    X = frame_of(column)
    np.testing.assert_array_equal(learn(X).transform(X)[:, 0], [1, 0, NAN, 1, 0, 1])


def frame_of(column):
    maker = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    return maker({"x": column})


def test_a_sparse_pandas_column_is_numbers():
    X = pd.DataFrame({"x": pd.arrays.SparseArray([0.0, 2.0, 0.0])})
    assert learn(X).transform(X)[:, 0].tolist() == [0, 2, 0]


def test_a_list_of_mixed_rows_keeps_its_numbers():
    X = [[1.5, "a"], [2.5, "a"], [None, "b"], [4, "b"]]
    np.testing.assert_array_equal(learn(X).transform(X), [[1.5, 0], [2.5, 0], [NAN, 1], [4, 1]])


def test_categories_go_by_value_not_by_position_or_dtype():
    encoder = learn(pd.DataFrame({"x": pd.Categorical(["u", "v", "u", "v"])}))
    later = pd.DataFrame({"x": pd.Categorical(["v", "new", "u"], categories=["v", "new", "u"])})
    assert encoder.transform(later)[:, 0].tolist() == [1, -1, 0]
    assert np.isnan(encoder.transform(pd.DataFrame({"x": [NAN]}))).all()


@pytest.mark.filterwarnings("error")
def test_numeric_categories_survive_becoming_floats():
    encoder = learn(pd.DataFrame({"x": pd.Categorical([10, 20, 10, 20])}))
    later = pd.DataFrame({"x": [20.0, NAN, 10.0]})
    np.testing.assert_array_equal(encoder.transform(later)[:, 0], [1, NAN, 0])


def test_a_column_that_changes_its_kind_is_named():
    encoder = learn(pd.DataFrame({"n": [1.0, 2.0, 3.0, 4.0], "t": list("aabb")}))
    with pytest.raises(ValueError, match=r"'n' held numbers.*n/a"):
        encoder.transform(pd.DataFrame({"n": ["n/a"], "t": ["a"]}))
    with pytest.warns(UserWarning, match="'t' held categories"):
        encoder.transform(pd.DataFrame({"n": [1.0], "t": [0]}))


@pytest.mark.parametrize("spell", ["{},5", "{}%", "${}.00", " {} ", "1,{:03}.5"])
def test_numbers_written_as_text_warn(spell):
    with pytest.warns(UserWarning, match="'price' holds numbers written as text"):
        learn(pd.DataFrame({"price": [spell.format(i % 9) for i in range(50)]}))


@pytest.mark.filterwarnings("error")
def test_ranges_and_plain_words_do_not_warn():
    encoder = learn(pd.DataFrame({"x": ["1", "2-10", "11-100", "over 100"] * 5}))
    assert len(encoder.categories[0]) == 4


def test_an_identifier_warns_and_many_categories_are_capped():
    ids = [f"user-{i}" for i in range(20_000)]
    X = pd.DataFrame({"id": ids, "town": ids[:1000] * 20})
    with pytest.warns(UserWarning, match="'id' has 20,000 different values"):
        encoder = learn(X)
    assert [len(found) for found in encoder.categories] == [0, MAX_CATEGORIES]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.date_range("2024-01-01", periods=3)),
        pd.Series(pd.date_range("2024-01-01", periods=3, tz="UTC")),
        pd.Series(pd.period_range("2024-01", periods=3, freq="M")),
        pd.Series(pd.to_timedelta([1, 2, 3], unit="D")),
        pd.Series([date(2024, 1, 1), None]),
        pl.Series([date(2024, 1, 1)]),
    ],
)
def test_dates_are_refused_by_name(column):
    with pytest.raises(ValueError, match="'x' holds dates"):
        learn(frame_of(column))


def test_nested_values_are_refused_by_name():
    with pytest.raises(TypeError, match="'x' holds a list"):
        learn(pd.DataFrame({"x": [[1], [2]]}))
