"""Displays of one class against the rest: the ROC curve, and the distribution of the scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.checks import check_choice
from sktop.data.labels import positive_index
from sktop.metrics.binary import mirror, share_at_or_above
from sktop.metrics.bootstrap import Resampler
from sktop.metrics.evaluate import operating_point_report
from sktop.metrics.inputs import Sample, check_binary
from sktop.metrics.intervals import tpr_bounds
from sktop.metrics.responses import class_scores, positive_scores
from sktop.metrics.wrappers import resolve_pos_label, thresholded_estimator
from sktop.plot.axes import as_text, get_axes, model_name, percent, show_legend
from sktop.thresholds import check_rate
from sktop.typing import Array, Estimator, Label, Matrix

if TYPE_CHECKING:
    from matplotlib.axes import Axes

End = Literal["fpr", "tpr"]

_BAND_POINTS = 40
_BAND_RESAMPLES = 1000


@dataclass(kw_only=True, eq=False, repr=False)
class LogRocDisplay:
    """The ROC curve on a log axis, with a confidence band and the operating point.

    Build it with `from_estimator` or `from_predictions`, and overlay models by passing the same
    ``ax``. The curve is a staircase, since only its corners are attained.

    Parameters
    ----------
    fpr, tpr : ndarray of shape (n_thresholds,)
        The rates at each threshold, rising.
    end : {"fpr", "tpr"}, default="fpr"
        The end that is stretched: low false positive rates, or high true positive rates.
    min_error : float, default=1e-4
        Where the log axis stops: the smallest FPR, or missed share of positives, in view.
    band : ndarray of shape (3, n_points), optional
        Values of the stretched rate, and the other rate's lower and upper bound at each.
    operating_point : (float, float), optional
        The FPR and the TPR at the model's own threshold.
    name : str, optional
        The label in the legend.

    Attributes
    ----------
    line_, band_, point_ : matplotlib artists
        The last two are None if they are not drawn.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    fpr: Array
    tpr: Array
    end: Literal["fpr", "tpr"] = "fpr"
    min_error: float = 0.0001
    band: Array | None = None
    operating_point: tuple[float, float] | None = None
    name: str | None = None

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the curve in `ax`, or in a new figure. Other arguments go to ``ax.plot``."""
        drawn = _end_of(ax)
        if drawn not in (None, self.end):
            raise ValueError(f"These axes already stretch the other end. Pass end={drawn!r}.")
        ax = get_axes(ax)
        floor = self.min_error
        if self.end == "fpr":
            floor = min(floor, ax.get_xlim()[0]) if drawn else floor
            ax.set_xscale("log")
            ax.set(xlim=(floor, 1), ylim=(-0.02, 1.02))
        else:
            floor = min(floor, 1 - ax.get_ylim()[1]) if drawn else floor
            ax.set_yscale("function", functions=(_stretch, _unstretch))
            steps = [1, 0.5, 0.2] if floor > 1e-3 else [1]
            ticks = 1 - np.outer(10.0 ** -np.arange(9), steps).ravel()
            ax.set_yticks(ticks[ticks <= 1 - floor])
            ax.set(xlim=(-0.02, 1.02), ylim=(0, 1 - floor))

        style = {"drawstyle": "steps-post", "label": as_text(self.name), **kwargs}
        (self.line_,) = ax.plot(self.fpr, self.tpr, **style)
        color = self.line_.get_color()
        self.band_ = self.point_ = None
        if self.band is not None:
            fill = ax.fill_between if self.end == "fpr" else ax.fill_betweenx
            self.band_ = fill(*self.band, color=color, alpha=0.18, linewidth=0)
        if self.operating_point is not None:
            fpr, tpr = self.operating_point
            label = f"its threshold: FPR {100 * fpr:.3g}%, TPR {100 * tpr:.3g}%"
            # A rate with no errors lies off a log axis, and is marked at its edge.
            spot = (max(fpr, floor), tpr) if self.end == "fpr" else (fpr, min(tpr, 1 - floor))
            (self.point_,) = ax.plot(
                *spot, "o", color=color, mec="black", zorder=4, clip_on=False, label=label
            )
        x_note, y_note = (" (log scale)", "") if self.end == "fpr" else ("", " (log of misses)")
        ax.set(xlabel=f"False positive rate{x_note}", ylabel=f"True positive rate{y_note}")
        ax.xaxis.set_major_formatter(percent)
        ax.yaxis.set_major_formatter(percent)
        ax.tick_params(which="minor", labelbottom=False)
        show_legend(ax, loc="best")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Matrix,
        y: ArrayLike,
        *,
        end: Literal["auto", "fpr", "tpr"] = "auto",
        pos_label: Label = None,
        sample_weight: ArrayLike | None = None,
        confidence_level: float | None = 0.95,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a classifier's curve, and mark the point at which its ``predict`` operates.

        Parameters
        ----------
        estimator : fitted classifier
            Any classifier, Pipeline or search.
        X : array-like of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,)
            Their labels. Every class but the positive one is negative.
        end : {"auto", "fpr", "tpr"}, default="auto"
            The end to stretch. "auto" follows the curves in `ax`, or else the estimator's target.
        pos_label : label, optional
            The positive class. By default the estimator's ``pos_label_``.
        name : str, optional
            The label in the legend. By default the estimator's class name.
        sample_weight, confidence_level, ax
            As in `from_predictions`, which also takes any other arguments.
        """
        report = operating_point_report(
            estimator, X, y, pos_label=pos_label, sample_weight=sample_weight
        )
        scores = positive_scores(estimator, X, report.pos_label)
        rows = check_binary(y, scores, report.pos_label, sample_weight)
        wanted: End = "tpr" if report.target is not None and report.target.traits.side else "fpr"
        display = cls._from_rows(*rows, _choose_end(end, ax, wanted), confidence_level)
        display.operating_point = (report.fpr, report.tpr)
        display.name = model_name(estimator, name)
        return display.plot(ax, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        threshold: float | None = None,
        end: Literal["auto", "fpr", "tpr"] = "auto",
        pos_label: Label = None,
        sample_weight: ArrayLike | None = None,
        confidence_level: float | None = 0.95,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the curve of some scores.

        Parameters
        ----------
        y_true, y_score, pos_label, sample_weight
            As in `sktop.metrics.tpr_at_fpr`.
        threshold : float, optional
            Marks the point at which the scores above it are flagged.
        end : {"auto", "fpr", "tpr"}, default="auto"
            The end to stretch. "auto" follows the curves in `ax`, or else is "fpr".
        confidence_level : float or None, default=0.95
            The level of the band, at each point on its own. None draws no band.
        name : str, optional
            The label in the legend.
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.
        **kwargs
            Passed to ``ax.plot``.
        """
        positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
        display = cls._from_rows(
            positives, negatives, _choose_end(end, ax, "fpr"), confidence_level
        )
        if threshold is not None:
            at = np.float64(threshold)  # a Python float would be rounded to the scores' dtype
            display.operating_point = (negatives.share_above(at), positives.share_above(at))
        display.name = name
        return display.plot(ax, **kwargs)

    @classmethod
    def _from_rows(
        cls, positives: Sample, negatives: Sample, end: End, level: float | None
    ) -> Self:
        thresholds = np.unique(positives.scores)[::-1]  # the staircase rises only at these
        fpr, tpr = (
            np.concatenate([[0], share_at_or_above(rows, thresholds), [1]])
            for rows in (negatives, positives)
        )
        model = (positives, negatives) if end == "fpr" else (mirror(negatives), mirror(positives))
        min_error = 0.5 / len(model[1].scores)  # half a row
        if level is None:
            return cls(fpr=fpr, tpr=tpr, end=end, min_error=min_error)
        level = check_rate(level, "confidence_level", "(0, 1)")
        rates = np.geomspace(min_error, 0.999, _BAND_POINTS)
        resampler = Resampler(level, _BAND_RESAMPLES, np.random.default_rng(0))
        bounds = [tpr_bounds([model], rate, resampler) for rate in rates]
        low, high = np.sort(bounds, axis=0).T  # the true bounds rise; sorting evens out the noise
        band = np.array([rates, low, high]) if end == "fpr" else 1 - np.array([rates, high, low])
        return cls(fpr=fpr, tpr=tpr, end=end, min_error=min_error, band=band)


def _stretch(tpr: Array) -> Array:
    return -np.log10(np.maximum(1 - tpr, 1e-12))


def _unstretch(position: Array) -> Array:
    return 1 - 10.0**-position


def _end_of(ax: Axes | None) -> End | None:
    """Return the end that the curves in some axes stretch, if there are any."""
    if ax is None or not ax.lines:
        return None
    return "fpr" if ax.get_xscale() == "log" else "tpr" if ax.get_yscale() == "function" else None


def _choose_end(end: End | Literal["auto"], ax: Axes | None, default: End) -> End:
    check_choice("end", end, ("auto", "fpr", "tpr"))
    return (_end_of(ax) or default) if end == "auto" else end


@dataclass(kw_only=True, eq=False, repr=False)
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

    edges: Array
    positives: Array
    negatives: Array
    threshold: float | None = None
    pos_label: Label = None

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the histograms in `ax`, or in a new figure. Other arguments go to ``ax.stairs``."""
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
        estimator: Estimator,
        X: Matrix,
        y: ArrayLike,
        *,
        pos_label: Label = None,
        sample_weight: ArrayLike | None = None,
        bins: int = 50,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a classifier's scores, and its ``threshold_`` if it has one.

        With `segment`, each score is drawn less its own segment's threshold.

        Parameters
        ----------
        estimator, X, y, pos_label
            As in `LogRocDisplay.from_estimator`.
        sample_weight, bins, ax
            As in `from_predictions`, which also takes any other arguments.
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
        pos_label: Label = None,
        sample_weight: ArrayLike | None = None,
        bins: int = 50,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw some scores.

        Parameters
        ----------
        y_true, y_score, pos_label, sample_weight
            As in `sktop.metrics.tpr_at_fpr`. The scores must be finite.
        threshold : float, optional
            Where to draw the threshold.
        bins : int, default=50
            The number of bins.
        ax : matplotlib Axes, optional
            Where to draw. By default in a new figure.
        **kwargs
            Passed to ``ax.stairs``.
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
