"""Affine forms over noise symbols, each with an interval beside it.

The terms of a form reach back to the inputs of its layer, and no further. Between layers a form is
a `Value`, and its terms have become a vertex of the analysis's graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zono_jax._engine.maps import Map
from zono_jax._floats import balls, rounding
from zono_jax._floats.chains import Chain
from zono_jax._relaxations import band, ellipsoids
from zono_jax._relaxations.band import Interval
from zono_jax._relaxations.crown import Hull
from zono_jax._relaxations.ellipsoids import Enclosure

Slope = Array | None
"""A factor for each element. None is an exact one."""


class Ball(NamedTuple):
    """A deviation that is the sum of one in the L2 ball of `radii`, and one within `rest`."""

    radii: Array
    rest: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Value:
    """An array within `lower` and `upper`. If a chain is open, they bound its exact value."""

    center: Array
    lower: Array
    upper: Array
    chain: Chain | None = None
    varies: bool = field(default=True, metadata={"static": True})
    """Whether it depends on the input. A constant may still be uncertain, from rounding."""
    ball: Ball | None = None
    enclosure: Enclosure | None = None

    @property
    def size(self) -> Array:
        """A bound on the size of the array and of its center."""
        return jnp.maximum(band.size(self.lower, self.upper), jnp.abs(self.center))

    @property
    def deviation(self) -> Array:
        """A bound on the distance from the center, by the interval."""
        farthest = jnp.maximum(self.upper - self.center, self.center - self.lower)
        return farthest + rounding.error(self.size, 4)


class Link(NamedTuple):
    """A linear map of a form's deviation from its center."""

    operand: "Form"
    map: Map | None
    weights: Any = None


@dataclass(eq=False)
class Symbol:
    """An array that the forms of a layer have terms in.

    It is the deviation of one of the layer's inputs, or the sum of its links, or lies in a hull
    over its one link. Else it is any point of its enclosure that is within its deviation, or it is
    fresh, and each element is anywhere in [-1, 1].
    """

    deviation: Array
    """A bound on its size."""
    input: int | None = None
    links: tuple[Link, ...] = ()
    hull: Hull | None = None
    ball: Ball | None = None
    enclosure: Enclosure | None = None

    @property
    def is_fresh(self) -> bool:
        return self.input is None and not self.links and self.enclosure is None


@dataclass(eq=False)
class Form:
    """An array equal to `center + Σ slope * symbol ± noise`, and within `lower` and `upper`."""

    center: Array
    lower: Array
    upper: Array
    terms: dict[Symbol, Slope] = field(default_factory=dict)
    noise: Array | None = None
    chain: Chain | None = None
    anchor: int | None = None
    """The input of the layer of which it is an elementwise function. No proof rests on it."""

    @property
    def varies(self) -> bool:
        return bool(self.terms)

    @property
    def exact(self) -> bool:
        return not self.terms and self.noise is None

    @property
    def interval(self) -> Interval:
        return self.lower, self.upper

    @property
    def value(self) -> Value:
        return Value(self.center, self.lower, self.upper, self.chain, self.varies)

    @property
    def size(self) -> Array:
        return rounding.size(self.center) if self.exact else self.value.size

    @property
    def deviation(self) -> Array:
        return self.value.deviation

    @property
    def ball(self) -> Ball | None:
        """While it is an input in a ball, scaled and shifted, the ball that it lies in."""
        if len(self.terms) != 1 or (ball := next(iter(self.terms)).ball) is None:
            return None
        (slope,) = self.terms.values()
        radii, rest = (scaled_size(slope, part.reshape(self.center.shape)) for part in ball)
        rest = rest if self.noise is None else rest + self.noise
        return Ball(*(rounding.up(part, 2) for part in (radii, rest)))

    @property
    def ellipsoids(self) -> Array | None:
        """While it is an enclosed input but for noise, the matrices that hold its deviation."""
        if len(self.terms) != 1:
            return None
        ((symbol, slope),) = self.terms.items()
        if symbol.enclosure is None or slope is not None:
            return None
        q = symbol.enclosure.matrices
        if self.noise is None:
            return q
        noise = ellipsoids.grouped(self.noise.ravel(), q)
        return ellipsoids.with_ball(q, balls.length(noise, "l2"))

    @property
    def chain_so_far(self) -> Chain:
        """Its chain, or the one that would start from it."""
        return Chain(lax.stop_gradient(self.size)) if self.chain is None else self.chain

    def radius(self, symbols: Sequence[Symbol]) -> Array:
        """A bound on the noise and on the terms in these symbols, taken one at a time."""
        parts = [
            scaled_size(self.terms[s], s.deviation.reshape(self.center.shape)) for s in symbols
        ]
        parts += [] if self.noise is None else [self.noise]
        # A product and the additions, and one more for adding the result to the center.
        return rounding.up(total(parts), len(parts) + 1) if parts else jnp.zeros_like(self.center)


