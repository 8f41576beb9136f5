"""Writing a fitted model and its decision rule as an ONNX file that needs only onnxruntime.

torch exports the numeric part. The nodes that torch cannot express, because they handle strings,
are added around it: the encoding of the raw columns before it, and the lookup of labels after it.
"""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor, nn
from torch.onnx import ONNXProgram

from sktop import __version__
from sktop.data import TableEncoder
from sktop.goals.base import Rule
from sktop.goals.rules import (
    ClasswiseRule,
    PredictionSetRule,
    SegmentRule,
    SelectiveRule,
    ThresholdRule,
    TopKRule,
)
from sktop.modules.decision import DecisionModule, decide
from sktop.modules.user_module import Inputs
from sktop.saving.onnx_columns import PREFIX, ROWS, Graph, add_columns, add_thresholds, input_names
from sktop.training.files import replacing
from sktop.typing import Array


def write_onnx(
    path: str | PathLike[str],
    module: DecisionModule,
    rule: Rule,
    encoder: TableEncoder | None,
    tensors: Inputs | None,
    *,
    text_segments: SegmentRule | None,
) -> None:
    """Write the file. Its inputs are like the example `tensors`, or without them the raw columns.

    With `text_segments`, each row's threshold is looked up by the text of its segment.
    """
    outputs, graph = _Outputs(module, rule).eval(), Graph()
    # An example of each argument of `outputs`, and the names of the values that are passed to it.
    example: dict[str, Inputs] = {}
    arguments, dates, texts = [], [], []
    if tensors is None:
        assert encoder is not None
        example["x"] = torch.zeros(2, encoder.n_features_out, dtype=torch.float64)
        arguments.append(add_columns(graph, encoder))
        names = input_names(encoder)
        dates, texts = [names[j] for j in encoder.dates], [names[j] for j in encoder.words]
        if text_segments is not None:
            example["threshold"] = torch.zeros(2, dtype=torch.float64)
            segment = names[text_segments.column.position]
            arguments.append(add_thresholds(graph, text_segments, segment))
    else:
        example["x"] = tensors

    program = _export(outputs, example, any_shape=tensors is not None)
    with _edited_as_proto(program) as model:
        if tensors is not None:
            names = ["X"] if isinstance(tensors, Tensor) else list(tensors)
            arguments = [
                graph.input_like(*pair) for pair in zip(names, model.graph.input, strict=True)
            ]
        _insert_model(graph, model, arguments, list(outputs(**example)), rule.goal.classes)
        model.producer_name, model.producer_version = "sktop", __version__
        onnx.helper.set_model_props(model, _metadata(rule, dates, texts))
    with replacing(path) as partial:
        program.save(partial)


class _Outputs(nn.Module):
    """Computes the file's outputs by name, with each label as its position among the classes."""

    def __init__(self, module: DecisionModule, rule: Rule) -> None:
        super().__init__()
        self.module, self.rule = module, rule

    def forward(self, x: Inputs, threshold: Tensor | None = None) -> dict[str, Tensor]:
        scores = self.module.scores(x)
        threshold = self.module.threshold_of(x) if threshold is None else threshold
        decision = decide(scores, threshold, self.module.positive)
        label = (decision > 0).long() if decision.ndim == 1 else decision.argmax(dim=1)
        further = _FURTHER_OUTPUTS[self.rule.tag](self.rule, scores)
        return {"label": label, "decision": decision, **further}


def _threshold_outputs(rule: ThresholdRule, scores: Tensor) -> dict[str, Tensor]:
    if rule.probabilities is None:
        return {}
    scale, biases = map(scores.new_tensor, rule.probabilities)
    if scores.shape[1] == 1:  # the one score is the positive class's, and the other class has 0
        scores = scores * scores.new_tensor([1 - rule.goal.positive, rule.goal.positive])
    return {"probabilities": (scale * scores + biases).softmax(dim=1)}


def _top_k_outputs(rule: TopKRule, scores: Tensor) -> dict[str, Tensor]:
    return {"probabilities": (scores / scores.new_tensor(rule.temperature)).softmax(dim=1)}


def _prediction_set_outputs(rule: PredictionSetRule, scores: Tensor) -> dict[str, Tensor]:
    outputs = _top_k_outputs(rule, scores)
    is_best = torch.arange(scores.shape[1]) == scores.argmax(dim=1, keepdim=True)
    is_likely = outputs["probabilities"] > scores.new_tensor(rule.by_class().tolist())
    return {**outputs, "set": is_best | is_likely}


def _selective_outputs(rule: SelectiveRule, scores: Tensor) -> dict[str, Tensor]:
    outputs = _top_k_outputs(rule, scores)
    best = scores.topk(rule.goal.k, dim=1).indices
    is_guess = (best[..., None] == torch.arange(scores.shape[1])).any(dim=1)
    probability = outputs["probabilities"].gather(1, best).sum(dim=1, keepdim=True).clamp(max=1)
    return {**outputs, "set": is_guess & (probability > scores.new_tensor(rule.threshold))}


