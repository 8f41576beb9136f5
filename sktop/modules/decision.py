"""A fitted estimator's ``decision_function`` as a torch module, for export.

The rules in ``goals/rules.py`` compute the same values in numpy.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sktop.migrations import stamp, upgrade
from sktop.modules.user_module import Inputs, as_scores, call, input_dtype
from sktop.typing import State


def positive_score(scores: Tensor, positive: int) -> Tensor:
    """Return a binary module's one output, or the log-odds of one class among several."""
    if scores.shape[-1] == 1:
        return scores[..., 0]
    others = torch.cat([scores[..., :positive], scores[..., positive + 1 :]], dim=-1)
    return scores[..., positive] - others.logsumexp(dim=-1)


def decide(scores: Tensor, threshold: Tensor | None, positive: int) -> Tensor:
    """Map scores of shape (rows, outputs) to decision values.

    A row goes to the positive class if and only if its score is above the threshold. Without a
    threshold the scores are returned, or for two classes their difference, as in scikit-learn.
    """
    if threshold is None:
        return scores[..., 1] - scores[..., 0] if scores.shape[1] == 2 else scores
    excess = positive_score(scores, positive) - threshold
    # A score at the threshold is not flagged, whichever sign stands for the positive class.
    excess = torch.where(excess == 0, -excess.new_tensor(torch.finfo(excess.dtype).tiny), excess)
    if scores.shape[1] == 1:
        return excess if positive == 1 else -excess
    others = torch.cat([scores[..., :positive], scores[..., positive + 1 :]], dim=1)
    others = others - others.amax(dim=1, keepdim=True)
    return torch.cat([others[..., :positive], excess[..., None], others[..., positive:]], dim=1)


class DecisionModule(nn.Module):
    """A model and its thresholds, from a batch to decision values.

    Attributes
    ----------
    segment_column : int or None
        The column of the batch that holds each row's segment.
    segment_keys : Tensor of shape (segments,)
        The sorted values of that column that have a threshold.
    thresholds : Tensor of shape (1 + segments,)
        The shared threshold, and then each segment's. The output takes its dtype, which is float64
        until the module is cast.
    """

    segment_keys: Tensor
    thresholds: Tensor

    def __init__(
        self, module: nn.Module, n_outputs: int, threshold: float | None, positive: int
    ) -> None:
        super().__init__()
        self.module = module
        self.n_outputs, self.threshold, self.positive = n_outputs, threshold, positive
        self.set_segments(None, {})
        self.eval()

    def set_segments(self, column: int | None, thresholds: Mapping[float, float]) -> None:
        """Give some values of one column of the batch a threshold each."""
        self.segment_column, keys = column, sorted(thresholds)
        shared_first = [self.threshold or 0.0, *(thresholds[key] for key in keys)]
        for name, values in [("segment_keys", keys), ("thresholds", shared_first)]:
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64), persistent=False)

    def forward(self, x: Inputs) -> Tensor:
        return decide(self.scores(x), self.threshold_of(x), self.positive)

    def scores(self, x: Inputs) -> Tensor:
        """Return the model's scores, of shape (rows, outputs)."""
        casts_its_input = getattr(self.module, "casts_its_input", False)
        if isinstance(x, Tensor) and x.is_floating_point() and not casts_its_input:
            x = x.to(input_dtype(self.module, integers=False))
        output = call(self.module, x)
        n_rows = output.shape[0] if output.ndim else 1
        scores = as_scores(output, n_rows, self.n_outputs, self.positive)
        return scores.to(self.thresholds.dtype)

    def threshold_of(self, x: Inputs) -> Tensor | None:
        """Return the threshold, or with segments one for each row."""
        if self.segment_column is None or not len(self.segment_keys):
            return None if self.threshold is None else self.thresholds[0]
        assert isinstance(x, Tensor)
        values = x[:, self.segment_column]
        keys = self.segment_keys.to(x.dtype) if x.is_floating_point() else self.segment_keys
        # A binary search for the last key that is at most each value. ONNX has no searchsorted.
        last = len(keys) - 1
        position = torch.zeros_like(values, dtype=torch.int64)
        for power in reversed(range(last.bit_length())):
            further = (position + 2**power).clamp(max=last)
            position = torch.where(keys[further] <= values, further, position)
        return self.thresholds[torch.where(keys[position] == values, position + 1, 0)]

    def __getstate__(self) -> State:
        return stamp(super().__getstate__())

    def __setstate__(self, state: State) -> None:
        state = upgrade(state, "decision_module")
        # A migration, which cannot import torch, may give a buffer as an array.
        buffers = {name: torch.as_tensor(values) for name, values in state["_buffers"].items()}
        super().__setstate__({**state, "_buffers": buffers})


class Signed(nn.Module):
    """A binary estimator's decision values, with the sign that makes them scores of one class."""

    casts_its_input = True

    def __init__(self, decider: nn.Module, positive: int) -> None:
        super().__init__()
        self.decider, self.sign = decider, 2 * positive - 1

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        return self.sign * self.decider(kwargs or args[0])
