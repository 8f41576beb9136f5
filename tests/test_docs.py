"""The manual builds without a warning, and its code runs."""

import doctest
import importlib
import re

import matplotlib.pyplot as plt
import pytest

import sktop
from tests.support import ROOT, python

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PUBLIC = [
    "sktop",
    *(f"sktop.{x}" for x in ("data", "losses", "metrics", "modules", "plot", "sampling")),
]


def blocks_of(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [*filter(blocks_of, PAGES)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks_of(page):
        exec(compile(block, page, "exec"), names)
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("package", PUBLIC)
def test_public_names_are_documented_and_their_examples_run(package):
    module, runner = importlib.import_module(package), doctest.DocTestRunner()
    for name in module.__all__:
        public = getattr(module, name)
        assert public.__doc__, name
        runner.run(
            doctest.DocTestParser().get_doctest(public.__doc__, {name: public}, name, None, 0)
        )
    assert runner.failures == 0


@pytest.mark.slow
def test_the_manual_builds_without_warnings(tmp_path):
    python("-m", "sphinx", "--quiet", "--fail-on-warning", ROOT / "docs", tmp_path)
    reference = (tmp_path / "api/estimators.html").read_text(encoding="utf-8")
    assert all(f'id="sktop.{name}"' in reference for name in sktop.__all__)
