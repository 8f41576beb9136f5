"""Run sktop and its peers on a folder of CSV files whose last column, `target`, is the label.

Each result is appended to a file as it comes, and a later run continues from there: delete the file
after a change to the code. Every fit runs on one thread.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from benchmarks.tables.protocol import Embeddings, Table, measure, read_tables
from benchmarks.tables.report import markdown
from benchmarks.tables.suites import MODELS, SUITES

KEY = ["set", "seed", "model"]


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(name: str, tables: list[Table | Embeddings], options: argparse.Namespace) -> None:
    kind, figures = SUITES[name]
    models = list(dict.fromkeys(model for own in figures.values() for model in own))
    models = [model for model in models if model in (options.models or models)]
    chosen = {table.name: table for table in tables if table.kind == kind}
    jobs = [(table, seed, model) for seed in options.seeds for table in chosen for model in models]
    done = {tuple(row[key] for key in KEY) for row in read(options.output)}
    for job in tqdm([job for job in jobs if job not in done], name, unit="fit"):
        table, seed, model_name = job
        split = chosen[table].split(seed)
        model = MODELS[model_name](seed, split.X_train)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            started = time.process_time()
            model.fit(split.X_train, split.y_train)
            row = dict(zip(KEY, job, strict=True), seconds=time.process_time() - started)
            row |= measure(model, split)
        if hasattr(model, "history_"):
            trial = [x["dur"] for x in model.history_ if x["objective"] != "cross_entropy"]
            share = sum(trial) / sum(x["dur"] for x in model.history_)
            row |= {"objective": model.objective_, "second stage": share}
        with options.output.open("a") as file:
            print(json.dumps(row), file=file)

    rows = [row for row in read(options.output) if tuple(row[key] for key in KEY) in jobs]
    print(f"\n## {name}\n")
    for figure, compared in figures.items() if rows else ():
        print(markdown(pd.DataFrame(rows), figure, compared))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tables", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES)[:4])
    parser.add_argument("--models", nargs="+", choices=MODELS, metavar="MODEL", help="only these")
    parser.add_argument("--sets", nargs="+", metavar="SET", help="only these")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", type=int, help="cut training to so many; use another --output")
    parser.add_argument("--output", type=Path, default=Path("results/tables.jsonl"))
    options = parser.parse_args(arguments)
    tables: list[Table | Embeddings] = read_tables(options.folder, rows=options.rows)
    tables = [table for table in tables if table.name in (options.sets or [table.name])]
    if (path := options.folder / "cifar100_embeddings.npz").exists():
        tables += [Embeddings(path, noise) for noise in (0.0, 0.6)]
    if not tables:
        parser.error(f"{options.folder} holds no CSV file whose last column is named target")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name in options.suites:
        run(name, tables, options)


if __name__ == "__main__":
    main()
