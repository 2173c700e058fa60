"""Changes of dtype."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._engine.forms import Form, box, lift, rounded
from zono_jax._engine.rules.integers import require_fit
from zono_jax._engine.rules.narrow import coarsened
from zono_jax._engine.rules.operation import Operand, Operation, Refusal, Span
from zono_jax._floats import chains, rounding
from zono_jax._floats.formats import FLOAT32
from zono_jax._floats.regions import ANALYSED_DTYPES


def convert(op: Operation, x: Operand) -> Operand:
    source, target = op.dtypes[0], op.dtypes[-1]
    if source == target:
        return x
    if target not in ANALYSED_DTYPES:
        if jnp.issubdtype(target, jnp.inexact):
            raise Refusal(f"it computes in {target}, which is not covered")
        return _to_integers(op, x) if isinstance(x, Form | Span) else _cast(op, x)
    # What depends on the input has the analysis's dtype throughout, so x is a constant or a span.
    if isinstance(x, Span):
        lower, upper = x.lower.astype(target), x.upper.astype(target)
        op.require(jnp.maximum(-lower, upper) < 2**24)  # and so converted exactly
        return box(lower, upper, varies=op.call.varies)
    if source == np.float32 and op.precision.result == FLOAT32:
        return _widened(op, lift(x))
    if not isinstance(x, Form) and _is_exact(x, source, target):
        return _cast(op, x)
    if source == np.float64 and isinstance(x, Form) and x.chain_so_far.coarse is not None:
        return _narrowed(x)
    return _constant_between(*(rounded(x).interval if isinstance(x, Form) else (x, x)), target)


def _constant_between(lower: Any, upper: Any, dtype: Any) -> Form:
    lower, upper = (jnp.asarray(end).astype(dtype) for end in (lower, upper))
    error = rounding.error(jnp.maximum(jnp.abs(lower), jnp.abs(upper)), 1)
    return box(lower - error, upper + error, varies=False)


def _narrowed(x: Form) -> Form:
    """A float32 constant that a float64 analysis has worked out, such as a product of matrices.

    The model may have no cast here, so the chain goes on.
    """
    chain = x.chain_so_far
    count = 1 + (chain.roundings + chain.most_coarse) / chains.in_units(FLOAT32, 1, np.float64)
    sizes = replace(chain, roundings=0, coarse=None)
    sizes = jax.tree.map(lambda part: rounding.up(jnp.asarray(part, np.float32), 1), sizes)
    y = _constant_between(*x.interval, np.float32)
    return replace(y, chain=replace(sizes, roundings=count))


def _widened(op: Operation, x: Form) -> Form:
    """A float32 constant for a float64 analysis. It may be flushed, and its chain goes on."""
    ends = rounding.without_subnormals(*x.interval)
    y = box(*(end.astype(np.float64) for end in ends), varies=False)
    if x.chain is None:
        return y
    chain = jax.tree.map(lambda part: jnp.asarray(part, np.float64), x.chain)
    # This count may have been held to a most, and a later sum's signs may halve the mass.
    count = 2 * (chain.roundings + (0 if chain.coarse is None else chain.coarse))
    return coarsened(op, replace(y, chain=replace(chain, coarse=None)), FLOAT32, count)


def _cast(op: Operation, x: Array | np.ndarray) -> Any:
    return x.astype(op.dtypes[-1]) if isinstance(x, np.ndarray) else op.call.bind(x)


def _to_integers(op: Operation, x: Form | Span) -> Span | Array:
    target = op.dtypes[-1]
    x = rounded(op.want(x)) if isinstance(x, Form) else x
    if target == jnp.bool_:
        return Span((x.lower > 0) | (x.upper < 0), (x.lower != 0) | (x.upper != 0))
    for end in (x.lower, x.upper):
        require_fit(op, jnp.trunc(end) if isinstance(x, Form) else end.astype(jnp.float32))
    lower, upper = x.lower.astype(target), x.upper.astype(target)
    if isinstance(x, Form) and not op.call.varies:
        op.require(lower == upper)  # an index computed in floats, which rounding must not change
        return lower
    return Span(lower, upper)


def _is_exact(x: Array | np.ndarray, source: np.dtype, target: np.dtype) -> bool:
    if isinstance(x, np.ndarray) and x.ndim == 0:
        with np.errstate(over="ignore"):
            return x.astype(target).item() == x.item()
    return source.itemsize < target.itemsize
