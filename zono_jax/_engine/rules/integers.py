"""Integers and booleans that depend on the input. Each is an interval, with no rounding."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any

import jax.numpy as jnp
from jax import Array

from zono_jax._engine.rules.operation import Operation, Refusal, Span, spanned

# Below this, float32 adds and multiplies integers exactly.
_EXACT = 2**24
_IN_FLOATS: dict[str, Callable[..., Array]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "div": lambda x, y: jnp.trunc(x / y),
    "abs": jnp.abs,
}


def require_fit(op: Operation, x: Array) -> None:
    """Void the analysis if the result, here in floats, may wrap around."""
    info = jnp.iinfo(op.dtypes[-1])
    op.require((x >= float(max(info.min, 1 - _EXACT))) & (x <= float(min(info.max, _EXACT - 1))))


def monotone(op: Operation, *values: Any) -> Span:
    """For what never decreases in any operand: `and`, `or`, maxima, minima and `sign`."""
    if op.call.name.removeprefix("reduce_") in ("and", "or"):
        _check_booleans(op)
    return Span(*(op.call.bind(*ends) for ends in zip(*map(_ends, values), strict=True)))


def negation(op: Operation, x: Span) -> Span:
    return x.negated() if op.dtypes[0] == jnp.bool_ else Span(~x.upper, ~x.lower)


def _check_booleans(op: Operation) -> None:
    if op.dtypes[0] != jnp.bool_:
        raise Refusal("the bits of an integer that depends on the input are not covered")


def _ends(x: Any) -> tuple[Array, Array]:
    return spanned(x).lower, spanned(x).upper


def arithmetic(op: Operation, *values: Any) -> Span:
    """For what is least and greatest at corners, but for `abs` at zero."""
    name, ends = op.call.name, [_ends(x) for x in values]
    if name == "div":
        op.require((ends[1][0] > 0) | (ends[1][1] < 0))
    for corner in product(*ends):
        floats = [x.astype(jnp.float32) for x in corner]
        op.require(reduce(jnp.maximum, map(jnp.abs, floats)) < _EXACT)
        require_fit(op, _IN_FLOATS[name](*floats))
    corners = [op.call.bind(*corner) for corner in product(*ends)]
    corners += [jnp.abs(jnp.clip(0, *ends[0]))] if name == "abs" else []
    return Span(reduce(jnp.minimum, corners), reduce(jnp.maximum, corners))


def power(op: Operation, x: Span) -> Span:
    ends = [*_ends(x), jnp.clip(0, *_ends(x))]
    for end in ends:
        require_fit(op, op.call.bind(end.astype(jnp.float32)))
    values = list(map(op.call.bind, ends))
    return Span(reduce(jnp.minimum, values), reduce(jnp.maximum, values))


def summed(op: Operation, x: Span) -> Span:
    for end in _ends(x):
        op.require(op.call.bind(jnp.abs(end.astype(jnp.float32))) < _EXACT)
        require_fit(op, op.call.bind(end.astype(jnp.float32)))
    return monotone(op, x)


def remainder(op: Operation, first: Any, second: Any) -> Span:
    """It rises with x while the quotient stays. It has x's sign, and is smaller than y."""
    x, y = spanned(first), spanned(second)
    op.require(y.lower > 0)
    quotients = [jnp.sign(end) * (jnp.abs(end) // y.lower) for end in _ends(x)]
    op.require(x.lower.astype(jnp.float32) > max(-_EXACT, jnp.iinfo(x.lower.dtype).min or -1))
    rises = (y.lower == y.upper) & (quotients[0] == quotients[1])
    least = jnp.where(x.lower < 0, 1 - y.upper, 0)
    return Span(
        jnp.where(rises, op.call.bind(x.lower, y.lower), least),
        jnp.where(rises, op.call.bind(x.upper, y.lower), jnp.where(x.upper > 0, y.upper - 1, 0)),
    )


def ordering(op: Operation, first: Any, second: Any) -> Span:
    x, y = spanned(first), spanned(second)
    ends = op.call.bind(x.lower, y.upper), op.call.bind(x.upper, y.lower)
    return Span(ends[0] & ends[1], ends[0] | ends[1])


def equality(op: Operation, first: Any, second: Any, *, negated: bool) -> Span:
    if op.call.name == "xor":
        _check_booleans(op)
    x, y = spanned(first), spanned(second)
    same = Span(
        (x.lower >= y.upper) & (x.upper <= y.lower), (x.lower <= y.upper) & (x.upper >= y.lower)
    )
    return same.negated() if negated else same


def select(op: Operation, which: Span, no: Any, yes: Any) -> Span:
    def chosen(join: Callable[..., Array], a: Array, b: Array) -> Array:
        return jnp.where(which.surely, b, jnp.where(which.possibly, join(a, b), a))

    lower, upper = map(chosen, (jnp.minimum, jnp.maximum), _ends(no), _ends(yes))
    return Span(lower, upper)


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("and", "or", "max", "min", "clamp", "sign"), monotone),
    **dict.fromkeys(("reduce_and", "reduce_or", "reduce_max", "reduce_min"), monotone),
    **dict.fromkeys(_IN_FLOATS, arithmetic),
    **dict.fromkeys(("reduce_sum", "cumsum"), summed),
    **dict.fromkeys(("gt", "ge", "lt", "le", "lt_to", "le_to"), ordering),
    **dict.fromkeys(("ne", "xor"), partial(equality, negated=True)),
    "eq": partial(equality, negated=False),
    "not": negation,
    "rem": remainder,
    **dict.fromkeys(("integer_pow", "square"), power),
}
