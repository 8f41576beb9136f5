"""Record the public interface at a release: ``python -m tests.saved.interface``."""

import importlib
import inspect
import json
from pathlib import Path

import sktop

FOLDER = Path(__file__).parent
PACKAGES = [
    "sktop",
    *(f"sktop.{x}" for x in ("data", "losses", "metrics", "modules", "plot", "sampling")),
]


def arguments_of(value):
    """Return the arguments as a signature spells them, with ``=`` after the optional ones."""
    if not callable(value):
        return []
    stars = {"KEYWORD_ONLY": "*, ", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    return [
        f"{stars.get(p.kind.name, '')}{p.name}{'' if p.default is p.empty else '='}"
        for p in inspect.signature(value).parameters.values()
    ]


def interface():
    """Return the arguments of each public name, and of the members that sktop gives its classes."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = arguments_of(value)
            for base in getattr(value, "__mro__", ()):
                for member in vars(base) if base.__module__.startswith("sktop") else ():
                    if not member.startswith("_") and not member.endswith("_request"):
                        found[f"{path}.{member}"] = arguments_of(getattr(value, member))
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(x)}" for name, x in sorted(interface().items())]
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    (FOLDER / f"interface_{sktop.__version__}.json").write_text(text, encoding="utf-8")
