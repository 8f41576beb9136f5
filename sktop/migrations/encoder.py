"""Earlier formats of the table encoder."""

import numpy as np

from sktop.typing import State


def _encoder_to_2(state: State) -> State:
    if "columns" in state:
        return state
    return {
        "names": state["names"],
        "n_columns": len(state["categories"]),
        "allow_nan": state["allow_nan"],
        "columns": [
            {"position": position, "kind": "exact_categories", "names": names}
            for position, names in enumerate(state["categories"])
            if names is not None
        ],
        "profile": None,
    }


def _encoder_to_3(state: State) -> State:
    if "constant" in state:
        return state
    columns = [dict(column) for column in state["columns"]]
    for column in columns:
        if column["kind"] == "dates":  # format 2 took hours and weekdays in UTC
            column["zone"] = "UTC" if column.pop("has_zone") else None
    profile = state["profile"] and _profile_to_3(state["profile"])
    return {**state, "columns": columns, "constant": [], "profile": profile}


def _profile_to_3(profile: State) -> State:
    """Keep the checks for missing, unseen and far-off values. Format 2 could make no others."""
    margin = (profile["high"] - profile["low"]) / 2
    holds_numbers, ones = np.isnan(profile["unseen"]), np.ones(len(margin))
    return {
        "columns": np.arange(len(margin)),
        "low": np.where(holds_numbers, profile["low"] - margin, 0),
        "high": profile["high"] + margin,
        "shares": np.fmax([profile["missing"], profile["unseen"], ones, ones], 0.05),
    }


def _encoder_to_4(state: State) -> State:
    if "params" in state:
        return state
    columns = [
        {**x, "names": [], "aliases": [], "word_aliases": x["aliases"]} if "words" in x else x
        for x in state["columns"]
    ]
    # Format 3 kept only the columns in use in its profile.
    used = state["profile"] and state["profile"]["columns"]
    return {**state, "params": {"columns": None}, "columns": columns, "used": used}


def _profile_to_4(profile: State) -> State:
    """Keep the checks of the signs that were at about the least share which fit would assume."""
    if "counts" in profile:
        return profile
    missing, unseen, zero, repeated = profile["shares"]
    may_stick = (zero <= 0.2) & (repeated <= 0.5)
    counts = np.where([missing <= 0.05, unseen <= 0.05, may_stick], 0, np.inf)
    return {key: profile[key] for key in ("columns", "low", "high")} | {"counts": counts}


MIGRATIONS = {
    "encoder": {2: _encoder_to_2, 3: _encoder_to_3, 4: _encoder_to_4},
    "profile": {4: _profile_to_4},
}
OLD_PATHS: dict[str, dict[str, str]] = {}
OLD_KINDS = {
    "exact_categories": "sktop.migrations.old_columns:ExactCategories",
    "free_text": "sktop.migrations.old_columns:CasedText",
}
