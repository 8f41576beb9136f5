"""The encoder as a whole: its output's layout, its table, and scikit-learn's conventions."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from IPython.core.formatters import DisplayFormatter
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from sktop.data import TableEncoder
from sktop.data.table import read_table
from sktop.data.times import date_columns, read_times

X = pd.DataFrame(
    {
        "note": [f"{word} {n}" for word in ("late", "refund") for n in range(3)],
        "<b>$x$": [[1.0, 2.0]] * 5 + [None],
        "day": [f"{day}/01/2024" for day in range(20, 26)],
        "shop": list("aaabbb"),
        "id": range(6),
        "price": [f"{n},5 €" for n in range(6)],
        "one": 1,
    }
)


@pytest.fixture
def encoder():
    return TableEncoder({"note": "text", 4: "drop"}).fit(X)


def test_vectors_and_then_words_follow_the_columns(encoder):
    further = ["<b>$x$: 0", "<b>$x$: 1", "note: late", "note: refund"]
    assert encoder.get_feature_names_out().tolist() == [*X.columns, *further]
    assert encoder.transform(X)[0, 7:].tolist() == [1, 2, 1, 0]
    assert encoder.sources(np.arange(encoder.n_features_out)).tolist() == [*range(7), 1, 1, 0, 0]
    held = [encoder.holding(x).tolist() for x in ("codes", "times", "vectors", "nothing")]
    assert held == [[3], [2], [7, 8], [0, 1, 4]]


def test_the_table_says_how_each_column_is_read(encoder):
    encoder.watch_only([0, 1, 2, 5])
    assert pickle.loads(pickle.dumps(encoder)).to_frame().T.to_dict("list") == {
        "note": ["text", True, "2 words"],
        "<b>$x$": ["vector", True, "2 numbers"],
        "day": ["date", True, "day first"],
        "shop": ["category", False, "2 categories; hardly moves the score"],
        "id": ["drop", False, "dropped by columns"],
        "price": ["number", True, "with a decimal comma, in €"],
        "one": ["number", False, "the same in every row"],
    }
    assert repr(encoder).splitlines()[3].split() == ["day", "date", "True", "day", "first"]
    assert repr(TableEncoder()) == "TableEncoder()"


def test_a_notebook_shows_names_as_text(encoder):
    html = DisplayFormatter().format(encoder)[0]["text/html"]
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "$x" not in html


def test_a_wide_table_is_printed_in_part():
    assert "900 more columns" in repr(TableEncoder().fit(np.eye(2, 1000)))


def test_readable_values_keep_the_text(encoder):
    expected = ["refund 2", "(missing)", "25/01/2024", "b", "5", 5.5, 1.0]
    assert encoder.readable_values(X)[-1].tolist() == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    assert all(x["status"] != "failed" for x in check_estimator(TableEncoder()))


def test_pandas_output_survives_saving(encoder):
    output = pickle.loads(pickle.dumps(encoder.set_output(transform="pandas"))).transform(X)
    assert output["note: refund"].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"notes": "text"}, "columns names 'notes', which is not among X's columns"),
        ({7: "drop"}, "no position among X's 7"),
        (["id"], "columns must be a dict"),
        ({"shop": "number"}, "'shop' is read as numbers, but 'a'"),
    ],
)
def test_bad_columns_leave_an_earlier_fit_whole(encoder, columns, message):
    before = encoder.transform(X)
    with pytest.raises((ValueError, TypeError), match=message):
        encoder.set_params(columns=columns).fit(X)
    assert_array_equal(encoder.transform(X), before)


def test_numbers_of_mixed_dtypes_are_copied_exactly():
    values = {
        "a": np.uint64([2**40, 1]),
        "b": [-1, 2],
        "c": np.float32([0.5, 1]),
        "d": [True, False],
    }
    for frame in (pd.DataFrame(values), pl.DataFrame(values), pl.DataFrame(values).to_arrow()):
        assert TableEncoder().fit_transform(frame).tolist() == [[2**40, -1, 0.5, 1], [1, 2, 1, 0]]


def test_times_are_read_by_their_format_and_when_dropped():
    times = {"a": ["1970_002", None], "b": ["1970-01-01 02:30+02:00", "1970-01-01 02:00+01:00"]}
    table = read_table(pd.DataFrame({**times, "n": [3, 1], "t": "x"}), {"a": "%Y_%j", "b": "drop"})
    assert list(date_columns(table)) == ["a", "b"]
    found = [read_times(table, name) for name in "abn"]
    assert_array_equal(found, [[86400, np.nan], [1800, 3600], [3, 1]])
    with pytest.raises(ValueError, match=r"needs dates or numbers.*'x'"):
        read_times(table, "t")
