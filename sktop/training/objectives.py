"""What each name of an objective stands for: a loss, its batches, and a replay buffer."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor, nn

from sktop import losses
from sktop.data.checks import (
    check_choice,
    check_dict,
    check_flag,
    check_integer,
    check_keys,
    check_number,
)
from sktop.sampling import CarriedThresholdRow, PositiveBuffer, ReplayBuffer
from sktop.training.task import Task
from sktop.typing import Floats, Params

_BASE_LOSSES = ("bce", "s_ml", "a_ml", "s_fl", "a_fl", "w_bce", "cb_bce", "ldam")
# Arguments of the losses that come from the data or the fit, never from objective_params.
_SUPPLIED = {"class_counts", "n_rows", "critical_class", "pos_fraction", "generator", "kind"}
_SUPPLIED |= {"reduction", "ignore_index"}


@dataclass(frozen=True)
class Replay:
    """An objective's replay buffer, which starts with `size` random positives, or negatives."""

    make_buffer: Callable[..., ReplayBuffer]
    positives: bool
    size: int


@dataclass(frozen=True)
class Objective:
    """A training method, with all of its settings filled in.

    Attributes
    ----------
    name : str
    params : dict
        Its settings, defaults included.
    loss : callable or None
        None is cross-entropy.
    replay : Replay or None
        Its replay buffer.
    """

    name: str
    params: Params
    loss: Callable[..., Tensor] | None
    replay: Replay | None = None

    @property
    def positive_share(self) -> float | None:
        """The positives' share of a batch, or None for plain shuffled batches."""
        return self.params.get("positive_share")

    @property
    def cosine(self) -> bool:
        return bool(getattr(self.loss, "expects_cosine", False))


@dataclass(frozen=True)
class _Method:
    """A loss, and the defaults of the method's settings that are not arguments of that loss."""

    loss: Callable[..., nn.Module] | None
    extras: Params = field(default_factory=dict)


def _at_top(loss: Callable[..., nn.Module], **extras: object) -> _Method:
    return _Method(loss, {"positive_share": 0.5, **extras})


_BASE = {"base": "bce", "base_params": None}
_BUFFER = {"buffer_size": 32, "buffer_policy": "max"}

FAMILIES: dict[str, dict[str, _Method]] = {
    "accuracy_at_top": {
        "deep_top_push": _at_top(losses.DeepTopPushLoss, carry=True),
        "pat_mat_np": _at_top(losses.PatMatNPLoss),
        "rec_at_k": _at_top(losses.RecAtKLoss),
        "prec_at_rec": _at_top(losses.PrecAtRecLoss),
        "top_push_k": _at_top(losses.TopPushKLoss),
        "tau_fpl": _at_top(losses.TauFPLLoss),
    },
    "rank_reg": {
        "rank_reg": _Method(losses.RankRegLoss, {**_BASE, **_BUFFER}),
        "alm": _Method(losses.ALMLoss, _BASE),
        **{kind: _Method(partial(losses.BinaryLoss, kind)) for kind in _BASE_LOSSES[1:]},
    },
    "multi-class rank_reg": {"rank_reg": _Method(losses.MultiClassRankRegLoss, _BUFFER)},
    "top_k": {
        "smooth": _Method(losses.SmoothTopKLoss),
        "noised_balanced": _Method(losses.NoisedTopKLoss),
        "noised_imbalanced": _Method(losses.ImbalancedNoisedTopKLoss),
        "hinge": _Method(losses.TopKHingeLoss),
        "convex_hinge": _Method(losses.ConvexTopKHingeLoss),
        "calibrated_hinge": _Method(losses.CalibratedTopKHingeLoss),
        "focal": _Method(losses.FocalLoss),
        "ldam": _Method(losses.LDAMLoss),
        "logit_adjusted": _Method(losses.LogitAdjustedLoss),
    },
}


