"""A layer norm as a whole, where a pass has enclosed its numerator.

Taken apart, it loses that the numerator's elements cannot all be extreme at once, and that they
make up their own divisor. The model's result is the exact quotient for the numerator that it
evaluated, times one gain for each group: the exact divisor over its own.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.forms import (
    Form,
    combine,
    in_ellipsoids,
    intersect,
    reshaped,
    rounded,
)
from zono_jax._engine.rules import ranges
from zono_jax._engine.rules.moves import broadcast, group_sums
from zono_jax._engine.rules.operation import Operation
from zono_jax._floats import balls, rounding
from zono_jax._relaxations import ellipsoids, norms
from zono_jax._relaxations.band import Function, Interval

_LEAST_EPSILON, _LONGEST = 2.0**-60, 2.0**19


class _Divisor(NamedTuple):
    """What the model works its divisor out from, as any evaluation may have it."""

    x: Form
    mean: Form
    inner: Form
    scaler: Form


def standardized(op: Operation, y: Form, x: Form, d: Form, mean: Form | Array, *rest: Any) -> Form:
    """`factor * d / (sqrt(weight * Σ d² + inner) + outer)`, where d is x or x less its mean."""
    most = ranges.most_standardized(op, x, *rest)
    if (along := _along(op, x, d)) is None:
        return ranges.limited(op, y, -most, most)
    y, d = intersect(y, -most, most), rounded(d)
    scaler, inner, _, factor = map(rounded, rest)
    whole = _quotient(op, d, along, _Divisor(x, rounded(mean), inner, scaler))
    whole = reshaped(whole, op.shape)
    factors = [jnp.broadcast_to(a, op.shape) for a in (factor.center, factor.deviation)]
    error = lax.stop_gradient(_own_error(y, d) + factors[1] * whole.size)
    whole = combine([(factors[0], whole)], (-error, error))
    return replace(intersect(whole, *y.interval), chain=y.chain)


def _own_error(y: Form, d: Form) -> Array:
    """Each element may get its own reciprocal, or a product with the factor that underflows."""
    error = rounding.function_error(y.center.dtype) * jnp.maximum(-y.lower, y.upper)
    return error + rounding.floor(error.dtype) * (1 + d.size.reshape(error.shape))


def _along(op: Operation, x: Form, d: Form) -> Interval | None:
    """`center · deviation` for any evaluation of d, if it is an input that was enclosed so."""
    is_narrow = any(z.chain_so_far.coarse is not None for z in (x, d))
    if is_narrow or d.noise is not None or (q := d.ellipsoids) is None:
        return None
    (symbol,) = d.terms
    along = symbol.enclosure and symbol.enclosure.along
    if not along or q.shape[1:3] != (op.params["stride"], op.params["count"]):
        return None
    # The pass may have flushed an element of the center.
    reach = rounding.floor(q.dtype) * d.deviation
    reach += 0 if d.chain is None else jnp.abs(d.center) * d.chain.error
    reach = rounding.up(ellipsoids.grouped(reach.ravel(), q).sum(-1), 132)  # of 128 terms at most
    return along[0] - reach, along[1] + reach


def _quotient(op: Operation, d: Form, along: Interval, divisor: _Divisor) -> Form:
    """In the shape `[outer, group, inner]`."""
    q, weight = d.ellipsoids, op.params["weight"]
    assert q is not None
    shape = q.shape[0], q.shape[2], q.shape[1]
    epsilon = lax.stop_gradient(jnp.maximum(divisor.inner.lower.min(), _LEAST_EPSILON))
    center, deviation = (ellipsoids.grouped(a.ravel(), q) for a in (d.center, d.deviation))
    # What has no cone is kept out of it, or its NaN would reach the gradients.
    usable = weight * jnp.square(center).sum(-1) < _LONGEST**2
    center, deviation = (jnp.where(usable[..., None], a, 1) for a in (center, deviation))
    along = jnp.where(usable, along[0], 0), jnp.where(usable, along[1], 0)
    q = jnp.where(usable[..., None, None], q, 0)
    cone = norms.cone(center, deviation, q, along, weight, epsilon)
    low, high = lax.stop_gradient(_gains(op, divisor, norms.least_norm(cone, epsilon), epsilon, q))
    usable &= jnp.isfinite(low + high)
    plane = norms.plane(cone, (jnp.where(usable, low, 1), jnp.where(usable, high, 1)), weight)

    # Where that says nothing, the result is a plain product of two intervals.
    numbers = plane.slope, plane.tilt, *plane.offset
    usable &= jnp.isfinite(sum(map(jnp.abs, numbers)) + plane.box.sum(-1))
    slope, tilt, below, above = (jnp.where(usable, a, 0)[:, None] for a in numbers)
    widest = 2 * d.size.reshape(shape) * ranges.greatest_inverse(op, divisor.scaler)
    box = jnp.where(usable[:, None], plane.box.swapaxes(1, 2), widest)
    ball = ellipsoids.diagonal(jnp.square(balls.length(box.swapaxes(1, 2), "l2")), shape[1])
    rest = in_ellipsoids(box, jnp.where(usable[..., None, None], plane.matrices, ball))

    moved = Form(jnp.zeros_like(d.center), -d.deviation, d.deviation, d.terms, d.noise)
    moved, center = reshaped(moved, shape), d.center.reshape(shape)
    stretch = group_sums(combine([(center, moved)]), 1)
    stretch = broadcast(op.relax([(tilt, stretch)], (below, above)), shape)
    return combine([(jnp.broadcast_to(slope, shape), moved), (center, stretch), (None, rest)])


def _gains(op: Operation, divisor: _Divisor, least: Array, epsilon: Array, q: Array) -> Interval:
    """The exact divisor with this ε, which is at least `least`, over the model's."""
    x, count, total = divisor.x, op.params["count"], op.params["weight"] * op.params["count"]
    relative, masses = ranges.moments(x, count)

    def mean(a: Array) -> Array:
        return ellipsoids.grouped(a.ravel(), q).mean(-1)

    # An evaluation of d errs by its element and by the mean. That under the root may be another.
    drift = (2 if op.params["by_moments"] else 4) * relative * jnp.sqrt(total * mean(masses**2))
    # What is under the root errs by its ε, by squares that are flushed, and by cancelling.
    apart = jnp.maximum(divisor.inner.upper - epsilon, epsilon - divisor.inner.lower)
    lost = ranges.greatest(apart) + _LEAST_EPSILON
    if op.params["by_moments"]:
        lost += _cancelled(x, divisor.mean, relative * mean(masses), count, mean)
    # The sum under the root, the root and its reciprocal err in proportion, and so do we.
    excess = 1 + 3 * (relative + 3 * rounding.function_error(least.dtype))
    excess = jnp.where(relative < 1 / 16, excess, jnp.inf)
    # Two roots differ by the difference of their squares, over their sum.
    nearest = jnp.maximum(least / excess - drift, jnp.sqrt(lost))
    off = (drift + lost / (2 * nearest - lost / nearest)) * excess
    inverse = jnp.where(least > 2 * off, 1 / (least - off), jnp.inf)
    inverse = jnp.fmin(inverse, ranges.greatest_inverse(op, divisor.scaler))
    return 1 / ((1 + off / least) * excess), (1 + off * inverse * excess) * excess


def _cancelled(x: Form, middle: Form, off: Array, count: int, mean: Function) -> Array:
    """How far `mean(x²) - middle²` can round from the variance, if `middle` errs by `off`."""
    error = x.chain_so_far.error
    size = x.size + error
    # As one sum, its terms add up to twice the mean square. A third covers the squaring.
    own = rounding.error(3 * mean(size**2), count + 16)
    return own + 2 * mean(size * error) + off * (2 * ranges.greatest(middle.size) + off)


RULES = {"standardized": standardized}
