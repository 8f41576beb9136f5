"""A fitted estimator's decisions in torch, for export. Its rule makes the same ones in numpy."""

from typing import Any

import torch
from torch import Tensor, nn

from sktop.migrations import upgrade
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

    They have the dtype of the buffer `cuts`: float64, until the module is cast. That holds the
    threshold, and then one for each of the `keys` that the column `segment` may hold.
    """

    keys: Tensor
    cuts: Tensor

    def __init__(
        self, module: nn.Module, n_outputs: int, threshold: float | None, positive: int
    ) -> None:
        super().__init__()
        self.module = module
        self.n_outputs, self.threshold, self.positive = n_outputs, threshold, positive
        self.set_segments(None, {})
        self.eval()

    def set_segments(self, column: int | None, thresholds: dict[float, float]) -> None:
        """Give some values of one column of the batch thresholds of their own."""
        self.segment = column
        arrays = {"keys": list(thresholds), "cuts": [self.threshold or 0.0, *thresholds.values()]}
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64), persistent=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(state, "decision_module")
        buffers = {name: torch.as_tensor(values) for name, values in state["_buffers"].items()}
        super().__setstate__({**state, "_buffers": buffers})

    def scores(self, x: Inputs) -> Tensor:
        """Return the model's scores, of shape (rows, outputs)."""
        casts = getattr(self.module, "casts_its_input", False)
        if isinstance(x, Tensor) and x.is_floating_point() and not casts:
            x = x.to(input_dtype(self.module, integers=False))
        output = call(self.module, x)
        n_rows = output.shape[0] if output.ndim else 1
        scores = as_scores(output, n_rows, self.n_outputs, self.positive)
        return scores.to(self.cuts.dtype)

    def threshold_of(self, x: Inputs) -> Tensor | None:
        """Return the threshold, or one for each row."""
        if self.segment is None or not len(self.keys):
            return None if self.threshold is None else self.cuts[0]
        assert isinstance(x, Tensor)
        values = x[:, self.segment, None]
        matches = values == (self.keys.to(x.dtype) if x.is_floating_point() else self.keys)
        places = torch.arange(1, len(self.cuts), device=x.device)
        return self.cuts[(matches * places).amax(dim=1)]

    def forward(self, x: Inputs) -> Tensor:
        return decide(self.scores(x), self.threshold_of(x), self.positive)


class Signed(nn.Module):
    """Another estimator's decision values, as scores of one of its two classes."""

    casts_its_input = True

    def __init__(self, decider: nn.Module, positive: int) -> None:
        super().__init__()
        self.decider, self.sign = decider, 2 * positive - 1

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        return self.sign * self.decider(kwargs or args[0])
