"""A softmax as a whole, which the lowering writes as `shares(exp(log_shares(exponents(x))))`.

Taken apart, it loses that the maximum cancels, that each term is part of its own divisor, and that
the results add up to 1. The model's `x - max(x)` is some evaluation of a chain, and its result is
the exact softmax of that, but for a relative error.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.forms import Form, combine, intersect, lift, negate, rounded
from zono_jax._engine.rules.moves import broadcast, group_sums
from zono_jax._engine.rules.operation import Operation
from zono_jax._engine.rules.ranges import greatest, limited
from zono_jax._floats import chains, rounding
from zono_jax._relaxations import softmax


def exponents(op: Operation, x: Form | Array) -> Form:
    """`x`, less any number in each group, with the chain of the model's `x - max(x)`."""
    x = lift(x)
    axis, y = op.params["axis"], replace(x, chain=None)
    if op.shape[axis] == 2 and op.domain.relational:
        # Only the difference of two values counts, and less their mean they show it.
        mean = broadcast(group_sums(y, axis), op.shape)
        y = combine([(None, y), (jnp.full_like(y.center, -0.5), mean)])
    largest = jnp.broadcast_to(rounded(x).size.max(axis, keepdims=True), op.shape)
    op.count(1)
    chain = chains.added(
        x.chain_so_far, chains.Chain(lax.stop_gradient(largest)), op.notes.roundings
    )
    return replace(y, chain=chain)


def log_shares(op: Operation, x: Form) -> Form:
    axis, x = op.params["axis"], rounded(op.want(x))
    image = softmax.log_shares(*x.interval, axis)
    if not op.domain.relational:
        return op.relax([(None, x)], None, image)
    band = softmax.log_sum_exp(*x.interval, axis)
    line = group_sums(combine([(band.slope, x)]), axis)
    total = broadcast(op.relax([(None, line)], band.offset, band.image, narrow=True), op.shape)
    y = intersect(combine([(None, x), (None, negate(total))]), *image)
    # Each of a centered pair is a function of its own element, so no pass improves on the image.
    return replace(y, anchor=x.anchor if op.shape[axis] == 2 else None)


def shares(op: Operation, p: Form, x: Form) -> Form:
    """The model's results, from `p`, which holds the exact softmax of an evaluation of `x`."""
    axis, dtype = op.params["axis"], p.center.dtype
    if op.domain.relational:
        # Any multiple of Σp - 1 = 0 may be taken off. This one cancels what moves a whole group, so
        # that a mean under these shares errs by its values' spread, and not by their size.
        weights = jnp.clip(lax.stop_gradient(p.center), *p.interval)
        weights = lax.stop_gradient(weights / jnp.maximum(weights.sum(axis, keepdims=True), 0.5))
        less_one = -jnp.ones_like(p.center.sum(axis, keepdims=True))
        excess = combine([(None, group_sums(p, axis))], (less_one, less_one))
        moved = combine([(None, p), (-weights, broadcast(excess, op.shape))])
        p = replace(moved, lower=p.lower, upper=p.upper)
    # Of first order: a share's own exponential, the others', their sum and the division.
    quotient = rounding.gamma(op.shape[axis], dtype) + rounding.reciprocal_error(dtype)
    relative = 2 * rounding.function_error(dtype) + quotient
    op.require(jnp.asarray(relative < 0.25))
    # Neither an exponential nor one over their sum exceeds this, since the largest exponent is 0
    # but for two evaluations of x. It scales what is lost where an exponential is flushed.
    gain = lax.stop_gradient(2 * jnp.exp(2 * greatest(x.chain_so_far.error)))
    op.require(gain < 2.0**60)
    lost = rounding.floor(dtype) * gain
    error = lax.stop_gradient(2 * relative * p.upper + lost)
    y = limited(op, combine([(None, p)], (-error, error)), 0, 1 + 2 * quotient)
    partial = jnp.broadcast_to(gain * gain, op.shape)
    return replace(y, chain=chains.Chain(lax.stop_gradient(y.size), op.count(1), None, partial, 2))


RULES = {rule.__name__: rule for rule in (exponents, log_shares, shares)}
