"""The monitor's false alarms and delays: simulated, beside MAPIE's, and on real logs."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.over_time.labelling import Labelling
from benchmarks.over_time.logs import ScoredRows
from benchmarks.over_time.replay import TARGETS, error_ratio, fixed, quantile, replay, tracked
from sktop import monitor_rate

N_NEGATIVES = 40_000
# With a given threshold, MAPIE spends only half of its level, so this gives it 5% like sktop.
MAPIE_LEVEL = 0.1
Mask = NDArray[np.bool_]


def first(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def sktop_alarm(errors: Mask) -> int | None:
    return monitor_rate(np.zeros_like(errors), errors, fpr=0.01).alarm


def mapie_bounds(errors: Mask) -> NDArray[np.float64]:
    """Return the lower bounds of MAPIE's RiskMonitoring, which takes seconds for each log."""
    from mapie.exchangeability_testing import RiskMonitoring

    monitor = RiskMonitoring("fpr", test_level=MAPIE_LEVEL, threshold=0.01, warn=False)
    monitor.update(np.zeros(len(errors), int), errors.astype(int))
    return monitor.online_risk_lower_bound_sequence_history


@cache
def mapie_boundary() -> tuple[NDArray[np.float64], list[float]]:
    from mapie.exchangeability_testing.bounds import GammaExponentialMixtureBound

    boundary = GammaExponentialMixtureBound(v_opt=1, c=1, alpha_opt=MAPIE_LEVEL / 4)
    variances = np.geomspace(0.1, 5000, 2000)
    return variances, [boundary(v=variance, alpha=MAPIE_LEVEL / 4) for variance in variances]


def tabulated_mapie_bounds(errors: Mask) -> NDArray[np.float64]:
    """Return the same bounds from a table of MAPIE's boundary. `simulate` compares the two."""
    n_rows = np.arange(1, len(errors) + 1)
    means = np.cumsum(errors) / n_rows
    variances = np.cumsum((errors - np.r_[0.5, means[:-1]]) ** 2)
    bounds = means - np.interp(variances, *mapie_boundary()) / n_rows
    return np.maximum.accumulate(np.maximum(bounds, 0))


def summarise(alarms: list[int | None], change: int | None) -> str:
    """Return the share of false alarms, or else the median delay after the change."""
    rows = np.array([np.inf if alarm is None else alarm for alarm in alarms])
    if change is None:
        return f"{np.isfinite(rows).mean():.1%} alarm"
    delays = rows[rows >= change] - change + 1
    return f"median delay {np.median(delays):,.0f}, {np.isfinite(delays).mean():.0%} seen"


def simulate(n_logs: int) -> None:
    """Run both monitors on the same logs of negative rows, whose FPR starts at 1%."""
    rng = np.random.default_rng(0)
    errors = rng.random(5000) < 0.03
    np.testing.assert_allclose(tabulated_mapie_bounds(errors), mapie_bounds(errors), atol=1e-6)
    for rate, change in [(0.01, None), (0.02, 20_000), (0.03, 20_000), (0.02, 0), (0.03, 0)]:
        rates = np.where(np.arange(N_NEGATIVES) < (change or 0), 0.01, rate)
        ours, theirs = [], []
        for _ in range(n_logs):
            errors = rng.random(N_NEGATIVES) < rates
            ours.append(sktop_alarm(errors))
            theirs.append(first(tabulated_mapie_bounds(errors) > 0.01))
        print(
            f"{rate:.0%} from row {change or 0:,}: sktop {summarise(ours, change)}; "
            f"MAPIE {summarise(theirs, change)}",
            flush=True,
        )


def strained_alarm(
    rng: np.random.Generator,
    kind: str,
    factor: float,
    labelled: tuple[float, float],
    day_spread: float = 0,
    grouped: bool = False,
) -> int | None:
    """Return the alarm on 100 days of 400 rows. Halfway, the error rate grows by `factor`.

    `labelled` has the shares of the alerts, and of the other rows, that have a label.
    """
    days = np.repeat(np.arange(100), 400)
    is_positive = rng.random(len(days)) < 0.1
    scale = np.where(days < 50, 1, factor)
    if day_spread:
        scale = scale * rng.gamma(day_spread**-2, day_spread**2, 100)[days]
    tpr, fpr = (0.3, 0.01 * scale) if kind == "fpr" else (1 - 0.1 * scale, 0.3)
    is_flagged = rng.random(len(days)) < np.where(is_positive, tpr, fpr)
    is_labelled = rng.random(len(days)) < np.where(is_flagged, *labelled)
    labels = np.where(is_labelled, is_positive, np.nan)
    target: dict[str, Any] = {kind: TARGETS[kind]}
    return monitor_rate(labels, is_flagged, groups=days if grouped else None, **target).alarm


def strain(n_logs: int) -> None:
    """Simulate missing labels, and days whose error rates vary by 70% around the target."""
    rng = np.random.default_rng(1)
    cases = [("fpr", share) for share in [(1, 1), (1, 0), (0.5, 0.1), (0.2, 0.02)]]
    cases += [("tpr", share) for share in [(1, 1), (1, 0.1), (0.5, 0.5)]]
    cases += [("fpr", (1, 1), 0.7, False), ("fpr", (1, 1), 0.7, True)]
    cases += [("fpr", (0.5, 0.1), 0.7, True), ("tpr", (1, 0.1), 0.7, True)]
    print("target, labelled (alerts, others), spread of days, grouped: on target; at 3 times")
    for kind, *case in cases:
        good, bad = (
            [strained_alarm(rng, kind, factor, *case) for _ in range(n_logs)] for factor in (1, 3)
        )
        print(kind, *case, f": {summarise(good, None)}; {summarise(bad, 20_000)}", flush=True)


def with_and_without_days(kind: str, labels: Any, decisions: Any, days: Any) -> list[int | None]:
    target: dict[str, Any] = {kind: TARGETS[kind]}
    return [monitor_rate(labels, decisions, groups=ids, **target).alarm for ids in (None, days)]


def on_real_logs(tables: dict[str, ScoredRows], n_shuffles: int) -> None:
    """Monitor the replayed logs, and logs that are on target by construction.

    The latter use the threshold that meets the target in hindsight, with the days in random order.
    That removes drift and keeps the correlation within a day, so every alarm is a false one.
    """
    rng, results = np.random.default_rng(2), []
    for kind in TARGETS:
        for name, rows in tables.items():
            labels, scores, days = (column[rows.start :] for column in rows[:3])
            result: dict[str, Any] = {"target": kind, "set": name}
            for policy in (fixed, tracked):
                decisions = replay(rows, kind, TARGETS[kind], Labelling(), policy)[0][rows.start :]
                result[policy.__name__] = round(error_ratio(kind, labels, decisions), 2)
                result[f"{policy.__name__} alarm"] = with_and_without_days(
                    kind, labels, decisions, days
                )
            decisions, alarms = scores > quantile(kind, TARGETS[kind], labels, scores), []
            for _ in range(n_shuffles):
                order = np.argsort(rng.permutation(days.max() + 1)[days], kind="stable")
                found = with_and_without_days(kind, labels[order], decisions[order], days[order])
                alarms.append([alarm is not None for alarm in found])
            results.append(result | {"shuffled, % alarm": np.round(100 * np.mean(alarms, axis=0))})
    print("Each pair is without groups, and with days as groups.")
    print(pd.DataFrame(results).to_string(index=False))
