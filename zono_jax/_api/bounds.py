"""Bounds on a function's output over a box."""

from functools import reduce

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from zono_jax._engine.forms import Value
from zono_jax._engine.model import Function, Model, analysed
from zono_jax._engine.policy import domains
from zono_jax._engine.rules.custom import Rules
from zono_jax._engine.stages import stage
from zono_jax._floats.regions import Bounds, as_box


def bounds(
    f: Function,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    method: str = "deepz",
    rules: Rules | None = None,
) -> Bounds:
    """Bounds that contain `f(x)`, exact or in floating point, for every x in the box.

    They are -inf and inf if the box is empty or not finite, or if `f` may overflow or be
    undefined in it.
    """
    chosen = domains(method)

    def work(model: Model, lower: Array, upper: Array) -> Bounds:
        found, output = [], model.network.output
        for domain in chosen:
            analysis = model.over_box(lower, upper, domain)
            if domain.relational and output not in analysis.tight:
                analysis.tighten(output, None, "the output")
            found.append((analysis.values[output], analysis.ledger.dust))
        return _best(found, lower, upper)

    lower, upper = as_box(lower, upper)
    return analysed(f, lower, work, lower, upper, rules=rules)


@stage()
def _best(found: list[tuple[Value, Array]], lower: Array, upper: Array) -> Bounds:
    lowers, uppers = [], []
    for y, dust in found:
        holds = jnp.isfinite(dust) & jnp.all(lower <= upper)
        lowers.append(jnp.where(holds, y.lower, -jnp.inf))
        uppers.append(jnp.where(holds, y.upper, jnp.inf))
    return Bounds(reduce(jnp.maximum, lowers), reduce(jnp.minimum, uppers))
