"""PyTorch's `x[a:b, c:d] = number`, where the ends depend on the input, as in an occluding patch.

It is exported as a ScatterND whose indices have a shape that depends on the input. The same result
is a choice between `x` and the number, by a mask of a fixed shape.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from .file import to_array
from .nodes import reads
from .operators import Unsupported

ASSIGNMENT = "slice assignment"
"""The type of the node that takes the ScatterND's place. Its inputs are the array, the number, and
the fields of each `_Axis`."""


class _Axis(NamedTuple):
    """How the indices along one axis were made: names in the graph, and later their values."""

    new_axis: Any
    unset: Any
    """The size that the exporter replaces in the grid's shape. Both of these have to be -1."""
    folded: Any
    """A constant that stands for the first axes in that grid."""
    places: Any
    shape: Any = ""
    start: Any = ""
    end: Any = ""
    along: Any = ""
    step: Any = ""


def with_assignments(graph: onnx.GraphProto) -> onnx.GraphProto:
    """The graph's nodes, with each such ScatterND replaced."""
    if not any(node.op_type == "ScatterND" for node in graph.node):
        return graph
    finder = _Finder(graph)
    return onnx.GraphProto(node=[x for node in graph.node for x in finder.replaced(node) or [node]])


class _Finder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._makers = {y: node for node in graph.node if not node.domain for y in node.output}
        self._varying = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        for node in graph.node:
            if node.op_type not in ("Shape", "Size") and self._varying.intersection(reads(node)):
                self._varying.update(node.output)

    def replaced(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """The nodes to take its place, if any."""
        if (node.op_type, node.domain) != ("ScatterND", "") or len(node.input) != 3:
            return []
        data, indices, updates = node.input
        columns = self._inputs(indices, "Concat")
        expanded = [self._inputs(x, "Unsqueeze", "Expand") for x in columns]
        number, *_ = self._inputs(updates, "Reshape", "Expand") or [""]
        is_plain = number and columns and all(x.s == b"none" for x in node.attribute)
        if not is_plain or any(len(inputs) != 2 for inputs in expanded):
            return []
        stated = [x.i for x in self._makers[indices].attribute]
        stated += [i for column in columns for x in self._makers[column].attribute for i in x.ints]
        vectors = [vector for vector, _ in expanded]
        axes: list[str] = []
        for column, (vector, shape) in zip(columns, expanded, strict=True):
            shape, unset = self._unguarded(shape)
            if (folded := self._folded(shape, vectors)) is None:
                return []
            new_axis = [*self._makers[column].input, ""][1]
            axes += _Axis(new_axis, unset, folded, *self._cut(vector))
        if set(stated) != {-1} or not self._varying.intersection(axes):
            return []
        nodes = []
        if self._inputs(number, "ConstantOfShape"):
            values, number = self._makers[number].attribute, f"{node.output[0]} (its number)"
            nodes.append(onnx.NodeProto(op_type="Constant", output=[number], attribute=values))
        ends = {"input": [data, number, *axes], "output": node.output}
        return [*nodes, onnx.NodeProto(op_type=ASSIGNMENT, name=node.name, **ends)]  # type: ignore[arg-type]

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
        return [places, shape, *cut[:4]]

    def _unguarded(self, shape: str) -> tuple[str, str]:
        """Exporters replace any -1 in a shape. This is the shape before, and what stands for -1."""
        match self._inputs(shape, "Where"), self._inputs(shape, "Where", "Equal"):
            case [_, ones, before], [compared, filled] if compared == before:
                factors = self._inputs(filled, "Mul")
                if factors[:1] == [ones] and self._inputs(ones, "ConstantOfShape"):
                    values = [to_array(x.t).tolist() for x in self._makers[ones].attribute]
                    return (before, factors[-1]) if values == [[1]] else (shape, "")
        return shape, ""

    def _folded(self, shape: str, vectors: Sequence[str]) -> str | None:
        """If it is the shape of the vectors' sum: what stands for the first few there, or ""."""
        total, *_ = self._inputs(shape, "Shape") or [""]
        left = list(vectors)
        while len(left) > 1 and (terms := self._inputs(total, "Add"))[1:] == left[-1:]:
            total, left = terms[0], left[:-1]
        if left == [total]:
            return ""
        return total if total and not self._varying.intersection([total, *left]) else None


def assigned(inputs: Sequence[Any], apply: Callable[..., Any]) -> Any:
    """The node's result. `apply(operator, *operands)` takes the graph's values, and arrays."""
    data, number, *rest = inputs
    if number.constant is None or number.is_rounded or len(np.unique(number.constant)) != 1:
        raise Unsupported("where its ends depend on the input, it has to write one stored number")
    fields, inside = len(_Axis._fields), np.array(True)
    axes = [_Axis(*rest[i : i + fields]) for i in range(0, len(rest), fields)]
    for i, axis in enumerate(axes):
        length = data.shape[i]
        if not _is_plain(axis, length, [1] * (len(axes) - i - 1)):
            raise Unsupported("its indices are not those of plain slices, with steps of 1")
        if axis.start is not None:
            every = np.arange(length).reshape(-1, *[1] * (len(data.shape) - i - 1))
            ends = (_from_front(end, length, apply) for end in (axis.start, axis.end))
            before, within = (apply("Less", every, end) for end in ends)
            inside = apply("And", inside, apply("And", apply("Not", before), within))
    return apply("Where", inside, number.constant.ravel()[:1], data)


def _is_plain(axis: _Axis, length: int, ones: list[int]) -> bool:
    """Whether it cuts from all the places in a row, and has `ones` for the later axes."""
    expected: list[tuple[Any, Any]] = [
        (axis.places, np.arange(length)),
        (axis.shape, [-1, *ones]),
        *zip(
            (axis.new_axis, axis.unset, axis.along, axis.step), ([-1], [-1], [0], [1]), strict=True
        ),
    ]
    shape = [length, *ones] if axis.shape is None else [length]
    return (
        all(x is None or np.array_equal(np.ravel(x.constant), y) for x, y in expected)
        and list(axis.places.shape) == shape
        and (axis.folded is None or 0 not in axis.folded.shape)
    )


def _from_front(end: Any, length: int, apply: Callable[..., Any]) -> Any:
    if end.constant is not None:
        return np.clip(np.where(end.constant < 0, end.constant + length, end.constant), 0, length)
    is_negative = apply("Less", end, np.array(0))
    return apply("Where", is_negative, apply("Add", end, np.array(length)), end)
