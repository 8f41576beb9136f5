"""Continuing an earlier fit, from its checkpoint file or by a warm start.

A fit's *identity* is a dict with a digest of its data and of each parameter. A fit resumes exactly
from a *snapshot*, which has the keys "identity", "seed", "n_stages" and "state". That of a warm
start also has "weights", a digest of the fitted module.
"""

import numpy as np
from torch import nn

from sktop import __version__
from sktop.data.dataset import Data
from sktop.data.fingerprint import fingerprint, saved_fingerprint
from sktop.data.rows import as_rows
from sktop.data.splits import Split
from sktop.learners.settings import Settings
from sktop.learners.torch_model import TorchModel
from sktop.training.callbacks.checks import affecting_optimizer
from sktop.typing import State

_MAY_CHANGE = (
    "max_epochs",
    "verbose",
    "num_workers",
    "n_jobs",
    "device",
    "distributed",
    "checkpoint",
    "warm_start",
)
_SAMPLED_ROWS = 200


def identify(owner: str, settings: Settings, data: Data, validation: Data | None) -> dict[str, str]:
    """Return the fit's identity, if another fit or rank must match it. Raise if ranks differ."""
    processes = settings.processes
    if not (settings.warm_start or settings.checkpoint is not None or processes.size > 1):
        return {}
    identity = {
        "sktop release": __version__,
        "estimator": owner,
        "data": _data_digest(data),
        "validation data": "" if validation is None else _data_digest(validation),
        **{name: fingerprint(x) for name, x in settings.params.items() if name not in _MAY_CHANGE},
    }
    # Ranks may have different loggers, and all use the first one's seed.
    callbacks = fingerprint(affecting_optimizer(settings.callbacks))
    processes.require_same(
        identity | {"callbacks": callbacks, "random_state": "", "max_epochs": settings.max_epochs}
    )
    return identity


def _data_digest(data: Data) -> str:
    return fingerprint({**vars(data), "X": as_rows(data.X), "table": None})


def weights_digest(module: nn.Module) -> str:
    """Return a digest of a module's weights, and of which ones are frozen."""
    return fingerprint(module.state_dict(), [p.requires_grad for p in module.parameters()])


def warm_snapshot(earlier: TorchModel, identity: dict[str, str]) -> State | None:
    """Return the earlier fit's snapshot, unless the data, a parameter or ``module_`` changed."""
    snapshot = earlier.snapshot
    if snapshot is None or snapshot["identity"] != identity:
        return None
    return snapshot if snapshot["weights"] == weights_digest(earlier.module) else None


def split_digest(data: Data, split: Split) -> str:
    """Return a quick digest of the labels, some rows, and the choice of calibration rows."""
    rows = as_rows(data.X)
    sample = rows.take(np.arange(0, len(rows), len(rows) // _SAMPLED_ROWS + 1))
    calibration = split.calibration if split.source is data else data.active[:0]
    folds = [data.groups] if split.cross_fit else []
    return saved_fingerprint(sample, data.codes, data.weights, calibration, *folds)


def cannot_continue(what: str) -> ValueError:
    """Return the error for a warm start from a model that no longer fits."""
    return ValueError(
        f"warm_start cannot continue the earlier model, because {what} changed. Undo the change, "
        "or set warm_start=False to start afresh."
    )


def check_calibration_rows(earlier: TorchModel, data: Data, split: Split) -> None:
    """Refuse a warm start whose calibration rows the earlier model may have been trained on."""
    calibrates_on_X = split.source is data and (len(split.calibration) or split.cross_fit)
    if calibrates_on_X and split_digest(data, split) != earlier.split:
        raise ValueError(
            "warm_start got other rows or another operating point than the earlier fit, so the "
            "rows that would now set the threshold may have been trained on before, and the "
            "target would be missed. Pass rows that no fit has trained on as X_val and y_val, or "
            "set warm_start=False."
        )
