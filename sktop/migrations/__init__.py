"""What sktop knows of its earlier saved formats. All other code reads only the current one.

Pickle stores an object as the import path of its class and a dict, its state. Each module here has
two tables. `MIGRATIONS` has, for each kind of state, the function that takes it to each format in
which it changed. `OLD_PATHS` has the modules that saved files name but that no longer exist, and
where each of their names is now. ``docs/formats.md`` describes the current format, and
``tests/saved`` holds files of each.
"""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType

from sktop.migrations import encoder, estimators, metrics, modules, network
from sktop.typing import State

FORMAT_VERSION = 4
_VERSION_KEY = "sktop_format"
_PARTS = (estimators, encoder, network, modules, metrics)
_OLD_PATHS = {path: names for part in _PARTS for path, names in part.OLD_PATHS.items()}


def stamp(state: State) -> State:
    """Return a copy of a state that carries the current format version."""
    return {**state, _VERSION_KEY: FORMAT_VERSION}


def upgrade(state: State, kind: str = "estimator") -> State:
    """Return a saved state in the current format, without its version.

    `kind` is a key of `MIGRATIONS`. An estimator always carries its version. A part that carries
    none passes through all of its migrations, so these must leave a newer state as it is.
    """
    version = state.get(_VERSION_KEY, None if kind == "estimator" else 1)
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
    state = {key: value for key, value in state.items() if key != _VERSION_KEY}
    for new_version in range(version + 1, FORMAT_VERSION + 1):
        for part in _PARTS:
            if migrate := part.MIGRATIONS.get(kind, {}).get(new_version):
                state = migrate(state)
    return state


def register_old_paths() -> None:
    """Make each old path a module, which imports one of its names only when it is asked for."""
    for path in _OLD_PATHS:
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = partial(_find_moved, path)


def _find_moved(path: str, name: str) -> object:
    if name not in _OLD_PATHS[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return resolve_name(_OLD_PATHS[path][name])
