"""Saved results as Markdown tables."""

import pandas as pd


def markdown(results: pd.DataFrame, figure: str, models: list[str]) -> str:
    """Return one row a model: each set's mean ± spread over the splits, the mean, and the time."""
    sets = sorted(results["set"].unique())
    lines = [[figure, *sets, "mean", "CPU s"], ["---"] * (len(sets) + 3)]
    notes = []
    for model in models:
        own = results[results["model"] == model]
        if own.empty:
            continue
        by_set = own.groupby("set")[figure].agg(["mean", "std"]).reindex(sets)
        by_split = own.groupby("seed")[figure].mean()
        cells = [_cell(*row) for row in by_set.itertuples(index=False)]
        overall = _cell(by_set["mean"].mean(skipna=False), by_split.std())
        lines.append([model, *cells, overall, f"{own['seconds'].mean():.1f}"])
        if model == models[0]:
            kept = (own["objective"] == "cross_entropy").sum()
            notes.append(f"{model} kept cross-entropy in {kept} of {len(own)} fits.")
            for rate in ("FPR at threshold", "TPR at threshold"):
                if rate in own and own[rate].notna().all():
                    notes.append(f"Mean {rate}: {own[rate].mean():.2f}.")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\n{' '.join(notes)}\n"


def _cell(mean: float, spread: float) -> str:
    if pd.isna(mean):
        return "-"
    return f"{mean:.1f}" if pd.isna(spread) else f"{mean:.1f} ± {spread:.1f}"
