"""The file of each network that a query declares, imported with the query's shapes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from spec_jax import formulas
from spec_jax.formulas import Query

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._formats.onnx import Network, Port, Runtime, import_network, read_model
from ..._formats.onnx.file import checked_copy
from ..._formats.onnx.signature import find_outputs
from .listing import Given, Task

Shape = tuple[int, ...]


class Loaded(NamedTuple):
    """A file, our import of it, and the file itself in onnxruntime."""

    path: Path
    network: Network
    runtime: Runtime


def load_networks(query: Query, task: Task, output: str | None) -> list[Loaded]:
    """In the order of their declarations. Those that are `equal-to` another are that one."""
    with blame(task.query):
        files = _files(query, task)
    loaded: dict[str | None, Loaded] = {}
    for declared in query.networks:
        if declared.equal_to is not None:
            loaded[declared.name] = loaded[declared.equal_to]
            continue
        model = model_of(files[declared.name])
        with blame(path := files[declared.name].path):
            _fix_axes(model.graph, declared)
            network = _imported(model, declared, output)
            for port in network.inputs:
                if port.dtype != "float32":
                    raise InputError(f"its {port.name} is {port.dtype}, and a query is on floats.")
        runtime = Runtime(model, [port.name for port in network.outputs])
        loaded[declared.name] = Loaded(path, network, runtime)
        with blame(task.query):
            if query.in_float32:
                _check_float32(model.graph, network, path)
            _check("input", declared, declared.inputs, network.inputs, path)
            _check("output", declared, declared.outputs, network.outputs, path)
    return list(loaded.values())


def _files(query: Query, task: Task) -> dict[str | None, Given]:
    declared = {network.name: network for network in query.networks}
    needed = [name for name, network in declared.items() if network.equal_to is None]
    if not query.versioned and len(task.networks) > 1:
        raise InputError("version 1.0 has one network, so give --network once.")
    files: dict[str | None, Given] = {}
    for given in task.networks:
        if given.name is None and len(needed) > 1:
            raise InputError("it has several networks, so give each as --network NAME=MODEL.onnx.")
        name = given.name if given.name is not None and query.versioned else needed[0]
        if name not in declared:
            known = " or ".join(map(str, declared))
            raise InputError(f"its network is called {known}, and not {name}.")
        if files.setdefault(name, given).path != given.path:
            raise InputError(f"its network {name} is given two files.")
    if missing := [name for name in needed if name not in files]:
        raise InputError(f"its network {missing[0]} needs --network {missing[0]}=MODEL.onnx.")
    for name, given in files.items():
        if (other := declared[name].equal_to) and model_of(given) != model_of(files[other]):
            raise InputError(
                f"{name} is equal-to {other}, but {given.path} is not {files[other].path}."
            )
    return files


def model_of(given: Given) -> onnx.ModelProto:
    """A model that is ours to change."""
    with blame(given.path):
        return read_model(given.path) if given.model is None else checked_copy(given.model)


def _imported(model: onnx.ModelProto, declared: formulas.Network, output: str | None) -> Network:
    network = import_network(model, output)
    is_more = sum(tensor.size for tensor in declared.outputs) > network.outputs[0].size
    # The first output has the same variables in a query that declares all of them.
    if is_more and output == find_outputs(model.graph, None)[0]:
        return import_network(model)
    return network


def _fix_axes(graph: onnx.GraphProto, declared: formulas.Network) -> None:
    """Gives the inputs the query's shapes, where that is more than a batch of one.

    Each becomes a batch of one that is reshaped, so that the graph is imported as a whole.
    """
    weights = {tensor.name for tensor in graph.initializer}
    values = [value for value in graph.input if value.name not in weights]
    if len(values) != len(declared.inputs):
        return
    for value, tensor in zip(values, declared.inputs, strict=True):
        axes = tuple(max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim)
        shape = _filled(axes, tensor.shape) if declared.name else _solved(axes, tensor.size)
        is_one = shape is not None and len(shape) > 1 and shape[0] == 1 and all(axes[1:])
        if shape is None or is_one or axes == shape[:1]:
            continue
        name, sizes = value.name, f"{value.name} (the query's shape)"
        outer = (1, *(tensor.shape if declared.name else shape))
        kind = value.type.tensor_type.elem_type
        value.CopyFrom(onnx.helper.make_tensor_value_info(f"{name} (of the query)", kind, outer))
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(shape, np.int64), sizes))
        graph.node.insert(0, onnx.helper.make_node("Reshape", [value.name, sizes], [name]))


def _filled(axes: Shape, shape: Shape) -> Shape | None:
    """The declared shape, if it fits the axes, where 0 is open. It may leave out a batch axis."""
    shape = (1, *shape) if len(shape) == len(axes) - 1 else shape
    fits = len(shape) == len(axes) and all(a in (0, n) for a, n in zip(axes, shape, strict=True))
    return shape if fits and shape else None


def _solved(axes: Shape, size: int) -> Shape | None:
    """The only shape of this size that fits the axes. An open first one of several is 1."""
    axes = (axes[0] or 1, *axes[1:]) if len(axes) > 1 else axes
    shape = tuple(n or size // math.prod(filter(None, axes)) for n in axes)
    return shape if axes and axes.count(0) <= 1 and math.prod(shape) == size else None


def _check_float32(graph: onnx.GraphProto, network: Network, path: Path) -> None:
    """VNN-LIB 2.0 asks that a query's types are the file's, unless they are `real`."""
    names = {port.name for port in network.inputs + network.outputs}
    for value in (*graph.input, *graph.output):
        kind = value.type.tensor_type.elem_type
        if value.name in names and kind not in (onnx.TensorProto.FLOAT, onnx.TensorProto.UNDEFINED):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
            raise InputError(
                f"it declares float32, and {value.name} of {path} is {dtype}. Declare the tensors "
                "real."
            )


def _check(
    end: str,
    declared: formulas.Network,
    tensors: Sequence[formulas.Tensor],
    ports: Sequence[Port],
    path: Path,
) -> None:
    """Version 1.0 has only sizes. In 2.0 the axes have to agree too, but for those of size 1."""
    parts = ", ".join(f"{port.name} {list(port.shape)}" for port in ports[:8])
    more = f": {parts}." if len(ports) > 1 else "."
    if end == "output" and len(ports) > 1:
        more += " --output NAME picks one."
    if declared.name is None:
        if (size := sum(port.size for port in ports)) != tensors[0].size:
            raise InputError(f"it declares {tensors[0].size} {end}s, and {path} has {size}{more}")
        return
    if len(tensors) != len(ports):
        raise InputError(f"it declares {len(tensors)} {end}s, and {path} has {len(ports)}{more}")
    for tensor, port in zip(tensors, ports, strict=True):
        if [n for n in tensor.shape if n != 1] != [n for n in port.shape if n != 1]:
            raise InputError(
                f"its {end} {tensor.name} has the shape {list(tensor.shape)}, and that of {path} "
                f"is {list(port.shape)} for one example."
            )
