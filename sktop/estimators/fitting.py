"""The steps of ``fit``: check the data, hold rows out, train, and set the threshold."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sktop.data.fingerprint import fingerprint
from sktop.data.numbers import warn_if_float32_merges
from sktop.data.rows import Indices, Rows
from sktop.data.warn import warn
from sktop.estimators.continuation import data_identity, settings_identity, split_identity
from sktop.estimators.fitted import Fitted
from sktop.estimators.inputs import Labels, Layout, read_labels, read_rows, read_validation_labels
from sktop.metrics.report import build_report
from sktop.modules.decision import positive_score
from sktop.modules.ensemble import input_dtype
from sktop.thresholds import Target, draw_holdout, find_threshold
from sktop.training.build import cannot_continue
from sktop.training.checkpoint import Checkpoint
from sktop.training.collapse import probe_rows, warn_if_collapsed
from sktop.training.fit import Earlier, train
from sktop.training.problem import Labelled, Problem, TopK
from sktop.training.randomness import Use, draw_seed, stream
from sktop.training.ranks import Ranks
from sktop.training.settings import Settings

Frame = Callable[[Labels], tuple[str, Target | TopK, int]]


class Fit:
    """One call of ``fit``. `earlier` is the model that a warm start continues."""

    def __init__(
        self, owner: str, params: dict[str, Any], settings: Settings, earlier: Fitted | None
    ) -> None:
        self.owner, self.params, self.settings, self.earlier = owner, params, settings, earlier
        self.ranks = Ranks(settings.distributed, settings.device)
        self.built_in = settings.module is None
        self.blueprint = fingerprint(settings.module, settings.module_params)
        self.transformed = settings.eval_transform is not None

    def run(
        self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, frame: Frame
    ) -> Fitted:
        """Return the fitted state."""
        settings, earlier = self.settings, self.earlier
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both, or neither.")
        raw = read_rows(X, is_table=self.built_in)
        self._check_transforms(raw)
        labels = read_labels(y, sample_weight, len(raw))
        family, goal, positive = frame(labels)
        raw_val, codes_val = None, None
        if X_val is not None:
            raw_val = read_rows(X_val, is_table=self.built_in)
            codes_val = read_validation_labels(y_val, labels.classes, len(raw_val))
            if isinstance(goal, Target) and np.ptp((codes_val == positive).astype(int)) == 0:
                raise ValueError("y_val needs both positive and negative rows. Add what it lacks.")
        if earlier is not None:
            self._check_continuation(earlier, labels, positive)

        identity: dict[str, str] = {}
        if settings.warm_start or settings.checkpoint is not None or self.ranks.size > 1:
            data = data_identity(raw, labels, raw_val, codes_val)
            identity = {"estimator": self.owner, **data, **settings_identity(self.params)}
            # Ranks may log differently, and the first one's seed serves all.
            shared = {k: x for k, x in identity.items() if k not in ("callbacks", "random_state")}
            self.ranks.require_same({**shared, "max_epochs": settings.max_epochs})
        checkpoint = saved = None
        if settings.checkpoint is not None:
            checkpoint = Checkpoint(settings.checkpoint, identity, self.ranks)
            saved = checkpoint.read()
        seed = earlier.seed if earlier else saved["seed"] if saved else None
        seed = self.ranks.first(draw_seed(settings.random_state) if seed is None else seed)

        held_out = labels.active[:0]
        if isinstance(goal, Target) and (X_val is None or goal.confidence is not None):
            held_out = _hold_out(goal, labels, positive, seed)
        split = split_identity(raw, labels, held_out)
        if earlier is not None and len(held_out) and split != earlier.split:
            _flag_unsafe_holdout(goal)
        is_usable = np.zeros(len(raw), dtype=bool)
        is_usable[labels.active], is_usable[held_out] = True, False
        usable = labels.active[is_usable[labels.active]]

        layout = earlier.layout if earlier else self._learn_layout(raw, usable)
        rows = layout.apply(raw, self.owner, transformed=self.transformed)
        validation = None
        if raw_val is not None and codes_val is not None:
            rows_val = layout.apply(raw_val, self.owner, transformed=self.transformed)
            validation = Labelled(rows_val, codes_val)
        problem = Problem(
            data=Labelled(rows, labels.codes, labels.weights),
            usable=usable,
            validation=validation,
            n_classes=len(labels.classes),
            goal=goal,
            positive=positive,
            categories=layout.encoder.categories if layout.encoder else [],
        )
        trained = train(
            family,
            settings,
            problem,
            seed=seed,
            ranks=self.ranks,
            earlier=None if earlier is None else _as_earlier(earlier, identity),
            checkpoint=checkpoint,
            resumed=saved["state"] if saved else None,
        )
        fitted = Fitted(
            classes=labels.classes,
            layout=layout,
            module=trained.module,
            n_outputs=problem.n_outputs,
            positive=positive,
            batch_size=trained.batch_size,
            seed=seed,
            split=split,
            blueprint=self.blueprint,
            history=trained.history,
            objective=trained.objective.name,
            objective_params=trained.objective.params,
            net=trained.net,
            resume=None if trained.state is None else (identity, trained.state),
        )
        takes_float32 = input_dtype(fitted.module, integers=True) == torch.float32
        if takes_float32 and layout.encoder is not None:
            warn_if_float32_merges(rows, layout.names)
        if settings.objective not in ("auto", "cross_entropy"):
            probed = self._score(fitted, rows, probe_rows(problem, seed), lambda scores: scores)
            warn_if_collapsed(probed, trained.objective)
        if isinstance(goal, TopK):
            return replace(fitted, k=goal.k, macro=goal.macro, temperature=trained.temperature)
        return self._with_threshold(fitted, problem, goal, held_out)

    def _check_transforms(self, raw: Rows) -> None:
        if self.settings.train_transform is None or self.transformed:
            return
        if raw.is_frame or raw.data.dtype.kind != "f":
            raise ValueError(
                "train_transform is set but eval_transform is not, so validation and prediction "
                "would get X's raw values. Pass an eval_transform too, without the augmentation."
            )

    def _check_continuation(self, earlier: Fitted, labels: Labels, positive: int) -> None:
        if earlier.blueprint != self.blueprint:
            raise cannot_continue("module or module_params")
        if earlier.classes.tolist() != labels.classes.tolist():
            raise cannot_continue("the set of classes")
        if earlier.positive != positive:
            raise cannot_continue("the positive class (which pos_label can fix)")

    def _learn_layout(self, raw: Rows, usable: Indices) -> Layout:
        return Layout.learn(raw, usable, built_in=self.built_in, transformed=self.transformed)

    def _score(self, fitted: Fitted, rows: Rows, indices: Indices, finish: Any) -> np.ndarray:
        transform, workers = self.settings.eval_transform, self.settings.num_workers
        return fitted.score(fitted.module, rows, indices, finish, transform, workers)

    def _with_threshold(
        self, fitted: Fitted, problem: Problem, target: Target, held_out: Indices
    ) -> Fitted:
        data, indices = problem.data, held_out
        if problem.validation is not None and target.confidence is None:
            data, indices = problem.validation, np.arange(len(problem.validation.rows))
        elif len(held_out) == 0:
            indices = problem.usable
            warn(
                f"There are too few rows to hold any out, so the threshold for {target} comes from "
                f"training rows and will not hold. It needs {target.min_rows:,} more. Add data."
            )
        positive = problem.positive
        scores = self._score(fitted, data.rows, indices, lambda x: positive_score(x, positive))
        scores = self.ranks.first(scores)
        is_positive, weights = data.codes[indices] == positive, data.weights_of(indices)
        threshold = find_threshold(target, scores, is_positive, weights)
        report = build_report(
            is_positive,
            scores > threshold,
            threshold=threshold,
            target=target,
            pos_label=fitted.classes.tolist()[positive],
            sample_weight=weights,
        )
        return replace(fitted, threshold=threshold, operating_point=report)


def _hold_out(target: Target, labels: Labels, positive: int, seed: int) -> Indices:
    """Return the rows that set the threshold. Every class keeps a row for training."""
    codes = labels.codes[labels.active]
    weights = None if labels.weights is None else labels.weights[labels.active]
    drawn = draw_holdout(target, codes == positive, weights, stream(seed, Use.HOLDOUT))
    taken, first = np.unique(codes[drawn], return_index=True)
    is_emptied = (np.bincount(codes[drawn], minlength=len(labels.classes)) == np.bincount(codes))[
        taken
    ]
    return labels.active[np.delete(drawn, first[is_emptied])]


def _flag_unsafe_holdout(goal: Any) -> None:
    message = (
        "warm_start got other rows or another operating point than the earlier fit, so it cannot "
        "tell whether the rows now held out for the threshold were trained on before. "
    )
    if goal.confidence is not None:
        raise ValueError(
            f"{message}That would void the guarantee. Set warm_start=False, or set the threshold "
            "afterwards on fresh rows, with OperatingPointClassifier(FrozenEstimator(model))."
        )
    warn(f"{message}Unless all rows are new, pass fresh ones as X_val and y_val.")


def _as_earlier(fitted: Fitted, identity: dict[str, str]) -> Earlier:
    is_exact = fitted.resume is not None and fitted.resume[0] == identity
    state = fitted.resume[1] if fitted.resume is not None and is_exact else None
    return Earlier(fitted.module, fitted.history, state)
