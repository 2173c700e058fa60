"""Sorting, `top_k` and `argmax`.

The k-th value lies between the k-th lower end and the k-th upper end. So only an element whose
interval meets that one can be the k-th, however ties are broken.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import Form
from zono_jax._engine.rules.lookups import ended, unless_uncertain
from zono_jax._engine.rules.moves import rearranged
from zono_jax._engine.rules.operation import Operand, Operation, Span


def _ordered(
    op: Operation, xs: list[Operand], axis: int, count: int, *, descending: bool
) -> list[Any]:
    """The first `count` of each array in the order of the first, and then their places."""
    arrays = [ended(x) for x in xs]
    key, length = arrays[0], arrays[0].lower.shape[axis]
    for x in arrays:
        op.require(x.lower <= x.upper)  # a constant may be NaN

    def ranked(end: Array) -> Array:
        end = jnp.sort(end, axis)
        return lax.slice_in_dim(jnp.flip(end, axis) if descending else end, 0, count, axis=axis)

    # The ranks are along `axis`, and the elements that may have them along a new last one.
    def by_rank(end: Array) -> Array:
        return jnp.expand_dims(jnp.moveaxis(end, axis, -1), axis)

    least, most = ranked(key.lower), ranked(key.upper)
    may = (by_rank(key.upper) >= least[..., None]) & (by_rank(key.lower) <= most[..., None])
    first, last = may.argmax(-1), length - 1 - may[..., ::-1].argmax(-1)
    if isinstance(xs[0], Form):
        # The places of `argmax` are certain where only one element may have them.
        contends = jnp.moveaxis((may & (first < last)[..., None]).any(axis), -1, axis)
        op.want(xs[0], contends if op.call.name.startswith("arg") else None)

    def hull(x: Form | Span) -> tuple[Array, Array]:
        lower, upper = by_rank(x.lower), by_rank(x.upper)
        return (
            jnp.where(may, lower, upper.max(-1, keepdims=True)).min(-1),
            jnp.where(may, upper, lower.min(-1, keepdims=True)).max(-1),
        )

    results = []
    for x in arrays:
        copy = rearranged(maps.along, axis, first, x, copies=count)
        ends = (least, most) if x is key else hull(x)
        results.append(unless_uncertain(op, first == last, copy, *ends))
    return [*results, (first, last)]


def sort(op: Operation, *xs: Operand) -> list[Operand]:
    """Further keys only break ties."""
    axis = op.params["dimension"]
    if not op.call.results[0].size:
        return list(xs)
    return _ordered(op, list(xs), axis, op.shape[axis], descending=False)[:-1]


def top_k(op: Operation, x: Operand) -> list[Operand]:
    axis = op.params.get("axis", -1) % len(op.shape)
    values, places = _ordered(op, [x], axis, op.params["k"], descending=True)
    return [values, Span(*(end.astype(op.dtypes[-1]) for end in places))]


def extreme(op: Operation, x: Operand) -> Span:
    """`argmax` and `argmin`."""
    (axis,) = op.params["axes"]
    _, places = _ordered(op, [x], axis, 1, descending=op.call.name == "argmax")
    return Span(*(end.squeeze(axis).astype(op.dtypes[-1]) for end in places))
