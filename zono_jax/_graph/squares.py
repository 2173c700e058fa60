"""Writes `x @ x` as a sum of squares, since a product of two operands may be negative."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
from jax import Array, lax

from zono_jax._floats import formats
from zono_jax._floats.formats import Format, Precision
from zono_jax._graph import tracing
from zono_jax._graph.precision import cast
from zono_jax._graph.program import Call, Op, Program, Type


def write_out_squares(program: Program, opaque: frozenset[str]) -> None:
    """Each step rounds as the product did. Operations named in `opaque` stay as they are."""
    is_free = opaque.isdisjoint({"dot_general", "square", "reduce_sum"})
    program.ops = [
        step
        for op in program.ops
        for step in (_steps(program, op) if is_free and _is_sum_of_squares(op) else [op])
    ]


def _is_sum_of_squares(op: Op) -> bool:
    if op.name != "dot_general" or op.inputs[0] != op.inputs[1] or not op.call.varies:
        return False
    summed, batch = ([list(axes) for axes in pair] for pair in op.call.params["dimension_numbers"])
    (shape, dtype), _ = op.call.operands
    kept = [axis for axis in range(len(shape)) if axis not in summed[0]]
    return dtype.kind == "f" and summed[0] == summed[1] and batch == [kept, kept]


def _steps(program: Program, op: Op) -> list[Op]:
    (kind, _), (result,) = op.call.operands, op.call.results
    precision, axes = op.call.precision or Precision(), op.call.params["dimension_numbers"][0][0]
    # A product of two roundings of x lies between their squares.
    steps: list[tuple[Call, Format | None]] = [
        (cast(kind, kind.dtype), formats.if_coarser(kind.dtype, *precision.operands)),
        (_call(lax.square, kind), precision.result),
        (_call(partial(lax.reduce_sum, axes=tuple(axes)), kind), precision.sums),
        (cast(result, result.dtype), precision.result),
    ]
    ops, x = [], op.inputs[0]
    for call, target in steps:
        if target or call.name != "convert_element_type":
            y = program.variable(call.results[0], varies=True)
            noted = Precision(target) if target else None
            ops.append(Op(replace(call, varies=True, precision=noted), (x,), (y,)))
            x = y
    return [*ops[:-1], ops[-1]._replace(outputs=op.outputs)]


def _call(f: Callable[[Array], Array], kind: Type) -> Call:
    closed = jax.make_jaxpr(f)(jax.ShapeDtypeStruct(*kind))
    (eqn,), (y,) = closed.eqns, closed.out_avals
    params = tracing.without_shardings(eqn.params)
    return Call(eqn.primitive.name, (kind,), (Type(y.shape, kind.dtype),), eqn.primitive, params)
