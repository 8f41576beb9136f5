"""Do thresholds hold on new data? A simulation with many independent fits for each case.

    python -m benchmarks.thresholds              # every case
    python -m benchmarks.thresholds groups tree  # the cases whose names hold one of these words
    python -m benchmarks.thresholds --fits 0     # only print what has been saved

Each fit draws new training data, and its true error rate is measured on a large new sample.
Results are appended to a file as they come, and a later run continues from them: delete the file
after a change to the code.
"""

import argparse
import warnings
import zlib
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.thresholds.cases import list_cases
from benchmarks.thresholds.results import Results


def true_error(model, case, rng):
    """Return the share of errors that the target limits, by segment or class if it has any."""
    target, world = case.target, case.world
    shares = np.array(world.sizes) / sum(world.sizes)
    classwise = case.params.get("classwise", False)
    if case.params.get("average") == "macro" or classwise:
        shares = None
    elif target.traits.side is not None:
        shares = np.eye(2)[int(target.traits.side)]
    # Enough new rows for 1,000 errors at the allowed rate: the noise of fewer adds false misses.
    n_rows = 30_000 if target.kind == "precision" else round(1000 / target.error)
    n_rows *= len(world.sizes) if classwise else 1
    y = rng.choice(len(world.sizes), n_rows, p=shares)
    X = world.new(rng, y)
    weights = world.weights(X)
    if target.kind == "coverage":
        errs = ~model.predict_set(X)[np.arange(n_rows), y]
    elif len(world.sizes) > 2:
        sets = model.predict_set(X)
        errs, weights = ~sets[np.arange(n_rows), y], weights * sets.any(axis=1)
    elif target.kind == "precision":
        errs, weights = y == 0, weights * model.predict(X)
    else:
        errs = model.predict(X) != (target.kind == "tpr")
    parts = [X[:, -1] == 0, X[:, -1] == 1] if world.segmented else [slice(None)]
    if classwise:
        parts = [y == label for label, value in model.thresholds_.items() if value > -1]
    return [weights[x] @ errs[x] / weights[x].sum() for x in parts if weights[x].any()]


def run(case, seed):
    """Return a fit's errors: none if it refused the data, or flags nothing."""
    rng, target = np.random.default_rng([zlib.crc32(case.name.encode()), seed]), case.target
    X, y, more = case.world.training(rng)
    params = {target.kind: target.rate, "confidence": target.confidence, **case.params}
    with warnings.catch_warnings(action="ignore"):
        try:
            model = case.make(X, y, random_state=seed, **params).fit(X, y, **more)
        except ValueError as error:
            if target.confidence is None or str(target) not in str(error):
                raise
            return []
        return true_error(model, case, rng)


def summarise(case, results):
    errors = np.concatenate(results) / case.target.error
    mean, spread = errors.mean(), errors.std(ddof=1) / np.sqrt(len(errors))
    n_misses = np.count_nonzero(errors > 1)
    if case.target.confidence is None:
        holds = mean <= 1 + 2 * spread
    else:
        holds = n_misses <= binom.ppf(0.975, len(errors), 1 - case.target.confidence)
    n_declined = sum(not found for found in results)
    target = str(case.target).replace(" with confidence=0.95", ", sure")
    return (
        f"| {case.rule} | {case.model} | {target} "
        f"| {len(results)}{f' ({n_declined})' if n_declined else ''} | {mean:.2f} ± {spread:.2f} "
        f"| {n_misses / len(errors):.1%} | {'yes' if holds else 'NO'} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""], help="parts of case names")
    parser.add_argument("--fits", type=int, help="fits for each case, in place of its own number")
    parser.add_argument("--output", type=Path, default=Path("results/thresholds.jsonl"))
    args = parser.parse_args()
    saved = Results(args.output)
    print(
        "| rule | model | target | fits | error / α | over α | holds |", "|---" * 7 + "|", sep="\n"
    )
    for case in list_cases():
        if any(word in case.name for word in args.words):
            for seed in range(case.n_fits if args.fits is None else args.fits):
                saved.get(case.name, seed, run, case, seed)
            if sum(map(len, results := saved.of(case.name))) > 1:
                print(summarise(case, results), flush=True)


if __name__ == "__main__":
    main()
