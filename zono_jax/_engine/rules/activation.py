"""Activations that are built from several operations, bounded as one function."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._engine.forms import Form, Value, combine, lift, opened, scaled, total
from zono_jax._engine.rules.operation import ZONOTOPES, Notes, Operand, Operation
from zono_jax._relaxations import pieces
from zono_jax._relaxations.band import Band

_MOST_PIECES, _FEWEST_PIECES = 64, 4
_ELEMENTS = 2**19


def activation(op: Operation, *values: Operand) -> Form:
    """The rules of its operations, on each of many pieces of the operand's interval."""
    position = op.params["position"]
    x = op.want(lift(values[position]))  # type: ignore[arg-type]

    def on_piece(lower: Array, upper: Array) -> tuple[Band, Any, Array, Any]:
        # The operations go on with the chain of `x`, as they would outside.
        z = opened(Value(0.5 * lower + 0.5 * upper, lower, upper, x.chain), 0)
        given = [z if i == position else other for i, other in enumerate(values)]
        notes = Notes(op.notes.roundings)
        (y,) = op.run(op.params["block"], given, ZONOTOPES, notes)
        assert isinstance(y, Form)
        (symbol,) = z.terms
        one = jnp.ones_like(lower)
        slope = scaled(y.terms[symbol], one) if symbol in y.terms else 0 * one
        rest = combine([(None, y), (-slope, z)])
        fault = total([(~jnp.isfinite(a)).sum() for a in (*notes.magnitudes, *y.interval)])
        return Band(slope, rest.interval, y.interval), y.chain, fault, notes.roundings

    count = max(min(_ELEMENTS // max(x.center.size, 1), _MOST_PIECES), _FEWEST_PIECES)
    parts = pieces.cut(x.lower, x.upper, count)
    bands, chain, faults, roundings = jax.vmap(on_piece)(*parts)
    op.require(faults.sum() == 0)
    op.notes.roundings = roundings.max()
    # A count that is an array has to be a float, to be added to others under strict promotion.
    chain = jax.tree.map(lambda part: part.max(0).astype(x.center.dtype), chain)
    return replace(op.within(x, pieces.joined(parts, bands)), chain=chain)
