"""The softmax temperature of a top-k model."""

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from sktop.training.feeds import MemberScores
from sktop.training.validation import Validator

_MOST_SCORES = 500_000
_FEWEST_ROWS = 1000


def fit_temperature(validator: Validator, scorer: MemberScores) -> float:
    """Return the temperature with the least cross-entropy on the members' validation rows."""
    n_members, n_rows = validator.indices.shape
    wanted = max(_MOST_SCORES // scorer.n_outputs, _FEWEST_ROWS) // n_members + 1
    positions = np.unique(np.linspace(0, n_rows - 1, min(wanted, n_rows)).astype(int))
    rows = validator.indices[:, positions]
    real = positions < np.array(validator.sizes)[:, None]
    scores = torch.empty(*rows.shape, scorer.n_outputs, dtype=torch.float64)
    parts = scores.split(validator.batch_size, dim=1)
    for part, (found, _) in zip(parts, validator.batches(scorer, rows), strict=True):
        part.copy_(found)
    scores = scores[torch.from_numpy(real)]
    codes = validator.data.codes[rows[real]].astype(np.int64)
    weights = validator.measure.weights(codes, validator.data.weights_of(rows[real]))
    # One imagined mistake keeps a perfect validation from driving the temperature to zero.
    doubt = 1 / (len(codes) + 1)
    own = scores.gather(1, torch.from_numpy(codes)[:, None])[:, 0]
    expected = (1 - doubt) * own + doubt * scores.mean(dim=1)

    def cross_entropy(log_temperature: float) -> float:
        scale = float(np.exp(-log_temperature))
        return float(np.average((scores * scale).logsumexp(1) - expected * scale, weights=weights))

    best = minimize_scalar(cross_entropy, bounds=(-7, 7), options={"xatol": 1e-3})
    return float(np.exp(best.x))
