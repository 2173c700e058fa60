"""Bounds on a function's output over a box."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array

from spec_jax import on_any_mesh
from zono_jax._engine.forms import Value
from zono_jax._engine.model import Model, analysed
from zono_jax._engine.policy import domains, worth_trying
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.rules.operation import Domain
from zono_jax._engine.stages import stage
from zono_jax._floats.regions import Bounds
from zono_jax._graph.trees import Packed, packed_box, widened


@on_any_mesh
def bounds(
    f: Callable[[Any], Any],
    lower: Any,
    upper: Any,
    *,
    method: str = "deepz",
    rules: Rules | None = None,
) -> Bounds:
    """Bounds that contain `f(x)`, exact or in floating point, for every x in the box.

    `lower`, `upper` and the result of `f` may be pytrees. The bounds are floats, also on integers.
    They are -inf and inf if the box is empty or not finite, or if `f` may overflow or be
    undefined in it.
    """
    work = partial(bounds_in, domains(method))
    f, lower, upper = widened(f, lower, upper)
    lower, upper, packing = packed_box(lower, upper)
    flat = Packed(f, packing)
    least, most = analysed(flat, lower, work, lower, upper, rules=rules)
    return Bounds(flat.unpacked_end(least, jnp.ceil), flat.unpacked_end(most, jnp.floor))


def bounds_in(chosen: Sequence[Domain], model: Model, lower: Array, upper: Array) -> Bounds:
    """The best that these domains give for the model's output."""
    tried = worth_trying(chosen, model.network)
    return _best([model.apply(_output, (lower, upper), domain) for domain in tried], lower, upper)


def _output(model: Model, box: tuple[Array, Array], domain: Domain) -> tuple[Value, Array]:
    """Its interval, and the underflow bound."""
    analysis, output = model.over_box(*box, domain), model.network.output
    if domain.relational and output not in analysis.tight:
        analysis.tighten(output, None, "the output")
    return analysis.values[output], analysis.ledger.underflow


@stage()
def _best(found: list[tuple[Value, Array]], lower: Array, upper: Array) -> Bounds:
    lowers, uppers = [], []
    for y, underflow in found:
        holds = jnp.isfinite(underflow) & jnp.all(lower <= upper)
        lowers.append(jnp.where(holds, y.lower, -jnp.inf))
        uppers.append(jnp.where(holds, y.upper, jnp.inf))
    return Bounds(reduce(jnp.maximum, lowers), reduce(jnp.minimum, uppers))
