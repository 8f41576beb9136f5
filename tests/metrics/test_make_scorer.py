"""make_scorer of a metric gives what its ready scorer gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_validate
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sktop import OperatingPointClassifier, metrics
from sktop.metrics import make_scorer as hook
from sktop.metrics import tpr_at_fpr, tpr_at_fpr_scorer

rng = np.random.default_rng(0)
y = (rng.random(400) < 0.3).astype(int)
X = rng.normal(size=(400, 1)) + 2 * y[:, None]
words = np.where(y == 1, "fraud", "ok")
weights = rng.exponential(size=400)
y4 = rng.choice(list("abcd"), 400)
X4 = rng.normal(size=(400, 4)) + 1.5 * (y4[:, None] == list("abcd"))


@pytest.mark.parametrize(
    "method", [{}, {"response_method": ("predict_proba", "decision_function")}]
)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("tpr_at_fpr", {}),
        ("neg_fpr_at_tpr", {}),
        ("precision_at_recall", {"recall": 0.8}),
        ("recall_at_precision", {"precision": 0.8}),
        ("recall_at_top", {"k": 50}),
        ("mean_tpr", {}),
        ("neg_mean_fpr", {}),
        ("neg_error_at_tpr", {}),
    ],
)
def test_binary_metrics_with_text_labels(name, params, method):
    metric, is_gain = getattr(metrics, name.removeprefix("neg_")), not name.startswith("neg_")
    for model, rows, labels, positive in [
        (GaussianNB(), X, words, {"pos_label": "fraud"}),
        (LogisticRegression(), X4, y4, {"pos_label": "b"}),
        (OperatingPointClassifier(GaussianNB(), fpr=0.1), X, words, {}),
    ]:
        made = make_scorer(metric, greater_is_better=is_gain, **method, **params, **positive)
        ready = getattr(metrics, f"{name}_scorer")(**params, **positive)
        expected = ready(model.fit(rows, labels), rows, labels, weights)
        made = pickle.loads(pickle.dumps(made))
        assert made(model, rows, labels, sample_weight=weights) == expected != 0


def test_the_sign_is_that_of_greater_is_better():
    found = make_scorer(metrics.fpr_at_tpr)(RidgeClassifier().fit(X, y), X, y)
    assert found == metrics.fpr_at_tpr(y, X[:, 0]) > 0


def test_topk_metrics_on_a_fold_that_lacks_a_class():
    model, fold = LogisticRegression().fit(X4, y4), y4 != "a"
    rows = model, X4[fold], y4[fold]
    assert make_scorer(metrics.topk_accuracy, k=2)(*rows) == metrics.topk_scorer(2)(*rows)
    assert make_scorer(metrics.macro_topk, k=2)(*rows) == metrics.macro_topk_scorer(2)(*rows)


def test_metrics_side_by_side_do_not_share_scores():
    scoring = {
        "auc": "roc_auc",
        "accuracy": "accuracy",
        "plain": make_scorer(tpr_at_fpr, pos_label="fraud"),
        "cached": make_scorer(tpr_at_fpr, pos_label="fraud", response_method="decision_function"),
        "ready": tpr_at_fpr_scorer(pos_label="fraud"),
    }
    result = cross_validate(RidgeClassifier(), X, words, scoring=scoring, cv=2)
    assert result["test_ready"].min() > 0.1
    assert_array_equal(result["test_plain"], result["test_ready"])
    assert_array_equal(result["test_cached"], result["test_ready"])


def test_a_search_with_routed_weights():
    train, test = np.arange(200), np.arange(200, 400)
    with config_context(enable_metadata_routing=True):
        scoring = make_scorer(tpr_at_fpr).set_score_request(sample_weight=True)
        model = RidgeClassifier().set_fit_request(sample_weight=False)
        search = GridSearchCV(model, {}, scoring=scoring, cv=[(train, test)])
        search.fit(X, y, sample_weight=weights)
    assert search.best_score_ == tpr_at_fpr(y[test], X[test, 0], sample_weight=weights[test])


def test_a_function_around_the_metric():
    model, expected = LogisticRegression().fit(X, y), tpr_at_fpr(y, X[:, 0])
    assert make_scorer(lambda t, s: 2 * tpr_at_fpr(t, s))(model, X, y) == 2 * expected
    flipped = make_scorer(lambda t, s: tpr_at_fpr(t, -s), response_method="decision_function")
    assert flipped(model, X, y) == tpr_at_fpr(y, -X[:, 0]) != expected


def test_a_function_that_converts_the_labels_never_scores_predictions():
    labels = pd.Series(y.astype(float))
    model, expected = LogisticRegression().fit(X, labels), tpr_at_fpr(y, X[:, 0])
    assert make_scorer(lambda t, s: tpr_at_fpr(np.asarray(t), s))(model, X, labels) == expected
    assert make_scorer(lambda t, s: tpr_at_fpr(list(t), list(s)))(model, X, labels) == expected
    with pytest.raises(ValueError, match="response_method"):
        make_scorer(lambda t, s: tpr_at_fpr(1 - t, 1 - s))(model, X, labels)


def test_the_rarer_of_two_named_classes_is_positive():
    for labels in (words, np.where(y == 1, "spam", "ham")):
        model = LogisticRegression().fit(X, labels)
        for scorer in (make_scorer(tpr_at_fpr), tpr_at_fpr_scorer()):
            assert scorer(model, X, labels) == tpr_at_fpr(y, X[:, 0])


def test_a_detector_of_outliers():
    rows, labels = X + 3 * y[:, None] * rng.exponential(size=(400, 1)), 1 - 2 * y
    model = make_pipeline(IsolationForest(n_estimators=10, random_state=0)).fit(rows)
    expected = tpr_at_fpr(y, -model.score_samples(rows), fpr=0.1)
    assert tpr_at_fpr_scorer(0.1, pos_label=-1)(model, rows, labels) == expected > 0.3
    assert make_scorer(tpr_at_fpr, fpr=0.1, pos_label=-1)(model, rows, labels) == expected
    with pytest.raises(ValueError, match=r"knows only \[-1, 1\]"):
        tpr_at_fpr_scorer()(model, rows, y)


def test_a_regressor_is_scored_by_its_predictions():
    assert make_scorer(tpr_at_fpr)(LinearRegression().fit(X, y), X, y) == tpr_at_fpr(y, X[:, 0])


def test_hard_labels_never_give_a_number(monkeypatch):
    with pytest.raises(TypeError, match="no score for each class"):
        make_scorer(tpr_at_fpr)(OutputCodeClassifier(GaussianNB()).fit(X, y), X, y)
    for labels, scoring in [(1.0 * y, make_scorer(tpr_at_fpr)), (y, tpr_at_fpr_scorer())]:
        tuned = TunedThresholdClassifierCV(GaussianNB(), scoring=scoring)
        with pytest.raises(TypeError, match="OperatingPointClassifier"):
            tuned.fit(X, labels)
    monkeypatch.setattr(hook, "_SCORING_METHODS", ())  # as if scikit-learn had renamed them
    for labels in (y, y == 1):
        with pytest.raises(ValueError, match="predicted labels"):
            make_scorer(tpr_at_fpr)(GaussianNB().fit(X, labels), X, labels)
    assert tpr_at_fpr(y, y.astype(float)) == 1


@pytest.mark.slow
def test_skorch_scoring_callbacks():
    from skorch import NeuralNetClassifier
    from skorch.callbacks import EpochScoring
    from torch import nn

    def last_score(scoring, **params):
        module = nn.Sequential(nn.Linear(1, 2), nn.Softmax(dim=1))
        module[0].weight.data[:, 0], module[0].bias.data[:] = module[0].weight.new([0, 1]), 0
        callback = EpochScoring(scoring, name="tpr", **params)
        net = NeuralNetClassifier(module, max_epochs=1, lr=0, callbacks=[callback], verbose=0)
        return net.fit(X.astype("float32"), y).history[-1, "tpr"]

    expected = last_score(tpr_at_fpr_scorer())
    assert last_score(make_scorer(tpr_at_fpr), use_caching=False) == expected > 0
    assert last_score(make_scorer(tpr_at_fpr, response_method="predict_proba")) == expected
    with pytest.raises(ValueError, match="ready scorer"):
        last_score(make_scorer(tpr_at_fpr))
