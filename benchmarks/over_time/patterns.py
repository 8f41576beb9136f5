"""Reports, alarms and tracking under each way in which labels reach a log."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.over_time.labelling import LABELLINGS, Labelling
from benchmarks.over_time.logs import ScoredRows
from benchmarks.over_time.replay import TARGETS, error_ratio, replay, tracked
from sktop import decision_report, monitor_rate

N_ROWS, PREVALENCE, SEPARATION = 40_000, 0.03, 2.5
THRESHOLD = norm.isf(0.01)
TRUE_RATES = {"fpr": 0.01, "tpr": norm.sf(THRESHOLD - SEPARATION)}


def simulate_rows(seed: int) -> ScoredRows:
    rng = np.random.default_rng([1, seed])
    labels = (rng.random(N_ROWS) < PREVALENCE).astype(float)
    return ScoredRows(labels, rng.normal(SEPARATION * labels), np.arange(N_ROWS) // 500, 4000)


def judge_log(labelling: Labelling, seed: int) -> dict[str, float]:
    """Judge a log that is exactly on target. A figure that is not given, or is refused, is NaN."""
    rows = simulate_rows(seed)
    alerts = rows.scores > THRESHOLD
    known = labelling.known(rows.labels, alerts.astype(float), seed)
    report, result = decision_report(known, alerts), {}
    for kind, truth in TRUE_RATES.items():
        low, high = report.interval(kind)
        result[f"{kind} covered"] = np.nan if np.isnan(low) else float(low <= truth <= high)
        target: dict[str, Any] = {kind: truth}
        try:
            result[f"{kind} alarms"] = monitor_rate(known, alerts, **target).alarm is not None
        except ValueError:
            result[f"{kind} alarms"] = np.nan
    return result


def reports_and_alarms(n_logs: int) -> None:
    print("The % of the logs with a figure, and in brackets the % that have one.")
    table = {}
    for name, labelling in LABELLINGS.items():
        logs = pd.DataFrame([judge_log(labelling, seed) for seed in range(n_logs)], dtype=float)
        table[name] = {key: f"{x.mean():.1%} ({x.notna().mean():.0%})" for key, x in logs.items()}
    print(pd.DataFrame(table).T.to_string())


def tracking(tables: dict[str, ScoredRows]) -> None:
    """Print each log's tracked error over its target, and the share of the calls refused."""
    for kind in TARGETS:
        table: dict[str, dict[str, str]] = {name: {} for name in LABELLINGS}
        for name, labelling in LABELLINGS.items():
            for seed, (title, rows) in enumerate(tables.items()):
                decisions, refused = replay(rows, kind, TARGETS[kind], labelling, tracked, seed)
                ratio = error_ratio(kind, rows.labels[rows.start :], decisions[rows.start :])
                table[name][title] = f"{ratio:.2f}" + f" ({refused:.0%})" * (refused > 0)
        print(kind, pd.DataFrame(table).T.to_string(), sep="\n", flush=True)
