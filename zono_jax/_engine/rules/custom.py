"""Rules that users bring."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from zono_jax._engine.forms import Form, box, lift, rounded
from zono_jax._engine.rules.moves import broadcast
from zono_jax._engine.rules.operation import Operation, Refusal
from zono_jax._floats.regions import Bounds


@dataclass(frozen=True)
class Relaxation:
    """What a rule promises: `lower <= result - Σ slope * operand <= upper`, element by element.

    It has to hold for the exact result and for the device's, so allow for rounding. `slopes` has
    one entry for each operand, None where there is no slope. Without any, `lower` and `upper`
    simply bound the result, and the operation need not be elementwise.
    """

    lower: ArrayLike
    upper: ArrayLike
    slopes: tuple[ArrayLike | None, ...] = ()


Rules = Mapping[Any, Callable[..., Relaxation]]
"""From a primitive, or its name, to `rule(*operands: Bounds, **params) -> Relaxation`."""


def apply_custom(rule: Callable[..., Relaxation], op: Operation, *values: Any) -> Form:
    dtype = op.dtypes[-1]
    if len(op.call.results) != 1 or not jnp.issubdtype(dtype, jnp.floating):
        raise Refusal(
            "a rule of your own must be for an operation that returns one array of floats"
        )
    if op.call.precision is not None:  # which the rule, given wider bounds, cannot see
        raise Refusal("it runs at reduced precision, which a rule of your own does not cover")
    xs = [
        rounded(op.want(lift(x))) if jnp.issubdtype(kind, jnp.floating) else x
        for x, kind in zip(values, op.dtypes, strict=False)
    ]
    intervals = [Bounds(x.lower, x.upper) if isinstance(x, Form) else Bounds(x, x) for x in xs]
    promise = rule(*intervals, **op.params)
    if not isinstance(promise, Relaxation):
        raise Refusal(f"its rule must return a Relaxation, not {type(promise).__name__}")
    if len(promise.slopes) not in (0, len(xs)):
        raise Refusal(f"its rule gave {len(promise.slopes)} slopes for {len(xs)} operands")

    def full(x: ArrayLike) -> Array:
        return jnp.broadcast_to(jnp.asarray(x, dtype), op.shape)

    lower, upper = full(promise.lower), full(promise.upper)
    op.require(lower <= upper)
    parts = [
        (full(slope), broadcast(x, op.shape))
        for slope, x in zip(promise.slopes, xs, strict=False)
        if slope is not None
    ]
    if parts:
        return op.relax(parts, (lower, upper))
    return box(lower, upper, varies=any(isinstance(x, Form) and x.varies for x in xs))
