"""Scoring each member on all of its validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sktop.data.rows import Indices
from sktop.thresholds import Target
from sktop.training.feeds import Feed, MemberScores, chunks
from sktop.training.measures import Measure
from sktop.training.problem import Labelled
from sktop.training.ranks import Ranks


@dataclass(frozen=True)
class Verdict:
    """One validation: the members' mean error and threshold, and each one's AUC if asked for."""

    error: float
    threshold: float | None
    aucs: NDArray[np.float64] | None


def divergence(what: str) -> ValueError:
    """Return the error for a fit whose numbers have run away."""
    return ValueError(
        f"Training diverged: {what}. Lower lr, or scale your own module's input, as with "
        "StandardScaler; a GradientNormClipping callback may help too."
    )


class Validator:
    """The members' validation rows, and the means to score them."""

    def __init__(
        self,
        data: Labelled,
        folds: list[Indices],
        feed: Feed,
        measure: Measure,
        batch_size: int,
        ranks: Ranks,
    ) -> None:
        self.data, self.feed, self.measure = data, feed, measure
        self.batch_size, self.ranks = batch_size, ranks
        self.sizes = [len(fold) for fold in folds]
        # Shorter folds are padded with repeats, which `judge` leaves out again.
        self.indices = np.zeros((len(folds), max(self.sizes)), dtype=folds[0].dtype)
        for padded, fold in zip(self.indices, folds, strict=True):
            padded[:] = np.resize(fold if len(fold) else max(folds, key=len), len(padded))

    @torch.no_grad()
    def batches(self, scorer: MemberScores, indices: Indices) -> Iterator[tuple[Tensor, Indices]]:
        """Yield scores (members, rows, outputs) on the CPU, with their rows' indices."""
        scorer.eval()
        for job, ahead in self.feed.prefetch(chunks(indices, self.batch_size)):
            yield scorer(self.feed.load(job, ahead), job[0].shape[1]).float().cpu(), job[0]

    def judge(self, scorer: MemberScores, *, with_auc: bool = False) -> Verdict:
        """Measure a module. The ranks divide the rows, and all reach the same verdict."""
        share = self.indices[:, self.ranks.share(self.indices.shape[1])]
        # Filled in place. Small tensors kept from each batch would pin the freed large ones'
        # memory, which can add hundreds of bytes a row.
        own = np.empty((*share.shape, self.measure.summary_size), dtype=np.float32)
        done, finite = 0, True
        for scores, rows in self.batches(scorer, share):
            finite &= bool(scores.isfinite().all())
            labels = torch.from_numpy(self.data.codes[rows].astype(np.int64))
            own[:, done : done + rows.shape[1]] = self.measure.summarize(scores, labels).numpy()
            done += rows.shape[1]
        gathered = self.ranks.everyone((own, finite))
        if not all(finite for _, finite in gathered):
            raise divergence("the validation scores are not finite")
        summaries = np.concatenate([part for part, _ in gathered], axis=1)

        errors, totals, thresholds, aucs = [], [], [], []
        for summary, rows, size in zip(summaries, self.indices, self.sizes, strict=True):
            if size == 0:
                continue
            codes = self.data.codes[rows[:size]]
            weights = self.measure.weights(codes, self.data.weights_of(rows[:size]))
            errors.append(self.measure.error(summary[:size], codes, weights))
            totals.append(weights.sum())
            if isinstance(self.measure.goal, Target):
                thresholds.append(self.measure.threshold(summary[:size], codes, weights))
            if with_auc:
                aucs.append(self.measure.auc(summary[:size], codes, weights))
        return Verdict(
            float(np.average(errors, weights=totals)),
            float(np.mean(thresholds)) if thresholds else None,
            np.array(aucs) if with_auc else None,
        )
