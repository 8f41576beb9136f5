"""The fitted state of a neural estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from sktop.data.rows import Indices, Rows
from sktop.estimators.inputs import Layout
from sktop.metrics import OperatingPointReport
from sktop.training.feeds import Transform
from sktop.training.predict import predict_rows


@dataclass(frozen=True)
class Fitted:
    """All that a fit leaves behind. It is built aside, and the estimator adopts it last.

    Attributes
    ----------
    positive : int
        The index of the positive class, or 0 if there is none.
    batch_size : int
        Rows that the user's module scores at once.
    seed, split : int, str
        The seed and a digest of the rows, with which a warm start holds the same rows out.
    blueprint : str
        A digest of `module` and `module_params`, which a warm start must not change.
    k, temperature, macro
        Those of a top-k model, or None.
    threshold, operating_point
        Those of a model with an operating point, or None.
    net, resume
        The skorch net, and the state for an exact warm start. Neither is saved.
    """

    classes: NDArray[Any]
    layout: Layout
    module: nn.Module
    n_outputs: int
    positive: int
    batch_size: int
    seed: int
    split: str
    blueprint: str
    history: list[dict[str, Any]]
    objective: str
    objective_params: dict[str, Any]
    k: int | None = None
    temperature: float | None = None
    macro: bool | None = None
    threshold: float | None = None
    operating_point: OperatingPointReport | None = None
    net: Any = None
    resume: tuple[dict[str, str], dict[str, Any]] | None = None

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public attributes."""
        names = self.layout.names
        always = {
            "classes_": self.classes,
            "encoder_": self.layout.encoder,
            "module_": self.module,
            "net_": self.net,
            "history_": self.history,
            "objective_": self.objective,
            "objective_params_": self.objective_params,
        }
        optional = {
            "n_features_in_": self.layout.n_features,
            "feature_names_in_": None if names is None else np.array(names, dtype=object),
            "k_": self.k,
            "temperature_": self.temperature,
            "pos_label_": None if self.threshold is None else self.classes.tolist()[self.positive],
            "threshold_": self.threshold,
            "operating_point_": self.operating_point,
        }
        return always | {name: value for name, value in optional.items() if value is not None}

    def score(
        self,
        module: nn.Module,
        rows: Rows,
        indices: Indices,
        finish: Callable[[Tensor], Tensor],
        transform: Transform | None,
        num_workers: int,
    ) -> NDArray[np.float64]:
        """Return ``finish(scores)`` for some checked rows."""
        return predict_rows(
            module,
            rows,
            indices,
            finish,
            n_outputs=self.n_outputs,
            batch_size=self.batch_size,
            transform=transform,
            num_workers=num_workers,
        )
