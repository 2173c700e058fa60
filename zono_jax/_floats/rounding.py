"""A priori bounds on rounding error; zono_jax/README.md gives the argument.

The compiler fuses and regroups arithmetic, so no step relies on how one operation rounds. Each
step is widened by a multiple of the size of its terms, which holds in any order of evaluation.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

Count = int | Array
"""A number of roundings. As data it lets layers with different counts share one program."""


def unit(dtype: DTypeLike) -> float:
    """The largest relative error of one addition or multiplication."""
    nearest = float(np.finfo(np.dtype(dtype)).eps) / 2
    # A TPU's most precise product is six bfloat16 passes, each with a sum of its own.
    return 16 * nearest if jax.default_backend() == "tpu" else nearest


def floor(dtype: DTypeLike) -> float:
    """A size so far above the subnormals that one rounding error of it covers four flushes."""
    info = np.finfo(np.dtype(dtype))
    return 8 * float(info.tiny) / float(info.eps)


def function_error(dtype: DTypeLike) -> float:
    """The largest relative error of tanh, exp, a reciprocal and their like."""
    return (1024 if jax.default_backend() == "tpu" else 32) * unit(dtype)


def reciprocal_error(dtype: DTypeLike) -> float:
    """That of a reciprocal alone, which is no library function."""
    return function_error(dtype) / 8


def gamma(roundings: Count, dtype: DTypeLike) -> Any:
    """γ(n), the relative error that n roundings in a row can add up to."""
    if isinstance(roundings, Array):
        # 1 / (1 - t) <= 1 + 2t up to t = 1/2. The callers' spare roundings cover those made here.
        share = roundings.astype(dtype) * unit(dtype)
        return jnp.where(share < 0.5, share * (1 + 2 * share), jnp.inf)
    first_order = roundings * unit(dtype)
    if first_order >= 0.5:
        raise ValueError(
            f"a sum of {roundings:,} terms has no useful error bound in {np.dtype(dtype)}; "
            "use float64"
        )
    return first_order / (1 - first_order)


def size(x: Array) -> Array:
    """|x|, raised so that a rounding error of the result also covers x being flushed to zero."""
    return jnp.abs(x) + floor(x.dtype)


def up(x: Array, roundings: Count) -> Array:
    """An upper bound on the exact value of a computed sum of products of non-negative numbers."""
    return x * (1 + gamma(roundings + 4, x.dtype)) + floor(x.dtype)


def error(mass: Array, roundings: Count) -> Array:
    """A bound on the error of a sum whose terms' sizes add up to `mass`.

    It has room for the further rounding when it is added to or taken from that sum.
    """
    return lax.stop_gradient(mass * gamma(roundings + 2, mass.dtype) + floor(mass.dtype))


def around(center: Array, radius: Array) -> tuple[Array, Array]:
    """center ± radius, rounded outward."""
    reach = radius + error(jnp.abs(center) + radius, 2)
    return center - reach, center + reach


def halved(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A center and a radius that may miss an end by one rounding of the interval's size."""
    return 0.5 * lower + 0.5 * upper, 0.5 * upper - 0.5 * lower


def midpoint(lower: Array, upper: Array) -> tuple[Array, Array]:
    """A center and a radius that cover the interval."""
    center, radius = halved(lower, upper)
    return center, radius + error(jnp.maximum(jnp.abs(lower), jnp.abs(upper)), 2)


def without_subnormals(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The interval, with a subnormal end moved outward so that flushing cannot move it in."""
    least = floor(lower.dtype)
    return (
        jnp.where(is_subnormal(lower), -least, lower),
        jnp.where(is_subnormal(upper), least, upper),
    )


def is_subnormal(x: Array) -> Array:
    # By the bits, since a comparison sees a subnormal as zero.
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), jnp.dtype(f"uint{info.bits}")) << 1
    return (bits != 0) & (bits >> (info.nmant + 1) == 0)


def is_nonzero(x: Array) -> Array:
    """True of a subnormal too, which another device may keep."""
    return (x != 0) | is_subnormal(x)


def cast_outward(x: ArrayLike, dtype: DTypeLike, direction: float) -> Array:
    """`x` in `dtype`, rounded toward `direction` (±inf) where it does not fit."""
    if isinstance(x, Array):
        cast = x.astype(dtype)
        if x.dtype == cast.dtype:
            return cast
        step = math.copysign(1, direction) * error(jnp.abs(cast), 1)
        return jnp.where(cast.astype(x.dtype) == x, cast, cast + step)
    wide = np.asarray(x, np.float64)
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
        inward = narrow < wide if direction > 0 else narrow > wide
        stepped = np.nextafter(narrow, np.asarray(direction, dtype))
    return jnp.asarray(np.where(inward, stepped, narrow))
