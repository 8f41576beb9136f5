"""Losses for any torch training loop.

Each is a module that is called as ``loss(scores, labels)`` and gives a scalar mean;
:class:`ALMLoss` also takes the rows' indices. A binary loss takes labels (..., rows) of 0 or 1 and
scores of that shape, or with a trailing 1. A multi-class loss takes scores (..., rows, classes) and
class indices (..., rows), and has torch's ``reduction`` and ``ignore_index``. Leading dimensions
are the members of an ensemble: each has its own threshold and ranks.
"""

from sktop.losses.accuracy_at_top import (
    DeepTopPushLoss,
    PatMatNPLoss,
    PrecAtRecLoss,
    RecAtKLoss,
    TauFPLLoss,
    TopPushKLoss,
)
from sktop.losses.alm import ALMLoss
from sktop.losses.binary import BinaryLoss
from sktop.losses.long_tail import FocalLoss, LDAMLoss, LogitAdjustedLoss
from sktop.losses.rank_reg import MultiClassRankRegLoss, RankRegLoss, blackbox_rank
from sktop.losses.smooth_top_k import SmoothTopKLoss, topk_marginals
from sktop.losses.top_k_hinges import (
    CalibratedTopKHingeLoss,
    ConvexTopKHingeLoss,
    ImbalancedNoisedTopKLoss,
    NoisedTopKLoss,
    TopKHingeLoss,
    noised_kth_largest,
)

__all__ = [
    "ALMLoss",
    "BinaryLoss",
    "CalibratedTopKHingeLoss",
    "ConvexTopKHingeLoss",
    "DeepTopPushLoss",
    "FocalLoss",
    "ImbalancedNoisedTopKLoss",
    "LDAMLoss",
    "LogitAdjustedLoss",
    "MultiClassRankRegLoss",
    "NoisedTopKLoss",
    "PatMatNPLoss",
    "PrecAtRecLoss",
    "RankRegLoss",
    "RecAtKLoss",
    "SmoothTopKLoss",
    "TauFPLLoss",
    "TopKHingeLoss",
    "TopPushKLoss",
    "blackbox_rank",
    "noised_kth_largest",
    "topk_marginals",
]
