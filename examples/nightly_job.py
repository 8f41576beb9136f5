"""A nightly job that keeps a false-alarm rate at 1% while scores drift and labels come late."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktop import decision_report, monitor_rate, track_threshold


def nightly_job(log: pd.DataFrame) -> tuple[str, float]:
    """Return a message for the team, and tomorrow's threshold."""
    report = decision_report(log.label, log.alert, groups=log.day)
    alarm = monitor_rate(log.label, log.alert, fpr=0.01, groups=log.day).alarm
    status = "No alarm." if alarm is None else f"The FPR broke 1% by day {log.day.iloc[alarm]}."
    return f"{report}\n{status}", track_threshold(log.label, log.score, log.alert, fpr=0.01)


def main(small: bool = False) -> dict[str, float]:
    rng, day = np.random.default_rng(0), np.repeat(np.arange(70), 500 if small else 2000)
    fraud = rng.random(len(day)) < 0.05
    rows = pd.DataFrame({"day": day, "score": rng.normal(2.5 * fraud + day / 120)})
    rows["fixed"] = rows["alert"] = rows.score > 2.33  # an FPR of 1% on the first day
    for today in range(7, 70):
        log = rows.assign(label=np.where(day < today - 3, fraud, np.nan))[day < today]
        message, threshold = nightly_job(log)
        rows.loc[day == today, "alert"] = rows.score > threshold  # or set model.threshold_
    print(message)
    negatives = rows[~fraud].rename(columns={"alert": "tracked"})
    weekly = 100 * negatives.groupby(negatives.day // 7 + 1)[["fixed", "tracked"]].mean()
    axes = weekly.plot(marker="o", xlabel="week", ylabel="false positive rate (%)", ylim=0)
    axes.axhline(1, color="gray", linestyle=":", label="target").axes.legend()
    return weekly.mean().to_dict()


if __name__ == "__main__":
    main()
    plt.show()
