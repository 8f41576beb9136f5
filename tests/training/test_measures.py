import numpy as np
import pytest
import torch

from sktop.data.rows import Rows
from sktop.thresholds import Target
from sktop.training.measures import Measure
from sktop.training.problem import Labelled, Problem, TopK


def judge(goal, scores, codes, weights=None):
    codes, scores = np.array(codes), torch.tensor(scores, dtype=torch.float64)
    data = Labelled(Rows(scores.numpy()), codes)
    measure = Measure(
        Problem(data, np.arange(len(codes)), None, max(scores.shape[1], 2), goal, 1, [])
    )
    arguments = measure.summarize(scores, torch.tensor(codes)).numpy(), codes
    return measure, (*arguments, measure.weights(codes, weights))


# The positives have none, and (with the tie) half, of the negatives ahead of them.
SCORES, CODES = [[9], [2], [3], [2], [1], [0]], [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("goal", "expected"),
    [(Target("fpr", 0.25), (0 + 0.5 / 0.75) / 2), (Target("tpr", 0.9), np.sqrt(0.25 / 2))],
)
def test_binary_errors_worked_by_hand(goal, expected):
    measure, rows = judge(goal, SCORES, CODES)
    assert measure.error(*rows) == pytest.approx(expected)
    assert measure.auc(*rows) == 0.75


def test_weights_count_like_repeated_rows():
    measure, rows = judge(Target("tpr", 0.9), SCORES, CODES, np.array([1.0, 2, 3, 1, 1, 1]))
    again, repeated = judge(Target("tpr", 0.9), [*SCORES, [2], [3], [3]], [*CODES, 1, 0, 0])
    assert measure.error(*rows) == pytest.approx(again.error(*repeated))
    assert measure.threshold(*rows) == again.threshold(*repeated) == 2


@pytest.mark.parametrize(("macro", "expected"), [(False, 0.8 / 3), (True, 0.8 / 2)])
def test_top_k_error_worked_by_hand(macro, expected):
    measure, rows = judge(TopK(1, macro), [[1, 0], [1, 0], [1, 1]], [0, 0, 1])
    assert measure.error(*rows) == pytest.approx(expected)
