"""Follows a file's own label back to the scores that decide it."""

from typing import NamedTuple

import numpy as np
import onnx

from .heads import Graph, attribute
from .nodes import reads
from .signature import FLOATS, class_name, find_classes, find_outputs, holds_floats, only_output

#: A cast to one of these keeps a label. A narrower one could merge two classes.
_CASTS = (*FLOATS[:2], onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.STRING)
#: A yes or a no survives any cast.
_ANY_CAST = tuple(onnx.TensorProto.DataType.values())
_PICKS = ("ArgMax", "ArgMin", "TopK")
_ABOVE, _BELOW = ("Greater", "GreaterOrEqual"), ("Less", "LessOrEqual")


class Decision(NamedTuple):
    """How a file decides.

    Attributes:
        scores: The tensor that decides. It is None for a label whose source is not understood,
            and that has no scores beside it.
        label: The file's own label, if it has one.
        rule: How the label follows from the scores: "largest", "positive" for a yes or a no on
            each score, or None where that is unknown or there is no label.
        classes: The label's value for each score, if that is not the score's place.
        why: For people, where the label comes from.
    """

    scores: str | None
    label: str | None = None
    rule: str | None = None
    classes: tuple[str, ...] | None = None
    why: str = ""


def find_decision(graph: Graph, output: str | None) -> Decision:
    """The decision of the file's label, or of the `output` that the user has picked."""
    file = graph.model.graph
    if output is not None:
        find_outputs(file, output)
        if decision := _traced(graph, output):
            return decision
    varying = _varying(file)
    traced = {value.name: _traced(graph, value.name) for value in file.output}
    labels = [
        value.name
        for value in file.output
        if traced[value.name] or (not holds_floats(value.type) and value.name in varying)
    ]
    if output is not None and output not in labels:
        # A label that is made from these very scores says how they are to be read.
        for decision in filter(None, traced.values()):
            if decision.label and graph.root(output) in _compared(graph, decision.label):
                return decision
        return Decision(output, classes=find_classes(file))
    if not labels:
        return Decision(only_output(find_outputs(file, None)), classes=find_classes(file))
    label = output or only_output(labels)
    others = [value.name for value in file.output if holds_floats(value.type)]
    scores = others[0] if len(others) == 1 else None
    return traced[label] or Decision(scores, label, classes=find_classes(file))


def _traced(graph: Graph, label: str) -> Decision | None:
    """The decision of a tensor, if it is a label of a kind that we can follow."""
    if signed := _signed(graph, label):
        return Decision(signed, label, "positive", None, "the comparison that gives its label")
    node, table = _picker(graph, label)
    if node.op_type in ("LinearClassifier", "TreeEnsembleClassifier"):
        # Its label comes from the scores before their transform, which may saturate.
        plain = onnx.NodeProto()
        plain.CopyFrom(node)
        for each in plain.attribute:
            if each.name == "post_transform":
                each.s = b"NONE"
        scores = graph.add_node(plain)[-1]
        classes = find_classes(onnx.GraphProto(node=[node]))
        return Decision(scores, label, "largest", classes, "the scores that give its label")
    if node.op_type not in _PICKS:
        return None
    scores, why = node.input[0], f"the scores whose {node.op_type} is its label"
    if node.op_type == "ArgMin" or attribute(node, "largest") == 0:
        scores, why = graph.add("Neg", [scores]), f"{why}, negated"
    if table is None:
        return Decision(scores, label, "largest", None, why)
    names = tuple(map(class_name, table.tolist()))
    if len(set(names)) == len(names):
        return Decision(scores, label, "largest", names, why)
    axis = attribute(node, "axis", -1 if node.op_type == "TopK" else 0)
    classes = tuple(map(class_name, np.unique(table).tolist()))
    return Decision(_by_class(graph, scores, axis, names, classes), label, "largest", classes, why)


def _picker(graph: Graph, label: str) -> tuple[onnx.NodeProto, np.ndarray | None]:
    """The node that picks the winner, and the table that the label is then looked up in."""
    node, table = graph.maker(label, _CASTS), None
    if node.op_type in ("ArrayFeatureExtractor", "Gather") and len(node.input) == 2:
        table, label = graph.constant(node.input[0]), node.input[1]
        node = onnx.NodeProto() if table is None else graph.maker(label, _CASTS)
    place = {"TopK": 1}.get(node.op_type, 0)
    is_winner = node.output[place : place + 1] == [graph.source(label, _CASTS)]
    is_known = attribute(node, "sorted") != 0 and (table is None or node.op_type in _PICKS)
    return (node, table) if is_winner and is_known else (onnx.NodeProto(), None)


def _by_class(
    graph: Graph, scores: str, axis: object, names: tuple[str, ...], classes: tuple[str, ...]
) -> str:
    """The best score of each class, where several stand for one, as its prototypes do."""
    places = [[i for i, name in enumerate(names) if name == each] for each in classes]
    most = max(map(len, places))
    turns = np.array([np.resize(each, most) for each in places], np.int64).T
    indices = (graph.add("Constant", [], value=onnx.numpy_helper.from_array(t)) for t in turns)
    return graph.add("Max", [graph.add("Gather", [scores, each], axis=axis) for each in indices])


def _signed(graph: Graph, label: str) -> str | None:
    """Scores that are above 0 where a comparison says yes, and below 0 where it says no."""
    node = graph.maker(label, _ANY_CAST)
    if node.op_type == "Not":
        inner = _signed(graph, node.input[0])
        return inner and graph.add("Neg", [inner])
    if node.op_type == "Round" and graph.maker(node.input[0]).op_type == "Sigmoid":
        return _less(graph, node.input[0], 0.5)
    if node.op_type == "Binarizer":
        return _less(graph, node.input[0], attribute(node, "threshold", 0.0))
    if node.op_type not in (*_ABOVE, *_BELOW) or len(node.input) != 2:
        return None
    return graph.add("Sub", node.input if node.op_type in _ABOVE else node.input[::-1])


def _less(graph: Graph, scores: str, threshold: object) -> str:
    value = onnx.numpy_helper.from_array(np.array(threshold, np.float32))
    floats = graph.add("Cast", [scores], to=onnx.TensorProto.FLOAT)
    return graph.add("Sub", [floats, graph.add("Constant", [], value=value)])


def _compared(graph: Graph, label: str) -> set[str]:
    """The roots of the tensors that a label is picked from."""
    node, _ = _picker(graph, label)
    if node.op_type not in _PICKS:
        node = graph.maker(label, _ANY_CAST)
        node = graph.maker(node.input[0], _ANY_CAST) if node.op_type == "Not" else node
    return set(map(graph.root, node.input))


def _varying(graph: onnx.GraphProto) -> set[str]:
    """The tensors that depend on the input's values, and not only on its shape."""
    varying = {value.name for value in graph.input} - {each.name for each in graph.initializer}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and varying.intersection(reads(node)):
            varying.update(node.output)
    return varying
