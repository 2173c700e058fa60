"""The model's own rounding: runs of additions and scalings, which a compiler may regroup.

A bias may start a dot product's accumulator, and a batch norm may be folded into the kernel. So the
analysis follows such a run exactly, and charges its error, as that of one long sum, to each
operation that consumes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._floats import rounding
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

    @property
    def error(self) -> Array:
        """How far an evaluation can lie from the exact value."""
        return rounding.error(self.mass, self.roundings)

    @property
    def partial_product(self) -> Array:
        return jnp.maximum(self.mass, 1) if self.partial is None else self.partial


def added(x: Chain, y: Chain, most: Count) -> Chain:
    """The chain of a sum. A rounding on the way to both operands counts once, hence `most`."""
    roundings = _least(x.roundings + y.roundings + 1, most)
    return Chain(rounding.up(x.mass + y.mass, 1), roundings, largest_gain([x, y]))


def moved(move: Callable[..., Array], xs: Sequence[Chain]) -> Chain:
    """The chain of an array whose elements are copied from others."""
    roundings = reduce(greatest, (x.roundings for x in xs))
    chain = Chain(jnp.abs(move(*(x.mass for x in xs))), roundings, largest_gain(xs))
    if all(x.partial is None for x in xs):
        return chain
    partial = jnp.maximum(move(*(x.partial_product for x in xs)), 1)
    return replace(chain, partial=partial, factors=max(x.factors for x in xs))


def scaled(x: Chain, factor: Chain) -> Chain:
    """The chain of `x` times a constant."""
    mass, gain = x.mass * factor.mass, x.mass.max(initial=1)
    gain = (gain if x.gain is None else jnp.maximum(gain, x.gain)) * factor.mass.max(initial=1)
    if x.gain is not None:
        # A compiler may multiply the constants first, and their product can underflow or overflow.
        mass += gain * rounding.floor(mass.dtype)
    # Folded into each term it rounds them all, and their sizes add up to twice the mass at most.
    roundings = x.roundings + 2 * (1 + factor.roundings)
    return multiplied(Chain(rounding.up(mass, 2), roundings, gain), x, factor)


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


def _least(x: Count, y: Count) -> Count:
    return min(x, y) if isinstance(x, int) and isinstance(y, int) else jnp.minimum(x, y)


def largest_gain(xs: Sequence[Chain]) -> Array | None:
    gains = [x.gain for x in xs if x.gain is not None]
    return reduce(jnp.maximum, gains) if gains else None
