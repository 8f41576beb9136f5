"""The speed of the binary metrics against roc_curve, and of reports; the coverage of intervals.

OMP_NUM_THREADS=1 python benchmarks/metric_speed.py
OMP_NUM_THREADS=1 python benchmarks/metric_speed.py --coverage
OMP_NUM_THREADS=1 python benchmarks/metric_speed.py --groups
OMP_NUM_THREADS=1 python benchmarks/metric_speed.py --any
OMP_NUM_THREADS=1 python benchmarks/metric_speed.py --missing
OMP_NUM_THREADS=1 python benchmarks/metric_speed.py --logs
"""

import argparse
import time
import tracemalloc
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import norm
from sklearn.metrics import (
    average_precision_score,
    roc_auc_score,
    roc_curve,
)

from sktop import metrics
from sktop.metrics import confidence_interval, decision_report, fpr_at_tpr, macro_topk, tpr_at_fpr

RATES = ["tpr", "fpr", "specificity", "precision", "npv", "alert_rate"]


def fastest(function, repeats):
    """Return a function's value, and its least CPU time in seconds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        value = function()
        times.append(time.process_time() - start)
    return value, min(times)


def speed(n_rows):
    rng = np.random.default_rng(0)
    print("| positives | scores | `roc_curve` | `tpr_at_fpr` | `fpr_at_tpr` |")
    print("|---|---|---|---|---|")
    for share, dtype in [(0.01, "float64"), (0.01, "float32"), (0.1, "float64"), (0.5, "float64")]:
        y = (rng.random(n_rows) < share).astype(np.int64)
        scores = (rng.standard_normal(n_rows) + 2 * y).astype(dtype)
        (fpr, tpr, _), peer = fastest(partial(roc_curve, y, scores, drop_intermediate=False), 2)
        cells = []
        for metric, expected in [
            (tpr_at_fpr, tpr[fpr <= 0.01].max()),
            (fpr_at_tpr, fpr[tpr >= 0.95].min()),
        ]:
            value, ours = fastest(partial(metric, y, scores), 5)
            assert value == expected
            cells.append(f"{1000 * ours:.0f} ms ({peer / ours:.0f}×)")
        print(f"| {share:.0%} | {dtype} | {1000 * peer:,.0f} ms | {' | '.join(cells)} |")


def binary_trial(rng, metric, n_negatives, n_positives, paired):
    """Scores 2 standard deviations apart; the baseline's are 1.8 apart and correlate at 0.9."""
    y = np.repeat([0, 1], [n_negatives, n_positives])
    noise, other = rng.standard_normal((2, len(y)))
    baseline = 0.9 * noise + np.sqrt(0.19) * other + 1.8 * y if paired else None
    if metric is tpr_at_fpr:
        truth = norm.cdf(np.array([2, 1.8]) - norm.isf(0.01))
    else:
        truth = norm.sf(np.array([2, 1.8]) - norm.ppf(0.95))
    interval = confidence_interval(
        metric,
        y,
        noise + 2 * y,
        baseline=baseline,
        n_resamples=1000,
        random_state=rng.integers(2**31),
    )
    return interval, truth[0] - paired * truth[1]


def macro_trial(rng, paired):
    """100 classes of 1 to 300 rows, whose accuracy rises with their size."""
    counts = np.ceil(300 / np.arange(1, 101) ** 1.3).astype(int)
    accuracy = np.linspace(0.9, 0.2, 100)
    y = np.repeat(np.arange(100), counts)
    luck = rng.random(len(y))
    ours, baseline = (
        np.eye(100)[y] * np.where(luck < factor * accuracy[y], 1, -1)[:, None]
        for factor in (1, 0.8)
    )
    interval = confidence_interval(
        macro_topk, y, ours, baseline=baseline if paired else None, random_state=rng.integers(2**31)
    )
    return interval, accuracy.mean() * (0.2 if paired else 1)


def clustered_rows(rng, n_groups):
    """Groups of one class and unequal sizes, 8 rows on average, whose scores correlate at 0.8."""
    groups = np.repeat(np.arange(n_groups), rng.geometric(1 / 8, n_groups))
    y = (rng.random(n_groups) < 0.3)[groups]
    shared, own = rng.standard_normal(n_groups)[groups], rng.standard_normal(len(groups))
    return y, np.sqrt(0.8) * shared + np.sqrt(0.2) * own + 2 * y, groups


