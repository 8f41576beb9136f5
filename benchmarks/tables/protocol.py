"""How a table is read, split and measured."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from sktop.metrics import fpr_at_tpr, macro_topk, topk_accuracy, tpr_at_fpr

WIDE = 500
# A mean over a range of rates is steadier than the figure at one.
LOW_FPRS = np.linspace(0.005, 0.02, 16)
HIGH_TPRS = np.linspace(0.925, 0.975, 11)
EMBEDDED_ROWS = 22_000
# These serve the benchmarks of thresholds over time and of free text.
OTHER_SETS = ("jdt_commits", "bank_campaign", "heavy_rain", "clothing_reviews")


class Split(NamedTuple):
    X_train: Any
    X_test: Any
    y_train: np.ndarray
    y_test: np.ndarray


@dataclass
class Table:
    """A CSV file whose last column is the label; in a binary one, 1 is the positive class.

    With `rows`, each split keeps only so many training rows.
    """

    path: Path
    rows: int | None = None

    @property
    def name(self) -> str:
        return self.path.name.split(".")[0]

    @cached_property
    def frame(self) -> pd.DataFrame:
        return pd.read_csv(self.path, low_memory=False)

    @property
    def kind(self) -> str:
        if self.name in OTHER_SETS:
            return "other"
        if list(self.frame.columns[:-1]) == ["text"]:
            return "text"
        if self.frame.iloc[:, -1].nunique() > 2:
            return "multi-class"
        return "wide" if self.frame.shape[1] > WIDE else "binary"

    def split(self, seed: int) -> Split:
        """Return a stratified 70:30 split, with text as categories and dates as days."""
        X, y = self.frame.iloc[:, :-1], self.frame.iloc[:, -1].to_numpy()
        X = X["text"] if self.kind == "text" else X.apply(_typed)
        split = Split(*train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed))
        if self.rows:
            X_train, _, y_train, _ = train_test_split(
                *split[::2], train_size=self.rows, stratify=split.y_train, random_state=seed
            )
            split = split._replace(X_train=X_train, y_train=y_train)
        if self.kind != "text":
            return split
        words = TfidfVectorizer(sublinear_tf=True).fit(split.X_train)
        return Split(words.transform(split.X_train), words.transform(split.X_test), *split[2:])


def read_tables(folder: Path, kind: str | None = None, rows: int | None = None) -> list[Table]:
    """Return a folder's CSV files whose last column is named target, or those of one kind."""
    tables = (Table(path, rows) for path in sorted(folder.glob("*.csv*")))
    return [x for x in tables if x.frame.columns[-1] == "target" and kind in (None, x.kind)]


def _typed(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    if column.dropna().str.fullmatch(r"\d{4}-\d\d-\d\d").all():
        return (pd.to_datetime(column) - pd.Timestamp(0)).dt.days
    return column.fillna("(none)").astype("category")


@dataclass
class Embeddings:
    """CIFAR-100 embeddings. So many training labels are drawn anew within their superclass."""

    path: Path
    noise: float
    kind = "embeddings"

    @property
    def name(self) -> str:
        return f"cifar100, noise {self.noise}"

    def split(self, seed: int) -> Split:
        """Return a sample of the training images, and all test images."""
        data, rng = np.load(self.path), np.random.default_rng(seed)
        X, y, is_train = data["X"] / np.float32(20), data["y"].astype(int), data["is_train"]
        rows = rng.choice(np.flatnonzero(is_train), EMBEDDED_ROWS, replace=False)
        siblings = np.array([np.flatnonzero(data["superclass"] == x) for x in data["superclass"]])
        drawn = siblings[y[rows], rng.integers(siblings.shape[1], size=len(rows))]
        labels = np.where(rng.random(len(rows)) < self.noise, drawn, y[rows])
        return Split(X[rows], X[~is_train], labels, y[~is_train])


def measure(model: Any, split: Split) -> dict[str, float]:
    """Return a fitted model's test figures, in percent, and its microseconds to predict a row."""
    _, X, y_train, y = split
    started = time.process_time()
    predicted = model.predict(X)
    seconds = time.process_time() - started
    is_ours = type(model).__module__ == "sktop"
    if len(model.classes_) > 2:
        scores = model.decision_function(X) if is_ours else model.predict_proba(X)
        balanced = scores if is_ours else scores / np.unique(y_train, return_counts=True)[1]
        figures = {
            "top-5": topk_accuracy(y, scores, k=5, labels=model.classes_),
            "macro top-5": macro_topk(y, balanced, k=5, labels=model.classes_),
        }
    else:
        scores = model.decision_function(X) if is_ours else model.predict_proba(X)[:, 1]
        figures = {
            "TPR near 1% FPR": np.mean([tpr_at_fpr(y, scores, fpr=x) for x in LOW_FPRS]),
            "TPR near 0.1% FPR": np.mean([tpr_at_fpr(y, scores, fpr=x / 10) for x in LOW_FPRS]),
            "FPR near 95% TPR": np.mean([fpr_at_tpr(y, scores, tpr=x) for x in HIGH_TPRS]),
            "FPR at threshold": predicted[y == 0].mean(),
            "TPR at threshold": predicted[y == 1].mean(),
        }
    percent = {name: 100 * float(value) for name, value in figures.items()}
    return {**percent, "microseconds a row": 1e6 * seconds / len(y)}
