"""Which inputs and outputs of a graph we use, and what the file says about them."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from ..._base.blame import listed
from ..._base.errors import InputError
from .file import to_array

FLOATS = (
    *(onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE),
    *(onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16),
)


class Input(NamedTuple):
    """`shape` has None for the batch axis, if the file leaves its size open."""

    name: str
    element_type: int
    shape: tuple[int | None, ...]

    @property
    def type_name(self) -> str:
        if self.element_type not in onnx.helper.get_all_tensor_dtypes():
            return "of an unknown type"
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.element_type)
        return "text" if dtype == np.object_ else dtype.name

    @property
    def smallest(self) -> tuple[int, ...]:
        """The shape with a batch of one, where that is open."""
        return tuple(size or 1 for size in self.shape)

    @property
    def example(self) -> tuple[int, ...]:
        """The shape without an open batch axis, or else without a first axis of 1."""
        if None in self.shape:
            return tuple(size for size in self.shape if size)
        return without_batch(self.smallest, 1)


def without_batch(shape: tuple[int, ...], batch: int) -> tuple[int, ...]:
    return shape[1:] if len(shape) > 1 and shape[0] == batch else shape


def find_inputs(graph: onnx.GraphProto) -> list[Input]:
    values = _input_values(graph)
    if not values:
        raise InputError("it takes no input. Export it with its input as an argument.")
    firsts = {dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim[:1]}
    inputs = []
    for value in values:
        dims = value.type.tensor_type.shape.dim
        unknown = [axis for axis, dim in enumerate(dims) if dim.dim_value <= 0]
        # A recurrent layer's input and state have the batch axis second.
        names = [str(dims[axis].dim_param) for axis in unknown]
        is_batch = unknown == [0] or (
            len(names) == 1 and ("batch" in names[0].lower() or names[0] in firsts - {""})
        )
        is_lone = len(values) == 1 and len(dims) == len(unknown)
        if (unknown and not is_batch) or is_lone or not value.type.tensor_type.HasField("shape"):
            shown = [dim.dim_param or dim.dim_value or "?" for dim in dims]
            raise InputError(
                f"its input {value.name} has the shape {shown}. Export it with a fixed size on "
                "every axis but the batch axis."
            )
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in dims)
        inputs.append(Input(value.name, value.type.tensor_type.elem_type, shape))
    return inputs


def open_sizes(graph: onnx.GraphProto) -> tuple[int | None, ...] | None:
    """The only input's sizes after its batch axis, if the file leaves some of them open."""
    values = _input_values(graph)
    dims = values[0].type.tensor_type.shape.dim if len(values) == 1 else []
    sizes = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in dims)
    is_batch_later = any("batch" in str(dim.dim_param).lower() for dim in dims[1:])
    return sizes[1:] if None in sizes[1:] and sizes[0] in (None, 1) and not is_batch_later else None


def with_sizes(model: onnx.ModelProto, sizes: tuple[int, ...]) -> onnx.ModelProto:
    """A copy in which the `open_sizes` are these."""
    fixed = copy.deepcopy(model)
    (value,) = _input_values(fixed.graph)
    for dim, size in zip(value.type.tensor_type.shape.dim[1:], sizes, strict=True):
        dim.dim_value = size
    return fixed


def _input_values(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in weights]


def find_outputs(graph: onnx.GraphProto, wanted: str | Sequence[str] | None) -> list[str]:
    """The `wanted` tensors, which may be inner ones. By default, the outputs but for labels."""
    outputs = [value.name for value in graph.output]
    if wanted is None:
        return [value.name for value in graph.output if holds_floats(value.type)] or outputs
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    known = {*outputs, *(name for node in graph.node for name in node.output if name)}
    known |= {value.name for value in _input_values(graph)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"it has no output {unknown[0]}. Its outputs are: {listed(outputs)}.")
    return names


def only_output(names: Sequence[str]) -> str:
    if len(names) > 1:
        raise InputError(f"it has several outputs ({listed(names)}). Pick one with --output NAME.")
    return names[0]


def holds_floats(kind: onnx.TypeProto) -> bool:
    """scikit-learn's exporter gives the probabilities as a list of maps."""
    if kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type.map_type.value_type
    return kind.tensor_type.elem_type in FLOATS


def find_classes(graph: onnx.GraphProto) -> tuple[str, ...] | None:
    """The name of each score's class, in the places where scikit-learn's exporter writes them."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    winners = {name for node in graph.node if node.op_type == "ArgMax" for name in node.output}
    for node in reversed(graph.node):
        lists = [a.ints or a.strings for a in node.attribute if str(a.name)[:11] == "classlabels"]
        picks = node.op_type == "ArrayFeatureExtractor" and winners.intersection(node.input[1:])
        if picks and node.input[0] in weights:
            lists.append(to_array(weights[node.input[0]]).reshape(-1).tolist())
        for labels in filter(None, lists):
            return tuple(map(class_name, labels))
    return None


def class_name(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
