"""What an operation adds to its chain where it rounds to a narrow format, such as float16.

A runtime may keep excess precision, and so round a value for one reader and not for another. A
chain covers that as it stands, since its error is charged afresh to each reader. In a float64
analysis, float32 is such a format too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.forms import Form, combine, lift
from zono_jax._engine.rules.operation import Operation, Refusal, Span
from zono_jax._floats import chains, rounding
from zono_jax._floats.formats import FLOAT32, Format
from zono_jax._floats.rounding import Count
from zono_jax._graph import kinds

_ROUND_NO_MORE = kinds.MOVES | kinds.SUMS | kinds.CONTRACTIONS | {"neg"}
"""These are exact, or their rules count their narrow roundings."""
_LIBRARY_FUNCTIONS = kinds.S_SHAPES | kinds.CURVES | kinds.ANGLES | kinds.SPECIAL_FUNCTIONS
_LIBRARY_ROUNDINGS = 5
"""A library function runs in float32, or is a formula of a few narrow steps."""
_NEAR_ONE = frozenset({"logistic", "erfc", "expm1", "log1p"})
"""The formulas of these have a step whose result is about 1, however small their own is."""
_IN_FLOAT32 = kinds.S_SHAPES | kinds.CURVES | {"sin", "cos", "div"}
"""The rules of these allow for a float32 library in a float64 analysis."""
_NEGLIGIBLE = 2.0**-80
"""Far above what underflows make of a zero, and far below what matters."""


def coarsened(
    op: Operation, x: Any, target: Format | None, roundings: Count, least: Any = 0
) -> Form:
    """`x`, with so many more roundings to `target`, each of a value of size `least` at least."""
    x = lift(x)
    if target is None:
        return x
    more = chains.in_units(target, roundings, x.center.dtype)
    op.count(more.max(initial=0))
    chain = chains.with_coarse(x.chain_so_far, target, more, least)
    op.require(chain.mass + chain.error <= target.largest)
    return replace(x, chain=chain)


def intermediate(op: Operation, x: Form) -> Form:
    """A value that the operation computes on the way to its result."""
    return coarsened(op, x, op.precision.result, 1)


def with_library_error(op: Operation, y: Form, error_in: Callable[[Any], Any]) -> Form:
    """A function's result, whose rule has allowed for a library in the analysis's dtype alone.

    `error_in(dtype)` is the largest error of one in that dtype.
    """
    if op.precision.result != FLOAT32:
        return y
    least = jnp.full_like(y.center, rounding.floor(np.float32))
    error = lax.stop_gradient(error_in(np.float32) + least)
    return combine([(None, y)], (-error, error))


def summed_in_float32(
    op: Operation, y: Form, product: Callable[..., Array], sizes: tuple[Array, Array], fan_in: int
) -> Form:
    """A product of matrices whose elements have these sizes, with its roundings to float32.

    An addition that rounds to the nearest errs by its smaller operand at most. So a negligible term
    costs its size and no rounding, as does one with a subnormal factor that may be flushed.
    """
    chain = y.chain_so_far
    live = product(*((size >= _NEGLIGIBLE).astype(size.dtype) for size in sizes))
    # No factor exceeds the gain. A term loses so much when it is made, and twice when it is added.
    lost = 3 * fan_in * chain.gain * _NEGLIGIBLE  # type: ignore[operator]
    # The products' sizes add up to twice the mass at most, and then come live - 1 additions.
    return coarsened(op, y, FLOAT32, live + 1, chain.mass + lost / FLOAT32.unit)


def finished(op: Operation, y: Any) -> Any:
    """A result of the operation's rule, with the rounding that the rule has left out."""
    target, name = op.precision.result, op.call.name
    if op.precision.adds_exponents:
        y = _with_rounded_exponent(lift(y), target)
    if target is None or name in _ROUND_NO_MORE or isinstance(y, Span):
        return y
    if not isinstance(y, Form) and y.dtype.kind != "f":
        return y
    if target == FLOAT32 and name == "convert_element_type" and op.dtypes[0] == np.float32:
        return y  # a constant of the model, which `convert` has widened
    is_covered = op.dtypes[-1] != np.float64 or (target == FLOAT32 and name in _IN_FLOAT32)
    if name in _LIBRARY_FUNCTIONS | {"div"} and not is_covered:
        raise Refusal("it computes in a narrower dtype than the input's; pass the input as float32")
    if name in ("mul", "div"):
        return _product(op, lift(y), target)
    if name in _LIBRARY_FUNCTIONS - {"square", "integer_pow"} and target != FLOAT32:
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
