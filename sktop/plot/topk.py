"""Top-k accuracy against k, and against the frequency of the class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.checks import check_choice, check_integer
from sktop.metrics.inputs import check_multiclass
from sktop.metrics.multiclass import training_counts, true_ranks
from sktop.metrics.responses import class_scores
from sktop.metrics.wrappers import final_estimator, fitted_classes
from sktop.plot.axes import as_text, get_axes, model_name, percent, show_legend
from sktop.typing import Array, Estimator, Matrix

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(kw_only=True, eq=False, repr=False)
class TopKCurveDisplay:
    """Top-k accuracy against k.

    Build it with `from_estimator` or `from_predictions`, and overlay models by passing the same
    ``ax``.

    Parameters
    ----------
    accuracy : ndarray of shape (max_k,)
        The accuracy at k = 1, 2, and so on.
    average : {"micro", "macro"}, default="micro"
        Whether every row or every class counted the same.
    name : str, optional
        The label in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    accuracy: Array
    average: Literal["micro", "macro"] = "micro"
    name: str | None = None

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the curve in `ax`, or in a new figure. Other arguments go to ``ax.plot``."""
        ax = get_axes(ax)
        label = as_text(self.name)
        if self.average == "macro":
            label = "macro" if label is None else f"{label} (macro)"
        style = {"marker": "o", "markersize": 4, "label": label, **kwargs}
        (self.line_,) = ax.plot(np.arange(len(self.accuracy)) + 1, self.accuracy, **style)
        ax.set(xlabel="Number of guesses, k", ylabel="Top-k accuracy")
        ax.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
        ax.yaxis.set_major_formatter(percent)
        show_legend(ax, loc="lower right")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Matrix,
        y: ArrayLike,
        *,
        max_k: int = 20,
        average: Literal["micro", "macro"] = "micro",
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a classifier's top-k accuracy against k.

        Parameters
        ----------
        estimator : fitted classifier
            Any classifier, Pipeline or search.
        X : array-like of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their labels.
        name : str, optional
            The label in the legend. By default the estimator's class name.
        max_k, average, sample_weight, ax
            As in `from_predictions`, which also takes any other arguments.
        """
        return cls.from_predictions(
            y,
            class_scores(estimator, X),
            max_k=max_k,
            average=average,
            labels=fitted_classes(estimator),
            sample_weight=sample_weight,
            name=model_name(estimator, name),
            ax=ax,
            **kwargs,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        max_k: int = 20,
        average: Literal["micro", "macro"] = "micro",
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the top-k accuracy of some scores against k.

        Parameters
        ----------
        y_true, y_score, labels, sample_weight
            As in `sktop.metrics.topk_accuracy`.
        max_k : int, default=20
            The largest k, unless there are fewer classes.
        average : {"micro", "macro"}, default="micro"
            Whether every row or every class counts the same.
        name : str, optional
            The label in the legend.
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.
        **kwargs
            Passed to ``ax.plot``.
        """
        check_choice("average", average, ("micro", "macro"))
        data = check_multiclass(y_true, y_score, labels, sample_weight)
        ranks = true_ranks(data)
        hits = (ranks <= k + 1 for k in range(min(check_integer("max_k", max_k), len(data.labels))))
        if average == "macro":
            accuracy = [np.nanmean(data.class_means(hit)) for hit in hits]
        else:
            accuracy = [np.average(hit, weights=data.weights) for hit in hits]
        return cls(accuracy=np.array(accuracy), average=average, name=name).plot(ax, **kwargs)


@dataclass(kw_only=True, eq=False, repr=False)
class TopKFrequencyDisplay:
    """Each class's top-k accuracy against its number of training rows.

    Build it with `from_estimator` or `from_predictions`. A dot is a class, and the line joins the
    means of classes whose frequencies lie within the same power of two.

    Parameters
    ----------
    counts : ndarray of shape (n_classes,)
        Each class's number of training rows.
    accuracy : ndarray of shape (n_classes,)
        Each class's top-k accuracy.
    k : int
        The number of guesses.
    name : str, optional
        The label in the legend.

    Attributes
    ----------
    line_, scatter_ : matplotlib artists
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    counts: Array
    accuracy: Array
    k: int
    name: str | None = None

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the curve in `ax`, or in a new figure. Other arguments go to ``ax.plot``."""
        ax = get_axes(ax)
        _, group = np.unique(np.frexp(self.counts)[1], return_inverse=True)
        means = [np.bincount(group, v) / np.bincount(group) for v in (self.counts, self.accuracy)]
        style = {"marker": "o", "markersize": 4, "label": as_text(self.name), **kwargs}
        (self.line_,) = ax.plot(*means, **style)
        self.scatter_ = ax.scatter(
            self.counts, self.accuracy, s=14, color=self.line_.get_color(), alpha=0.3, linewidths=0
        )
        # Linear below 1, so that classes which training never saw have a place.
        ax.set_xscale("symlog", linthresh=1, linscale=0.3, subs=range(2, 10))
        ax.set(xlabel="Training rows of the class (log scale)", ylabel=f"Top-{self.k} accuracy")
        ax.set_ylim(-0.03, 1.03)
        ax.autoscale(axis="x")
        ax.set_xticks(_count_ticks(*ax.get_xlim()))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.yaxis.set_major_formatter(percent)
        show_legend(ax, loc="lower right")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Matrix,
        y: ArrayLike,
        *,
        y_train: ArrayLike,
        k: int | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a classifier's top-k accuracy against class frequency.

        Parameters
        ----------
        estimator, X, y, name
            As in `TopKCurveDisplay.from_estimator`.
        k : int, optional
            The number of guesses. By default the final estimator's own `k`, or else 5.
        y_train, sample_weight, ax
            As in `from_predictions`, which also takes any other arguments.
        """
        return cls.from_predictions(
            y,
            class_scores(estimator, X),
            y_train=y_train,
            k=getattr(final_estimator(estimator), "k", 5) if k is None else k,
            labels=fitted_classes(estimator),
            sample_weight=sample_weight,
            name=model_name(estimator, name),
            ax=ax,
            **kwargs,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        y_train: ArrayLike,
        k: int = 5,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the top-k accuracy of some scores against class frequency.

        Parameters
        ----------
        y_true, y_score, y_train, k, labels, sample_weight
            As in `sktop.metrics.topk_by_frequency`.
        name, ax
            As in `TopKCurveDisplay.from_predictions`. Other arguments go to ``ax.plot``.
        """
        data = check_multiclass(y_true, y_score, labels, sample_weight, y_train=y_train)
        accuracy = data.class_means(true_ranks(data) <= check_integer("k", k))
        counts, measured = training_counts(data.classes, y_train), ~np.isnan(accuracy)
        display = cls(counts=counts[measured], accuracy=accuracy[measured], k=k, name=name)
        return display.plot(ax, **kwargs)


def _count_ticks(low: float, high: float) -> Array:
    """Return whole numbers to mark on a log axis, even if it spans less than a power of ten."""
    if high < 10 * low:
        from matplotlib.ticker import MaxNLocator

        ticks = np.unique(np.round(MaxNLocator(6, integer=True).tick_values(low, high)))
    else:
        steps = [1, 2, 5] if high < 2000 * max(low, 1) else [1]
        ticks = np.append(0, np.outer(10 ** np.arange(10), steps))
    return ticks[(low <= ticks) & (ticks <= high)]
