"""The peers, at their default settings and on one thread. Each takes a seed and the rows."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder


def lightgbm(seed: int, X: Any, n_threads: int = 1) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(random_state=seed, n_jobs=n_threads, verbose=-1)


def hist_gradient_boosting(seed: int, X: pd.DataFrame) -> Any:
    """It takes at most 255 categories a column, so its encoder pools the rarer ones."""
    is_category = (X.dtypes == "category").to_numpy()
    codes = OrdinalEncoder(max_categories=254, handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer((codes, is_category), remainder="passthrough")
    leading = np.sort(is_category)[::-1]
    trees = HistGradientBoostingClassifier(categorical_features=leading, random_state=seed)
    return make_pipeline(columns, trees)


def catboost(seed: int, X: pd.DataFrame, n_threads: int = 1) -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        cat_features=tuple(X.select_dtypes("category")),
        random_seed=seed,
        thread_count=n_threads,
        verbose=0,
        allow_writing_files=False,
    )


def chimeraboost(seed: int, X: pd.DataFrame, n_threads: int = 1) -> Any:
    from chimeraboost import ChimeraBoostClassifier

    categories = np.flatnonzero(X.dtypes == "category").tolist()
    return ChimeraBoostClassifier(
        cat_features=categories, random_state=seed, thread_count=n_threads
    )


def xgboost(seed: int, X: Any) -> Any:
    from xgboost import XGBClassifier

    class AnyLabels(XGBClassifier):
        """XGBoost wants labels from 0 up, and the measures want its classes by name."""

        classes_ = None

        def fit(self, X: Any, y: Any) -> Any:
            codes, classes = pd.factorize(y, sort=True)
            self.classes_ = np.arange(len(classes))
            super().fit(X, codes).classes_ = classes
            return self

    return AnyLabels(enable_categorical=True, random_state=seed, n_jobs=1)


def realmlp(seed: int, X: pd.DataFrame) -> Any:
    from pytabkit import RealMLP_TD_Classifier

    # It takes no missing numbers, and no booleans beside categories.
    medians, types = X.median(numeric_only=True), dict.fromkeys(X.select_dtypes(bool), int)
    prepare = FunctionTransformer(lambda rows: rows.astype(types).fillna(medians))
    return make_pipeline(prepare, RealMLP_TD_Classifier(random_state=seed, n_threads=1))


def logistic(C: float) -> Any:
    return lambda seed, X: LogisticRegression(C=C, max_iter=1000)
