"""Import paths that saved files name, though the classes live elsewhere."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "sktop.persistence": {"StoredTensor": "sktop.saving.tensors:StoredTensor"},
    "sktop.modules.encoding": {"Encoding": "sktop.learners.table.features:FeatureLayer"},
    "sktop.modules.table": {
        "TableModel": "sktop.learners.table.network:MeanScore",
        "TableNetwork": "sktop.learners.table.network:TableNetwork",
    },
}


def _find(path: str, name: str) -> Any:
    if name not in _MOVED[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    home, _, own = _MOVED[path][name].partition(":")
    return getattr(import_module(home), own)


def keep_saved_paths() -> None:
    """Make each such path a module, which imports a class only when it is asked for."""
    for path in _MOVED:
        vars(sys.modules.setdefault(path, ModuleType(path)))["__getattr__"] = partial(_find, path)
