"""What an operation adds to its chain where it rounds to a narrow format, such as float16.

A runtime may keep excess precision, and so round a value for one reader and not for another. A
chain covers that as it stands, since its error is charged afresh to each reader.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from zono_jax._engine.forms import Form, combine, lift
from zono_jax._engine.rules.operation import Operation, Refusal, Span
from zono_jax._floats import chains, rounding
from zono_jax._floats.formats import Format
from zono_jax._floats.rounding import Count
from zono_jax._graph import kinds

_ROUND_NO_MORE = kinds.MOVES | kinds.SUMS | kinds.CONTRACTIONS | {"neg"}
"""These are exact, or their rules count their narrow roundings."""
_LIBRARY_FUNCTIONS = kinds.S_SHAPES | kinds.CURVES | kinds.ANGLES | kinds.SPECIAL_FUNCTIONS
_LIBRARY_ROUNDINGS = 5
"""A library function runs in float32, or is a formula of a few narrow steps."""
_NEAR_ONE = frozenset({"logistic", "erfc", "expm1", "log1p"})
"""The formulas of these have a step whose result is about 1, however small their own is."""


def coarsened(
    op: Operation, x: Any, target: Format | None, roundings: Count, least: Any = 0
) -> Form:
    """`x`, with so many more roundings to `target`, each of a value of size `least` at least."""
    x = lift(x)
    if target is None:
        return x
    op.count(more := chains.in_units(target, roundings, x.center.dtype))
    chain = chains.with_coarse(x.chain_so_far, target, more, least)
    op.require(chain.mass + chain.error <= target.largest)
    return replace(x, chain=chain)


def intermediate(op: Operation, x: Form) -> Form:
    """A value that the operation computes on the way to its result."""
    return coarsened(op, x, op.precision.result, 1)


def finished(op: Operation, y: Any) -> Any:
    """A result of the operation's rule, with the rounding that the rule has left out."""
    target, name = op.precision.result, op.call.name
    if op.precision.adds_exponents:
        y = _with_rounded_exponent(lift(y), target)
    if target is None or name in _ROUND_NO_MORE or isinstance(y, Span):
        return y
    if not isinstance(y, Form) and y.dtype.kind != "f":
        return y
    if name in _LIBRARY_FUNCTIONS | {"div"} and op.dtypes[-1] == np.float64:
        raise Refusal("it computes in a narrower dtype than the input's; pass the input as float32")
    if name in ("mul", "div"):
        return _product(op, lift(y), target)
    if name in _LIBRARY_FUNCTIONS - {"square", "integer_pow"}:
        return coarsened(op, y, target, _LIBRARY_ROUNDINGS, int(name in _NEAR_ONE))
    return coarsened(op, y, target, 1)


def _with_rounded_exponent(y: Form, target: Format | None) -> Form:
    """A rounding of log(y) moves y by 2u · y · |log y| at most. With 1 added, that rises with y."""
    unit = rounding.unit(y.center.dtype) + (0 if target is None else target.unit)
    size = lax.stop_gradient(y.size)
    error = 2 * unit * size * (1 + jnp.abs(jnp.log(size)))
    chain = replace(y.chain_so_far, mass=y.chain_so_far.mass + error)
    return replace(combine([(None, y)], (-error, error)), chain=chain)


def _product(op: Operation, y: Form, target: Format) -> Form:
    """A compiler may regroup the factors, and each partial product then has to fit the format."""
    chain, least = y.chain_so_far, jnp.zeros_like(y.center)
    if chain.gain is not None:
        # A constant that is folded into a kernel may underflow in each of the chain's terms. One
        # that is taken out of a sum leaves up to twice the gain inside.
        least = chain.gain * chain.roundings * (target.underflow / target.unit)
        op.require(2 * chain.gain <= target.largest)
    if chain.is_regroupable:
        least = jnp.maximum(least, chain.partial_product * (target.underflow / target.unit))
        # With a sixteenth, its reciprocal is no subnormal either.
        op.require(chain.partial_product <= target.largest / 16)
    # Folded into each term it rounds them all, and their sizes add up to twice the mass at most.
    return coarsened(op, y, target, 1 if chain.gain is None else 2, least)
