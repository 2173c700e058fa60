"""An ONNX model as a callable pytree on one example."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from ..._base.blame import blame, listed
from ..._base.errors import InputError
from .file import read_model
from .functions import inlined
from .operators import Unsupported
from .operators.base import is_float, working_type
from .program import Literal, Program, Step
from .signature import FLOATS, Input, find_classes, find_inputs, find_outputs, without_batch
from .translate import translate

_STATIC = {"static": True}
_WHOLE = (onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


@dataclass(frozen=True)
class Origin:
    """What the file says of itself. All are equal, so that they never cause another compilation.

    Attributes:
        producer: Who wrote the file.
        classes: The name of each class, if the file has them.
        other_floats: The types besides float32 in which it computes, such as "float16".
        tensors: The name and the type in the file of each weight, by its slot.
    """

    producer: str = field(compare=False)
    classes: tuple[str, ...] | None = field(compare=False)
    other_floats: tuple[str, ...] = field(compare=False)
    tensors: dict[int, tuple[str, np.dtype]] = field(compare=False)


@dataclass(frozen=True)
class Port:
    """An input or an output.

    Attributes:
        name: Its name in the file. Ports that differ in this alone are equal.
        shape: Its shape for one example.
        whole: Its shape in the graph, with the batch axis of 1 if it has one.
        dtype: "float32", "int32" or "bool": the type in which it is held.
    """

    name: str = field(compare=False)
    shape: tuple[int, ...]
    whole: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Maps one example, in the file's own layout, to its output. Neither has a batch axis.

    It takes an argument for each of `inputs`, and returns a tuple if it has several `outputs`.
    Floats go in and come out as float32, and in between they round as the file's types do.
    Only the weights are leaves, so one compiled function serves all files of one architecture.
    """

    weights: tuple[jax.Array, ...]
    program: Program = field(metadata=_STATIC)
    inputs: tuple[Port, ...] = field(metadata=_STATIC)
    outputs: tuple[Port, ...] = field(metadata=_STATIC)
    origin: Origin = field(metadata=_STATIC)

    def __call__(self, x: jax.Array, *others: jax.Array) -> Any:
        if 1 + len(others) != len(self.inputs):
            raise InputError(
                f"the network takes {len(self.inputs)} inputs "
                f"({listed(port.name for port in self.inputs)}), not {1 + len(others)}."
            )
        xs = [_fitted(*pair) for pair in zip((x, *others), self.inputs, strict=True)]
        floats = max((x.dtype for x in xs if is_float(x.dtype)), default=np.dtype(np.float32))
        weights = [jnp.asarray(w, floats) if is_float(w.dtype) else w for w in self.weights]
        xs = [x.astype(floats) if is_float(x.dtype) else x for x in xs]
        # The file's products, on a TPU too. A narrow cast in it may meet weights that were widened.
        with jax.default_matmul_precision("highest"), jax.numpy_dtype_promotion("standard"):
            results = zip(self.program.run(weights, *xs), self.outputs, strict=True)
        ys = tuple(y.reshape(port.shape) for y, port in results)
        return ys if len(ys) > 1 else ys[0]

    def __repr__(self) -> str:
        takes, gives = (
            ", ".join(str(port.shape) for port in ports) for ports in (self.inputs, self.outputs)
        )
        return f"Network({takes} -> {gives}, {len(self.program.steps)} nodes)"

    @property
    def input_shape(self) -> tuple[int, ...]:
        return _only(self.inputs, "inputs").shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return _only(self.outputs, "outputs").shape

    @property
    def batched(self) -> bool:
        """Whether the file's first input has a batch axis."""
        return self.inputs[0].shape != self.inputs[0].whole


def networks_in(model: Any) -> list[Network]:
    """Those among the parts of a pytree, such as a classifier."""
    return list(filter(_is_network, jax.tree.leaves(model, _is_network)))


def with_networks(model: Any, change: Callable[[Network], Network]) -> Any:
    """The pytree with each of those changed."""
    return jax.tree.map(lambda x: change(x) if _is_network(x) else x, model, is_leaf=_is_network)


def _is_network(part: Any) -> bool:
    return isinstance(part, Network)


def _only(ports: tuple[Port, ...], kind: str) -> Port:
    if len(ports) > 1:
        raise InputError(f"the network has several {kind} ({listed(p.name for p in ports)}).")
    return ports[0]


def _fitted(x: Any, port: Port) -> jax.Array:
    if jnp.shape(x) != port.shape:
        raise InputError(
            f"the network takes one example of shape {port.shape} as {port.name}, not "
            f"{jnp.shape(x)}. Use jax.vmap for a batch."
        )
    x = jnp.asarray(x)
    kind, words = _KINDS[port.dtype]
    if not jnp.issubdtype(x.dtype, kind):
        raise InputError(f"the network takes {words} as {port.name}, not {x.dtype}.")
    return (x if x.dtype == np.float64 else x.astype(port.dtype)).reshape(port.whole)


