"""The speed of explain and of the ONNX file, and whether the file gives predict's labels.

python -m benchmarks.shipping FOLDER [SET ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.model_selection import train_test_split

from sktop import DeepTopPushClassifier, TopKClassifier

SETS = ["kick", "amazon_access", "weather_station"]


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def spoil(X, encoder):
    """Return X with 3% of its cells missing and 3% of its categories unseen, and it as inputs."""
    rng, X, inputs = np.random.default_rng(0), X.copy(), {}
    for j, name in enumerate(X):
        X[name] = X[name].mask(rng.random(len(X)) < 0.03)
        if encoder.categories[j] is not None:
            X[name] = X[name].astype(object).mask(rng.random(len(X)) < 0.03, "never seen")
            inputs[name] = X[name].fillna("").astype(str).to_numpy(object)
        elif j in encoder.dates:
            inputs[name] = (pd.to_datetime(X[name]) - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        else:
            inputs[name] = X[name].to_numpy(float)
    return X, inputs


def measure(path):
    X = pd.read_csv(path)
    y = X.pop("target")
    X_train, X, y_train, _ = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    model = (TopKClassifier if y.nunique() > 2 else DeepTopPushClassifier)(random_state=0)
    X, inputs = spoil(X, model.fit(X_train, y_train).encoder_)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    label, decision = session.run(["label", "decision"], inputs)
    gaps = np.abs(decision - model.decision_function(X)).reshape(len(X), -1).max(axis=1)
    rows = [{name: x[i : i + 1] for name, x in inputs.items()} for i in range(1000)]
    return {
        "explained rows a second": round(len(X) / seconds(lambda: model.explain(X))),
        "ms for one row": round(seconds(lambda: [session.run(None, row) for row in rows]), 2),
        "rows": len(X),
        "other labels": int(np.sum(label != model.predict(X))),
        "other decision values": int(np.sum(gaps > 1e-9)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    arguments = parser.parse_args()
    for name in arguments.sets:
        print(name, measure(arguments.folder / f"{name}.csv.gz"), flush=True)
