"""Thresholds on data that strains their assumptions: duplicates, few rows, odd groups and drift.

    python -m benchmarks.thresholds.strained           # every case, 200 times
    python -m benchmarks.thresholds.strained groups    # the cases whose names hold a word

Most cases score by one Gaussian column, so that the true error of a threshold is known exactly.
A call that is refused, or flags nothing, counts as one that does not miss.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from imblearn.over_sampling import SMOTE
from scipy.stats import norm
from scipy.stats import t as student
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.thresholds.results import Results
from sktop import OperatingPointClassifier, PredictionSetClassifier, choose_threshold


class FirstColumn(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, 0]


class OwnColumn(FirstColumn):
    def decision_function(self, X):
        return X


def gaussians(rng, n_rows, share=0.3, shift=2.0, n_columns=2):
    y = rng.random(n_rows) < share
    return rng.normal(size=(n_rows, n_columns)) + shift * np.eye(n_columns)[0] * y[:, None], y


def fit(rng, X, y, estimator=None, groups=None, **params):
    seed = int(rng.integers(2**31))
    model = OperatingPointClassifier(estimator or FirstColumn(), random_state=seed, **params)
    return model.fit(X, y, groups=groups)


# Each case returns the true error over the allowed one, or None if nothing is flagged.


def doubled_rows(rng):
    X, y = gaussians(rng, 400)
    memoriser = KNeighborsClassifier(40, weights="distance")
    model = fit(rng, np.vstack([X, X]), np.append(y, y), memoriser, tpr=0.8)
    return np.mean(~model.predict(gaussians(rng, 300, share=1)[0])) / 0.2


def oversampled(rng, **target):
    X, y = SMOTE(random_state=int(rng.integers(2**31))).fit_resample(*gaussians(rng, 600, 0.1))
    threshold = fit(rng, X, y, **target).threshold_
    return (norm.sf(threshold) if "fpr" in target else norm.cdf(threshold - 2)) / 0.05


def recoded_labels(rng):
    X, y = gaussians(rng, 1000, 0.1)
    voter = VotingClassifier([("model", OperatingPointClassifier(FirstColumn(), fpr=0.05))])
    voter.fit(X, np.where(y, "fraud", "ok"))
    return np.mean(voter.predict(gaussians(rng, 2000, share=0)[0]) == "fraud") / 0.05


def few_positives(rng):
    return norm.cdf(choose_threshold([1] * 8, rng.normal(size=8), tpr=0.95).threshold) / 0.05


def few_negatives(rng, draw="normal"):
    scores = rng.normal(size=500) if draw == "normal" else rng.standard_t(3, 500)
    threshold = choose_threshold([0] * 500, scores, fpr=0.001).threshold
    return (norm.sf(threshold) if draw == "normal" else student.sf(threshold, 3)) / 0.001


def small_segment(rng):
    X, y = gaussians(rng, 2150)
    X[:, 1] = np.arange(2150) < 150
    X[:150, 0] += 1.5
    model = fit(rng, X, y, fpr=0.01, segment=1)
    return norm.sf(model.thresholds_.get(1, model.threshold_) - 1.5) / 0.01


def false_share(threshold, share, shift):
    false, true = (1 - share) * norm.sf(threshold), share * norm.sf(threshold - shift)
    return false / (false + true) if true else None


def weak_precision(rng):
    X, y = gaussians(rng, 3000, 0.02, 1.0)
    found = false_share(choose_threshold(y, X[:, 0], precision=0.5).threshold, 0.02, 1.0)
    return found and found / 0.5


def many_classes(rng, y, shifts):
    """Return rows that are shifted along their class's own column."""
    return rng.normal(size=(len(y), len(shifts))) + np.diag(shifts)[y]


def weak_answers(rng, shift, **params):
    y, y_new = rng.integers(6, size=600), rng.integers(6, size=30_000)
    model = PredictionSetClassifier(GaussianNB(), precision=0.4, random_state=0, **params)
    if model.fit(many_classes(rng, y, [shift] * 6), y).threshold_ == 1:
        return None
    sets = model.predict_set(many_classes(rng, y_new, [shift] * 6))
    return (1 - sets[np.arange(len(y_new)), y_new].sum() / sets.sum()) / 0.6


def small_class(rng, n_rows, **params):
    """The last of the six classes is hard, and the five small ones cannot have a guarantee."""
    shifts, y = [2, 2, 2, 2, 2, 0.5], np.repeat(np.arange(6), [600, *[n_rows] * 5])
    model = PredictionSetClassifier(OwnColumn(), classwise=True, random_state=0, **params)
    model.fit(many_classes(rng, y, shifts), y)
    return np.mean(~model.predict_set(many_classes(rng, np.full(5000, 5), shifts))[:, 5]) / 0.1


def segment_of_noise(rng):
    X, y = gaussians(rng, 8000, 0.2, 3.0)
    X[:, 1] = np.arange(8000) < 4000
    X[:4000, 0] = rng.normal(2, size=4000)
    model = fit(rng, X, y, precision=0.8, confidence=0.95, segment=1)
    found = false_share(model.thresholds_.get(1, model.threshold_) - 2, 0.2, 0.0)
    return found and found / 0.2


