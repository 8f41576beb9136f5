"""Write the current format's files, with their outputs: ``python -m tests.saved.write``."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV
from torch import nn

from sktop import (
    OperatingPointClassifier,
    PredictionSetClassifier,
    RankRegClassifier,
    TopKClassifier,
)
from sktop.data import TableEncoder
from sktop.losses import SmoothTopKLoss
from sktop.metrics import OperatingPointReport, tpr_at_fpr_scorer
from sktop.migrations import FORMAT_VERSION
from sktop.modules import CosineHead
from tests.saved.objects import GROUPS, outputs_of_group
from tests.support import MLP, binary, multiclass, quick, table

FOLDER = Path(__file__).parent
ZONE = "Europe/Berlin"
METHODS = ("predict", "decision_function", "score_samples", "predict_proba", "topk_marginals")
ATTRIBUTES = (
    "classes_",
    "threshold_",
    "pos_label_",
    "objective_",
    "objective_params_",
    "k_",
    "thresholds_",
    "feature_importances_",
    "history_",
)


class FirstColumn(ClassifierMixin, BaseEstimator):
    """A classifier whose pickle does not depend on scikit-learn's release."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return np.asarray(X)[:, 0]

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]

    def __getstate__(self):
        return {key: np.asarray(value).tolist() for key, value in vars(self).items()}

    def __setstate__(self, state):
        vars(self).update({key: np.array(value) for key, value in state.items()})


def rich_table():
    """Return a table with dates, and with categories large enough for rates."""
    X, y = table()
    rows = np.arange(len(X))
    days = (np.datetime64("2024-01-01") + rows).astype(str)
    return X.assign(
        day=days, shop=[f"s{i}" for i in rows % 40], till=[f"t{i}" for i in rows % 20]
    ), y


