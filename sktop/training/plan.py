"""The plan of a fit: every choice of how to train, with every default filled in."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from sktop.training.callbacks.checks import Item
from sktop.training.distributed import Processes
from sktop.training.objectives import Objective
from sktop.training.task import Task
from sktop.typing import Params

# The learning rate falls along a cosine to this share of itself.
_LAST_LR_FACTOR = 0.1


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A learner makes this from the user's settings and the data. Training reads nothing else.

    Attributes
    ----------
    stages : list of Objective
        One objective, or a cross-entropy warm-up and a second one.
    check_every : int
        Steps between validations. The end of an epoch always has one.
    validation_batch : int
        Rows that a member scores at once in validation.
    patience : int
        Steps without progress after which a network stops, if the fit `stops_early`.
    patience_share : float
        A network that has improved for long does so slowly, so while the learning rate falls, the
        patience is at least this share of the steps so far.
    trial_share : float
        The most patience that a second stage gets, as a share of the first stage's steps.
    small_error : float
        The validation error under which the patience is cut, since little is left to gain.
    optimizer_params : dict
        All of the optimizer's arguments, ``lr`` among them.
    annealing_steps : float
        The steps over which the learning rate falls.
    second_stage_lr : float
        The factor on the learning rate in a second stage, which starts from the best weights.
    averaging : float
        The decay of the moving average of the weights, which is what predicts; 0 for none.
    n_threads : int
        The threads that torch trains on.
    runs_user_code : bool
        Whether the module or the loss is the user's, and may draw from the global generators.
    """

    task: Task
    stages: list[Objective]
    n_members: int
    batch_size: int
    steps_per_epoch: int
    max_epochs: int

    check_every: int
    validation_batch: int
    stops_early: bool
    patience: int
    patience_share: float = 0.0
    trial_share: float = 1 / 3
    small_error: float = 0.0

    optimizer: Callable[..., torch.optim.Optimizer]
    optimizer_params: Params
    annealing_steps: float = math.inf
    second_stage_lr: float = 1.0
    averaging: float = 0.0

    n_threads: int
    device: torch.device
    mixed_precision: bool
    processes: Processes
    runs_user_code: bool
    callbacks: list[Item]
    verbose: bool

    def __post_init__(self) -> None:
        if self.batch_size < self.processes.size:
            raise ValueError(
                f"{self.processes.size} ranks cannot share {self.batch_size} rows. Raise "
                "batch_size."
            )

    def lr_factor(self, step: int, stage: int) -> float:
        """Return the factor on the learning rate, after so many steps."""
        done = min(step / self.annealing_steps, 1.0)
        factor = 1 - (1 - _LAST_LR_FACTOR) * math.sin(done * math.pi / 2) ** 2
        return factor * self.second_stage_lr if stage else factor
