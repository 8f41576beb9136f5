import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import beta, norm

from sktop.data.dataset import read_data
from sktop.goals.splitting import split_rows
from sktop.goals.threshold import ThresholdGoal
from sktop.thresholds import Target
from sktop.thresholds.conformal import conformal_threshold


def calibration_rows(target, is_positive, weights, rng):
    data = read_data(np.zeros((len(is_positive), 1)), is_positive, weights)
    goal = ThresholdGoal(data.classes, 1, target)
    split = split_rows(data, None, goal, calibration_rng=rng, fold_rng=rng, cross_fit=False)
    return split.calibration


def find_threshold(target, *arguments, **options):
    return conformal_threshold(target, *arguments, **options).accept(target)


def threshold_of(target, scores, weights=None):
    return find_threshold(target, scores, np.full(len(scores), target.kind == "tpr"), weights)


def count_errors(target, scores, threshold):
    return np.sum((np.asarray(scores, dtype=float) > threshold) != (target.kind == "tpr"))


def test_parameters():
    assert Target.from_params() == Target("fpr", 0.01)
    assert Target.from_params(fpr=0, default=Target("tpr", 0.9)) == Target("fpr", 0)
    assert Target.from_params(confidence=0.8, default=Target("tpr", 0.9)) == Target("tpr", 0.9, 0.8)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fpr": 0.1, "top_fraction": 0.1}, "at most one"),
        ({"fpr": 1}, "fpr must be"),
        ({"fpr": np.nan}, "fpr must be"),
        ({"tpr": 95}, "0.05 for 5%"),
        ({"tpr": True}, "tpr must be"),
        ({"top_fraction": 0}, "top_fraction must be"),
        ({"confidence": 1}, "confidence must be"),
        ({"fpr": 0, "confidence": 0.9}, "No number of rows"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        Target.from_params(**params)


def test_minimum_rows():
    assert [Target("fpr", rate, 0.95).min_rows for rate in (0.05, 0.01, 0.001)] == [59, 299, 2995]
    assert [Target("tpr", rate).min_rows for rate in (0.9, 0.95, 0.97)] == [9, 19, 33]


@pytest.mark.parametrize(
    ("target", "n_rows", "n_errors"),
    [
        (Target("fpr", 0.01), 100, 0),
        (Target("fpr", 0.01), 198, 0),
        (Target("fpr", 0.01), 199, 1),
        (Target("fpr", 0.29), 99, 28),
        (Target("tpr", 0.9), 99, 9),
        (Target("top_fraction", 0.1), 49, 4),
        (Target("fpr", 0), 5, 0),
        (Target("tpr", 1), 5, 0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_worked_thresholds(target, n_rows, n_errors):
    scores = np.random.default_rng(0).permutation(n_rows) - 3.0
    threshold = threshold_of(target, scores)
    assert count_errors(target, scores, threshold) == n_errors
    assert 0 < np.abs(scores - threshold).min() < 0.01


@given(st.sampled_from(["fpr", "tpr"]), st.floats(0.05, 0.95), st.integers(100, 400))
def test_confident_threshold_is_the_last_that_the_beta_law_allows(kind, rate, n):
    target, scores = Target(kind, rate, 0.9), np.arange(n) + 2.0
    j = count_errors(target, scores, threshold_of(target, scores))
    assert beta.cdf(target.error, j + 1, n - j) >= 0.9 > beta.cdf(target.error, j + 2, n - j - 1)


@given(
    st.sampled_from([Target("fpr", 0.3), Target("tpr", 0.7)]),
    st.lists(st.tuples(st.integers(2, 6), st.sampled_from([1, 1, 2, 3])), min_size=10, max_size=30),
    st.booleans(),
)
def test_expected_rate_by_leaving_each_row_out(target, rows, weighted):
    # Any of these rows is as likely as another to be the new one, so this is the expected rate.
    scores, weights = np.array(rows, dtype=float).T
    weights = np.append(weights[:-2], [3, 3]) if weighted else np.ones(len(rows))
    errors = [
        count_errors(target, [s], threshold_of(target, np.delete(scores, i), np.delete(weights, i)))
        for i, s in enumerate(scores)
    ]
    assert np.average(errors, weights=weights) <= 0.3 + 1e-12


def test_weighted_threshold_by_hand_at_any_scale():
    # Of 18 + 3, a third is 7; less the 3 kept in reserve, 4 may lie above the threshold.
    scores, weights = -np.arange(12.0), np.array([0, 1, 3, 1, 1, 3, 3, 2, 1, 1, 1, 1])
    for scale in (1, 1e-6):
        assert -3 < threshold_of(Target("fpr", 1 / 3), scores, scale * weights) < -2.99


def test_other_class_is_ignored():
    scores, is_positive = np.append(np.arange(99.0), [np.nan, 94.0001]), np.arange(101) >= 99
    target = Target("fpr", 0.05)
    assert find_threshold(target, scores, is_positive) == threshold_of(target, scores[:99])


@pytest.mark.parametrize("target", [Target("fpr", 0.1), Target("tpr", 0.9), Target("fpr", 0)])
def test_float32_rounding_flips_no_row(target):
    scores = np.random.default_rng(0).normal(size=200).astype(np.float32)
    threshold = threshold_of(target, scores)
    for wobble in (-1e-6, 1e-6):
        assert np.array_equal(scores + np.float32(wobble) > threshold, scores > threshold)


def test_threshold_stays_near_saturated_or_offset_scores():
    assert 1 - 1e-12 < threshold_of(Target("fpr", 0), [0.1, 1 - 1e-12]) < 1
    assert 0 < threshold_of(Target("tpr", 1), [1e-30, 0.9]) < 1e-30
    assert 1e9 + 1 < threshold_of(Target("fpr", 0), [1e9, 1e9 + 1]) < 1e9 + 1.1


def test_ties_at_a_probability_of_zero_warn():
    with pytest.warns(UserWarning, match="every row will be flagged"):
        assert threshold_of(Target("tpr", 0.9), [0, 0, 0] + [0.8] * 16) < 0


@pytest.mark.filterwarnings("ignore:.*extrapolating")
@pytest.mark.parametrize(("target", "n"), [(Target("tpr", 0.95), 8), (Target("fpr", 0.001), 500)])
@pytest.mark.parametrize("as_probabilities", [False, True])
def test_an_extrapolated_tail_keeps_the_rate(target, n, as_probabilities):
    to_score, from_score = (expit, logit) if as_probabilities else (np.asarray, np.asarray)
    draws = np.random.default_rng(0).normal(size=(150, n))
    thresholds = from_score([threshold_of(target, to_score(scores)) for scores in draws])
    assert 0.3 < norm.sf(target.direction * thresholds).mean() / target.error < 1


def test_too_few_rows():
    scores = np.arange(49.0)
    # The ten highest exceed the eleventh, 38, by 55 in all.
    expected = 38 + 55 * ((11 / 50 / 0.01) ** 0.1 - 1)
    with pytest.warns(UserWarning, match=r"at least 99 held-out negative rows.*extrapolating"):
        assert threshold_of(Target("fpr", 0.01), scores) == pytest.approx(expected)
    with pytest.warns(UserWarning, match="such unequal weights"):
        threshold_of(Target("fpr", 0.1), scores, np.append(np.ones(48), 50))
    with pytest.raises(ValueError, match="at least 59 held-out positive rows"):
        threshold_of(Target("tpr", 0.95, 0.95), scores)
    with pytest.raises(ValueError, match="there are 0"):
        find_threshold(Target("tpr", 0.9), scores, np.zeros(49, dtype=bool))
    with pytest.raises(ValueError, match="NaN"):
        threshold_of(Target("fpr", 0.5), [0, np.nan])


@pytest.mark.parametrize(
    ("target", "n_rows", "n_held"),
    [
        (Target("fpr", 0.01), 10_000, 1499),
        (Target("fpr", 0.01), 300, 99),
        (Target("fpr", 0.01), 150, 75),
        (Target("fpr", 0.01), 1_000_000, 39_999),
        (Target("fpr", 0), 1000, 150),
        (Target("tpr", 0.95), 400, 59),
        (Target("tpr", 0.95), 2, 1),
        (Target("tpr", 0.95), 1, 0),
        (Target("tpr", 0.95, 0.95), 100, 59),
        (Target("tpr", 0.95, 0.95), 1000, 234),
    ],
)
def test_calibration_sizes(target, n_rows, n_held):
    counts = np.arange(n_rows + 50) >= 50
    held = calibration_rows(
        target, counts == (target.kind == "tpr"), None, np.random.default_rng(0)
    )
    assert len(held) == n_held
    assert counts[held].all()


@given(
    st.sampled_from(["fpr", "tpr", "top_fraction"]),
    st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1, 1, 2])), max_size=12),
    st.integers(0, 100),
)
def test_calibration_leaves_each_class_and_skips_weightless_rows(kind, rows, seed):
    is_positive, weights = np.array([(0, 1), (1, 1), *rows]).T
    held = calibration_rows(Target(kind, 0.3), is_positive, weights, np.random.default_rng(seed))
    assert weights[held].all()
    assert (np.diff(held) > 0).all()
    weights[held] = 0
    assert set(is_positive[weights > 0]) == {0, 1}


def test_confidence_checks_the_class_that_counts():
    target, rng = Target("tpr", 0.95, 0.95), np.random.default_rng(0)
    is_positive = np.arange(400) < 200
    with warnings.catch_warnings(action="error"):
        calibration_rows(target, is_positive, np.where(is_positive, 5, np.arange(400)), rng)
    with pytest.raises(ValueError, match="equal sample weights"):
        calibration_rows(target, is_positive, np.arange(400), rng)
    with pytest.raises(ValueError, match="at least 59"):
        calibration_rows(target, np.arange(400) < 59, None, rng)
    with pytest.warns(UserWarning, match="leaves only 1 for training"):
        calibration_rows(target, np.arange(400) < 60, None, rng)
