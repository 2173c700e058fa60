"""Changes of dtype."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine.forms import Form, box, rounded
from zono_jax._engine.rules.operation import Condition, Operand, Operation, Refusal
from zono_jax._floats import rounding


def convert(op: Operation, x: Operand) -> Operand:
    source, target = op.dtypes[0], op.dtypes[-1]
    if source == target:
        return x
    analysed = target in (jnp.float32, jnp.float64)
    if isinstance(x, Condition):
        if not analysed:
            raise Refusal("a branch or an integer depends on the input; use jnp.where on floats")
        return box(x.surely.astype(target), x.possibly.astype(target))
    if isinstance(x, Form) and x.varies:
        raise Refusal(
            f"it turns a {source} value that depends on the input into {target}; "
            "the input and the model must both be float32, or both float64"
        )
    if not isinstance(x, Form) and (not analysed or _is_exact(x, source, target)):
        if not analysed and jnp.issubdtype(target, jnp.inexact):
            raise Refusal(f"it computes in {target}, and only float32 or float64 is covered")
        return x.astype(target) if isinstance(x, np.ndarray) else op.call.bind(x)

    lower, upper = (x, x) if not isinstance(x, Form) else (rounded(x).lower, rounded(x).upper)
    lower, upper = jnp.asarray(lower).astype(target), jnp.asarray(upper).astype(target)
    if analysed:
        error = rounding.error(jnp.maximum(jnp.abs(lower), jnp.abs(upper)), 1)
        return box(lower - error, upper + error, varies=False)
    if not jnp.issubdtype(target, jnp.integer):
        raise Refusal(f"it computes in {target}, and only float32 or float64 is covered")
    op.require(lower == upper)  # an index computed in floats, which rounding must not change
    return lower


def _is_exact(x: Array | np.ndarray, source: np.dtype, target: np.dtype) -> bool:
    if isinstance(x, np.ndarray) and x.ndim == 0:
        with np.errstate(over="ignore"):
            return x.astype(target).item() == x.item()
    return source.itemsize < target.itemsize
