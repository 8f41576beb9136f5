import pickle
import warnings
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sktop.data.columns import TableEncoder
from sktop.data.rows import as_rows

pytestmark = pytest.mark.filterwarnings("error")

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
        *(pa.array(TEXT, kind) for kind in (pa.string(), pa.string_view(), pa.binary_view())),
        pa.array(TEXT).dictionary_encode(),
        pd.Series(
            pa.array(TEXT).dictionary_encode(),
            dtype=pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string())),
        ),
        pd.Series([x or " " for x in TEXT]),
    ],
)
def test_text_becomes_codes(column):
    X = frame_of(column)
    assert_array_equal(learn(X).transform(X)[:, 0], [1, 0, NAN, 1, 0, -1])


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
    assert_array_equal(learn(X).transform(X)[:, 0], [1, 0, NAN, 1, 0, 1])


def frame_of(column):
    maker = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    return maker({"x": column})


def test_a_sparse_pandas_column_is_numbers():
    X = pd.DataFrame({"x": pd.arrays.SparseArray([0.0, 2.0, 0.0])})
    assert learn(X).transform(X)[:, 0].tolist() == [0, 2, 0]


def test_a_list_of_mixed_rows_keeps_its_numbers():
    X = [[1.5, "a"], [2.5, "a"], [None, "b"], [4, "b"]]
    assert_array_equal(learn(X).transform(X), [[1.5, 0], [2.5, 0], [NAN, 1], [4, 1]])


def test_categories_go_by_value_not_by_position_or_dtype():
    encoder = learn(pd.DataFrame({"x": pd.Categorical(["u", "v", "u", "v"])}))
    later = pd.DataFrame({"x": pd.Categorical(["v", "new", "u"], categories=["v", "new", "u"])})
    assert encoder.transform(later)[:, 0].tolist() == [1, -1, 0]
    assert np.isnan(encoder.transform(pd.DataFrame({"x": [NAN]}))).all()


def test_numeric_categories_survive_becoming_floats():
    encoder = learn(pd.DataFrame({"x": pd.Categorical([10, 20, 10, 20])}))
    later = pd.DataFrame({"x": [20.0, NAN, 10.0]})
    assert_array_equal(encoder.transform(later)[:, 0], [1, NAN, 0])


def test_booleans_may_come_back_as_text():
    encoder = learn(pd.DataFrame({"x": [True, False]}))
    assert_array_equal(encoder.transform(pd.DataFrame({"x": [" True", "FALSE"]})), [[1], [0]])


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


def test_ranges_and_plain_words_do_not_warn():
    encoder = learn(pd.DataFrame({"x": ["1", "2-10", "11-100", "over 100"] * 5}))
    assert len(encoder.categories[0]) == 4
    diagnoses = ["V57", "E849", *map(str, range(400, 410))]
    assert learn(pd.DataFrame({"x": diagnoses * 2})).categories == [sorted(diagnoses)]


@pytest.mark.parametrize(
    ("spell", "message"),
    [
        ("user-{}", "has 100 different values"),
        ("{}.5 kg", "numbers with a unit.*pd.to_numeric"),
        ("the parcel came {} days late", "free text.*TfidfVectorizer in a ColumnTransformer"),
        ("31/01/20{:02}", "looks like dates.*pd.to_datetime"),
        ("31.01.20{:02} 12:30", "looks like dates"),
        ("Jan 31, 20{:02}", "looks like dates"),
        ("31-Jan-{:02}", "looks like dates"),
        ("20{:02}-02-29", "'2001-02-29' is not an ISO date"),
    ],
)
def test_text_that_is_no_category_gets_its_remedy(spell, message):
    with pytest.warns(UserWarning, match=message):
        learn(pd.DataFrame({"x": [spell.format(i) for i in range(100)]}))


def test_every_repeated_value_is_kept_up_to_the_cap(monkeypatch):
    towns = [f"town-{i:04}" for i in range(3000)]
    X = pd.DataFrame({"x": ["once", *towns, *towns, *towns[-10:]]})
    assert learn(X).categories == [towns]
    monkeypatch.setattr("sktop.data.categories.MAX_CATEGORIES", 10)
    assert learn(X).categories == [towns[-10:]]


