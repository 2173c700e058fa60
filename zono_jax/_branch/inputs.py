"""Subproblems that are smaller boxes. Each is analysed afresh, which pays for few inputs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zono_jax._branch.unsafe import Unsafe, clause_bounds, moved_weights
from zono_jax._engine import tuning
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Function, Model
from zono_jax._engine.stages import stage
from zono_jax._floats import rounding

_STEPS = 6
_SAMPLES, _FEW_SAMPLES = 16, 4
# Of more clauses than this, only the hardest are tuned. The part is split for their sake anyway.
_FEW_CLAUSES, _HARDEST = 4, 2
# An input is clipped away if it is safe by this share of the bound, so that a margin is left.
_SPARE = 1 / 32

Parameters = tuple[list[Array], Array]


class Part(NamedTuple):
    lower: Array
    upper: Array
    open: Array
    """The clauses that are not yet ruled out."""
    weights: Array


def whole(lower: Array, upper: Array, unsafe: Unsafe) -> Part:
    lower, upper = rounding.without_subnormals(lower, upper)
    every = jnp.ones(len(unsafe.limits), bool)
    return jax.tree.map(lambda x: x[None], Part(lower, upper, every, jnp.ones_like(unsafe.limits)))


def examined(model: Model, free: int, unsafe: Unsafe, part: Part) -> tuple[Part, Array, Array]:
    """What is left of the part, the bound of each clause in it, and the margin of the rest."""
    analysis = model.over_part(part.lower, part.upper, free)
    backward = analysis.pass_from(model.network.output)
    return _learnt(part, backward, unsafe, reads_input=backward.nodes[0] is analysis.graph.nodes[0])


@stage("reads_input", hot=True)
def _learnt(
    part: Part, backward: Pass, unsafe: Unsafe, *, reads_input: bool
) -> tuple[Part, Array, Array]:
    count = len(part.open)
    if count <= _FEW_CLAUSES:
        bounds, lines, weights = _tuned(backward, unsafe, part.weights)
    else:
        duals = tuning.first_duals(backward, count)
        bounds, (*_, lines) = clause_bounds(backward, unsafe, part.weights, duals)
        _, hard = lax.top_k(jnp.where(part.open, bounds, -jnp.inf), _HARDEST)
        tuned = _tuned(backward, *jax.tree.map(lambda x: x[hard], (unsafe, part.weights)))
        bounds, lines, weights = (
            x.at[hard].set(y) for x, y in zip((bounds, lines, part.weights), tuned, strict=True)
        )
    bounds = jnp.where(part.open, jnp.where(backward.holds, bounds, jnp.inf), -jnp.inf)
    part = part._replace(open=~(bounds < 0), weights=weights)
    if not reads_input:
        return part, bounds, jnp.full((), jnp.inf, bounds.dtype)
    return (
        clipped(part, bounds, lines),
        bounds,
        jnp.where(part.open, _SPARE * bounds, jnp.inf).min(),
    )


def _tuned(backward: Pass, clauses: Unsafe, weights: Array) -> tuple[Array, Array, Array]:
    """Each clause's bound, its coefficients on the input, and the weights of its atoms."""

    def objective(parameters: Parameters) -> tuple[Array, Array]:
        duals, weights = parameters
        bounds, (*_, lines) = clause_bounds(backward, clauses, weights, duals)
        return bounds, lines

    def move(now: Parameters, direction: Parameters) -> Parameters:
        return tuning.moved_slopes(now[0], direction[0]), moved_weights(now[1], direction[1])

    start = tuning.first_duals(backward, len(weights)), weights
    none = jnp.zeros_like(next(backward.vertices())[1].radius)[None].repeat(len(weights), 0)
    bounds, ((_, weights), lines), _ = tuning.lowest(objective, start, move, _STEPS, found=none)
    return bounds, lines, weights


def clipped(part: Part, bounds: Array, lines: Array) -> Part:
    """The box around where some open clause's line is not yet below zero.

    A line reaches its bound at one corner, and falls by its coefficient along each edge from there.
    """
    lower, upper = part.lower.reshape(1, -1), part.upper.reshape(1, -1)
    # The second spare covers the quotient's own error.
    reach = (1 + 2 * _SPARE) * rounding.size(bounds)[:, None] / jnp.abs(lines)
    reach += rounding.error(jnp.abs(lower) + jnp.abs(upper), 1)
    least = jnp.where((lines > 0) & (upper - reach > lower), upper - reach, lower)
    most = jnp.where((lines < 0) & (lower + reach < upper), lower + reach, upper)
    counts = (part.open | ~part.open.any())[:, None]
    return part._replace(
        lower=jnp.where(counts, least, upper).min(0).reshape(part.lower.shape),
        upper=jnp.where(counts, most, lower).max(0).reshape(part.upper.shape),
    )


def halved(
    key: Array, f: Function, unsafe: Unsafe, free: int, part: Part, clause: Array
) -> tuple[tuple[Part, Part], Array]:
    """The part cut across the input that moves `clause` most, and whether it could be cut."""
    lower, upper = part.lower, part.upper
    row = (part.weights[clause, :, None] * unsafe.coefficients[clause]).sum(0)
    samples = _FEW_SAMPLES if free <= 2 else _SAMPLES
    shares = jax.random.uniform(key, (samples, *lower.shape), lower.dtype)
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
