"""The part of an ONNX file that does the encoder's work: from raw columns to a numeric batch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto, helper, numpy_helper

from sktop.data.categories import UNSEEN, Categories
from sktop.data.columns import Empty, TableEncoder
from sktop.data.dates import OFFSETS, Dates, clock_changes
from sktop.data.text import TOKEN_PATTERN, FreeText
from sktop.goals.rules import SegmentRule

PREFIX = "sktop/"  # of every inner name, so that none can be a column's
ROWS = "rows"
_YEAR_10000 = 253_402_300_800.0  # in seconds since 1970


@dataclass
class Graph:
    """Inputs and nodes that are written by hand, around what torch exports."""

    inputs: list[ValueInfoProto] = field(default_factory=list)
    nodes: list[NodeProto] = field(default_factory=list)
    opsets: list[OperatorSetIdProto] = field(
        default_factory=lambda: [helper.make_opsetid("ai.onnx.ml", 4)]
    )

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
    if encoder.names is None and not encoder.positions():
        return graph.input("X", TensorProto.DOUBLE, encoder.n_columns)
    names = [name or f"x{j}" for j, name in enumerate(encoder.names or [""] * encoder.n_columns)]
    for name, count in Counter(names).items():
        if count > 1 or name.startswith(PREFIX):
            raise ValueError(
                f"Each column becomes an ONNX input of its name, but the name {name!r} is taken. "
                "Rename that column, and fit again."
            )
    if encoder.words:  # standard ONNX cannot split text at punctuation
        graph.opsets.append(helper.make_opsetid("com.microsoft", 1))
    second_axis, columns, words = graph.constant([1]), [], []
    for j, name in enumerate(names):
        kind = encoder.kind(j)
        if isinstance(kind, Categories):
            numbers = graph.look_up(graph.input(name, TensorProto.STRING), kind.spellings(), UNSEEN)
        elif isinstance(kind, FreeText) or (isinstance(kind, Empty) and kind.is_text):
            numbers = graph.look_up(graph.input(name, TensorProto.STRING), {"": np.nan}, np.nan)
        elif isinstance(kind, Dates):
            numbers = _add_local_time(graph, graph.input(name, TensorProto.DOUBLE), kind.zone)
        else:  # a column that was empty in fit gets no feature, so its values can pass
            numbers = graph.input(name, TensorProto.DOUBLE)
        columns.append(graph.op("Unsqueeze", numbers, second_axis))
        if isinstance(kind, FreeText):  # its length is no feature, and stays NaN
            words.append(_add_tfidf(graph, name, kind))
    return graph.op("Concat", *columns, *words, axis=1)


def _add_tfidf(graph: Graph, text: str, kind: FreeText) -> str:
    """Add the work of `FreeText.tfidf`, as a dense matrix."""
    # Texts are split one at a time, since the Tokenizer would pad all of them to the longest.
    body, row, tokens, counts = Graph(), *(f"{PREFIX}{text}/{x}" for x in ("row", "tokens", "n"))
    options = {"tokenexp": TOKEN_PATTERN, "mark": 0, "mincharnum": 1, "pad_value": ""}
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
        pool_strings=list(kind.index),
        ngram_indexes=list(kind.index.values()),
    )
    count_row = helper.make_graph(
        body.nodes,
        "count_words",
        [helper.make_tensor_value_info(row, TensorProto.STRING, [1])],
        [helper.make_tensor_value_info(counts, TensorProto.FLOAT, [1, len(kind.words)])],
    )
    second_axis, one = graph.constant([1]), graph.constant(1.0)
    n = graph.op(
        "Scan", graph.op("Unsqueeze", text, second_axis), body=count_row, num_scan_inputs=1
    )
    n = graph.op("Cast", graph.op("Squeeze", n, second_axis), to=TensorProto.DOUBLE)
    # A count of 0 gives minus infinity here, and so a weight of 0.
    tf = graph.op("Max", graph.op("Add", graph.op("Log", n), one), graph.constant(0.0))
    weights = graph.op("Mul", tf, graph.constant(kind.idf))
    norms = graph.op("Sqrt", graph.op("ReduceSumSquare", weights, second_axis))
    return graph.op("Div", weights, graph.op("Max", norms, one))  # a norm is 0, or at least 1


def _add_local_time(graph: Graph, utc: str, zone: str | None) -> str:
    """Add a zone's offset to seconds since 1970 in UTC, by binary search among its changes."""
    if zone == OFFSETS:
        raise ValueError(
            f"Column {utc!r} had UTC offsets in fit but no named time zone, so an ONNX file could "
            "not find its local hours. Name the zone, and fit again: "
            "pd.to_datetime(column, utc=True).dt.tz_convert('Europe/Paris')."
        )
    starts, offsets = clock_changes(zone or "UTC")
    n_steps = len(starts).bit_length()  # at least one, or onnxruntime warns of an unused table
    table = graph.constant(np.pad(starts, (0, 2**n_steps - len(starts)), constant_values=np.inf))
    # ONNX has no assertion, but an index out of bounds stops the run, and the error names the node.
    is_beyond = graph.op("Greater", graph.op("Abs", utc), graph.constant(_YEAR_10000))
    index = graph.op("Cast", is_beyond, to=TensorProto.INT64)
    message = f"{utc!r} must be in seconds since 1970, but is beyond the year 9999"
    position = graph.op("Gather", graph.constant([0]), index, name=message)
    for step in reversed(range(n_steps)):
        further = graph.op("Add", position, graph.constant(2**step))
        has_begun = graph.op("LessOrEqual", graph.op("Gather", table, further), utc)
        position = graph.op("Where", has_begun, further, position)
    return graph.op("Add", utc, graph.op("Gather", graph.constant(offsets), position))


def add_thresholds(graph: Graph, rule: SegmentRule) -> str:
    """Return the name of each row's threshold, given the columns, of which the segment is text."""
    thresholds, codes = rule.by_code(), rule.column.categories.spellings()
    by_text = {text: thresholds[int(code) if code >= 0 else -1] for text, code in codes.items()}
    return graph.look_up(graph.inputs[rule.column.position].name, by_text, rule.threshold)
