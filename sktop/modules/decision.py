"""A fitted estimator's decisions in torch, for export. Its rule makes the same ones in numpy."""

import torch
from torch import Tensor, nn

from sktop.modules.ensemble import Inputs, as_scores, call, input_dtype

_TINY = torch.finfo(torch.float64).tiny


def positive_score(scores: Tensor, positive: int) -> Tensor:
    """Return a binary module's one output, or the log-odds of one class among several."""
    if scores.shape[-1] == 1:
        return scores[..., 0]
    others = torch.cat([scores[..., :positive], scores[..., positive + 1 :]], dim=-1)
    return scores[..., positive] - others.logsumexp(dim=-1)


def decide(scores: Tensor, threshold: float | None, positive: int) -> Tensor:
    """Map float64 scores of shape (rows, outputs) to decision values.

    A row goes to the positive class if and only if its score is above the threshold. Without a
    threshold the scores stand, and two classes give their difference, as scikit-learn expects.
    """
    if threshold is None:
        return scores[..., 1] - scores[..., 0] if scores.shape[1] == 2 else scores
    excess = positive_score(scores, positive) - threshold
    excess = torch.where(excess == 0, -_TINY, excess)
    if scores.shape[1] == 1:
        return excess if positive == 1 else -excess
    others = torch.cat([scores[..., :positive], scores[..., positive + 1 :]], dim=1)
    others = others - others.amax(dim=1, keepdim=True)
    return torch.cat([others[..., :positive], excess[..., None], others[..., positive:]], dim=1)


class DecisionModule(nn.Module):
    """A fitted estimator as one torch module: a batch in, decision values out."""

    def __init__(
        self, module: nn.Module, n_outputs: int, threshold: float | None, positive: int
    ) -> None:
        super().__init__()
        self.module = module
        self.n_outputs, self.threshold, self.positive = n_outputs, threshold, positive
        self.eval()

    def forward(self, x: Inputs) -> Tensor:
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(input_dtype(self.module, integers=False))
        output = call(self.module, x)
        scores = as_scores(
            output, output.shape[0] if output.ndim else 1, self.n_outputs, self.positive
        )
        return decide(scores.double(), self.threshold, self.positive)