# For each kind of rule, its outputs besides the label and the decision value.
_FURTHER_OUTPUTS: dict[str, Callable[[Any, Tensor], dict[str, Tensor]]] = {
    ThresholdRule.tag: _threshold_outputs,
    SegmentRule.tag: _threshold_outputs,
    TopKRule.tag: _top_k_outputs,
    PredictionSetRule.tag: _prediction_set_outputs,
    ClasswiseRule.tag: _prediction_set_outputs,
    SelectiveRule.tag: _selective_outputs,
}


def _metadata(rule: Rule, dates: list[str], texts: list[str]) -> dict[str, str]:
    """Return what a server needs to know of the model, with each value as JSON."""
    target, attributes = rule.goal.target, rule.attributes()
    values = {
        "classes": rule.goal.classes.tolist(),
        "pos_label": attributes.get("pos_label_"),
        "target": target and asdict(target),
        "threshold": attributes.get("threshold_"),
        "thresholds": list(attributes.get("thresholds_", {}).items()),
        "dates": dates,
        "texts": texts,
        "sktop_version": __version__,
    }
    return {key: json.dumps(value, default=_plain) for key, value in values.items()}


def _plain(value: bytes | np.generic) -> Any:
    return value.decode() if isinstance(value, bytes) else value.item()


def _export(module: nn.Module, example: dict[str, Inputs], *, any_shape: bool) -> ONNXProgram:
    """Export for any number of rows. With `any_shape`, other sizes are free where they can be."""

    def free_dimensions(inputs: Mapping[str, Inputs] | Tensor) -> dict[Any, Any]:
        if not isinstance(inputs, Tensor):
            return {name: free_dimensions(part) for name, part in inputs.items()}
        others = range(1, inputs.ndim) if any_shape else ()
        return {0: torch.export.Dim.DYNAMIC, **dict.fromkeys(others, torch.export.Dim.AUTO)}

    with _quiet():
        program = torch.onnx.export(
            module,
            kwargs=example,
            dynamic_shapes=free_dimensions(example),
            dynamo=True,
            opset_version=18,
            custom_translation_table=_IN_FLOAT64,
            verbose=False,
        )
    assert program is not None
    return program


def _one_plus(x: Any) -> Any:
    one: Any = op.Constant(value_float=1.0)
    return op.Add(x, op.CastLike(one, x))


def _asinh(self: Any) -> Any:
    root = op.Sqrt(_one_plus(op.Mul(self, self)))
    return op.Mul(op.Sign(self), op.Log(op.Add(op.Abs(self), root)))


def _silu(self: Any) -> Any:
    return op.Div(self, _one_plus(op.Exp(op.Neg(self))))


# onnxruntime has these two, or what it would fuse them into, in float32 only. torch 2.9 ignores
# a translation unless its parameter is named as in the operator's schema.
_IN_FLOAT64: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.asinh.default: _asinh,
    torch.ops.aten.silu.default: _silu,
}


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's notes that do not concern the user, as that torchvision is absent."""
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


@contextmanager
def _edited_as_proto(program: ONNXProgram) -> Iterator[onnx.ModelProto]:
    """Yield a program's model as a protobuf, with its names prefixed, and then take it back.

    A protobuf holds at most 2 GB, so empty arrays stand in for the weights meanwhile.
    """
    weights: dict[str, Any] = {}
    for name, value in program.model.graph.initializers.items():
        weights[PREFIX + name], value.const_value = value.const_value, ir.tensor(np.empty(0))
    model = onnx.compose.add_prefix(program.model_proto, PREFIX)
    yield model
    program.model = ir.from_proto(model)
    for name, value in program.model.graph.initializers.items():
        value.const_value = weights[name]
        value.dtype, value.shape = weights[name].dtype, weights[name].shape


def _insert_model(
    graph: Graph,
    model: onnx.ModelProto,
    arguments: list[str],
    output_names: list[str],
    classes: Array,
) -> None:
    """Append the exported nodes to the graph, fed by `arguments`, and make that the model's."""
    for name, exported_input in zip(arguments, model.graph.input, strict=True):
        graph.op("Identity", name, output=exported_input.name)
    for node in model.graph.node:
        del node.metadata_props[:]  # they hold tracebacks, with the paths of the user's machine
    graph.nodes += model.graph.node
    for name, exported_output in zip(output_names, model.graph.output, strict=True):
        _add_output(graph, name, exported_output, classes)
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            graph.nodes, "sktop", graph.inputs, model.graph.output, model.graph.initializer
        )
    )
    model.opset_import.extend(onnx.helper.make_opsetid(*x) for x in graph.opsets.items())


def _add_output(graph: Graph, name: str, value: onnx.ValueInfoProto, classes: Array) -> None:
    """Give an exported output its public name, and turn the positions of labels into labels."""
    exported_name, tensor = value.name, value.type.tensor_type
    value.name = name
    while any(column.name == value.name for column in graph.inputs):
        value.name += "_"
    tensor.shape.dim[0].dim_param = ROWS
    if name == "label":
        labels = classes.astype(object) if classes.dtype.kind in "US" else classes
        tensor.elem_type = onnx.helper.np_dtype_to_tensor_dtype(labels.dtype)
        graph.op("Gather", graph.constant(labels), exported_name, output=value.name)
    else:
        graph.op("Identity", exported_name, output=value.name)
