"""The Muon optimizer (Jordan and others, 2024) for hidden layers, with AdamW for the rest."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from sktop.typing import Params

_MOMENTUM = 0.95
_NEWTON_SCHULZ_ITERATIONS = 3
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
# The momentum turns slowly, so one preconditioner serves for this many steps.
_REFRESH_EVERY = 3


def orthogonalizer(matrices: Tensor) -> Tensor:
    """Return P such that ``matrices @ P`` has singular values near 1, by Newton-Schulz iteration.

    `matrices` has shape (batch, rows, columns), with at least as many rows as columns. The
    iteration runs on the small Gram matrices alone.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    norm = _norm(matrices)
    unit = matrices / norm
    gram, factors = unit.mT @ unit, list[Tensor]()
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.bmm, factors) / norm


def _norm(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_(min=1e-12)


class Muon(torch.optim.AdamW):
    """AdamW, except that some batches of matrices step along their orthogonalised momentum.

    Parameters
    ----------
    params : iterable
    matrices : mapping
        Those parameters, each with its learning rate and weight decay as multiples of its group's.
    **options
        The arguments of AdamW.
    """

    def __init__(
        self, params: ParamsT, matrices: Mapping[Tensor, tuple[float, float]], **options: Any
    ) -> None:
        super().__init__(params, **options)
        self.matrices = matrices

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        groups = [(group, group["params"]) for group in self.param_groups]
        try:
            with torch.no_grad():
                for group, parameters in groups:
                    group["params"] = []  # those that are left to AdamW
                    for parameter in (x for x in parameters if x.grad is not None):
                        if parameter in self.matrices:
                            self._step_matrix(parameter, parameter.grad, group)
                        else:
                            group["params"].append(parameter)
            super().step()
        finally:
            for group, parameters in groups:
                group["params"] = parameters
        return loss

    def _step_matrix(self, matrix: Tensor, gradient: Tensor, group: Params) -> None:
        lr_multiple, decay_multiple = self.matrices[matrix]
        lr, state = lr_multiple * group["lr"], self.state[matrix]
        if not state:
            state.update(step=torch.zeros(()), n_steps=0, momentum=torch.zeros_like(matrix))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        update = gradient.lerp(momentum, _MOMENTUM)  # Nesterov's momentum
        if matrix.shape[1] < matrix.shape[2]:
            matrix, update = matrix.mT, update.mT

        is_fresh = state["n_steps"] % _REFRESH_EVERY == 0
        state["n_steps"] += 1
        if is_fresh:
            state["preconditioner"] = orthogonalizer(update)
        direction = update @ state["preconditioner"]
        norm = _norm(direction)
        if is_fresh:
            state["norm"] = norm
        matrix.mul_(1 - lr * decay_multiple * group["weight_decay"])
        # An old preconditioner can inflate a new direction, so the step keeps its length.
        matrix.addcmul_(direction, state["norm"] / norm, value=-0.2 * lr * matrix.shape[1] ** 0.5)
