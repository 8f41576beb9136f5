"""Checks of single parameters, and warnings that point at the user's call."""

import inspect
import math
import warnings
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from numbers import Integral, Real

import numpy as np

from sktop.typing import Params


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    """Return ``value`` as an int, or raise unless it is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
) -> float:
    """Return ``value`` as a float, or raise unless it is finite and within the bounds."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if above < number < below and at_least <= number <= at_most:
            return number
    bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    wanted = " and ".join(f"{word} {x:g}" for word, x in bounds.items() if math.isfinite(x))
    raise ValueError(f"{name} must be a finite number, {wanted}; got {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return ``value``, or raise unless it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return str(value)


def check_flag(name: str, value: object) -> bool:
    """Return True or False, and refuse what is merely truthy."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_dict(name: str, value: object) -> Params:
    """Return a copy of a dict of settings, or an empty one for None."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a dict with string keys, or None; got {value!r}.")
    return dict(value)


def check_keys(name: str, given: Collection[str], known: Collection[str], owner: str) -> None:
    """Raise at the first key that is not known, with the nearest one that is."""
    for key in given:
        if key not in known:
            hint = "".join(f" Did you mean {x!r}?" for x in get_close_matches(key, known, n=1))
            raise ValueError(
                f"{name} has the key {key!r}, which {owner} does not take.{hint} It takes: "
                f"{', '.join(sorted(known)) or 'nothing'}."
            )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the nearest line outside sktop."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "sktop":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
