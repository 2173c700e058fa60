"""PyTorch's `x[a:b, c:d] = number`, where the ends depend on the input, as in an occluding patch.

It is exported as a ScatterND whose indices have a shape that depends on the input. The same result
is a choice between `x` and the number, by a mask of a fixed shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from .file import to_array
from .nodes import reads
from .operators import Unsupported

ASSIGNMENT = "slice assignment"
"""The type of the node that takes the ScatterND's place. Its inputs are the array, the number, and
for each axis: two constants that have to be -1, a vector of places, its shape, and the start, end,
axis and step of its slice. Any but the vector may be missing."""
_FOR_AXIS = 8


def with_assignments(graph: onnx.GraphProto) -> onnx.GraphProto:
    """The graph's nodes, with each such ScatterND replaced."""
    if not any(node.op_type == "ScatterND" for node in graph.node):
        return graph
    finder = _Finder(graph)
    return onnx.GraphProto(node=[finder.assignment(node) or node for node in graph.node])


class _Finder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._makers = {y: node for node in graph.node if not node.domain for y in node.output}
        self._varying = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        for node in graph.node:
            if node.op_type not in ("Shape", "Size") and self._varying.intersection(reads(node)):
                self._varying.update(node.output)

    def assignment(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        if (node.op_type, node.domain) != ("ScatterND", "") or len(node.input) != 3:
            return None
        if any(x.s != b"none" for x in node.attribute):
            return None
        data, indices, updates = node.input
        columns, number = (
            self._inputs(indices, "Concat"),
            self._inputs(updates, "Reshape", "Expand"),
        )
        expanded = [self._inputs(x, "Unsqueeze", "Expand") for x in columns]
        if not number or not columns or any(len(inputs) != 2 for inputs in expanded):
            return None
        stated = [x.i for x in self._makers[indices].attribute]
        stated += [i for column in columns for x in self._makers[column].attribute for i in x.ints]
        vectors, axes = [vector for vector, _ in expanded], []
        for column, (vector, shape) in zip(columns, expanded, strict=True):
            shape, replaced = self._unguarded(shape)
            if not self._is_shape_of_sum(shape, vectors):
                return None
            new_axis = [*self._makers[column].input, ""][1]
            axes += [new_axis, replaced, *self._cut(vector), *[""] * _FOR_AXIS][:_FOR_AXIS]
        if set(stated) != {-1} or not self._varying.intersection(axes):
            return None
        inputs = [data, number[0], *axes]
        return onnx.NodeProto(op_type=ASSIGNMENT, name=node.name, input=inputs, output=node.output)

    def _inputs(self, name: str, *kinds: str) -> list[str]:
        """Those of the last of these nodes, if each makes the first input of the one before."""
        inputs = [name]
        for kind in kinds:
            node = self._makers.get(inputs[0]) if inputs else None
            inputs = list(node.input) if node is not None and node.op_type == kind else []
        return inputs

    def _cut(self, vector: str) -> list[str]:
        vector, shape, *_ = *(self._inputs(vector, "Reshape") or [vector]), ""
        places, *cut = self._inputs(vector, "Slice") or [vector]
        return [places, shape, *cut]

    def _unguarded(self, shape: str) -> tuple[str, str]:
        """Exporters replace any -1 in a shape. This is the shape before, and what stands for -1."""
        match self._inputs(shape, "Where"), self._inputs(shape, "Where", "Equal"):
            case [_, ones, before], [compared, filled] if compared == before:
                factors = self._inputs(filled, "Mul")
                if (
                    len(factors) == 2
                    and factors[0] == ones
                    and self._inputs(ones, "ConstantOfShape")
                ):
                    values = [to_array(x.t).tolist() for x in self._makers[ones].attribute]
                    return (before, factors[1]) if values == [[1]] else (shape, "")
        return shape, ""

    def _is_shape_of_sum(self, shape: str, vectors: Sequence[str]) -> bool:
        """Whether the vectors are expanded to their own grid."""
        (total,) = self._inputs(shape, "Shape") or [""]
        for vector in vectors[:0:-1]:
            if (terms := self._inputs(total, "Add"))[1:] != [vector]:
                return False
            total = terms[0]
        return total == vectors[0]


def assigned(inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """The node's result. `apply(operator, *operands)` takes the graph's values, and arrays."""
    data, number, *rest = inputs
    if number.constant is None or number.is_rounded or len(np.unique(number.constant)) != 1:
        raise Unsupported("where its ends depend on the input, it has to write one stored number")
    axes, inside = len(rest) // _FOR_AXIS, np.array(True)
    for axis, length in enumerate(data.shape[:axes]):
        new_axis, replaced, places, shape, start, end, *along = rest[_FOR_AXIS * axis :][:_FOR_AXIS]
        every, ones = np.arange(length), [1] * (axes - axis - 1)
        is_plain = _holds(places, every) and (_holds(shape, [-1, *ones]) if shape else not ones)
        constants = zip((new_axis, replaced, *along), (-1, -1, 0, 1), strict=True)
        if not is_plain or not all(x is None or _holds(x, [i]) for x, i in constants):
            raise Unsupported("its indices are not those of plain slices, with steps of 1")
        every = every.reshape(-1, *[1] * (len(data.shape) - axis - 1))
        if start is not None:
            first, last = (
                apply("Less", every, _from_front(x, length, apply)) for x in (start, end)
            )
            inside = apply("And", inside, apply("And", apply("Not", first), last))
    return apply("Where", inside, number.constant.ravel()[:1], data)


def _holds(value: Any, expected: Any) -> bool:
    return np.array_equal(np.ravel(value.constant), expected)


def _from_front(end: Any, length: int, apply: Callable[..., Any]) -> Any:
    if end.constant is not None:
        return np.clip(np.where(end.constant < 0, end.constant + length, end.constant), 0, length)
    is_negative = apply("Less", end, np.array(0))
    return apply("Where", is_negative, apply("Add", end, np.array(length)), end)
