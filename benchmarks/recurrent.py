"""``objective="auto"`` against cross-entropy, for a GRU on the tokens of clothing_reviews.

OMP_NUM_THREADS=1 python -m benchmarks.recurrent FOLDER [--epochs 10] [--seeds 0 1 2 3 4]
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

from sktop import DeepTopPushClassifier
from sktop.metrics import mean_tpr

N_WORDS, LENGTH, WIDTH = 3000, 60, 32


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(N_WORDS + 2, WIDTH, padding_idx=0)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.gru(self.embedding(tokens))[0].amax(dim=1))


def tokenize(texts: pd.Series) -> np.ndarray:
    """Return each text's first words as numbers, with 0 for padding and 1 for a rare word."""
    words = texts.str.lower().str.findall(r"[a-z']+").str[:LENGTH]
    commonest = Counter(words.explode().dropna()).most_common(N_WORDS)
    numbers = {word: number for number, (word, _) in enumerate(commonest, 2)}
    return np.array([[numbers.get(x, 1) for x in row] + [0] * (LENGTH - len(row)) for row in words])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.recurrent", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    options = parser.parse_args()
    frame = pd.read_csv(options.folder / "clothing_reviews.csv.gz")
    tokens = tokenize(frame["Title"].fillna("") + " " + frame["Review Text"].fillna(""))
    found: dict[str, list[float]] = {"cross_entropy": [], "auto": []}
    for seed in options.seeds:
        X, X_test, y, y_test = train_test_split(
            tokens, frame["target"], test_size=0.3, stratify=frame["target"], random_state=seed
        )
        model = DeepTopPushClassifier(
            fpr=0.05, module=Reader, lr=0.01, max_epochs=options.epochs, random_state=seed
        )
        for objective, tprs in found.items():
            with warnings.catch_warnings(action="ignore"):
                scores = model.set_params(objective=objective).fit(X, y).score_samples(X_test)
            tprs.append(100 * mean_tpr(y_test, scores, fpr_range=(0.025, 0.075)))
    table = pd.DataFrame(found, options.seeds)
    table.loc["mean"] = table.mean()
    print("TPR near 5% FPR", table.round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
