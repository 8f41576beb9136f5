"""The simulated data: Gaussian classes, from which every fit draws new rows."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class World:
    """Classes of given sizes. Two are 2 standard deviations apart in the first four features.

    Attributes
    ----------
    correlation : float
        Above 0, `sizes` count groups. Their rows share the label and so much of the variance, and
        their number is log-normal, with a mean of about 8.
    weighted : bool
        Weights run from 1 to 5 and rise with the score: the hard case.
    segmented : bool
        A last column marks 30% of the rows, whose first features are higher by a half.
    rounded : bool
        Only the first two features are kept, as whole numbers, so that scores tie.
    """

    sizes: tuple[int, ...]
    n_features: int = 4
    correlation: float = 0.0
    weighted: bool = False
    segmented: bool = False
    rounded: bool = False

    def training(self, rng):
        """Return X, y and the further arguments of fit."""
        y = rng.permutation(np.repeat(np.arange(len(self.sizes)), self.sizes))
        noise, more = rng.standard_normal((len(y), self.n_features)), {}
        if self.correlation:
            sizes = np.ceil(rng.lognormal(1.7, 0.8, len(y))).astype(int)
            ids = more["groups"] = np.repeat(np.arange(len(y)), sizes)
            own = rng.standard_normal((len(ids), self.n_features))
            y, noise = (
                y[ids],
                self.correlation**0.5 * noise[ids] + (1 - self.correlation) ** 0.5 * own,
            )
        X = self._features(rng, noise, y)
        return X, y, more | ({"sample_weight": self.weights(X)} if self.weighted else {})

    def new(self, rng, y):
        """Return new rows with given labels."""
        return self._features(rng, rng.standard_normal((len(y), self.n_features)), y)

    def weights(self, X):
        return 1 + 4 / (1 + np.exp(-X[:, :4].sum(axis=1))) if self.weighted else np.ones(len(X))

    def _features(self, rng, X, y):
        if len(self.sizes) > 2:
            X[np.arange(len(y)), y] += 2
        else:
            X[:, :4] += y[:, None]
        if self.segmented:
            marked = rng.random((len(y), 1)) < 0.3
            X = np.hstack([X + marked / 2, marked])
        return X[:, :2].round() if self.rounded else X
