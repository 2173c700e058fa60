"""Interval bound propagation (IBP) to train on. It leaves rounding out, so it proves nothing.

That makes a layer two products, of the center and of the radius.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._graph import kinds, tracing
from zono_jax._graph.inlining import inlined
from zono_jax._graph.program import Literal, Op, Program

_SUMS = {"add", "reduce_sum", "reduce_window_sum", "store", "convert_element_type", "concatenate"}
_SUMS |= {"reshape", "squeeze", "broadcast_in_dim", "transpose", "rev", "slice", "pad"}
"""Each element of their result is a sum of elements of their operands."""
_PRODUCTS = kinds.CONTRACTIONS | {"mul", "div"}
_AFFINE = _SUMS | _PRODUCTS | {"sub", "neg"}
_RISING = kinds.POOLS | {"max", "min", "logistic", "tanh", "erf"}


class Interval(NamedTuple):
    center: Array
    radius: Array


class Propagation(NamedTuple):
    """`gains` bounds each logit minus the label's.

    `entry` is what the first layer reads, and `hidden` what each ReLU does.
    """

    gains: Array
    entry: Interval
    hidden: list[Interval]


def program_of(f: Any, like: Array) -> Program | None:
    """`f` as a list of operations, or None if one of them has no rule here."""
    program = inlined(*tracing.trace(f, like), frozenset())
    program.ops = [op for op in program.ops if op.outputs]
    return program if all(_has_rule(program, op) for op in program.ops) else None


def _has_rule(program: Program, op: Op) -> bool:
    varying = program.varying_inputs(op)
    if not varying:
        return op.call.primitive is not None or op.name == "store"
    if op.name in _PRODUCTS and (varying[1:] or (op.name == "div" and varying[0] != op.inputs[0])):
        return False
    return op.name in _AFFINE | _RISING and jnp.issubdtype(op.call.results[0].dtype, jnp.floating)


def propagate(program: Program, box: Interval, label: Array) -> Propagation:
    """The last layer is folded into the differences between the logits."""
    values = _run(program.ops, program.weights | {0: box})
    tail, start = _last_layer(program)
    last = values[start]
    slopes = jax.jacrev(lambda x: _run(tail, values | {start: x})[program.output].ravel())(
        jnp.zeros(last.center.shape, last.center.dtype)
    ).reshape(-1, last.center.size)
    logits = values[program.output].center.ravel()
    gains = logits - logits[label] + jnp.abs(slopes - slopes[label][None]) @ last.radius.ravel()

    def read_by(ops: Iterable[Op]) -> list[Interval]:
        return [values[x] for op in ops for x in program.varying_inputs(op)]

    entries = read_by(op for op in program.ops if op.name in kinds.CONTRACTIONS)
    return Propagation(gains, (*entries, box)[0], read_by(filter(_is_relu, program.ops)))


def _last_layer(program: Program) -> tuple[list[Op], int]:
    """The affine operations from the last contraction on, and the variable that they start from."""
    makers = {y: op for op in program.ops for y in op.outputs}
    tail: list[Op] = []
    start = program.output
    while (op := makers.get(start)) and op.name in _AFFINE:
        if len(varying := program.varying_inputs(op)) != 1:
            break
        tail, start = [op, *tail], varying[0]
        if op.name in kinds.CONTRACTIONS:
            break
    return tail, start


def _run(ops: list[Op], values: dict[int, Any]) -> dict[int, Any]:
    for op in ops:
        given = [x.array if isinstance(x, Literal) else values[x] for x in op.inputs]
        is_interval = any(isinstance(x, Interval) for x in given)
        result = _bound(op, given) if is_interval else _apply(op, *given)
        values.update(zip(op.outputs, result if type(result) is list else [result], strict=True))
    return values


def _bound(op: Op, given: list[Any]) -> Interval:
    def each(of_interval: Any, of_constant: Any = lambda x: x) -> list[Array]:
        return [of_interval(x) if isinstance(x, Interval) else of_constant(x) for x in given]

    if op.name in _RISING:
        lower = _apply(op, *each(lambda x: x.center - x.radius))
        upper = _apply(op, *each(lambda x: x.center + x.radius))
        return Interval((upper + lower) / 2, (upper - lower) / 2)
    radii = each(lambda x: x.radius, jnp.abs if op.name in _PRODUCTS else jnp.zeros_like)
    radius = sum(radii[1:], radii[0]) if op.name in ("sub", "neg") else _apply(op, *radii)
    return Interval(_apply(op, *each(lambda x: x.center)), radius)


def _apply(op: Op, *operands: Any) -> Any:
    if op.name == "store":
        return operands[0]
    if _is_relu(op):
        return jax.nn.relu(operands[isinstance(op.inputs[0], Literal)])
    return op.call.bind(*operands)


def _is_relu(op: Op) -> bool:
    zeros = [x for x in op.inputs if isinstance(x, Literal) and x.array == 0]
    return op.name == "max" and len(zeros) == 1
