"""A fitted estimator's decisions in torch, for export. Its rule makes the same ones in numpy."""

from typing import Any

import torch
from torch import Tensor, nn

from sktop.modules.ensemble import Inputs, as_scores, call, input_dtype


def positive_score(scores: Tensor, positive: int) -> Tensor:
    """Return a binary module's one output, or the log-odds of one class among several."""
    if scores.shape[-1] == 1:
        return scores[..., 0]
    others = torch.cat([scores[..., :positive], scores[..., positive + 1 :]], dim=-1)
    return scores[..., positive] - others.logsumexp(dim=-1)


def decide(scores: Tensor, threshold: Tensor | None, positive: int) -> Tensor:
    """Map scores of shape (rows, outputs) to decision values.

    A row goes to the positive class if and only if its score is above the threshold. Without a
    threshold the scores stand, and two classes give their difference, as scikit-learn expects.
    """
    if threshold is None:
        return scores[..., 1] - scores[..., 0] if scores.shape[1] == 2 else scores
    excess = positive_score(scores, positive) - threshold
    excess = torch.where(excess == 0, -excess.new_tensor(torch.finfo(excess.dtype).tiny), excess)
    if scores.shape[1] == 1:
        return excess if positive == 1 else -excess
    others = torch.cat([scores[..., :positive], scores[..., positive + 1 :]], dim=1)
    others = others - others.amax(dim=1, keepdim=True)
    return torch.cat([others[..., :positive], excess[..., None], others[..., positive:]], dim=1)


class DecisionModule(nn.Module):
    """A fitted estimator as one torch module: a batch in, decision values out.

    They have the dtype of the buffer `cut`: float64, until the module is cast.
    """

    cut: Tensor

    def __init__(
        self, module: nn.Module, n_outputs: int, threshold: float | None, positive: int
    ) -> None:
        super().__init__()
        self.module = module
        self.n_outputs, self.threshold, self.positive = n_outputs, threshold, positive
        self._add_buffers()
        self.eval()

    def _add_buffers(self) -> None:
        cut = torch.tensor(self.threshold or 0.0, dtype=torch.float64)
        self.register_buffer("cut", cut, persistent=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "cut"):  # pickled by the first release
            self._add_buffers()

    def scores(self, x: Inputs) -> Tensor:
        """Return the model's scores, of shape (rows, outputs)."""
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.to(input_dtype(self.module, integers=False))
        output = call(self.module, x)
        n_rows = output.shape[0] if output.ndim else 1
        scores = as_scores(output, n_rows, self.n_outputs, self.positive)
        return scores.to(self.cut.dtype)

    def decide(self, scores: Tensor) -> Tensor:
        """Return the decision values of scores."""
        return decide(scores, None if self.threshold is None else self.cut, self.positive)

    def forward(self, x: Inputs) -> Tensor:
        return self.decide(self.scores(x))


class Signed(nn.Module):
    """Another estimator's decision values, as scores of one of its two classes."""

    def __init__(self, decider: DecisionModule, positive: int) -> None:
        super().__init__()
        self.decider, self.sign = decider, 2 * positive - 1

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        return self.sign * self.decider(kwargs or args[0])
