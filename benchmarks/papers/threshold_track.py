"""DeepTopPush (Mácha, Adam, Šmídl), figure 5: the tracked threshold against the true one.

The true threshold is the highest score of all training negatives. Finding it takes a pass over
them at every step, so it trains on a subset.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from skorch.callbacks import Callback
from torch import Tensor, nn

from benchmarks.papers.fashion import to_pixels
from benchmarks.papers.networks import deep_top_push_cnn
from benchmarks.papers.splits import Rows, draw_share
from benchmarks.papers.study import SEEDS, Config, Study, spread, table
from sktop import DeepTopPushClassifier

SHARED: Config = {"max_epochs": 20, "lr": 1e-4, "share": 1 / 60, "watched": 100}
TITLES = {True: "with the carried row (DeepTopPush)", False: "without it"}


class ThresholdWatch(Callback):
    """Records the batch's and the true threshold, in each step from `first_step` on."""

    def __init__(self, negatives: Tensor, first_step: int) -> None:
        self.negatives, self.first_step = negatives, first_step

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.step_, self.track_ = 0, {"batch": [], "true": []}

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        # Callbacks are not shown the carried row's score, but a hook on the module is.
        if training and self.step_ >= self.first_step:
            with torch.no_grad():
                true = max(float(net.module_(part).max()) for part in self.negatives.split(128))
            self.track_["true"].append(true)
            self.hook_ = net.module_.register_forward_hook(self._keep_scores)

    def _keep_scores(self, module: nn.Module, inputs: Any, scores: Tensor) -> None:
        self.scores_ = scores.detach().ravel()
        self.hook_.remove()

    def on_batch_end(
        self, net: Any, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        if training and self.step_ >= self.first_step:
            labels = batch[1]
            sampled, carried = self.scores_[: len(labels)], self.scores_[len(labels) :]
            self.track_["batch"].append(float(torch.cat([sampled[labels == 0], carried]).max()))
        self.step_ += training


def track(data: tuple[Rows, Rows], config: Config, seed: int) -> dict[str, list[float]]:
    """Train with the paper's batches and optimizer, and return the last steps' thresholds."""
    rng, images = np.random.default_rng(seed), data[0]
    train, rest = draw_share(Rows(images.X, (images.y == 0).astype(int)), config["share"], rng)
    valid, _ = draw_share(rest, config["share"], rng)
    steps = config["max_epochs"] * -(-len(train.y) // 32)
    watch = ThresholdWatch(to_pixels(train.X[train.y == 0]), steps - config["watched"])
    model = DeepTopPushClassifier(
        fpr=0,
        objective="deep_top_push",
        objective_params={"carry": config["carry"]},
        module=deep_top_push_cnn,
        eval_transform=to_pixels,
        optimizer=torch.optim.SGD,
        lr=config["lr"],
        weight_decay=2e-3,
        batch_size=32,
        max_epochs=config["max_epochs"],
        early_stopping=False,
        callbacks=[("watch", watch)],
        random_state=seed,
    ).fit(*train, X_val=valid.X, y_val=valid.y)
    return dict(model.net_.callbacks_)["watch"].track_


def plot(tracks: dict[bool, dict[str, list[float]]], path: Path) -> None:
    figure = Figure(figsize=(7.2, 2.6), layout="constrained")
    for axes, (carry, own) in zip(figure.subplots(1, 2, sharey=True), tracks.items(), strict=True):
        axes.plot(own["batch"], color="tab:blue", linewidth=1, label="the batch's threshold")
        axes.plot(own["true"], "k--", linewidth=1, label="the true threshold")
        axes.set(title=TITLES[carry], xlabel="step")
    figure.axes[0].set_ylabel("score")
    figure.axes[0].legend(loc="upper left", frameon=False)
    figure.savefig(path, dpi=100)


def figure_5(study: Study) -> Iterator[tuple[str, str]]:
    tracks = {x: [study.run(SHARED | {"carry": x}, seed) for seed in SEEDS] for x in TITLES}
    rows = []
    for carry, runs in tracks.items():
        gaps = np.array([np.subtract(run["true"], run["batch"]) for run in runs])
        rows.append([TITLES[carry], spread(100 * (gaps < 1e-4).mean(1)), f"{gaps.mean():.3f}"])
    path = study.path.with_name("threshold_track.png")
    plot({carry: runs[0] for carry, runs in tracks.items()}, path)
    yield str(path), table(["", "steps with the true threshold, %", "mean shortfall"], rows)
