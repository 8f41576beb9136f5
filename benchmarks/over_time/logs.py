"""Scored rows in time order: of real tables, and of simulated drift."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Each table's date column. bank_campaign has none, but its rows are in time order.
DATE_COLUMNS = {
    "jdt_commits": "commitdate",
    "bank_campaign": None,
    "heavy_rain": "Date",
    "kick": "PurchDate",
    "hotel_cancel": "arrival_date",
}


class ScoredRows(NamedTuple):
    """The rows after the training rows, oldest first."""

    labels: NDArray[np.float64]
    scores: NDArray[np.float64]
    days: NDArray[np.intp]
    start: int  # the first row that is decided; the earlier ones set the first threshold


def score_table(folder: Path, name: str) -> ScoredRows:
    """Fit LightGBM on the first 30% of a table, and score the rest. The next 10% start the log."""
    from lightgbm import LGBMClassifier

    table, date = pd.read_csv(folder / f"{name}.csv.gz"), DATE_COLUMNS[name]
    if date is None:
        days = (table["day_of_week"] != table["day_of_week"].shift()).cumsum()
    else:
        table = table.sort_values(date, kind="stable")
        days = pd.to_datetime(table.pop(date)).dt.normalize()
    labels = table.pop("target").to_numpy(float)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "category"))
    n_train = int(0.3 * len(table))
    model = LGBMClassifier(random_state=0, n_jobs=1, verbose=-1)
    model.fit(table.iloc[:n_train], labels[:n_train])
    scores = model.predict_proba(table.iloc[n_train:])[:, 1]
    return ScoredRows(labels[n_train:], scores, pd.factorize(days)[0][n_train:], len(table) // 10)


def simulate_drift(shift: float, n_rows: int = 30_000) -> ScoredRows:
    """Return rows whose scores all move steadily, by `shift` standard deviations in the end."""
    rng = np.random.default_rng(0)
    labels = (rng.random(n_rows) < 0.2).astype(float)
    scores = rng.normal(2 * labels + np.linspace(0, shift, n_rows))
    return ScoredRows(labels, scores, np.arange(n_rows) // 500, 2000)
