"""Imbalanced noised top-k (Garcin, Servajean, Joly, Salmon): macro top-k on a long tail."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.papers.command import choose_schedule
from benchmarks.papers.splits import Rows, Split, draw, draw_share
from benchmarks.papers.study import Config, Figures, Study, describe, spread, table
from benchmarks.papers.tasks import Task, parse_tasks

BUDGETS: dict[str, Config] = {
    "Fashion-MNIST": {"epochs": 6, "batch_size": 128},
    "banking77": {"epochs": 20, "batch_size": 128},
}
PAPER: Config = {"epochs": 100, "batch_size": 128}

_RATES: list[Config] = [{"lr": lr} for lr in (3e-3, 1e-2, 2e-2, 3e-2)]
_MARGINS: list[Config] = [
    {"lr": lr, "objective__max_margin": x} for lr, x in ((1e-2, 0.2), (1e-2, 0.4), (3e-2, 0.4))
]
_MORE_NOISE: Config = {"lr": 1e-2, "objective__max_margin": 0.2, "objective__epsilon": 0.05}
_COSINE: Config = {"module__cosine": True}
# Each objective's fixed settings, and the candidates that are tuned.
METHODS: dict[str, tuple[Config, list[Config]]] = {
    "cross_entropy": ({}, _RATES),
    "focal": ({}, _RATES),
    "ldam": (_COSINE, [*_MARGINS, {"lr": 3e-3}]),
    "noised_imbalanced": (_COSINE | {"objective__epsilon": 0.01}, [*_MARGINS, _MORE_NOISE]),
    "logit_adjusted": ({}, _RATES),
    "auto": ({}, _RATES),
}


def long_tailed(rows: Rows, ratio: float, rng: np.random.Generator) -> Rows:
    """Keep class sizes that fall geometrically, by `ratio` from the largest class to the least."""
    sizes = np.bincount(rows.y)
    order = np.argsort(-sizes, kind="stable")
    wanted = np.geomspace(sizes.max(), sizes.max() / ratio, len(sizes)).round().clip(min=1)
    counts = np.minimum(wanted, sizes[order]).astype(int)
    return draw(rows, dict(zip(order, counts, strict=True)), rng)[0]


def fit(task: Task, config: Config, seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    train, test = task.rows(seed)
    valid, train = draw_share(train, 0.1, rng)
    split = task.encode(Split(long_tailed(train, 100, rng), valid, test))
    return task.fit(split, config, seed, average="macro")


def main(arguments: Sequence[str] | None = None) -> None:
    options, tasks = parse_tasks(__doc__, arguments)
    for task in tasks:
        schedule = choose_schedule(options, BUDGETS[task.name], PAPER)
        study = Study(options.results / f"long_tail_{task.name}.jsonl", partial(fit, task))
        rows = []
        for objective, (fixed, candidates) in METHODS.items():
            shared = schedule | fixed | {"objective": objective}
            best = study.tune(shared, candidates)
            rows.append([objective, spread(study.repeat(shared | best), "top-k"), describe(best)])
        print(f"\n{task.name}\n")
        print(table(["", f"macro top-{task.k}, %", "chosen"], rows))


if __name__ == "__main__":
    main()
