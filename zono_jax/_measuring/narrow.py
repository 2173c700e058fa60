"""Reduced precision: what the device computes has to lie in the bounds for that precision."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._api.bounds import bounds
from zono_jax._floats.regions import Bounds
from zono_jax._measuring.shares import Share, within

#: So many that a sum in float16 or bfloat16 would stall, and so few that one rounding shows.
_TERMS = 4096, 2
_FUNCTIONS = lax.tanh, lax.logistic, lax.erf, lax.exp, lax.expm1, lax.log, lax.rsqrt


def precisions(source: np.random.Generator) -> list[Share]:
    """Products at the default precision, and arithmetic in float16 and bfloat16."""
    x = source.uniform(1, 2, (16, max(_TERMS))).astype(np.float32)
    w = source.uniform(1, 2, (max(_TERMS), 128)).astype(np.float32)
    models: dict[str, Callable[..., list[Array]]] = {"default precision": _products}
    for dtype in map(np.dtype, (jnp.float16, jnp.bfloat16)):
        models[dtype.name] = functools.partial(_arithmetic, dtype=dtype)
    return [_check(name, f, x, w) for name, f in models.items()]


def _product(a: Array, b: Array) -> Array:
    """As a model has it that asks for no precision."""
    return jnp.matmul(a, b, precision="default")


def _products(x: Array, w: Array) -> list[Array]:
    convolved = lax.conv(x[:, :8, None], w[:8].T[..., None], (1,), "VALID", precision="default")
    return [convolved, *(_product(x[:, :terms], w[:terms]) for terms in _TERMS)]


def _arithmetic(x: Array, w: Array, dtype: np.dtype) -> list[Array]:
    x = x.astype(dtype)
    subnormal = x[0] * 2.0**-10 * 2.0**-10
    results = [*_products(x, w.astype(dtype)), subnormal, *(f(x[0]) for f in _FUNCTIONS)]
    return [y.astype(np.float32) for y in results]


def _check(name: str, f: Callable[..., list[Array]], *given: Any) -> Share:
    def flat(x: Array, w: Array) -> Array:
        return jnp.concatenate([y.ravel() for y in f(x, w)])

    def bounded(x: Array, w: Array) -> Bounds:
        return bounds(functools.partial(flat, w=w), x, x, method="interval")

    lower, upper = (np.asarray(end, np.float64) for end in jax.jit(bounded)(*given))
    return within(name, jax.jit(flat)(*given), (lower + upper) / 2, (upper - lower) / 2)
