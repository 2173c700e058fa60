"""Comparisons of floats, and what is chosen by them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import Form, box, combine, negate, rounded, scaled, total
from zono_jax._engine.rules import integers
from zono_jax._engine.rules.moves import broadcast, operands, rearranged
from zono_jax._engine.rules.operation import Operand, Operation, Span, spanned
from zono_jax._engine.rules.piecewise import gap_of, relu, want_at
from zono_jax._relaxations.band import ratio


def _is_infinite(x: Operand) -> bool:
    return isinstance(x, np.ndarray) and bool(np.isinf(x).all())


def _with_infinity(op: Operation, *values: Operand) -> Array:
    """The other operand is finite, or else the analysis is void."""
    ends = (x if not isinstance(x, Form) else jnp.zeros_like(x.center) for x in values)
    return jnp.broadcast_to(op.call.bind(*ends), op.shape)


def compare(op: Operation, *values: Operand, strict: bool, flip: bool) -> Span | Array:
    """`first > second`, or >= if not strict, or the other way round if flipped."""
    if any(map(_is_infinite, values)):
        return _with_infinity(op, *values)
    x, y, *known = operands(op, *values)
    if flip:
        x, y, known = y, x, list(map(negate, known))
    if not (x.varies and y.varies):
        want_at(op, *((x, y) if x.varies else (y, x)))
    x, y = rounded(x), rounded(y)
    op.require(~(jnp.isnan(x.center) | jnp.isnan(y.center)))
    gap = gap_of(op, x, y, known[0] if known else None)
    exceeds = jnp.greater if strict else jnp.greater_equal
    surely = exceeds(x.lower, y.upper) | (gap.lower > 0)
    possibly = exceeds(x.upper, y.lower) & ~(gap.upper < 0)
    return Span(surely, possibly, gap)


def precedes(op: Operation, first: Operand, second: Operand) -> Span:
    """The order of a sort, in which two zeros may differ."""
    x, y = (rounded(op.want(z)) for z in operands(op, first, second))
    op.require(~(jnp.isnan(x.center) | jnp.isnan(y.center)))
    return Span(x.upper < y.lower, x.lower <= y.upper)


def equal(op: Operation, first: Operand, second: Operand, *, negated: bool) -> Span | Array:
    if first is second:  # a test for NaN, and a possible NaN voids the analysis anyway
        return jnp.full(op.shape, not negated)
    if _is_infinite(first) or _is_infinite(second):
        return _with_infinity(op, first, second)
    x, y = map(rounded, operands(op, first, second))
    surely = (x.lower >= y.upper) & (x.upper <= y.lower)
    same = Span(surely, (x.lower <= y.upper) & (x.upper >= y.lower))
    return same.negated() if negated else same


def is_finite(op: Operation, x: Form) -> Array:
    return jnp.ones(op.shape, bool)  # or else the analysis is void


def possibly(op: Operation, x: Span | Array) -> Array:
    """Whether a branch of a `cond` may be taken."""
    return spanned(x).upper


def select(op: Operation, which: Any, *cases: Operand) -> Operand:
    if not isinstance(which, Span):
        return rearranged(maps.chosen, None, which, *(broadcast(x, op.shape) for x in cases))
    if op.dtypes[0] == jnp.bool_:
        return _either(op, broadcast(which, op.shape), *cases)
    op.require((which.lower >= 0) & (which.upper < len(cases)))
    result = broadcast(cases[0], op.shape)
    for i, case in enumerate(cases[1:], 1):
        reached = Span(which.lower >= i, which.upper >= i)
        result = _either(op, broadcast(reached, op.shape), result, case)
    return result


def _either(op: Operation, which: Span, *cases: Operand) -> Operand:
    if not jnp.issubdtype(op.dtypes[-1], jnp.floating):
        return integers.select(op, which, *cases)
    surely, never = which.surely, ~which.possibly
    # A constant that is not taken may be infinite or NaN.
    taken = (
        x if isinstance(x, Form) else jnp.where(unused, 0, x)  # type: ignore[arg-type]
        for x, unused in zip(cases, (surely, never), strict=True)
    )
    no, yes = map(rounded, operands(op, *taken))
    open_ = ~(surely | never)
    lower = jnp.where(
        open_, jnp.minimum(no.lower, yes.lower), jnp.where(surely, yes.lower, no.lower)
    )
    upper = jnp.where(
        open_, jnp.maximum(no.upper, yes.upper), jnp.where(surely, yes.upper, no.upper)
    )
    if not (no.varies or yes.varies):
        return box(lower, upper, varies=op.call.varies)

    # The result is no + [gap >= 0] * (yes - no). With yes - no = k * gap + rest, that is
    # no + k * relu(gap) + a share of rest; and for a leaky ReLU the rest is rounding alone.
    rest = combine([(None, yes), (None, negate(no))])
    kink = None
    if which.gap is not None and which.gap.varies:
        k = _best_multiple(which.gap, rest)
        rest = combine([(None, rest), (-k, which.gap)])
        kink = k, relu(op, which.gap)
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


def masked(op: Operation, x: Form, which: Any) -> Operand:
    """`x`, with a value beyond its bounds in place of the infinities that a mask would put in."""
    x, sign = rounded(x), op.params["sign"]
    # The mask's filler may be only the largest float, which has to dwarf the rest.
    op.require(x.size < 1e30)
    which = spanned(which)
    op.require(which.lower == which.upper)
    keeps = jnp.broadcast_to(which.lower == op.params["keeps"], op.shape)
    if op.params["axes"] is not None:
        op.require(keeps.any(op.params["axes"]))
    far = sign * (1 + 2 * x.size.max(initial=0))
    return rearranged(maps.chosen, None, keeps, broadcast(lax.stop_gradient(far), op.shape), x)