@pytest.mark.parametrize(
    ("known", "later", "codes"),
    [
        ([0.1, 0.7, 123456789.0], np.float32([0.7, 0.1, 123456789]), [1, 0, 2]),
        (np.float32([0.1, 0.7]), [0.7, 0.1, 0.3], [1, 0, -1]),
        ([123456789, 2**60], [123456790, 2**60 + 1, 2**60], [-1, -1, 0]),
        ([b"a", "é".encode()], ["é", "a"], [1, 0]),
        ([1, 2], ["2.0", "01", " 1"], [1, 0, 0]),
        ([False, True], [True, False], [1, 0]),
        ([False, True], ["TRUE", 0], [1, 0]),
        (["Café", "New York"], ["new  york ", "Cafe\u0301", "CAFE", "Caf"], [1, 0, 0, -1]),
        (["A-1", "St. John's"], ["St. John’s", "A–1"], [1, 0]),
        (["Ltd.", "Online"], ["Online.", "ltd", "On.line"], [1, 0, -1]),
        (["US", "us"], [" us", "US ", "Us"], [1, 0, -1]),
        (["ano", "año"], ["AÑO", "ANO"], [1, 0]),
        (pd.cut([5, 15], [0, 10, 20]), pd.cut([15, NAN, 5], [0, 10, 20]), [1, NAN, 0]),
        (pd.cut([5, 15], [0, 10, 20]), ["(10.0, 20.0]", "(10, 20)"], [1, -1]),
    ],
)
def test_other_spellings_match_where_one_category_fits(known, later, codes):
    encoder = learn(pd.DataFrame({"x": pd.Categorical(known).repeat(2)}))
    assert_array_equal(encoder.transform(pd.DataFrame({"x": later}))[:, 0], codes)


def test_an_encoder_of_format_1_keeps_to_its_spellings():
    encoder = TableEncoder.__new__(TableEncoder)
    encoder.__setstate__({"names": ["x"], "categories": [["", "a", "b'a'"]], "allow_nan": True})
    later = pd.DataFrame({"x": ["a", "A", "", b"a", None]})
    for same in (encoder, pickle.loads(pickle.dumps(encoder))):
        assert_array_equal(same.transform(later)[:, 0], [1, -1, 0, 2, NAN])


DAYS = [date(1970, 1, 2), None, date(1969, 12, 31)]
STAMPS = pd.Series(pd.to_datetime(DAYS))


@pytest.mark.parametrize(
    "column",
    [
        *(
            STAMPS.astype(kind)
            for kind in ("M8[s]", "M8[ns]", "category", "timestamp[us][pyarrow]")
        ),
        STAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        STAMPS.dt.to_period("D"),
        pd.Series(DAYS),
        pd.Series(["1970-01-02", None, " 1969-12-31 00:00:00.0"]),
        pd.Series(["1970-01-02T02:00+02:00", "", "1969-12-31T00:00:00Z"]),
        pl.Series(DAYS),
        pl.Series(DAYS).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone("Asia/Tokyo"),
        pa.array(DAYS),
        pa.array(STAMPS),
    ],
)
def test_dates_become_seconds(column):
    X = frame_of(column)
    encoder = pickle.loads(pickle.dumps(learn(X)))
    assert (encoder.dates, encoder.categories) == ([0], [None])
    assert_array_equal(encoder.transform(X)[:, 0], [86400, NAN, -86400])


def test_dates_at_prediction():
    encoder = learn(np.array([["1970-01-02"]], dtype="M8[D]"))
    assert encoder.transform([[datetime(1970, 1, 1, 1)], ["1970-01-01 00:01"]]).tolist() == [
        [3600],
        [60],
    ]
    assert np.isnan(encoder.transform([[NAN]])).all()
    for value in ("02/01/1970", 19700102):
        with pytest.raises(ValueError, match=f"held dates in fit, but '?{value}"):
            encoder.transform([[value]])
    with pytest.warns(UserWarning, match="has a time zone, unlike in fit"):
        encoder.transform([["1970-01-01T00:00Z"]])


