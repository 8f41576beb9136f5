"""The two data sets of the top-k experiments, and how a model is fitted on each."""

import argparse
import csv
import gzip
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from benchmarks.papers.command import make_parser
from benchmarks.papers.fashion import load_fashion, to_pixels
from benchmarks.papers.networks import bag_of_words_mlp, small_cnn
from benchmarks.papers.schedule import cosine_schedule
from benchmarks.papers.splits import Rows, Split
from benchmarks.papers.study import Config, Figures
from sktop import TopKClassifier


@dataclass(frozen=True)
class Task:
    """A data set: its k, its training and test rows for a seed, and the estimator's arguments."""

    name: str
    k: int
    rows: Callable[[int], tuple[Rows, Rows]]
    arguments: dict[str, Any]
    is_text: bool = False

    def encode(self, split: Split) -> Split:
        """Turn text into TF-IDF values, with the vocabulary of the training rows."""
        if not self.is_text:
            return split
        words = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit(split.train.X)
        return Split(*(Rows(words.transform(X), y) for X, y in split))

    def fit(self, split: Split, config: Config, seed: int, average: str = "micro") -> Figures:
        """Fit on encoded rows, and return the top-k and top-1 accuracies."""
        own = dict(config)
        model = TopKClassifier(
            k=self.k,
            average=average,
            random_state=seed,
            **self.arguments,
            **cosine_schedule(len(split.train.y), own.pop("epochs"), own.pop("batch_size")),
        ).set_params(**own)
        model.fit(*split.train, X_val=split.valid.X, y_val=split.valid.y)
        return {
            "valid": model.score(*split.valid),
            "top-k": model.score(*split.test),
            "top-1": float(np.mean(model.predict(split.test.X) == split.test.y)),
        }


def fashion_task(folder: Path) -> Task:
    train, test = load_fashion(folder)
    arguments = {"module": small_cnn, "eval_transform": to_pixels}
    return Task("Fashion-MNIST", 2, lambda seed: (train, test), arguments)


def banking_task(folder: Path) -> Task:
    """Read banking77.csv.gz, with the columns text and target. A seed draws 30% for the test."""
    with gzip.open(folder / "banking77.csv.gz", "rt", encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    texts = np.array([record["text"] for record in records], dtype=object)
    labels = np.unique([record["target"] for record in records], return_inverse=True)[1]

    def rows(seed: int) -> tuple[Rows, Rows]:
        train, test = train_test_split(
            np.arange(len(labels)), test_size=0.3, stratify=labels, random_state=seed
        )
        return Rows(texts, labels).take(train), Rows(texts, labels).take(test)

    return Task("banking77", 5, rows, {"module": bag_of_words_mlp}, is_text=True)


def parse_tasks(
    description: str | None, arguments: Sequence[str] | None
) -> tuple[argparse.Namespace, list[Task]]:
    """Return a top-k script's options, and the data sets that they ask for."""
    parser = make_parser(description)
    parser.add_argument("--data", type=Path, help="the folder of banking77.csv.gz, to run it too")
    options = parser.parse_args(arguments)
    banking = [banking_task(options.data)] if options.data else []
    return options, [fashion_task(options.fashion), *banking]
