"""Replay a table in time order under a fixed, a rolling and a tracked threshold."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.over_time.logs import ScoredRows
from sktop import track_threshold

BATCH = 500
DELAY = 2000
WINDOW = 5000
TARGETS = {"fpr": 0.01, "tpr": 0.9}
# Each target with the labels that it is replayed under. Alerts alone cannot show a TPR.
CASES = [(kind, labels) for kind in TARGETS for labels in ("on time", "late")]
CASES.append(("fpr", "alerts only"))

Floats = NDArray[np.float64]
# From the target's kind, and the log's labels, scores and decisions, to the next threshold.
Policy = Callable[[str, Floats, Floats, Floats], float]


def quantile(kind: str, labels: Floats, scores: Floats) -> float:
    """Return the threshold that meets the target on average on rows like these."""
    label = 0 if kind == "fpr" else 1
    return np.quantile(scores[labels == label], 1 - TARGETS[kind], method="weibull")


def fixed(kind: str, labels: Floats, scores: Floats, decisions: Floats) -> float:
    before_deployment = np.isnan(decisions)
    return quantile(kind, labels[before_deployment], scores[before_deployment])


def rolling(kind: str, labels: Floats, scores: Floats, decisions: Floats) -> float:
    latest = np.flatnonzero(~np.isnan(labels))[-WINDOW:]
    return quantile(kind, labels[latest], scores[latest])


def tracked(kind: str, labels: Floats, scores: Floats, decisions: Floats) -> float:
    return track_threshold(labels, scores, decisions, **{kind: TARGETS[kind]})


POLICIES: dict[str, Policy] = {"fixed": fixed, "rolling": rolling, "tracked": tracked}


def replay(rows: ScoredRows, kind: str, labelling: str, policy: Policy) -> Floats:
    """Return the decisions, made a batch at a time from the labels that are known by then."""
    decisions = np.full(len(rows.labels), np.nan)
    for now in range(rows.start, len(decisions), BATCH):
        known = rows.labels[:now].copy()
        if labelling == "late":
            known[max(rows.start, now - DELAY) :] = np.nan
        elif labelling == "alerts only":
            known[decisions[:now] == 0] = np.nan
        threshold = policy(kind, known, rows.scores[:now], decisions[:now])
        decisions[now : now + BATCH] = rows.scores[now : now + BATCH] > threshold
    return decisions


def error_ratio(kind: str, labels: Floats, decisions: Floats) -> float:
    """Return the error rate over the rate that the target allows."""
    if kind == "fpr":
        return decisions[labels == 0].mean() / TARGETS[kind]
    return (1 - decisions[labels == 1].mean()) / (1 - TARGETS[kind])


def measure(rows: ScoredRows, kind: str, decisions: Floats) -> dict[str, Any]:
    labels, decisions = rows.labels[rows.start :], decisions[rows.start :]
    tenths = np.array_split(np.arange(len(labels)), 10)
    ratios = np.array([error_ratio(kind, labels[tenth], decisions[tenth]) for tenth in tenths])
    return {
        "error / target": error_ratio(kind, labels, decisions),
        "good tenths %": 100 * np.mean(np.abs(ratios - 1) <= 0.5),
        "worst tenth": ratios.max(),
        "recall %": 100 * decisions[labels == 1].mean(),
        "FPR %": 100 * decisions[labels == 0].mean(),
    }


def run(tables: dict[str, ScoredRows]) -> None:
    results = pd.DataFrame(
        {"target": kind, "labels": labelling, "threshold": method, "set": name}
        | measure(rows, kind, replay(rows, kind, labelling, policy))
        for kind, labelling in CASES
        for method, policy in POLICIES.items()
        for name, rows in tables.items()
    )
    print(results.round(2).to_string(index=False), end="\n\n")
    summary = results.groupby(["target", "labels", "threshold"], sort=False).agg(
        {"error / target": ["min", "max"], "worst tenth": "max"}
        | dict.fromkeys(["good tenths %", "recall %", "FPR %"], "mean")
    )
    print(summary.round(2).to_string())
