"""Replay a table in time order under a fixed, a rolling and a tracked threshold."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve

from benchmarks.over_time.labelling import LABELLINGS, Labelling
from benchmarks.over_time.logs import ScoredRows
from sktop import track_threshold

BATCH = 500
WINDOW = 5000
TARGETS = {"fpr": 0.01, "tpr": 0.9}
# Each target with the labels that it is replayed under. Alerts alone cannot show a TPR.
CASES = [(kind, labels) for kind in TARGETS for labels in ("on time", "late")]
CASES.append(("fpr", "alerts only"))

Floats = NDArray[np.float64]
# From the target's kind and rate, and the log's labels, scores and decisions, to a threshold.
Policy = Callable[[str, float, Floats, Floats, Floats], float]


def quantile(kind: str, rate: float, labels: Floats, scores: Floats) -> float:
    """Return the threshold that meets the target on average on rows like these."""
    if kind == "precision":
        precisions, _, thresholds = precision_recall_curve(labels, scores)
        return thresholds[np.argmax(precisions[:-1] >= min(rate, precisions[:-1].max()))]
    label = 0 if kind == "fpr" else 1
    return np.quantile(scores[labels == label], 1 - rate, method="weibull")


def fixed(kind: str, rate: float, labels: Floats, scores: Floats, decisions: Floats) -> float:
    before_deployment = np.isnan(decisions)
    return quantile(kind, rate, labels[before_deployment], scores[before_deployment])


def rolling(kind: str, rate: float, labels: Floats, scores: Floats, decisions: Floats) -> float:
    latest = np.flatnonzero(~np.isnan(labels))[-WINDOW:]
    return quantile(kind, rate, labels[latest], scores[latest])


def tracked(kind: str, rate: float, labels: Floats, scores: Floats, decisions: Floats) -> float:
    return track_threshold(labels, scores, decisions, **{kind: rate})


POLICIES: dict[str, Policy] = {"fixed": fixed, "rolling": rolling, "tracked": tracked}


def replay(
    rows: ScoredRows, kind: str, rate: float, labelling: Labelling, policy: Policy, seed: int = 0
) -> tuple[Floats, float]:
    """Return the decisions, made a batch at a time from the labels that are known by then.

    If the policy refuses, a batch keeps the threshold, or has no alerts if the target is a
    precision. The share of such batches is returned too.
    """
    decisions, is_refused = np.full(len(rows.labels), np.nan), []
    threshold = quantile(kind, rate, rows.labels[: rows.start], rows.scores[: rows.start])
    for now in range(rows.start, len(decisions), BATCH):
        known = labelling.known(rows.labels[:now], decisions[:now], seed)
        try:
            threshold = policy(kind, rate, known, rows.scores[:now], decisions[:now])
            is_refused.append(False)
        except ValueError:
            threshold = np.inf if kind == "precision" else threshold
            is_refused.append(True)
        decisions[now : now + BATCH] = rows.scores[now : now + BATCH] > threshold
    return decisions, float(np.mean(is_refused))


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
        | measure(rows, kind, replay(rows, kind, TARGETS[kind], LABELLINGS[labelling], policy)[0])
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


def run_precision(tables: dict[str, ScoredRows]) -> None:
    """Replay each log at 50%, and at the precisions that its top 5% and 20% have in hindsight."""
    results = []
    for (name, rows), top in product(tables.items(), (None, 0.05, 0.2)):
        labels, scores = rows.labels[rows.start :], rows.scores[rows.start :]
        rate = round(labels[scores > np.quantile(scores, 1 - top)].mean(), 2) if top else 0.5
        result: dict[str, Any] = {"set": name, "target": f"{rate:.0%}"}
        cases = [("fixed", "on time"), ("rolling", "on time"), ("rolling", "late")]
        cases += [("tracked", labelling) for labelling in ("on time", "late", "alerts only")]
        for method, labelling in cases:
            policy = POLICIES[method]
            decisions, refused = replay(rows, "precision", rate, LABELLINGS[labelling], policy)
            alerts = labels[decisions[rows.start :] == 1]
            precision, recall = alerts.sum() / max(len(alerts), 1), alerts.sum() / labels.sum()
            result[f"{method}, {labelling}"] = f"{precision:.1%} {recall:.0%} {refused:.0%}"
        results.append(result)
    print("Each cell has the precision, the recall, and the share of the calls that were refused.")
    print(pd.DataFrame(results).to_string(index=False))
