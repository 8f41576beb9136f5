"""The peers, at their default settings and on one thread. Each takes a seed and the rows."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer


def lightgbm(seed: int, X: Any) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)


def catboost(seed: int, X: pd.DataFrame) -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        cat_features=tuple(X.select_dtypes("category")),
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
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