def total(parts: Sequence[Array]) -> Array:
    return reduce(jnp.add, parts)


def scaled(slope: Slope, x: Array) -> Array:
    return x if slope is None else slope * x


def scaled_size(slope: Slope, x: Array) -> Array:
    return x if slope is None else rounding.size(slope) * x


def opened(x: Value, position: int) -> Form:
    """A layer's input as a form."""
    if not x.varies:
        return Form(x.center, x.lower, x.upper, {}, x.deviation, x.chain)
    symbol = Symbol(x.deviation, position, ball=x.ball, enclosure=x.enclosure)
    return Form(x.center, x.lower, x.upper, {symbol: None}, None, x.chain, position)


def lift(x: Form | Array | np.ndarray) -> Form:
    """An exact constant as a form. A form stays as it is."""
    if isinstance(x, Form):
        return x
    is_normal = isinstance(x, np.ndarray) and not 0 < abs(x) < np.finfo(x.dtype).tiny
    x = jnp.asarray(x)
    return Form(x, x, x) if is_normal else Form(x, *rounding.without_subnormals(x, x))


def box(lower: Array, upper: Array, *, varies: bool = True) -> Form:
    """An interval, with a fresh symbol for each element unless it is a constant."""
    lower, upper = rounding.without_subnormals(lower, upper)
    center, radius = rounding.midpoint(lower, upper)
    x = Form(center, lower, upper, noise=radius)
    return with_symbol(x) if varies else x


def with_symbol(x: Form) -> Form:
    """Turn the noise into fresh symbols, which every later use of the array shares."""
    if x.noise is None:
        return x
    return replace(x, terms={**x.terms, Symbol(jnp.ones_like(x.center)): x.noise}, noise=None)


def in_ellipsoids(radius: Array, matrices: Array) -> Form:
    """A new symbol, which lies both in a box about zero and in ellipsoids."""
    symbol = Symbol(radius, enclosure=Enclosure(matrices))
    return Form(jnp.zeros_like(radius), -radius, radius, {symbol: None})


def rounded(x: Form | Array) -> Form:
    """What a machine may hold for `x`: the exact value of its chain, or any evaluation of it."""
    x = lift(x)
    if x.chain is None:
        return x
    error = x.chain.error
    noise = error if x.noise is None else rounding.up(x.noise + error, 1)
    return replace(x, lower=x.lower - error, upper=x.upper + error, noise=noise, chain=None)


def reshaped(x: Form, shape: tuple[int, ...]) -> Form:
    def new(part: Any) -> Any:
        return None if part is None else part.reshape(shape)

    if chain := x.chain:
        chain = replace(
            chain, mass=new(chain.mass), partial=new(chain.partial), coarse=new(chain.coarse)
        )
    terms = {symbol: new(slope) for symbol, slope in x.terms.items()}
    return Form(new(x.center), new(x.lower), new(x.upper), terms, new(x.noise), chain, x.anchor)


def signed(x: Form, sign: Array) -> Form:
    """`x` times ±1, which is exact."""
    ends = sign * x.lower, sign * x.upper
    terms: dict[Symbol, Slope] = {s: scaled(slope, sign) for s, slope in x.terms.items()}
    lower, upper = jnp.minimum(*ends), jnp.maximum(*ends)
    return replace(x, center=sign * x.center, lower=lower, upper=upper, terms=terms)


