"""Indexing, by indices that may depend on the input.

Where an index is certain, the result is a copy. Elsewhere it is the interval over all its values.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import Form, box, rounded
from zono_jax._engine.rules import moves
from zono_jax._engine.rules.operation import Operand, Operation, Refusal, Span, spanned


def ended(x: Operand) -> Form | Span:
    """Any array as one that has a `lower` and an `upper`, for every evaluation of it."""
    if isinstance(x, Form) or not (isinstance(x, Span) or x.dtype.kind in "biu"):
        return rounded(x)
    return spanned(x)


def unless_uncertain(op: Operation, certain: Array, copy: Any, lower: Array, upper: Array) -> Any:
    """The copy where it is certain, and the interval elsewhere."""
    if isinstance(copy, Span):
        return Span(lower, upper)
    if not copy.varies:
        return box(lower, upper)
    offset = jnp.where(certain, 0, lower), jnp.where(certain, 0, upper)
    return op.relax([(certain.astype(lower.dtype), copy)], offset, (lower, upper))


def _over_starts(
    op: Operation,
    xs: Sequence[Form | Span],
    copy: Operand,
    index: Span,
    lasts: Sequence[int],
    moved: Callable[..., Array],
    spread: Callable[[Array], Array],
) -> Operand:
    """Tries each start, with one before the first and one after the last for all that are outside.

    The last axis of `index` has the parts of a start. `moved(start, *arrays)` is the operation, and
    `spread` takes a mask of the other axes to the result's elements.
    """
    lower, upper = (_clipped(end, lasts) for end in (index.lower, index.upper))
    counts = tuple(last + 3 for last in lasts)
    ends = [x.lower for x in xs], [x.upper for x in xs]

    def turn(number: Array, hull: tuple[Array, Array]) -> tuple[Array, Array]:
        start = jnp.stack(jnp.unravel_index(number, counts)).astype(jnp.int32) - 1
        start = jnp.broadcast_to(start, lower.shape)
        reached = spread(((lower <= start) & (start <= upper)).all(-1))
        least, most = (moved(start, *arrays) for arrays in ends)
        is_nan = jnp.isnan(least) | jnp.isnan(most)  # as a gather fills what is out of range
        return (
            jnp.where(reached & ((least < hull[0]) | is_nan), least, hull[0]),
            jnp.where(reached & ((most > hull[1]) | is_nan), most, hull[1]),
        )

    first = moved(lower, *ends[0]), moved(lower, *ends[1])
    least, most = lax.fori_loop(0, math.prod(counts), turn, first)
    certain = jnp.broadcast_to(spread((lower == upper).all(-1)), op.shape)
    return unless_uncertain(op, certain, ended(copy), least, most)


def _clipped(index: Array, lasts: Sequence[int]) -> Array:
    """By way of floats, in which no integer wraps around, and which hold those that matter."""
    beyond = jnp.broadcast_to(np.add(lasts, 1).astype(np.float32), index.shape)
    return jnp.clip(index.astype(jnp.float32), -1, beyond).astype(jnp.int32)


def _checked_length(op: Operation) -> None:
    if max(op.operand_shape(0), default=0) >= 2**24:
        raise Refusal("an index that depends on the input needs an axis of under 2²⁴ elements")


def gather(op: Operation, x: Operand, indices: Any) -> Operand:
    if not isinstance(indices, Span):
        return moves.gather(op, x, indices)
    _checked_length(op)
    numbers, x = op.params["dimension_numbers"], ended(x)
    lasts = [op.operand_shape(0)[i] - op.params["slice_sizes"][i] for i in numbers.start_index_map]
    return _over_starts(
        op,
        [x],
        moves.gather(op, x, indices.lower),
        indices,
        lasts,
        lambda start, x: maps.gathered(op.call, start, x),
        lambda mask: jnp.expand_dims(mask, numbers.offset_dims),
    )


def sliced(op: Operation, *values: Any) -> Operand:
    """A dynamic slice or update."""
    count, shape = len(values) - len(op.operand_shape(0)), op.operand_shape(0)
    xs, starts = values[:count], values[count:]
    if not any(isinstance(start, Span) for start in starts):
        return moves.rearranged(maps.sliced, op.call, starts, *xs)
    _checked_length(op)
    xs, spans = tuple(map(ended, xs)), list(map(spanned, starts))
    part = op.operand_shape(1) if count == 2 else op.shape
    axes = [axis for axis, start in enumerate(starts) if isinstance(start, Span)]

    def moved(start: Array, *arrays: Array) -> Array:
        lasts = np.subtract(shape, part)
        fixed = [_clipped(x.lower, last) for x, last in zip(spans, lasts, strict=True)]
        given = dict(zip(axes, start, strict=True))
        return maps.sliced(op.call, tuple(given.get(i, x) for i, x in enumerate(fixed)), *arrays)

    return _over_starts(
        op,
        xs,
        moves.rearranged(maps.sliced, op.call, tuple(x.lower for x in spans), *xs),
        jax.tree.map(lambda *ends: jnp.stack(ends), *(spans[i] for i in axes)),
        [shape[i] - part[i] for i in axes],
        moved,
        lambda mask: mask,
    )


def scatter(op: Operation, x: Operand, indices: Any, updates: Operand) -> Operand:
    if not isinstance(indices, Span):
        return moves.scatter(op, x, indices, updates)
    if math.prod(indices.lower.shape[:-1]) != 1:
        raise Refusal("it sets several places that depend on the input; use jax.nn.one_hot")
    _checked_length(op)
    x, updates = ended(x), ended(updates)
    axes = op.params["dimension_numbers"].scatter_dims_to_operand_dims
    return _over_starts(
        op,
        [x, updates],
        moves.scatter(op, x, indices.lower, updates),
        indices,
        [op.shape[axis] - 1 for axis in axes],
        lambda start, *arrays: maps.scattered(op.call, start, *arrays),
        lambda mask: mask.reshape(()),
    )
