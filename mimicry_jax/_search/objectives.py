"""What the search minimises. An objective maps a candidate and its parents' κ to a number."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Candidate(NamedTuple):
    """An image that the classifier has seen.

    Attributes:
        kappa: for each style, the weight of the origin's seed against the target's.
        image: HWC in [0, 1], on the 8-bit grid.
        probabilities: the classifier's answer.
        origin: the class under test.
        target: its strongest rival on this image, or the fixed target.
    """

    kappa: Array
    image: Array
    probabilities: Array
    origin: Array
    target: Array


Objective = Callable[[Candidate, Array], Array]


def boundary_distance(probabilities: Array, origin: ArrayLike, target: ArrayLike) -> Array:
    """Eq. 7: the Euclidean distance to one half on each of the two classes and zero elsewhere."""
    classes = jnp.arange(len(probabilities))
    ideal = jnp.where((classes == origin) | (classes == target), 0.5, 0.0)
    return jnp.linalg.norm(probabilities - ideal)


def confidence_balance(candidate: Candidate, parents: Array) -> Array:
    """Eq. 5: how unequal the origin and the target are, however little mass the two hold."""
    ours, theirs = _pair(candidate)
    return jnp.abs(ours - theirs) / (ours + theirs)


def novelty(candidate: Candidate, parents: Array) -> Array:
    """Eq. 6: one minus the normalised distance from κ to the nearest parent."""
    return 1 - jnp.sqrt(jnp.mean((parents - candidate.kappa[None]) ** 2, 1)).min()


def balanced_distance(candidate: Candidate, parents: Array) -> Array:
    """The boundary distance that would remain if the two classes' logits met in the middle.

    It measures the mass on other classes, which a line search cannot remove, and ignores the
    imbalance, which it can.
    """
    pair = jnp.stack([candidate.origin, candidate.target])
    logits = _log(candidate.probabilities)
    balanced = jax.nn.softmax(logits.at[pair].set(logits[pair].mean()))
    return boundary_distance(balanced, candidate.origin, candidate.target)


def distance(candidate: Candidate) -> Array:
    """Its boundary distance, or infinity if the classifier answered NaN."""
    value = boundary_distance(candidate.probabilities, candidate.origin, candidate.target)
    return jnp.where(jnp.isnan(value), jnp.inf, value)


def margin(candidate: Candidate) -> Array:
    """The origin's logit less the target's: positive on the origin's side of the boundary."""
    ours, theirs = _pair(candidate)
    return _log(ours) - _log(theirs)


def _pair(candidate: Candidate) -> tuple[Array, Array]:
    return candidate.probabilities[candidate.origin], candidate.probabilities[candidate.target]


def _log(probability: Array) -> Array:
    return jnp.log(jnp.maximum(probability, 1e-37))