def text_table(*columns):
    """Return a table whose label also follows each of these columns, which are all text."""
    X, y = table()
    rng, is_fraud = np.random.default_rng(1), y == "fraud"
    level = rng.integers(4, size=len(X)) + 3 * is_fraud
    days = pd.Timestamp("2024-01-10") + pd.to_timedelta(30 * rng.integers(12, size=len(X)), "D")
    remarks = np.array(["all is well", "paid on time", "no remarks", "the card was refused"])
    remarks = remarks[np.minimum(level // 2, 3)]
    text = {
        "zoned": (days + pd.to_timedelta(level, "h")).tz_localize(ZONE).map(pd.Timestamp.isoformat),
        "day": [f"{20 + x}/01/2024" for x in level],
        "price": [f"${x + 1},200" for x in level],
        "weight": [f"{x}.5" if x else "?" for x in level],
        "remark": [f"{x} said clerk {i}" for i, x in enumerate(remarks)],
    }
    text["remark"][::2] = remarks[::2].tolist()
    return X.assign(**{name: text[name] for name in columns}), y


def table_of_all_kinds():
    """Return a table with an id and an unusual date, whose label follows a ratio and a vector."""
    rng = np.random.default_rng(0)
    paid, owed = rng.lognormal(size=(2, 1500))
    y, rows = (paid / owed > 4) | (rng.random(1500) < 0.15), np.arange(1500)
    vectors = (rng.normal(size=(1500, 3)) + 2 * y[:, None]).tolist()
    seen = [f"2024_{1 + row // 5:03}" for row in rows]
    return pd.DataFrame({"paid": paid, "owed": owed, "id": rows, "seen": seen, "v": vectors}), y


def cases():
    told = {"columns": {"id": "drop", "seen": "%Y_%j"}, "time_ordered": "seen"}
    small = {"module_params": {"hidden_sizes": (4, 3), "n_bins": 4}, "max_epochs": 3}
    X, y = multiclass()
    X[:, 1:][X[:, 1:] < 1] = 0
    cosine = nn.Sequential(nn.Linear(6, 3), CosineHead(3, 6))
    search = GridSearchCV(quick(**small), {"lr": [0.01, 0.02]}, scoring=tpr_at_fpr_scorer(0.1))
    return {
        "table": (quick(**small), *table()),
        "critical_class": (quick(RankRegClassifier, pos_label=2, **small), *multiclass()),
        "sparse_cosine": (
            quick(TopKClassifier, k=2, objective="ldam", **small),
            sparse.csr_array(X),
            y,
        ),
        "own_module": (quick(module=MLP(4, 1, width=3), n_members=2, max_epochs=2), *binary()),
        "wrapper": (OperatingPointClassifier(FirstColumn(), tpr=0.8, random_state=0), *binary()),
        "search": (search.set_params(cv=2), *binary()),
        "loss_object": (quick(TopKClassifier, k=2, objective=SmoothTopKLoss(2), **small), X, y),
        "cosine_head": (quick(TopKClassifier, objective="ldam", module=cosine), X, y),
        **{name: (quick(**small), *table()) for name in ("report", "encoder", "to_module")},
        "segments": (quick(segment="channel", probability=True, fpr=0.2, **small), *table()),
        "precision": (
            OperatingPointClassifier(FirstColumn(), precision=0.7, cross_fit=True),
            *binary(),
        ),
        "coverage": (quick(TopKClassifier, coverage=0.9, **small), *multiclass(shift=1)),
        "classwise": (
            quick(TopKClassifier, coverage=0.8, classwise=True, **small),
            *multiclass(shift=1),
        ),
        "selective": (quick(TopKClassifier, k=2, precision=0.7, **small), *multiclass(shift=2)),
        "rich_table": (quick(**small), *rich_table()),
        "own_to_module": (quick(module=MLP(4, 1, width=3), n_members=2), *binary()),
        "zoned_dates": (quick(**small), *text_table("zoned")),
        "typed_as_text": (quick(**small), *text_table("day", "price", "weight")),
        "free_text": (quick(**small), *text_table("remark")),
        "text_encoder": (quick(**small), *text_table("zoned", "day", "price", "weight", "remark")),
        "cross_fit": (
            OperatingPointClassifier(quick(**small), tpr=0.8, cross_fit=True, random_state=0),
            *binary(),
        ),
        **{
            name: (
                OperatingPointClassifier(
                    quick(**small), fpr=0.2, segment="channel", random_state=0
                ),
                *table(),
            )
            for name in ("segments_wrapper", "segments_report", "segments_to_module")
        },
        "time_ordered": (quick(time_ordered=True, **small), *rich_table()),
        "all_kinds": (quick(**told, **small), *table_of_all_kinds()),
        "all_kinds_to_module": (quick(**told, **small), *table_of_all_kinds()),
        "sets_wrapper": (
            PredictionSetClassifier(quick(TopKClassifier, k=2, **small), random_state=0),
            *multiclass(shift=1),
        ),
        "rich_to_module": (quick(**small), *rich_table()),
        "signed_to_module": (
            OperatingPointClassifier(quick(TopKClassifier, **small), fpr=0.1, random_state=0),
            *binary(),
        ),
    }


def part_of(name, model):
    """Return what a case saves: the model, or a part that users save alone."""
    if name.endswith("to_module"):
        return model.to_module()
    if name.endswith("report"):
        return model.operating_point_
    return model.encoder_ if name.endswith("encoder") else model


def outputs_of(model, X):
    """Return a model's outputs and attributes as plain values."""
    if isinstance(model, OperatingPointReport):
        found = {"fpr": model.fpr, "interval": [*model.interval("fpr")]}
        segments = {f"fpr of {key}": x.fpr for key, x in (model.segments or {}).items()}
        return {**found, **segments, "target": str(model.target)}
    if isinstance(model, TableEncoder):
        return {"transform": model.transform(X).tolist()}
    if isinstance(model, nn.Module):
        return {"forward": model(torch.tensor(X)).tolist()}
    found = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    found |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if hasattr(model, "operating_point_"):
        found["alert_counts"] = model.operating_point_.to_dict()["counts"]
    if hasattr(model, "predict_set") and hasattr(model, "threshold_"):
        found["sets"] = model.predict_set(X)
    labels = np.resize(model.classes_, len(X))
    if hasattr(model, "scorer_"):
        found["score"] = model.score(X, labels)
    if isinstance(getattr(model, "objective", None), nn.Module):
        found["loss"] = model.objective(torch.tensor(X), torch.tensor(labels)).item()
    return json.loads(json.dumps(found, default=np.ndarray.tolist))


def input_of(saved):
    if not isinstance(saved, dict):
        return np.array(saved)
    X = pd.DataFrame(saved)
    if "zoned" in X:
        X["zoned"] = pd.to_datetime(X["zoned"], utc=True).dt.tz_convert(ZONE)
    return X


def write(path, value, expected):
    path.write_bytes(pickle.dumps(value, protocol=4))
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


def main():
    folder = FOLDER / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    # A file that was written before must stay as it is.
    written = {path.stem for path in folder.glob("*.pkl")}
    for name, (model, X, y) in cases().items():
        if name in written:
            continue
        part = part_of(name, model.fit(X, y))
        rows = X[:12].toarray() if sparse.issparse(X) else X[:12]
        if isinstance(part, nn.Module):
            rows = getattr(model, "estimator_", model).encoder_.transform(rows)
        saved = rows.to_dict("list") if isinstance(rows, pd.DataFrame) else rows.tolist()
        expected = {"X": saved, "outputs": outputs_of(part, input_of(saved))}
        write(folder / f"{name}.pkl", part, expected)
    for name, (make, _) in GROUPS.items():
        if name not in written:
            write(folder / f"{name}.pkl", make(), {"outputs": outputs_of_group(name, make())})


if __name__ == "__main__":
    from tests.saved import write as module  # so that the pickles name it, and not __main__

    module.main()
