"""Tuning on validation rows, repeats over seeds, and a file of the fits done so far."""

import json
import math
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SEEDS = (0, 1, 2)

Config = dict[str, Any]
Figures = dict[str, Any]
# Fits one configuration with one seed. Tuning reads its figure "valid", where higher is better.
Fit = Callable[[Config, int], Figures]


class Method(NamedTuple):
    """A method's published settings, and the changes to them that tuning may choose."""

    settings: Config
    variants: Sequence[Config] = ()


class Study:
    """The fits of an experiment. Each is appended to a file as it ends, and is never run twice."""

    def __init__(self, path: Path, fit: Fit, overrides: Config | None = None) -> None:
        self.path, self.fit, self.overrides = path, fit, overrides or {}
        self.done: dict[str, Figures] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_text().splitlines() if path.exists() else ():
            record = json.loads(line)
            self.done[_key(record["config"], record["seed"])] = record["figures"]

    def run(self, config: Config, seed: int) -> Figures:
        """Return the figures of one fit. One that diverges has none."""
        config = config | self.overrides
        key = _key(config, seed)
        if key not in self.done:
            started = time.process_time()
            try:
                # The schedules are fixed, and some settings are there to fail.
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    figures = self.fit(config, seed)
            except ValueError as error:
                if "diverged" not in str(error):
                    raise
                figures = {}
            seconds = time.process_time() - started
            self.done[key] = figures
            record = {"config": config, "seed": seed, "figures": figures, "seconds": seconds}
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")
            print(f"{key}: {seconds:.0f} s", file=sys.stderr, flush=True)
        return self.done[key]

    def tune(self, config: Config, *rounds: Sequence[Config]) -> Config:
        """Return the changes that validate best with the first seed: at most one of each round."""
        chosen: Config = {}
        for changes in rounds:
            chosen = max(
                (chosen | change for change in ({}, *changes)),
                key=lambda own: self.run(config | own, SEEDS[0]).get("valid", -math.inf),
            )
        return chosen

    def repeat(self, config: Config, figures: Sequence[str]) -> np.ndarray:
        """Return these figures in percent, with shape (figures, seeds)."""
        runs = [self.run(config, seed) for seed in SEEDS]
        return 100 * np.array([[run.get(name, math.nan) for run in runs] for name in figures])

    def compare(
        self,
        shared: Config,
        methods: Mapping[str, Method],
        figures: Sequence[str],
        candidates: Sequence[Config] = (),
    ) -> str:
        """Return the table of the methods, which are tuned if there are `candidates`.

        The column "change" is the first figure minus the first method's, seed by seed.
        """
        rows, baseline = [], None
        for name, (settings, variants) in methods.items():
            chosen = self.tune(shared | settings, candidates, variants) if candidates else {}
            values = self.repeat(shared | settings | chosen, figures)
            baseline = values[0] if baseline is None else baseline
            cells = map(spread, [*values, values[0] - baseline])
            rows.append([name, *cells, describe(chosen)])
        return table(["", *figures, "change", "chosen"], rows)


def _key(config: Config, seed: int) -> str:
    return f"{json.dumps(config, sort_keys=True)}, seed {seed}"


def spread(values: np.ndarray) -> str:
    """Return the mean and the sample standard deviation."""
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}"


def describe(config: Config) -> str:
    return ", ".join(f"{name.removeprefix('objective__')}={x}" for name, x in config.items())


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def mean_figures(fits: Sequence[Figures]) -> Figures:
    """Average the figures of several fits."""
    return {name: float(np.mean([own[name] for own in fits])) for name in fits[0]}
