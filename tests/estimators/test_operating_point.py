import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sktop import OperatingPointClassifier, PredictionSetClassifier
from sktop.data.digest import table_digest
from sktop.metrics import fpr_at_tpr, recall_at_top, tpr_at_fpr
from tests.support import python, quick, table


class Recorder(ClassifierMixin, BaseEstimator):
    """Scores by the first column, and notes the row numbers, in the second, that it trains on."""

    def __init__(self, fault=None):
        self.fault = fault

    def fit(self, X, y, sample_weight=None, extra=None):
        if self.fault:
            raise self.fault
        self.classes_ = np.unique(y)
        self.rows_, self.weights_, self.extra_ = X[:, 1].astype(int), sample_weight, extra
        return self

    def decision_function(self, X):
        return X[:, 0]


def make_data(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.3).astype(int)
    return np.column_stack([rng.normal(size=n) + 2 * y, np.arange(n)]), y


X, y = make_data()
words = np.where(y == 1, "fraud", "ok")
WRAPPERS = [OperatingPointClassifier, PredictionSetClassifier]


@pytest.mark.filterwarnings("ignore:.*held.out:UserWarning")
@parametrize_with_checks(
    [OperatingPointClassifier(LinearSVC(random_state=0))],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "held-out rows are drawn at random"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("positive", [0, 1])
def test_decisions_agree_with_flagging_even_at_the_threshold(positive):
    scores = np.array([0.0, 0.1, 0.2], dtype=np.float32)
    model = OperatingPointClassifier(Recorder(), fpr=0.1, pos_label=positive).fit(X, y)
    rows = (2 * positive - 1) * scores[:, None]
    for model.threshold_, flagged in [(0.1, [0, 1, 1]), (float(scores[1]), [0, 0, 1])]:
        assert_array_equal(model.predict(rows) == positive, flagged)
        assert_array_equal(model.decision_function(rows) > 0, model.predict(rows))


def test_only_negatives_are_held_out_and_they_never_train():
    model = OperatingPointClassifier(Recorder(), fpr=0.05, random_state=0).fit(X, y)
    held = np.setdiff1d(np.arange(len(y)), model.estimator_.rows_)
    report = model.operating_point_
    assert not y[held].any()
    assert (report.n_negatives, report.n_positives) == (len(held), 0)
    assert report.n_alerts == model.predict(X[held]).sum() == round(0.05 * (len(held) + 1)) - 1


def test_positive_class_that_sorts_first():
    numeric = OperatingPointClassifier(LogisticRegression(), fpr=0.05, random_state=0)
    named = clone(numeric).fit(X[:, :1], words)
    assert named.pos_label_ == "fraud"
    flagged = named.predict(X[:, :1]) == "fraud"
    assert_array_equal(flagged, numeric.fit(X[:, :1], y).predict(X[:, :1]))
    assert_array_equal(flagged, named.score_samples(X[:, :1]) > named.threshold_)
    assert_array_equal(flagged, named.decision_function(X[:, :1]) < 0)


def test_score_follows_the_target():
    for params, expected in [
        ({"fpr": 0.05}, tpr_at_fpr(y, X[:, 0], fpr=0.05)),
        ({"tpr": 0.9}, -fpr_at_tpr(y, X[:, 0], tpr=0.9)),
        ({"top_fraction": 0.1}, recall_at_top(y, X[:, 0], k=100)),
    ]:
        assert OperatingPointClassifier(Recorder(), **params).fit(X, y).score(X, y) == expected


def test_frozen_estimator_uses_all_rows_even_of_one_class():
    frozen = FrozenEstimator(Recorder().fit(X[:10], y[:10]))
    model = OperatingPointClassifier(frozen, fpr=0.05).fit(X, y)
    assert sum(model.operating_point_.counts) == len(y)
    assert len(model.estimator_.rows_) == 10
    assert clone(model).fit(X[y == 0], y[y == 0]).threshold_ == model.threshold_
    with pytest.raises(ValueError, match="knows only"):
        model.fit(X, words)
    with pytest.raises(ValueError, match="cv must be None"):
        model.set_params(cv=3).fit(X, y)


def test_frozen_estimator_keeps_its_positive_class():
    inner = OperatingPointClassifier(LogisticRegression(), pos_label="ok").fit(X, words)
    assert OperatingPointClassifier(FrozenEstimator(inner)).fit(X + 1, words).pos_label_ == "ok"
    plain = OperatingPointClassifier(FrozenEstimator(inner.estimator_))
    with pytest.raises(ValueError, match="pos_label"):
        plain.fit(X[y == 0], words[y == 0])


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("model", "rows", "labels"),
    [
        (quick(max_epochs=1), *table()),
        (make_pipeline(StandardScaler(), OperatingPointClassifier(Recorder(), fpr=0.1)), X, y),
        (OperatingPointClassifier(LogisticRegression(), fpr=0.1), sparse.csr_array(X), y),
    ],
    ids=["table", "pipeline", "sparse"],
)
def test_a_frozen_model_is_not_recalibrated_on_its_own_table(wrapper, model, rows, labels):
    half = len(labels) // 2
    saved = pickle.dumps(clone(model).fit(rows[:half], labels[:half]))
    frozen = wrapper(FrozenEstimator(pickle.loads(saved)))
    if wrapper is OperatingPointClassifier:
        frozen.set_params(fpr=0.1)
    # New rows may set a threshold more than once.
    again = wrapper(FrozenEstimator(frozen.fit(rows[half:], labels[half:])))
    again.fit(rows[half:], labels[half:])
    for outer in (frozen, again):
        for step in (1, -1):
            with pytest.raises(ValueError, match=r"was fitted on.*rows that it has not seen"):
                outer.fit(rows[:half][::step], labels[:half][::step])


