"""ReLU and its relatives: maxima, pooling, clipping and steps."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from zono_jax._engine import maps
from zono_jax._engine.forms import (
    Form,
    box,
    combine,
    intersect,
    lift,
    negate,
    rounded,
)
from zono_jax._engine.rules.moves import operands, rearranged
from zono_jax._engine.rules.operation import Operand, Operation, Refusal
from zono_jax._relaxations import crown, curves, deepz
from zono_jax._relaxations.band import Band, Interval


def _at_least(op: Operation, x: Form, threshold: Interval) -> Form:
    band = deepz.theorem_3_1(x.lower, x.upper, threshold)
    return op.within(x, band, lambda: crown.relu_hull(x.lower, x.upper, threshold, band.slope))


def relu(op: Operation, x: Form) -> Form:
    zero = jnp.zeros_like(x.center)
    return _at_least(op, x, (zero, zero))


def want_at(op: Operation, x: Form, point: Form | None = None) -> Form:
    """Ask for a tighter `x` where it may lie on both sides of `point`, or 0.

    Elsewhere a rule is exact.
    """
    lower, upper = (0, 0) if point is None else point.interval
    return op.want(x, (x.lower < upper) & (x.upper > lower))


def gap_of(op: Operation, x: Form, y: Form, known: Form | None) -> Form:
    """`x - y`, of two rounded forms. The lowering may have made that a value of its own."""
    gap = combine([(None, x), (None, negate(y))])
    if known is None:
        return want_at(op, gap)
    # Its chain has the mass and the roundings of both of theirs.
    return intersect(gap, *rounded(want_at(op, known)).interval)


def _larger(op: Operation, x: Form, y: Form, known: Form | None = None) -> Form:
    if not (x.varies and y.varies):
        x, y = (x, rounded(y)) if x.varies else (y, rounded(x))
        return _at_least(op, rounded(want_at(op, x, y)), y.interval)
    x, y = rounded(x), rounded(y)
    image = jnp.maximum(x.lower, y.lower), jnp.maximum(x.upper, y.upper)
    return op.relax(
        [(None, y), (None, relu(op, gap_of(op, x, y, known)))], None, image, narrow=True
    )


def _smaller(op: Operation, *xs: Form) -> Form:
    return negate(_larger(op, *map(negate, xs)))


def maximum(op: Operation, *values: Operand) -> Form:
    return _larger(op, *operands(op, *values))


def minimum(op: Operation, *values: Operand) -> Form:
    return _smaller(op, *operands(op, *values))


def clamp(op: Operation, *values: Operand) -> Form:
    least, x, most = operands(op, *values)
    return _smaller(op, _larger(op, x, least), most)


def absolute(op: Operation, x: Form) -> Form:
    x = rounded(want_at(op, x))
    return op.within(x, curves.absolute(*x.interval))


def largest(op: Operation, x: Form) -> Form:
    """The maximum of each group: its likeliest winner, held against the others' interval."""
    if not x.center.size:
        if math.prod(op.shape):
            raise Refusal("a maximum of no elements is not covered")
        return lift(jnp.zeros(op.shape, x.center.dtype))
    y = rounded(x)
    lowers, uppers = (maps.members(op.call, end, -jnp.inf) for end in y.interval)
    contends = uppers > lowers.max(0, keepdims=True)
    contends &= contends.sum(0, keepdims=True) > 1
    spread = jax.vjp(lambda z: maps.members(op.call, z, 0), x.center)[1]
    op.want(x, spread(contends.astype(x.center.dtype))[0] > 0)

    rank = lax.broadcasted_iota(jnp.int32, uppers.shape, 0)
    wins = lax.optimization_barrier(rank == uppers.argmax(0, keepdims=True))
    op.require(uppers.max(0) > -jnp.inf)  # a window of padding alone has no finite maximum
    copies = 1 if "axes" in op.params else len(uppers)
    chosen = rearranged(maps.winners, op.call, wins, y, copies=copies)
    least, most = (jnp.where(wins, -jnp.inf, ends).max(0) for ends in (lowers, uppers))
    return _at_least(op, chosen, (least, most))


def smallest(op: Operation, x: Form) -> Form:
    return negate(largest(op, negate(x)))


def step(op: Operation, x: Form) -> Form:
    """Floor, ceil, round and sign, which never decrease."""
    x = rounded(op.want(lift(x)))
    lower, upper = op.call.bind(x.lower), op.call.bind(x.upper)
    if op.call.name != "round":
        return box(lower, upper, varies=x.varies)
    # Over several levels, as in a quantised network, the result stays within 1/2 of x.
    follows = upper - lower > 1
    offset = jnp.where(follows, -0.5, lower), jnp.where(follows, 0.5, upper)
    return op.within(x, Band(follows.astype(lower.dtype), offset, (lower, upper)))
