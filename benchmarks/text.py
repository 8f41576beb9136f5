"""Raw frames with free text, against the same estimator and logistic regression behind TF-IDF.

python -m benchmarks.text FOLDER [--seeds 0 1 2] [--models raw pipeline logistic]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier
from sktop.metrics import fpr_at_tpr, topk_accuracy, tpr_at_fpr

# Each table with its columns of free text and an estimator.
CASES = [
    ("clothing_reviews", ["Title", "Review Text"], DeepTopPushClassifier),
    ("clothing_reviews", ["Title", "Review Text"], RankRegClassifier),
    ("trec50", ["text"], TopKClassifier),
    ("banking77", ["text"], TopKClassifier),
    ("clinc150_imbalanced", ["text"], TopKClassifier),
]
MODELS = ["raw", "pipeline", "logistic"]


def behind_tfidf(estimator: BaseEstimator, X: pd.DataFrame, texts: list[str]) -> Pipeline:
    """Return a Pipeline with a vectorizer for each text, one-hot categories and scaled numbers."""
    numbers = make_column_selector(dtype_include="number")(X)
    columns = make_column_transformer(
        *((TfidfVectorizer(sublinear_tf=True), name) for name in texts),
        (StandardScaler(), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=1,
    )
    return make_pipeline(columns, estimator)


def figures(cls: type, y: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Return the figures that an estimator is for. A mean over nearby rates is steadier."""
    if cls is TopKClassifier:
        return {f"top-{k}": topk_accuracy(y, scores, k=k, labels=classes) for k in (5, 1)}
    if cls is DeepTopPushClassifier:
        tprs = [tpr_at_fpr(y, scores, fpr=x) for x in np.linspace(0.005, 0.02, 16)]
        return {"TPR near 1% FPR": float(np.mean(tprs))}
    fprs = [fpr_at_tpr(y, scores, tpr=x) for x in np.linspace(0.925, 0.975, 11)]
    return {"FPR near 95% TPR": float(np.mean(fprs))}


def run(frame: pd.DataFrame, texts: list[str], cls: type, name: str, seed: int) -> pd.Series:
    """Fit one model on a stratified 70:30 split. Return its figures in percent, and its time."""
    X, y = frame.drop(columns="target"), frame["target"].to_numpy()
    model = (
        LogisticRegression(C=10, max_iter=1000) if name == "logistic" else cls(random_state=seed)
    )
    if name != "raw":
        X, model = X.fillna(dict.fromkeys(texts, "")), behind_tfidf(model, X, texts)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    started = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - started
    found = figures(cls, y_test, model.decision_function(X_test), model.classes_)
    return pd.Series({**{key: 100 * x for key, x in found.items()}, "seconds": seconds})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.csv.gz, with labels in `target`")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    # The first fit of a process pays for imports.
    TopKClassifier(k=1, max_epochs=1, early_stopping=False).fit(
        np.arange(200)[:, None], np.arange(200) % 2
    )
    for table, texts, cls in CASES:
        frame = pd.read_csv(args.folder / f"{table}.csv.gz")
        for name in args.models:
            runs = pd.DataFrame([run(frame, texts, cls, name, seed) for seed in args.seeds])
            means = (f"{key} {x.mean():.1f} ± {x.sem():.1f}" for key, x in runs.items())
            print(table, cls.__name__, name, *means, sep=" | ", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
