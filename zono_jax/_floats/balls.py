"""L2 and L1 balls. With a radius for each element, the ball is `‖(y - x) / eps‖ <= 1`."""

import jax.numpy as jnp
from jax import Array

from zono_jax._floats import rounding

NORMS = "linf", "l2", "l1"


def check_norm(norm: str) -> None:
    if norm not in NORMS:
        raise ValueError(f"norm must be one of {', '.join(NORMS)}, not {norm!r}")


def length(x: Array, norm: str) -> Array:
    """An upper bound on the norm of each row, whose elements may have been rounded six times."""
    x, count = jnp.abs(x), x.shape[-1]
    if norm == "l2":
        root = jnp.sqrt(rounding.up(jnp.square(x).sum(-1), count + 12))
        return root * (1 + 2 * rounding.function_error(x.dtype))
    return rounding.up(x.sum(-1), count + 6) if norm == "l1" else rounding.up(x.max(-1), 6)


def support(rows: Array, eps: Array, norm: str) -> Array:
    """The most that `row · (y - x)` is in the ball: the dual norm, by Hölder's inequality."""
    return length(rows * eps, "l2" if norm == "l2" else "linf")


def contains(x: Array, eps: Array, norm: str, y: Array) -> Array:
    """Whether `y` surely lies in the ball, also if eps was rounded on its way here."""
    share = jnp.where(y == x, 0, jnp.abs(y - x) / eps)
    return length(share.ravel(), norm) <= 1
