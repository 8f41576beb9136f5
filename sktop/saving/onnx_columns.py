"""The part of an ONNX file that does the encoder's work: from raw columns to a numeric batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from sktop.data.categories import UNSEEN
from sktop.data.columns import TableEncoder
from sktop.goals.threshold_rule import SegmentRule

PREFIX = "sktop/"  # of every inner name, so that none can be a column's
ROWS = "rows"


@dataclass
class Graph:
    """Inputs and nodes that are written by hand, around what torch exports."""

    inputs: list[ValueInfoProto] = field(default_factory=list)
    nodes: list[NodeProto] = field(default_factory=list)

    def input(self, name: str, dtype: int, *shape: int) -> str:
        """Add an input with one entry for each row, and return its name."""
        self.inputs.append(helper.make_tensor_value_info(name, dtype, [ROWS, *shape]))
        return name

    def input_like(self, name: str, other: ValueInfoProto) -> str:
        """Add an input of another's type and shape, and return its name."""
        self.inputs.append(helper.make_value_info(name, other.type))
        self.inputs[-1].type.tensor_type.shape.dim[0].dim_param = ROWS
        return name

    def op(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        output = output or f"{PREFIX}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, values: ArrayLike) -> str:
        """Add an array, and return its name."""
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def look_up(self, text: str, numbers: Mapping[str, float], default: float) -> str:
        """Add the map from strings to float64."""
        return self.op(
            "LabelEncoder",
            text,
            domain="ai.onnx.ml",
            keys_strings=list(numbers),
            values_tensor=numpy_helper.from_array(np.array(list(numbers.values()), np.float64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.float64)),
        )


def add_columns(graph: Graph, encoder: TableEncoder) -> str:
    """Add an input for each raw column, and return the name of ``encoder.transform``'s result."""
    if encoder.names is None and not encoder._kinds:
        return graph.input("X", TensorProto.DOUBLE, encoder.n_columns)
    second_axis, columns = graph.constant([1]), []
    for j in range(encoder.n_columns):
        name = (encoder.names[j] if encoder.names else "") or f"x{j}"
        if encoder.categories[j] is not None:
            text = graph.input(name, TensorProto.STRING)
            numbers = graph.look_up(text, encoder._kinds[j].spellings(), UNSEEN)
        else:  # a column that was empty in fit gets no feature, so its values can pass
            numbers = graph.input(name, TensorProto.DOUBLE)
        columns.append(graph.op("Unsqueeze", numbers, second_axis))
    return graph.op("Concat", *columns, axis=1)


def add_thresholds(graph: Graph, rule: SegmentRule) -> str:
    """Return the name of each row's threshold, given the columns, of which the segment is text."""
    cuts, codes = rule.by_code(), rule.column.categories.spellings()
    own = {text: cuts[int(code) if code >= 0 else -1] for text, code in codes.items()}
    return graph.look_up(graph.inputs[rule.column.position].name, own, rule.threshold)
