"""Builds small ONNX models, and runs them in onnxruntime."""

import functools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

RUNTIME_ERRORS = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)
node = helper.make_node
ml = functools.partial(node, domain="ai.onnx.ml")


def model(nodes, shape, *, opset=17, dtype=onnx.TensorProto.FLOAT, producer="", **weights):
    """A graph from `x` to `y`. Lists of integers become int64, and other weights float32."""

    def tensor(name, value):
        array = np.asarray(value)
        keep = isinstance(value, np.ndarray) and array.dtype != np.float64
        return numpy_helper.from_array(
            array if keep or array.dtype.kind != "f" else array.astype(np.float32), name
        )

    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [tensor(name, value) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid("ai.onnx.ml", 1)] * any(n.domain == "ai.onnx.ml" for n in nodes)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name=producer)


def typed(nodes, shape, dtype, *, opset=17, **weights):
    """As `model`, with the input, the output and every weight in one type of float."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    proto = model(nodes, shape, opset=opset, dtype=kind)
    proto.graph.output[0].type.tensor_type.elem_type = kind
    for name, value in weights.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
    return proto


def dense(shape, classes=3, *, tail=(), seed=0, **options):
    """Flatten, Gemm, and then the operators of `tail`."""
    rng = np.random.default_rng(seed)
    names = [f"t{i}" for i in range(len(tail))] + ["y"]
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], names[:1])]
    nodes += [node(op, [a], [b]) for op, a, b in zip(tail, names, names[1:], strict=False)]
    w, b = rng.normal(size=(np.prod(shape[1:]), classes)), rng.normal(size=classes)
    return model(nodes, shape, w=w / np.sqrt(len(w)), b=b, **options)


def save(proto, path):
    path.write_bytes(proto.SerializeToString())
    return path


def run(source, x):
    """onnxruntime's output for a model or a file."""
    session = _session(source)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def run_all(source, **inputs):
    return _session(source).run(None, inputs)


def _session(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)
