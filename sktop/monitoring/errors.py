"""The errors that a target limits, and whether a log can show them."""

import numpy as np

from sktop.metrics.logs import Log, time_order
from sktop.thresholds import Target
from sktop.typing import Floats, Mask, Vector


def read_target(**rates: float | None) -> Target:
    target = Target.from_params(**rates, default=None)
    if target.error == 0:
        raise ValueError(f"{target} allows no errors, so it has no rate to follow. Allow some.")
    return target


def count_errors(target: Target, positive: Floats, is_flagged: Mask) -> tuple[Floats, Floats]:
    """Return what each row adds to the denominator of the error rate, and to its numerator."""
    flagged = is_flagged.astype(np.float64)
    match target.kind:
        case "fpr":
            return 1 - positive, (1 - positive) * flagged
        case "tpr":
            return positive, positive * (1 - flagged)
        case "precision":
            return flagged, (1 - positive) * flagged
        case _:  # top_fraction
            return np.ones(len(flagged)), flagged


def check_oldest_first(n_rows: int, *columns: Vector) -> None:
    """Raise if a column has an index of times that does not rise, but for small disorder."""
    displacement = np.abs(time_order(n_rows, *columns) - np.arange(n_rows))
    if displacement.mean() > n_rows / 5:  # it is a third for shuffled rows, and half for reversed
        raise ValueError(
            "The log's index holds times, and they do not rise with the rows. Put the oldest row "
            "first, as log.sort_index() does."
        )


def check_labels_support(target: Target, log: Log, *, needs_misses: bool) -> None:
    """Raise if the log's reviewed labels cannot show the errors that the target limits."""
    if not log.is_labelled.any():
        raise ValueError(
            f"The log has no usable labels, and {target} needs some. Wait for labels, or use "
            "top_fraction, which needs none."
        )
    # The label of an alert that follows all labelled rows is merely late.
    has_skipped_alert = log.is_flagged[: np.flatnonzero(log.is_labelled)[-1]].any()
    if needs_misses:
        others = log.is_labelled[log.is_decided & ~log.is_flagged]
        if len(others) and not others.any() and log.is_labelled[log.is_decided].any():
            raise ValueError(
                f"{target} depends on the positives that raised no alert, but the labels of such "
                "rows are missing, or are positive so often that they include reported misses. "
                "Label a random sample of the rows without an alert, and leave out their other "
                "labels; or use fpr, precision or top_fraction."
            )
    elif has_skipped_alert and not log.is_labelled[log.is_flagged | ~log.is_decided].any():
        raise ValueError(
            f"{target} depends on the false alerts, but no alert has a label. Label a random "
            "sample of the alerts, or use top_fraction."
        )
