"""Tuning on validation rows, repeats over seeds, and a file of the fits done so far."""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sklearn.exceptions import ConvergenceWarning

SEEDS = (0, 1, 2)

Config = dict[str, Any]
Figures = dict[str, Any]
# Fits one configuration with one seed. Tuning reads its figure "valid", where higher is better.
Fit = Callable[[Config, int], Figures]


class Study:
    """The fits of an experiment. Each is appended to a file as it ends, and is never run twice."""

    def __init__(self, path: Path, fit: Fit) -> None:
        self.path, self.fit = path, fit
        self.done: dict[str, Figures] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_text().splitlines() if path.exists() else ():
            record = json.loads(line)
            self.done[_key(record["config"], record["seed"])] = record["figures"]

    def run(self, config: Config, seed: int) -> Figures:
        """Return the figures of one fit."""
        key = _key(config, seed)
        if key not in self.done:
            started = time.process_time()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # the schedules are fixed
                figures = self.fit(config, seed)
            seconds = time.process_time() - started
            self.done[key] = figures
            record = {"config": config, "seed": seed, "figures": figures, "seconds": seconds}
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")
            shown = f", validation {figures['valid']:.4f}" if "valid" in figures else ""
            print(f"{key}: {seconds:.0f} s{shown}", file=sys.stderr, flush=True)
        return self.done[key]

    def tune(self, shared: Config, candidates: Sequence[Config]) -> Config:
        """Return the candidate that validates best with the first seed."""
        return max(candidates, key=lambda own: self.run(shared | own, SEEDS[0])["valid"])

    def repeat(self, config: Config) -> list[Figures]:
        """Return the figures of each seed."""
        return [self.run(config, seed) for seed in SEEDS]


def _key(config: Config, seed: int) -> str:
    return f"{json.dumps(config, sort_keys=True)}, seed {seed}"


def spread(runs: Sequence[Mapping[str, float]], figure: str) -> str:
    """Return a figure's mean and sample standard deviation, in percent."""
    values = [100 * run[figure] for run in runs]
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def describe(config: Config) -> str:
    return ", ".join(f"{name.removeprefix('objective__')}={x}" for name, x in config.items())


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
