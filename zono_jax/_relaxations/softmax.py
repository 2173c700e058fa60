"""Log-sum-exp and the log of a softmax, over a box. Each group lies along one axis."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._floats import rounding
from zono_jax._relaxations.band import Band, Interval

# An exponent above this makes a band far wider than the image, and may overflow.
_STEEPEST = 40


class _Errors(NamedTuple):
    """Of our own arithmetic on a group."""

    relative: float
    """That of a sum over the group, and a division by it."""
    size: Array
    """A bound on its elements and their log-sum-exp."""
    absolute: Array
    """That of a log-sum-exp, and of a few more steps on it."""


def _errors(lower: Array, upper: Array, axis: int) -> _Errors:
    count, dtype = lower.shape[axis], lower.dtype
    size = jnp.maximum(-lower, upper).max(axis, keepdims=True) + math.log(count)
    relative = rounding.gamma(count, dtype) + rounding.reciprocal_error(dtype)
    # A sum less one of its terms, which is at most half of it, errs twice. A rounded exponent d
    # changes its term by u|d|exp(d), which is below u. Then come the logarithms.
    absolute = 4 * relative + 8 * (1 + math.log(count)) * rounding.function_error(dtype)
    return _Errors(relative, lax.stop_gradient(size), absolute + rounding.error(size, 8))


def _log_sum_exp(x: Array, axis: int) -> Array:
    return jax.nn.logsumexp(x, axis, keepdims=True)


def log_sum_exp(lower: Array, upper: Array, axis: int) -> Band:
    """With a slope for each element, and an offset and an image for each group.

    For shares q that add up to 1, and any c, `q·x + entropy(q) ≤ LSE(x) ≤ c - 1 + Σ exp(x - c)`.
    The second, less the slopes' terms, is greatest at an end of each element's interval.
    """
    relative, size, error = _errors(lower, upper, axis)
    least, most = _log_sum_exp(lower, axis) - error, _log_sum_exp(upper, axis) + error
    middle = lax.stop_gradient(0.5 * lower + 0.5 * upper)
    # Every use has to see the same floats.
    slope, c = lax.optimization_barrier((jax.nn.softmax(middle, axis), _log_sum_exp(middle, axis)))
    entropy = -(slope * jnp.log(jnp.where(slope > 0, slope, 1))).sum(axis, keepdims=True)
    ends = (jnp.exp(jnp.minimum(x - c + error, _STEEPEST)) - slope * x for x in (lower, upper))
    highest = c - 1 + jnp.maximum(*ends).sum(axis, keepdims=True)
    # The slopes add up to 1 but for `relative`, and the sums of their terms err by as much again.
    error += 2 * relative * size
    below, above = entropy - error, highest + error
    usable = (above - below < most - least) & (most - c < _STEEPEST / 2)
    offset = jnp.where(usable, below, least), jnp.where(usable, above, most)
    return Band(jnp.where(usable, slope, 0), offset, (least, most))


def log_shares(lower: Array, upper: Array, axis: int) -> Interval:
    """The image of `x - LSE(x)`, which rises with its own element and falls with the others."""
    error = _errors(lower, upper, axis).absolute
    most, least = (
        jax.nn.softplus(_of_the_others(others, axis) - own)
        for others, own in ((upper, lower), (lower, upper))
    )
    return -most - error, jnp.minimum(error - least, 0)


def _of_the_others(x: Array, axis: int) -> Array:
    """For each element, the log-sum-exp of the rest of its group."""
    is_top = lax.broadcasted_iota(jnp.int32, x.shape, axis) == x.argmax(axis, keepdims=True)
    top = lax.stop_gradient(x.max(axis, keepdims=True))
    terms = jnp.exp(x - top)
    # Without the top term, the sum would cancel.
    rest = jnp.where(is_top, 1, terms.sum(axis, keepdims=True) - terms)
    return jnp.where(
        is_top, _log_sum_exp(jnp.where(is_top, -jnp.inf, x), axis), top + jnp.log(rest)
    )
