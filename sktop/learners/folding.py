"""Which rows each member of a neural fit validates on, and whether those set the threshold."""

from dataclasses import dataclass
from functools import partial

from sktop.data.checks import warn
from sktop.data.dataset import Data
from sktop.data.splits import CROSS_FIT_FOLDS, Folds, Split
from sktop.goals.base import Goal
from sktop.goals.holding import check_cross_fit, cross_fits
from sktop.learners.continuation import split_digest
from sktop.learners.settings import Settings
from sktop.learners.torch_model import TorchModel
from sktop.training.randomness import Use, stream

# With fewer, each member would lose more rows to its fold than holding out does.
_FEWEST_FOLDS = 4


@dataclass(frozen=True)
class Folding:
    """Divides the rows of one fit. `earlier` is the model that a warm start continues."""

    data: Data
    goal: Goal
    settings: Settings
    earlier: TorchModel | None
    seed: int

    @property
    def n_folds(self) -> int:
        """The number of members of a cross-fit."""
        known = self.settings.n_members if self.earlier is None else self.earlier.n_members
        return known or CROSS_FIT_FOLDS

    def split(self, validation: Data | None, *, is_cheap: bool) -> Split:
        """Return a cross-fit's split, or else the goal's. Only a cheap model cross-fits unasked."""
        data, earlier = self.data, self.earlier
        choice = check_cross_fit(self.settings.params["cross_fit"])
        whole = Split(data.active, data.active[:0], data, cross_fit=True)
        may = choice != "auto" or (
            is_cheap
            and self.settings.early_stopping
            and self.n_folds >= _FEWEST_FOLDS
            and (earlier is None or earlier.split == split_digest(data, whole))
        )
        folds = partial(self.folds, whole)
        if may and cross_fits(choice, self.goal, data, validation, self.n_folds, folds):
            return whole
        return self.goal.split(data, validation, stream(self.seed, Use.HOLDOUT))

    def folds(self, split: Split) -> Folds:
        """Return the members' validation rows, which are none where X_val stands for them."""
        data, goal, settings = self.data, self.goal, self.settings
        counts = data.independent_counts(split.training)

        def of_share(fraction: float) -> Folds:
            every_class = not split.cross_fit and goal.needs_every_class(fraction * counts)
            rng, groups = stream(self.seed, Use.FOLDS), data.groups
            return Folds(
                split.training, data.codes, fraction, rng, every_class=every_class, groups=groups
            )

        if split.cross_fit:
            return of_share(1 / self.n_folds)
        if (settings.early_stopping or goal.needs_validation) and split.validation is None:
            usual = of_share(settings.validation_fraction)
            if goal.can_validate(counts >= 2) and usual.suit(goal.can_validate, self.n_folds):
                return usual
            if goal.needs_validation:
                raise ValueError(
                    "probability=True needs validation rows, and a class has too few to spare any. "
                    "Add data, pass X_val and y_val, or set probability=False."
                )
            warn(
                f"There are too few {'rows' if data.groups is None else 'groups'} of a class to "
                "set any aside for validation, so training runs without early stopping. Add data, "
                "or pass X_val and y_val."
            )
        return of_share(0.0)
