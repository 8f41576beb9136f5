"""Smooth top-k (Berrada et al.) and noised top-k (Garcin et al.): noisy labels, and few rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.papers.command import choose_schedule
from benchmarks.papers.label_noise import redraw, similar_groups
from benchmarks.papers.splits import Rows, Split, draw_share
from benchmarks.papers.study import Config, Figures, Study, describe, spread, table
from benchmarks.papers.tasks import Task, parse_tasks

NOISES = (0.0, 0.2, 0.4, 0.6, 0.8)
SHARES = (0.05, 0.1)
# One level of each series is tuned, and its choice serves the others.
TUNED_NOISE, TUNED_SHARE = 0.6, 0.05
BUDGETS: dict[str, Config] = {
    "Fashion-MNIST": {"epochs": 6, "batch_size": 128, "share": 0.25},
    "banking77": {"epochs": 10, "batch_size": 128, "share": 1.0},
}
PAPER: Config = {"epochs": 300, "batch_size": 64, "share": 1.0}

_RATES: list[Config] = [{"lr": 3e-3}, {"lr": 1e-2}, {"lr": 3e-2}]
# The candidates that are tuned for each objective.
METHODS: dict[str, list[Config]] = {
    "cross_entropy": _RATES,
    "smooth": [
        {"lr": lr, "objective__tau": x} for lr, x in ((1e-2, 1.0), (3e-2, 1.0), (1e-2, 0.1))
    ],
    "noised_balanced": [
        {"lr": lr, "objective__epsilon": x} for lr, x in ((1e-2, 0.2), (1e-2, 1.0), (3e-2, 1.0))
    ],
    "auto": _RATES,
}


def noisy_split(task: Task, share: float, noise: float, seed: int) -> Split:
    """Validate on a tenth of the rows, and train on a share of the rest, with noisy labels."""
    rng = np.random.default_rng(seed)
    train, test = task.rows(seed)
    valid, train = draw_share(train, 0.1, rng)
    train, valid, test = task.encode(Split(draw_share(train, share, rng)[0], valid, test))
    labels = redraw(train.y, similar_groups(train, task.k), noise, rng)
    return Split(Rows(train.X, labels), valid, test)


def fit(task: Task, config: Config, seed: int) -> Figures:
    own = dict(config)
    return task.fit(noisy_split(task, own.pop("share"), own.pop("noise"), seed), own, seed)


def series(study: Study, shared: Config, name: str, levels: Sequence[float], tuned: float) -> str:
    """Return the table of all methods, with the setting `name` at each of its levels."""
    rows = []
    for objective, candidates in METHODS.items():
        own = shared | {"objective": objective}
        best = study.tune(own | {name: tuned}, candidates)
        runs = {level: study.repeat(own | best | {name: level}) for level in levels}
        cells = [spread(runs[level], "top-k") for level in levels]
        rows.append([objective, *cells, spread(runs[tuned], "top-1"), describe(best)])
    titles = [f"{name} {level}" for level in levels]
    return table(["top-k, %", *titles, f"top-1 at {tuned}", "chosen"], rows)


def main(arguments: Sequence[str] | None = None) -> None:
    options, tasks = parse_tasks(__doc__, arguments)
    for task in tasks:
        schedule = choose_schedule(options, BUDGETS[task.name], PAPER)
        few_rows = {"noise": 0.0, "batch_size": 64, "epochs": 2 * schedule["epochs"]}
        study = Study(options.results / f"smooth_top_k_{task.name}.jsonl", partial(fit, task))
        print(f"\n{task.name}, k={task.k}\n")
        print(series(study, schedule, "noise", NOISES, TUNED_NOISE), end="\n\n")
        print(series(study, few_rows, "share", SHARES, TUNED_SHARE))


if __name__ == "__main__":
    main()