@pytest.mark.parametrize(
    "make",
    [
        lambda values: pa.table({"id": [2**62 + x for x in values], "gap": [None, 1, 1]}),
        lambda values: pl.DataFrame({"wide": pl.Series(values, dtype=pl.Int128)}),
        lambda values: pd.DataFrame({0: [1, 2, 3], "tags": [[x] for x in values]}),
        lambda values: [f"text {x}" for x in values],
    ],
)
def test_a_tables_digest_tells_its_values_in_any_container(make):
    first, again, other = (table_digest(make([1, 2, last])) for last in (3, 3, 4))
    assert first == again != other


def test_new_discrete_rows_with_the_same_labels_are_not_taken_for_the_old():
    rows = np.random.default_rng(0).integers(2, size=(2, 1000, 2))
    inner = OperatingPointClassifier(Recorder(), fpr=0.6).fit(rows[0], y)
    assert OperatingPointClassifier(FrozenEstimator(inner)).fit(rows[1], y).threshold_ > 0


@pytest.mark.parametrize(
    ("estimator", "labels", "advice"),
    [
        (LogisticRegression(), y, r"where decision_function\(X\) is above.*not the probability"),
        (LogisticRegression(), words, r"where minus decision_function\(X\) is above"),
        (make_pipeline(StandardScaler(), GaussianNB()), words, r"predict_proba\(X\)\[:, 0\] is"),
    ],
)
def test_other_classifiers_have_no_export_but_advice(estimator, labels, advice):
    model = OperatingPointClassifier(estimator, fpr=0.1)
    assert not hasattr(model, "to_onnx")
    assert not hasattr(model.fit(X, labels), "to_module")
    with pytest.raises(AttributeError, match=advice):
        model.to_onnx("unused.onnx")
    assert hasattr(OperatingPointClassifier(quick()), "to_onnx")


def test_last_split_is_used_without_refit():
    model = OperatingPointClassifier(Recorder(), fpr=0.05, cv=TimeSeriesSplit(4)).fit(X, y)
    assert_array_equal(model.estimator_.rows_, np.arange(800))
    assert model.operating_point_.n_positives == y[800:].sum()


@pytest.mark.parametrize("routing", [False, True])
def test_groups_stay_apart(routing):
    groups = np.arange(len(y)) % 10
    cv = GroupShuffleSplit(1, test_size=0.3, random_state=0)
    with config_context(enable_metadata_routing=routing):
        model = OperatingPointClassifier(Recorder(), fpr=0.05, cv=cv).fit(X, y, groups=groups)
    assert len(set(groups[model.estimator_.rows_])) == 7
    assert sum(model.operating_point_.counts) == 300


