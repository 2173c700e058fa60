"""What a rule is given, and the steps that the rules share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine.forms import (
    Form,
    Link,
    Slope,
    Symbol,
    box,
    combine,
    intersect,
    negate,
    with_symbol,
)
from zono_jax._floats.formats import Precision
from zono_jax._floats.rounding import Count
from zono_jax._graph.program import Block, Call
from zono_jax._relaxations.band import Band, Interval
from zono_jax._relaxations.crown import Hull


class Refusal(Exception):
    """Why a rule does not apply. The engine adds the operation's name and source line."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Span:
    """Integers or booleans that may depend on the input, between two exact arrays."""

    lower: Array
    upper: Array
    gap: Form | None = None
    """Within a comparison's layer: at least zero where it holds, and at most zero elsewhere."""

    @property
    def surely(self) -> Array:
        return self.lower

    @property
    def possibly(self) -> Array:
        return self.upper

    def negated(self) -> "Span":
        return Span(~self.upper, ~self.lower, self.gap and negate(self.gap))


def spanned(x: Any) -> Span:
    return x if isinstance(x, Span) else Span(jnp.asarray(x), jnp.asarray(x))


Operand = Form | Span | Array
"""A plain array is an exact constant."""


@dataclass(frozen=True)
class Domain:
    """What an analysis keeps of each array."""

    relational: bool
    """Without it, a nonlinear result is an interval and no more."""
    hulls: bool = False
    """Whether an activation keeps its hull, and not only one slope and a fresh symbol."""
    steps: int = 0
    """The gradient steps on the slopes behind a hidden neuron's bounds."""
    tightens: bool = True
    """Whether backward passes bound the hidden neurons, and not only the output."""
    generators: bool = False
    """Whether the generator matrix is going to be written out."""
    encloses: bool = False
    """Whether passes lay ellipsoids around the groups that a layer asks for."""
    least_slopes: bool = False
    """Whether sigmoid and tanh always get the band of the paper's Theorem 3.2."""
    near_point: bool = False
    """Whether passes take the short cuts that suit a box of next to no width."""

    @property
    def of_rules(self) -> "Domain":
        """Without what only the passes read, so that such domains share their forward programs."""
        return replace(self, steps=0, tightens=True, near_point=False)


INTERVALS, ZONOTOPES = Domain(False), Domain(True)


@dataclass
class Notes:
    """What the rules of one layer have to tell besides their results."""

    roundings: Count
    """All that the model has made so far, and so the most that any chain can have."""
    magnitudes: list[Array] = field(default_factory=list)
    """Arrays that are not negative. The analysis is void unless they are finite."""
    wanted: dict[int, list[Array | None]] = field(default_factory=dict)
    """For an input of the layer, where a tighter interval would help. None is everywhere."""


@dataclass(frozen=True)
class Operation:
    """One operation of a layer, and the analysis that it is part of."""

    call: Call
    domain: Domain
    notes: Notes
    run: Callable[[Block, Sequence[Operand], Domain, Notes], list[Operand]]
    """Applies the rules to a block of operations."""

    @property
    def params(self) -> Any:
        return self.call.params

    @property
    def precision(self) -> Precision:
        return self.call.precision or Precision()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.call.results[0].shape

    def operand_shape(self, index: int) -> tuple[int, ...]:
        return self.call.operands[index].shape

    @property
    def dtypes(self) -> list[Any]:
        return [kind.dtype for kind in (*self.call.operands, *self.call.results)]

    def require(self, holds: Array) -> None:
        """Void the analysis unless this is true throughout."""
        self.notes.magnitudes.append(jnp.where(holds, 0, jnp.inf))

    def count(self, roundings: Count) -> Count:
        """Note that the model rounds so often here."""
        self.notes.roundings += roundings
        return roundings

    def want(self, x: Form, where: Array | None = None) -> Form:
        """Ask that the layer be run again with a tighter interval behind `x`, which it returns."""
        if x.anchor is not None:
            self.notes.wanted.setdefault(x.anchor, []).append(where)
        return x

    def relax(
        self,
        parts: Sequence[tuple[Slope, Form]],
        offset: Interval | None,
        image: Interval | None = None,
        *,
        narrow: bool = False,
    ) -> Form:
        """A nonlinear result: `Σ slope * x + offset`, with a fresh symbol for the offset.

        `image` holds the result too. With `narrow`, the sum's own interval may improve on it.
        """
        varies = any(x.varies for _, x in parts)
        keeps_terms = varies and self.domain.relational
        if image is not None and not (narrow or keeps_terms):
            return box(*image, varies=varies)
        linear = result = combine(parts, offset)
        if image is not None:
            result = replace(linear, lower=image[0], upper=image[1])
            result = intersect(result, *linear.interval) if narrow else result
        return with_symbol(result) if keeps_terms else box(*result.interval, varies=varies)

    def within(self, x: Form, band: Band, hull: Callable[[], Hull] | None = None) -> Form:
        """A function of `x` that lies in the band, and in the hull if the domain keeps those."""
        y = self.relax([(band.slope, x)], band.offset, band.image)
        if hull is None or not (self.domain.hulls and x.varies):
            return y
        symbol = Symbol(y.deviation, links=(Link(x, None, y.center),), hull=hull())
        return replace(y, terms={symbol: None}, noise=None)
