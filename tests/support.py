"""Data and modules that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])),
}
# Operating points that a few hundred rows can meet, so that no warning of too few rows is due.
GOALS = {
    DeepTopPushClassifier: {"fpr": 0.1},
    RankRegClassifier: {"tpr": 0.8},
    TopKClassifier: {"k": 1},
}
ESTIMATORS = list(GOALS)


def quick(cls=DeepTopPushClassifier, **params):
    """Return an estimator that fits in a few hundredths of a second."""
    goal = {} if {"fpr", "tpr", "top_fraction", "precision"} & set(params) else GOALS[cls]
    size = {} if "module" in params else {"n_members": 2}
    return cls(**{**goal, **size, "max_epochs": 6, "random_state": 0, **params})


def binary(n=400, d=4, seed=0, shift=2.0):
    """Return rows of which about 30% are positive, shifted along the first column."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.3).astype(int)
    X = rng.normal(size=(n, d))
    X[:, 0] += shift * y
    return X, y


def multiclass(n=480, n_classes=6, seed=0, shift=3.0):
    """Return rows that are shifted along their class's own column."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n)
    return rng.normal(size=(n, n_classes)) + shift * np.eye(n_classes)[y], y


def table(n=500, seed=0):
    """Return a raw table whose label follows `channel` and `amount`."""
    rng = np.random.default_rng(seed)
    channel = rng.choice(["shop", "web", "phone"], n)
    amount = rng.lognormal(3, 1, n)
    y = np.where((channel == "web") & (amount > 15), "fraud", "ok")
    amount[rng.random(n) < 0.05] = np.nan
    columns = {"amount": amount, "channel": channel, "new": rng.random(n) < 0.5}
    return pd.DataFrame(columns), y


class MLP(nn.Module):
    def __init__(self, n_features, n_outputs, width=16, dropout=0.0):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(n_features, width), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(width, n_outputs)

    def forward(self, x):
        return self.head(self.body(x))


def linear(n_features=4, n_outputs=1, seed=0):
    """Return a linear module with weights that depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return nn.Linear(n_features, n_outputs)


def python(*arguments, **options):
    """Run Python in a new process that can import the tests, and return its output."""
    env = {**ENVIRONMENT, **options.pop("env", {})}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=env, text=True, capture_output=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
