"""Public objects that users pickle by themselves, and what each gives for fixed inputs."""

import inspect

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from sktop import losses, metrics, sampling
from tests.support import binary, multiclass

COUNTS = [40, 20, 10, 5, 3, 2]
BINARY_KINDS = ("bce", "w_bce", "cb_bce", "s_ml", "s_fl", "a_ml", "a_fl", "ldam")


def binary_losses():
    return {
        "ALMLoss": losses.ALMLoss(24),
        "DeepTopPushLoss": losses.DeepTopPushLoss(),
        "PatMatNPLoss": losses.PatMatNPLoss(fpr=0.2),
        "PrecAtRecLoss": losses.PrecAtRecLoss(tpr=0.8),
        "RankRegLoss": losses.RankRegLoss(weight=2.0),
        "RecAtKLoss": losses.RecAtKLoss(top_fraction=0.2),
        "TauFPLLoss": losses.TauFPLLoss(fpr=0.2),
        "TopPushKLoss": losses.TopPushKLoss(k=3),
        **{f"BinaryLoss {kind}": losses.BinaryLoss(kind, [17, 7]) for kind in BINARY_KINDS},
    }


def multiclass_losses():
    return {
        "CalibratedTopKHingeLoss": losses.CalibratedTopKHingeLoss(2),
        "ConvexTopKHingeLoss": losses.ConvexTopKHingeLoss(2),
        "FocalLoss": losses.FocalLoss(gamma=1.5),
        "ImbalancedNoisedTopKLoss": losses.ImbalancedNoisedTopKLoss(COUNTS, k=2),
        "LDAMLoss": losses.LDAMLoss(COUNTS),
        "LogitAdjustedLoss": losses.LogitAdjustedLoss(COUNTS),
        "MultiClassRankRegLoss": losses.MultiClassRankRegLoss(1),
        "NoisedTopKLoss": losses.NoisedTopKLoss(2),
        "SmoothTopKLoss": losses.SmoothTopKLoss(2),
        "TopKHingeLoss": losses.TopKHingeLoss(2),
    }


def scorers():
    return {
        "tpr_at_fpr": metrics.tpr_at_fpr_scorer(0.1),
        "neg_fpr_at_tpr": metrics.neg_fpr_at_tpr_scorer(0.8),
        "precision_at_recall": metrics.precision_at_recall_scorer(0.8),
        "recall_at_precision": metrics.recall_at_precision_scorer(0.6),
        "recall_at_top": metrics.recall_at_top_scorer(k=20),
        "mean_tpr": metrics.mean_tpr_scorer((0.0, 0.2)),
        "neg_mean_fpr": metrics.neg_mean_fpr_scorer((0.8, 1.0), pos_label=0),
        "neg_error_at_tpr": metrics.neg_error_at_tpr_scorer(0.8, pos_label=1),
        "topk": metrics.topk_scorer(2),
        "macro_topk": metrics.macro_topk_scorer(2),
    }


def functions():
    """Return the public functions, which ``make_scorer`` and ``partial`` pickle by their paths."""
    found = {name: getattr(home, name) for home in (metrics, losses) for name in home.__all__}
    return {name: value for name, value in found.items() if inspect.isfunction(value)}


def samplers():
    _, y = binary(24)
    return {
        "BalancedSampler": sampling.BalancedSampler(y, 8, seed=1),
        "ShuffledSampler": sampling.ShuffledSampler(24, 8, sample_weight=1.0 + y, seed=1),
    }


def replay_buffers():
    X, y = binary(24)
    buffers = {
        "CarriedThresholdRow": sampling.CarriedThresholdRow(),
        "PositiveBuffer": sampling.PositiveBuffer(3),
    }
    for buffer in buffers.values():
        buffer.update(np.arange(24), X[:, 0], y)
    return buffers


def binary_loss_value(name, loss):
    X, y = binary(24)
    rows = [torch.arange(24)] if name == "ALMLoss" else []
    return loss(torch.tensor(X[:, 0]).tanh(), torch.tensor(y), *rows).item()


def multiclass_loss_value(name, loss):
    X, y = multiclass(24, shift=1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return loss(torch.tensor(X).tanh(), torch.tensor(y)).item()


def scorer_value(name, scorer):
    is_multiclass = name in ("neg_error_at_tpr", "topk", "macro_topk")
    X, y = multiclass(120, shift=1) if is_multiclass else binary(120, shift=1)
    return scorer(LogisticRegression().fit(X, y), X, y)


# For each saved file: what makes its objects, and what gives one object's output.
GROUPS = {
    "binary_losses": (binary_losses, binary_loss_value),
    "multiclass_losses": (multiclass_losses, multiclass_loss_value),
    "scorers": (scorers, scorer_value),
    "functions": (functions, lambda name, function: function.__name__),
    "samplers": (samplers, lambda name, sampler: list(sampler)),
    "replay_buffers": (replay_buffers, lambda name, buffer: np.asarray(buffer.rows).tolist()),
}


def outputs_of_group(group, objects):
    output = GROUPS[group][1]
    return {name: output(name, value) for name, value in objects.items()}
