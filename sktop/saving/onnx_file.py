"""Writing a fitted model, with its rule, as one ONNX file that needs only onnxruntime."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxscript import opset18 as op
from torch import Tensor, nn

from sktop import __version__
from sktop.data.columns import TableEncoder
from sktop.goals.base import Rule
from sktop.goals.prediction_sets import PredictionSetRule
from sktop.goals.threshold_rule import SegmentRule, ThresholdRule
from sktop.goals.top_k import TopKRule
from sktop.modules.decision import DecisionModule, decide
from sktop.modules.ensemble import Inputs
from sktop.saving.onnx_columns import PREFIX, ROWS, Graph, add_columns, add_thresholds
from sktop.saving.segments import add_segments


def _one_plus(x: Any) -> Any:
    one: Any = op.Constant(value_float=1.0)
    return op.Add(x, op.CastLike(one, x))


def _asinh(x: Any) -> Any:
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), op.Sqrt(_one_plus(op.Mul(x, x))))))


def _silu(x: Any) -> Any:
    return op.Div(x, _one_plus(op.Exp(op.Neg(x))))


# onnxruntime has these two, or what it would fuse them into, in float32 only.
_IN_FLOAT64: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.silu.default: _silu,
}


class _Answers(nn.Module):
    """Gives the file's outputs by name, with each label as its position among the classes."""

    def __init__(self, decider: DecisionModule, rule: Rule) -> None:
        super().__init__()
        self.decider, self.rule = decider, rule

    def forward(self, x: Inputs, threshold: Tensor | None = None) -> dict[str, Tensor]:
        decider, rule = self.decider, self.rule
        scores = decider.scores(x)
        threshold = decider.threshold_of(x) if threshold is None else threshold
        decision = decide(scores, threshold, decider.positive)
        label = (decision > 0).long() if decision.ndim == 1 else decision.argmax(dim=1)
        answers = {"label": label, "decision": decision}
        if isinstance(rule, ThresholdRule) and rule.probabilities is not None:
            scale, biases = map(scores.new_tensor, rule.probabilities)
            if scores.shape[1] == 1:
                scores = scores * scores.new_tensor([1 - decider.positive, decider.positive])
            answers["probabilities"] = (scale * scores + biases).softmax(dim=1)
        if isinstance(rule, TopKRule):
            answers["probabilities"] = (scores / scores.new_tensor(rule.temperature)).softmax(dim=1)
        if isinstance(rule, PredictionSetRule):
            is_best = torch.arange(scores.shape[1]) == label[:, None]
            answers["set"] = is_best | (
                answers["probabilities"] > scores.new_tensor(rule.threshold)
            )
        return answers


def write_onnx(
    path: str | PathLike[str],
    decider: DecisionModule,
    rule: Rule,
    encoder: TableEncoder | None,
    tensors: Inputs | None,
) -> None:
    """Write the file. Its inputs are tensors like those given, or else the raw columns."""
    answers, graph, fed = _Answers(decider, rule).eval(), Graph(), []
    example: dict[str, Inputs] = {}
    if tensors is None:
        assert encoder is not None
        example["x"] = torch.zeros(2, encoder.n_columns, dtype=torch.float64)
        fed.append(add_columns(graph, encoder))
    else:
        example["x"] = tensors
    if isinstance(rule, SegmentRule):
        if encoder is not None and encoder.categories[rule.column.position] is not None:
            # The text itself tells apart segments that the network never saw.
            example["threshold"] = torch.zeros(2, dtype=torch.float64)
            fed.append(add_thresholds(graph, rule))
        else:
            add_segments(decider, rule, encoder)

    model = _export(answers, example, any_shape=tensors is not None)
    if tensors is not None:
        names = ["X"] if isinstance(tensors, Tensor) else list(tensors)
        fed = [graph.input_like(*pair) for pair in zip(names, model.graph.input, strict=True)]
    for name, inner in zip(fed, model.graph.input, strict=True):
        graph.op("Identity", name, output=inner.name)
    graph.nodes += model.graph.node
    for name, inner in zip(answers(**example), model.graph.output, strict=True):
        _add_output(graph, name, inner, rule.goal.classes)

    model.graph.CopyFrom(
        onnx.helper.make_graph(
            graph.nodes, "sktop", graph.inputs, model.graph.output, model.graph.initializer
        )
    )
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 4))
    model.producer_name, model.producer_version = "sktop", __version__
    classes = json.dumps(rule.goal.classes.tolist(), default=bytes.decode)
    onnx.helper.set_model_props(model, {"classes": classes})
    Path(path).expanduser().write_bytes(model.SerializeToString())


def _export(answers: _Answers, example: dict[str, Inputs], *, any_shape: bool) -> onnx.ModelProto:
    """Export for any number of rows; with `any_shape`, for whatever else the module allows too."""

    def free(inputs: Mapping[str, Inputs] | Tensor) -> dict[Any, Any]:
        if not isinstance(inputs, Tensor):
            return {name: free(part) for name, part in inputs.items()}
        others = range(1, inputs.ndim) if any_shape else ()
        return {0: torch.export.Dim.DYNAMIC, **dict.fromkeys(others, torch.export.Dim.AUTO)}

    with _quiet():
        program = torch.onnx.export(
            answers,
            kwargs=example,
            dynamic_shapes=free(example),
            dynamo=True,
            opset_version=18,
            custom_translation_table=_IN_FLOAT64,
            verbose=False,
        )
    assert program is not None
    model = onnx.compose.add_prefix(program.model_proto, PREFIX)
    for node in model.graph.node:
        del node.metadata_props[:]  # they hold tracebacks, with the paths of the user's machine
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back what the exporter says of its own affairs, such as that torchvision is absent."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=FutureWarning),
            np.errstate(over="ignore"),
        ):
            yield
    finally:
        logger.setLevel(level)


def _add_output(graph: Graph, name: str, value: onnx.ValueInfoProto, classes: NDArray[Any]) -> None:
    """Give an output its public name, which no column may have too, and look up the labels."""
    inner, tensor = value.name, value.type.tensor_type
    value.name = f"{name}_" if any(column.name == name for column in graph.inputs) else name
    tensor.shape.dim[0].dim_param = ROWS
    if name == "label":
        labels = classes.astype(object) if classes.dtype.kind in "US" else classes
        tensor.elem_type = onnx.helper.np_dtype_to_tensor_dtype(labels.dtype)
        graph.op("Gather", graph.constant(labels), inner, output=value.name)
    else:
        graph.op("Identity", inner, output=value.name)
