"""Run the papers' experiments, and print their tables."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.papers import deep_top_push, rank_reg, threshold_track, top_k
from benchmarks.papers.cifar import load_cifar
from benchmarks.papers.fashion import load_fashion
from benchmarks.papers.study import Study

# Each experiment's tables, its fit, and the reader of its data.
EXPERIMENTS = {
    "label_noise": (top_k.label_noise, top_k.fit, load_cifar),
    "few_rows": (top_k.few_rows, top_k.fit, load_cifar),
    "noised_settings": (top_k.noised_settings, top_k.fit, load_cifar),
    "long_tail": (top_k.long_tail, top_k.fit, load_cifar),
    "base_losses": (rank_reg.base_losses, rank_reg.fit, load_cifar),
    "ablations": (rank_reg.ablations, rank_reg.fit, load_cifar),
    "multi_class": (rank_reg.multi_class, rank_reg.fit_multi_class, load_cifar),
    "at_the_top": (deep_top_push.at_the_top, deep_top_push.fit, load_cifar),
    "cnn": (deep_top_push.cnn, deep_top_push.fit_cnn, load_fashion),
    "figure_5": (threshold_track.figure_5, threshold_track.track, load_fashion),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("experiment", choices=EXPERIMENTS)
    add("data", type=Path, help="the embeddings; for cnn and figure_5, Fashion-MNIST's folder")
    add("--results", type=Path, default=Path("results/papers"), help="where fits are recorded")
    add("--epochs", type=int, help="train for so many epochs")
    options = parser.parse_args(arguments)
    tables, fit, load = EXPERIMENTS[options.experiment]
    path = options.results / f"{fit.__module__.split('.')[-1]}.{fit.__name__}.jsonl"
    overrides = {"max_epochs": options.epochs} if options.epochs else {}
    for title, table in tables(Study(path, partial(fit, load(options.data)), overrides)):
        print(f"{title}\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