def negate(x: Form) -> Form:
    terms: dict[Symbol, Slope] = {
        symbol: -jnp.ones_like(x.center) if slope is None else -slope
        for symbol, slope in x.terms.items()
    }
    return replace(x, center=-x.center, lower=-x.upper, upper=-x.lower, terms=terms)


def intersect(x: Any, lower: Array, upper: Array) -> Any:
    """Narrow the interval of a form or a value. A NaN in the new one is ignored; an old stays."""
    return replace(
        x,
        lower=jnp.where(lower > x.lower, lower, x.lower),
        upper=jnp.where(upper < x.upper, upper, x.upper),
    )


def combine(parts: Sequence[tuple[Slope, Form]], offset: Interval | None = None) -> Form:
    """`Σ slope * x + offset` in exact arithmetic, for an offset anywhere in its interval."""
    # Unhindered, the compiler multiplies constant slopes together first, and that can underflow.
    parts = [(s if s is None else lax.optimization_barrier(s), x) for s, x in parts]
    centers = [scaled(slope, x.center) for slope, x in parts]
    lowers, uppers = map(list, zip(*(_scaled_interval(s, x) for s, x in parts), strict=True))
    sizes = [scaled_size(slope, x.size) for slope, x in parts]
    noises = [scaled_size(slope, x.noise) for slope, x in parts if x.noise is not None]
    if offset is not None:
        middle, radius = rounding.halved(*offset)
        centers.append(middle)
        noises.append(radius)
        lowers.append(offset[0])
        uppers.append(offset[1])
        sizes.append(jnp.abs(middle) + radius)
    # Each part is multiplied once, or halved if it is the offset, and then goes through an addition
    # for each of the others. One more is for taking the noise from the center, below.
    error = rounding.error(total(sizes), len(centers) + 1)
    terms, term_errors = _combine_terms(parts)
    noises += [error, *term_errors]

    anchors = {x.anchor for _, x in parts if x.varies}
    result = Form(
        center=total(centers),
        lower=total(lowers) - error,
        upper=total(uppers) + error,
        terms=terms,
        noise=rounding.up(total(noises), len(noises) + 2),
        anchor=anchors.pop() if len(anchors) == 1 else None,
    )
    if len(terms) < sum(len(x.terms) for _, x in parts):  # shared terms may have cancelled
        reach = result.radius(list(terms))
        result = intersect(result, result.center - reach, result.center + reach)
    return result


def _scaled_interval(slope: Slope, x: Form) -> Interval:
    if x.exact:
        return scaled(slope, x.center), scaled(slope, x.center)
    if slope is None:
        return x.interval
    ends = slope * x.lower, slope * x.upper
    return jnp.minimum(*ends), jnp.maximum(*ends)


def _combine_terms(parts: Sequence[tuple[Slope, Form]]) -> tuple[dict[Symbol, Slope], list[Array]]:
    """The slope on each symbol, and what the rounding of those slopes can change."""
    products: dict[Symbol, list[tuple[Slope, Slope]]] = {}
    for outer, x in parts:
        for symbol, inner in x.terms.items():
            products.setdefault(symbol, []).append((outer, inner))
    terms: dict[Symbol, Slope] = {}
    errors = []
    for symbol, pairs in products.items():
        outer, inner = pairs[0]
        if len(pairs) == 1 and (outer is None or inner is None):
            terms[symbol] = inner if outer is None else outer
            continue
        one = jnp.ones_like(parts[0][1].center)
        terms[symbol] = total([scaled(a, scaled(b, one)) for a, b in pairs])
        mass = total([scaled_size(a, scaled_size(b, one)) for a, b in pairs])
        deviation = lax.stop_gradient(symbol.deviation).reshape(one.shape)
        errors.append(rounding.error(mass, len(pairs) + 1) * deviation)
    return terms, errors
