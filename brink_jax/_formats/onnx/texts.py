"""A graph of text categories as one of whole numbers, which can be imported.

Encoders only ever ask whether two texts are equal, so a number for each text serves as well.
"""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._base.errors import Unsupported
from .file import to_array
from .nodes import ancestors
from .signature import find_inputs

_MOVES = {"Concat", "Gather", "ArrayFeatureExtractor", "Where", "Identity", "Reshape", "Flatten"}
_MOVES |= {"Slice", "Split", "Squeeze", "Unsqueeze"}
_READERS = {"Tokenizer", "StringSplit", "RegexFullMatch"}


def reads_prose(graph: onnx.GraphProto) -> bool:
    """Whether its one input is a text that it looks into, and so no category."""
    first, *others = find_inputs(graph)
    is_text = first.type_name == "text" and set(first.smallest) <= {1} and not others
    return is_text and any(node.op_type in _READERS for node in graph.node)


class Spelling(NamedTuple):
    """What an input's codes stand for: entry i's code c is `texts[starts[i] + c]`.

    The code -1 stands for a missing text.
    """

    texts: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[Sequence[str]]) -> "Spelling":
        """From each entry's texts, after the one that the model has for a missing one."""
        starts = np.cumsum([1, *map(len, columns[:-1])])
        return cls(np.array([*itertools.chain(*columns)], object), starts)

    def spell(self, codes: np.ndarray) -> np.ndarray:
        places = codes.reshape(-1, len(self.starts)) + self.starts
        return self.texts.take(places, mode="clip").reshape(codes.shape)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def with_codes(
    model: onnx.ModelProto, spellings: Mapping[str, Spelling], output: str
) -> onnx.ModelProto:
    """A model whose text inputs take codes, and which computes the same `output`."""
    if not spellings:
        return model
    coded = copy.deepcopy(model)
    graph, rewriter = coded.graph, _Rewriter(coded.graph)
    for value in graph.input:
        if value.name in spellings:
            rewriter.add_input(value, spellings[value.name])
    for node in ancestors(graph, [output]):
        rewriter.add(node)
    nodes = rewriter.finished()
    del graph.node[:]
    graph.node.extend(nodes)
    return coded


class _Rewriter:
    """Each tensor of texts keeps its name, and holds their numbers."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._weights = graph, {tensor.name: tensor for tensor in graph.initializer}
        self._numbers: dict[bytes, int] = {}
        self._nodes: list[onnx.NodeProto] = []
        #: For each LabelEncoder: its table's name, its entries, and its default.
        self._tables: list[tuple[str, dict[int, Any], Any]] = []
        self._texts = {n for n, t in self._weights.items() if t.data_type == t.STRING}
        for name in self._texts:
            tensor = self._weights[name]
            numbers = np.reshape(self._numbered(tensor.string_data), tuple(tensor.dims))
            tensor.CopyFrom(numpy_helper.from_array(numbers.astype(np.int64), name))

    def add_input(self, value: onnx.ValueInfoProto, spelling: Spelling) -> None:
        name, numbers = value.name, self._numbered([text.encode() for text in spelling.texts])
        value.name, value.type.tensor_type.elem_type = f"{name} (code)", onnx.TensorProto.INT64
        shape = [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
        starts = self._constant(f"{name} (starts)", spelling.starts.reshape(shape))
        self._nodes += [
            helper.make_node("Add", [value.name, starts], [place := f"{name} (place)"]),
            helper.make_node("Gather", [self._constant(f"{name} (texts)", numbers), place], [name]),
        ]
        self._texts.add(name)

    def add(self, node: onnx.NodeProto) -> None:
        node, kind, given = copy.deepcopy(node), node.op_type, attributes_of(node)
        reads_text = not self._texts.isdisjoint(node.input)
        if kind == "LabelEncoder":
            self._add_label_encoder(node, given)
            return
        if reads_text and kind == "OneHotEncoder":
            numbers = self._numbered(given["cats_strings"])
            node = helper.make_node(
                kind, node.input, node.output, domain=node.domain, cats_int64s=numbers
            )
        elif reads_text and kind in _MOVES:
            self._texts.update(node.output)
        elif (reads_text and kind != "Equal") or any(a.HasField("g") for a in node.attribute):
            raise Unsupported(f"it has a {kind} node beside text, which Brink does not import.")
        self._nodes.append(node)

    def finished(self) -> list[onnx.NodeProto]:
        """The tables come last, since they need a row for every text of the graph."""
        for name, entries, default in self._tables:
            self._constant(name, [entries.get(i, default) for i in range(len(self._numbers))])
        return self._nodes

    def _add_label_encoder(self, node: onnx.NodeProto, given: dict[str, Any]) -> None:
        (x,), (y,) = node.input, node.output
        if "values_strings" in given:
            texts = [*given["values_strings"], given.get("default_string", b"_Unused")]
            *values, default = self._numbered(texts)
            self._texts.add(y)
        elif "values_floats" in given:
            values, default = given["values_floats"], given.get("default_float", -0.0)
        else:
            values, default = given.get("values_int64s", []), given.get("default_int64", -1)
        keys = given.get("keys_int64s") or self._numbered(given.get("keys_strings", ()))
        is_usual = values and len(set(keys)) == len(values) and "default_tensor" not in given
        if not is_usual or not (x in self._texts or x in self._weights):
            raise Unsupported("Brink imports a LabelEncoder only from texts, or from a constant.")
        entries = dict(zip(keys, values, strict=True))
        if x in self._weights:  # An imputer's filler is written so.
            self._constant(y, np.vectorize(entries.get)(to_array(self._weights[x]), default))
            return
        self._tables.append((table := f"{y} (table)", entries, default))
        self._nodes.append(helper.make_node("Gather", [table, x], [y]))

    def _numbered(self, texts: Sequence[bytes]) -> list[int]:
        return [self._numbers.setdefault(text, len(self._numbers)) for text in texts]

    def _constant(self, name: str, values: Any) -> str:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
