"""What ``objective="auto"`` trains with."""

from typing import Any

from sktop.training.objectives import Objective, named_objective, own_objective
from sktop.training.problem import Problem, TopK
from sktop.training.recipe import BUILT_IN_OBJECTIVES
from sktop.training.settings import Settings

_POSITIVE_SHARE = 0.25


def choose_stages(family: str, settings: Settings, problem: Problem) -> list[Objective]:
    """Return the objectives of a fit, in the order in which they train.

    "auto" gives two: cross-entropy, and then the family's objective, which starts from the best
    weights of the first and replaces them only if validation prefers its own.
    """
    given = settings.objective_params
    if not isinstance(settings.objective, str):
        return [own_objective(settings.objective, given)]
    if settings.objective != "auto":
        return [named_objective(family, settings.objective, given, problem)]
    name, params = _family_objective(family, problem)
    if settings.module is None:
        params = {**params, **BUILT_IN_OBJECTIVES.get(name, {})}
    main = named_objective(family, name, {**params, **given}, problem)
    shared = {k: v for k, v in main.params.items() if k in ("positive_share", "logit_adjustment")}
    return [named_objective(family, "cross_entropy", shared, problem), main]


def _family_objective(family: str, problem: Problem) -> tuple[str, dict[str, Any]]:
    goal = problem.goal
    if isinstance(goal, TopK):
        return "smooth", {"tau": 0.2, "cross_entropy": 0.5, "logit_adjustment": float(goal.macro)}
    share = {"positive_share": _POSITIVE_SHARE}
    if family != "accuracy_at_top":
        return "rank_reg", {**share, "buffer_size": 0}
    at_top = {**share, "surrogate": "logistic", "cross_entropy": 1.0}
    if goal.kind != "fpr":
        return ("prec_at_rec" if goal.kind == "tpr" else "rec_at_k"), at_top
    if goal.rate == 0:
        return "deep_top_push", at_top
    return "pat_mat_np", {**at_top, "quantile": "surrogate", "theta": 1.0}
