"""ReLU and its relatives: maxima, pooling, clipping, comparisons and selection."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import (
    Form,
    box,
    combine,
    intersect,
    lift,
    negate,
    rounded,
    scaled,
    total,
)
from zono_jax._engine.rules.moves import broadcast, operands, rearranged
from zono_jax._engine.rules.operation import Condition, Operand, Operation, Refusal
from zono_jax._relaxations import crown, curves, deepz
from zono_jax._relaxations.band import Interval, ratio


def _at_least(op: Operation, x: Form, threshold: Interval) -> Form:
    band = deepz.theorem_3_1(x.lower, x.upper, threshold)
    return op.within(x, band, lambda: crown.relu_hull(x.lower, x.upper, threshold, band.slope))


def _relu(op: Operation, x: Form) -> Form:
    zero = jnp.zeros_like(x.center)
    return _at_least(op, x, (zero, zero))


def _want_at(op: Operation, x: Form, point: Form | None = None) -> Form:
    """Ask for a tighter `x` where it may lie on both sides of `point`, or 0.

    Elsewhere a rule is exact.
    """
    lower, upper = (0, 0) if point is None else point.interval
    return op.want(x, (x.lower < upper) & (x.upper > lower))


def _gap(op: Operation, x: Form, y: Form, known: Form | None) -> Form:
    """`x - y`, of two rounded forms. The lowering may have made that a value of its own."""
    gap = combine([(None, x), (None, negate(y))])
    if known is None:
        return _want_at(op, gap)
    # Its chain has the mass and the roundings of both of theirs.
    return intersect(gap, *rounded(_want_at(op, known)).interval)


def _larger(op: Operation, x: Form, y: Form, known: Form | None = None) -> Form:
    if not (x.varies and y.varies):
        x, y = (x, rounded(y)) if x.varies else (y, rounded(x))
        return _at_least(op, rounded(_want_at(op, x, y)), y.interval)
    x, y = rounded(x), rounded(y)
    image = jnp.maximum(x.lower, y.lower), jnp.maximum(x.upper, y.upper)
    return op.relax([(None, y), (None, _relu(op, _gap(op, x, y, known)))], None, image, narrow=True)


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
    x = rounded(_want_at(op, x))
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


def compare(op: Operation, *values: Operand, strict: bool, flip: bool) -> Condition:
    """`first > second`, or >= if not strict, or the other way round if flipped."""
    x, y, *known = operands(op, *values)
    if flip:
        x, y, known = y, x, list(map(negate, known))
    if not (x.varies and y.varies):
        _want_at(op, *((x, y) if x.varies else (y, x)))
    x, y = rounded(x), rounded(y)
    op.require(~(jnp.isnan(x.center) | jnp.isnan(y.center)))
    gap = _gap(op, x, y, known[0] if known else None)
    exceeds = jnp.greater if strict else jnp.greater_equal
    surely = exceeds(x.lower, y.upper) | (gap.lower > 0)
    possibly = exceeds(x.upper, y.lower) & ~(gap.upper < 0)
    return Condition(surely, possibly, gap)


def equal(op: Operation, first: Operand, second: Operand) -> Condition:
    if first is second:  # a test for NaN, and a possible NaN voids the analysis anyway
        always = jnp.ones(op.shape, bool)
        return Condition(always, always)
    x, y = map(rounded, operands(op, first, second))
    surely = (x.lower >= y.upper) & (x.upper <= y.lower)
    return Condition(surely, (x.lower <= y.upper) & (x.upper >= y.lower))


def not_equal(op: Operation, first: Operand, second: Operand) -> Condition:
    return logical_not(op, equal(op, first, second))


def is_finite(op: Operation, x: Form) -> Array:
    return jnp.ones(op.shape, bool)  # or else the analysis is void


def logical_not(op: Operation, x: Condition) -> Condition:
    return Condition(~x.possibly, ~x.surely, None if x.gap is None else negate(x.gap))


def logical(op: Operation, *values: Operand) -> Condition:
    """And, or, all and any: each is monotone, so it applies to both bounds."""
    return rearranged(maps.plain, op.call, None, *values)


def select(op: Operation, which: Operand, *cases: Operand) -> Operand:
    if not isinstance(which, Condition):
        return rearranged(maps.chosen, None, which, *(broadcast(x, op.shape) for x in cases))
    which = broadcast(which, op.shape)
    assert isinstance(which, Condition)
    if op.dtypes[-1] != jnp.float32 and op.dtypes[-1] != jnp.float64:
        raise Refusal("it chooses between integers or booleans by a value that is uncertain")
    no, yes = map(rounded, operands(op, *cases))
    surely, never = which.surely, ~which.possibly
    open_ = ~(surely | never)
    lower = jnp.where(
        open_, jnp.minimum(no.lower, yes.lower), jnp.where(surely, yes.lower, no.lower)
    )
    upper = jnp.where(
        open_, jnp.maximum(no.upper, yes.upper), jnp.where(surely, yes.upper, no.upper)
    )
    if not (no.varies or yes.varies):
        return box(lower, upper, varies=which.gap is not None and which.gap.varies)

    # The result is no + [gap >= 0] * (yes - no). With yes - no = k * gap + rest, that is
    # no + k * relu(gap) + a share of rest; and for a leaky ReLU the rest is rounding alone.
    rest = combine([(None, yes), (None, negate(no))])
    kink = None
    if which.gap is not None and which.gap.varies:
        k = _best_multiple(which.gap, rest)
        rest = combine([(None, rest), (-k, which.gap)])
        kink = k, _relu(op, which.gap)
    least, most = jnp.minimum(rest.lower, 0), jnp.maximum(rest.upper, 0)
    follows = open_ & (most - least < upper - lower)
    dtype = lower.dtype
    parts = [(surely.astype(dtype), yes), ((never | follows).astype(dtype), no)]
    if kink is not None:
        parts.append((jnp.where(follows, kink[0], 0), kink[1]))
    offset = (
        jnp.where(follows, least, jnp.where(open_, lower, 0)),
        jnp.where(follows, most, jnp.where(open_, upper, 0)),
    )
    return op.relax(parts, offset, (lower, upper), narrow=True)


def _best_multiple(x: Form, target: Form) -> Array:
    """The k for which the slopes of `k * x` are nearest to the target's."""
    one = jnp.ones_like(x.center)
    slopes = {symbol: scaled(slope, one) for symbol, slope in x.terms.items()}
    shared = [scaled(target.terms[s], slope) for s, slope in slopes.items() if s in target.terms]
    if not shared:
        return jnp.zeros_like(one)
    return ratio(total(shared), total([slope * slope for slope in slopes.values()]))


def step(op: Operation, x: Form) -> Form:
    """Floor, ceil, round and sign, which never decrease."""
    x = rounded(op.want(lift(x)))
    return box(op.call.bind(x.lower), op.call.bind(x.upper), varies=x.varies)
