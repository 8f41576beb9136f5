import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from benchmarks.tables import suites
from benchmarks.tables.__main__ import main
from benchmarks.tables.protocol import Embeddings, Table
from tests.support import binary, quick


@pytest.mark.slow
def test_a_run_measures_each_model_once_and_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(suites.MODELS, "LightGBM", lambda seed, X: LogisticRegression())
    monkeypatch.setitem(suites.MODELS, "DeepTopPush", lambda seed, X: quick())
    X, y = binary(2000)
    pd.DataFrame(X).assign(target=y).to_csv(tmp_path / "claims.csv.gz", index=False)
    pd.DataFrame(X).assign(flag=y).to_csv(tmp_path / "other.csv", index=False)  # not a table
    output = tmp_path / "out.jsonl"
    common = [str(tmp_path), "--seeds", "0", "--output", str(output), "--models", "LightGBM"]
    main(common)
    first = output.read_text()
    main([*common, "DeepTopPush"])
    assert output.read_text().startswith(first)
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert [row["model"] for row in rows] == ["LightGBM", "DeepTopPush"]

    data = Table(tmp_path / "claims.csv.gz").split(0)
    scores = LogisticRegression().fit(data.X_train, data.y_train).decision_function(data.X_test)
    fpr, tpr, _ = roc_curve(data.y_test, scores, drop_intermediate=False)
    expected = 100 * np.mean([tpr[fpr <= rate / 1000].max() for rate in range(5, 21)])
    assert rows[0]["TPR near 1% FPR"] == pytest.approx(expected)
    assert f"| claims | {expected:.1f} |" in capsys.readouterr().out


def test_text_becomes_categories_and_dates_days(tmp_path):
    frame = pd.DataFrame({"day": "1970-01-11", "shop": ["a", None] * 10, "target": [0, 1] * 10})
    frame.to_csv(tmp_path / "sales.csv", index=False)
    X = Table(tmp_path / "sales.csv").split(0).X_train
    assert (set(X["day"]), set(X["shop"].cat.categories)) == ({10}, {"a", "(none)"})


def test_label_noise_stays_within_the_superclass_and_spares_the_test_rows(tmp_path):
    y = np.arange(24_000) % 10
    arrays = {"X": y[:, None] * 20, "y": y, "is_train": np.arange(len(y)) >= 100}
    np.savez(tmp_path / "images.npz", superclass=np.arange(10) // 5, **arrays)
    X_train, X_test, y_train, y_test = Embeddings(tmp_path / "images.npz", 0.6).split(0)
    assert np.mean(y_train != X_train[:, 0]) == pytest.approx(0.6 * 4 / 5, abs=0.02)
    assert (y_train // 5 == X_train[:, 0] // 5).all()
    assert (y_test == X_test[:, 0]).all()
