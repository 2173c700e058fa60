"""zono_jax's DeepZ, under `vmap` with and without `jit`."""

import itertools
import math
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

import brink_jax
import zono_jax

from . import clock
from .program import Program


def certify(
    network: str, images: str, eps: float, batch_size: int, count: int = 100, bare: bool = False
) -> dict[str, Any]:
    """Certifies `count` images, `batch_size` at a time."""
    model, data = jax.device_put(brink_jax.load_classifier(network)), brink_jax.load_dataset(images)
    batches = np.arange(count).reshape(-1, batch_size) % len(data)
    calls = [(model, data.x[i] / np.float32(255), data.y[i], eps) for i in batches]
    mapped = jax.vmap(zono_jax.certify, (None, 0, 0, None))
    if bare:
        _, first = clock.once(lambda: jax.block_until_ready(mapped(*calls[0])))
        results, seconds = clock.fastest(lambda: jax.block_until_ready([mapped(*x) for x in calls]))
        figures = {"seconds": seconds, "compile_seconds": first - seconds / len(calls)}
    else:
        results, figures = Program(mapped, *calls[0]).time(*calls)
    return figures | {
        "count": count,
        "operations": _nominal_operations(network) if network.endswith(".onnx") else None,
        "result": f"{sum(int(result.verified.sum()) for result in results)} verified",
        "setting": f"batch {batch_size}",
    }


def write_network(path: str, depth: int) -> dict[str, Any]:
    """Writes an MNIST network with `depth` layers of 100 ReLUs, and random weights."""
    source, widths = np.random.default_rng(0), [784, *[100] * depth, 10]
    nodes, weights = [helper.make_node("Flatten", ["x"], ["in0"])], []
    for i, shape in enumerate(itertools.pairwise(widths)):
        weight = source.standard_normal(shape, np.float32) / math.sqrt(shape[0])
        weights.append(numpy_helper.from_array(weight, f"w{i}"))
        weights.append(numpy_helper.from_array(source.standard_normal(shape[1], "f") / 10, f"b{i}"))
        nodes.append(helper.make_node("Gemm", [f"in{i}", f"w{i}", f"b{i}"], [f"out{i}"]))
        nodes.append(helper.make_node("Relu", [f"out{i}"], [f"in{i + 1}"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, 28, 28])
    y = helper.make_tensor_value_info(f"out{depth}", onnx.TensorProto.FLOAT, [1, 10])
    graph = helper.make_graph(nodes[:-1], "deep", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return {}


def _nominal_operations(network: str) -> int:
    """Those of a dense zonotope: each layer after the first ReLU maps each symbol so far."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(network)).graph
    sizes = {each.name: math.prod(each.dims) for each in graph.initializer}
    kernels = {each.name: math.prod(each.dims[1:]) for each in graph.initializer}
    for each in (*graph.input[:1], *graph.value_info, *graph.output):
        sizes[each.name] = math.prod(n.dim_value for n in each.type.tensor_type.shape.dim[1:])
    inputs, neurons, total = sizes[graph.input[0].name], 0, 0
    for node in graph.node:
        if node.op_type == "Relu":
            neurons += sizes[node.output[0]]
        elif node.op_type == "Gemm" and neurons:
            total += 2 * (inputs + neurons) * sizes[node.input[1]]
        elif node.op_type == "Conv" and neurons:
            total += 2 * (inputs + neurons) * sizes[node.output[0]] * kernels[node.input[1]]
    return total
