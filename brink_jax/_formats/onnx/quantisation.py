"""What onnxruntime makes of a graph in QDQ form, which it rewrites before it runs it.

Most rewrites move only a tie, which the operators allow for. One rounds a bias, which gets slack.
The others change values by more, so a graph that invites them is refused.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper

from .engines import open_engine
from .messages import find_all
from .nodes import reads
from .operators import Unsupported

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
#: onnxruntime moves quantisation across these, or drops them beside it.
_CROSSED = {"Identity", "Dropout", "Cast", "Flatten", "Reshape", "Transpose", "Squeeze"}
_CROSSED |= {"Unsqueeze", "Slice", "Expand", "MaxPool", "Relu", "Clip"}
#: It drops these where the other operand is this constant.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
#: It leaves these in floats, or has a kernel that rounds the same real number.
_FAITHFUL = {"Add", "Sub", "Mul", "Concat", "Split", "Gather", "Pad", "Shape", "LeakyRelu"}
_FAITHFUL |= {"Sigmoid", "Tanh", "AveragePool", "GlobalAveragePool", "ReduceMean"}
#: Up to this size of a weight, two products with a level sum to an int16.
_SMALL_WEIGHT = 64


class Quantisation:
    """Of a graph's nodes. `constant` gives the value of a tensor that is known by then, or None."""

    def __init__(
        self, nodes: Sequence[NodeProto], constant: Callable[[str], np.ndarray | None]
    ) -> None:
        self._constant = constant
        #: For each tensor so far, the node that made its values, before any that pass them on.
        self._origins: dict[str, NodeProto | None] = {}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        #: The tensors that a later QuantizeLinear depends on.
        self._requantised: set[str] = set()
        #: And those so far that depend on a DequantizeLinear.
        self._dequantised: set[str] = set()
        for node in reversed(nodes):
            for name in reads(node):
                self._readers[name].append(node)
            if node.op_type == _Q or self._requantised.intersection(node.output):
                self._requantised.update(reads(node))

    def check(self, node: NodeProto) -> None:
        """Raises `Unsupported` if onnxruntime may compute this node, the next one, otherwise."""
        kind, sources = node.op_type, [self._source(name) for name in node.input]
        passed = self._passed_on(node)
        origin = node if passed is None else self._origins.get(passed)
        self._origins |= dict.fromkeys(filter(None, node.output), origin)
        if kind == _DQ or self._dequantised.intersection(reads(node)):
            self._dequantised.update(node.output)
        is_between = any(y in self._dequantised and y in self._requantised for y in node.output)
        is_known = kind in _CROSSED or kind in _FAITHFUL or kind in (_DQ, *_PRODUCTS)
        if kind == _Q:
            if any(reader.op_type != _DQ for reader in self._readers[node.output[0]]):
                raise Unsupported("its levels are read by more than a DequantizeLinear")
            if sources[0] and not all(map(np.array_equal, *map(self._grid, (node, sources[0])))):
                raise Unsupported("it quantises twice in a row, which onnxruntime merges")
        elif kind in _PRODUCTS and (any(sources[:2]) or is_between):  # A Pad may join a Conv.
            self._check_product(node, *sources[:2])
        elif kind == "If" and (
            self._dequantised.intersection(node.output)
            or any(inner.op_type == _DQ for inner in find_all(node, NodeProto))
        ):
            raise Unsupported("a branch on quantised tensors is not supported")
        elif any(sources) and not is_known and self._requantised.intersection(node.output):
            raise Unsupported(
                "onnxruntime may approximate it on 8-bit levels. To bound the tensor before it, "
                f"give --output {node.input[0]}"
            )

    def bias_step(self, node: NodeProto) -> float:
        """The step to which onnxruntime may round a bias that this node adds, or 0."""
        found: list[tuple[NodeProto | None, str]] = [
            (node, name) for name in node.input[2:] if name
        ]
        if node.op_type in ("Add", "Sum"):  # After a product, it may become that one's bias.
            pairs = zip(node.input, node.input[::-1], strict=True)
            found = [(self._origins.get(one), other) for one, other in pairs]
        for product, name in found:
            if product is None or product.op_type not in _PRODUCTS:
                continue
            x, w = map(self._source, product.input[:2])
            if x is None or w is None or (bias := self._constant(name)) is None:
                continue
            step, source = self._grid(x)[0] * self._grid(w)[0], self._source(name)
            if np.abs(bias).max(initial=0) / step.min() >= 2**30:
                raise Unsupported("its bias may overflow an int32")
            if source is None or np.asarray(self._constant(source.input[0])).dtype != np.int32:
                return float(step.max())
            scale, zero = self._grid(source)
            if zero.any() or not np.allclose(scale, step, 2.0**-22, 0):
                raise Unsupported("its bias does not have the scale of its products")
        return 0

    def _passed_on(self, node: NodeProto) -> str | None:
        """The input that onnxruntime may take in place of this node's result, if any."""
        if node.op_type in _CROSSED:
            return node.input[0]
        if node.op_type in _NEUTRAL:
            for name, other in zip(node.input, node.input[::-1], strict=True):
                value = None if self._source(other) else self._constant(other)
                if value is not None and (value == _NEUTRAL[node.op_type]).all():
                    return name
        return None

    def _check_product(self, node: NodeProto, x: NodeProto | None, w: NodeProto | None) -> None:
        # After any other node, even a Relu, onnxruntime takes the activations for floats.
        if x is None or w is None or node.input[0] not in x.output:
            raise Unsupported("only one operand is quantised, and onnxruntime may round the other")
        if (levels := self._constant(w.input[0])) is None:
            raise Unsupported("a quantised product of two activations is not supported")
        if any(each.name in ("alpha", "beta") and each.f != 1 for each in node.attribute):
            raise Unsupported("a quantised product with a factor is not supported")
        scale, zero = self._grid(w)
        is_by_output = _attribute(w, "axis", 1) % levels.ndim == _output_axis(node, levels.ndim)
        if scale.size > 1 and not (is_by_output and node.input[1] in w.output):
            raise Unsupported("onnxruntime takes its weights' scales for one to each output")
        terms = math.prod(levels.shape[1:]) if node.op_type == "Conv" else max(levels.shape)
        size = np.abs(np.float32(levels)).max(initial=0)
        if 255 * min(size + np.abs(np.float32(zero)).max(), 255) * terms >= 2**30:
            raise Unsupported("its sums may overflow an int32")
        if np.int8 in (zero.dtype, levels.dtype) and size > _SMALL_WEIGHT and saturates():
            raise Unsupported(
                "on this processor, onnxruntime's products of 8-bit levels saturate. Quantise the "
                "model with reduce_range=True, or with uint8 weights"
            )

    def _source(self, name: str) -> NodeProto | None:
        """The DequantizeLinear whose values this tensor has, if any."""
        node = self._origins.get(name)
        return node if node is not None and node.op_type == _DQ else None

    def _grid(self, node: NodeProto) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the zero point."""
        scale, zero = (self._constant(name) if name else None for name in [*node.input, ""][1:3])
        assert scale is not None
        return scale.ravel(), np.zeros(1, np.uint8) if zero is None else zero.ravel()


def _attribute(node: NodeProto, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def _output_axis(product: NodeProto, rank: int) -> int | None:
    """The axis of its weights that has an entry for each output channel. A vector has none."""
    axes = {"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - _attribute(product, "transB", 0)}
    return axes.get(product.op_type, rank - 1 or None)


@functools.cache
def saturates() -> bool:
    """Whether onnxruntime sums pairs of products in an int16 here, as on x86 without VNNI."""
    ports = {"x": onnx.TensorProto.UINT8, "y": onnx.TensorProto.INT32}
    x, y = (helper.make_tensor_value_info(name, kind, None) for name, kind in ports.items())
    weights = onnx.numpy_helper.from_array(np.full((64, 64), 127, np.int8), "w")
    node = helper.make_node("MatMulInteger", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "probe", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    (sums,) = open_engine(model, ["y"])({"x": np.full((8, 64), 255, np.uint8)})
    return bool((sums != 64 * 255 * 127).any())
