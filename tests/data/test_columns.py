import pickle
import re
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sktop.data import TableEncoder
from sktop.data.date_text import _strptime
from sktop.data.rows import as_rows

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan


def learn(X, groups=None, kind=None):
    return TableEncoder(kind and {"x": kind}).fit(X, groups=groups)


def frame(values):
    return pd.DataFrame({"x": values})


def read(fitted_on, later=None, kind=None):
    """Return one column as an encoder reads it after it was saved and loaded."""
    encoder = pickle.loads(pickle.dumps(learn(frame(fitted_on), kind=kind)))
    return encoder.transform(frame(fitted_on if later is None else later))[:, 0]


TEXT = ["b", "a", None, "b", "a", "rare", "a", "b", "rare"]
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
        pa.table(pl.DataFrame({"x": pl.Series(TEXT, dtype=pl.Categorical)}))["x"],
    ],
)
def test_text_becomes_codes(column):
    X = frame_of(column)
    assert_array_equal(learn(X).transform(X)[:, 0], [1, 0, NAN, 1, 0, -1, 0, 1, -1])


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series(NUMBERS, dtype=kind) for kind in (object, "Int8", "Float32", "int64[pyarrow]")),
        *(pd.Series(FLAGS, dtype=kind) for kind in (object, "boolean", "bool[pyarrow]")),
        pd.Series([None if x is None else Decimal(x) for x in NUMBERS]),
        pl.Series(NUMBERS),
        pl.Series(NUMBERS, dtype=pl.Int128),
        pa.array(FLAGS),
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
    assert_array_equal(learn(2 * X).transform(X), [[1.5, 0], [2.5, 0], [NAN, 1], [4, 1]])


def test_categories_go_by_value_not_by_position_or_dtype():
    encoder = learn(pd.DataFrame({"x": pd.Categorical(["u", "v"] * 3)}))
    later = pd.DataFrame({"x": pd.Categorical(["v", "new", "u"], categories=["v", "new", "u"])})
    assert encoder.transform(later)[:, 0].tolist() == [1, -1, 0]
    assert np.isnan(encoder.transform(pd.DataFrame({"x": [NAN]}))).all()


def test_numeric_categories_survive_becoming_floats():
    encoder = learn(pd.DataFrame({"x": pd.Categorical([10, 20] * 3)}))
    later = pd.DataFrame({"x": [20.0, NAN, 10.0]})
    assert_array_equal(encoder.transform(later)[:, 0], [1, NAN, 0])


def test_booleans_may_come_back_as_text():
    encoder = learn(pd.DataFrame({"x": [True, False]}))
    assert_array_equal(encoder.transform(pd.DataFrame({"x": [" True", "FALSE"]})), [[1], [0]])


def test_a_column_that_changes_its_kind_is_named():
    encoder = learn(pd.DataFrame({"n": range(6), "t": list("aaabbb")}))
    with pytest.raises(ValueError, match=r"'n' held numbers.*'many'"):
        encoder.transform(pd.DataFrame({"n": ["many"], "t": ["a"]}))
    with pytest.raises(ValueError, match=r"'t' held categories.*numbers such as 2"):
        encoder.transform(pd.DataFrame({"n": [1.0], "t": [2]}))


AMOUNTS = np.arange(-12, 36) * 70.25


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        *(" {} ", "{:,.2f}", "${:,.2f}", "{}%", "{} kg", "{}°C", "USD{}", "{:e}"),
        german,
        lambda x: f"{german(x)} €",
        lambda x: str(x).replace(".", ","),
        lambda x: german(x).replace(".", "\u202f").replace("-", "−"),
        lambda x: f"{x:,.2f}".replace(",", "'"),
        lambda x: f"(£{-x:,})" if x < 0 else f"£{x:,}",
        lambda x: f"{-x}-" if x < 0 else str(x),
        lambda x: str(x).translate(str.maketrans("-.05", "－．０５")),
        lambda x: str(x).encode(),
    ],
)
def test_numbers_written_as_text_are_read(spell):
    assert_array_equal(read(list(map(getattr(spell, "format", spell), AMOUNTS))), AMOUNTS)


@pytest.mark.parametrize("marker", ["?", "n/a", "#DIV/0!", " - ", "NULL"])
@pytest.mark.parametrize("kind", [str, float])
def test_a_marker_among_numbers_is_missing(marker, kind):
    assert_array_equal(read([marker, *map(kind, AMOUNTS)]), [NAN, *AMOUNTS])
    assert_array_equal(read(AMOUNTS, [marker, kind(2.5)]), [NAN, 2.5])


