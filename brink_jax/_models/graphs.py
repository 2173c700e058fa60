"""An ONNX graph as a classifier: imported where it can be, and else through onnxruntime."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import onnx

from .._base.blame import listed
from .._base.errors import InputError, Unsupported
from .._formats.data.pixels import show
from .._formats.onnx import Network, Session, import_network, signature
from .._formats.onnx.network import note_precision
from .adapted import Adapted, Choices, count_classes, deferred
from .black_box import BlackBox
from .layout import Layout, find_layout

#: A graph that ends in one of these has normalised its outputs only if it holds a softmax.
_UNBOUNDED = {"Gemm", "MatMul", "Conv", "Add", "Relu", "LinearClassifier", "LinearRegressor"}


def adapt_graph(model: onnx.ModelProto, choices: Choices) -> Adapted:
    signature.only_output(signature.find_outputs(model.graph, choices.output))
    if (sizes := signature.open_sizes(model.graph)) is None:
        return _adapt(model, choices, None)

    def for_shape(shape: tuple[int, ...]) -> Adapted:
        layout = _fitting(sizes, shape, choices.layout)
        assert layout.own is not None
        rule = f"{show(layout.own)}, from the data, since the file leaves sizes open"
        return _adapt(signature.with_sizes(model, layout.own), choices, (layout, rule))

    return deferred(for_shape)


def _fitting(sizes: tuple[int | None, ...], shape: tuple[int, ...], order: str | None) -> Layout:
    """The one way in which inputs of `shape` fill the `sizes` that a file has left open."""
    ways = {"hwc": shape}
    if len(shape) == 3:
        ways = {"hwc": shape, "chw": (shape[2], *shape[:2])}
        ways = {"hwc": shape[:2]} if (len(sizes), shape[2]) == (2, 1) else ways
    fits = [
        Layout(own, way, shape)
        for way, own in ways.items()
        if (len(ways) == 1 or order in (None, way)) and len(own) == len(sizes)
        if all(size in (None, n) for size, n in zip(sizes, own, strict=True))
    ]
    told = "×".join(str(size or "any") for size in sizes)
    if not fits:
        raise InputError(f"it takes inputs of {told}, and these are {show(shape)}.")
    if len(fits) > 1:
        raise InputError(
            f"its input of {told} does not show which axis holds the channels. "
            "Give --layout hwc or chw."
        )
    return fits[0]


def _adapt(model: onnx.ModelProto, choices: Choices, settled: tuple[Layout, str] | None) -> Adapted:
    inputs, network, session = signature.find_inputs(model.graph), None, None
    deciding = None if choices.output or choices.outputs else signature.find_deciding(model.graph)
    try:
        network = import_network(model, deciding or choices.output)
    except Unsupported as refusal:
        cause = str(refusal)
    if network is None:
        session = _session(model, choices.output, cause)
    elif choices.as_written and network.origin.other_floats:
        cause = f"it computes in {network.origin.other_floats[0]}"
        with contextlib.suppress(InputError):
            session = _session(model, choices.output, cause)

    if session is not None:
        shapes, adapted = session.shapes, _from_session(session, choices, cause)
    else:
        assert network is not None
        shapes, adapted = [port.shape for port in network.inputs], adapt_imported(network, choices)
    layout, rule = settled or _layout(model, inputs, shapes, choices.layout)
    rules = {"layout": rule} | adapted.rules
    if whole := [value.name for value in inputs if value.type_name in ("int32", "int64", "bool")]:
        rules["whole_numbers"] = f"values are rounded to the nearest for {listed(whole)}"
    classes = None if choices.regression else signature.find_classes(model.graph)
    features = [
        value.name if math.prod(shape) == 1 else f"{value.name}[{i}]"
        for value, shape in zip(inputs, shapes, strict=True)
        for i in range(math.prod(shape) if len(inputs) > 1 else 0)
    ]
    return adapted._replace(
        layout=layout,
        rules=rules,
        classes=classes if classes and len(classes) == adapted.n_classes else None,
        features=tuple(features) or None,
    )


def _layout(
    model: onnx.ModelProto,
    inputs: Sequence[signature.Input],
    shapes: Sequence[tuple[int, ...]],
    given: str | None,
) -> tuple[Layout, str]:
    if len(inputs) == 1:
        return find_layout(shapes[0], given, str(model.producer_name))
    size = sum(map(math.prod, shapes))
    rule = f"a row of {size} values, with its inputs in turn: {listed(v.name for v in inputs)}"
    return Layout((size,), "hwc", (size,)), rule


def _session(model: onnx.ModelProto, output: str | None, cause: str) -> Session:
    try:
        return Session(model, output)
    except ImportError:
        raise InputError(f"{cause}\nInstall onnxruntime to run it as a black box.") from None
    except InputError as error:
        raise InputError(f"{cause}\n{error}") from error


_OPEN = Layout(None, "hwc", None)


def _from_session(session: Session, choices: Choices, cause: str) -> Adapted:
    rules = {"runtime": f"onnxruntime: {cause.rstrip('.')}"}
    if choices.outputs is not None:
        rules["outputs"] = f"{choices.outputs}, as given"
    if session.takes_levels:
        rules["pixels"] = "0–255, since its input is uint8"
    box = BlackBox(session, max(session.n_outputs, 2), choices.outputs)
    return Adapted(box, _OPEN, choices.outputs and "logits", box.n_classes, rules)


def adapt_imported(network: Network, choices: Choices) -> Adapted:
    """All but the layout."""
    note_precision(network)
    outputs, head = choices.outputs, None
    rules = {"outputs": f"{outputs}, as given"} if outputs else {}
    if outputs != "logits":
        network, head = network.without_head()
    (port,) = network.outputs
    if port.dtype != "float32":
        raise InputError(
            f"its output {port.name} holds {'labels' if port.dtype == 'int32' else 'booleans'}, "
            "and not scores. Export the model with its scores, and pick them with --output NAME."
        )
    n_classes, is_lone = count_classes(port.shape, choices.regression), port.size == 1
    has_softmax = any(
        step.operator == "Softmax" or dict(step.attributes).get("post_transform", "NONE") != "NONE"
        for step in network.program.steps
    )
    if head is not None:
        outputs, rules["outputs"] = "logits", f"logits, before its final {head}"
    elif outputs is None and network.last_operator in _UNBOUNDED and not (is_lone or has_softmax):
        outputs, rules["outputs"] = "logits", f"logits, since it ends in {network.last_operator}"
    if is_lone and not choices.regression:
        rules["lone_output"] = "it speaks for class 1, against class 0"
    is_plain = [port.dtype for port in network.inputs] == ["float32"]
    return Adapted(network if is_plain else _OnRow(network), _OPEN, outputs, n_classes, rules, head)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _OnRow:
    """A network on one row of floats, which holds its inputs in turn."""

    network: Network

    def __call__(self, x: jax.Array) -> jax.Array:
        ports, row = self.network.inputs, x.reshape(-1)
        ends = itertools.accumulate(port.size for port in ports)
        parts = (
            row[end - p.size : end].reshape(p.shape) for p, end in zip(ports, ends, strict=True)
        )
        return self.network(*map(_typed, parts, (port.dtype for port in ports)))


def _typed(x: jax.Array, dtype: str) -> jax.Array:
    if dtype == "float32":
        return x
    return jnp.abs(x) > 0.5 if dtype == "bool" else jnp.round(x).astype(dtype)
