"""Parts with no ReLU left to split, which are linear programs. HiGHS solves them on the host.

It only proposes: duals, from which the next step's bound starts, and inputs to run the model on.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zono_jax._attack.witness import Candidate
from zono_jax._branch.neurons import Part
from zono_jax._branch.queue import Queue
from zono_jax._branch.unsafe import Unsafe, clause_bounds
from zono_jax._engine.graph import Pass
from zono_jax._engine.model import Function
from zono_jax._engine.stages import stage
from zono_jax._floats import rounding
from zono_jax._relaxations.band import Interval

_SECONDS = 1.0
# Atoms with less weight than this have no say: the splits alone leave no input.
_NO_WEIGHT = 1e-9


def unsolved(queue: Queue) -> Array:
    """Which places hold a part that one step has found nothing to split in."""
    tries = queue.entries.tries
    return (tries == 1) & (jnp.arange(len(tries)) < queue.length)


def solved(backward: Pass, unsafe: Unsafe, queue: Queue, most: int) -> tuple[Queue, np.ndarray]:
    """The queue with proposed duals in its top `most` such parts, and the solver's points.

    Those are rows in the unit box of the pass's first vertex, and zero where there is none.
    """
    entries = jax.tree.map(np.array, queue.entries)
    radius = np.asarray(next(backward.vertices())[1].radius)
    points = np.zeros((most, radius.size))
    for point, place in zip(points, np.flatnonzero(unsolved(queue))[::-1], strict=False):
        part = jax.tree.map(lambda x, place=place: x[place], entries)
        entries.tries[place] += 1
        atoms, ends = len(part.weights), np.cumsum([len(x) for x in (part.weights, *part.sides)])
        used = np.flatnonzero(np.concatenate([np.ones(atoms), *part.sides]))
        # A few sizes of program serve all parts.
        units = np.resize(used, 2 ** (len(used) - 1).bit_length())[:, None] == np.arange(ends[-1])
        weights, *duals = np.split(units.astype(part.weights.dtype), ends[:-1], axis=1)
        bounds, lines = (
            np.asarray(x, float)[: len(used)]
            for x in _lines(backward, unsafe, part, weights, duals)
        )
        if (found := proposal(bounds, lines * radius[None])) is None:
            continue
        multipliers = np.zeros(ends[-1])
        multipliers[used], point[:] = found
        # A bound takes the weights as shares of their sum, so the β have to be in that unit.
        weight = multipliers[:atoms].sum()
        multipliers[:atoms] *= weight > _NO_WEIGHT
        weights, *betas = np.split(multipliers / (weight if weight > _NO_WEIGHT else 1), ends[:-1])
        entries.weights[place] = weights
        for dual, side, beta in zip(entries.duals, part.sides, betas, strict=True):
            dual[place] = np.where(side == 0, dual[place], beta)
    return queue._replace(entries=jax.tree.map(jnp.asarray, entries)), points


def proposal(bounds: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The duals and the point of: maximise the least of some lines over the unit box.

    Each line reaches its bound at a corner, and is not negative at an unsafe input of the part.
    """
    from scipy.optimize import linprog  # which most searches never need, and is slow to import

    offsets = bounds - np.abs(lines).sum(1)
    if not np.isfinite(offsets).all():
        return None
    rows = np.column_stack([-lines, np.ones(len(lines))])
    cost, ranges = [0] * lines.shape[1] + [-1], [(-1, 1)] * lines.shape[1] + [(None, None)]
    found = linprog(
        cost, rows, offsets, bounds=ranges, method="highs", options={"time_limit": _SECONDS}
    )
    return (-found.ineqlin.marginals, found.x[:-1]) if found.success else None


def tried(
    f: Function, unsafe: Unsafe, box: Interval, inner: Interval, best: Candidate, points: np.ndarray
) -> Candidate:
    """`best`, or one of the solver's points if the model's output is less safe there."""
    lower, upper = (np.asarray(end, float) for end in box)
    for point in np.unique(points, axis=0) if points.shape[1] == lower.size else ():
        share = 0.5 + 0.5 * point.reshape(lower.shape)
        x = jnp.asarray(lower + share * (upper - lower), box[0].dtype)
        x = jnp.clip(jnp.where(rounding.is_subnormal(x), 0, x), *inner)
        excess = unsafe.excess(f(x).astype(x.dtype)).min()
        if excess < best.excess and jnp.all((inner[0] <= x) & (x <= inner[1])):
            best = Candidate(x, excess)
    return best


@stage()
def _lines(
    backward: Pass, unsafe: Unsafe, part: Part, weights: Any, betas: list[Any]
) -> tuple[Array, Array]:
    """Under each row of multipliers, the part's bound and its coefficients on the first vertex."""

    def repeated(x: Array) -> Array:
        return jnp.broadcast_to(x, (len(weights), *x.shape))

    clauses = jax.tree.map(lambda x: repeated(x[part.clause]), unsafe)
    sides = list(map(repeated, part.sides))
    bounds, (*_, lines) = clause_bounds(backward, clauses, weights, betas, sides)
    return bounds, lines
