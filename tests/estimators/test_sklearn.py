"""The neural estimators among scikit-learn's checks and tools."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import check_scoring, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier, predict_topk
from sktop.metrics import macro_topk_scorer, neg_fpr_at_tpr_scorer, tpr_at_fpr_scorer
from tests.support import ESTIMATORS, MLP, binary, multiclass, quick

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WEIGHTS_ARE_NOT_REPEATS = "repeated rows would fall on both sides of the validation split"


@pytest.mark.slow
@parametrize_with_checks(
    [cls(n_members=1, max_epochs=4, objective="cross_entropy") for cls in ESTIMATORS],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": WEIGHTS_ARE_NOT_REPEATS,
        "check_sample_weight_equivalence_on_sparse_data": WEIGHTS_ARE_NOT_REPEATS,
    },
)
def test_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_no_tag_excuses_a_check(cls):
    tags = get_tags(cls())
    assert not any([tags.classifier_tags.poor_score, tags.non_deterministic, tags.no_validation])
    assert not tags._skip_test
    check_dataframe_column_names_consistency(cls.__name__, quick(cls))


def test_a_docstring_lists_choices_in_braces():
    assert 'average : {"micro", "macro"}' in TopKClassifier.__doc__


def test_double_underscore_keys_write_into_a_copy_of_their_dict():
    given = {"width": 4}
    model = DeepTopPushClassifier(module=MLP, module_params=given)
    model.set_params(module__dropout=0.5, optimizer__eps=1e-6, objective__theta=2.0)
    assert given == {"width": 4}
    assert clone(model).module_params == {"width": 4, "dropout": 0.5}
    assert model.get_params()["optimizer__eps"] == 1e-6
    model.set_params(objective__carry=False, objective_params={"surrogate": "hinge"})
    assert model.objective_params == {"surrogate": "hinge", "carry": False}
    with pytest.raises(ValueError, match="modul__width"):
        model.set_params(modul__width=3)


@pytest.mark.slow
def test_a_pipeline_is_searched_over_module_and_objective_keys_in_parallel():
    X, y = binary()
    model = quick(module=MLP, objective="pat_mat_np", lr=0.02, batch_size=32)
    grid = {"net__module__width": [3, 9], "net__objective__surrogate": ["hinge", "logistic"]}
    pipeline = Pipeline([("scale", StandardScaler()), ("net", model)])
    turn, parallel = (
        GridSearchCV(pipeline, grid, scoring=tpr_at_fpr_scorer(0.1), cv=2, n_jobs=n).fit(X, y)
        for n in (1, 2)
    )
    best = turn.best_estimator_[-1]
    assert best.module_.head.in_features == turn.best_params_["net__module__width"]
    assert best.objective_params_["surrogate"] == turn.best_params_["net__objective__surrogate"]
    assert turn.best_score_ > 0.6
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (turn, parallel)))


@pytest.mark.slow
def test_text_goes_through_tfidf_to_guesses():
    rng = np.random.default_rng(0)
    y = rng.choice(["cat", "dog", "eel", "fox"], 300)
    texts = [f"w{rng.integers(2000)} w{rng.integers(2000)} {label}s" for label in y]
    pipeline = make_pipeline(TfidfVectorizer(), quick(TopKClassifier, k=2))
    grid = {"topkclassifier__module__dropout": [0.0, 0.2]}
    search = GridSearchCV(pipeline, grid, scoring=macro_topk_scorer(1), cv=2).fit(texts, y)
    assert predict_topk(search, ["eels", "dogs"])[:, 0].tolist() == ["eel", "dog"]


def test_several_metrics_with_text_labels():
    X, y = binary(800, shift=4)
    scoring = {"auc": "roc_auc", "tpr": tpr_at_fpr_scorer(0.1), "fpr": neg_fpr_at_tpr_scorer(0.8)}
    scores = cross_validate(quick(), X, np.where(y, "fraud", "ok"), scoring=scoring, cv=2)
    assert scores["test_auc"].min() > 0.9
    assert scores["test_tpr"].min() > 0.8
    assert scores["test_fpr"].min() > -0.1


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.slow
def test_a_weighted_search_trains_on_the_weights(routing):
    X, y = binary()
    # Every row has a twin with the other label, so that only the weights say which is right.
    weights = np.repeat([1.0, 1e-3], len(y))
    order = np.random.default_rng(0).permutation(2 * len(y))
    with sklearn.config_context(enable_metadata_routing=routing):
        model, scorer = quick(), tpr_at_fpr_scorer(0.1)
        if routing:
            model.set_fit_request(sample_weight=True)
            scorer.set_score_request(sample_weight=True)
        search = GridSearchCV(model, {"lr": [0.01]}, scoring={"tpr": scorer}, refit="tpr", cv=2)
        search.fit(np.vstack([X, X])[order], np.r_[y, 1 - y][order], sample_weight=weights[order])
    assert roc_auc_score(y, search.decision_function(X)) > 0.85


@pytest.mark.slow
def test_inside_calibration_and_one_versus_rest():
    X, y = binary()
    calibrated = CalibratedClassifierCV(quick(), cv=2).fit(X, np.where(y, "fraud", "ok"))
    fraud = calibrated.predict_proba(X)[:, 0]
    assert roc_auc_score(y, fraud) > 0.85
    assert fraud.mean() == pytest.approx(y.mean(), abs=0.05)
    X, y = multiclass(n_classes=3)
    assert OneVsRestClassifier(quick()).fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize(
    ("cls", "scorer"),
    [
        (DeepTopPushClassifier, tpr_at_fpr_scorer(0.1)),
        (RankRegClassifier, neg_fpr_at_tpr_scorer(0.8)),
    ],
)
def test_a_search_without_scoring_selects_at_the_operating_point(cls, scorer):
    model, (X, y) = quick(cls).fit(*binary()), binary(seed=1)
    assert (
        check_scoring(model)(model, X, y) == scorer(model, X, y) != np.mean(model.predict(X) == y)
    )


def test_a_pipeline_transforms_the_validation_rows_it_is_told_to():
    X, y = binary()
    with sklearn.config_context(enable_metadata_routing=True):
        model = quick().set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(X[:300] + 100, y[:300], X_val=X[300:] + 100, y_val=y[300:])
    assert pipeline.predict(X[300:] + 100)[y[300:] == 0].mean() == model.operating_point_.fpr > 0
