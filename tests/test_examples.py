"""The examples, at a small size."""

import importlib
import re

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def run(name):
    return importlib.import_module(f"examples.{name}").main(small=True)


def test_quickstart(capsys):
    results = run("quickstart")
    assert results["DeepTopPushClassifier tpr"] > 0.7
    assert results["DeepTopPushClassifier fpr"] < 0.03
    assert results["RankRegClassifier tpr"] > 0.85
    assert results["TopKClassifier"] > 0.9
    printed = capsys.readouterr().out
    assert printed.count("boosted trees") == 3
    pages = re.findall(r"(?:docs|examples)/\S+", printed)
    assert pages
    assert all((ROOT / page).exists() for page in pages)


def test_support_routing(capsys):
    results = run("support_routing")
    assert results["accuracy"] > 0.96
    assert 0.7 < results["answered"] < 0.95
    assert "a person" in capsys.readouterr().out


def test_screening():
    results = run("screening")
    assert results["tpr"] > 0.4
    assert results["fpr"] < 0.05


def test_guaranteed_rate():
    results = run("guaranteed_rate")
    assert results["guaranteed"] < min(results["on average"], 0.03)


def test_long_tail():
    results = run("long_tail")
    assert results["macro"] > max(results["micro"], 0.75)


def test_nightly_job(capsys):
    percent = run("nightly_job")
    assert 0.75 < percent["tracked"] < 1.15 < 2 < percent["fixed"]
    assert "No alarm" in capsys.readouterr().out


def test_notebook(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples/fraud.ipynb", as_version=4)
    # Importing shap without ipywidgets warns of its progress bars.
    start = "%matplotlib inline\nimport warnings; warnings.filterwarnings('ignore', 'IProgress')"
    checks = """
assert report.tpr > 0.25 and report.precision > 0.4 and not report.target_is_broken
assert importance.index[-1] == "region"
assert (labels == model.predict(X_july)).all()
"""
    notebook.cells.insert(0, nbformat.v4.new_code_cell(start))
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert "Warning" not in str([cell.get("outputs") for cell in notebook.cells])
    assert sum("image/png" in data for data in shown) == 3
    assert any("FPR" in data.get("text/html", "") for data in shown)


def test_cnn():
    results = run("cnn")
    assert results["tpr_at_fpr"] > 0.5
    assert results["fpr"] < 0.05


def test_fine_tune():
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download(importlib.import_module("examples.fine_tune").BACKBONE, "config.json")
    except LocalEntryNotFoundError as error:  # neither the hub nor a cache has it
        pytest.skip(f"the backbone cannot be downloaded: {error}")
    results = run("fine_tune")
    assert results["top_3"] > results["chance_top_3"] + 0.1
