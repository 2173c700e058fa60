"""Operations that are bounded as formulas of simpler ones.

Each formula equals its operation over the real numbers, and is allowed more error than that is.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from zono_jax._floats.regions import ANALYSED_DTYPES
from zono_jax._graph import tracing

# `jnp.interp` takes knots that are nearer than this for one, in float32 and in float64.
_NEAREST_KNOTS = 1e-13


def _product(x: Array, *, axes: tuple[int, ...], **_: Any) -> Array:
    """In pairs. Any order has as many roundings, and each of them is relative."""
    kept = [n for axis, n in enumerate(x.shape) if axis not in axes]
    x = jnp.moveaxis(x, axes, range(len(axes))).reshape(math.prod(x.shape[i] for i in axes), *kept)
    while len(x) > 1:
        half = len(x) // 2
        pairs = x[:half] * x[half : 2 * half]
        x = jnp.concatenate([pairs, x[-1:]]) if len(x) % 2 else pairs
    return x[0] if len(x) else jnp.ones(kept, x.dtype)


def _running(join: Callable[..., Array], x: Array, *, axis: int, reverse: bool) -> Array:
    """In steps that double, with no element joined twice."""
    x = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
    for step in (2**i for i in range((len(x) - 1).bit_length())):
        x = jnp.concatenate([x[:step], join(x[:-step], x[step:])])
    return jnp.flip(jnp.moveaxis(x, 0, axis), axis) if reverse else jnp.moveaxis(x, 0, axis)


FORMULAS: dict[str, Callable[..., Array]] = {
    "tan": lambda x, **_: lax.sin(x) / lax.cos(x),
    "asin": lambda x, **_: lax.atan2(x, lax.sqrt(1 - x * x)),
    "acos": lambda x, **_: lax.atan2(lax.sqrt(1 - x * x), x),
    "sinh": lambda x, **_: 0.5 * (lax.expm1(x) - lax.expm1(-x)),
    "cosh": lambda x, **_: 0.5 * (lax.exp(x) + lax.exp(-x)),
    "exp2": lambda x, **_: lax.exp(math.log(2) * x),
    "reduce_prod": _product,
    "cumprod": partial(_running, lax.mul),
    "cummax": partial(_running, lax.max),
    "cummin": partial(_running, lax.min),
}


def _interpolated(x: Array, xp: Array, fp: Array, **beyond: Array) -> Array:
    """A sum of ramps. The one that holds x is computed as `jnp.interp` computes it."""
    run, rise = jnp.diff(xp), jnp.diff(fp)
    # Knots out of order divide by zero, which voids the analysis.
    run = jnp.where(run > _NEAREST_KNOTS, run, 0)
    shares = jnp.clip((x.reshape(-1, 1) - xp[None, :-1]) / run[None], 0, 1)
    y = (fp[0] + (shares * rise[None]).sum(1)).reshape(x.shape)
    beyond = {end: value.astype(y.dtype) for end, value in beyond.items()}
    y = jnp.where(x < xp[0], beyond["left"], y) if "left" in beyond else y
    return jnp.where(x > xp[-1], beyond["right"], y) if "right" in beyond else y


def of_mixed_product(eqn: core.JaxprEqn) -> Callable[..., Array] | None:
    """A matrix product of integers or booleans with floats, with the conversion written out."""
    if eqn.primitive.name != "dot_general":
        return None
    avals: list[Any] = [x.aval for x in (*eqn.invars, *eqn.outvars)]
    dtype = avals[2].dtype
    if not jnp.issubdtype(dtype, jnp.floating) or all(x.dtype.kind not in "biu" for x in avals):
        return None
    return lambda x, y: eqn.primitive.bind(x.astype(dtype), y.astype(dtype), **eqn.params)


def of_call(eqn: core.JaxprEqn) -> Callable[..., Array] | None:
    """A formula for a call of `jnp.interp`, whose search and lookups would lose x's segment.

    The name only suggests it. The body has to be what `jnp.interp` traces to.
    """
    avals: list[Any] = [x.aval for x in eqn.invars]
    if eqn.params.get("name") != "_interp" or len(avals) < 3 or avals[1].size < 2:
        return None
    if len({x.dtype for x in avals[:3]}) > 1 or avals[0].dtype not in ANALYSED_DTYPES:
        return None
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in avals]

    def with_ends(f: Callable[..., Array], names: tuple[str, ...]) -> Callable[..., Array]:
        return lambda *args: f(*args[:3], **dict(zip(names, args[3:], strict=True)))

    for names in ((), ("left",), ("right",), ("left", "right")):
        if len(names) + 3 == len(specs) and avals[1].shape == avals[2].shape == (avals[1].size,):
            plain = jax.make_jaxpr(with_ends(jnp.interp, names))(*specs).eqns[-1]
            if str(tracing.body(plain)) == str(tracing.body(eqn)):
                return with_ends(_interpolated, names)
    return None
