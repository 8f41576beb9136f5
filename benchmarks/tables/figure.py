"""Draw the README's figure from saved results: ``python -m benchmarks.tables.figure``."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

# The title, the figure, our model, its peers, and the sign that makes higher better.
PANELS = [
    ("Caught near 1% false alarms", "TPR near 1% FPR", "DeepTopPush", ["CatBoost"], 1),
    ("False alarms near 95% caught", "FPR near 95% TPR", "RankReg", ["CatBoost"], -1),
    ("Right in five guesses", "top-5", "TopK", ["XGBoost", "logistic, C=10"], 1),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("results/tables.jsonl"))
    parser.add_argument("--output", type=Path, default=Path("docs/images/tables.png"))
    options = parser.parse_args()
    results = pd.read_json(options.results, lines=True)
    figure, axes = plt.subplots(1, 3, figsize=(13, 4.8), layout="constrained")
    for ax, (title, name, ours, peers, sign) in zip(axes, PANELS, strict=True):
        table = results.pivot_table(name, ["set", "seed"], "model")
        lead = (sign * (table[ours] - table[peers].max(axis=1))).dropna()
        means = lead.groupby("set").mean().sort_values()
        ax.barh(means.index, means, color=["C0" if x > 0 else "C3" for x in means], alpha=0.75)
        ax.plot(lead, lead.index.get_level_values("set"), ".", color="0.15", markersize=4)
        ax.axvline(0, color="0.15", linewidth=0.8)
        names = " or ".join(peer.split(",")[0] for peer in peers)
        ax.set(title=title, xlabel=f"points ahead of {names}")
        ax.spines[["top", "right"]].set_visible(False)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()
