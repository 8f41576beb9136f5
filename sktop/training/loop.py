"""The epochs of a fit, from its start to the weights that it keeps."""

import copy
from collections.abc import Callable

from sklearn.exceptions import ConvergenceWarning
from skorch.callbacks import EarlyStopping

from sktop.data.checks import warn
from sktop.training.callbacks.copies import choosing_weights
from sktop.training.callbacks.interrupts import asks_to_stop, marking_ctrl_c
from sktop.training.callbacks.state import Restart
from sktop.training.devices import torch_threads
from sktop.training.logs import progress_bar
from sktop.training.net import Net
from sktop.training.objectives import Objective
from sktop.training.snapshots import resume, take_snapshot
from sktop.typing import State


def train(
    net: Net,
    *,
    snapshot: State | None,
    earlier_history: list[State] | None,
    after_epoch: Callable[[Net], None],
    keeps_snapshot: bool,
) -> State | None:
    """Train, and leave the weights to keep in the module.

    `snapshot` and `earlier_history` are those of `resume`. Return a snapshot of the last epoch, if
    one is to be kept.
    """
    trainer, plan = net.trainer, net.trainer.plan
    data = {"X": plan.task.data.X, "y": plan.task.targets}
    # skorch's own fit would take Ctrl-C for a callback's request to stop, and return a model.
    with marking_ctrl_c(), torch_threads(plan.n_threads):
        net.notify("on_train_begin", **data)
        restart_callbacks = Restart(net)
        # Only now, or skorch would work out a schedule's position anew, and wrongly.
        resume(net, snapshot, earlier_history)
        stages = trainer.stages
        with progress_bar(len(net.history), net.max_epochs, shown=plan.verbose) as show:
            while len(net.history) < net.max_epochs and not stages.are_finished:
                if stages.advance(is_past_half=len(net.history) >= net.max_epochs // 2):
                    trainer.begin_stage()
                    restart_callbacks(net)
                if asks_to_stop(net.fit_loop, **data, epochs=1):  # within the epoch
                    stages.is_stopped = True
                    break
                _note_requests_to_stop(net)
                show(net.history[-1])
                after_epoch(net)

        last = copy.deepcopy(take_snapshot(net)) if keeps_snapshot else None
        trainer.averaging.swap_in(average=True)
        if choosing_weights(net) is None:
            trainer.restore_best()
        net.notify("on_train_end", **data)
    if _was_still_improving(net):
        warn(
            f"Training reached max_epochs={plan.max_epochs} while the validation measure was still "
            "improving. Raise max_epochs for a better model.",
            ConvergenceWarning,
        )
    # A callback on the first rank may have chosen other weights.
    plan.processes.agree_on([*net.module_.buffers(), *net.module_.parameters()])
    net.module_.eval().zero_grad()
    return last


def _note_requests_to_stop(net: Net) -> None:
    """skorch's ``EarlyStopping``, on any rank, ends the stage. Any other callback ends the fit."""
    trainer = net.trainer
    own = [isinstance(callback, EarlyStopping) for callback in net.asking_to_stop]
    end_only_the_stage = [x for of_rank in trainer.plan.processes.all_gather(own) for x in of_rank]
    trainer.stages.has_stalled = bool(end_only_the_stage) or not trainer.running()
    trainer.stages.is_stopped = not all(end_only_the_stage)


def _was_still_improving(net: Net) -> bool:
    trainer, steps = net.trainer, net.trainer.plan.steps_per_epoch
    lately = max(steps, trainer.plan.patience // 4)
    improved = any(row.get("best") for row in net.history[-(lately // steps) :])
    waited = trainer.n_steps - max(stopping.progress_step for stopping in trainer.stopping)
    return improved and waited <= lately and not trainer.stages.are_finished


def kept_objective(net: Net) -> Objective:
    """Return the objective that gave the final weights of the network with the largest share."""
    trainer = net.trainer
    if callback := choosing_weights(net):
        name = net.history[callback.best_epoch_ - 1]["objective"]
    else:
        largest = int(trainer.mixture.shares.argmax())
        name = trainer.stopping[largest].best_objective or trainer.objective.name
    first, last = trainer.plan.stages[0], trainer.plan.stages[-1]
    return first if trainer.plan.processes.broadcast(name) == first.name else last
