"""Route support messages automatically where 98% of the routings are right, and hand over the rest.

The messages are made up, so nothing is downloaded. Some name two topics, and some name none.
"""

import numpy as np
import pandas as pd

from sktop import TopKClassifier, operating_point_report

TOPICS = {
    "billing": ["I was charged twice", "my invoice is wrong", "the refund has not come"],
    "delivery": ["the parcel is late", "it went to my old address", "the box came damaged"],
    "account": ["I cannot log in", "please reset my password", "how do I change my email"],
}
SMALL_TALK = ["hello", "please help", "thanks", "this is urgent", "sorry to write again", "🙁"]


def make_messages(n: int, rng: np.random.Generator) -> pd.DataFrame:
    teams, texts = rng.choice(list(TOPICS), n), []
    for team in teams:
        topics = [[team], [team, rng.choice(list(TOPICS))], []][rng.choice(3, p=[0.8, 0.1, 0.1])]
        parts = [*(rng.choice(TOPICS[x]) for x in topics), *rng.choice(SMALL_TALK, 2)]
        texts.append(", ".join(rng.permutation(parts)) + f" (order {rng.integers(10**6)})")
    return pd.DataFrame({"message": texts, "team": teams})


def main(small: bool = False) -> dict[str, float]:
    rng = np.random.default_rng(0)
    past, new = make_messages(3000 if small else 8000, rng), make_messages(2000, rng)

    model = TopKClassifier(k=1, precision=0.98, random_state=0).fit(past[["message"]], past.team)
    is_routed = model.predict_set(new[["message"]]).any(axis=1)
    new["sent to"] = np.where(is_routed, model.predict(new[["message"]]), "a person")

    print(new.groupby("sent to").head(2)[["sent to", "message"]].to_string(index=False))
    print(report := operating_point_report(model, new[["message"]], new.team))
    return {"answered": report.answered, "accuracy": report.accuracy}


if __name__ == "__main__":
    main()
