import json

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from benchmarks.tables.__main__ import main
from benchmarks.tables.protocol import Table
from tests.support import table


def write_table(folder):
    X, y = table(600)
    X = X.assign(
        new=X["new"].astype(int), Year=1994 + np.arange(600) % 3, target=(y == "fraud") * 1
    )
    X.to_csv(folder / "claims.csv.gz", index=False)
    return Table(folder / "claims.csv.gz")


def test_a_run_measures_each_model_once_and_resumes(tmp_path, capsys):
    claims, output = write_table(tmp_path), tmp_path / "out.jsonl"
    common = [str(tmp_path), "--seeds", "0", "--output", str(output), "--models", "logistic"]
    main(common)
    first = output.read_text()
    main([*common, "DeepTopPush"])
    assert output.read_text().startswith(first)
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert [row["model"] for row in rows] == ["logistic", "DeepTopPush"]

    data = claims.prepare(claims.split(0))
    scores = LogisticRegression().fit(data.X_train, data.y_train).decision_function(data.X_test)
    fpr, tpr, _ = roc_curve(data.y_test, scores, drop_intermediate=False)
    assert f"| logistic | {100 * tpr[fpr <= 0.01].max():.1f} |" in capsys.readouterr().out


def test_the_harder_splits(tmp_path):
    claims = write_table(tmp_path)
    later = claims.split(0, by="Year")
    assert (set(later.X_train["Year"]), set(later.X_test["Year"])) == ({1994, 1995}, {1996})
    small = claims.split(0, small=True)
    assert len(small.y_train) == 300
    assert small.X_test.equals(claims.split(0).X_test)
