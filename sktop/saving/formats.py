"""The version stamp on saved estimators, and the migrations between versions.

An estimator's saved state is a dict of its parameters and of plain values (numbers, strings,
lists, dicts and numpy arrays). ``docs/saving.md`` describes every key.
"""

from typing import Any

FORMAT_VERSION = 2
_VERSION_KEY = "sktop_format"


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of ``state`` that carries the current format version."""
    return {**state, _VERSION_KEY: FORMAT_VERSION}


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Return a stamped ``state`` in the current format, without its stamp.

    Format 2 only adds keys and renames none, so each part reads format 1's state by the keys that
    it lacks. Any other change of format adds its migration here.
    """
    version = state.get(_VERSION_KEY)
    if not isinstance(version, int):
        raise ValueError(
            "This saved model carries no sktop format version, so it is damaged or was not "
            "written by sktop. Save it again from the fitted estimator."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but this release of sktop reads formats "
            f"up to {FORMAT_VERSION}. Upgrade sktop to load it."
        )
    return {key: value for key, value in state.items() if key != _VERSION_KEY}
