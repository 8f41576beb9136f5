"""Taking the state of a running fit, and going on from where an earlier one stopped."""

import copy

from sktop.training.callbacks.state import callback_state, load_callback_state, plain_values
from sktop.training.net import Net
from sktop.typing import State


def plain_history(net: Net) -> list[State]:
    """Return the epochs' rows as plain values, without the NaN of a loss that has no threshold."""
    rows = map(plain_values, net.history)
    return [{k: x for k, x in row.items() if x == x or k != "batch_threshold"} for row in rows]


def take_snapshot(net: Net) -> State:
    """Return all that the next epoch depends on. Its tensors are not copies."""
    return {
        "history": plain_history(net),
        "module": net.module_.state_dict(),
        "trained": [parameter.requires_grad for parameter in net.module_.parameters()],
        "criterion": net.criterion_.state_dict(),
        "optimizer": net.optimizer_.state_dict(),
        "trainer": net.trainer.state_dict(),
        "callbacks": {name: callback_state(x) for name, x in net.callbacks_},
    }


def resume(net: Net, snapshot: State | None, earlier_history: list[State] | None) -> None:
    """Go on exactly where a snapshot was taken, if there is one.

    A warm start has an `earlier_history`, and adds up to ``max_epochs`` epochs to it.
    """
    if snapshot is not None:
        _load_snapshot(net, copy.deepcopy(snapshot))
    elif earlier_history is not None:
        _start_from_fitted_weights(net, earlier_history)
    if earlier_history is not None:
        net.max_epochs += len(earlier_history)
        net.trainer.stages.has_stalled = net.trainer.stages.is_stopped = False
        for stopping in net.trainer.stopping:
            stopping.restart(net.trainer.n_steps)
    elif len(net.history) > net.max_epochs:
        raise ValueError(
            f"The checkpoint has {len(net.history)} epochs, more than max_epochs="
            f"{net.max_epochs}. Raise max_epochs, or delete the file to start afresh."
        )


def _load_history(net: Net, rows: list[State]) -> None:
    net.history.extend({**row, "batches": [{}]} for row in rows)


def _load_snapshot(net: Net, state: State) -> None:
    _load_history(net, state["history"])
    net.module_.load_state_dict(state["module"])
    for parameter, trained in zip(net.module_.parameters(), state["trained"], strict=True):
        parameter.requires_grad_(trained)
    net.criterion_.load_state_dict(state["criterion"])
    net.optimizer_.load_state_dict(state["optimizer"])
    net.trainer.load_state_dict(state["trainer"])
    for name, callback in net.callbacks_:
        if name in state["callbacks"]:
            load_callback_state(callback, state["callbacks"][name])


def _start_from_fitted_weights(net: Net, history: list[State]) -> None:
    """Take over the history, and validate the weights, which are then the ones to beat."""
    trainer = net.trainer
    _load_history(net, history)
    trainer.n_steps = sum(row.get("train_batch_count", 0) for row in history)
    if trainer.plan.stops_early and trainer.validation is not None:
        objectives = [row["objective"] for row in history if row.get("best")]
        _, errors = trainer.validation.measure()
        trainer.observe(errors, objectives[-1] if objectives else trainer.plan.stages[-1].name)
