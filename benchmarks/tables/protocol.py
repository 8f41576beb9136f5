"""How a table is read, split, prepared and measured."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sktop.metrics import fpr_at_tpr, macro_topk, topk_accuracy, tpr_at_fpr

WIDE = 500
SMALL = 300


class Split(NamedTuple):
    X_train: Any
    X_test: Any
    y_train: np.ndarray
    y_test: np.ndarray


@dataclass
class Table:
    """A CSV file whose last column is the label; in a binary one, 1 is the positive class."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name.split(".")[0]

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.read_csv(self.path)

    @property
    def is_text(self) -> bool:
        return list(self.frame.columns[:-1]) == ["text"]

    @property
    def kind(self) -> str:
        if self.frame.iloc[:, -1].nunique() > 2:
            return "multi-class"
        return "wide" if self.frame.shape[1] > WIDE else "binary"

    def split(self, seed: int, *, small: bool = False, by: str | None = None) -> Split:
        """Return a stratified 70:30 split, or with `by` that column's last value as the test."""
        X, y = self.frame.iloc[:, :-1], self.frame.iloc[:, -1].to_numpy()
        if by is not None:
            last = (X[by] == X[by].max()).to_numpy()
            return Split(X[~last], X[last], y[~last], y[last])
        split = Split(*train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed))
        if not small:
            return split
        X_small, _, y_small, _ = train_test_split(
            split.X_train,
            split.y_train,
            train_size=SMALL,
            stratify=split.y_train,
            random_state=seed,
        )
        return split._replace(X_train=X_small, y_train=y_small)

    def prepare(self, split: Split) -> Split:
        """Return the split as the float32 matrices that every model gets."""
        if self.is_text:
            prepare = make_column_transformer(
                (TfidfVectorizer(sublinear_tf=True), "text"), sparse_threshold=1
            )
        else:
            numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
            text = OneHotEncoder(handle_unknown="ignore", min_frequency=10, sparse_output=False)
            prepare = make_column_transformer(
                (numbers, make_column_selector(dtype_include="number")),
                (text, make_column_selector(dtype_exclude="number")),
            )
        X_train = prepare.fit_transform(split.X_train).astype(np.float32)
        return split._replace(
            X_train=X_train, X_test=prepare.transform(split.X_test).astype(np.float32)
        )


def measure(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
    """Return a fitted model's test figures, in percent."""
    if len(model.classes_) > 2:
        scores, labels = model.decision_function(X), model.classes_
        figures = {
            "top-5": topk_accuracy(y, scores, k=5, labels=labels),
            "macro top-5": macro_topk(y, scores, k=5, labels=labels),
        }
    else:
        has_decision = hasattr(model, "decision_function")
        scores = model.decision_function(X) if has_decision else model.predict_proba(X)[:, 1]
        figures = {
            "TPR at 1% FPR": tpr_at_fpr(y, scores, fpr=0.01),
            "TPR at 0.1% FPR": tpr_at_fpr(y, scores, fpr=0.001),
            "FPR at 95% TPR": fpr_at_tpr(y, scores, tpr=0.95),
        }
        if hasattr(model, "threshold_"):
            figures["FPR at threshold"] = np.mean(scores[y == 0] > 0)
            figures["TPR at threshold"] = np.mean(scores[y == 1] > 0)
    return {name: 100 * float(value) for name, value in figures.items()}