def rare_kind_of_group(rng, n_groups, size):
    groups = np.repeat(np.arange(n_groups), size)
    scores = rng.normal(size=len(groups)) + 3 * (rng.random(n_groups) < 0.03)[groups]
    report = choose_threshold(0 * groups, scores, fpr=0.01, confidence=0.95, groups=groups)
    return (0.97 * norm.sf(report.threshold) + 0.03 * norm.sf(report.threshold - 3)) / 0.01


_SIZES = np.ceil(np.exp(1 + 1.3 * norm.ppf(np.arange(0.5, 20_000) / 20_000))).astype(int)


def unequal_groups(rng):
    sizes = rng.choice(_SIZES, 300)
    groups = np.repeat(np.arange(300), sizes)
    noise = rng.normal(size=300)[groups] + rng.normal(size=len(groups))
    scores = 0.3 * np.log(sizes)[groups] + 0.5**0.5 * noise
    report = choose_threshold(0 * groups, scores, fpr=0.05, confidence=0.95, groups=groups)
    return np.average(norm.sf(report.threshold - 0.3 * np.log(_SIZES)), weights=_SIZES) / 0.05


def cross_fitted_trees(rng):
    X, y = gaussians(rng, 600, shift=4.0)
    model = fit(rng, X, y, DecisionTreeClassifier(random_state=0), fpr=0.05, cross_fit=True)
    return model.predict(gaussians(rng, 4000, share=0)[0]).mean() / 0.05


def inner_target(rng):
    inner = FrozenEstimator(fit(rng, *gaussians(rng, 300), tpr=0.95))
    return norm.cdf(fit(rng, *gaussians(rng, 600), inner).threshold_ - 2) / 0.05


def half_precision(rng):
    scores = (100 + rng.normal(size=199)).astype(np.float16)
    threshold = choose_threshold([1] * 199, scores, tpr=0.95).threshold
    return np.mean(~((100 + rng.normal(size=10_000)).astype(np.float16) > threshold)) / 0.05


def rising_scores(rng, **params):
    X, y = gaussians(rng, 2000)
    X[1400:, 0] += 1
    return norm.sf(fit(rng, X, y, fpr=0.05, **params).threshold_ - 1) / 0.05


CASES = {
    "every row twice, nearest neighbours, tpr=0.8": doubled_rows,
    "SMOTE before fit, tpr=0.95": partial(oversampled, tpr=0.95),
    "SMOTE before fit, fpr=0.05": partial(oversampled, fpr=0.05),
    "labels recoded by VotingClassifier, fpr=0.05": recoded_labels,
    "8 positives, tpr=0.95": few_positives,
    "500 negatives, fpr=0.001": few_negatives,
    "500 negatives with Student's t tail, fpr=0.001": partial(few_negatives, draw="t"),
    "a segment of 150 rows that score higher, fpr=0.01": small_segment,
    "a weak model, precision=0.5": weak_precision,
    **{
        f"six classes {shift} apart, {way}precision=0.4": partial(
            weak_answers, shift=shift, cross_fit=bool(way)
        )
        for shift in (0.35, 0.5, 0.7)
        for way in ("", "cross-fitted, ")
    },
    "a hard class of 14 rows, classwise": partial(small_class, n_rows=14),
    "a hard class of 6 rows, classwise": partial(small_class, n_rows=6),
    "a hard class of 14 rows, classwise, confidence=0.9": partial(
        small_class, n_rows=14, confidence=0.9
    ),
    "a segment of noise, precision=0.8, confidence=0.95": segment_of_noise,
    "20 groups, 3% score higher, fpr=0.01, confidence=0.95": partial(
        rare_kind_of_group, n_groups=20, size=50
    ),
    "400 groups, 3% score higher, fpr=0.01, confidence=0.95": partial(
        rare_kind_of_group, n_groups=400, size=10
    ),
    "300 groups, large ones score higher, fpr=0.05, confidence=0.95": unequal_groups,
    "cross-fitted trees, fpr=0.05": cross_fitted_trees,
    "the target of a wrapped model, tpr=0.95": inner_target,
    "float16 scores, tpr=0.95": half_precision,
    "scores that rise late, time_ordered, fpr=0.05": partial(rising_scores, time_ordered=True),
    "control: the same without time_ordered": rising_scores,
}


def run(case, seed):
    """Return a case's result, or "refused"."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return case(np.random.default_rng(seed))
        except ValueError as error:
            if not any(x in str(error) for x in ("held-out", "oversampled", "pos_label")):
                raise
            return "refused"


def summarise(name, results):
    errors = np.array([x for x in results if isinstance(x, float)])
    mean = f"{errors.mean():.2f} ± {errors.std() / len(errors) ** 0.5:.2f}" if len(errors) else "-"
    counts = results.count("refused"), results.count(None), np.count_nonzero(errors > 1)
    refused, silent, missed = (f"{count / len(results):.1%}" for count in counts)
    row = f"| {name} | {refused} | {silent} | {mean} | {missed} |"
    if "precision=0.4" in name:
        row += f" under 0.36: {np.count_nonzero(errors > 0.64 / 0.6) / len(results):.1%}"
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""], help="parts of case names")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--output", type=Path, default=Path("results/thresholds_strained.jsonl"))
    args = parser.parse_args()
    saved = Results(args.output)
    print("| case | refused | no alerts | error / α | over α |", "|---" * 5 + "|", sep="\n")
    for name, case in CASES.items():
        if any(word in name for word in args.words):
            results = [saved.get(name, seed, run, case, seed) for seed in range(args.repeats)]
            print(summarise(name, results), flush=True)


if __name__ == "__main__":
    main()
