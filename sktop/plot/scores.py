"""The scores of each class, with the threshold between them."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.labels import positive_index
from sktop.metrics.inputs import check_binary
from sktop.metrics.responses import (
    class_scores,
    positive_scores,
    resolve_pos_label,
    thresholded_estimator,
)
from sktop.plot.axes import as_text, get_axes, percent, show_legend


class ScoreDistributionDisplay:
    """Histograms of the positives' and the negatives' scores, with the threshold.

    Build it with `from_estimator` or `from_predictions`. Each class sums to 100%, on a log axis,
    since the tails decide the rates.

    Parameters
    ----------
    edges : ndarray of shape (n_bins + 1,)
        The edges of the bins.
    positives, negatives : ndarray of shape (n_bins,)
        Each class's share in each bin.
    threshold : float, optional
        Scores above it are flagged.
    pos_label : label, optional
        The name of the positive class in the legend.

    Attributes
    ----------
    steps_ : list of matplotlib artists
        The negatives' histogram and the positives'.
    line_ : matplotlib Line2D or None
        The threshold.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        *,
        edges: NDArray[Any],
        positives: NDArray[Any],
        negatives: NDArray[Any],
        threshold: float | None = None,
        pos_label: Any = None,
    ) -> None:
        self.edges = edges
        self.positives = positives
        self.negatives = negatives
        self.threshold = threshold
        self.pos_label = pos_label

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the histograms.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.
        **kwargs
            Passed to ``ax.stairs``.

        Returns
        -------
        self
        """
        ax = get_axes(ax)
        name = "positives" if self.pos_label is None else f"positives ({as_text(self.pos_label)})"
        self.steps_ = [
            ax.stairs(shares, self.edges, **{"fill": True, "alpha": 0.5, "label": label, **kwargs})
            for shares, label in [(self.negatives, "negatives"), (self.positives, name)]
        ]
        self.line_ = None
        if self.threshold is not None:
            label, limits = f"threshold {self.threshold:.3g}", ax.get_xlim()
            self.line_ = ax.axvline(self.threshold, color="black", linestyle="--", label=label)
            if np.abs(self.edges - self.threshold).min() > 3 * np.ptp(self.edges):
                self.line_.set_label(f"{label}, off the scale")
                ax.set_xlim(limits)
        ax.set(yscale="log", xlabel="Score", ylabel="Share of the class (log scale)")
        shares = np.concatenate([self.positives, self.negatives])
        ax.set_ylim(shares[shares > 0].min() / 2, 1)
        ax.yaxis.set_major_formatter(percent)
        ax.tick_params(which="minor", labelleft=False)
        show_legend(ax, loc="best")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        bins: int = 50,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a classifier's scores, and its ``threshold_`` if it has one.

        With `segment`, each score is drawn less its own segment's threshold.

        Parameters
        ----------
        estimator : fitted classifier
            Any classifier, Pipeline or search.
        X : array-like of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their labels. Every class but the positive one is negative.
        pos_label : label, optional
            The positive class. By default the estimator's ``pos_label_``.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights.
        bins : int, default=50
            The number of bins.
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.
        **kwargs
            Passed to ``ax.stairs``.

        Returns
        -------
        ScoreDistributionDisplay
        """
        pos_label = resolve_pos_label(estimator, pos_label)
        final = thresholded_estimator(estimator, pos_label)
        scores = positive_scores(estimator, X, pos_label)
        if is_segmented := hasattr(final, "thresholds_"):
            excess = class_scores(estimator, X)[:, positive_index(estimator.classes_, pos_label)]
            # The threshold of a segment in which nothing is flagged is far beyond all scores.
            scores = np.maximum(excess, -np.ptp(scores))
        display = cls.from_predictions(
            y,
            scores,
            threshold=0.0 if is_segmented else getattr(final, "threshold_", None),
            pos_label=pos_label,
            sample_weight=sample_weight,
            bins=bins,
            ax=ax,
            **kwargs,
        )
        if is_segmented:
            display.ax_.set_xlabel("Score minus its segment's threshold")
        return display

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        threshold: float | None = None,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        bins: int = 50,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Draw some scores.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            True labels. Every class but the positive one is negative.
        y_score : array-like of shape (n_samples,)
            Finite scores; higher is more positive.
        threshold : float, optional
            Where to draw the threshold.
        pos_label : label, optional
            The positive class. Needed unless the labels are {0, 1}, {-1, 1} or booleans.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights.
        bins : int, default=50
            The number of bins.
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.
        **kwargs
            Passed to ``ax.stairs``.

        Returns
        -------
        ScoreDistributionDisplay
        """
        classes = check_binary(y_true, y_score, pos_label, sample_weight)
        scores = np.concatenate([rows.scores for rows in classes], dtype=np.float64)
        if np.isinf(scores).any():
            raise ValueError("y_score contains infinity, which no bin can hold. Clip the scores.")
        edges = np.histogram_bin_edges(scores, bins)
        positives, negatives = (
            np.histogram(rows.scores, edges, weights=rows.weights)[0] / rows.total
            for rows in classes
        )
        display = cls(
            edges=edges,
            positives=positives,
            negatives=negatives,
            threshold=threshold,
            pos_label=pos_label,
        )
        return display.plot(ax, **kwargs)
