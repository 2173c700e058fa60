"""An ONNX model as a callable pytree on one example."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from .._blame import blame
from .._errors import InputError
from .file import read_model
from .operators import Unsupported
from .operators.layers import softmax_groups
from .program import Program, Step
from .signature import Signature, find_signature
from .translate import translate

#: These keep the values and their order.
_RESHAPES = {"Identity", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_STATIC = {"static": True}


@dataclass(frozen=True)
class Origin:
    """Who wrote the file. All origins are equal, so that they never cause another compilation."""

    producer: str = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Maps one example, in the file's own layout, to its output. Neither has a batch axis.

    Only the weights are leaves, so one compiled function serves all files of one architecture.
    """

    weights: tuple[jax.Array, ...]
    program: Program = field(metadata=_STATIC)
    input_shape: tuple[int, ...] = field(metadata=_STATIC)
    output_shape: tuple[int, ...] = field(metadata=_STATIC)
    batched: bool = field(metadata=_STATIC)
    origin: Origin = field(metadata=_STATIC)

    def __call__(self, x: jax.Array) -> jax.Array:
        if x.shape != self.input_shape:
            raise InputError(
                f"the network takes one example of shape {self.input_shape}, not {x.shape}. "
                "Use jax.vmap for a batch."
            )
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise InputError(f"the network takes floats, not {x.dtype}.")
        x = jnp.asarray(x)
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        weights = [w if w.dtype == bool else jnp.asarray(w, x.dtype) for w in self.weights]
        (y,) = self.program.run(weights, x.reshape((1,) * self.batched + x.shape))
        return y.reshape(self.output_shape)

    def __repr__(self) -> str:
        return (
            f"Network({self.input_shape} -> {self.output_shape}, {len(self.program.steps)} nodes)"
        )

    @property
    def last_operator(self) -> str | None:
        """The last operator that changes the values."""
        step = _source(self.program, self.program.outputs[0])
        return None if step is None else step.operator

    def without_head(self) -> tuple["Network", str | None]:
        """The network without a final softmax, or a lone output's sigmoid, and that one's name."""
        step = _source(self.program, self.program.outputs[0])
        if step is not None and step.operator == "Log":
            step = _source(self.program, step.inputs[0])
            step = step if step is not None and step.operator == "Softmax" else None
        if step is None or not isinstance(slot := step.inputs[0], int):
            return self, None
        steps = self.program.steps[: self.program.steps.index(step)]
        cut = self.program._replace(steps=steps, outputs=(slot,))
        size = math.prod(self.output_shape)
        if step.operator in ("Softmax", "LogSoftmax") and size > 1:
            shape = _output_shape(cut, self.weights, (1,) * self.batched + self.input_shape)
            attributes = dict(step.attributes)
            axes = softmax_groups(shape, attributes.get("axis"), attributes["opset"])
            # Only one softmax over all outputs keeps their order.
            if math.prod(shape[axis] for axis in axes) == size:
                return replace(self, program=cut), step.operator
        if step.operator == "Sigmoid" and size == 1:
            return replace(self, program=cut), step.operator
        return self, None


def load_onnx(path: str | os.PathLike[str]) -> Network:
    """Imports an ONNX file, or raises a `ValueError` that names the file and the cause."""
    with blame(path):
        return import_network(read_model(Path(path)))


def import_network(model: onnx.ModelProto) -> Network:
    signature = find_signature(model.graph)
    if signature.element_type != onnx.TensorProto.FLOAT:
        names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
        raise Unsupported(
            f"its input is {names.get(signature.element_type, 'of an unknown type')}, and we "
            "import float32 models only."
        )
    shape = tuple(size or 1 for size in signature.shape)
    whole = _translate(model, signature, shape)
    batch, out = shape[0], whole.output_shape
    out_batched = len(out) > 1 and out[0] == batch
    if len(shape) == 1 or (batch > 1 and not out_batched):
        return replace(whole, output_shape=out[1:] if len(out) > 1 and out[0] == 1 else out)
    one = whole if batch == 1 else _one_of_batch(model, signature, whole)
    return replace(
        one, input_shape=shape[1:], output_shape=out[1:] if out_batched else out, batched=True
    )


def _translate(
    model: onnx.ModelProto,
    signature: Signature,
    shape: tuple[int, ...],
    fixed_batch: int | None = None,
) -> Network:
    program, arrays = translate(
        model, signature.input, shape, [signature.output], fixed_batch=fixed_batch
    )
    weights = tuple(map(jax.device_put, arrays))
    out = _output_shape(program, weights, shape)
    return Network(weights, program, shape, out, False, Origin(str(model.producer_name)))


def _output_shape(
    program: Program, weights: tuple[jax.Array, ...], shape: tuple[int, ...]
) -> tuple[int, ...]:
    x = jax.ShapeDtypeStruct(shape, jnp.float32)
    (y,) = jax.eval_shape(lambda weights, x: program.run(weights, x), weights, x)
    if y.dtype != jnp.float32 or y.size == 0:
        raise InputError(f"its output is {y.dtype} of shape {y.shape}, and not float32 scores.")
    return y.shape


def _one_of_batch(model: onnx.ModelProto, signature: Signature, whole: Network) -> Network:
    """A graph with a fixed batch size as one for a single example, checked against the original."""
    batch, *example = whole.input_shape
    refusal = Unsupported(
        f"its batch size is fixed at {batch}, and its examples cannot be run one at a time. "
        "Export it with a batch size of 1."
    )
    try:
        one = _translate(model, signature, (1, *example), fixed_batch=batch)
    except InputError as error:
        raise refusal from error
    if one.output_shape != (1, *whole.output_shape[1:]):
        raise refusal
    xs = np.random.default_rng(0).random(whole.input_shape, np.float32)
    with jax.default_matmul_precision("highest"):
        together, alone = jax.jit(lambda f, g, xs: (f(xs), jax.vmap(g)(xs[:, None])[:, 0]))(
            whole, one, xs
        )
    if not np.allclose(alone, together, rtol=0, atol=1e-4 * np.abs(together).max()):
        raise refusal
    return one


def _source(program: Program, slot: object) -> Step | None:
    """The step that computed a slot's values, looking through reshapes."""
    for step in reversed(program.steps):
        if slot in step.outputs:
            if step.operator not in _RESHAPES:
                return step
            slot = step.inputs[0]
    return None
