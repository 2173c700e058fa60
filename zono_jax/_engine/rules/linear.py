"""Sums, and products with constants. They are exact in the zonotope domain, but for rounding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import Form, combine, lift, negate, rounded
from zono_jax._engine.rules.moves import mapped, operands
from zono_jax._engine.rules.narrow import coarsened
from zono_jax._engine.rules.operation import Operand, Operation
from zono_jax._floats import chains, rounding
from zono_jax._floats.rounding import Count


def summed(
    op: Operation,
    function: Callable[..., Array],
    weights: Any,
    values: Sequence[Any],
    *,
    fan_in: int,
    fan_out: int,
) -> Form:
    """Apply a map that adds up to `fan_in` elements into each of its results."""
    linear = partial(function, op.call, weights)
    before, xs = [lift(x).chain_so_far for x in values], [rounded(x) for x in values]
    sizes = (jnp.maximum(x.size, chain.mass) for x, chain in zip(xs, before, strict=True))
    mass = lax.stop_gradient(rounding.up(linear(*sizes), fan_in))
    terms, noise = mapped(function, op.call, weights, xs, fan_in=fan_in, fan_out=fan_out)
    # Adding it to the noise rounds once, on twice the mass at most.
    error = rounding.error(mass, fan_in if noise is None else fan_in + 2)
    # A compiler merges a sum of sums into one, whose terms are those of the inner sums.
    inner = reduce(chains.greatest, [1, *(x.terms for x in before)])
    y = Form(
        center=linear(*(x.center for x in xs)),
        lower=linear(*(x.lower for x in xs)) - error,
        upper=linear(*(x.upper for x in xs)) + error,
        terms=terms,
        noise=error if noise is None else error + noise,
        chain=chains.Chain(mass, op.count(fan_in * inner), chains.largest_gain(before)),
    )
    if (target := op.precision.result) is None:
        return y
    # Likewise in a narrow format, where only the terms that were added in it count.
    one = chains.in_units(target, 1, mass.dtype)
    counts: list[Count] = [1]
    for x in before:
        roundings = x.most_coarse / one
        counts += [roundings, chains.least(x.terms, roundings + 1)]
    inner = reduce(chains.greatest, counts)
    return coarsened(op, y, target, fan_in * inner)


def reduce_sum(op: Operation, x: Form | Array) -> Form:
    count = math.prod(op.operand_shape(0)[axis] for axis in op.params["axes"])
    return summed(op, maps.plain, None, [x], fan_in=count, fan_out=0)


def cumsum(op: Operation, x: Form | Array) -> Form:
    count = op.shape[op.params["axis"]]
    return summed(op, maps.plain, None, [x], fan_in=count, fan_out=count)


def window_sum(op: Operation, x: Form | Array) -> Form:
    count = math.prod(op.params["window_dimensions"])
    return summed(op, maps.window_sum, None, [x], fan_in=count, fan_out=count)


def scatter_add(op: Operation, x: Form | Array, indices: Array, updates: Form | Array) -> Form:
    count = math.prod(indices.shape[:-1]) + 1
    return summed(op, maps.scattered, indices, [x, updates], fan_in=count, fan_out=0)


def _plus(op: Operation, x: Form, y: Form) -> Form:
    op.count(1)
    chain = chains.added(x.chain_so_far, y.chain_so_far, op.notes.roundings)
    if op.precision.result is not None:  # Elsewhere our own rounding would hide the gain.
        chain = chains.with_signs(chain, x.interval, y.interval)
    return replace(combine([(None, x), (None, y)]), chain=chain)


def add(op: Operation, x: Operand, y: Operand) -> Form:
    return _plus(op, *operands(op, x, y))


def sub(op: Operation, x: Operand, y: Operand) -> Form:
    first, second = operands(op, x, y)
    return _plus(op, first, negate(second))


def neg(op: Operation, x: Form) -> Form:
    return negate(x)


def scale(op: Operation, x: Form, factor: Form) -> Form:
    """`x` times a constant, which may itself be known only to within rounding."""
    offset = None
    if factor.noise is not None:
        radius = rounding.up(factor.noise * x.size, 1)
        offset = -radius, radius
    before = x.chain_so_far
    chain = chains.scaled(before, factor.chain_so_far)
    op.count(chain.roundings - before.roundings)
    op.count(2 * factor.chain_so_far.most_coarse)
    return replace(combine([(factor.center, x)], offset), chain=chain)
