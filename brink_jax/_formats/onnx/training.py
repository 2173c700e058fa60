"""Which of a network's weights were learnt, and the file with new values for them."""

import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..._base.atomic import write_bytes
from .functions import inlined
from .network import Network
from .nodes import ancestors, reads
from .program import Step

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN"}
_NORMS = {f"{kind}Normalization" for kind in ("Batch", "Layer", "RMS", "Instance", "Group")}
_COPIES = {"Cast", "Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"}


def learnt_weights(model: onnx.ModelProto, network: Network) -> dict[int, int]:
    """Their places among the weights, each with how many inputs a neuron reads through it.

    They are the kernels and biases of its layers, and the scales of its norms. Any other constant
    stays, such as the input's mean and batch norm's statistics.
    """
    program, replaceable = network.program, _tensors(inlined(model).graph)
    makers: dict[object, Step] = {slot: step for step in program.steps for slot in step.outputs}
    unnamed = {slot for slot, (name, _) in network.origin.tensors.items() if not name}
    places: dict[object, int] = {slot: place for place, slot in enumerate(program.weights)}

    def is_copy(step: Step) -> bool:
        """A float64 weight is the sum of its nearest float32 and of terms that have no name."""
        is_term = step.operator == "Sum" and step.inputs[-1] in unnamed
        return is_term or step.operator in _COPIES

    def original(slot: Any) -> Any:
        while slot in makers and is_copy(makers[slot]) and makers[slot].inputs[0] != slot:
            slot = makers[slot].inputs[0]
        return slot

    learnt = {}
    for step in program.steps:
        slots = list(map(original, step.inputs))
        is_bias = step.operator == "Add" and any(
            slot in makers and makers[slot].operator in _PRODUCTS for slot in slots
        )
        if step.operator in _NORMS:
            slots = slots[:3]
        elif not (is_bias or step.operator in _PRODUCTS):
            continue
        for position, slot in enumerate(slots):
            if slot in places and network.origin.tensors[slot][0] in replaceable:
                weight = network.weights[places[slot]]
                if weight.dtype.kind == "f":
                    learnt[places[slot]] = _inputs(step, position, weight.shape)
    return learnt


def _inputs(step: Step, position: int, shape: tuple[int, ...]) -> int:
    if step.operator not in _PRODUCTS or len(shape) < 2 or position > 1:
        return 1
    is_transposed = dict(step.attributes).get(("transA", "transB")[position], 0)
    if step.operator in ("Gemm", "MatMul"):
        return shape[-2] if position != is_transposed else shape[-1]
    return math.prod(shape[1:]) if step.operator == "Conv" else shape[-1]


def write_weights(path: Path, model: onnx.ModelProto, network: Network) -> None:
    """Store `model`, from which the network was imported, with the weights that this has now."""
    learnt, model = (
        learnt_weights(model, network),
        onnx.ModelProto.FromString(inlined(model).SerializeToString()),
    )
    graph, tensors = model.graph, _tensors(model.graph)
    used = _used(graph)
    for place, slot in enumerate(network.program.weights):
        name, dtype = network.origin.tensors[slot]
        holder = tensors.get(name)
        # What the file derives from a learnt weight must not move with it, since it did not here.
        is_derived = isinstance(holder, onnx.NodeProto) and holder.op_type != "Constant"
        if holder is not None and (place in learnt or is_derived):
            tensor = onnx.numpy_helper.from_array(np.asarray(network.weights[place], dtype), name)
            if isinstance(holder, onnx.NodeProto):
                holder.CopyFrom(
                    onnx.helper.make_node("Constant", [], [name], holder.name, value=tensor)
                )
            else:
                holder.CopyFrom(tensor)
    stale = used - _used(graph)
    for entries in (graph.initializer, graph.input, graph.value_info):
        for entry in [entry for entry in entries if entry.name in stale]:
            entries.remove(entry)
    for node in [node for node in graph.node if stale.issuperset(node.output)]:
        graph.node.remove(node)
    data = model.SerializeToString()
    write_bytes(path, gzip.compress(data) if path.suffix == ".gz" else data)


def _tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.NodeProto]:
    """What defines each tensor that can be replaced on its own."""
    nodes = {node.output[0]: node for node in graph.node if len(node.output) == 1}
    return {**nodes, **{tensor.name: tensor for tensor in graph.initializer}}


def _used(graph: onnx.GraphProto) -> set[str]:
    outputs = [value.name for value in graph.output]
    return {*outputs, *(name for node in ancestors(graph, outputs) for name in reads(node))}
