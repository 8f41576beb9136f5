"""Write the current format's files, with their outputs: ``python -m tests.saved.write``."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin

from sktop import OperatingPointClassifier, RankRegClassifier, TopKClassifier
from sktop.persistence import FORMAT_VERSION
from tests.support import MLP, binary, multiclass, quick, table

FOLDER = Path(__file__).parent
METHODS = ("predict", "decision_function", "score_samples", "predict_proba", "topk_marginals")
ATTRIBUTES = (
    "classes_",
    "threshold_",
    "pos_label_",
    "objective_",
    "objective_params_",
    "k_",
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


def cases():
    small = {"module_params": {"hidden_sizes": (4, 3), "n_bins": 4}, "max_epochs": 3}
    X, y = multiclass()
    X[:, 1:][X[:, 1:] < 1] = 0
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
    }


def outputs_of(model, X):
    """Return a model's outputs and attributes as plain values."""
    found = {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    found |= {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if hasattr(model, "operating_point_"):
        found["alert_counts"] = model.operating_point_.to_dict()["counts"]
    return json.loads(json.dumps(found, default=np.ndarray.tolist))


def input_of(saved):
    return pd.DataFrame(saved) if isinstance(saved, dict) else np.array(saved)


def main():
    folder = FOLDER / f"format_{FORMAT_VERSION}"
    folder.mkdir()  # fails on a format that was written before, which must stay as it is
    for name, (model, X, y) in cases().items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model.fit(X, y), protocol=4))
        rows = X[:12].toarray() if sparse.issparse(X) else X[:12]
        saved = rows.to_dict("list") if isinstance(rows, pd.DataFrame) else rows.tolist()
        expected = {"X": saved, "outputs": outputs_of(model, input_of(saved))}
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


if __name__ == "__main__":
    from tests.saved import write  # so that the pickles name this module, and not __main__

    write.main()
