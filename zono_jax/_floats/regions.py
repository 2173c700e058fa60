"""Boxes of floats, and the L∞ ball around an input as two of them."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from zono_jax._floats import rounding
from zono_jax._floats.formats import NARROW_DTYPES

Clip = tuple[ArrayLike, ArrayLike] | Literal["auto"] | None
"""The range that a region is cut to. "auto" is [0, 1] for an image, and none for other inputs."""

_IMAGE_AXES = 3

ANALYSED_DTYPES = (np.dtype("float32"), np.dtype("float64"))


class Bounds(NamedTuple):
    """An interval for each element of an array, or of a pytree."""

    lower: Any
    upper: Any


class Region(NamedTuple):
    """Two boxes. A proof has to cover the outer one, and a witness has to lie in the inner."""

    outer: Bounds
    inner: Bounds


def region(x: ArrayLike, eps: ArrayLike, *, clip: Clip = "auto") -> Region:
    """`x ± eps` within `clip`, as `certify` and `attack` take it.

    Both boxes are NaN, and so never verified, if eps is negative or `x` lies outside `clip`.
    """
    x, eps = checked_ball(x, eps)
    least, most = clip_limits(clip, x)
    valid = jnp.all((eps >= 0) & (x >= least) & (x <= most))
    boxes = (
        outer_region(x, eps, *rounding.without_subnormals(least, most)),
        inner_region(x, eps, clip),
    )
    return Region(*(Bounds(*(jnp.where(valid, end, jnp.nan) for end in ends)) for ends in boxes))


def float_dtype(name: str, *arrays: Any) -> np.dtype:
    """The dtype in which to analyse these arrays."""
    dtype = jnp.result_type(*(x if isinstance(x, Array) else np.asarray(x) for x in arrays))
    if dtype not in ANALYSED_DTYPES:
        hint = "; divide 8-bit pixels by 255" if dtype == np.uint8 else ""
        if dtype in NARROW_DTYPES:
            hint = (
                f"; widen it, and let the function cast it back: lambda x: f(x.astype('{dtype}'))"
            )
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


def checked_label(label: ArrayLike) -> Array:
    label = jnp.asarray(label)
    if label.ndim != 0 or not jnp.issubdtype(label.dtype, jnp.integer):
        raise TypeError(
            f"label must be one integer, not {label.dtype}{list(label.shape)}; "
            "use jax.vmap for a batch"
        )
    return label.astype(int)


def checked_ball(x: ArrayLike, eps: ArrayLike) -> tuple[Array, Array]:
    if not isinstance(x, list | tuple) and not jax.tree_util.all_leaves([x]):
        raise TypeError(
            f"x must be one array, not a {type(x).__name__}. bounds and verify take pytrees, and "
            "jax.flatten_util.ravel_pytree makes an array of one"
        )
    dtype = float_dtype("x", x)
    x, eps = jnp.asarray(x, dtype), jnp.asarray(eps, dtype)
    if eps.shape not in ((), x.shape):
        raise ValueError(f"eps must be a number or have x's shape {x.shape}, not {eps.shape}")
    return x, eps


def clip_limits(clip: Clip, like: Array, *, inward: bool = False) -> tuple[Array, Array]:
    """The ends of `clip`, each a number or of the input's shape."""
    if isinstance(clip, str):
        if clip != "auto":
            raise ValueError(f'clip must be (low, high), None or "auto", not {clip!r}')
        clip = (0.0, 1.0) if like.ndim == _IMAGE_AXES else None
    least, most = (-np.inf, np.inf) if clip is None else clip
    outward = -np.inf if inward else np.inf

    def limit(end: ArrayLike, direction: float) -> Array:
        cast = rounding.cast_outward(end, like.dtype, direction)
        return jnp.broadcast_to(cast, like.shape) if cast.ndim else cast

    return limit(least, -outward), limit(most, outward)


def outer_region(x: Array, eps: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """`x ± eps` within the limits, rounded outward."""
    # Two roundings here, one each for an x and an eps that were cast on their way, and one spare.
    reach = eps + rounding.error(jnp.abs(x) + eps, 5)
    return jnp.maximum(x - reach, least), jnp.minimum(x + reach, most)


def inner_region(x: Array, eps: Array, clip: Clip) -> tuple[Array, Array]:
    """`x ± eps` within `clip`, rounded inward, so that each point of it is truly in the region."""
    reach = jnp.maximum(eps - rounding.error(jnp.abs(x) + eps, 4), 0)
    least, most = clip_limits(clip, x, inward=True)
    return jnp.maximum(x - reach, least), jnp.minimum(x + reach, most)
