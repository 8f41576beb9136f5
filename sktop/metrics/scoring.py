"""Scorers: metrics as ``scorer(estimator, X, y)``, for searches and cross-validation."""

from collections.abc import Callable
from typing import NoReturn, Self

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest

from sktop.data.checks import check_integer
from sktop.metrics import binary, multiclass
from sktop.metrics.make_scorer import MEASURES, PICKS_ITS_THRESHOLD
from sktop.migrations import upgrade
from sktop.thresholds import check_rate
from sktop.typing import Estimator, Label, Matrix, State


class _NotMadeByScikitLearnError(TypeError, AttributeError):
    """Code that takes scikit-learn's own scorers apart was given one of ours."""


class Scorer:
    """A metric of a fitted classifier, signed so that higher is better.

    It reads the classifier's own `classes_`, and shares no cached predictions with other scorers.
    Build one with a ``..._scorer`` function.
    """

    def __init__(self, name: str, metric: Callable[..., float], **params: object) -> None:
        self.name = name
        self.metric = metric
        self.params = params
        self._weight_request: bool | str | None = None

    @property
    def __name__(self) -> str:
        """The name under which skorch's ``EpochScoring`` and others log the score."""
        return self.name

    def __call__(
        self,
        estimator: Estimator,
        X: Matrix,
        y_true: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the score of a fitted classifier on X."""
        params = {**self.params, "sample_weight": sample_weight}
        value = MEASURES[self.metric](estimator, X, y_true, params)
        return 0.0 - value if self.name.startswith("neg_") else value

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether metadata routing passes row weights to this scorer.

        Parameters
        ----------
        sample_weight : bool, str or None
            True passes them, False does not, a string names an alias, and None makes it an error
            to be offered any.
        """
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "set_score_request needs metadata routing. Enable it with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        self._request(sample_weight)  # refuses a bad value
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that this scorer asks for."""
        return self._request(self._weight_request)

    def _request(self, alias: bool | str | None) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=alias)
        return request

    def _accept_sample_weight(self) -> bool:
        # Without routing, a weighted search with several metrics calls this on each, unguarded.
        return True

    def __getattr__(self, name: str) -> NoReturn:
        raise _NotMadeByScikitLearnError(
            f"This scorer has no attribute {name!r}, since make_scorer did not make it. "
            + PICKS_ITS_THRESHOLD
        )

    def __setstate__(self, state: State) -> None:
        vars(self).update(upgrade(state, "scorer"))

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self.params.items() if value is not None]
        return f"{self.name}_scorer({', '.join(given)})"


def tpr_at_fpr_scorer(fpr: float = 0.01, pos_label: Label = None) -> Scorer:
    """Return a scorer of `tpr_at_fpr`, which explains the parameters."""
    fpr = check_rate(fpr, "fpr")
    return Scorer("tpr_at_fpr", binary.tpr_at_fpr, fpr=fpr, pos_label=pos_label)


def neg_fpr_at_tpr_scorer(tpr: float = 0.95, pos_label: Label = None) -> Scorer:
    """Return a negated scorer of `fpr_at_tpr`, which explains the parameters."""
    tpr = check_rate(tpr, "tpr")
    return Scorer("neg_fpr_at_tpr", binary.fpr_at_tpr, tpr=tpr, pos_label=pos_label)


def precision_at_recall_scorer(recall: float = 0.95, pos_label: Label = None) -> Scorer:
    """Return a scorer of `precision_at_recall`, which explains the parameters."""
    recall = check_rate(recall, "recall", "(0, 1]")
    return Scorer(
        "precision_at_recall", binary.precision_at_recall, recall=recall, pos_label=pos_label
    )


def recall_at_precision_scorer(precision: float = 0.9, pos_label: Label = None) -> Scorer:
    """Return a scorer of `recall_at_precision`, which explains the parameters."""
    precision = check_rate(precision, "precision", "(0, 1]")
    return Scorer(
        "recall_at_precision", binary.recall_at_precision, precision=precision, pos_label=pos_label
    )


def recall_at_top_scorer(
    *, k: int | None = None, top_fraction: float | None = None, pos_label: Label = None
) -> Scorer:
    """Return a scorer of `recall_at_top`, which explains the parameters. `k` is for each fold."""
    binary.check_top(k, top_fraction)
    return Scorer(
        "recall_at_top", binary.recall_at_top, k=k, top_fraction=top_fraction, pos_label=pos_label
    )


def mean_tpr_scorer(
    fpr_range: tuple[float, float] = (0.0, 0.05), pos_label: Label = None
) -> Scorer:
    """Return a scorer of `mean_tpr`, which explains the parameters."""
    fpr_range = binary.check_range(fpr_range, "fpr_range")
    return Scorer("mean_tpr", binary.mean_tpr, fpr_range=fpr_range, pos_label=pos_label)


def neg_mean_fpr_scorer(
    tpr_range: tuple[float, float] = (0.9, 1.0), pos_label: Label = None
) -> Scorer:
    """Return a negated scorer of `mean_fpr`, which explains the parameters."""
    tpr_range = binary.check_range(tpr_range, "tpr_range")
    return Scorer("neg_mean_fpr", binary.mean_fpr, tpr_range=tpr_range, pos_label=pos_label)


def neg_error_at_tpr_scorer(tpr: float = 0.95, pos_label: Label = None) -> Scorer:
    """Return a negated scorer of `error_at_tpr`, which explains the parameters."""
    tpr = check_rate(tpr, "tpr", "(0, 1]")
    return Scorer("neg_error_at_tpr", multiclass.error_at_tpr, tpr=tpr, pos_label=pos_label)


def topk_scorer(k: int = 5) -> Scorer:
    """Return a scorer of `topk_accuracy`, whose parameter `k` is the number of guesses."""
    return Scorer("topk", multiclass.topk_accuracy, k=check_integer("k", k))


def macro_topk_scorer(k: int = 5) -> Scorer:
    """Return a scorer of `macro_topk`, whose parameter `k` is the number of guesses."""
    return Scorer("macro_topk", multiclass.macro_topk, k=check_integer("k", k))
