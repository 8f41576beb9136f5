"""The fitted built-in network, and its part of the saved format."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor

from sktop.data.rows import Rows
from sktop.learners.schema import Schema
from sktop.learners.table.explain import Explainer, Summary
from sktop.learners.table.features import FeatureLayer
from sktop.learners.table.network import MeanScore, TableNetwork
from sktop.learners.torch_model import SAVED_FIELDS, TorchModel
from sktop.training.devices import one_thread
from sktop.typing import Indices, State

_ROWS_AT_ONCE = 1024
_BATCHES_A_JOB = 4
# For so many rows, `predict` first scores in float32. Rows within the margin of a threshold, which
# is over a hundred times float32's error, are then scored again in float64.
_MANY_ROWS = 1000
_MARGIN = 5e-3


@dataclass(frozen=True, eq=False)
class TableModel(TorchModel):
    """Scores on the CPU, in float64."""

    module: MeanScore
    summary: Summary | None = None
    n_jobs: int | None = None
    thresholds: tuple[float, ...] = ()

    @property
    def n_members(self) -> int:
        return self.module.networks[0].n_members

    def explainer(self, flagged: int | None) -> Explainer:
        assert self.schema.encoder is not None
        return Explainer(self.module, self.schema.encoder, flagged)

    def exact_near(self, thresholds: list[float]) -> Self:
        return replace(self, thresholds=tuple(thresholds))

    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        module, encode, rounded = self.module, self.module.encoding.encode, None
        if (
            self.thresholds
            and self.n_outputs == 1
            and len(indices) >= _MANY_ROWS
            and not module.encoding.n_sparse
        ):
            rounded = MeanScore(module.encoding, [], module.shares, module.asinh_scale)
            rounded.networks = copy.deepcopy(module.networks).float()

        def score(start: int) -> Tensor:
            chosen = indices[start : start + _ROWS_AT_ONCE]
            batch = rows.take(chosen)
            if rounded is None:
                return module.score(encode(batch, rows.take_sparse(chosen)))
            scores = rounded.score(encode(batch, dtype=torch.float32)).double()
            is_clear = ((scores - scores.new_tensor(self.thresholds)).abs() > _MARGIN).all(dim=1)
            if not is_clear.all():
                scores[~is_clear] = module.score(encode(batch[~is_clear.numpy()]))
            return scores

        def score_job(first: int) -> Tensor:
            with one_thread(), torch.no_grad():
                return torch.cat([score(start) for start in starts[first : first + _BATCHES_A_JOB]])

        starts = range(0, len(indices), _ROWS_AT_ONCE)
        jobs = range(0, len(starts), _BATCHES_A_JOB)
        n_jobs = (self.n_jobs or 1) if len(jobs) > 1 else 1
        pool = Parallel(n_jobs, backend="threading", return_as="generator")
        yield from pool(delayed(score_job)(first) for first in jobs)

    def with_attributes(self, attributes: Mapping[str, Any]) -> Self:
        return replace(super().with_attributes(attributes), n_jobs=attributes["n_jobs"])

    def state(self) -> State:
        summary = self.summary and self.summary._asdict()
        return {**super().state(), "network": _dump_network(self.module), "summary": summary}

    @classmethod
    def from_state(cls, owner: str, state: State) -> Self:
        schema, module = Schema.from_state(state), _load_network(state["network"])
        summary = Summary(**state["summary"]) if state["summary"] else None
        return cls(owner, schema, module, summary=summary, **{x: state[x] for x in SAVED_FIELDS})


def _dump_network(model: MeanScore) -> State:
    def array(tensor: torch.Tensor) -> np.ndarray:
        return tensor.float().numpy(force=True)  # exact: they were trained in float32

    kinds = [
        {
            "kind": network.kind,
            "share": share,
            "start": network.start,
            "activation": network.activation,
            "cosine": network.cosine,
            "weights": [array(weight) for weight in network.weights],
            "biases": [array(bias) for bias in network.biases],
            "sparse_weight": array(network.sparse_weight),
        }
        for network, share in zip(model.networks, model.shares, strict=True)
    ]
    return {"encoding": model.encoding.state(), "kinds": kinds, "asinh_scale": model.asinh_scale}


def _load_network(state: State) -> MeanScore:
    kinds = state["kinds"]
    networks = [_load_kind(kind) for kind in kinds]
    shares, asinh_scale = [kind["share"] for kind in kinds], state["asinh_scale"]
    return MeanScore(FeatureLayer.from_state(state["encoding"]), networks, shares, asinh_scale)


def _load_kind(state: State) -> TableNetwork:
    *hidden_sizes, n_outputs = (weight.shape[2] for weight in state["weights"])
    n_members, n_sparse, _ = state["sparse_weight"].shape
    shape = state["weights"][0].shape[1], n_sparse, hidden_sizes, n_outputs, n_members
    network = TableNetwork(
        *shape, state["activation"], state["cosine"], state["kind"], state["start"]
    )
    tensors = [*network.weights, *network.biases, network.sparse_weight]
    arrays = [*state["weights"], *state["biases"], state["sparse_weight"]]
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.detach().copy_(torch.tensor(np.asarray(array)))
    return network