def grouped_coverage(n_trials):
    rng = np.random.default_rng(0)
    population = clustered_rows(rng, 500_000)[:2]
    print("| metric | 500 independent rows | 60 groups | 300 groups | 300 groups, not given |")
    print("|---|---|---|---|---|")
    for metric, params in [
        (metrics.tpr_at_fpr, {"fpr": 0.05}),
        (metrics.fpr_at_tpr, {"tpr": 0.9}),
        (metrics.precision_at_recall, {"recall": 0.8}),
        (metrics.recall_at_precision, {"precision": 0.8}),
        (metrics.recall_at_top, {"top_fraction": 0.2}),
        (metrics.mean_tpr, {"fpr_range": (0, 0.1)}),
        (metrics.mean_fpr, {"tpr_range": (0.8, 1)}),
    ]:
        truth, cells = metric(*population, **params), []
        for n_groups, given in [(None, False), (60, True), (300, True), (300, False)]:
            found = []
            while len(found) < n_trials:
                if n_groups is None:
                    rows = rng.integers(len(population[0]), size=500)
                    y, scores = (values[rows] for values in population)
                else:
                    y, scores, groups = clustered_rows(rng, n_groups)
                    if len(set(groups[y])) < 10:  # refused
                        continue
                settings = {"groups": groups if given else None, "n_resamples": 200, **params}
                found.append(
                    confidence_interval(metric, y, scores, random_state=len(found), **settings)
                )
            _, low, high = np.transpose(found)
            covers = np.mean((low <= truth) & (truth <= high))
            cells.append(f"{covers:.1%} ({np.mean(high - low):.2f})")
        print(f"| `{metric.__name__}` | {' | '.join(cells)} |", flush=True)


