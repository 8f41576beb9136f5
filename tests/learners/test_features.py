"""The built-in network's features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

from sktop.data.dataset import read_data
from sktop.data.rows import as_rows
from sktop.data.splits import Folds, Split
from sktop.goals.top_k import TopK
from sktop.learners.schema import learn_encoder
from sktop.learners.table.families.target_encoding import exact_value_matters, find
from sktop.learners.table.learn_features import TrainingTable
from sktop.learners.table.loader import TableLoader
from sktop.learners.table.screening import screen
from sktop.learners.table.values import Values
from sktop.training.task import Task


def learn(X, y=None, groups=None, fraction=0.0, n_members=1, folds=None):
    """Return the layer, the features that each member trains on, and the folds."""
    y = np.arange(X.shape[0]) % 2 if y is None else y
    data = replace(read_data(X, y), groups=groups)
    rng = np.random.default_rng(0)
    folds = folds or Folds(data.active, data.codes, fraction, rng, every_class=True, groups=groups)
    split = Split(data.active, data.active[:0], data)
    task = Task(data, split, TopK(data.classes, 0, 1, False), folds, 0)
    encoder = learn_encoder(data, data.active)
    rows = encoder.encode(as_rows(X))
    table = TrainingTable(rows, encoder, task, n_members)
    layer = table.count_targets(table.learn_layer(16, supervised_bins=True, target_encoding=True))
    loader = TableLoader(rows, layer, torch.device("cpu"))
    return layer, loader.load((np.tile(data.active, (n_members, 1)), 0), None).dense, folds


def test_bins_one_hot_and_smooth_values_worked_by_hand():
    X = pd.DataFrame({"x": [0.0, 10, 30, np.nan], "c": list("aabb"), "constant": 7})
    layer = learn(pd.concat([X] * 3))[0]
    features = layer(torch.tensor([[20.0, 0, 8], [np.nan, -1, 7]])).dense[0]
    # Bins over 0-10 and 10-30, "is missing", "is a" and "is b", each minus its mean; then z.
    z = (20 - 10) / 30
    expected = [
        [1 - 2 / 3, 0.5 - 1 / 3, -0.25, 0.5, -0.5, z / (1 + (z / 3) ** 2) ** 0.5],
        [0, 0, 0.75, -0.5, -0.5, 0],
    ]
    np.testing.assert_allclose(features, expected)
    assert layer.names(list(X)) == [
        *["a bin of x"] * 2,
        *["x is missing", "c is category 0", "c is category 1", "x"],
    ]
    assert (layer.span("bins", "common"), layer.span("common", "smooth")) == ((0, 5), (2, 6))
    assert len(set(layer.groups())) == 5


@pytest.mark.parametrize("n_classes", [2, 4])
def test_supervised_bins_are_those_of_a_decision_tree(n_classes):
    rng = np.random.default_rng(0)
    values = rng.integers(40, size=3000).astype(float)
    codes = (np.sin(values / 4) + rng.normal(size=3000) > 0) * rng.integers(1, n_classes, size=3000)
    members = rng.random((3, 3000)) < 0.7
    splits = Values.of(values).best_splits(codes, members, 5)
    for found, rows in zip(splits.T, members, strict=True):
        tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=6, min_samples_leaf=20)
        nodes = tree.fit(values[rows, None], codes[rows]).tree_
        assert sorted(found) == sorted(np.ceil(nodes.threshold[nodes.feature >= 0]))


def test_screening_finds_a_shift_a_spread_and_gaps_from_training_rows_alone():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2000)), np.arange(300) % 2
    X[:, 10] += y
    X[:, 20] *= 1 + 3 * y
    X[(y == 1) & (rng.random(300) < 0.5), 30] = np.nan
    members = np.arange(300) // 100 != np.arange(2)[:, None]
    found = screen(as_rows(X), np.arange(1, 2000), np.arange(300), y, members)
    assert found.significant[:, [0, 10, 20, 30]].all()  # column 0 was not tested
    assert found.significant.sum(axis=1).max() < 15
    assert found.kept.sum(axis=1).tolist() == [301, 301]
    other = screen(as_rows(X), np.arange(1, 2000), np.arange(300), y ^ ~members[0], members)
    assert np.array_equal(other.kept[0], found.kept[0])
    assert not np.array_equal(other.kept[1], found.kept[1])


def test_values_that_differ_by_rounding_are_one():
    rng = np.random.default_rng(0)
    net, fee = rng.lognormal(5, 1, 3000), rng.choice([0.3, 1.1, 2.7], 3000)
    np.testing.assert_allclose(Values.of((net + fee) - net).distinct, [0.3, 1.1, 2.7])
    assert len(Values.of((net + 0.3) - net).distinct) <= 2
    assert len(Values.of(np.r_[0, 1.7e9 + np.arange(100.0)]).distinct) == 101


def test_wide_tables_get_fewer_bins():
    layer = learn(np.random.default_rng(0).normal(size=(300, 300)))[0]
    assert [len(layer.state()[x]["columns"]) for x in ("quantile_bins", "supervised_bins")] == [
        300,
        300,
    ]


def test_values_that_the_sample_misses_still_get_features(monkeypatch):
    monkeypatch.setattr("sktop.learners.table.learn_features._SAMPLE_ROWS", 100)
    X = np.zeros((5000, 20))
    X[np.arange(20), np.arange(20)] = [1.0] * 19 + [np.nan]
    features = learn(X)[1][0]
    assert (features[:20] - features[-1]).argmax(dim=1).tolist() == list(range(20))


def test_sparse_rows_stay_sparse_and_match_their_dense_form():
    rng = np.random.default_rng(0)
    rare = sparse.random(80, 300, 0.01, random_state=0)
    X = sparse.hstack([rare, rng.normal(size=(80, 1))]).tocsr()
    layer = learn(X)[0]
    assert layer.columns.tolist() == [300]
    assert layer.n_sparse == len(set(X.indices)) - 1
    (dense, bag), expected = layer.encode(X), layer(torch.tensor(X.toarray()))
    torch.testing.assert_close(dense, expected.dense)
    rebuilt = sparse.csr_array((bag.values, bag.columns, bag.starts), shape=expected.sparse.shape)
    np.testing.assert_allclose(rebuilt.toarray(), expected.sparse)


@pytest.mark.parametrize("sizes", [(1,), (2, 1), (8, 9, 3)])
def test_keys_are_found_as_in_a_dict(sizes):
    rng = np.random.default_rng(0)
    parts = [np.sort(rng.choice(12, size, replace=False)) for size in sizes]
    known, bounds = np.concatenate(parts), np.cumsum([0, *sizes])
    keys = torch.arange(-1, 13)[:, None].expand(-1, len(sizes))
    found = find(keys, torch.tensor(known), torch.tensor(bounds), max(sizes))
    for j, part in enumerate(parts):
        places = {key: bounds[j] + i for i, key in enumerate(part)}
        assert found[:, j].tolist() == [places.get(key, len(known)) for key in range(-1, 13)]


def test_target_encoding_worked_by_hand():
    shop = np.repeat(np.arange(20), 10)
    y = np.tile(np.arange(10) < 2, 20) | (shop == 0)
    layer = learn(pd.DataFrame({"shop": pd.Categorical(shop)}), y)[0]
    found = layer(torch.tensor([[0.0], [-1.0]])).dense[0, :, -2:]
    # Ten positive rows beside two imagined ones, of which 49 in 202 are positive.
    np.testing.assert_allclose(found, [[np.log(11) / 4, np.log1p(5 * 202 / 49)], [0, 0]], rtol=1e-6)


def shops(n=1500):
    rng = np.random.default_rng(0)
    price = rng.integers(100, size=n)
    X = pd.DataFrame(rng.integers(40, size=(n, 2))).astype(str).radd("shop ").rename(columns=str)
    return X.assign(amount=rng.normal(size=n), price=price), (price % 3 == 0).astype(int)


def test_no_feature_of_a_member_depends_on_the_labels_of_its_fold():
    X, y = shops()
    layer, features, folds = learn(X, y, fraction=0.25, n_members=2)
    assert layer.state()["target_encoding"]["columns"].tolist() == [[0, 0], [1, 1], [3, 3], [0, 1]]
    changed, own = y.copy(), folds.split(0)[1]
    changed[own] = 1 - y[own]
    other = learn(X, changed, n_members=2, folds=folds)[1]
    torch.testing.assert_close(other[0], features[0], rtol=0, atol=0)
    assert not torch.equal(other[1], features[1])


@pytest.mark.parametrize("grouped", [False, True])
def test_a_training_row_never_reads_an_encoding_of_its_own_label_or_group(grouped):
    X, y = shops()
    X, groups = X[["0", "1"]], np.arange(len(y)) // (10 if grouped else 1)
    features, changed = learn(X, y, groups if grouped else None)[1][0], y.copy()
    changed[groups == 0] = 1 - y[groups == 0]
    other = learn(X, changed, groups if grouped else None)[1][0]
    assert torch.equal(other[groups == 0], features[groups == 0])
    assert not torch.equal(other, features)


@pytest.mark.parametrize("rows_a_person", [1, 4])
def test_no_pair_of_fewer_than_three_people_is_stored(rows_a_person):
    X, y = shops()
    people = X[["0", "1"]].value_counts()
    groups = np.arange(len(y)).repeat(rows_a_person)
    layer = learn(X[["0", "1"]].iloc[groups], y[groups], groups)[0]
    assert np.diff(layer.state()["target_encoding"]["bounds"]).tolist() == [
        40,
        40,
        (people >= 3).sum(),
    ]


def test_an_exact_value_counts_only_beyond_a_trend_or_a_step():
    rng = np.random.default_rng(0)
    value, noise = rng.integers(200, size=6000), rng.random(6000)
    assert exact_value_matters(value, (noise < rng.random(200)[value]).astype(int))
    assert not exact_value_matters(value, (noise < value / 200).astype(int))
    assert not exact_value_matters(value, (value > 100).astype(int))


def test_a_date_gives_its_hour_weekday_and_day_of_the_year():
    times = pd.Series(pd.date_range("2021-01-01", "2024-01-01", freq="29h"))
    layer, features, _ = learn(times.to_frame("time"))
    trend, hour, weekday, season = features[0, :, -4:].numpy().T
    parts = (hour, times.dt.hour), (weekday, (times.dt.day_of_week + 4) % 7), (trend, times)
    for found, expected in parts:
        assert pd.Series(found).rank().equals(expected.rank())
    assert np.corrcoef(season, times.dt.day_of_year)[0, 1] > 0.97
    assert layer.names(["time"])[-3:-1] == ["hour of time", "weekday of time"]
    assert (layer.credit().toarray() == 1).all()
