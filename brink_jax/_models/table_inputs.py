"""What an ONNX graph shows of the table that it takes: names, texts, and what it imputes."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx

from .._formats.data.dataset import Schema, Texts
from .._formats.onnx.file import to_array
from .._formats.onnx.signature import Input
from .._formats.onnx.texts import Spelling, attributes_of

_READ_NAN = {"Imputer", "IsNaN", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
#: What exporters write for a missing text, in the order in which they are preferred.
_BLANKS = ("", "nan", "None")

Use = tuple[onnx.NodeProto, int]
"""A node that computes with an entry of the row, and that entry's place in its operand."""


def find_schema(graph: onnx.GraphProto, inputs: Sequence[Input]) -> Schema | None:
    """None unless each input is one or several columns."""
    if any(len(value.shape) != 2 and value.smallest != (1,) for value in inputs):
        return None
    types = [value.type_name for value in inputs for _ in range(value.smallest[-1])]
    takes_missing = "text" in types or any(node.op_type in _READ_NAN for node in graph.node)
    if len(inputs) == 1 and not takes_missing:
        return None
    uses = _uses(graph, inputs)
    keys = {i: _keys(uses[i]) for i, kind in enumerate(types) if kind == "text"}
    blanks = {i: next((text for text in _BLANKS if text in own), "") for i, own in keys.items()}
    is_named = len(inputs) == len(types) > 1
    return Schema(
        names=tuple(value.name for value in inputs) if is_named else None,
        texts={i: tuple(text for text in own if text != blanks[i]) for i, own in keys.items()},
        blanks=blanks,
        strict={i for i in keys if any(attributes_of(n).get("zeros") == 0 for n, _ in uses[i])},
        is_whole=np.isin(types, ("int32", "int64", "bool")),
        is_category=np.array([i in keys or _is_encoded(uses[i]) for i in range(len(types))]),
        stand_ins=np.array(
            [-1 if i in keys else _imputed(uses[i]) for i in range(len(types))], "f4"
        ),
        takes_missing=takes_missing,
    )


def spellings_of(
    inputs: Sequence[Input], schema: Schema | None, texts: Texts | None
) -> dict[str, Spelling]:
    """For each text input, with a table's `texts` or else the model's own."""
    spellings, start = {}, 0
    for value in inputs if schema else ():
        places = range(start, start := start + value.smallest[-1])
        if schema and value.type_name == "text":
            columns = [(schema.blanks[i], *(texts or schema.texts)[i]) for i in places]
            spellings[value.name] = Spelling.of(columns)
    return spellings


def _uses(graph: onnx.GraphProto, inputs: Sequence[Input]) -> dict[int, list[Use]]:
    """Follows each entry of the row through the nodes that only join and pick columns."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    places = iter(range(sum(value.smallest[-1] for value in inputs)))
    columns = {v.name: [next(places) for _ in range(v.smallest[-1])] for v in inputs}
    uses: dict[int, list[Use]] = defaultdict(list)
    for node in graph.node:
        # A subgraph may read any tensor.
        has_subgraph = any(each.HasField("g") for each in node.attribute)
        read = [
            columns[name] for name in (columns if has_subgraph else node.input) if name in columns
        ]
        if not read:
            continue
        kind, given = node.op_type, attributes_of(node)
        is_by_column = kind == "ArrayFeatureExtractor" or given.get("axis") in (1, -1)
        if kind == "Concat" and is_by_column and len(read) == len(node.input):
            columns[node.output[0]] = [place for each in read for place in each]
        elif kind == "Identity" or (kind == "Cast" and given.get("to") == onnx.TensorProto.FLOAT):
            columns[node.output[0]] = read[0]
        elif (
            kind in ("Gather", "ArrayFeatureExtractor")
            and is_by_column
            and node.input[1] in weights
        ):
            picked = np.take(read[0], to_array(weights[node.input[1]]), mode="wrap")
            columns[node.output[0]] = picked.ravel().tolist()
        else:
            for position, place in (pair for each in read for pair in enumerate(each)):
                uses[place].append((node, position))
            if kind in (
                "Where",
                "Reshape",
                "Cast",
            ):  # These stand between a category and its encoder.
                columns[node.output[0]] = read[-1]
    return uses


def _keys(uses: Sequence[Use]) -> list[str]:
    """The texts that a column's encoders tell apart."""
    given = [attributes_of(node) for node, _ in uses]
    keys = (key for each in given for key in each.get("cats_strings", each.get("keys_strings", ())))
    return [key.decode(errors="replace") for key in dict.fromkeys(keys)]


def _is_encoded(uses: Sequence[Use]) -> bool:
    return {node.op_type for node, _ in uses} - {"Cast", "Reshape"} == {"OneHotEncoder"}


def _imputed(uses: Sequence[Use]) -> float:
    """The value that only imputers see of a column, and put for NaN; or else NaN."""
    values = set()
    for node, position in uses:
        given = attributes_of(node) if node.op_type == "Imputer" else {}
        fillers = given.get("imputed_value_floats")
        if not fillers or not math.isnan(given.get("replaced_value_float", 0)):
            return math.nan
        values.add(fillers[position % len(fillers)])
    return values.pop() if len(values) == 1 else math.nan
