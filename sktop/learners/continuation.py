"""Recognising the data and settings of an earlier fit, for checkpoints and warm starts."""

import numpy as np

from sktop.data.checks import warn
from sktop.data.dataset import Data
from sktop.data.fingerprint import fingerprint
from sktop.data.rows import as_rows
from sktop.data.splits import Split
from sktop.learners.settings import Settings
from sktop.training.distributed import Processes

# These may change between a fit and its continuation.
_FREE = (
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


def identify(
    owner: str, settings: Settings, data: Data, validation: Data | None, processes: Processes
) -> dict[str, str]:
    """Return digests of the data and of each setting, if another fit or rank must match them."""
    if not (settings.warm_start or settings.checkpoint is not None or processes.size > 1):
        return {}
    identity = {
        "estimator": owner,
        "data": _whole_digest(data),
        "validation data": "" if validation is None else _whole_digest(validation),
        **{name: fingerprint(x) for name, x in settings.params.items() if name not in _FREE},
    }
    # Ranks may log differently, and the first one's seed serves all.
    shared = {key: x for key, x in identity.items() if key not in ("callbacks", "random_state")}
    processes.require_same({**shared, "max_epochs": settings.max_epochs})
    return identity


def _whole_digest(data: Data) -> str:
    return fingerprint({**vars(data), "X": as_rows(data.X)})


def split_digest(data: Data, split: Split) -> str:
    """Return a quick digest of the labels, some rows, and which of them set the threshold."""
    rows = as_rows(data.X)
    sample = rows.take(np.arange(0, len(rows), len(rows) // _SAMPLED_ROWS + 1))
    held_out = split.calibration if split.source is data else data.active[:0]
    folds = [data.groups] if split.cross_fit else []
    return fingerprint(sample, data.codes, data.weights, held_out, *folds)


def cannot_continue(what: str) -> ValueError:
    """Return the error for a warm start from a model that no longer fits."""
    return ValueError(
        f"warm_start cannot continue the earlier model, because {what} changed. Undo the change, "
        "or set warm_start=False to start afresh."
    )


def flag_unsafe_holdout(settings: Settings) -> None:
    """Warn, or with a confidence raise, that a warm start may have trained on held-out rows."""
    message = (
        "warm_start got other rows or another operating point than the earlier fit, so it cannot "
        "tell whether the rows now held out for the threshold were trained on before. "
    )
    if settings.params.get("confidence") is not None:
        raise ValueError(
            f"{message}That would void the guarantee. Set warm_start=False, or set the threshold "
            "afterwards on fresh rows, with OperatingPointClassifier(FrozenEstimator(model))."
        )
    warn(f"{message}Unless all rows are new, pass fresh ones as X_val and y_val.")