@pytest.mark.parametrize(
    "column", [pd.Series(pd.to_timedelta([1], unit="D")), pl.Series([time(12)])]
)
def test_durations_and_times_of_day_are_refused_by_name(column):
    with pytest.raises(ValueError, match="'x' holds durations or times"):
        learn(frame_of(column))


@pytest.mark.parametrize("empty", [None, NAN, ""])
def test_a_column_that_was_empty_is_ignored(empty):
    encoder = learn(pd.DataFrame({"x": [empty] * 4}))
    assert np.isnan(encoder.transform(pd.DataFrame({"x": ["late", 3]}))).all()


def test_a_frame_of_mostly_sparse_columns_becomes_a_sparse_matrix():
    X = pd.get_dummies(pd.Series(list("abca")), sparse=True)
    X.insert(1, "n", [0.5, NAN, 0, 2])
    rows = learn(X)._encode(as_rows(X))
    assert sparse.issparse(rows.data)
    assert_array_equal(rows.data.toarray(), X.to_numpy(float))


def test_arrow_batches_keep_their_names_and_large_integers():
    X = pa.record_batch({"a": [2**60, None], "b": [1.0, 2.0]})
    encoder = learn(X)
    assert_array_equal(encoder.transform(X), [[2.0**60, 1], [NAN, 2]])
    with pytest.raises(ValueError, match="same order"):
        encoder.transform(X.select(["b", "a"]))


def test_names_match_in_another_case_unless_that_could_hide_a_swap():
    encoder = learn(pd.DataFrame({"Größe": [1], "é": [2]}))
    assert encoder.transform(pd.DataFrame({" GROSSE": [3], "e\u0301": [4]})).tolist() == [[3, 4]]
    with pytest.raises(ValueError, match="same order"):
        learn(pd.DataFrame({"a": [1], "A": [2]})).transform(pd.DataFrame({"A": [1], "a": [2]}))


def test_repeated_names_are_refused():
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        learn(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def payments(n, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "amount": rng.lognormal(3, 2, n),
        "refund": rng.lognormal(3, 1, n) * (rng.random(n) < 0.2),
        "celsius": rng.normal(15, 5, n),
        "shop": [f"s{i}" for i in rng.zipf(1.2, n)],
        "note": rng.choice(["a", "b", None], n, p=[0.2, 0.2, 0.6]),
        "day": np.datetime64(f"{2000 + seed}-01-01") + rng.integers(30, size=n),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("amount", lambda x: 100 * x, "a typical value is"),
        ("amount", lambda x: x / 100, "a typical value is"),
        ("refund", lambda x: 100 * x, "a typical value is"),
        ("celsius", lambda x: 1.8 * x + 32, "most of its values are far outside"),
        ("amount", lambda x: NAN, "100% of its values are missing, against 0%"),
        ("day", lambda x: None, "100% of its values are missing"),
        ("note", lambda x: None, "100% of its values are missing"),
        ("shop", lambda x: "new-" + x, "100% of its values are unseen"),
    ],
)
def test_a_changed_column_warns_once_and_never_for_a_few_rows(name, change, message):
    encoder, later = pickle.loads(pickle.dumps(learn(payments(3000, 0)))), payments(1000, 1)
    later[name] = change(later[name])
    encoder.transform(later[:20])
    with warnings.catch_warnings(record=True, action="always") as caught:
        encoder.transform(later)
    assert len(caught) == 1
    assert f"'{name}' no longer looks as it did in fit: {message}" in str(caught[0].message)


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_later_batches_of_the_same_kind_do_not_warn(n_rows):
    encoder = learn(payments(n_rows, 0))
    for seed in range(1, 40):
        assert encoder.transform(payments(50 * seed, seed)).shape == (50 * seed, 6)


def test_nested_values_are_refused_by_name():
    with pytest.raises(TypeError, match="'x' holds a list"):
        learn(pd.DataFrame({"x": [[1], [2]]}))
