"""Add and Where, which exporters use to mask a softmax with -inf or the most negative float.

No bound holds such a number. So a mask is written as a choice of one literal, which the verifier
knows how to pass over.
"""

import jax
import jax.numpy as jnp
import numpy as np

from .base import Operator, Tensor, align, is_float, namespace

_HUGE = 3e38
#: Below 2**103, adding a number to a huge one leaves that as it is. This takes 2**103 to overflow.
_GUARD = 2.0**25


def filler_of(constant: np.ndarray) -> float | None:
    """The one huge value in a mask, or None if it is no mask."""
    if not is_float(constant.dtype):
        return None
    huge = np.unique(constant[np.abs(constant) >= np.float64(_HUGE)])
    return float(huge[0]) if len(huge) == 1 else None


def add(a: Tensor, b: Tensor) -> Tensor:
    a, b = align(a, b)
    x, mask = (a, b) if isinstance(a, jax.Array) else (b, a)
    is_mixed = isinstance(x, jax.Array) and not isinstance(mask, jax.Array)
    if not is_mixed or (filler := filler_of(mask)) is None:
        return namespace(a, b).add(a, b)
    if np.isfinite(filler):
        x = x * _GUARD * (1 / _GUARD)  # So nothing is proved where the choice is not the sum.
    rest = np.where(mask == filler, 0, mask).astype(x.dtype)
    return jnp.where(mask == filler, filler, x + rest if rest.any() else x)


def where(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    condition, yes, no = align(condition, yes, no)
    if namespace(yes, no) is np:
        return namespace(condition).where(condition, yes, no)
    shape = np.broadcast_shapes(condition.shape, yes.shape, no.shape)
    return jnp.where(jnp.broadcast_to(condition, shape), _plainest(yes), _plainest(no))


def _plainest(x: Tensor) -> Tensor:
    filler = None if isinstance(x, jax.Array) else filler_of(x)
    return filler if filler is not None and (x == filler).all() else x


OPERATORS = {"Add": Operator(add), "Where": Operator(where)}