@pytest.mark.parametrize(
    ("fitted_on", "later", "expected"),
    [
        (["1,5", "2"], ["1,200", "1.200", 7.5], [1.2, 1200, 7.5]),
        (["1.5", "2"], ["1,200", "1.200", "1,00,000"], [1200, 1.2, 100_000]),
        (["$1,200", "$950"], ["$1,200", "3"], [1200, 3]),
        (["12%", "0"], ["5 %"], [5]),
        ([1.5, 2], ["1,200", "1,5"], [1.2, 1.5]),
        (["1 day", *(f"{n} days" for n in range(2, 30))], ["1 day", "40 days"], [1, 40]),
    ],
)
def test_later_numbers_are_read_as_in_fit(fitted_on, later, expected):
    assert_array_equal(read(fitted_on, later), expected)


KILOS = [f"{x} kg" for x in AMOUNTS]


@pytest.mark.parametrize(
    ("fitted_on", "later", "message"),
    [
        (["1,200", "950"], None, "whether '1,200' is written with a decimal point or"),
        (["1.200", "950"], None, "whether '1.200' is written"),
        (["1,5", "2.5", "3,5"], None, "'2.5' cannot be read"),
        ([*map(str, AMOUNTS), "see note"], None, "'see note' cannot be read"),
        ([*map(str, AMOUNTS), "ERR1"], None, "'ERR1' cannot be read"),
        ([*map(str, AMOUNTS), "<5"], None, "'<5' cannot be read"),
        ([*map(str, AMOUNTS), "3K"], None, "lacks the unit of '3K'"),
        ([*map(str, range(2000)), "0123"], None, "'0123' looks like a code"),
        ([*KILOS, "3 lb"], None, "'3 lb' has the unit 'lb', in place of kg"),
        (["$1", "$2", "€3"], None, "'€3' has the unit"),
        (KILOS, ["3 lb"], "'3 lb' has the unit"),
        (["1,5", "2"], ["1.5"], "'1.5' cannot be read"),
        (["12%", "5%"], [0.12], "0.12 lacks the unit"),
        ([1.5, 2], ["1,200"], "whether '1,200' is written"),
    ],
)
def test_unclear_numbers_are_refused_with_the_cell(fitted_on, later, message):
    with pytest.raises(ValueError, match=f"'x' .* numbers.*{message}"):
        read(fitted_on, later)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3+"],
        ["1", "2", "3", "4", "5"],
        ["1", "2", "3", "4", "5 or more"],
        ["1", "2-10", "11-100", "over 100"],
        ["3G", "4G"],
        ["06:00-14:00", "09:00-17:00"],
        ["Mon 09:00", "Tue 09:00"],
        ["36 months", "60 months"],
        ["01234", *map(str, range(10_000, 10_050))],
        ["V57", "E849", *map(str, range(400, 450))],
        [f"{row}{seat}" for row in range(20) for seat in "AB"],
        [f"Till {n}" for n in range(50)],
        [f"1.{minor}.{patch}" for minor in range(1, 6) for patch in range(10, 20)],
        [str(2**62 + n) for n in range(50)],
        ["Jan", "Feb", "Mon", "May"],
        [f"{n} parcels came late on 31/01/2024" for n in range(50)],
    ],
)
def test_codes_stay_categories(values):
    assert learn(frame(values * 3)).categories == [sorted(values)]


@pytest.mark.parametrize("values", [["1", "2"], ["01/02/2024", "03/04/2024"], ["1,200", "3"]])
def test_a_categorical_dtype_keeps_text_from_being_parsed(values):
    assert learn(frame(pd.Categorical(values * 3))).categories == [values]


def test_long_ids_that_became_floats_are_refused():
    ids = [1234567890123456789, 1234567890123456790]
    assert_array_equal(read(pd.Categorical(ids * 3), pd.array([ids[1], None])), [1, NAN])
    with pytest.raises(ValueError, match=r"'x' held long whole numbers.*Int64"):
        read(pd.Categorical(ids * 3), [ids[1], None])


@pytest.mark.parametrize("constant", [7.0, "01/02/2024", date(2024, 1, 1)])
def test_a_column_that_was_constant_may_hold_anything(constant):
    assert np.isnan(read([constant] * 5, ["text", date(2025, 1, 1)])).all()
    with pytest.raises(ValueError, match="held numbers"):  # its gaps are a feature
        read([7.0, NAN], ["text"])


