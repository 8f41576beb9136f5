"""Building a fit's module and its net."""

import copy
from fnmatch import fnmatch
from typing import Any

import numpy as np
import torch
from torch import nn

from sktop.modules.encoding import Encoding
from sktop.modules.ensemble import Ensemble, joined, members_of
from sktop.modules.learn_encoding import learn_encoding
from sktop.modules.table import TableModel, TableNetwork, TrainableTableNetwork, initialize
from sktop.training.callbacks import copy_callbacks, own_name
from sktop.training.criterion import Criterion
from sktop.training.net import Net
from sktop.training.objectives import Objective
from sktop.training.problem import Problem
from sktop.training.randomness import Use, derive, seeded, stream
from sktop.training.recipe import Recipe
from sktop.training.settings import Settings, check_arguments


def build_table_network(
    problem: Problem, recipe: Recipe, seed: int, *, cosine: bool, earlier: nn.Module | None
) -> tuple[Encoding, TrainableTableNetwork]:
    """Return the built-in network and its encoding, which go on from an earlier model if given."""
    options = recipe.network
    if cosine and not options["hidden_sizes"]:
        raise ValueError("An objective on cosines needs a hidden layer. Add one to hidden_sizes.")
    if isinstance(earlier, TableModel):
        encoding, plain = earlier.encoding, earlier.network
        if plain.cosine != cosine:
            raise cannot_continue("whether the objective works on cosines")
    else:
        encoding = learn_encoding(
            problem.data.rows,
            problem.usable,
            problem.data.codes,
            problem.categories,
            stream(seed, Use.ENCODING),
            n_bins=options["n_bins"],
            supervised_bins=options["supervised_bins"],
        )
        plain = TableNetwork(
            encoding.n_dense,
            encoding.n_wide,
            options["hidden_sizes"],
            problem.n_outputs,
            recipe.n_members,
            options["activation"],
            cosine,
        )
        initialize(plain, [stream(seed, Use.WEIGHTS, m) for m in range(recipe.n_members)])
    regularisers = {key: options[key] for key in ("dropout", "column_dropout", "gates", "l1")}
    return encoding, TrainableTableNetwork(plain, encoding.group_sizes(), **regularisers)


def build_own_module(settings: Settings, problem: Problem, n_members: int, seed: int) -> nn.Module:
    """Return the user's module, or an ensemble of it, without touching the user's object."""
    if isinstance(settings.module, nn.Module):
        return joined([copy.deepcopy(settings.module) for _ in range(n_members)])
    named = check_arguments("module_params", settings.module_params, settings.module)
    sizes = {"n_outputs": problem.n_outputs}
    if len(problem.data.rows.shape) > 1:
        sizes["n_features"] = problem.data.rows.shape[1]
    members = []
    for member in range(n_members):
        arguments = {key: size for key, size in sizes.items() if key in named}
        with seeded(derive(seed, Use.WEIGHTS, member)):
            built = settings.module(**arguments | copy.deepcopy(settings.module_params))
        if not isinstance(built, nn.Module):
            raise TypeError(
                f"module must give a torch.nn.Module when called, but gave {type(built).__name__}."
            )
        # A factory may hand out parts that it shares, such as one pretrained backbone.
        members.append(copy.deepcopy(built))
    return joined(members)


def count_members(module: nn.Module) -> int:
    """Return the number of members in a fitted module."""
    return module.network.n_members if isinstance(module, TableModel) else len(members_of(module))


def cannot_continue(what: str) -> ValueError:
    """Return the error for a warm start from a model that no longer fits."""
    return ValueError(
        f"warm_start cannot continue the earlier model, because {what} changed. Undo the change, "
        "or set warm_start=False to start afresh."
    )


def build_net(
    module: nn.Module,
    stages: list[Objective],
    settings: Settings,
    problem: Problem,
    recipe: Recipe,
    *,
    max_epochs: int,
    verbose: bool,
) -> Net:
    """Return the initialized skorch net."""
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError(
            "The module has no parameters to train. Give it a layer that is not frozen."
        )
    optimizer = settings.optimizer or torch.optim.AdamW
    options = copy.deepcopy(recipe.optimizer)
    check_arguments("optimizer_params", set(options) - {"param_groups"}, optimizer)
    _check_groups(options.get("param_groups", []), module)
    net = Net(
        module,
        nn.ModuleList(Criterion(stage, problem, recipe.n_members) for stage in stages),
        optimizer=optimizer,
        lr=options.pop("lr"),
        max_epochs=max_epochs,
        batch_size=recipe.batch_size,
        train_split=None,
        callbacks=copy_callbacks(settings.callbacks, is_ensemble=isinstance(module, Ensemble)),
        verbose=verbose,
        device=settings.device,
        use_caching=True,
        **{f"optimizer__{key}": value for key, value in options.items()},
    )
    net.classes_ = np.arange(problem.n_classes)
    return net.initialize()


def _check_groups(groups: Any, module: nn.Module) -> None:
    names = list(dict.fromkeys(own_name(name) for name, _ in module.named_parameters()))
    for group in groups:
        if not (isinstance(group, tuple | list) and len(group) == 2 and isinstance(group[0], str)):
            raise TypeError(
                'param_groups must be a list of (pattern, settings) pairs, such as [("backbone.*", '
                f'{{"lr": 1e-5}})]; got {group!r}.'
            )
        if not any(fnmatch(name, group[0]) for name in names):
            raise ValueError(
                f"The pattern {group[0]!r} of param_groups matches no parameter. Their names "
                f"include {', '.join(names[:3] + names[3:][-2:])}."
            )
