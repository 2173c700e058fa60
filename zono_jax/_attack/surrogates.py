"""Gradients for what has none: signs, rounding, and a softmax that is saturated.

The values stay those of the model.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from zono_jax._attack.products import as_products
from zono_jax._engine.model import Function

_SHARPNESS = 4
_SATURATED = -12


def for_attack(f: Function, like: Array) -> Function:
    """`f`, up to rounding, with a gradient that is quick and says where to go."""
    return as_products(f, like, _surrogate)


def _of_sign(x: Array) -> Array:
    """That of a soft sign, whose width follows the size of the layer's values."""
    width = jnp.abs(x).mean() / _SHARPNESS + 1e-10
    return 1 / (width * (1 + jnp.abs(x) / width) ** 2)


def _of_exp(x: Array) -> Array:
    """It fades by a power, and so does not underflow."""
    return jnp.exp(jnp.maximum(x, _SATURATED)) * (_SATURATED / jnp.minimum(x, _SATURATED)) ** 6


_SLOPES: dict[str, Function] = {
    "sign": _of_sign,
    "exp": _of_exp,
    **dict.fromkeys(("floor", "ceil", "round", "stop_gradient"), jnp.ones_like),
}


def _surrogate(eqn: core.JaxprEqn) -> Callable[..., Any] | None:
    slope, kind = _SLOPES.get(eqn.primitive.name), eqn.invars[0].aval if eqn.invars else None
    if slope is None or not jnp.issubdtype(kind.dtype, jnp.floating):  # type: ignore[union-attr]
        return None
    value = partial(eqn.primitive.bind, **eqn.params)
    function = jax.custom_jvp(lambda x: value(x))
    function.defjvp(lambda given, moved: (value(*given), slope(*given) * moved[0]))
    return function
