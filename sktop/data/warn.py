"""Warnings that point at the user's call, however deep in the package they arise."""

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the nearest line outside sktop."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "sktop":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
