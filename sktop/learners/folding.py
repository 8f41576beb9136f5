"""TEMPORARY: until torch_learner calls split_rows itself."""

from dataclasses import dataclass
from typing import Any

from sktop.data.splits import CROSS_FIT_FOLDS, Split
from sktop.goals.splitting import check_cross_fit, split_rows
from sktop.learners.continuation import split_digest
from sktop.training.randomness import Use, stream


@dataclass(frozen=True)
class Folding:
    data: Any
    goal: Any
    settings: Any
    earlier: Any
    seed: int

    @property
    def n_folds(self) -> int:
        known = self.settings.n_members if self.earlier is None else self.earlier.n_members
        return known or CROSS_FIT_FOLDS

    def split(self, validation: Any, *, is_cheap: bool) -> Split:
        data, earlier, settings = self.data, self.earlier, self.settings
        cross_fit = check_cross_fit(settings.params["cross_fit"])
        whole = Split(data.active, data.active[:0], data, cross_fit=True)
        if cross_fit == "auto" and not (
            is_cheap
            and settings.early_stopping
            and (earlier is None or earlier.split == split_digest(data, whole))
        ):
            cross_fit = False
        validates = settings.early_stopping or self.goal.probability
        return split_rows(
            data,
            validation,
            self.goal,
            calibration_rng=stream(self.seed, Use.HOLDOUT),
            fold_rng=stream(self.seed, Use.FOLDS),
            cross_fit=cross_fit,
            n_folds=self.n_folds,
            validation_fraction=settings.validation_fraction if validates else 0.0,
        )

    def folds(self, split: Split) -> Any:
        return split.folds
