import io
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import top_k_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktop import OperatingPointClassifier
from sktop.metrics import fpr_at_tpr, tpr_at_fpr
from sktop.plot import (
    HistoryDisplay,
    LogRocDisplay,
    ScoreDistributionDisplay,
    TopKCurveDisplay,
    TopKFrequencyDisplay,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

rng = np.random.default_rng(0)
y = np.arange(1000) % 4 == 0
X = rng.normal(size=(1000, 1)) + 2 * y[:, None]
words = np.where(y, "fraud", "ok")
HISTORY = [
    {"epoch": 1, "train_loss": 0.9, "valid_score": 0.2, "threshold": 1.0, "best": True},
    {"epoch": 2, "train_loss": 0.7, "batch_threshold": 0.5},
    {"epoch": 3, "train_loss": 0.6, "valid_score": 0.4, "threshold": 2.0, "best": True},
    {"epoch": 4, "train_loss": 0.5, "valid_score": 0.3, "threshold": 3.0, "best": False},
]


class Trained(LogisticRegression):
    history_ = HISTORY


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    wrapper = OperatingPointClassifier(LogisticRegression(), tpr=0.9, random_state=0)
    return make_pipeline(StandardScaler(), wrapper).fit(X, words)


def test_staircase_shows_the_attained_rates():
    scores, weights = X[:, 0].round(1), 1 + np.arange(1000) % 3
    display = LogRocDisplay.from_predictions(
        y, scores, threshold=1, sample_weight=weights, confidence_level=None
    )
    fpr, tpr = display.line_.get_data()
    for rate in (0.003, 0.05, 0.9):
        assert_allclose(
            tpr[fpr <= rate][-1], tpr_at_fpr(y, scores, fpr=rate, sample_weight=weights)
        )
        assert_allclose(fpr[tpr >= rate][0], fpr_at_tpr(y, scores, tpr=rate, sample_weight=weights))
    expected = [np.average(scores[rows] > 1, weights=weights[rows]) for rows in (~y, y)]
    assert_allclose(display.point_.get_xydata()[0], expected)
    assert (display.ax_.get_xscale(), display.line_.get_drawstyle()) == ("log", "steps-post")


@pytest.mark.parametrize("end", ["fpr", "tpr"])
@pytest.mark.slow
def test_band_holds_the_true_curve(end):
    rates, low, high = LogRocDisplay.from_predictions(y, X[:, 0], end=end).band
    truth = norm.cdf(norm.ppf(rates) + (2 if end == "fpr" else -2))
    assert np.mean((low <= truth) & (truth <= high)) > 0.85
    assert (high - low)[(rates > 0.1) & (rates < 0.9)].max() < 0.2


def test_overlay_follows_the_first_curve(model):
    first = LogRocDisplay.from_estimator(model, X, words, confidence_level=None, name="ours")
    flagged = model.predict(X) == "fraud"
    assert_allclose(first.point_.get_xydata()[0], [flagged[~y].mean(), flagged[y].mean()])
    plain = LogisticRegression().fit(X, y)
    second = LogRocDisplay.from_estimator(plain, X, y, confidence_level=None, ax=first.ax_)
    assert first.end == second.end == "tpr"
    assert first.line_.get_color() != second.line_.get_color()
    labels = [text.get_text() for text in first.ax_.get_legend().get_texts()]
    assert labels[::2] == ["ours", "LogisticRegression"]
    with pytest.raises(ValueError, match="other end"):
        LogRocDisplay.from_predictions(y, X[:, 0], end="fpr", ax=first.ax_, confidence_level=None)


@pytest.mark.parametrize("end", ["fpr", "tpr"])
def test_perfect_scores_keep_their_point_in_view(end):
    display = LogRocDisplay.from_predictions(y, y, threshold=0.5, end=end, confidence_level=None)
    fpr, tpr = display.point_.get_xydata()[0]
    assert display.ax_.get_xlim()[0] <= fpr < 0.01
    assert display.ax_.get_ylim()[1] >= tpr > 0.99


def test_scores_by_class(model):
    display = ScoreDistributionDisplay.from_estimator(model, X, words, bins=20)
    assert display.line_.get_xdata()[0] == model[-1].threshold_
    for steps, rows in zip(display.steps_, (~y, y), strict=True):
        shares, edges, _ = steps.get_data()
        assert_allclose(shares, np.histogram(model.score_samples(X[rows]), edges)[0] / rows.sum())


def test_a_threshold_beyond_all_scores_leaves_them_in_view():
    display = ScoreDistributionDisplay.from_predictions(y, X, threshold=1e6)
    low, high = display.ax_.get_xlim()
    assert low < X.min() < X.max() < high < 10
    assert "off the scale" in display.line_.get_label()


def test_scores_of_segments_are_measured_from_their_own_thresholds():
    segment = np.arange(len(X)) < 500
    rows = np.column_stack([X[:, 0] + 3 * segment, segment])
    frozen = FrozenEstimator(LogisticRegression().fit(rows * [1, 0], y))
    model = OperatingPointClassifier(frozen, fpr=0.2, segment=1).fit(rows, y)
    display = ScoreDistributionDisplay.from_estimator(model, rows, y, bins=1000)
    assert display.negatives[display.edges[1:] > display.threshold].sum() == pytest.approx(
        0.2, abs=0.02
    )
    assert "segment" in display.ax_.get_xlabel()


def test_topk_curve():
    labels = np.arange(1000) % 4
    fitted = LogisticRegression().fit(X, labels)
    k, accuracy = TopKCurveDisplay.from_estimator(fitted, X, labels).line_.get_data()
    assert_array_equal(k, [1, 2, 3, 4])
    assert accuracy[1] == top_k_accuracy_score(labels, fitted.predict_proba(X), k=2)
    macro = TopKCurveDisplay.from_predictions([0, 0, 0, 1], [[1, 0]] * 4, average="macro")
    assert_array_equal(macro.line_.get_ydata(), [0.5, 1])


def test_topk_by_frequency():
    y_train, guesses = np.repeat(["a", "b", "c"], [2, 3, 50]), np.eye(3)[[0, 0, 2, 2]]
    display = TopKFrequencyDisplay.from_predictions(list("abcz"), guesses, y_train=y_train, k=1)
    assert_array_equal(display.scatter_.get_offsets(), [[2, 1], [3, 0], [50, 1], [0, 0]])
    assert_array_equal(display.line_.get_xydata(), [[0, 0], [2.5, 0.5], [50, 1]])
    fitted = LogisticRegression().fit(X, y)
    display = TopKFrequencyDisplay.from_estimator(fitted, X, y, y_train=y, k=1)
    assert display.accuracy[1] == fitted.predict(X[y]).mean()


def test_history_through_wrappers():
    search = GridSearchCV(make_pipeline(StandardScaler(), Trained()), {}, cv=2)
    display = HistoryDisplay.from_estimator(OperatingPointClassifier(search).fit(X, y))
    assert len(display.ax_) == 3
    assert_array_equal(display.lines_["threshold"].get_xydata(), [[1, 1], [3, 2], [4, 3]])
    assert display.ax_[0].get_legend().get_texts()[0].get_text() == "best weights: epoch 3"
    with pytest.raises(ValueError, match="no history_"):
        HistoryDisplay.from_estimator(LogisticRegression().fit(X, y))


def test_history_with_two_objectives():
    stages = [("a", 0.5), ("a", 0.25), ("b", 20), ("b", 15)]
    history = [
        {"epoch": i + 1, "objective": name, "train_loss": loss}
        for i, (name, loss) in enumerate(stages)
    ]
    display = HistoryDisplay(history=history).plot()
    assert_array_equal(display.lines_["train_loss"].get_ydata(), [1, 0.5, 1, 0.75])
    assert display.ax_[0].get_legend().get_texts()[0].get_text() == "objective 'b'"


def test_history_in_given_axes():
    figure, axes = plt.subplots(1, 2)
    assert HistoryDisplay(history=HISTORY).plot(axes[0]).figure_ is figure
    assert HistoryDisplay(history=[{"epoch": 1, "train_loss": 1}]).plot(axes[1]).ax_[0] is axes[1]
    with pytest.raises(ValueError, match="3 panels"):
        HistoryDisplay(history=HISTORY).plot(axes)


def test_missing_matplotlib(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match="pip install matplotlib"):
            HistoryDisplay(history=HISTORY).plot()


@pytest.mark.parametrize("text", ["$5_to_$9", "_private"])
def test_labels_stay_text(text):
    guesses = np.column_stack([-X, X])
    for display in [
        ScoreDistributionDisplay.from_predictions(np.where(y, text, "ok"), X, pos_label=text),
        LogRocDisplay.from_predictions(y, X, name=text, confidence_level=None),
        TopKCurveDisplay.from_predictions(y, guesses, name=text),
        TopKFrequencyDisplay.from_predictions(y, guesses, y_train=y, name=text),
    ]:
        picture = io.StringIO()
        with plt.rc_context({"svg.fonttype": "none"}):
            display.figure_.savefig(picture, format="svg")
        assert text in picture.getvalue()


@pytest.mark.parametrize("counts", [[16, 25, 38], [30, 30], [0, 3, 400], [2, 900_000]])
def test_the_frequency_axis_has_numbers(counts):
    ax = (
        TopKFrequencyDisplay(counts=np.array(counts), accuracy=np.ones(len(counts)), k=1).plot().ax_
    )
    low, high = ax.get_xlim()
    shown = [x.get_text() for x in ax.get_xticklabels() if low <= x.get_position()[0] <= high]
    assert 2 <= len(set(shown)) == len(shown) <= 12
