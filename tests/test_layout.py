"""Imports point down the list of layers, never up."""

import ast
import re

import pytest

import sktop
from tests.support import ROOT, python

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
]
# scikit-learn documents this one as public, in spite of its name.
PUBLIC = "_safe_indexing"
FILES = [
    path for path in sorted((ROOT / "sktop").rglob("*.py")) if path != ROOT / "sktop/__init__.py"
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_down(path):
    layer = path.relative_to(ROOT / "sktop").parts[0].removesuffix(".py")
    below = LAYERS[LAYERS.index(layer) :]
    for package, *rest in imports_of(path):
        if package == "sktop":
            assert rest[0] in (*below, "__version__")
        assert package != "skorch" or layer == "training"
        assert rest[:2] != ["learners", "table"] or "table" in path.parts or layer == "estimators"
        assert package != "torch" or "losses" in below
        if package != "sktop":
            assert not any(x.startswith("_") and x != PUBLIC for x in rest), "a private API"


def test_only_a_goal_knows_which_kind_it_is():
    asks = re.compile(r"(target|goal)\.kind (==|!=|in|not)|isinstance\([\w.]*goal, ")
    assert [path.name for path in FILES if asks.search(path.read_text(encoding="utf-8"))] == []


def test_metrics_and_the_wrapper_do_not_import_torch():
    code = (
        "import sys, sktop.metrics;"
        "from sktop import OperatingPointClassifier, operating_point_report, predict_topk;"
        "print('torch' in sys.modules)"
    )
    assert python("-c", code).strip() == "False"


def test_top_level_names():
    assert all(callable(getattr(sktop, name)) for name in sktop.__all__)
    assert set(sktop.__all__) <= set(dir(sktop))
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        sktop.missing  # noqa: B018
