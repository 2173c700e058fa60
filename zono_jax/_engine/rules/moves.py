"""Operations that only copy elements. They are exact."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import Form, Link, Slope, Symbol, lift, reshaped, rounded
from zono_jax._engine.rules.operation import Operand, Operation, Refusal, Span, spanned
from zono_jax._floats import chains, rounding
from zono_jax._graph import kinds
from zono_jax._graph.program import Op, Type


def mapped(
    function: Callable[..., Array],
    setting: Any,
    weights: Any,
    xs: Sequence[Form],
    *,
    fan_in: int,
    fan_out: int,
) -> tuple[dict[Symbol, Slope], Array | None]:
    """The terms and the noise that a map with coefficients of 0 and 1 gives its result."""

    def spread(taken: Callable[[Form], bool]) -> Array | None:
        if not any(map(taken, xs)):
            return None
        parts = (x.deviation if taken(x) else jnp.zeros_like(x.center) for x in xs)
        # A gather fills what is out of range with a constant, which the sign must not hide.
        moved = jnp.abs(function(setting, weights, *parts))
        return rounding.up(moved, fan_in) if fan_in else moved

    types = tuple(Type(x.center.shape, x.center.dtype) for x in xs)
    links = tuple(
        Link(x, maps.Map(function, setting, types, position, fan_out, fan_in), weights)
        for position, x in enumerate(xs)
        if x.varies
    )
    deviation, noise = spread(lambda x: x.varies), spread(lambda x: not (x.varies or x.exact))
    return {} if deviation is None else {Symbol(deviation, links=links): None}, noise


def group_sums(x: Form, axis: int) -> Form:
    """The exact sum along an axis, which is ours and no operation of the model."""
    count = x.center.shape[axis]
    terms, noise = mapped(maps.sums, axis, None, [x], fan_in=count, fan_out=0)
    center, lower, upper = (maps.sums(axis, None, a) for a in (x.center, *x.interval))
    error = rounding.error(maps.sums(axis, None, x.size), 2 * count)
    return Form(
        center, lower - error, upper + error, terms, error if noise is None else error + noise
    )


def rearranged(
    function: Callable[..., Array], setting: Any, weights: Any, *values: Operand, copies: int = 1
) -> Any:
    """Apply a map that copies each element of its operands to at most `copies` places."""
    move = partial(function, setting, weights)
    if any(isinstance(x, Span) for x in values):
        spans = list(map(spanned, values))
        return Span(move(*(x.lower for x in spans)), move(*(x.upper for x in spans)))
    if not any(isinstance(x, Form) for x in values):
        return move(*values)
    xs = [lift(x) for x in values]  # type: ignore[arg-type]
    terms, noise = mapped(function, setting, weights, xs, fan_in=0, fan_out=copies - 1)
    is_open = any(x.chain is not None for x in xs)
    return Form(
        center=move(*(x.center for x in xs)),
        lower=move(*(x.lower for x in xs)),
        upper=move(*(x.upper for x in xs)),
        terms=terms,
        noise=noise,
        chain=chains.moved(move, [x.chain_so_far for x in xs]) if is_open else None,
    )


def _repeated(function: Callable[..., Array], setting: Any, x: Operand, size: int) -> Any:
    before = x.center if isinstance(x, Form) else x.lower if isinstance(x, Span) else x
    y = rearranged(function, setting, None, x, copies=max(size // max(jnp.size(before), 1), 1))
    return replace(y, anchor=x.anchor) if isinstance(x, Form) else y


def broadcast(x: Operand, shape: tuple[int, ...]) -> Any:
    before = x.center if isinstance(x, Form) else x.lower if isinstance(x, Span) else x
    if jnp.shape(before) == shape:
        return x
    return _repeated(maps.broadcast, shape, x, math.prod(shape))


def operands(op: Operation, *values: Operand) -> list[Form]:
    """The operands of an elementwise operation as forms of the result's shape."""

    def full(x: Any) -> Form:
        if isinstance(x, Form):
            return broadcast(x, op.shape)
        small = lift(x)
        center, lower, upper = (
            jnp.broadcast_to(a, op.shape) for a in (small.center, *small.interval)
        )
        return Form(center, lower, upper)

    forms = {id(x): full(x) for x in values}
    return [forms[id(x)] for x in values]


def move(op: Operation, *values: Operand) -> Operand:
    """Reshapes, transposes, flips, slices and joins, where no element is repeated."""
    if isinstance(values[0], Form) and kinds.is_reshape(Op(op.call, (), ())):
        return reshaped(values[0], op.shape)
    return rearranged(maps.plain, op.call, None, *values)


def repeat(op: Operation, x: Operand) -> Operand:
    """Broadcasts and tiles."""
    if kinds.is_reshape(Op(op.call, (), ())):
        return move(op, x)
    return _repeated(maps.plain, op.call, x, math.prod(op.shape))


def store(op: Operation, x: Operand) -> Operand:
    return rounded(x) if isinstance(x, Form) and op.params["rounds"] else x


def split(op: Operation, x: Operand) -> list[Operand]:
    return [rearranged(maps.piece, (op.call, i), None, x) for i in range(len(op.call.results))]


def pad(op: Operation, x: Operand, filler: Operand) -> Operand:
    copies = max(math.prod(op.shape), 1) if isinstance(filler, Form) else 1
    return rearranged(maps.padded, op.call, None, x, filler, copies=copies)


def gather(op: Operation, x: Operand, indices: Array) -> Operand:
    copies = max(math.prod(indices.shape[:-1]), 1)
    return rearranged(maps.gathered, op.call, indices, x, copies=copies)


def scatter(op: Operation, x: Operand, indices: Array, updates: Operand) -> Operand:
    if op.params["update_jaxpr"] is not None:
        raise Refusal("there is no rule for .at[].apply")
    params = maps.without_promises(op.call, lax.GatherScatterMode.FILL_OR_DROP)
    none, each = jnp.zeros(op.shape, jnp.int32), jnp.ones(op.operand_shape(2), jnp.int32)
    # Of several updates to one element, a device may keep any.
    op.require(lax.scatter_add(none, indices, each, op.params["dimension_numbers"], **params) <= 1)
    return rearranged(maps.scattered, op.call, indices, x, updates)
