"""Operations on constants that have no rule. They are run, and their results become weights."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp

from zono_jax._graph.program import Literal, Op, Program


def run_unknown(program: Program, known: Collection[str]) -> None:
    """Each float result is marked as "computed", which widens it as a library function's."""
    unknown = [_is_unknown(program, op, known) for op in program.ops]
    needed: set[int] = set()
    for op, is_unknown in zip(program.ops[::-1], unknown[::-1], strict=True):
        if is_unknown or needed.intersection(op.outputs):
            needed.update(op.variables, op.outputs)

    values: dict[int, Any] = dict(program.weights)
    ops: list[Op] = []
    for op, is_unknown in zip(program.ops, unknown, strict=True):
        if needed.intersection(op.outputs):
            values.update(zip(op.outputs, _results(op, values), strict=True))
        if not is_unknown:
            ops.append(op)
            continue
        for y in op.outputs:
            weight = y
            if jnp.issubdtype(program.types[y].dtype, jnp.floating):
                weight = program.variable(program.types[y], varies=False)
                mark = program.derived("computed", [weight], op._replace(outputs=(y,)))
                ops.append(mark._replace(outputs=(y,)))
            program.weights[weight] = values[y]
    program.ops = ops
    program.prune()


def _is_unknown(program: Program, op: Op, known: Collection[str]) -> bool:
    if op.call.primitive is None or program.varying_inputs(op):
        return False
    dtypes = [kind.dtype for kind in (*op.call.operands, *op.call.results)]
    is_complex = any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in dtypes)
    return is_complex or op.name not in known


def _results(op: Op, values: dict[int, Any]) -> list[Any]:
    args = [x.array if isinstance(x, Literal) else values[x] for x in op.inputs]
    if op.name == "store":
        return args
    results = op.call.bind(*args)
    return results if op.call.primitive.multiple_results else [results]
