"""The command line that the scripts share."""

import argparse
from pathlib import Path

from benchmarks.papers.fashion import DEFAULT_FOLDER
from benchmarks.papers.study import Config


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--fashion", type=Path, default=DEFAULT_FOLDER, help="the folder of Fashion-MNIST")
    add("--results", type=Path, default=Path("results/papers"), help="where fits are recorded")
    add("--full", action="store_true", help="train on the paper's long schedule")
    add("--epochs", type=int, help="train for so many epochs, in place of the schedule's")
    return parser


def choose_schedule(options: argparse.Namespace, budget: Config, full: Config) -> Config:
    schedule = full if options.full else budget
    return schedule | {"epochs": options.epochs or schedule["epochs"]}
