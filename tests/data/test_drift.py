import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sktop.data import TableEncoder
from sktop.data.rows import as_rows
from tests.support import ROOT, table

pytestmark = pytest.mark.filterwarnings("error")


def learn(X):
    columns = {"remark": "text"} if isinstance(X, pd.DataFrame) else None
    return pickle.loads(pickle.dumps(TableEncoder(columns).fit(X)))


def payments(n, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "amount": rng.lognormal(3, 1, n),
        "refund": rng.lognormal(3, 1, n) * (rng.random(n) < 0.2),
        "celsius": rng.normal(15, 5, n),
        "items": rng.integers(1, 5000, n),
        "shop": [f"s{i}" for i in rng.zipf(1.2, n)],
        "note": rng.choice(["a", "b", None], n, p=[0.2, 0.2, 0.6]),
        "wheels": rng.choice(["alloy", "covers", None], n, p=[0.5, 0.45, 0.05]),
        "day": np.datetime64(f"{2000 + seed}-01-01") + rng.integers(30, size=n),
        "weight": np.where(rng.random(n) < 0.03, np.nan, rng.normal(50, 9, n)),
        "remark": [f"parcel {i}" if i > 30_000 else None for i in rng.integers(99_999, size=n)],
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("amount", lambda x: 0, "100% of its values are one and the same number"),
        ("weight", lambda x: x * 0 + 50, "one and the same number"),
        ("items", lambda x: -999, "100% .* far outside"),
        ("amount", lambda x: 100 * x, "far outside"),
        ("celsius", lambda x: 1.8 * x + 32, "far outside"),
        ("day", lambda x: pd.to_datetime(x.astype("M8[s]").astype("int64")), "far outside"),
        ("amount", lambda x: np.nan, "100% of its values are missing"),
        ("day", lambda x: None, "100% of its values are missing"),
        ("wheels", lambda x: "new-" + x, "100% of its values are unseen"),
        ("remark", lambda x: x.where(x.isna(), "[REDACTED]"), "100% .* without a known word"),
    ],
)
def test_a_broken_column_warns_once_and_never_for_a_few_rows(name, change, message):
    encoder, later = learn(payments(3000, 0)), payments(400, 1)
    later[name] = change(later[name])
    encoder.transform(later[:20])
    with pytest.warns(UserWarning, match=f"'{name}' no longer looks .*{message}") as caught:
        encoder.transform(later)
    assert len(caught) == 1


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_later_batches_of_the_same_kind_do_not_warn(n_rows):
    encoder = learn(payments(n_rows, 0))
    for seed in range(1, 8):
        assert len(encoder.transform(payments(50 * seed, seed))) == 50 * seed


def test_what_fit_saw_never_warns():
    X = payments(6000, 0)
    X.loc[:54, ["amount", "celsius"]] = np.nan, 12.5  # in under 1% of the rows
    encoder = learn(X)
    assert len(encoder.transform(X[:55])) == 55
    for by in ("refund", "note", "wheels", "shop", "weight"):
        for rows in (slice(200), slice(-200, None)):
            assert len(encoder.transform(X.sort_values(by)[rows])) == 200


def test_the_rows_of_one_category_or_day_do_not_warn():
    X = payments(3000, 0)
    assert len(learn(X).transform(X.assign(shop="s1", day=X["day"][0]))) == 3000


def test_a_column_that_the_model_does_not_use_is_not_checked():
    X = payments(1000, 0)
    encoder = learn(X)
    encoder.watch_only([0, 2])
    with warnings.catch_warnings(record=True, action="always") as caught:
        encoder.transform(X.assign(amount=0, items=0, day=None))
    assert [str(warning.message).split("'")[1] for warning in caught] == ["amount"]


def test_the_profile_holds_no_rows_value():
    X = np.random.default_rng(0).lognormal(10, 1, (500, 3))
    profile = learn(X).state()["profile"]
    assert not np.isin(np.r_[profile["low"], profile["high"]], X).any()
    X[X.argmax(axis=0), range(3)] += 1e-3
    np.testing.assert_array_equal(learn(X).state()["profile"]["high"], profile["high"])


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
def test_an_unscaled_x_val_is_refused_but_not_one_of_a_single_class(scaler):
    X, y = load_breast_cancer(return_X_y=True)
    scaled = scaler.fit_transform(X)
    encoder = learn(scaled)
    for label in (0, 1):
        encoder.check_same_scale(as_rows(scaled), as_rows(scaled[y == label]))
    drifted = scaled + 2 * scaled.std(axis=0) * (np.arange(30) % 3 > 0)
    encoder.check_same_scale(as_rows(scaled), as_rows(drifted / 2))
    with pytest.raises(ValueError, match=r"X_val are on another scale.*transform_input"):
        encoder.check_same_scale(as_rows(scaled), as_rows(X[:100]))


def test_a_profile_of_format_3_still_warns():
    encoder = pickle.loads((ROOT / "tests/saved/format_3/encoder.pkl").read_bytes())
    X = table(seed=1)[0]
    encoder.transform(X)
    with pytest.warns(UserWarning, match="'channel' no longer looks"):
        encoder.transform(X.assign(channel="pigeon"))
