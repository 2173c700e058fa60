"""Matrix products and convolutions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._engine import maps
from zono_jax._engine.forms import Ball, Form, Link, Slope, Symbol, lift, rounded, total
from zono_jax._engine.rules.narrow import coarsened, summed_in_float32
from zono_jax._engine.rules.operation import Operation, Refusal
from zono_jax._engine.rules.remainders import remainder
from zono_jax._floats import formats, rounding
from zono_jax._floats.chains import Chain, least
from zono_jax._floats.formats import Format
from zono_jax._floats.rounding import Count
from zono_jax._graph.program import Call

_BLOCKS = 16
_LONG_SUM = 128
# In a shorter sum, the zeros are not worth counting.
_SHORT_SUM = 32

Product = Callable[[Array, Array], Array]


class Counts(NamedTuple):
    fan_in: int
    """The terms of a result."""
    fan_outs: tuple[int, int]
    """The terms of the transpose in each operand."""
    summed_axes: tuple[int, int] | None
    """An axis of each operand that every result sums over in full."""


def counts_of(call: Call) -> Counts:
    shapes, numbers = [kind.shape for kind in call.operands], call.params["dimension_numbers"]
    if call.name == "dot_general":
        summed, batch = numbers
        free = [
            math.prod(n for axis, n in enumerate(shapes[i]) if axis not in (*summed[i], *batch[i]))
            for i in range(2)
        ]
        pairs = zip(*summed, strict=True)
        longest = max(pairs, key=lambda pair: shapes[0][pair[0]], default=None)
        return Counts(math.prod(shapes[0][axis] for axis in summed[0]), (free[1], free[0]), longest)
    groups = call.params["feature_group_count"]
    outputs, inputs = (shapes[1][axis] for axis in numbers.rhs_spec[:2])
    reads = _taps(call, "window_strides") * outputs // groups
    fan_outs = reads, call.results[0].size // max(outputs, 1)
    channels = numbers.lhs_spec[1], numbers.rhs_spec[1]
    return Counts(_taps(call) * inputs, fan_outs, channels if groups == 1 else None)


def _taps(call: Call, grid: str | None = None) -> int:
    """A kernel's taps, or the most of them that land on the grid of this parameter's steps.

    Tap t lies t·r from the first, so every (d / gcd(d, r))-th is on a grid of step d. Off the grid
    of `lhs_dilation` a sum has exact zeros, and off that of the strides its transpose has.
    """
    window = [call.operands[1].shape[i] for i in call.params["dimension_numbers"].rhs_spec[2:]]
    steps = call.params[grid] if grid else [1] * len(window)
    axes = zip(window, steps, call.params["rhs_dilation"], strict=True)
    return math.prod(math.ceil(n * math.gcd(d, r) / d) for n, d, r in axes)


def check_arithmetic(call: Call) -> None:
    if call.params.get("batch_group_count", 1) != 1:
        raise Refusal("batch_group_count must be 1")
    crops = any(end < 0 for ends in call.params.get("padding", ()) for end in ends)
    if crops and formats.backend() == "cpu":
        raise Refusal(
            "its padding is negative, and XLA can then compute wrong values on a CPU; "
            "crop with a slice instead"
        )
    if not all(jnp.issubdtype(k.dtype, jnp.floating) for k in (*call.operands, *call.results)):
        raise Refusal("an operand holds integers; cast it to floats first")


def contraction(op: Operation, first: Form | Array, second: Form | Array) -> Form:
    """Linear about the two centers, with the product of the two deviations as noise."""
    check_arithmetic(op.call)
    forms = lift(first), lift(second)
    if forms[0].varies and forms[1].varies:
        forms = op.want(forms[0]), op.want(forms[1])
    gains = [None if z.chain is None else z.chain.gain for z in forms]
    forms = tuple(map(partial(_as_multiplied, op), forms, op.precision.operands))  # type: ignore[assignment]
    # `x` is the operand that is less certain, and `w` is usually the weights.
    side = int(forms[1].varies > forms[0].varies or forms[0].exact > forms[1].exact)
    x, w = rounded(forms[side]), rounded(forms[1 - side])
    counts = counts_of(op.call)
    fan_in = counts.fan_in
    # A term that is exactly zero changes no sum, in any order.
    live = _count_terms(op.call, *((w, x) if side else (x, w)))

    def product(a: Array, b: Array) -> Array:
        return maps.contract(op.call, *((b, a) if side else (a, b)))

    def products(parts: list[Array], b: Array) -> Array:
        return jax.vmap(product, (0, None))(jnp.stack(parts), b)

    # Without terms, the center is the middle of the interval but for rounding.
    separate = op.domain.relational and x.varies
    x_middle, x_radius = rounding.halved(*x.interval) if separate else (x.center, x.deviation)
    parts = [x.size, x.deviation, x_radius] if separate else [x.size, x.deviation]
    # One rounding for each term, one for each of the sizes that it is made of, and three for the
    # additions that join it to other bounds below.
    bounds = rounding.up(products(parts, w.size), fan_in + 5)
    sizes, spreads, radius = bounds[0], [(x, bounds[1])], bounds[-1]
    middle = product(x_middle, w.center)
    terms: dict[Symbol, Slope] = {}
    if not w.exact:
        # The floors in the deviation and the size of x cover a center that is flushed.
        parts = [jnp.abs(x.center), x.deviation, jnp.abs(x_middle)]
        bounds = rounding.up(products(parts, w.deviation), fan_in + 7)
        terms, rest = remainder(op.call, *((w, x) if side else (x, w)), bounds[1])
        spreads += [(w, bounds[0]), (None, rest)]  # type: ignore[list-item]
        radius += bounds[2]

    center, center_roundings = middle, fan_in
    if separate:
        axes = counts.summed_axes if fan_in >= _LONG_SUM and not op.precision.sums else None
        axes = axes and (axes[side], axes[1 - side])
        center, center_roundings = _in_blocks(product, x.center, w.center, sizes, fan_in, axes)
    # No partial sum exceeds all the positive terms, or all the negative ones, and those add up
    # to half of (the sizes ± the result). The computed center and middle err by γ(fan_in) sizes.
    peak = jnp.maximum(jnp.abs(center), jnp.abs(middle) + radius)
    mass = lax.stop_gradient(rounding.up(0.5 * sizes + 0.5 * peak, fan_in))

    # The box's middle may lie outside a ball, and so keeps the box's mass.
    box_mass = mass
    if (ball := x.ball) is not None and w.exact:
        mass = jnp.fmin(mass, _mass_in_ball(product, x.center, ball, w.size, center, fan_in))

    noises = [part for z, part in spreads if z is None or not (z.varies or z.exact)]
    noise = total([rounding.error(mass, least(center_roundings, live) + 1), *noises])
    if x.varies:
        deviation = total([part for z, part in spreads if z is not None and z.varies])
        sides = (x, w, side), (w, x, 1 - side)
        links = tuple(_link(op.call, a, b, i, counts) for a, b, i in sides if a.varies)
        terms[Symbol(deviation, links=links)] = None
    gain = lax.stop_gradient(jnp.maximum(x.size.max(initial=1), w.size.max(initial=1)))
    # The sizes add up to twice the mass at most, so the products and the halving count two each.
    # Then come the middle's additions, and the two here.
    reach = radius + rounding.error(box_mass, 4 + (live - 1) + 2)
    chain = Chain(mass, op.count(live + 1), gain)
    y = Form(center, middle - reach, middle + reach, terms, noise, chain)
    for before, other in zip(gains, reversed(forms), strict=True):
        y = y if before is None else _with_moved_factor(op, y, before, other, fan_in)
    sums, target = op.precision.sums, op.precision.result
    if sums == formats.FLOAT32:
        y = summed_in_float32(op, y, product, (x.size, w.size), fan_in)
    else:
        y = coarsened(op, y, sums, fan_in + 1)
    if target is None or target == sums == formats.FLOAT32:
        return y
    # A compiler may write it as products in the result's format, which are then summed. Their sizes
    # add up to twice the mass, and each may underflow. Then the result is rounded.
    return coarsened(op, y, target, 3, fan_in * target.underflow / target.unit)


def _with_moved_factor(op: Operation, y: Form, gain: Array, other: Form, fan_in: int) -> Form:
    """A compiler may move an operand's constant factors to the other one, or behind the sum.

    Each term may then have a partial product that underflows, which the gain multiplies. An
    overflow makes the mass infinite.
    """
    chain, term = y.chain_so_far, lax.stop_gradient(gain * other.size.max(initial=1))
    mass = chain.mass + fan_in * term * rounding.floor(term.dtype)
    for target, terms in (op.precision.sums, fan_in), (op.precision.result, 1):
        if target is not None:
            op.require(terms * term <= target.largest)
            mass = jnp.maximum(mass, fan_in * gain * (target.underflow / target.unit))
    return replace(y, chain=replace(chain, mass=mass))


def _count_terms(call: Call, *operands: Form) -> Count:
    """The most terms of one sum in which neither factor, nor its center, is exactly zero."""
    count: Count = counts_of(call).fan_in
    if call.name != "dot_general":
        return count // _taps(call) * _taps(call, "lhs_dilation") if count else 0
    if count < _SHORT_SUM:
        return count
    for x, axes in zip(operands, call.params["dimension_numbers"][0], strict=True):
        arrays = [x.center] if x.exact else [x.center, *x.interval]
        is_live = reduce(jnp.logical_or, map(rounding.is_nonzero, arrays))
        count = least(count, jnp.sum(is_live, tuple(axes), x.center.dtype).max(initial=0))
    return count


def _as_multiplied(op: Operation, x: Form, target: Format | None) -> Form:
    """An operand is stored before it is rounded, so the rounding is relative to its own size."""
    return x if target is None else coarsened(op, rounded(x), target, 1)


def _mass_in_ball(
    product: Product, x: Array, ball: Ball, sizes: Array, center: Array, fan_in: int
) -> Array:
    """The mass where the terms cannot all be at their largest at once, by Cauchy-Schwarz."""
    # So raised, no square underflows, and the reach covers whatever else is flushed.
    reach = jnp.sqrt(product(*(jnp.square(jnp.maximum(a, 2**-30)) for a in (ball.radii, sizes))))
    at_center, rest = (product(a, sizes) for a in (jnp.abs(x), ball.rest))
    mass = 0.5 * at_center + 0.5 * jnp.abs(center) + rest + reach
    # The sums, the center's own error, and the root, which errs by 1,024 roundings at most.
    return lax.stop_gradient(rounding.up(mass, 2 * fan_in + 1100))


def _link(call: Call, x: Form, other: Form, side: int, counts: Counts) -> Link:
    kind = (call.operands[side],)
    each = maps.Map(maps.contraction, (call, side), kind, 0, counts.fan_outs[side], counts.fan_in)
    return Link(x, each, other.center)


def _in_blocks(
    product: Product, x: Array, w: Array, sizes: Array, fan_in: int, axes: tuple[int, int] | None
) -> tuple[Array, int]:
    """The product as a short sum of short sums, and the roundings to charge on the whole's mass.

    The model may sum in any order, but we choose the order for our own center.
    """
    if axes is None or x.shape[axis := axes[0]] < _BLOCKS:
        return product(x, w), fan_in

    def blocks(z: Array, axis: int) -> Array:
        z = jnp.pad(z, [(0, -n % _BLOCKS * (i == axis)) for i, n in enumerate(z.shape)])
        shape = *z.shape[:axis], z.shape[axis] // _BLOCKS, _BLOCKS, *z.shape[axis + 1 :]
        return jnp.moveaxis(z.reshape(shape), axis + 1, 0)

    def part(x: Array, w: Array) -> Array:
        # No exact part exceeds `sizes`. The minimum keeps the compiler from merging the sums.
        return jnp.minimum(product(x, w), 2 * sizes)

    # Each block errs by γ(terms) of its own mass. Where some blocks are positive and the others
    # negative, those masses add up to twice the whole's.
    terms = fan_in // x.shape[axis] * math.ceil(x.shape[axis] / _BLOCKS)
    return jax.vmap(part)(*map(blocks, (x, w), axes)).sum(0), 2 * terms + _BLOCKS