def test_weights_and_row_parameters_follow_the_training_rows():
    weights = np.arange(len(y)) % 3.0
    inner = make_pipeline(StandardScaler(with_mean=False, with_std=False), Recorder())
    model = OperatingPointClassifier(inner, fpr=0.05, random_state=0)
    fitted = model.fit(X, y, weights, recorder__extra=list(-X[:, 1])).estimator_[-1]
    assert fitted.weights_.all()
    assert_array_equal(fitted.weights_, weights[fitted.rows_])
    assert_array_equal(fitted.extra_, -fitted.rows_)


def test_zero_weight_removes_a_row():
    keep = np.arange(len(y)) % 4 > 0
    model = OperatingPointClassifier(LogisticRegression(), fpr=0.05, random_state=0)
    weighted = clone(model).fit(X[:, :1], np.where(keep, y, 7), sample_weight=keep)
    assert weighted.threshold_ == pytest.approx(model.fit(X[keep, :1], y[keep]).threshold_)


def test_weights_move_the_threshold():
    model = OperatingPointClassifier(FrozenEstimator(Recorder().fit(X, y)), fpr=0.1)
    heavy_top = np.where(X[:, 0] > 1, 3.0, 1.0)
    assert clone(model).fit(X, y, heavy_top).threshold_ > model.fit(X, y).threshold_ + 0.2


def test_classifier_without_weights_warns():
    with pytest.warns(UserWarning, match="KNeighborsClassifier takes no sample_weight"):
        OperatingPointClassifier(KNeighborsClassifier(), fpr=0.1).fit(X, y, 1.0 + y)


def test_metadata_routing_in_cross_validation():
    weights, groups = 1.0 + y, np.arange(len(y)) % 10
    with config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            OperatingPointClassifier(Recorder()).fit(X, y, sample_weight=weights)
        inner = Recorder().set_fit_request(sample_weight=True)
        model = OperatingPointClassifier(inner, fpr=0.1, cv=GroupShuffleSplit(1, test_size=2))
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model = pickle.loads(pickle.dumps(model))
        params = {"sample_weight": weights, "groups": groups}
        result = cross_validate(model, X, y, cv=GroupKFold(5), params=params, return_estimator=True)
    fitted = result["estimator"][0].estimator_
    assert_array_equal(fitted.weights_, weights[fitted.rows_])
    assert len(set(groups[fitted.rows_])) == 6


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        sparse.coo_array,
        lambda a: pd.DataFrame(a, columns=["s"], index=np.arange(len(a))[::-1]),
        lambda a: pl.DataFrame(a, schema=["s"]),
        lambda a: pa.table({"s": a[:, 0]}),
    ],
)
def test_containers(convert):
    model = OperatingPointClassifier(LogisticRegression(), fpr=0.05, random_state=0)
    expected = clone(model).fit(X[:, :1], y).predict(X[:, :1])
    assert_array_equal(model.fit(convert(X[:, :1]), y).predict(convert(X[:, :1])), expected)


def test_text_pipeline_in_a_search():
    texts = [f"{'win cash' if label else 'see you'} w{i % 7}" for i, label in enumerate(y)]
    model = OperatingPointClassifier(make_pipeline(TfidfVectorizer(), LinearSVC()), fpr=0.05)
    search = GridSearchCV(model, {"estimator__linearsvc__C": [0.1, 1]}, cv=2).fit(texts, words)
    assert search.best_score_ == 1
    assert search.predict(["win cash"]) == "fraud"


def test_probabilities_are_forwarded():
    assert not hasattr(OperatingPointClassifier(LinearSVC()), "predict_proba")
    model = OperatingPointClassifier(CalibratedClassifierCV(LinearSVC(), cv=2), fpr=0.05)
    proba = model.fit(X[:, :1], words).predict_proba(X[:, :1])
    assert_array_equal(proba[:, 0] > model.threshold_, model.predict(X[:, :1]) == "fraud")


