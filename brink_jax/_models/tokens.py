"""Which inputs of an ONNX graph are tokens: numbers that only pick a row of a table."""

import math
from collections.abc import Sequence

import onnx

from .._formats.onnx.signature import FLOATS, Input

#: These hand their first input's values on, though some may be moved, dropped or clamped.
_PASSING = {"Cast", "Clip", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose"}
_PASSING |= {"Unsqueeze", "Pad", "Tile"}


def find_roles(
    graph: onnx.GraphProto, inputs: Sequence[Input], shapes: Sequence[tuple[int, ...]]
) -> tuple[tuple[str, int], ...]:
    """Each input's role and size. The roles are "token", "mask" and "number".

    A mask is any sequence of whole numbers with the shape of the tokens, such as segment ids too.
    """
    sizes = [_table_size(graph, value.name) for value in inputs]
    roles = []
    for value, shape, size in zip(inputs, shapes, sizes, strict=True):
        largest = max(other for other, own in zip(sizes, shapes, strict=True) if own == shape)
        role = "token" if size else "number"
        if math.prod(shape) > 1 and value.element_type not in FLOATS and size < largest:
            role = "mask"
        roles.append((role, math.prod(shape)))
    return tuple(roles)


def _table_size(graph: onnx.GraphProto, name: str) -> int:
    """The rows of the largest table that an input indexes: 1 if unknown, and 0 for none."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    carriers, size = {name}, 0
    for node in graph.node:
        first, second = (*node.input, "", "")[:2]
        if node.op_type in _PASSING and first in carriers:
            carriers.update(node.output)
        elif node.op_type == "Gather" and second in carriers:
            size = max(size, (*tables.get(first, ()), 1)[0])
        elif node.op_type == "OneHot" and first in carriers:
            size = max(size, 1)
    return size
