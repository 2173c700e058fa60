"""Subproblems that are smaller boxes. Each is analysed afresh, which pays for few inputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zono_jax._branch.unsafe import Unsafe, clause_bounds, moved_weights
from zono_jax._engine import tuning
from zono_jax._engine.model import Function, Model
from zono_jax._engine.rules.operation import Domain

_UNTUNED_HULLS = Domain(True, hulls=True)
_STEPS = 6
_SAMPLES = 16

Parameters = tuple[list[Array], Array]


class Part(NamedTuple):
    lower: Array
    upper: Array
    open: Array
    """The clauses that are not yet ruled out."""
    weights: Array


def whole(lower: Array, upper: Array, unsafe: Unsafe) -> Part:
    every = jnp.ones(len(unsafe.limits), bool)
    return jax.tree.map(lambda x: x[None], Part(lower, upper, every, jnp.ones_like(unsafe.limits)))


def examined(model: Model, unsafe: Unsafe, part: Part) -> tuple[Part, Array]:
    """The part with what was learnt of it, and the bound of each clause in it."""
    analysis = model.over_box(part.lower, part.upper, _UNTUNED_HULLS)
    backward = analysis.pass_from(model.network.output)

    def objective(parameters: Parameters) -> Array:
        duals, weights = parameters
        return clause_bounds(backward, unsafe, weights, duals)[0]

    def move(now: Parameters, direction: Parameters) -> Parameters:
        return tuning.moved_slopes(now[0], direction[0]), moved_weights(now[1], direction[1])

    start = tuning.first_duals(backward, len(part.open)), part.weights
    bounds, (_, weights), _ = tuning.lowest(objective, start, move, _STEPS)
    bounds = jnp.where(part.open, jnp.where(backward.holds, bounds, jnp.inf), -jnp.inf)
    return part._replace(open=~(bounds < 0), weights=weights), bounds


def halved(
    key: Array, f: Function, unsafe: Unsafe, part: Part, clause: Array
) -> tuple[tuple[Part, Part], Array]:
    """The part cut across the input that moves `clause` most, and whether it could be cut."""
    lower, upper = part.lower, part.upper
    row = (part.weights[clause, :, None] * unsafe.coefficients[clause]).sum(0)
    shares = jax.random.uniform(key, (_SAMPLES, *lower.shape), lower.dtype)
    points = lower[None] * (1 - shares) + upper[None] * shares
    slopes = jnp.abs(jax.vmap(jax.grad(lambda x: (f(x).ravel() * row).sum()))(points)).mean(0)
    # An input that the samples find flat can still loosen the bounds, so it gets its turn.
    score = (upper - lower) * (slopes + 0.02 * slopes.mean())
    score = jnp.where(jnp.isfinite(score).all() & (score.max() > 0), score, upper - lower)

    middle = 0.5 * lower + 0.5 * upper
    divisible = (lower < middle) & (middle < upper)
    axis = jnp.where(divisible, score, -1).argmax()
    cut = (jnp.arange(middle.size) == axis).reshape(middle.shape)
    halves = (
        part._replace(upper=jnp.where(cut, middle, upper)),
        part._replace(lower=jnp.where(cut, middle, lower)),
    )
    return halves, divisible.any()
