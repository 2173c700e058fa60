"""Which input and output of a graph we use, and whether they have a batch axis."""

from typing import NamedTuple

import onnx

from .._errors import InputError

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


class Signature(NamedTuple):
    """`shape` is the input's, with None where its first axis is symbolic."""

    input: str
    output: str
    element_type: int
    shape: tuple[int | None, ...]


def find_signature(graph: onnx.GraphProto) -> Signature:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(str(value.name) for value in inputs[:5])
        raise InputError(f"it takes {len(inputs)} inputs ({names}), and a model has to take one.")
    outputs = list(graph.output)
    if len(outputs) > 1:  # A predicted label beside the scores is left out.
        outputs = [value for value in outputs if value.type.tensor_type.elem_type in _FLOATS]
    if len(outputs) != 1:
        names = ", ".join(str(value.name) for value in graph.output[:5])
        raise InputError(f"it has several outputs ({names}). Export it with the scores alone.")

    tensor = inputs[0].type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    if not shape or None in shape[1:] or shape == (None,):
        shown = [dim.dim_param or dim.dim_value or "?" for dim in tensor.shape.dim]
        raise InputError(
            f"its input has the shape {shown}. Export it with a fixed size on every axis but the "
            "batch axis."
        )
    return Signature(inputs[0].name, outputs[0].name, tensor.elem_type, shape)
