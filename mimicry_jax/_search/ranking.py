"""Which candidates a search keeps, and when one is good enough.

With the paper's objectives that is a matter of the boundary distance. With any other, it is the
objectives that rank the candidates on the boundary. One off the boundary cannot win by them, since
the origin's own seed would often be the best of all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .objectives import Candidate, balanced_distance, distance, margins
from .pareto import crowding_distance
from .strategy import Strategy

# Classes tie if their logits differ by no more, which is 50.5% to 49.5%.
TIE = 0.02
_FRONT_SIZE = 32


class Front(NamedTuple):
    """The candidates that no other beats in every objective, by the first objective.

    There are 32 rows, and a larger front is thinned where it is most crowded.

    Attributes:
        valid: which rows hold a candidate. They come first.
        kappa: as a `Candidate` has it.
        objectives: a column for each.
        probabilities: the classifier's answers.
    """

    valid: Array
    kappa: Array
    objectives: Array
    probabilities: Array


def evaluate(strategy: Strategy, candidate: Candidate, parents: Array) -> Array:
    """Each objective's value, kept finite."""
    values = [jnp.asarray(f(candidate, parents), jnp.float32) for f in strategy.objectives]
    return jnp.nan_to_num(jnp.stack(values), nan=1e30, posinf=1e30)


def is_tied(candidate: Candidate, within: float = TIE) -> Array:
    """Whether origin and target are the likeliest classes, and as likely as each other."""
    tied = jnp.append(candidate.origin, candidate.target)
    lead = jnp.sum(candidate.probabilities >= candidate.probabilities[tied].min()) == len(tied)
    return lead & (jnp.abs(margins(candidate)).max() <= within)


def score(candidate: Candidate, fitness: Array) -> Array:
    """The objectives on the boundary, and infinity off it."""
    return jnp.where(is_tied(candidate), fitness + _imbalance(candidate), jnp.inf)


def _imbalance(candidate: Candidate) -> Array:
    """The part of the boundary distance that `balanced_distance` leaves to the line search."""
    return jnp.maximum(distance(candidate) - balanced_distance(candidate, candidate.kappa), 0)


def ranks_before(
    score: Array | None, distance: Array, other_score: Array | None, other_distance: Array
) -> Array:
    """The first objective decides, if there are scores, and then the boundary distance."""
    is_nearer = distance < other_distance
    if score is None or other_score is None:
        return is_nearer
    return jnp.where(score[0] == other_score[0], is_nearer, score[0] < other_score[0])


def is_enough(score: Array | None, distance: Array, tolerance: Array) -> Array:
    """Whether a search may stop. An objective that goes below 0 has no known least value."""
    return (distance if score is None else jnp.abs(score).max()) <= tolerance


def empty_front(like: Candidate, objectives: int) -> Front:
    """A front for candidates like this one."""
    sizes = (len(like.kappa), objectives, len(like.probabilities))
    blanks = (jnp.full((_FRONT_SIZE, size), jnp.nan, jnp.float32) for size in sizes)
    return Front(jnp.zeros(_FRONT_SIZE, bool), *blanks)


def is_dominated(front: Front, fitness: Array) -> Array:
    """Whether some member is as good in every objective."""
    return (front.valid & (front.objectives <= fitness[None]).all(1)).any()


def extend(front: Front, candidate: Candidate, fitness: Array, *, counts: Array) -> Front:
    """The front with a candidate that `counts`, and without those that it beats."""
    joins = counts & ~is_dominated(front, fitness)
    beaten = joins & (fitness[None] <= front.objectives).all(1)
    both = jax.tree.map(
        lambda rows, row: jnp.concatenate([rows, row[None]]),
        front._replace(valid=front.valid & ~beaten),
        Front(joins, candidate.kappa, fitness, candidate.probabilities),
    )
    room = crowding_distance(jnp.nan_to_num(both.objectives), (~both.valid).astype(jnp.int32))
    kept = both.valid.at[jnp.argmin(jnp.where(both.valid, room, -1))].set(False)
    order = jnp.lexsort((both.objectives[:, 0], ~kept))[:_FRONT_SIZE]
    blanked = (jnp.where(kept[:, None], rows, jnp.nan)[order] for rows in both[1:])
    return Front(kept[order], *blanked)
