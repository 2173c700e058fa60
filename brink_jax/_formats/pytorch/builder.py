"""Builds an ONNX graph in which equal nodes and equal constants are one."""

import hashlib
import itertools
import math
from typing import Any

import numpy as np
import onnx

OPSET = 21
INPUT = "input"


class Builder:
    """A tensor is known by its name, so equal names mean equal functions of the input."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="module")
        self._names: dict[object, str] = {}

    def constant(self, array: np.ndarray) -> str:
        key = array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._names:
            name = self._names[key] = f"constant {len(self._names)}"
            self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return self._names[key]

    def node(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """The name of its first output. An input is a name, None, an array, or a list of sizes."""
        names = [
            x or "" if isinstance(x, str | None) else self.constant(_as_array(x)) for x in inputs
        ]
        key = operator, *names, repr(attributes)
        if key not in self._names:
            name = self._names[key] = f"{operator} {len(self._names)}"
            results = [name, *(f"{name}:{i}" for i in range(1, outputs))]
            self._graph.node.append(onnx.helper.make_node(operator, names, results, **attributes))
        return self._names[key]

    def select(self, name: str, size: int, places: np.ndarray) -> str:
        """The entries at these flat places of a tensor of `size`, in the shape of `places`."""
        if np.array_equal(places.ravel(), np.arange(size)):
            return self.node("Reshape", name, places.shape)
        if (block := _as_block(size, places)) is None:
            return self.node("Gather", self.node("Reshape", name, [-1]), places.astype(np.int64))
        grid, starts, ends, order, shape = block
        name = self.node("Reshape", name, grid)
        if math.prod(shape) < size:
            name = self.node("Slice", name, starts, ends)
        if order != sorted(order):
            name = self.node("Transpose", name, perm=order)
        name = self.node("Reshape", name, shape)
        return name if shape == places.shape else self.node("Expand", name, places.shape)

    def model(self, x: np.ndarray, output: str, dtype: np.dtype) -> onnx.ModelProto:
        """The graph from an input like `x` to `output`, which has this type."""
        helper, graph = onnx.helper, self._graph
        graph.node.append(helper.make_node("Identity", [output], ["output"]))
        takes, gives = map(helper.np_dtype_to_tensor_dtype, (x.dtype, dtype))
        graph.input.append(helper.make_tensor_value_info(INPUT, takes, x.shape))
        graph.output.append(helper.make_tensor_value_info("output", gives, None))
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _as_array(value: Any) -> np.ndarray:
    return value if isinstance(value, np.ndarray) else np.array(value, np.int64)


def _as_block(size: int, places: np.ndarray) -> tuple[Any, ...] | None:
    """The places as a slice of a reshaped tensor, transposed and broadcast, if they are one.

    A verifier follows those more cheaply than a gather.
    """
    first = int(places.flat[0])
    strides = [
        int(places.take(1, axis).flat[0]) - first if length > 1 else 0
        for axis, length in enumerate(places.shape)
    ]
    axes = sorted((i for i, stride in enumerate(strides) if stride > 0), key=lambda i: -strides[i])
    grid = [a // b for a, b in itertools.pairwise([size, *(strides[i] for i in axes), 1])]
    if math.prod(grid) != size:
        return None
    starts = np.array(np.unravel_index(first, grid))
    ends = starts + np.array([*(places.shape[i] for i in axes), 1])
    if (ends > grid).any():
        return None
    order = [*map(axes.index, sorted(axes)), len(axes)]
    shape = tuple(length if i in axes else 1 for i, length in enumerate(places.shape))
    block = np.arange(size).reshape(grid)[tuple(map(slice, starts, ends))]
    is_same = (block.transpose(order).reshape(shape) == places).all()
    return (grid, starts, ends, order, shape) if is_same else None
