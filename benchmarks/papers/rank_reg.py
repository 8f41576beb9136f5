"""RankReg (Mohammadi, Zhao, Zhai, Tung), table 1: pairs of Fashion-MNIST's classes at 1:100."""

import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.papers.command import choose_schedule, make_parser
from benchmarks.papers.fashion import load_fashion, to_jittered_pixels, to_pixels
from benchmarks.papers.networks import small_cnn
from benchmarks.papers.schedule import cosine_schedule
from benchmarks.papers.splits import Rows, Split, draw
from benchmarks.papers.study import Config, Figures, Study, describe, spread, table
from sktop import RankRegClassifier
from sktop.metrics import fpr_at_tpr

# (positive, negative): shirt and T-shirt, coat and pullover, sneaker and ankle boot.
PAIRS = ((6, 0), (4, 2), (7, 9))
RATES = {"98%": 0.98, "95%": 0.95, "92%": 0.92}
BUDGET: Config = {"epochs": 10, "jitter": True}
# The paper averages ten networks, and does not state its number of epochs.
PAPER: Config = {"epochs": 100, "jitter": True, "n_members": 10}

_STEP_SIZES: list[Config] = [{"lr": 1e-3}, {"lr": 3e-3}, {"lr": 1e-2}]
# Each method's fixed settings, and the candidates that are tuned.
METHODS: dict[str, tuple[Config, list[Config]]] = {
    "BCE": ({"objective": "cross_entropy"}, [*_STEP_SIZES, {"lr": 3e-2}]),
    "with the buffer": ({"objective": "rank_reg", "objective__weight": 0}, _STEP_SIZES),
    "with RankReg": (
        {"objective": "rank_reg"},
        [
            {"lr": 3e-3},
            {"lr": 3e-3, "objective__gamma": 100},
            {"lr": 1e-3, "objective__weight": 0.1},
            {"lr": 1e-2, "objective__weight": 0.1},
        ],
    ),
    "with ALM": (
        {"objective": "alm"},
        [{"lr": 3e-3, "objective__mu": mu} for mu in (1e-5, 1e-3, 1e-1)],
    ),
    '"auto"': ({"objective": "auto"}, _STEP_SIZES),
}


def imbalanced_pair(train: Rows, test: Rows, pair: tuple[int, int], seed: int) -> Split:
    """Train on one positive to 100 negatives; validate on a 60th of each class, as published."""
    rng, (positive, negative) = np.random.default_rng(seed), pair
    n_valid = max(2, np.count_nonzero(train.y == negative) // 60)
    valid, rest = draw(train, dict.fromkeys(pair, n_valid), rng)
    n_negatives = np.count_nonzero(rest.y == negative)
    train, _ = draw(rest, {negative: n_negatives, positive: max(2, n_negatives // 100)}, rng)
    parts = train, valid, test.take(np.isin(test.y, pair))
    return Split(*(Rows(X, (y == positive).astype(np.int64)) for X, y in parts))


def fit_pair(split: Split, config: Config, seed: int) -> Figures:
    own = dict(config)
    model = RankRegClassifier(
        tpr=0.95,
        module=small_cnn,
        train_transform=to_jittered_pixels if own.pop("jitter") else None,
        eval_transform=to_pixels,
        random_state=seed,
        **cosine_schedule(len(split.train.y), own.pop("epochs"), own.pop("batch_size")),
    ).set_params(**own)
    model.fit(*split.train, X_val=split.valid.X, y_val=split.valid.y)
    scores = model.score_samples(split.test.X)
    return {
        "valid": max(row["valid_score"] for row in model.history_),
        **{name: fpr_at_tpr(split.test.y, scores, tpr=rate) for name, rate in RATES.items()},
    }


def fit(train: Rows, test: Rows, config: Config, seed: int) -> Figures:
    """Return the means over the pairs, and each pair's FPR at 95% TPR."""
    each = {
        pair: fit_pair(imbalanced_pair(train, test, pair, seed), config, seed) for pair in PAIRS
    }
    means = {name: statistics.mean(x[name] for x in each.values()) for name in ("valid", *RATES)}
    return means | {f"{a} v {b}": figures["95%"] for (a, b), figures in each.items()}


def with_batches(config: Config) -> Config:
    """Give all methods as many steps of 64 rows, of which a buffer supplies half."""
    if config["objective"] == "rank_reg":
        return config | {"batch_size": 32}
    return config | {"batch_size": 64, "epochs": 2 * config["epochs"]}


def main(arguments: Sequence[str] | None = None) -> None:
    options = make_parser(__doc__).parse_args(arguments)
    schedule = choose_schedule(options, BUDGET, PAPER)
    study = Study(options.results / "rank_reg.jsonl", partial(fit, *load_fashion(options.fashion)))
    figures, rows = [*RATES, *(f"{a} v {b}" for a, b in PAIRS)], []
    for name, (fixed, candidates) in METHODS.items():
        shared = with_batches(schedule | fixed)
        best = study.tune(shared, candidates)
        runs = study.repeat(shared | best)
        rows.append([name, *(spread(runs, figure) for figure in figures), describe(best)])
    print(table(["FPR, %", *figures, "chosen"], rows))


if __name__ == "__main__":
    main()
