"""AdamW, with Muon's step for hidden matrices."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from sktop.modules.threads import in_parallel

_MOMENTUM = 0.95
_ITERATIONS = 3
_A, _B, _C = 3.4445, -4.775, 2.0315


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of matrices (batch, rows, columns) near 1, by Newton-Schulz."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_(min=1e-20)
    if x.shape[2] < 2 * x.shape[1]:
        for _ in range(_ITERATIONS):
            x = _polynomial(x @ x.mT) @ x
        return x.mT if is_tall else x
    # The same iteration on the small square matrices alone, applied to the long side once.
    gram = x @ x.mT
    total = factor = _polynomial(gram)
    for _ in range(_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        total = factor @ total
    return x.mT @ total.mT if is_tall else total @ x


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
    factor.diagonal(dim1=1, dim2=2).add_(_A)
    return factor


class Muon(torch.optim.AdamW):
    """AdamW, but some batches of matrices step along their momentum made nearly orthogonal.

    Parameters
    ----------
    params : iterable
    matrices : mapping
        Those parameters, each with its learning rate and weight decay as multiples of its group's.
    **options
        AdamW's.

    Attributes
    ----------
    pace : float
        A factor on all learning rates, which leaves the groups' own to the user's schedules.
    """

    def __init__(
        self, params: Any, matrices: Mapping[Tensor, tuple[float, float]], **options: Any
    ) -> None:
        super().__init__(params, **options)
        self.matrices, self.pace = matrices, 1.0

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        groups = [(group, group["lr"], group["params"]) for group in self.param_groups]
        jobs = [
            (matrix, self.state[matrix], group)  # the order of the states must not be the threads'
            for group, _, parameters in groups
            for matrix in parameters
            if matrix.grad is not None and matrix in self.matrices
        ]
        try:
            for group, lr, parameters in groups:
                group["lr"] = lr * self.pace
                group["params"] = [x for x in parameters if x not in self.matrices]
            in_parallel(lambda job: self._step_matrix(*job), jobs)
            super().step()
        finally:
            for group, lr, parameters in groups:
                group.update(lr=lr, params=parameters)
        return loss

    @torch.no_grad()
    def _step_matrix(self, matrix: Any, state: dict[str, Tensor], group: dict[str, Any]) -> None:
        rate, decay = self.matrices[matrix]
        lr, gradient = rate * group["lr"], matrix.grad
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        direction = orthogonalize(gradient.lerp(momentum, _MOMENTUM))
        matrix.mul_(1 - lr * decay * group["weight_decay"])
        matrix.add_(direction, alpha=-0.2 * lr * max(matrix.shape[1:]) ** 0.5)
