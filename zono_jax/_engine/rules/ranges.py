"""The ranges of softmaxes and normalisations, which their operations lose one by one.

The lowering has shown how the operands are related over the real numbers. Each rule here adds what
rounding can do to that.
"""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.forms import Form, combine, intersect, lift, rounded, with_symbol
from zono_jax._engine.rules.operation import Operation
from zono_jax._floats import rounding


def limited(op: Operation, y: Form, lower: Any, upper: Any) -> Form:
    """`y` in a narrower interval, which replaces its terms where their own noise is wider."""
    ends = (lax.stop_gradient(jnp.broadcast_to(end, op.shape)) for end in (lower, upper))
    narrow = intersect(y, *(end.astype(y.center.dtype) for end in ends))
    if not y.varies:
        return narrow
    keeps = 2 * y.radius([s for s in y.terms if s.is_fresh]) <= narrow.upper - narrow.lower
    offset = jnp.where(keeps, 0, narrow.lower), jnp.where(keeps, 0, narrow.upper)
    mixed = with_symbol(combine([(keeps.astype(y.center.dtype), y)], offset))
    return replace(mixed, lower=narrow.lower, upper=narrow.upper, chain=y.chain)


def greatest(x: Array) -> Array:
    """With NaN taken for inf, since a compiled maximum may drop it."""
    return jnp.where(jnp.isnan(x), jnp.inf, x).max()


def below_maximum(op: Operation, y: Form) -> Form:
    """`x - max(x)`. The maximum is that of an evaluation of x, whose chain is part of this one."""
    return intersect(y, y.lower, y.chain_so_far.error)


def sum_of_exponentials(op: Operation, y: Form, shifted: Form) -> Form:
    """`Σ exp(x - max(x))`. Its largest exponent is 0, but for two evaluations of x."""
    exponent = -2 * greatest(shifted.chain_so_far.error)
    least = jnp.exp(exponent) * (1 - 3 * rounding.function_error(exponent.dtype))
    return intersect(y, lax.stop_gradient(least), y.upper)


def share(op: Operation, y: Form, divisor: Form, x: Form) -> Form:
    """`exp(x) / Σ exp(x)`. A sum of positive terms is at least any of them, less its roundings."""
    dtype = y.center.dtype
    excess = rounding.gamma(op.params["count"], dtype) + rounding.reciprocal_error(dtype)
    if op.params["twice"]:  # the two exponentials may then differ, and so may their operands
        excess += 2 * rounding.function_error(dtype)
        excess += 0 if x.chain is None else 4 * greatest(x.chain.error)
    excess += rounding.floor(dtype) * greatest(1 / rounded(divisor).lower)
    # The excess is of first order, and twice that covers the rest while it is small.
    return limited(op, y, 0, jnp.where(excess < 0.25, 1 + 2 * excess, jnp.inf))


def moments(x: Form, count: int) -> tuple[Array, Array]:
    """The relative error of a mean over `x`, and for each element what it is relative to."""
    chain, dtype = x.chain_so_far, x.center.dtype
    # The mean's own terms, those of a chain that is merged into it, and a few steps after.
    roundings = (count + 2) * (chain.roundings + 1) + 2
    # Each reader of x may see it rounded to a narrow format or not, and a square errs twice.
    roundings += 3 * chain.most_coarse
    relative = rounding.gamma(roundings, dtype) + rounding.reciprocal_error(dtype)
    return relative, jnp.maximum(chain.mass, rounded(x).size)


def _lost_variance(x: Form, count: int) -> Array:
    """How far `mean(x²) - mean(x)²` can round below the variance: one mean errs, and one twice."""
    relative, sizes = moments(x, count)
    return 3 * relative * (1 + relative) * greatest(sizes) ** 2 + rounding.floor(sizes.dtype)


def variance(op: Operation, y: Form, x: Form, epsilon: Form | Array) -> Form:
    """A variance plus ε, as its root will read it. Squares do not round below zero."""
    least = -greatest(-rounded(epsilon).lower).astype(y.center.dtype)
    share = rounding.gamma(y.chain_so_far.roundings + 4, y.center.dtype)
    shrunk = jnp.maximum(least * (1 - share) - rounding.floor(least.dtype), 0)
    shrunk -= _lost_variance(x, op.params["count"]) if op.params["signed"] else 0
    y = rounded(y)
    return intersect(y, lax.stop_gradient(jnp.where(least >= 0, shrunk, -jnp.inf)), y.upper)


def most_standardized(op: Operation, x: Form, scaler: Form, *constants: Form | Array) -> Array:
    """The size of `factor * d / (sqrt(weight * Σ d² + inner) + outer)`. d is x, or x less its mean.

    One d² is at most their sum, or (n - 1) / n of it if they add up to zero.
    """
    inner, outer, factor = (rounded(lift(c)) for c in constants)
    count, scaler = op.params["count"], rounded(scaler)
    relative, sizes = moments(x, count)
    size, gain = greatest(sizes), greatest_inverse(op, scaler)
    most: Any = math.sqrt((1 - op.params["centered"] / count) / op.params["weight"])
    if op.params["by_moments"]:
        # Whatever of the variance is lost, and is not made up for by ε, raises the result.
        lost = _lost_variance(x, count) + greatest(-inner.lower)
        most *= jnp.sqrt(1 + jnp.maximum(lost, 0) * gain**2)
    # Each evaluation of a d errs, above the line and below it; and a small square is flushed.
    error = 2 * relative * size + math.sqrt(rounding.floor(size.dtype))
    most += (math.sqrt(count) + 1) * error * gain
    # The sum under the root, the root and the quotient, each of which errs in proportion.
    excess = relative + 2 * rounding.function_error(size.dtype)
    holds = (greatest(-inner.lower) <= 0) & (greatest(-outer.lower) <= 0) & (excess < 0.25)
    most = jnp.where(holds & (gain > 0), most * (1 + 2 * excess), jnp.inf)
    return lax.stop_gradient(most * jnp.broadcast_to(factor.size, op.shape))


def greatest_inverse(op: Operation, scaler: Form) -> Array:
    """The most that the model multiplies a numerator by."""
    return greatest(1 / scaler.lower if op.params["divides"] else scaler.upper)


def not_negative(op: Operation, y: Form) -> Form:
    y = rounded(y)
    return intersect(y, jnp.zeros_like(y.lower), y.upper)


RULES = {
    rule.__name__: rule
    for rule in (below_maximum, sum_of_exponentials, share, variance, not_negative)
}
