"""Reduced precision: what the device computes has to lie in the bounds for that precision."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import zono_jax

from ..._runner import Runner
from .check import Check

#: So many that a sum in float16 or bfloat16 would stall, and so few that one rounding shows.
_TERMS = 4096, 2
_FUNCTIONS = lax.tanh, lax.logistic, lax.erf, lax.exp, lax.expm1, lax.log, lax.rsqrt


def checks(runner: Runner, seed: int) -> list[Check]:
    """Products at the default precision, and arithmetic in float16 and bfloat16."""
    source = np.random.default_rng(seed)
    x = source.uniform(1, 2, (16, max(_TERMS))).astype(np.float32)
    w = source.uniform(1, 2, (max(_TERMS), 128)).astype(np.float32)
    models: dict[str, Callable[..., list[Array]]] = {"default precision": _products}
    for dtype in map(np.dtype, (jnp.float16, jnp.bfloat16)):
        models[dtype.name] = functools.partial(_arithmetic, dtype=dtype)
    return [_check(runner, name, f, x, w) for name, f in models.items()]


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


def _check(runner: Runner, name: str, f: Callable[..., list[Array]], *given: Any) -> Check:
    def flat(x: Array, w: Array) -> Array:
        return jnp.concatenate([y.ravel() for y in f(x, w)])

    def bounded(x: Array, w: Array) -> zono_jax.Bounds:
        return zono_jax.bounds(functools.partial(flat, w=w), x, x, method="interval")

    lower, upper = (np.asarray(end, np.float64) for end in runner.jit(bounded)(*given))
    return Check.within(name, runner.jit(flat)(*given), (lower + upper) / 2, (upper - lower) / 2)
