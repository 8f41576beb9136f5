"""Scoring each member on all of its validation rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from sktop.data.dataset import Scored
from sktop.goals.base import Rule
from sktop.modules.ensemble import Mixture
from sktop.training.logs import divergence
from sktop.training.plan import Plan
from sktop.training.task import Loader, chunks
from sktop.typing import Array, Floats, Indices

# Unless they set the threshold, out-of-fold scores are a sample of this many scores, or rows.
_MAX_SCORES = 500_000
_MIN_ROWS = 1000


@torch.no_grad()
def score_rows(
    mixture: Mixture, loader: Loader, indices: Indices, batch_size: int
) -> Iterator[tuple[Tensor, Indices]]:
    """Yield `Mixture.mean_and_each` of each batch on the CPU, with its indices (members, rows)."""
    mixture.eval()
    for job, ahead in loader.prefetch(chunks(indices, batch_size)):
        yield mixture.mean_and_each(loader.load(job, ahead)).cpu(), job[0]


class Validation:
    """Measures the mixture, with the weights that it holds, by the goal's validation metric."""

    def __init__(self, plan: Plan, mixture: Mixture, loader: Loader) -> None:
        task = plan.task
        self.plan, self.mixture, self.loader = plan, mixture, loader
        self.data, self.goal, self.metric = task.validation, task.goal, task.goal.validation
        folds = [task.validation_rows(member) for member in range(plan.n_members)]
        self.sizes = [len(fold) for fold in folds]
        # Shorter folds are padded with repeats, which are left out again after scoring.
        self.indices = np.zeros((len(folds), max(self.sizes)), dtype=folds[0].dtype)
        for padded, fold in zip(self.indices, folds, strict=True):
            padded[:] = np.resize(fold if len(fold) else max(folds, key=len), len(padded))
        given = task.split.validation
        counts = task.class_counts if given is None else given.counts(given.active).astype(float)
        self.class_weights = self.metric.class_weights(counts)
        self.summaries: Array = np.empty(0)

    def batches(self, indices: Indices) -> Iterator[tuple[Tensor, Indices]]:
        return score_rows(self.mixture, self.loader, indices, self.plan.validation_batch)

    def measure(self) -> tuple[float, list[float]]:
        """Return the mixture's error, and each network's. The ranks share the rows, and agree."""
        processes, n_networks = self.plan.processes, len(self.mixture.networks)
        processes.agree_on(self.mixture.buffers())
        share = self.indices[:, processes.share(self.indices.shape[1])]
        width = self.metric.summarize(np.zeros((1, self.goal.n_outputs)), np.zeros(1, int)).shape[1]
        # Filled in place. Small arrays kept from each batch would pin the freed large ones'
        # memory, which can add hundreds of bytes a row.
        local = np.empty((n_networks + (n_networks > 1), *share.shape, width), dtype=np.float32)
        done, finite = 0, True
        for scores, rows in self.batches(share):
            finite &= bool(scores.isfinite().all())
            summary = self.metric.summarize(scores.numpy(), self.data.codes[rows][None])
            local[:, :, done : done + rows.shape[1]] = summary
            done += rows.shape[1]
        parts, are_finite = zip(*processes.all_gather((local, finite)), strict=True)
        if not all(are_finite):
            raise divergence("the validation scores are not finite")
        summaries = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        self.summaries = summaries[0].copy()
        errors = [self._error(summary) for summary in summaries]
        return errors[0], errors[-n_networks:]

    def rules(self) -> list[Rule]:
        """Return each member's operating point, as of the last `measure`."""
        return [self.metric.empirical_rule(*member) for member in self._members(self.summaries)]

    def aucs(self) -> list[float]:
        """Return each member's AUC, as of the last `measure`."""
        return [
            roc_auc_score(codes == self.goal.positive, summary[:, 0], sample_weight=weights)
            for summary, codes, weights in self._members(self.summaries)
        ]

    def _error(self, summaries: Array) -> float:
        errors = [
            (self.metric.error(*member), member[2].sum()) for member in self._members(summaries)
        ]
        return float(np.average([error for error, _ in errors], weights=[w for _, w in errors]))

    def _members(self, summaries: Array) -> Iterator[tuple[Array, Array, Floats]]:
        """Yield the summaries, the codes and the weights of each member's rows."""
        for summary, rows, size in zip(summaries, self.indices, self.sizes, strict=True):
            if size:
                yield summary[:size], self.data.codes[rows[:size]], self._weights(rows[:size])

    def _weights(self, rows: Indices) -> Floats:
        weights = self.data.weights_of(rows)
        return self.class_weights[self.data.codes[rows]] * (1.0 if weights is None else weights)

    def out_of_fold(self) -> Scored:
        """Return the members' scores of their own rows, weighted as validation weighs them."""
        (n_members, n_rows), n_outputs = self.indices.shape, self.goal.n_outputs
        wanted = max(_MAX_SCORES // n_outputs, _MIN_ROWS) // n_members + 1
        wanted = n_rows if self.plan.task.split.cross_fit else min(wanted, n_rows)
        positions = np.unique(np.linspace(0, n_rows - 1, wanted).round().astype(int))
        rows, real = self.indices[:, positions], positions < np.array(self.sizes)[:, None]
        scores, done = np.empty((*rows.shape, n_outputs)), 0
        for found, _ in self.batches(rows):
            scores[:, done : done + found.shape[2]] = found[0].numpy()
            done += found.shape[2]
        return replace(
            self.data.scored(rows[real], scores[real]), weights=self._weights(rows[real])
        )
