"""Bounds on a function's output over a box."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from zono_jax import _rounding as rounding
from zono_jax import _tracing as tracing
from zono_jax._affine import Affine, box
from zono_jax._backward import tightened
from zono_jax._interpreter import ANALYSED_DTYPES, Interpreter
from zono_jax._rules.custom import Bounds, Rules

Function = Callable[[Array], Array]
Result = TypeVar("Result")

METHODS = ("interval", "deepz")


def float_dtype(name: str, *arrays: Any) -> np.dtype:
    """The dtype in which to analyse these arrays."""
    dtype = jnp.result_type(*(x if isinstance(x, Array) else np.asarray(x) for x in arrays))
    if dtype not in ANALYSED_DTYPES:
        hint = "; divide 8-bit pixels by 255" if dtype == np.uint8 else ""
        raise TypeError(f"{name} must be float32 or float64, not {dtype}{hint}")
    return dtype


def as_box(lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    """Both ends in one dtype, with none of the box lost to the cast."""
    dtype = float_dtype("lower and upper", lower, upper)
    lower = rounding.cast_outward(lower, dtype, -np.inf)
    upper = rounding.cast_outward(upper, dtype, np.inf)
    if lower.shape != upper.shape:
        raise ValueError(f"lower has shape {lower.shape}, but upper has shape {upper.shape}")
    return lower, upper


def analysed(
    f: Function,
    like: Array,
    work: Callable[..., Result],
    *args: Any,
    method: str,
    rules: Rules | None,
) -> Result:
    """Compile and run `work(push, *args)`, where `push(x)` is `Interpreter.run` on `f`."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    jaxpr, consts = tracing.trace(f, like)

    def analysis(consts: list[Any], *args: Any) -> Result:
        def push(x: Affine) -> tuple[Affine, Array]:
            return Interpreter(relational=method != "interval", rules=rules).run(jaxpr, consts, x)

        return work(push, *args)

    return jax.jit(analysis)(consts, *args)


def bounds(
    f: Function,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    method: str = "deepz",
    rules: Rules | None = None,
) -> Bounds:
    """Bounds that contain `f(x)`, exact or in floating point, for every x in the box.

    They are -inf and inf if the box is empty or not finite, or if `f` may overflow or be
    undefined in it.
    """

    def work(push: Callable[[Affine], tuple[Affine, Array]], lower: Array, upper: Array) -> Bounds:
        y, holds = push(box(lower, upper))
        if method != "interval":
            y = tightened(y)
        holds &= jnp.all(lower <= upper)
        return Bounds(jnp.where(holds, y.lower, -jnp.inf), jnp.where(holds, y.upper, jnp.inf))

    lower, upper = as_box(lower, upper)
    return analysed(f, lower, work, lower, upper, method=method, rules=rules)
