"""Exact numbers, floats that make rounding bite, and the worst that a device is allowed to do.

The allowances are those of docs/soundness.md, written out so that no switch can change them.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.zono_jax.exact import mp, precise

U = 2.0**-24
FUNCTION, RECIPROCAL = 32 * U, 4 * U
TPU_FUNCTION, TPU_RECIPROCAL = 2.0**-10, 2.0**-13
TINY = 2.0**-126
SUBNORMAL = 0.75 * TINY
# Few shapes, since each operation is compiled once for each.
N, LONG = 64, 4096
LOST, DOUBLED = U * (1 - 2.0**-10), U * (1 + 2.0**-10)
"""Added to 1, the first changes nothing, and the second counts twice."""


def exact(x):
    return np.asarray(precise(np.asarray(x)), object)


def each(f, x):
    return np.frompyfunc(f, 1, 1)(x)


def floats(x):
    return jnp.asarray(np.asarray(x, np.float32))


def full(value, shape=N):
    return floats(np.full(shape, value))


def positive(seed, low=-1, high=1, shape=N):
    """Floats from 10^low to 10^high."""
    return floats(10 ** np.random.default_rng(seed).uniform(low, high, shape))


def signed(seed, low=-1, high=1, shape=N):
    signs = np.random.default_rng([seed, 1]).choice([-1, 1], shape)
    return floats(signs * np.asarray(positive(seed, low, high, shape)))


def intervals(seed, low=-1, high=1):
    """Of every relative width from none to several times their size."""
    lower = np.asarray(signed(seed, low, high))
    return floats(lower), floats(lower + np.abs(lower) * np.asarray(positive(seed + 1, -8, 0.7)))


def one_then(small, count=LONG):
    return floats([1] + [small] * (count - 1))


def flushed(x):
    x = np.asarray(x)
    return np.where(np.abs(x.astype(np.float64)) < TINY, np.float32(0), x)


def rounded_down(x):
    """The greatest float32 that is not above each exact number."""
    near = np.asarray(x, np.float64).astype(np.float32)
    return floats(np.where(exact(near) > x, np.nextafter(near, np.float32(-np.inf)), near))


def rounded_up(x):
    return floats(-np.asarray(rounded_down(-x)))


def library(f, error, *, relative=True):
    """The exact `f` as a float function that errs by as much of `error` as a float can."""

    def computed(x):
        y = each(f, exact(x))
        return (rounded_down if error > 0 else rounded_up)(y + error * (abs(y) if relative else 1))

    return computed


def in_order(terms):
    """The float32 sum from the left, along the last axis."""
    return np.add.accumulate(np.asarray(terms, np.float32), -1)[..., -1]


@jax.jit
def _scanned_sum(terms):
    return lax.scan(lambda s, t: (s + t, None), jnp.zeros_like(terms[0]), terms)[0]


def from_the_left(terms):
    """The same along the first axis, for what JAX traces."""
    with jax.disable_jit(False):
        return _scanned_sum(terms)


def dot_from_the_left(rows, weights, are_last=False):
    return floats(in_order(flushed(np.asarray(rows) * np.asarray(weights))))


def _as_exact(x):
    return x if getattr(x, "dtype", None) == np.dtype(object) or isinstance(x, mp.mpf) else exact(x)


def assert_ordered(*values):
    """Each is at most the next, exactly, in every element."""
    values = [_as_exact(x) for x in values]
    for place, (small, large) in enumerate(pairwise(values)):
        holds = np.asarray(small <= large, bool)
        assert holds.all(), f"value {place} exceeds the next in {(~holds).sum()} of {holds.size}"


def assert_near(center, value, radius):
    """And the radius is finite, so that it says something."""
    assert_ordered(abs(_as_exact(value) - _as_exact(center)), radius, 1e300)


def assert_within(ends, *values):
    for value in values:
        assert_ordered(-1e300, ends[0], value, ends[1], 1e300)
