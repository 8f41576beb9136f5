"""The columns' part of an ONNX file gives what the encoder gives."""

from itertools import starmap

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

from sktop.data import TableEncoder
from sktop.data.kind import TrainingRows
from sktop.data.rows import as_rows
from sktop.data.table import Table
from sktop.saving.onnx_columns import Graph, add_columns


def learn(X, n_training=None, **columns):
    return TableEncoder.learn(
        Table(as_rows(X), columns), TrainingRows(np.arange(n_training or len(X)))
    )


def run(encoder, **feed):
    graph = Graph()
    output = helper.make_tensor_value_info(add_columns(graph, encoder), TensorProto.DOUBLE, None)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "columns", graph.inputs, [output]),
        opset_imports=[
            helper.make_opsetid("", 18),
            *starmap(helper.make_opsetid, graph.opsets.items()),
        ],
        ir_version=9,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {name: np.asarray(x) for name, x in feed.items()})[0]


def seconds(times):
    return (times - pd.Timestamp(0, tz=times.tz)).total_seconds()


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Paris", "Asia/Tokyo", "America/Sao_Paulo"])
def test_utc_seconds_become_local_time(zone):
    times = pd.date_range("2017-01-01", "2019-12-31", freq="30min", tz=zone).insert(0, pd.NaT)
    encoder = learn(pd.DataFrame({"time": times[:9]}))
    assert_array_equal(run(encoder, time=seconds(times))[:, 0], seconds(times.tz_localize(None)))


def test_a_date_in_microseconds_stops_the_run():
    encoder = learn(pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3)}))
    with pytest.raises(Exception, match=r"'day' must be in seconds since 1970"):
        run(encoder, day=[1.7e9, 1.7e15])


def test_offsets_without_a_named_zone_are_refused():
    with pytest.raises(ValueError, match=r"'time' had UTC offsets.*tz_convert"):
        run(learn(pd.DataFrame({"time": ["2024-01-01 09:00+01:00", "2024-07-01 09:00+02:00"]})))


def test_every_spelling_that_fit_saw_agrees_unless_it_is_too_rare_to_store():
    engines = (
        ["3.4L V6"] * 4 + ["2.0L I4"] * 4 + ["3.4L  V6 "] * 3 + ["3.4L V 6"] * 3 + ["2.0L I 4"]
    )
    X = pd.DataFrame({"engine": engines})
    encoder = learn(X, n_training=12)
    expected = [1] * 4 + [0] * 4 + [1] * 6
    assert encoder.transform(X)[:, 0].tolist() == [*expected, 0]
    assert run(encoder, engine=X["engine"].to_numpy(object))[:, 0].tolist() == [*expected, -1]


@pytest.mark.parametrize("empty", [None, ""])
def test_a_text_column_that_was_empty_takes_text(empty):
    encoder = learn(pd.DataFrame({"note": [empty] * 3, "n": ["1,5", "2", "3"]}))
    assert_array_equal(run(encoder, note=np.array(["late"], object), n=[2.5]), [[np.nan, 2.5]])


@pytest.mark.parametrize("names", [[1, "1"], ["x1", ""], ["sktop/0", "a"]])
def test_clashing_input_names_are_refused(names):
    with pytest.raises(ValueError, match="is taken"):
        run(learn(pd.DataFrame([[1, 2], [3, 4]], columns=names)))


@pytest.mark.parametrize("n_rows", [0, 5])
def test_words_vectors_and_dropped_columns_agree(n_rows):
    notes = [f"{first} {last}" for first in ("none", "nan", "Café") for last in "abc"]
    X = pd.DataFrame({"id": 1, "note": notes + ["a"] * 3, "vector": [[1.0, 2.0]] * 12})
    encoder = learn(X, id="drop", note="text")
    later = X[:5].assign(note=pd.Series([None, np.nan, "none CAFÉ", "A", "?"], dtype=object))
    found = run(encoder, note=later["note"][:n_rows], vector=np.tile([1.0, 2.0], (n_rows, 1)))
    expected = encoder.transform(later)[:n_rows]
    expected[:, 2] = np.nan  # a vector's length is no feature
    assert_allclose(found, expected)