_KINDS = {
    "float32": (np.floating, "floats"),
    "int32": (np.integer, "whole numbers"),
    "bool": (np.bool_, "booleans"),
}


def load_onnx(
    path: str | os.PathLike[str], *, output: str | Sequence[str] | None = None
) -> Network:
    """Imports an ONNX file, or raises a `ValueError` that names the file and the cause."""
    with blame(path):
        return import_network(read_model(Path(path)), output)


def import_network(model: onnx.ModelProto, output: str | Sequence[str] | None = None) -> Network:
    model = inlined(model)
    inputs, names = find_inputs(model.graph), find_outputs(model.graph, output)
    for value in inputs:
        if value.element_type not in (*FLOATS, *_WHOLE):
            raise Unsupported(
                f"its input {value.name} is {value.type_name}, and Brink imports models of "
                "floats, int32, int64 and booleans."
            )
    whole = _translate(model, inputs, names)
    ports = whole.inputs + whole.outputs
    batch, *others = {port.whole[0] if len(port.whole) > 1 else 1 for port in ports}
    return whole if others or batch == 1 else _one_of_batch(model, inputs, whole, batch)


def _translate(
    model: onnx.ModelProto, inputs: list[Input], names: list[str], fixed_batch: int | None = None
) -> Network:
    types = [onnx.helper.tensor_dtype_to_np_dtype(value.element_type) for value in inputs]
    fed = {value.name: (value.smallest, dtype) for value, dtype in zip(inputs, types, strict=True)}
    program, weights, results, floats, tensors = translate(
        model, fed, names, fixed_batch=fixed_batch
    )
    takes = [
        Port(value.name, value.example, value.smallest, working_type(dtype).name)
        for value, dtype in zip(inputs, types, strict=True)
    ]
    gives = [
        Port(name, without_batch(y.shape, 1), y.shape, y.dtype.name)
        for name, y in zip(names, results, strict=True)
    ]
    if empty := [port for port in gives if port.size == 0]:
        raise InputError(f"its output {empty[0].name} is empty, with the shape {empty[0].whole}.")
    others = tuple(sorted(floats - {"float32"}))
    origin = Origin(str(model.producer_name), find_classes(model.graph), others, tensors)
    return Network(tuple(map(jax.device_put, weights)), program, (*takes,), (*gives,), origin)


def _one_of_batch(
    model: onnx.ModelProto, inputs: list[Input], whole: Network, batch: int
) -> Network:
    """A graph with a fixed batch size as one for a single example, checked against the original."""
    singles = [value._replace(shape=(1, *value.smallest[1:])) for value in inputs]
    with contextlib.suppress(InputError):
        one = _translate(model, singles, [port.name for port in whole.outputs], batch)
        if one.outputs == tuple(map(_single, whole.outputs)) and _agrees(one, whole):
            return one
    if _agrees(one := _on_copies(whole), whole):
        return one
    raise Unsupported(
        f"its batch size is fixed at {batch}, and its examples cannot be run one at a time. "
        "Export it with a batch size of 1."
    )


def _single(port: Port) -> Port:
    return replace(port, shape=port.whole[1:], whole=(1, *port.whole[1:]))


def _on_copies(whole: Network) -> Network:
    """For a batch size that is built into the graph: the first result for a batch of copies."""
    program, (zero, one) = whole.program, (Literal.of(np.array([end])) for end in (0, 1))
    copy = [
        Step("Expand", (), (slot, Literal.of(np.array(port.whole))), (slot,))
        for slot, port in enumerate(whole.inputs)
    ]
    first = [Step("Slice", (), (slot, zero, one), (slot,)) for slot in program.outputs]
    return replace(
        whole,
        program=program._replace(steps=(*copy, *program.steps, *first)),
        inputs=tuple(map(_single, whole.inputs)),
        outputs=tuple(map(_single, whole.outputs)),
    )


def _agrees(one: Network, whole: Network) -> bool:
    """Whether each example of a random batch gets the same outputs alone as among the others."""
    rng = np.random.default_rng(0)
    draws = [(rng.random(port.whole, np.float32), port.dtype) for port in whole.inputs]
    xs = [(x if dtype == "float32" else x > 0.5).astype(dtype) for x, dtype in draws]
    results = jax.jit(lambda f, g, xs: (f(*xs), jax.vmap(g)(*xs)))(whole, one, xs)
    return all(
        np.allclose(alone, together, rtol=0, atol=1e-4 * np.abs(together).max())
        for together, alone in zip(*map(jax.tree.leaves, jax.device_get(results)), strict=True)
    )
