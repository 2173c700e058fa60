"""Smooth functions, and products of two uncertain values."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.forms import Form, box, combine, lift, negate, rounded, signed
from zono_jax._engine.rules import narrow
from zono_jax._engine.rules.linear import scale
from zono_jax._engine.rules.moves import operands
from zono_jax._engine.rules.operation import Operand, Operation, Span, spanned
from zono_jax._floats import chains, rounding
from zono_jax._relaxations import crown, curves, deepz, products, s_shapes
from zono_jax._relaxations.curves import CURVES, RECIPROCAL, SQUARE, Curve
from zono_jax._relaxations.s_shapes import SShape

_NARROW = 0.1


def s_shaped(op: Operation, x: Form | Array, shape: SShape) -> Form:
    x = rounded(op.want(lift(x)))
    if op.domain.least_slopes:
        band = deepz.theorem_3_2(x.lower, x.upper, shape.f, shape.derivative)
    else:
        band = s_shapes.better_band(x.lower, x.upper, shape)
    y = op.within(x, band, lambda: crown.s_shaped_hull(x.lower, x.upper, shape))
    return narrow.with_library_error(op, y, rounding.function_error)


def erfc(op: Operation, x: Form | Array) -> Form:
    y = negate(s_shaped(op, x, s_shapes.ERF))
    one = jnp.ones_like(y.center)
    inexact = 2 * rounding.function_error(one.dtype)  # its values reach 2
    y = combine([(None, y)], (one - inexact, one + inexact))
    return narrow.with_library_error(op, y, rounding.function_error)


def _curve(op: Operation, x: Form, curve: Curve) -> Form:
    x = rounded(op.want(x))
    if x.varies:
        y = op.within(x, curves.chord_and_tangent(x.lower, x.upper, curve))
    else:
        y = box(*curves.image(x.lower, x.upper, curve), varies=False)
    return narrow.with_library_error(op, y, lambda dtype: curve.error_in(dtype, y.size))


def curved(op: Operation, x: Form | Array) -> Form:
    return _curve(op, lift(x), CURVES[op.call.name])


def reciprocal(op: Operation, x: Form) -> Form:
    chain, x = x.chain_so_far, rounded(x)
    op.require((x.lower > 0) | (x.upper < 0))
    sign = jnp.where(x.upper < 0, -1, 1).astype(x.center.dtype)
    y = signed(_curve(op, signed(x, sign), RECIPROCAL), sign)
    return y if chain.factors == 1 else replace(y, chain=chains.inverted(y.chain_so_far, chain))


def _want_factor(op: Operation, x: Form, position: int) -> Form:
    """A map that is scaled by a few values is costly to tighten, and gains little where narrow.

    There the product of the two radii is a small part of what those values add by themselves.
    """
    sizes = [kind.size for kind in op.call.operands]
    if op.call.name not in ("mul", "div") or sizes[position] <= sizes[1 - position]:
        return op.want(x)
    return op.want(x, x.upper - x.lower > _NARROW * jnp.abs(x.center).mean())


def product(op: Operation, x: Form, y: Form) -> Form:
    if x is y:
        return _curve(op, x, SQUARE)
    if not (x.varies and y.varies):
        return scale(op, y, x) if y.varies else scale(op, x, y)
    factors = _want_factor(op, x, 0).chain_so_far, _want_factor(op, y, 1).chain_so_far
    x, y = rounded(x), rounded(y)
    slopes, offset = products.plane(x.interval, y.interval)
    image = products.image(x.interval, y.interval)
    result = op.relax([(slopes[0], x), (slopes[1], y)], offset, image, narrow=True)
    chain = chains.Chain(lax.stop_gradient(x.size * y.size), op.count(1))
    return replace(result, chain=chains.multiplied(chain, *factors))


def mul(op: Operation, x: Operand, y: Operand) -> Form:
    return product(op, *operands(op, x, y))


def div(op: Operation, x: Operand, y: Form | Array) -> Form:
    # The reciprocal's error also covers a true division, which rounds once.
    return product(op, *operands(op, x, narrow.intermediate(op, reciprocal(op, lift(y)))))


def _power(op: Operation, x: Form, exponent: int) -> Form:
    if exponent < 0:
        return reciprocal(op, narrow.intermediate(op, _power(op, x, -exponent)))
    if exponent == 0:
        return lift(jnp.ones_like(x.center))
    if exponent == 1:
        return x
    half = x if exponent < 4 else narrow.intermediate(op, _power(op, x, exponent // 2))
    even = _curve(op, half, SQUARE)
    return product(op, narrow.intermediate(op, even), x) if exponent % 2 else even


def integer_pow(op: Operation, x: Form | Array) -> Form:
    return _power(op, lift(x), op.params["y"])


def power(op: Operation, base: Operand, exponent: Operand) -> Form:
    """The base must be positive, unless the exponent is written out.

    Then a whole exponent allows any base, and a positive one allows zero.
    """
    if isinstance(exponent, np.ndarray) and exponent.ndim == 0:
        number, (x,) = float(exponent), operands(op, base)
        if number.is_integer():
            return _power(op, x, int(number))
        op.require(rounded(x).lower >= 0)
        return _curve(op, x, curves.power(number))
    if not jnp.issubdtype(op.dtypes[1], jnp.floating):
        whole = spanned(exponent)
        lower, upper = (end.astype(op.dtypes[0]) for end in (whole.lower, whole.upper))
        op.require(jnp.maximum(-lower, upper) < 2**24)
        exponent = box(lower, upper, varies=isinstance(exponent, Span))
    x, y = operands(op, base, exponent)
    logarithm = _curve(op, x, CURVES["log"])
    return _curve(op, narrow.intermediate(op, product(op, logarithm, y)), CURVES["exp"])