def choose_stages(
    family: str,
    objective: str | Callable[..., Tensor],
    given: Params,
    task: Task,
    tuned: dict[str, Params],
) -> list[Objective]:
    """Return the objectives of a fit, in the order in which they train.

    "auto" gives two: cross-entropy, and then the objective that suits the goal. The second starts
    from the best weights of the first, and replaces them only if it validates better. `tuned` has,
    for each objective, the settings that suit the learner's network.
    """
    if not isinstance(objective, str):
        return [_user_objective(objective, given)]
    if objective != "auto":
        return [_named_objective(family, objective, given, task)]
    name, params = task.goal.training.objective(family)
    main = _named_objective(family, name, {**params, **tuned.get(name, {}), **given}, task)
    settings = {**main.params, **tuned.get("cross_entropy", {}), **given}
    shared = {key: settings[key] for key in task.goal.training.common_settings}
    return [_named_objective(family, "cross_entropy", shared, task), main]


def _named_objective(family: str, name: str, given: Params, task: Task) -> Objective:
    """Build a method of the table, with the settings given."""
    methods = {**FAMILIES[family], "cross_entropy": _Method(None)}
    if name not in methods:
        raise ValueError(
            f"objective={name!r} is not one of the {family} family. Choose from 'auto', "
            f"{', '.join(map(repr, methods))}, or pass a loss object."
        )
    method = methods[name]
    arguments = {} if method.loss is None else inspect.signature(method.loss).parameters
    defaults = {key: p.default for key, p in arguments.items() if key not in _SUPPLIED}
    counts = task.class_counts
    defaults.update(
        {key: x for key, x in task.goal.training.loss_settings(counts).items() if key in defaults}
    )
    added_loss = {} if method.loss is None else {"cross_entropy": 0.0}
    params = {**defaults, **added_loss, **task.goal.training.common_settings, **method.extras}
    check_keys("objective_params", given, params, f"the objective {name!r}")
    params.update(given)
    _check_common(params)
    if method.loss is None:
        return Objective(name, params, None)

    supplied = {
        "class_counts": counts,
        "n_rows": len(task.data.codes),
        "critical_class": task.goal.positive,
        "pos_fraction": counts[-1] / counts.sum(),
    }
    settings = {key: params[key] for key in defaults}
    settings.update({key: value for key, value in supplied.items() if key in arguments})
    if "base_params" in params:
        settings["base"] = _base_loss(params["base"], params["base_params"], counts)
    return Objective(name, params, method.loss(**settings), _replay_buffer(params))


def _user_objective(loss: Callable[..., Tensor], given: Params) -> Objective:
    """Wrap a copy of the user's loss object."""
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"objective must be a name, or a loss that is called as loss(scores, labels); got "
            f"{loss!r}. If this is a class, pass an instance of it."
        )
    check_keys("objective_params", given, (), "a loss object")
    return Objective(getattr(loss, "__name__", type(loss).__name__), {}, copy.deepcopy(loss))


def _check_common(params: Params) -> None:
    for name in ("cross_entropy", "logit_adjustment"):
        check_number(name, params.get(name, 0.0), at_least=0)
    if params.get("positive_share") is not None:
        check_number("positive_share", params["positive_share"], above=0, below=1)


def _base_loss(kind: str, given: object, counts: Floats) -> nn.Module:
    settings = check_dict("base_params", given)
    known = set(inspect.signature(losses.BinaryLoss).parameters) - _SUPPLIED
    check_keys("base_params", settings, known, "a base loss")
    return losses.BinaryLoss(check_choice("base", kind, _BASE_LOSSES), counts, **settings)


def _replay_buffer(params: Params) -> Replay | None:
    if check_flag("carry", params.get("carry", False)):
        return Replay(CarriedThresholdRow, positives=False, size=1)
    size = check_integer("buffer_size", params.get("buffer_size", 0), 0)
    policy = check_choice(
        "buffer_policy", params.get("buffer_policy", "max"), ("max", "fifo", "min")
    )
    if size == 0:
        return None
    return Replay(lambda rows: PositiveBuffer(len(rows), policy, rows=rows), True, size)
