"""How far the results of a matrix factorisation or a solve can lie from the exact ones.

A library's result is taken to be exact for a nearby matrix, which is backward stability. The
perturbation bounds of Weyl, Wedin, Sun and Barrlund then give each result's error.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zono_jax._floats import rounding


class Given(NamedTuple):
    """An operand, and how far from it the exact one and the model's may lie."""

    center: Array
    deviation: Array


Errors = list[Any]
"""For each result, a bound that broadcasts to it. It is None for a result of integers."""


def norm(x: Array) -> Array:
    """Frobenius's, of a whole batch. Scaling keeps the squares from underflowing."""
    largest = jnp.abs(x).max(initial=1e-30)
    return largest * jnp.sqrt(jnp.square(x / largest).sum())


def _distance(a: Given, scale: Array | None = None) -> Array:
    """Between the matrix for which our result is exact, and that of any other evaluation."""
    dtype, order = a.center.dtype, max(a.center.shape[-2:])
    backward = 2 * rounding.function_error(dtype) + rounding.gamma(order, dtype)
    # An operation on a symmetric matrix reads each element of one triangle twice.
    return backward * (norm(a.center) if scale is None else scale) + 2 * norm(a.deviation)


def _inverse_norm(a: Array) -> Array:
    values = jnp.linalg.svd(a, compute_uv=False)
    least = values.min() - _distance(Given(a, jnp.zeros_like(a)))
    return jnp.where(least > 0, 1 / least, jnp.inf)


def _growth(first_order: Array) -> Array:
    """t / (1 - t) is at most 2t up to t = 1/2. Beyond, the matrix may as well be singular."""
    return jnp.where(first_order < 0.5, 2 * first_order, jnp.inf)


def _turns(values: Array, distance: Array, least_gaps: Any, count: int) -> Array:
    """How far each of `count` unit vectors can move, by the gap around its value if it has one."""
    gaps = jnp.abs(values[..., None] - values[..., None, :])
    is_own = jnp.broadcast_to(jnp.eye(gaps.shape[-1], dtype=bool), gaps.shape)
    gaps = jnp.minimum(jnp.where(is_own, jnp.inf, gaps).min(-1), least_gaps)
    gaps = jnp.pad(gaps, [(0, 0)] * (gaps.ndim - 1) + [(0, count - gaps.shape[-1])])
    # The gap is that of computed values, and the vector is of length 1 only up to rounding.
    return jnp.minimum(6 * distance / gaps, 2) + 2 * rounding.function_error(values.dtype)


def _svd(given: list[Given], results: list[Array], **_: Any) -> Errors:
    distance, (values, *vectors) = _distance(given[0]), results
    if not vectors:
        return [distance]
    left = _turns(values, distance, values, vectors[0].shape[-1])
    right = _turns(values, distance, values, vectors[1].shape[-2])
    return [distance, left[..., None, :], right[..., None]]


def _eigh(given: list[Given], results: list[Array], **_: Any) -> Errors:
    distance, values = _distance(given[0]), results[1]
    return [_turns(values, distance, jnp.inf, values.shape[-1])[..., None, :], distance]


def _cholesky(given: list[Given], results: list[Array], **_: Any) -> Errors:
    lower = jnp.tril(results[0])
    return [_growth(_inverse_norm(lower) ** 2 * _distance(given[0])) * norm(lower)]


def _lu(given: list[Given], results: list[Array], **_: Any) -> Errors:
    rank = min(results[0].shape[-2:])
    lower, upper = _unit_diagonal(jnp.tril(results[0][..., :rank])), jnp.triu(results[0])
    distance = _distance(given[0], norm(lower) * norm(upper))
    inverses = _inverse_norm(lower[..., :rank, :]) * _inverse_norm(upper[..., :rank, :rank])
    return [_growth(inverses * distance) * (norm(lower) + norm(upper)), None, None]


def _qr(given: list[Given], results: list[Array], **_: Any) -> Errors:
    (q, r, *pivots), rank = results, min(given[0].center.shape[-2:])
    turn = 3 * _growth(_inverse_norm(r[..., :rank, :rank]) * _distance(given[0]))
    # Columns beyond the rank are any that complete the basis.
    of_q = jnp.where(jnp.arange(q.shape[-1]) < rank, turn, 2)
    return [of_q, turn * norm(r), *(None for _ in pivots)]


def _solve(given: list[Given], results: list[Array], **_: Any) -> Errors:
    """The matrix is the first operand, and the right side the last. Its factors lie between."""
    a, b = given[0], given[-1]
    inverse = _inverse_norm(a.center)
    share = _growth(inverse * _distance(a))
    return [share * norm(results[0]) + (1 + share) * 2 * inverse * norm(b.deviation)]


def _triangular_solve(
    given: list[Given], results: list[Array], *, lower: bool, unit_diagonal: bool, **_: Any
) -> Errors:
    a = (jnp.tril if lower else jnp.triu)(given[0].center)
    a = _unit_diagonal(a) if unit_diagonal else a
    return _solve([Given(a, given[0].deviation), given[1]], results)


def _unit_diagonal(a: Array) -> Array:
    diagonal = jnp.eye(a.shape[-2], a.shape[-1], dtype=bool)
    return jnp.where(jnp.broadcast_to(diagonal, a.shape), 1, a)


ERRORS: Mapping[str, Callable[..., Errors]] = {
    "svd": _svd,
    "eigh": _eigh,
    "cholesky": _cholesky,
    "lu": _lu,
    "qr": _qr,
    "triangular_solve": _triangular_solve,
    "custom_linear_solve": _solve,
}
"""By the primitive's name: from its operands, its results and its parameters, their errors."""
