"""DeepTopPush (Mácha, Adam, Šmídl), table 3: Fashion-MNIST's class 0 against the rest."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.papers.command import choose_schedule, make_parser
from benchmarks.papers.fashion import load_fashion, to_pixels
from benchmarks.papers.libauc_peer import Scorer, fit_partial_auc
from benchmarks.papers.networks import deep_top_push_cnn
from benchmarks.papers.schedule import cosine_schedule
from benchmarks.papers.splits import Rows, Split, draw_share
from benchmarks.papers.study import Config, Figures, Study, describe, spread, table
from sktop import DeepTopPushClassifier
from sktop.metrics import mean_tpr, tpr_at_fpr

BUDGET: Config = {"epochs": 4, "batch_size": 64, "sgd": False}
PAPER: Config = {"epochs": 200, "batch_size": 32, "sgd": True}
FIGURES = {"top": "above the 2nd negative", "0.1%": "at 0.1% FPR", "1%": "at 1% FPR"}


def methods(full: bool) -> dict[str, tuple[Config, list[Config]]]:
    """Return each method's fixed settings, and the candidates that are tuned."""
    low, high = (1e-4, 1e-3) if full else (2e-3, 4e-3)
    rates: list[Config] = [{"lr": low}, {"lr": high}]
    batches: list[Config] = [{"lr": low}, {"lr": high, "objective__positive_share": 0.25}]
    # DeepTopPush collapses at the higher rate, so it and the baseline also try a lower one.
    wider = [*batches, {"lr": low / 4}]
    balanced = {"objective": "cross_entropy", "fpr": 0.01, "objective__positive_share": 0.5}
    chosen: dict[str, tuple[Config, list[Config]]] = {
        "cross-entropy": (balanced, wider),
        "DeepTopPush": ({"objective": "deep_top_push", "fpr": 0}, wider),
        "Pat&Mat-NP": ({"objective": "pat_mat_np", "fpr": 0.01}, batches),
        '"auto", fpr=0.01': ({"objective": "auto", "fpr": 0.01}, rates),
        '"auto", fpr=0': ({"objective": "auto", "fpr": 0}, rates),
    }
    if find_spec("libauc") is None:
        print("LibAUC is not installed, so it is left out.")
    else:
        strengths: list[Config] = [{"Lambda": 1.0}, {"Lambda": 0.1}]
        chosen["LibAUC"] = ({"objective": "libauc", "lr": 2e-3, "margin": 1.0}, strengths)
    return chosen


def one_against_rest(train: Rows, test: Rows, seed: int) -> Split:
    """Make class 0 the positives, and set a tenth of the training rows aside for validation."""
    valid, train = draw_share(train, 0.1, np.random.default_rng(seed))
    return Split(*(Rows(X, (y == 0).astype(np.int64)) for X, y in (train, valid, test)))


def tpr_at_top(y: NDArray[np.int64], scores: NDArray[np.float64]) -> float:
    """Return the share of positives above the second-highest negative."""
    return float(np.mean(scores[y == 1] > np.sort(scores[y == 0])[-2]))


def make_model(config: Config, n_rows: int, seed: int) -> DeepTopPushClassifier:
    own = dict(config)
    epochs, batch_size = own.pop("epochs"), own.pop("batch_size")
    training: dict[str, Any] = cosine_schedule(n_rows, epochs, batch_size)
    if own.pop("sgd"):
        # A constant rate. The paper's penalty of 1e-3 Σw² has the gradient 2e-3 w.
        training.update(optimizer=torch.optim.SGD, weight_decay=2e-3, callbacks=None)
    model = DeepTopPushClassifier(
        module=deep_top_push_cnn, eval_transform=to_pixels, random_state=seed, **training
    )
    return model.set_params(**own)


def fit(train: Rows, test: Rows, config: Config, seed: int) -> Figures:
    train, valid, test = one_against_rest(train, test, seed)
    if config["objective"] == "libauc":

        def validate(scorer: Scorer) -> float:
            return mean_tpr(valid.y, scorer(valid.X), fpr_range=(0, 0.02))

        scorer = fit_partial_auc(train, config, seed, validate)
        valid_score = validate(scorer)
    else:
        model = make_model(config, len(train.y), seed).fit(*train, X_val=valid.X, y_val=valid.y)
        scorer = model.score_samples
        valid_score = max(row["valid_score"] for row in model.history_)
    scores = scorer(test.X)
    return {
        "valid": valid_score,
        "top": tpr_at_top(test.y, scores),
        "0.1%": tpr_at_fpr(test.y, scores, fpr=0.001),
        "1%": tpr_at_fpr(test.y, scores, fpr=0.01),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--methods", nargs="+", help="only these rows of the table")
    options = parser.parse_args(arguments)
    known = methods(options.full)
    if not set(options.methods or ()) <= set(known):
        parser.error(f"--methods takes names from {list(known)}")
    schedule = choose_schedule(options, BUDGET, PAPER)
    data = load_fashion(options.fashion)
    study = Study(options.results / "deep_top_push.jsonl", partial(fit, *data))
    rows = []
    for name in options.methods or known:
        fixed, candidates = known[name]
        best = study.tune(schedule | fixed, candidates)
        runs = study.repeat(schedule | fixed | best)
        rows.append([name, *(spread(runs, figure) for figure in FIGURES), describe(best)])
    print(table(["TPR, %", *FIGURES.values(), "chosen"], rows))


if __name__ == "__main__":
    main()