@pytest.mark.parametrize("cell", ["1" * 20_000 + "x", "1 " * 10_000, "1," * 10_000 + ":"])
def test_a_very_long_cell_is_an_ordinary_value(cell):
    assert read(["a", "b"] * 3, [cell]).tolist() == [-1]
    with pytest.raises(ValueError, match="held numbers") as error:
        read([1, 2], [cell])
    assert len(str(error.value)) < 400
    assert as_rows([[1.0, "a"]] * 100 + [[2.0, cell]]).data.nbytes == 202 * 8


def test_a_list_of_dicts_is_told_to_become_a_frame():
    with pytest.raises(ValueError, match=r"pd\.DataFrame"):
        learn(frame([1, 2])).transform([{"x": 3.0}])


def test_no_value_of_fewer_than_three_rows_or_groups_is_stored():
    values = ["common"] * 200 + ["three"] * 3 + ["twice", "twice", "once"]
    assert learn(frame(values)).categories == [["common", "three"]]
    assert b"twice" not in pickle.dumps(learn(frame(values)))
    assert learn(frame(values), groups=np.arange(206) // 2).categories == [["common"]]
    assert learn(frame(values), groups=np.arange(206) // 20).categories == [["common", "three"]]


def test_one_warning_names_the_strings_that_give_nothing():
    people = np.random.default_rng(0).integers(100, size=600)
    X = frame(people).assign(
        email=[f"u{x}@example.com" for x in people], id=list(map(hex, range(600)))
    )
    with pytest.warns(UserWarning, match=r"strings in \['email', 'id'\]") as caught:
        assert learn(X).categories == [None, [], []]
    assert len(caught) == 1
    assert TableEncoder({"email": "drop", "id": "drop"}).fit(X).categories == [None] * 3


def test_stray_spaces_in_fit_make_no_other_category():
    assert learn(frame(["a b"] * 4 + ["a  b "] * 3 + ["c"] * 3)).categories == [["a b", "c"]]


def test_every_common_value_is_kept_up_to_the_cap(monkeypatch):
    towns = [f"town-{i:04}" for i in range(3000)]
    X = pd.DataFrame({"x": ["once", *towns * 3, *towns[-10:]]})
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
    encoder = learn(pd.DataFrame({"x": pd.Categorical(known).repeat(3)}))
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
        STAMPS.dt.tz_localize("Asia/Tokyo"),
        STAMPS.dt.tz_localize("+05:30"),
        pa.array(STAMPS.dt.tz_localize("Asia/Tokyo")),
        pa.array(STAMPS.dt.tz_localize("-03:00")),
        STAMPS.dt.to_period("D"),
        pd.Series(DAYS),
        pd.Series(["1970-01-02", None, " 1969-12-31 00:00:00.0"]),
        pd.Series(["1970-01-02T00:00+02:00", "", "1969-12-31T00:00:00Z"]),
        pl.Series(DAYS),
        pl.Series(DAYS).cast(pl.Datetime("ms")).dt.replace_time_zone("Asia/Tokyo"),
        pa.array(DAYS),
        pa.array(STAMPS),
    ],
)
def test_dates_become_seconds_on_the_local_clock(column):
    X = frame_of(column)
    encoder = pickle.loads(pickle.dumps(learn(X)))
    assert (encoder.dates, encoder.categories) == ([0], [None])
    assert_array_equal(encoder.transform(X)[:, 0], [86400, NAN, -86400])


def test_dates_at_prediction():
    encoder = learn(np.array([["1970-01-02"], ["1970-01-03"]], dtype="M8[D]"))
    assert encoder.transform([[datetime(1970, 1, 1, 1)], ["1970-01-01 00:01"]]).tolist() == [
        [3600],
        [60],
    ]
    assert np.isnan(encoder.transform([[NAN]])).all()
    assert encoder.transform([["13/01/1970"], ["02/01/1970"]]).tolist() == [[12 * 86400], [86400]]
    for value in ("02/01/1970", 19700102):
        with pytest.raises(ValueError, match=f"held dates in fit, but .*{value}"):
            encoder.transform([[value]])


SYSTEM_FORMATS = [
    "%a, %d %b %Y %H:%M:%S +0100",
    "%Y-%m-%d %H:%M:%S EST",
    "%a %b %d %H:%M:%S +0000 %Y",
    "%a %b %e %H:%M:%S UTC %Y",
    "%d/%b/%Y:%H:%M:%S +0000",
    "%Y%m%dT%H%M%SZ",
    "%d-%^b-%y %I.%M.%S %p",
    "%d%^b%Y:%H:%M:%S",
]


