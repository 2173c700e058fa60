"""The model's own rounding: runs of additions and scalings, which a compiler may regroup.

A bias may start a dot product's accumulator, and a batch norm may be folded into the kernel. So the
analysis follows such a run exactly, and charges its error, as that of one long sum, to each
operation that consumes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._floats import rounding
from zono_jax._floats.formats import Format
from zono_jax._floats.rounding import Count

_REGROUPABLE = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chain:
    """How an array came from the last values that were stored or went through a nonlinearity."""

    mass: Array
    """A bound on any partial sum of its terms."""
    roundings: Count = 0
    gain: Array | None = None
    """Once it has constant factors: one number above any product of them and what they multiply."""
    partial: Array | None = None
    """While nothing is added to a product: a bound, at least 1, on that of any of its factors."""
    factors: int = field(default=1, metadata={"static": True})
    """How many factors that product has, up to the three from which they can be regrouped."""
    coarse: Array | None = None
    """Each element's roundings to narrower formats, as the many of our own that err as much."""

    @property
    def error(self) -> Array:
        """How far an evaluation can lie from the exact value."""
        return rounding.error(self.mass, _plus(self.roundings, self.coarse))

    @property
    def terms(self) -> Count:
        """The most that it adds up. A run of k additions has k + 1, and a product one to spare."""
        return self.roundings + int(self.partial is None)

    @property
    def most_coarse(self) -> Count:
        return 0 if self.coarse is None else self.coarse.max(initial=0)

    @property
    def is_regroupable(self) -> bool:
        return self.factors == _REGROUPABLE

    @property
    def partial_product(self) -> Array:
        return jnp.maximum(self.mass, 1) if self.partial is None else self.partial


def added(x: Chain, y: Chain, most: Count) -> Chain:
    """The chain of a sum. A rounding on the way to both operands counts once, hence `most`.

    That holds only on the sum of their masses, and so not together with `with_signs`.
    """
    roundings = least(x.roundings + y.roundings + 1, most)
    coarse = _plus(x.coarse, y.coarse)
    if coarse is not None and not counts_in_full(x):
        coarse = jnp.minimum(coarse, most)
    return Chain(rounding.up(x.mass + y.mass, 1), roundings, largest_gain([x, y]), coarse=coarse)


def counts_in_full(x: Chain) -> bool:
    """Whether its narrow roundings were never held to a `most`, as in any float64 analysis."""
    return bool(x.mass.dtype == jnp.float64)


def with_signs(total: Chain, x: tuple[Array, Array], y: tuple[Array, Array]) -> Chain:
    """The chain from `added`, for operands whose exact values lie in these intervals.

    No partial sum exceeds all the positive terms, or all the negative ones. In an operand of value
    v > 0, the negative ones add up to its mass less v at most, and likewise for v < 0.
    """
    if not counts_in_full(total):
        return total
    above = jnp.maximum(x[0], 0) + jnp.maximum(y[0], 0)
    below = jnp.maximum(-x[1], 0) + jnp.maximum(-y[1], 0)
    # It is at most either operand's size, unless an interval has crossed ends. Where it is not
    # zero, each sum adds a zero. `added` has left room for the subtraction.
    saved = lax.stop_gradient(jnp.minimum(jnp.minimum(above, below), 0.5 * total.mass))
    # Our own dtype's roundings may have been held to a most. On half the mass they count twice.
    coarse = _plus(total.coarse, jnp.full_like(saved, total.roundings))
    return replace(total, mass=total.mass - saved, coarse=coarse)


def in_units(target: Format, roundings: Count, dtype: Any) -> Array:
    """So many roundings to `target`, as a count of roundings to `dtype`."""
    return jnp.asarray(roundings, dtype) * target.unit / rounding.unit(dtype)


def with_coarse(x: Chain, target: Format, more: Array, smallest: Any) -> Chain:
    """The chain after `more` roundings, from `in_units`, of values of size `smallest` at least."""
    # On this mass, a relative error covers an underflow too.
    mass = jnp.maximum(x.mass, jnp.maximum(smallest, target.underflow / target.unit))
    return replace(x, mass=mass, coarse=jnp.broadcast_to(_plus(x.coarse, more), mass.shape))


def moved(move: Callable[..., Array], xs: Sequence[Chain]) -> Chain:
    """The chain of an array whose elements are copied from others."""
    roundings = reduce(greatest, (x.roundings for x in xs))
    mass = jnp.abs(move(*(x.mass for x in xs)))
    chain = Chain(mass, roundings, largest_gain(xs))
    if any(x.coarse is not None for x in xs):
        counts = (jnp.zeros_like(x.mass) if x.coarse is None else x.coarse for x in xs)
        chain = replace(chain, coarse=jnp.abs(move(*counts)))
    if all(x.partial is None for x in xs):
        return chain
    partial = jnp.maximum(move(*(x.partial_product for x in xs)), 1)
    # It now passes for a product, so its count has to cover the terms of the sums in it.
    roundings = reduce(greatest, (x.terms for x in xs))
    return replace(chain, roundings=roundings, partial=partial, factors=max(x.factors for x in xs))


def scaled(x: Chain, factor: Chain) -> Chain:
    """The chain of `x` times a constant."""
    mass, gain = x.mass * factor.mass, x.mass.max(initial=1)
    gain = (gain if x.gain is None else jnp.maximum(gain, x.gain)) * factor.mass.max(initial=1)
    if x.gain is not None:
        # A compiler may multiply the constants first, and their product can underflow or overflow.
        mass += gain * rounding.floor(mass.dtype)
    # Folded into each term it rounds them all, and their sizes add up to twice the mass at most.
    roundings = x.roundings + 2 * (1 + factor.roundings)
    coarse = _plus(x.coarse, None if factor.coarse is None else 2 * factor.coarse)
    return multiplied(Chain(rounding.up(mass, 2), roundings, gain, coarse=coarse), x, factor)


def multiplied(product: Chain, x: Chain, y: Chain) -> Chain:
    """The chain of a product, with room for its factors being taken in any order.

    A partial product that underflows is then multiplied by the others. If one may overflow, or
    its reciprocal underflow, the mass is infinite, which voids the analysis.
    """
    partial = x.partial_product * y.partial_product
    factors, mass = min(x.factors + y.factors, _REGROUPABLE), product.mass
    if factors == _REGROUPABLE:
        # The quarter leaves room for the roundings of `partial` itself, and so does the floor.
        normal = partial < 0.25 / float(jnp.finfo(mass.dtype).tiny)
        mass = jnp.where(normal, mass + partial * rounding.floor(mass.dtype), jnp.inf)
    return replace(product, mass=mass, partial=partial, factors=factors)


def inverted(reciprocal: Chain, x: Chain) -> Chain:
    """The chain of one over a product. One over some of its factors is that times the others."""
    return replace(
        reciprocal, partial=x.partial_product * reciprocal.partial_product, factors=x.factors
    )


def greatest(x: Count, y: Count) -> Count:
    return max(x, y) if isinstance(x, int) and isinstance(y, int) else jnp.maximum(x, y)


def least(x: Count, y: Count) -> Count:
    if isinstance(x, int) and isinstance(y, int):
        return min(x, y)
    with jax.numpy_dtype_promotion("standard"):  # A count with narrow roundings in it is a float.
        return jnp.minimum(x, y)


def largest_gain(xs: Sequence[Chain]) -> Array | None:
    gains = [x.gain for x in xs if x.gain is not None]
    return reduce(jnp.maximum, gains) if gains else None


def _plus(x: Any, y: Any) -> Any:
    return y if x is None else x if y is None else x + y
