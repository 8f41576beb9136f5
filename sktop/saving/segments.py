"""The thresholds of segments, in an exported module."""

import numpy as np

from sktop.data.columns import TableEncoder
from sktop.data.frames import Column
from sktop.data.labels import name_labels
from sktop.data.numbers import Numbers
from sktop.goals.threshold_rule import SegmentRule
from sktop.modules.decision import DecisionModule


def add_segments(decider: DecisionModule, rule: SegmentRule, encoder: TableEncoder | None) -> None:
    """Make a module find each row's threshold by what its batch holds in the segment column."""
    if encoder is None:
        raise ValueError(
            "With segment, only a model of tables can be exported: your module's input need not "
            "hold that column. Export a model without segment, and apply thresholds_ yourself."
        )
    j, values = rule.column.position, np.array(rule.column.values, dtype=object)
    column = Column(rule.column.name, values, np.arange(len(values)))
    keys, cuts = encoder._kinds.get(j, Numbers()).encode(column), rule.by_code()[:-1]
    is_known = ~np.isnan(keys) if encoder.categories[j] is None else keys >= 0
    cut_of = dict(zip(keys[is_known].tolist(), cuts[is_known].tolist(), strict=True))
    if (lost := cuts != [cut_of.get(key, rule.threshold) for key in keys.tolist()]).any():
        raise ValueError(
            f"The segments {name_labels(values[lost])} have thresholds of their own, but the "
            "network was not trained on them, so its numeric batch cannot tell them from others. "
            "Fit it on rows of theirs; or, for a column of categories, use to_onnx."
        )
    decider.set_segments(j, {key: cut for key, cut in cut_of.items() if cut != rule.threshold})