def seconds(times):
    return (times - pd.Timestamp(0)).total_seconds()


@pytest.mark.parametrize(
    ("step", "spell"),
    [
        *(("D", x) for x in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y")),
        *(("D", x) for x in ("%d-%b-%y", "%A, %B %d, %Y", "%d%b%Y")),
        ("D", lambda x: f"{x.month}/{x.day}/{x.year} 0:00:00"),
        ("D", lambda x: f"{x:%B} {x.day}th, {x.year}"),
        *(("61min", x) for x in ("%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M:%S", "%Y-%m-%d %I:%M%p")),
        *(("61min", x) for x in SYSTEM_FORMATS),
        *(("MS", x) for x in ("%Y-%m", "%b-%y", "%B %Y", "%m/%Y")),
        ("QS", lambda x: f"{x.year}Q{x.quarter}"),
        ("QS", lambda x: f"Q{x.quarter} {x.year}"),
    ],
)
def test_dates_written_as_text_are_read(step, spell):
    times = pd.date_range(
        "2024-01-01" if step.endswith("S") else "2024-01-12", periods=40, freq=step
    )
    text = list(times.map(spell) if callable(spell) else times.strftime(spell))
    assert_array_equal(read([*text, "0000-00-00", "n/a"]), [*seconds(times), NAN, NAN])
    assert_array_equal(read(text, text[:1]), seconds(times[:1]))


@pytest.mark.parametrize(
    ("fitted_on", "later", "years"),
    [
        (range(1950, 2000), [61, 48, 5], [1961, 1948, 2005]),
        (range(1930, 2006), [31, 4], [1931, 2004]),
        (range(2020, 2025), [19, 55], [2019, 2055]),
    ],
)
def test_a_short_year_is_in_the_century_nearest_to_those_of_fit(fitted_on, later, years):
    found = read(*([f"5/20/{year % 100:02}" for year in x] for x in (fitted_on, later)))
    assert pd.to_datetime(found, unit="s").year.tolist() == years


def test_names_of_months_are_english_in_any_locale(monkeypatch):
    class InGerman(datetime):
        @staticmethod
        def strptime(text, format):
            if re.search("%[aAbBp]", format):
                raise ValueError
            return datetime.strptime(text, format)

    monkeypatch.setattr("sktop.data.date_text.datetime", InGerman)
    for text, format in [
        ("2 March 1970", "%d %b %Y"),
        ("Mon 2 Mar 1970 12 AM", "%a %d %B %Y %I %p"),
    ]:
        assert _strptime(text, format, 2000) == datetime(1970, 3, 2)


def test_times_of_day_are_seconds_since_midnight():
    assert read(["09:30", "0:00:05", "1:00 pm"]).tolist() == [34_200, 5, 46_800]


DAYS_FIRST = [f"{day}/01/2024" for day in range(1, 32)]


@pytest.mark.parametrize(
    ("fitted_on", "later", "message"),
    [
        (DAYS_FIRST[:12], None, "whether '2/01/2024' is written day first or month first"),
        (["24-01-31", "24-01-30"], None, "day first or year first"),
        ([*DAYS_FIRST, "01/31/2024"], None, "'01/31/2024' cannot be read"),
        ([*DAYS_FIRST * 9, "soon"], None, "'soon' cannot be read"),
        (["2024-02-27", "2024-02-28", "2024-02-29", "2024-02-30"], None, "'2024-02-30' cannot"),
        ([f"{n} nov 2024 à 11:28" for n in range(1, 30)], None, "format of '1 nov 2024 à 11:28'"),
        ([*DAYS_FIRST, "09:30"], None, "'09:30' has no day"),
        (["2024-01-01 09:00Z", "2024-01-01 10:00"], None, "10:00:00' has no time zone"),
        (DAYS_FIRST, ["01/31/2024"], "'01/31/2024' cannot be read"),
    ],
)
def test_unclear_dates_are_refused_with_the_cell(fitted_on, later, message):
    with pytest.raises(ValueError, match=f"'x' .* dates.*{message}"):
        read(fitted_on, later)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe"])
def test_the_clock_is_that_of_the_zone_in_fit(zone):
    times = pd.date_range("2017-01-01", "2019-12-31", freq="30min", tz=zone)
    expected = seconds(times.tz_localize(None))
    for later in (times, times.tz_convert("UTC"), times.tz_convert("Asia/Tokyo")):
        assert_array_equal(read(times[:9], later), expected)
    assert_array_equal(read(times[:9], times[::999].tz_convert("UTC").astype(str)), expected[::999])


def test_times_with_bare_offsets_keep_the_hour_that_is_written():
    winter = ["1970-01-01 09:00+01:00", "1970-01-02 09:00+01:00"]
    assert read(winter, ["1970-01-01 09:00+02:00"]).tolist() == [9 * 3600]
    assert read(["1970-01-01 09:00+00:00"], ["1970-01-01 09:00+01:00"]).tolist() == [9 * 3600]
    assert read(["1970-01-01 09:00Z"], ["1970-01-01 09:00+01:00"]).tolist() == [8 * 3600]
    with pytest.raises(ValueError, match="'x' is in UTC, but held local times"):
        read(winter, ["1970-01-01 08:00Z"])


def test_a_time_zone_that_comes_or_goes_is_refused():
    naive = pd.date_range("2024-01-01", periods=3)
    with pytest.raises(ValueError, match="'x' has a time zone, unlike in fit"):
        read(naive, naive.tz_localize("UTC"))
    with pytest.raises(ValueError, match="'x' has no time zone, unlike in fit"):
        read(naive.tz_localize("Asia/Tokyo"), naive)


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
    rows = learn(X).encode(as_rows(X))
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


def test_nested_values_are_refused_by_name():
    for X in (frame([{"a": 1}, {"a": 2}]), pl.DataFrame({"x": [{"a": 1}, {"a": 2}]})):
        with pytest.raises(TypeError, match="'x' holds a dict"):
            learn(X)


VECTORS = [[1.0, 2.0], None, [3.0, 4.0]]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(VECTORS),
        pd.Series([np.float32([1, 2]), NAN, (3, 4)]),
        pd.Series(VECTORS, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        *(pl.Series(VECTORS, dtype=x) for x in (pl.List(pl.Float64), pl.Array(pl.Float32, 2))),
        *(pa.array(VECTORS, x) for x in (pa.list_(pa.float64()), pa.list_(pa.float32(), 2))),
    ],
)
def test_vectors_follow_the_columns(column):
    X = frame_of(column)
    encoder = pickle.loads(pickle.dumps(learn(X)))
    assert_array_equal(encoder.transform(X), [[2, 1, 2], [NAN] * 3, [2, 3, 4]])
    assert np.isnan(encoder.transform(frame([NAN]))).all()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1, 2, 3], r"'x' holds vectors of 2 numbers, but also \[1, 2, 3\]"),
        (["a", "b"], r"'x' .* also \['a', 'b'\]"),
        (7, "'x' .* also 7"),
        ([1, np.inf], "'x: 1' of X contains infinity"),
    ],
)
def test_a_bad_vector_is_quoted(cell, message):
    with pytest.raises(ValueError, match=message):
        read([[1, 2], cell])


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("number", ["01", "02", "?"] * 3, [1, 2, NAN] * 3),
        ("number", pd.Categorical([10, 20]), [10, 20]),
        ("category", [20, 10, NAN] * 3, [1, 0, NAN] * 3),
        ("category", ["01/02/2024", "01/03/2024"] * 3, [0, 1] * 3),
        ("date", pd.Categorical(["1970-01-02"]), [86400]),
        ("%d/%m/%Y", ["02/01/1970", "n/a"], [86400, NAN]),
        ("%Y-%d-%m", ["1970-02-01"], [86400]),
        ("%Y_%j", ["1970_002", datetime(1970, 1, 3)], [86400, 2 * 86400]),
        ("%Y%m%d", [19700102, NAN], [86400, NAN]),
        ("drop", [{"a": 1}, np.inf], [NAN, NAN]),
    ],
)
def test_a_declared_kind_beats_the_dtype_and_the_values(kind, values, expected):
    assert_array_equal(read(values, kind=kind), expected)


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("number", ["1", "many"], "'x' is read as numbers, but 'many' cannot be read"),
        ("date", [20240131], "'x' is read as dates, but 20240131 is no date"),
        ("%Y_%j", ["2024_001", "2024-01-02"], "'x' .* '2024-01-02' does not fit the format"),
        ("category", STAMPS, "'x' holds dates"),
        ("numbers", [1], "'x' is 'numbers', which is no kind of column"),
        (float, [1], "'x' is <class 'float'>, which is no kind"),
    ],
)
def test_a_cell_that_does_not_fit_its_declared_kind_is_quoted(kind, values, message):
    with pytest.raises(ValueError, match=message):
        read(values, kind=kind)
