"""The part of an ONNX file that does the encoder's work: from raw columns to a numeric batch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from sktop.data import TableEncoder
from sktop.goals.rules import SegmentRule

PREFIX = "sktop/"  # of every inner name, so that none can be a column's
ROWS = "rows"


@dataclass
class Graph:
    """Inputs and nodes that are written by hand, around what torch exports."""

    inputs: list[ValueInfoProto] = field(default_factory=list)
    nodes: list[NodeProto] = field(default_factory=list)
    opsets: dict[str, int] = field(default_factory=lambda: {"ai.onnx.ml": 4})

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str:
        """Add an input with one entry for each row, and return its name."""
        self.inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), [ROWS, *shape]))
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

    def cast(self, values: str, dtype: DTypeLike) -> str:
        """Add a conversion to another type."""
        return self.op("Cast", values, to=_onnx_type(dtype))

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

    def count_tokens(self, text: str, pattern: str, positions: Mapping[str, int]) -> str:
        """Add a float64 matrix of how often each text holds the tokens of each position."""
        self.opsets["com.microsoft"] = 1  # standard ONNX cannot split text at punctuation
        # Texts are split one at a time, since the Tokenizer would pad all of them to the longest.
        body = Graph()
        row, tokens, counts = (f"{PREFIX}{text}/{x}" for x in ("row", "tokens", "counts"))
        options = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": ""}
        body.op("Tokenizer", row, output=tokens, domain="com.microsoft", **options)
        body.op(
            "TfIdfVectorizer",
            tokens,
            output=counts,
            mode="TF",
            min_gram_length=1,
            max_gram_length=1,
            max_skip_count=0,
            ngram_counts=[0],
            pool_strings=list(positions),
            ngram_indexes=list(positions.values()),
        )
        width = max(positions.values()) + 1
        count_row = helper.make_graph(
            body.nodes,
            "count_tokens",
            [helper.make_tensor_value_info(row, TensorProto.STRING, [1])],
            [helper.make_tensor_value_info(counts, TensorProto.FLOAT, [1, width])],
        )
        # Scan crashes on no rows, so it gets one more, whose counts are cut off again.
        texts = self.op("Concat", text, self.constant(np.array([""], dtype=object)), axis=0)
        zero, one = self.constant([0]), self.constant([1])
        found = self.op("Scan", self.op("Unsqueeze", texts, one), body=count_row, num_scan_inputs=1)
        found = self.op("Slice", self.op("Squeeze", found, one), zero, self.constant([-1]), zero)
        return self.cast(found, np.float64)


def _onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def input_names(encoder: TableEncoder) -> list[str]:
    """Return the name that each column has as an input."""
    return [name or f"x{j}" for j, name in enumerate(encoder.names or [""] * encoder.n_columns)]


def add_columns(graph: Graph, encoder: TableEncoder) -> str:
    """Add an input for each raw column, and return the name of ``encoder.transform``'s result."""
    if encoder.names is None and not encoder.positions():
        return graph.input("X", np.float64, encoder.n_columns)
    names = input_names(encoder)
    for name, count in Counter(names).items():
        if count > 1 or name.startswith(PREFIX):
            raise ValueError(
                f"Each column becomes an ONNX input of its name, but the name {name!r} is taken. "
                "Rename that column, and fit again."
            )
    numbers = [encoder.kind(j).to_onnx(graph, name) for j, name in enumerate(names)]
    if None in numbers:
        n_rows = graph.op("Shape", graph.inputs[0].name, end=1)
        gaps = graph.op("Expand", graph.constant([np.nan]), n_rows)
        numbers = [x or gaps for x in numbers]
    second_axis = graph.constant([1])
    columns = [graph.op("Unsqueeze", x, second_axis) for x in numbers if x]
    blocks = [encoder.kind(j).block_to_onnx(graph, names[j]) for j in encoder.blocks()]
    return graph.op("Concat", *columns, *blocks, axis=1)


def add_thresholds(graph: Graph, rule: SegmentRule, name: str) -> str:
    """Return the name of each row's threshold, given the name of the segment's input of strings."""
    if all(column.name != name for column in graph.inputs):  # the network has dropped it
        graph.input(name, object)
    thresholds, codes = rule.by_code(), rule.column.categories.spellings()
    by_text = {text: thresholds[int(code) if code >= 0 else -1] for text, code in codes.items()}
    return graph.look_up(name, by_text, rule.threshold)
