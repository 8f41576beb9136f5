import numpy as np
import pytest

from sktop.goals.threshold import ThresholdGoal
from sktop.goals.top_k import TopK
from sktop.thresholds import Target

CLASSES = np.arange(2)


def rows_of(metric, scores, codes, weights=1.0):
    codes = np.array(codes)
    weights = weights * metric.class_weights(np.bincount(codes))[codes]
    return metric.summarize(np.array(scores, dtype=float), codes), codes, weights


# The positives have none, and (with the tie) half, of the negatives ahead of them.
SCORES, CODES = [[9], [2], [3], [2], [1], [0]], [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("target", "expected"),
    [(Target("fpr", 0.25), (0 + 0.5 / 1.5) / 2), (Target("tpr", 0.9), np.sqrt(0.25 / 2))],
)
def test_binary_errors_worked_by_hand(target, expected):
    metric = ThresholdGoal(CLASSES, 1, target).validation
    assert metric.error(*rows_of(metric, SCORES, CODES)) == pytest.approx(expected)


def test_weights_count_like_repeated_rows():
    metric = ThresholdGoal(CLASSES, 1, Target("tpr", 0.9)).validation
    rows = rows_of(metric, SCORES, CODES, np.array([1.0, 2, 3, 1, 1, 1]))
    repeated = rows_of(metric, [*SCORES, [2], [3], [3]], [*CODES, 1, 0, 0])
    assert metric.error(*rows) == pytest.approx(metric.error(*repeated))
    assert (
        metric.empirical_rule(*rows).decision_threshold
        == metric.empirical_rule(*repeated).decision_threshold
        == 2
    )


@pytest.mark.parametrize(("macro", "expected"), [(False, 0.8 / 3), (True, 0.8 / 2)])
def test_top_k_error_worked_by_hand(macro, expected):
    metric = TopK(CLASSES, 0, 1, macro).validation
    assert metric.error(*rows_of(metric, [[1, 0], [1, 0], [1, 1]], [0, 0, 1])) == pytest.approx(
        expected
    )
