"""Imports point down the list of layers, and no modules import each other."""

import ast
import graphlib
import re

import pytest

import sktop
from tests.support import ROOT

LAYERS = [
    "estimators",
    "plot",
    "saving",
    "learners",
    "training",
    "sampling",
    "modules",
    "losses",
    "goals",
    "monitoring",
    "metrics",
    "thresholds",
    "data",
    "migrations",
    "typing",
]
# scikit-learn documents this one as public, in spite of its name.
PUBLIC = "_safe_indexing"
# The top package is left out: it only loads the public names when they are first used.
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): (
        path.read_text(encoding="utf-8")
    )
    for path in sorted((ROOT / "sktop").rglob("*.py"))
    if path != ROOT / "sktop/__init__.py"
}


def imported_names(source):
    """Yield the dotted name of each import, also in functions and behind TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


IMPORTS = [(module, name) for module, text in SOURCES.items() for name in imported_names(text)]


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def depth(name):
    return LAYERS.index(name.split(".")[1])


def test_imports_are_absolute():
    assert [(module, name) for module, name in IMPORTS if name.startswith(".")] == []


def test_imports_point_down():
    assert [
        (module, name)
        for module, name in IMPORTS
        if is_within(name, "sktop")
        and name != "sktop.__version__"
        and depth(name) < depth(module)
        # These hold subclasses that only saved files name, and nothing imports them.
        and not module.startswith("sktop.migrations.old_")
    ] == []


def test_there_is_no_import_cycle():
    graph = graphlib.TopologicalSorter()
    for module, name in IMPORTS:
        home = name if name in SOURCES else name.rpartition(".")[0]
        if home in SOURCES:
            graph.add(module, home)
    graph.prepare()  # raises a CycleError that lists the modules


@pytest.mark.parametrize(
    ("package", "importers"),
    [
        ("skorch", ["training"]),
        ("torch", LAYERS[: LAYERS.index("losses") + 1]),
        ("sktop.learners.table", ["learners.table", "estimators"]),
    ],
)
def test_only_some_layers_import_a_package(package, importers):
    users = {module for module, name in IMPORTS if is_within(name, package)}
    assert users
    assert {x for x in users if not is_within(x.removeprefix("sktop."), *importers)} == set()


def test_no_private_api_of_a_dependency_is_imported():
    assert [
        (module, name)
        for module, name in IMPORTS
        if not is_within(name, "sktop") and "._" in name.removesuffix(f".{PUBLIC}")
    ] == []


def test_only_a_goal_knows_which_kind_it_is():
    asks = re.compile(r"(target|goal)\.kind (==|!=|in|not)|isinstance\([\w.]*goal, ")
    assert [module for module, source in SOURCES.items() if asks.search(source)] == []


def test_top_level_names():
    assert all(callable(getattr(sktop, name)) for name in sktop.__all__)
    assert set(sktop.__all__) <= set(dir(sktop))
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        sktop.missing  # noqa: B018
