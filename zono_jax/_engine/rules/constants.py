"""Operations on constants that have no rule. They are run, and trusted as a library function is."""

from functools import reduce
from typing import Any

import jax.numpy as jnp

from zono_jax._engine.forms import Form, box, rounded
from zono_jax._engine.rules.operation import Operand, Operation, Refusal, Span
from zono_jax._floats import rounding


def computed(op: Operation, *values: Operand) -> list[Operand]:
    """Where rounding has made an operand uncertain, it is run at both ends too."""
    if "callback" in op.call.name or op.call.name == "ffi_call":
        raise Refusal("it runs code outside JAX; compute its result outside the function")
    xs = [rounded(x) if isinstance(x, Form) else x for x in values]
    for x in xs:
        if isinstance(x, Span):
            op.require(x.lower == x.upper)

    def run(part: str) -> list[Any]:
        args = (
            getattr(x, part) if isinstance(x, Form) else x.lower if isinstance(x, Span) else x
            for x in xs
        )
        results = op.call.bind(*args)
        return results if op.call.primitive.multiple_results else [results]

    parts = ("center", "lower", "upper")[: 3 if any(isinstance(x, Form) for x in xs) else 1]
    return [_joined(op, *results) for results in zip(*map(run, parts), strict=True)]


def _joined(op: Operation, first: Any, *others: Any) -> Operand:
    if not jnp.issubdtype(first.dtype, jnp.inexact):
        for other in others:
            op.require(other == first)
        return first
    largest = jnp.abs(first).max(initial=0)
    error = 2 * rounding.function_error(largest.dtype) * largest
    if jnp.iscomplexobj(first):  # which no form holds, so the operands may hardly matter
        for other in others:
            op.require(jnp.abs(other - first) <= 64 * error)
        return first
    lower, upper = (reduce(join, others, first) for join in (jnp.minimum, jnp.maximum))
    op.require(reduce(jnp.logical_and, map(jnp.isfinite, (first, *others))))
    return box(lower - error, upper + error, varies=False)
