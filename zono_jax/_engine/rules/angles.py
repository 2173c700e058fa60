"""Trigonometric functions and remainders."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine.forms import Form, combine, lift, rounded
from zono_jax._engine.rules.moves import operands
from zono_jax._engine.rules.narrow import with_library_error
from zono_jax._engine.rules.operation import Operand, Operation
from zono_jax._engine.rules.smooth import s_shaped
from zono_jax._relaxations import angles, s_shapes


def wave(op: Operation, x: Form | Array) -> Form:
    x = rounded(op.want(lift(x)))
    y = op.within(x, angles.wave(*x.interval, {"sin": lax.sin, "cos": lax.cos}[op.call.name]))
    return with_library_error(op, y, partial(angles.wave_error, *x.interval))


def atan(op: Operation, x: Form | Array) -> Form:
    """Half of it is S-shaped, with values within ±1."""
    half = s_shaped(op, x, s_shapes.HALF_ATAN)
    return combine([(jnp.full_like(half.center, 2), half)])


def of_two(op: Operation, *values: Operand) -> Form:
    """`atan2` and `rem`."""
    x, y = (rounded(op.want(z)) for z in operands(op, *values))
    if op.call.name == "rem":
        op.require((y.lower > 0) | (y.upper < 0))
    else:  # XLA's angle of two subnormals is NaN
        op.require((y.lower > 0) | (y.upper < 0) | (x.lower > 0) | (x.upper < 0))
    relaxation = angles.remainder if op.call.name == "rem" else angles.angle
    slopes, offset, image = relaxation(x.interval, y.interval)
    return op.relax([(slopes[0], x), (slopes[1], y)], offset, image, narrow=True)
