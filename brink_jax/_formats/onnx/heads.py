"""Finds the last nodes of a classifier, which turn its scores into probabilities or a label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from .file import to_array
from .operators.layers import softmax_groups
from .signature import FLOATS

#: These keep the values and their order.
_RESHAPES = {"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "ZipMap"}
#: These never put a larger value below a smaller one.
_RISING = {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Sqrt", "Exp", "Log"}
#: A cast to one of these keeps a class's number, and a float32 score.
_WIDE_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


class Graph:
    """A graph that is read from its end, with any nodes that we add to it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self._added = model, list[onnx.NodeProto]()
        self._makers = {name: node for node in model.graph.node for name in node.output if name}
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
        self.opset = max(versions, default=1)

    def source(self, name: str, casts: Sequence[int] = _WIDE_FLOATS) -> str:
        """The tensor whose values this one repeats, through reshapes and `casts`."""
        seen = set()
        while name not in seen and (node := self._makers.get(name)) is not None and node.input:
            seen.add(name)
            is_cast = node.op_type == "Cast" and attribute(node, "to") in casts
            is_dropout = node.op_type == "Dropout" and len(node.input) < 3
            if not (is_cast or node.op_type in _RESHAPES or is_dropout) or name != node.output[0]:
                break
            name = node.input[0]
        return name

    def maker(self, name: str, casts: Sequence[int] = _WIDE_FLOATS) -> onnx.NodeProto:
        """The node that computed a tensor's values. That of an input or a weight is empty."""
        node = self._makers.get(self.source(name, casts))
        is_standard = node is not None and node.domain in ("", "ai.onnx", "ai.onnx.ml")
        return node if node is not None and is_standard and node.input else onnx.NodeProto()

    def constant(self, name: str) -> np.ndarray | None:
        """The values of a weight or of a Constant node, in a row."""
        name = self.source(name)
        node = self._makers.get(name)
        if node is not None and node.op_type == "Constant" and len(node.attribute) == 1:
            value = onnx.helper.get_attribute_value(node.attribute[0])
        else:
            value = self._weights.get(name)
        if value is None or isinstance(value, onnx.SparseTensorProto):
            return None
        return np.ravel(to_array(value) if isinstance(value, onnx.TensorProto) else value)

    def is_constant(self, name: str, number: float) -> bool:
        values = self.constant(name)
        return values is not None and values.tolist() == [number]

    def root(self, name: str) -> str:
        """The earliest tensor that ranks the classes as this one does."""
        for _ in self._makers:
            if (node := self.maker(name, FLOATS)).op_type not in _RISING:
                break
            name = node.input[0]
        return self.source(name, FLOATS)

    def add(self, operator: str, inputs: Sequence[str], **attributes: object) -> str:
        """Appends a node, and gives the name of its output."""
        return self.add_node(onnx.helper.make_node(operator, inputs, [""], **attributes))[0]  # type: ignore[arg-type]

    def add_node(self, node: onnx.NodeProto) -> Sequence[str]:
        """Appends a copy of a node, and gives the new names of its outputs."""
        added = onnx.NodeProto()
        added.CopyFrom(node)
        added.name = f"brink/{len(self._added)}"
        added.output[:] = [f"{added.name}/{place}" for place in range(len(node.output))]
        self._added.append(added)
        self._makers |= dict.fromkeys(added.output, added)
        return added.output

    def extended(self) -> onnx.ModelProto:
        """The model with the added nodes. The user's own is never changed."""
        if not self._added:
            return self.model
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.graph.node.extend(self._added)
        if all(each.domain not in ("", "ai.onnx") for each in model.opset_import):
            model.opset_import.add(domain="", version=13)
        return model


def attribute(node: onnx.NodeProto, name: str, default: object = None) -> object:
    found = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(found, default)


class Head(NamedTuple):
    """A final Softmax, LogSoftmax or Sigmoid, and the `logits` that it takes."""

    name: str
    logits: str
    axis: int | None
    opset: int

    def keeps_decision(self, shape: tuple[int, ...], has_tags: bool) -> bool:
        """Whether logits of this shape decide as the head's outputs do, but for near ties."""
        size = math.prod(shape)
        if self.name == "Sigmoid":
            # Several sigmoids saturate, and so tie for the largest however far apart they began.
            return has_tags or size == 1
        axes = softmax_groups(shape, self.axis, self.opset)
        return not has_tags and 1 < size == math.prod(shape[axis] for axis in axes)


def find_head(graph: Graph, scores: str, is_signed: bool = False) -> Head | None:
    """The head that computes `scores`, if there is one. Signed scores are compared with 0."""
    node = graph.maker(scores)
    if is_signed:
        if node.op_type != "Sub" or not graph.is_constant(node.input[-1], 0.5):
            return None
        node = graph.maker(node.input[0])
        return Head("Sigmoid", node.input[0], None, 0) if node.op_type == "Sigmoid" else None
    if node.op_type == "Log" and graph.maker(node.input[0]).op_type == "Softmax":
        node = graph.maker(node.input[0])
    if node.op_type == "Concat":
        node = _sigmoid_of_both_classes(graph, node)
    if node.op_type not in ("Softmax", "LogSoftmax", "Sigmoid"):
        return None
    axis = attribute(node, "axis")
    return Head(node.op_type, node.input[0], axis if isinstance(axis, int) else None, graph.opset)


def _sigmoid_of_both_classes(graph: Graph, concat: onnx.NodeProto) -> onnx.NodeProto:
    """The Sigmoid that gives p, if `concat` joins 1 - p and p, and else `concat`."""
    makers = [graph.maker(name) for name in concat.input]
    if [node.op_type for node in makers] != ["Sub", "Sigmoid"]:
        return concat
    difference, sigmoid = makers
    is_rest = graph.is_constant(difference.input[0], 1)
    return sigmoid if is_rest and graph.maker(difference.input[-1]) is sigmoid else concat
