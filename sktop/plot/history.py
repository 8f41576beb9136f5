"""The course of a neural estimator's training."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sktop.metrics.wrappers import delegates, final_estimator, walk_estimators
from sktop.plot.axes import as_text, get_axes, pyplot, show_legend
from sktop.typing import Estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each panel's title, and its curves as keys of the history with their labels.
_PANELS: dict[str, dict[str, str | None]] = {
    "Training loss": {"train_loss": None},
    "Validation score": {"valid_score": None},
    "Threshold": {"threshold": "on validation rows", "batch_threshold": "tracked by the loss"},
}


class HistoryDisplay:
    """The training loss, the validation score and the threshold, epoch by epoch.

    Build it with `from_estimator`. A panel appears for each quantity that the history holds, and a
    dotted line marks the last epoch that gave best weights. If the objective changes on the way,
    the later one's epochs are shaded, and each loss is drawn relative to its own first value.

    Parameters
    ----------
    history : list of dict
        An estimator's ``history_``.

    Attributes
    ----------
    lines_ : dict of matplotlib Line2D
        The curves, by their keys in the history.
    ax_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
    """

    def __init__(self, *, history: list[dict[str, Any]]) -> None:
        self.history = history

    def plot(self, ax: Axes | Iterable[Axes] | None = None, **kwargs: Any) -> Self:
        """Draw the history.

        Parameters
        ----------
        ax : matplotlib Axes or array-like of them, optional
            One for each panel, or a single one whose place the panels share. By default a new
            figure.
        **kwargs
            Passed to ``ax.plot``.
        """
        keys = {key for epoch in self.history for key, value in epoch.items() if value is not None}
        panels = {title: curves for title, curves in _PANELS.items() if keys & curves.keys()}
        if not panels:
            raise ValueError("The history holds no epoch to draw. Fit for at least one.")
        self.ax_ = _panel_axes(ax, len(panels))
        self.figure_ = self.ax_[0].figure
        self.lines_ = {}
        epochs = [epoch["epoch"] for epoch in self.history]
        best = [epoch["epoch"] for epoch in self.history if epoch.get("best")]
        names = [epoch.get("objective") for epoch in self.history]
        starts = [i for i, name in enumerate(names) if i == 0 or name != names[i - 1]]
        stages = list(pairwise([*starts, len(names)]))
        for panel, (title, curves) in zip(self.ax_, panels.items(), strict=True):
            is_relative = "train_loss" in curves and len(stages) > 1
            get_axes(panel).set_ylabel(f"{title}\n(1 at each start)" if is_relative else title)
            for start, stop in stages[1::2]:
                label = as_text(f"objective {names[start]!r}") if panel is self.ax_[0] else None
                span = epochs[start] - 0.5, epochs[stop - 1] + 0.5
                panel.axvspan(*span, color="0.92", zorder=0, label=label)
            for key, label in curves.items():
                if key in keys:
                    values = np.array([epoch.get(key) for epoch in self.history], dtype=float)
                    for start, stop in stages if is_relative else ():
                        values[start:stop] /= abs(values[start]) or 1
                    known = ~np.isnan(values)
                    style = {"marker": "." if len(epochs) <= 60 else "", "label": label, **kwargs}
                    (self.lines_[key],) = panel.plot(
                        np.array(epochs)[known], values[known], **style
                    )
            if best:
                label = f"best weights: epoch {best[-1]}" if panel is self.ax_[0] else None
                panel.axvline(best[-1], color="0.3", linestyle=":", label=label)
            panel.locator_params(axis="x", integer=True, min_n_ticks=1)
            show_legend(panel, loc="best")
        self.ax_[-1].set_xlabel("Epoch")
        return self

    @classmethod
    def from_estimator(
        cls, estimator: Estimator, *, ax: Axes | Iterable[Axes] | None = None, **kwargs: Any
    ) -> Self:
        """Draw an estimator's ``history_``.

        Parameters
        ----------
        estimator : fitted estimator
            A neural estimator, also inside a Pipeline, a search or a wrapper of one model.
        ax
            As in `plot`, which also takes any other arguments.
        """
        walk = walk_estimators(estimator)
        trained = [model for model in walk if hasattr(model, "history_") and not delegates(model)]
        if len(trained) != 1:
            raise ValueError(
                f"{type(final_estimator(estimator)).__name__} has no history_. Pass one fitted "
                "DeepTopPushClassifier, RankRegClassifier or TopKClassifier."
            )
        return cls(history=trained[0].history_).plot(ax, **kwargs)


def _panel_axes(ax: Axes | Iterable[Axes] | None, n_panels: int) -> np.ndarray:
    if ax is None:
        figure = pyplot().figure(figsize=(6.4, 1 + 1.8 * n_panels), layout="constrained")
        return figure.subplots(n_panels, sharex=True, squeeze=False)[:, 0]
    axes = np.ravel(np.array(ax))
    if len(axes) == n_panels:
        return axes
    if len(axes) != 1 or axes[0].get_subplotspec() is None:
        raise ValueError(
            f"This history has {n_panels} panels, so ax must be {n_panels} axes or one subplot, "
            f"got {len(axes)}."
        )
    axes[0].set_axis_off()
    grid = axes[0].get_subplotspec().subgridspec(n_panels, 1)
    return grid.subplots(sharex=True, squeeze=False)[:, 0]
