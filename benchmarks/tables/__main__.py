"""Run sktop and its peers on a folder of CSV files whose last column is the label.

Each result is appended to a file as it comes, and a later run continues from there: delete the file
after a change to the code. Every fit runs on one thread.
"""

import argparse
import json
import time
import warnings
from functools import cache
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from benchmarks.tables.protocol import Table, measure
from benchmarks.tables.report import markdown
from benchmarks.tables.suites import MODELS, Suite, suites

KEY = ["set", "split", "seed", "model"]


def tables_of(suite: Suite, tables: list[Table], models: list[str]) -> list[Table]:
    column, needs_frame = suite.split.get("by"), any(name.endswith(", raw") for name in models)
    return [
        table
        for table in tables
        if table.kind == suite.kind
        and (column is None or column in table.frame)
        and not (needs_frame and table.is_text)
    ]


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(name: str, suite: Suite, tables: list[Table], options: argparse.Namespace) -> None:
    models = list(dict.fromkeys(model for own in suite.figures.values() for model in own))
    chosen = {table.name: table for table in tables_of(suite, tables, models)}
    models = [model for model in models if model in (options.models or models)]
    how = json.dumps(suite.split)
    jobs = [
        (table, how, seed, model) for table in chosen for seed in options.seeds for model in models
    ]

    @cache
    def splits(table: str, seed: int) -> tuple:
        splits.cache_clear()  # the jobs of one split are adjacent
        raw = chosen[table].split(seed, **suite.split)
        return raw, chosen[table].prepare(raw)

    done = {tuple(row[key] for key in KEY) for row in read(options.output)}
    for job in tqdm([job for job in jobs if job not in done], name, unit="fit"):
        table, _, seed, model_name = job
        data = splits(table, seed)[not model_name.endswith(", raw")]
        model = MODELS[model_name](seed, chosen[table].is_text)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            started = time.process_time()
            model.fit(data.X_train, data.y_train)
            seconds = time.process_time() - started
            figures = measure(model, data.X_test, data.y_test)
        row = dict(zip(KEY, job, strict=True), seconds=seconds, **figures)
        with options.output.open("a") as file:
            print(json.dumps({**row, "objective": getattr(model, "objective_", None)}), file=file)

    rows = [row for row in read(options.output) if tuple(row[key] for key in KEY) in jobs]
    print(f"\n## {name}\n")
    for figure, compared in suite.figures.items() if rows else ():
        print(markdown(pd.DataFrame(rows), figure, compared))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--suites", nargs="+", choices=[*suites(""), "all"], default=["binary", "top-k"]
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, metavar="MODEL", help="only these")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--time-column", default="Year", help='what the suite "later" splits by')
    parser.add_argument("--output", type=Path, default=Path("results/tables.jsonl"))
    options = parser.parse_args(arguments)
    tables = [Table(path) for path in sorted(options.folder.glob("*.csv*"))]
    if not tables:
        parser.error(f"{options.folder} holds no .csv or .csv.gz file")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    known = suites(options.time_column)
    for name in known if "all" in options.suites else options.suites:
        run(name, known[name], tables, options)


if __name__ == "__main__":
    main()
