"""Scoring each member on all of its validation rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from sktop.data.dataset import Data, Scored
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.callbacks.logs import divergence
from sktop.training.task import Hyperparameters, Loader, Task
from sktop.typing import Array, Floats, Indices

# Unless they set the threshold, out-of-fold scores are a sample of this many scores, or rows.
_MAX_SCORES = 500_000
_MIN_ROWS = 1000


class Validation(BuiltinCallback):
    """Measures the members at each check, and records an epoch by its best check."""

    def __init__(self, task: Task, hyper: Hyperparameters, loader: Loader) -> None:
        self.data: Data = task.validation
        self.goal, self.loader, self.cross_fit = task.goal, loader, task.split.cross_fit
        folds = [task.validation_rows(member) for member in range(hyper.n_members)]
        self.sizes = [len(fold) for fold in folds]
        # Shorter folds are padded with repeats, which are left out again after scoring.
        self.indices = np.zeros((len(folds), max(self.sizes)), dtype=folds[0].dtype)
        for padded, fold in zip(self.indices, folds, strict=True):
            padded[:] = np.resize(fold if len(fold) else max(folds, key=len), len(padded))
        given = task.split.validation
        counts = task.class_counts if given is None else given.counts(given.active).astype(float)
        self.class_weights = self.goal.validation.class_weights(counts)
        self.summaries: Array = np.empty(0)

    def on_batch_end(self, net: Any, batch: Any, training: bool, **kwargs: Any) -> None:
        if not (training and batch.is_check):
            return
        net.averaging.swap_in(average=True)
        (error, by_kind), row = self.measure(net), net.history[-1]
        if error <= row.get("valid_loss", math.inf):
            row.update(valid_loss=error, valid_score=1 - error)
            rules = [
                self.goal.validation.rough_rule(*member) for member in self._members(self.summaries)
            ]
            net.rule = rules[0]
            if net.rule.decision_threshold is not None:
                row["threshold"] = float(
                    np.array([rule.decision_threshold for rule in rules]).mean()
                )
        if net.stopping.stops_early:
            row["best"] = net.stopping.observe(net, by_kind) or row.get("best", False)
        net.averaging.swap_in(average=False)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        *earlier, last = (row.get("valid_loss", math.inf) for row in net.history)
        net.history.record("valid_loss_best", last < min(earlier, default=math.inf))
        if net.steps.criterion.needs_auc:
            aucs = [
                roc_auc_score(codes == self.goal.positive, summary[:, 0], sample_weight=weights)
                for summary, codes, weights in self._members(self.summaries)
            ]
            net.steps.criterion.after_epoch(aucs)

    def measure(self, net: Any) -> tuple[float, list[float]]:
        """Return the members' mean error, and each kind's. The ranks share the rows, and agree."""
        processes, n_kinds = net.steps.processes, len(net.steps.scorer.members)
        processes.agree_on_buffers(net.module_)
        share = self.indices[:, processes.share(self.indices.shape[1])]
        width = self.goal.validation.summarize(
            np.zeros((1, self.goal.n_outputs)), np.zeros(1, int)
        ).shape[1]
        # Filled in place. Small arrays kept from each batch would pin the freed large ones'
        # memory, which can add hundreds of bytes a row.
        local = np.empty((n_kinds + (n_kinds > 1), *share.shape, width), dtype=np.float32)
        done, finite = 0, True
        for scores, rows in net.score_rows(self.loader, share):
            finite &= bool(scores.isfinite().all())
            summary = self.goal.validation.summarize(scores.numpy(), self.data.codes[rows][None])
            local[:, :, done : done + rows.shape[1]] = summary
            done += rows.shape[1]
        parts, are_finite = zip(*processes.all_gather((local, finite)), strict=True)
        if not all(are_finite):
            raise divergence("the validation scores are not finite")
        summaries = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        self.summaries = summaries[0].copy()
        errors = [self._error(summary) for summary in summaries]
        return errors[0], errors[-n_kinds:]

    def _error(self, summaries: Array) -> float:
        errors = [
            (self.goal.validation.error(*member), member[2].sum())
            for member in self._members(summaries)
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

    def out_of_fold(self, net: Any) -> Scored:
        """Return the members' scores of their own rows, weighted as validation weighs them."""
        (n_members, n_rows), n_outputs = self.indices.shape, self.goal.n_outputs
        wanted = max(_MAX_SCORES // n_outputs, _MIN_ROWS) // n_members + 1
        wanted = n_rows if self.cross_fit else min(wanted, n_rows)
        positions = np.unique(np.linspace(0, n_rows - 1, wanted).round().astype(int))
        rows, real = self.indices[:, positions], positions < np.array(self.sizes)[:, None]
        scores, done = np.empty((*rows.shape, n_outputs)), 0
        for found, _ in net.score_rows(self.loader, rows):
            scores[:, done : done + found.shape[2]] = found[0].numpy()
            done += found.shape[2]
        return replace(
            self.data.scored(rows[real], scores[real]), weights=self._weights(rows[real])
        )