def coverage(n_trials):
    rng = np.random.default_rng(0)
    trials = {
        f"`{metric.__name__}`, {negatives:,} negatives, {positives:,} positives": partial(
            binary_trial, rng, metric, negatives, positives
        )
        for metric in (tpr_at_fpr, fpr_at_tpr)
        for negatives, positives in [(300, 30), (10_000, 1000)]
    }
    trials["`macro_topk`, 100 classes of 1 to 300 rows"] = partial(macro_trial, rng)
    print("| case | one model: covers | width | difference: covers | width |")
    print("|---|---|---|---|---|")
    for name, trial in trials.items():
        cells = []
        for paired in (False, True):
            results = [trial(paired) for _ in range(n_trials)]
            covers = np.mean([found.low <= truth <= found.high for found, truth in results])
            width = np.mean([found.high - found.low for found, _ in results])
            cells.append(f"{covers:.1%} | {width:.3f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def class_weights_by_score(y, scores, sample_weight):
    """Return the weight of the positives, and of the negatives, at each score from the highest."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    return np.bincount(ranks, weights * y), np.bincount(ranks, weights * ~y)


def roc_auc(y, scores, sample_weight=None):
    positives, negatives = class_weights_by_score(y, scores, sample_weight)
    return np.average(positives.cumsum() - positives / 2, weights=negatives) / positives.sum()


def average_precision(y, scores, sample_weight=None):
    positives, negatives = class_weights_by_score(y, scores, sample_weight)
    return np.average(positives.cumsum() / (positives + negatives).cumsum(), weights=positives)


def accuracy(y, guesses, sample_weight=None):
    return np.average(y == guesses, weights=sample_weight)


def any_metric_coverage(n_trials):
    """Simulate the intervals of scikit-learn's metrics, through copies that skip its checks."""
    rng = np.random.default_rng(0)
    y, scores, weights = rng.random(200) < 0.3, rng.integers(30, size=200), rng.random(200)
    for copy, original in [(roc_auc, roc_auc_score), (average_precision, average_precision_score)]:
        assert np.isclose(copy(y, scores, weights), original(y, scores, sample_weight=weights))

    def independent(size):
        y = np.arange(330 * size) % 11 == 0
        return y, rng.normal(2 * y), {}

    def paired(size):
        y, scores, _ = independent(size)
        return y, scores, {"baseline": scores + rng.normal(0, 0.5, len(y))}

    def grouped(size):
        y, scores, groups = clustered_rows(rng, 100 * size)
        return y, scores, {"groups": groups}

    def three_classes(size):
        y = np.arange(90 * size) % 3
        return y, np.where(rng.random(len(y)) < 0.95, y, (y + 1) % 3), {}

    cases = [*product((roc_auc, average_precision), (independent, paired, grouped))]
    print("| metric | rows | covers | width |")
    print("|---|---|---|---|")
    for metric, draw in [*cases, (accuracy, three_classes)]:
        y, scores, given = draw(1000)
        truth = metric(y, scores) - (metric(y, given["baseline"]) if draw is paired else 0)
        found = []
        for seed in range(n_trials):
            y, scores, given = draw(1)
            settings = {"n_resamples": 200, "random_state": seed, **given}
            found.append(confidence_interval(metric, y, scores, **settings))
        _, low, high = np.transpose(found)
        covers, width = np.mean((low <= truth) & (truth <= high)), np.mean(high - low)
        print(f"| `{metric.__name__}` | {draw.__name__} | {covers:.1%} | {width:.2f} |", flush=True)


def report_coverage(chances, group_size=1, weighted=False, repeats=200, n_rows=6000):
    """Return how often each rate's interval, and each difference's, holds the true value.

    A row has a label with the first chance if the baseline flagged it, and else with the second.
    """
    rng, groups = np.random.default_rng(0), np.arange(n_rows) // group_size

    def rates(threshold, shift):
        tpr, fpr = norm.sf(threshold - shift), norm.sf(threshold)
        alerts = 0.1 * tpr + 0.9 * fpr
        return np.array(
            [tpr, fpr, 1 - fpr, 0.1 * tpr / alerts, 0.9 * (1 - fpr) / (1 - alerts), alerts]
        )

    def noise():  # half of the variance is shared within a group
        return (rng.normal(size=n_rows)[groups] + rng.normal(size=n_rows)) / np.sqrt(2)

    old_rates, new_rates, hits = rates(1.5, 2), rates(1.6, 2.5), []
    for _ in range(repeats):
        y, first = rng.random(n_rows)[groups] < 0.1, noise()
        old, new = first + 2 * y > 1.5, 0.6 * first + 0.8 * noise() + 2.5 * y > 1.6
        known = np.where(rng.random(n_rows)[groups] < np.where(old, *chances), y, np.nan)
        given = {"groups": groups if group_size > 1 else None}
        given["sample_weight"] = rng.exponential(size=n_rows) if weighted else None
        alone = decision_report(known, old, **given)
        paired = decision_report(known, new, baseline=old, **given)
        ends = [report.interval(rate) for report in (alone, paired) for rate in RATES]
        low, high = np.transpose(ends + [paired.difference(rate)[1:] for rate in RATES])
        truth = np.concatenate([old_rates, new_rates, new_rates - old_rates])
        hits.append((low <= truth) & (truth <= high))
    return np.mean(hits, axis=0)


def missing_labels(n_trials):
    print("| labelled: alerts, other rows | rows | least coverage | mean coverage |")
    print("|---|---|---|---|")
    for chances, rows, settings in [
        ((1, 1), "independent", {}),
        ((1, 0.03), "independent", {}),
        ((0.1, 0.1), "weighted", {"weighted": True}),
        ((0.8, 0.2), "in groups of 8", {"group_size": 8}),
    ]:
        covers = report_coverage(chances, repeats=n_trials, **settings)
        shares = ", ".join(f"{chance:.0%}" for chance in chances)
        print(f"| {shares} | {rows} | {covers.min():.1%} | {covers.mean():.1%} |", flush=True)


def log_speed(most_rows):
    """Time decision_report and to_frame on logs in which half of the labels are missing."""
    print("| rows | segments | seconds | peak bytes a row |")
    print("|---|---|---|---|")
    decision_report([0, 1], [0, 1]).to_frame()  # imports pandas
    sizes = [(most_rows // 10, 0), (most_rows, 0), (30_000, 300), (300_000, 3000)]
    for n_rows, n_segments in sizes:
        rng = np.random.default_rng(0)
        y = np.where(rng.random(n_rows) < 0.5, rng.random(n_rows) < 0.1, np.nan)
        flagged, segment = rng.random(n_rows) < 0.2, None
        if n_segments:
            segment = np.arange(n_rows) % n_segments
        report = partial(decision_report, y, flagged, segment=segment)
        _, seconds = fastest(lambda report=report: report().to_frame(), 1)
        tracemalloc.start()
        report()
        peak = tracemalloc.get_traced_memory()[1] / n_rows
        tracemalloc.stop()
        print(f"| {n_rows:,} | {n_segments:,} | {seconds:.2f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--coverage", action="store_true", help="simulate the 95%% intervals")
    parser.add_argument("--groups", action="store_true", help="the same, on clustered rows")
    parser.add_argument("--any", action="store_true", help="the same, for other metrics")
    parser.add_argument("--missing", action="store_true", help="the same, for missing labels")
    parser.add_argument("--logs", action="store_true", help="time decision_report")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--trials", type=int, default=400)
    args = parser.parse_args()
    if args.coverage:
        coverage(args.trials)
    elif args.groups:
        grouped_coverage(args.trials)
    elif args.any:
        any_metric_coverage(args.trials)
    elif args.missing:
        missing_labels(args.trials)
    elif args.logs:
        log_speed(args.rows)
    else:
        speed(args.rows)
