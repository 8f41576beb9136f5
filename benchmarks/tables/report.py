"""Saved results as Markdown tables."""

import pandas as pd


def markdown(results: pd.DataFrame, figure: str, models: list[str]) -> str:
    """Return one row a set, of each model's mean over the splits; then the mean and the time."""
    results = results[results["model"].isin(models)]
    table = results.pivot_table(figure, "set", "model")
    table.loc["**mean**"] = table.mean(skipna=False)
    table.loc["CPU seconds of a fit"] = results.groupby("model")["seconds"].mean()
    names = [model for model in models if model in table]
    lines = [[figure, *names], ["---"] * (len(names) + 1)]
    for name, *cells in table[names].itertuples():
        lines.append([name, *("-" if pd.isna(x) else f"{x:.1f}" for x in cells)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
