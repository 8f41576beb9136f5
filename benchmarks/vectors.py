"""What a column of vectors gains beside a text, and what it costs where it says nothing.

    python -m benchmarks.vectors FOLDER [--seeds 0 1 2] [--only tickets unrelated]

The tickets need sentence-transformers, which downloads a model. Their vectors are kept in results/.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.tables.protocol import Table, measure
from sktop import DeepTopPushClassifier, TopKClassifier

TRAINING_ROWS = 7000
OFF_TOPIC_SETS, OFF_TOPIC_ROWS = ("trec50", "clinc150_imbalanced"), 1000
LENGTH = 384


@Memory("results/vectors", verbose=0).cache
def embed(texts: list[str]) -> tuple[np.ndarray, float]:
    """Return the texts' vectors, and the CPU seconds that each took."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    started = time.process_time()
    return model.encode(texts), (time.process_time() - started) / len(texts)


def with_vectors(texts: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"text": texts, "vector": list(embed(texts.tolist())[0])})


def tickets(folder: Path, seed: int) -> list[dict]:
    """Answer banking questions at a precision of 98%. Those of two other sets are off topic."""
    frame = Table(folder / "banking77.csv.gz").frame
    others = {name: Table(folder / f"{name}.csv.gz").frame["text"] for name in OFF_TOPIC_SETS}
    others = {k: with_vectors(x.sample(OFF_TOPIC_ROWS, random_state=0)) for k, x in others.items()}
    X, y = with_vectors(frame["text"]), frame["target"].to_numpy()
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=TRAINING_ROWS, stratify=y, random_state=seed
    )
    rows = []
    for columns in (["text"], ["text", "vector"]):
        started = time.process_time()
        model = TopKClassifier(k=1, precision=0.98, random_state=seed).fit(X[columns], y)
        seconds = time.process_time() - started
        is_answered = model.predict_set(X_test[columns]).any(axis=1)
        rows.append(
            {
                "case": " and ".join(columns),
                "answered": 100 * is_answered.mean(),
                "right": 100 * (model.predict(X_test[columns]) == y_test)[is_answered].mean(),
                **{k: 100 * model.predict_set(x[columns]).any(1).mean() for k, x in others.items()},
                "seconds": seconds,
                "ms to embed a row": 1000 * embed(frame["text"].tolist())[1] * (len(columns) - 1),
            }
        )
    return rows


def unrelated(folder: Path, seed: int) -> list[dict]:
    rows, rng = [], np.random.default_rng(seed)
    for name in ("annthyroid", "polish_bankruptcy"):
        plain = Table(folder / f"{name}.csv.gz").split(seed)
        X, X_test = (x.assign(vector=list(rng.normal(size=(len(x), LENGTH)))) for x in plain[:2])
        noisy = plain._replace(X_train=X, X_test=X_test)
        for case, split in ((name, plain), (f"{name} with noise", noisy)):
            model = DeepTopPushClassifier(random_state=seed).fit(split.X_train, split.y_train)
            rows.append({"case": case, "TPR": measure(model, split)["TPR near 1% FPR"]})
    return rows


def main() -> None:
    cases = {"tickets": tickets, "unrelated": unrelated}
    parser = argparse.ArgumentParser("python -m benchmarks.vectors", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        TopKClassifier(k=1, max_epochs=1).fit(*load_iris(return_X_y=True))  # imports
        for name in options.only:
            rows = [row for seed in options.seeds for row in cases[name](options.folder, seed)]
            print(pd.DataFrame(rows).groupby("case").mean().round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
