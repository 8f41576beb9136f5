"""What the displays share. matplotlib loads only when something is drawn."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from sktop.metrics.wrappers import final_estimator
from sktop.typing import Estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def pyplot() -> ModuleType:
    """Return matplotlib's pyplot, or say how to install it."""
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("sktop.plot needs matplotlib: pip install matplotlib") from error
    return matplotlib.pyplot


def get_axes(ax: Axes | None) -> Axes:
    """Return the given axes, or those of a new figure, with a light grid."""
    if ax is None:
        _, ax = pyplot().subplots(layout="constrained")
    ax.grid(True, alpha=0.25)
    ax.set_axisbelow(True)
    return ax


def percent(value: float, _position: float = 0) -> str:
    """Format a tick as a percentage, with no more digits than it needs."""
    return f"{100 * value:.7f}".rstrip("0").rstrip(".") + "%"


def as_text(label: object) -> str | None:
    """Return a label that a legend shows as it is written.

    matplotlib reads a formula between dollar signs, and hides what starts with an underscore.
    """
    if label is None:
        return None
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def model_name(estimator: Estimator, name: str | None) -> str:
    """Return the given name, or that of the class that makes the predictions."""
    return type(final_estimator(estimator)).__name__ if name is None else name


def show_legend(ax: Axes, **settings: Any) -> None:
    """Draw the legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", **settings)