@pytest.mark.parametrize(
    ("params", "fit_params", "message"),
    [
        ({"fpr": 0.1, "tpr": 0.9}, {}, "at most one"),
        ({"fpr": 5}, {}, "fpr must be"),
        ({"pos_label": "spam"}, {}, "'spam' is not among"),
        ({"random_state": "x", "cv": 3}, {}, "seed"),
        ({"estimator": LinearRegression()}, {}, "decision_function or predict_proba"),
        ({"estimator": SVC(kernel="precomputed")}, {}, "precomputed"),
        ({"cv": [(np.arange(600), np.arange(500, 1000))]}, {}, "has not seen"),
        ({"cv": [(np.flatnonzero(y), np.flatnonzero(1 - y))]}, {}, "only one class"),
        ({"fpr": 0.001, "confidence": 0.95}, {}, "at least 2,995"),
        ({"confidence": 0.95, "cv": TimeSeriesSplit(4)}, {}, "at least 299"),
        ({"cv": 5}, {}, "cv gives 5 splits.*Set cross_fit=True"),
        ({"cv": 5, "cross_fit": "auto", "confidence": 0.5}, {}, "cannot have a confidence"),
        ({"cv": [(np.arange(600), np.arange(600, 1000))], "cross_fit": True}, {}, "only one split"),
        ({"confidence": 0.95}, {"sample_weight": 1 + X[:, 1]}, "equal sample weights"),
    ],
)
def test_mistakes_fail_before_training(params, fit_params, message):
    model = OperatingPointClassifier(Recorder(fault=AssertionError)).set_params(**params)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y, **fit_params)


def test_class_of_one_row_trains_with_a_warning():
    with pytest.warns(UserWarning, match="held.out") as caught:
        model = OperatingPointClassifier(Recorder(), tpr=0.9).fit(X[:20], np.arange(20) == 3)
    assert "set on training rows" in str(caught[0].message)
    assert model.predict(X[3:4])[0]
    assert "No rows were held out" in str(model.operating_point_)


def test_interrupted_refit_leaves_the_model_whole():
    model = OperatingPointClassifier(Recorder(), fpr=0.05).fit(X, y)
    before = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(estimator__fault=KeyboardInterrupt).fit(X, words)
    assert_array_equal(model.predict(X), before)


def test_global_random_state_is_left_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    OperatingPointClassifier(Recorder()).fit(X, y)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_round_trips(tmp_path):
    wrapper = OperatingPointClassifier(LogisticRegression(), tpr=0.9, confidence=0.9)
    model = make_pipeline(StandardScaler(), wrapper).fit(X, pd.Series(words))
    joblib.dump(model, tmp_path / "model")
    assert b"sktop.estimators" not in pickle.dumps(model)
    assert b"sktop.metrics" not in pickle.dumps(model)
    for loaded in [
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model"),
        skops.io.loads(skops.io.dumps(model), trusted=["sktop.OperatingPointClassifier"]),
    ]:
        assert_array_equal(loaded.decision_function(X), model.decision_function(X))
        assert loaded[-1].operating_point_ == wrapper.operating_point_


@pytest.mark.slow
def test_saved_wrappers_and_the_metrics_do_not_import_torch(tmp_path):
    wrappers = [cls(LogisticRegression()).fit(X, y) for cls in WRAPPERS]
    joblib.dump(wrappers, tmp_path / "models")
    code = (
        "import sys, joblib, sktop.metrics, sktop.monitoring, sktop.plot\n"
        "from sktop import choose_threshold\n"
        "print(*[x.threshold_ for x in joblib.load(sys.argv[1])], 'torch' in sys.modules)"
    )
    output = python("-c", code, tmp_path / "models")
    assert output.split() == [*(str(x.threshold_) for x in wrappers), "False"]


def test_newer_format_is_refused():
    state = OperatingPointClassifier(Recorder()).__getstate__()
    with pytest.raises(ValueError, match="Upgrade sktop"):
        OperatingPointClassifier(None).__setstate__({**state, "sktop_format": 99})
