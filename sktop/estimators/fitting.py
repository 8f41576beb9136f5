"""The steps of ``fit``: check the data, hold rows out, train, and set the threshold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sktop.data.fingerprint import fingerprint
from sktop.data.numbers import warn_if_float32_merges
from sktop.data.rows import Indices, Rows
from sktop.estimators.continuation import settings_identity, split_identity
from sktop.estimators.fitted import Fitted
from sktop.estimators.holdout import flag_unsafe_holdout, hold_out, set_threshold
from sktop.estimators.inputs import Labels, Layout, read_labels, read_rows, read_validation_labels
from sktop.modules.decision import positive_score
from sktop.modules.ensemble import input_dtype
from sktop.thresholds import Target
from sktop.training.build import cannot_continue
from sktop.training.checkpoint import Checkpoint
from sktop.training.collapse import probe_rows, warn_if_collapsed
from sktop.training.fit import Earlier, train
from sktop.training.objectives import Objective
from sktop.training.problem import Labelled, Problem, TopK
from sktop.training.randomness import draw_seed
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
        raw = read_rows(X, is_table=self.built_in)
        self._check_transforms(raw)
        labels = read_labels(y, sample_weight, len(raw))
        family, goal, positive = frame(labels)
        given = self._read_validation(X_val, y_val, labels, goal, positive)
        if earlier is not None:
            self._check_continuation(earlier, labels, positive)

        identity = self._identify(raw, labels, given)
        checkpoint = saved = None
        if settings.checkpoint is not None:
            checkpoint = Checkpoint(settings.checkpoint, identity, self.ranks)
            saved = checkpoint.read()
        seed = earlier.seed if earlier else saved["seed"] if saved else None
        seed = self.ranks.first(draw_seed(settings.random_state) if seed is None else seed)

        held_out = labels.active[:0]
        if isinstance(goal, Target) and (given is None or goal.confidence is not None):
            held_out = hold_out(goal, labels, positive, seed)
        split = split_identity(raw, labels, held_out)
        if earlier and isinstance(goal, Target) and len(held_out) and split != earlier.split:
            flag_unsafe_holdout(goal)
        usable = np.delete(labels.active, np.searchsorted(labels.active, held_out))

        if earlier is None:
            layout = Layout.learn(raw, usable, built_in=self.built_in, transformed=self.transformed)
        else:
            layout = earlier.layout
        checked = partial(layout.apply, owner=self.owner, transformed=self.transformed)
        problem = Problem(
            data=Labelled(checked(raw), labels.codes, labels.weights),
            usable=usable,
            validation=None if given is None else Labelled(checked(given.rows), given.codes),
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
        self._inspect(fitted, problem, trained.objective)
        if isinstance(goal, TopK):
            return replace(fitted, k=goal.k, macro=goal.macro, temperature=trained.temperature)

        def score(rows: Rows, indices: Indices) -> NDArray[np.float64]:
            finish = partial(positive_score, positive=positive)
            return self.ranks.first(self._score(fitted, rows, indices, finish))

        report = set_threshold(goal, problem, held_out, score, labels.classes.tolist()[positive])
        return replace(fitted, threshold=report.threshold, operating_point=report)

    def _read_validation(
        self, X_val: Any, y_val: Any, labels: Labels, goal: Target | TopK, positive: int
    ) -> Labelled | None:
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both, or neither.")
        if X_val is None:
            return None
        rows = read_rows(X_val, is_table=self.built_in)
        codes = read_validation_labels(y_val, labels.classes, len(rows))
        if isinstance(goal, Target) and np.count_nonzero(codes == positive) in (0, len(codes)):
            raise ValueError("y_val needs both positive and negative rows. Add what it lacks.")
        return Labelled(rows, codes)

    def _identify(self, raw: Rows, labels: Labels, given: Labelled | None) -> dict[str, str]:
        """Return digests of the data and settings, if another fit or rank must match them."""
        settings = self.settings
        if not (settings.warm_start or settings.checkpoint is not None or self.ranks.size > 1):
            return {}
        data = {"data": fingerprint(raw, labels), "validation data": fingerprint(given)}
        identity = {"estimator": self.owner, **data, **settings_identity(self.params)}
        # Ranks may log differently, and the first one's seed serves all.
        shared = {key: x for key, x in identity.items() if key not in ("callbacks", "random_state")}
        self.ranks.require_same({**shared, "max_epochs": settings.max_epochs})
        return identity

    def _inspect(self, fitted: Fitted, problem: Problem, objective: Objective) -> None:
        """Warn of what makes a model poor without making its fit fail."""
        rows, layout = problem.data.rows, fitted.layout
        if layout.encoder and input_dtype(fitted.module, integers=True) == torch.float32:
            warn_if_float32_merges(rows, layout.names)
        if self.settings.objective not in ("auto", "cross_entropy"):
            probed = probe_rows(problem, fitted.seed)
            warn_if_collapsed(self._score(fitted, rows, probed, lambda scores: scores), objective)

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

    def _score(self, fitted: Fitted, rows: Rows, indices: Indices, finish: Any) -> np.ndarray:
        transform, workers = self.settings.eval_transform, self.settings.num_workers
        return fitted.score(fitted.module, rows, indices, finish, transform, workers)


def _as_earlier(fitted: Fitted, identity: dict[str, str]) -> Earlier:
    is_exact = fitted.resume is not None and fitted.resume[0] == identity
    state = fitted.resume[1] if fitted.resume is not None and is_exact else None
    return Earlier(fitted.module, fitted.history, state)
