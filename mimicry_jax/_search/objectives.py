"""What the search minimises. An objective maps a candidate and its parents' κ to a number."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from spec_jax import on_any_mesh

from .._promotion import standard_promotion

# A boundary distance that is hardly worth lowering.
_NEGLIGIBLE = 0.002
# The change from a photo at which a boundary distance counts double.
_TOO_FAR = 0.55


class Candidate(NamedTuple):
    """An image that the classifier has seen.

    Attributes:
        kappa: for each style, the weight of the origin's seed against the target's. With several
            targets, those for each in turn.
        image: HWC in [0, 1], on the 8-bit grid.
        probabilities: the classifier's answer.
        origin: the class under test.
        target: its strongest rival on this image, or the fixed target. For a boundary among three
            or more classes, a vector of them.
        change: the image's Euclidean distance from the origin's seed, as a share of the distance
            from that seed to the target's, or from a photo to the nearest of its rivals.
    """

    kappa: Array
    image: Array
    probabilities: Array
    origin: Array
    target: Array
    change: ArrayLike = 0.0


Objective = Callable[[Candidate, Array], Array]


@on_any_mesh
@standard_promotion()
def boundary_distance(probabilities: Array, origin: ArrayLike, target: ArrayLike) -> Array:
    """Eq. 7: the Euclidean distance to equal shares for origin and target, and none elsewhere.

    `target` is a class, or a vector of them for a boundary among three or more (eq. 1).
    """
    classes, target = jnp.arange(len(probabilities)), jnp.asarray(target)
    tied = (classes == origin) | (jnp.isin(classes, target) if target.ndim else classes == target)
    ideal = jnp.where(tied, 1 / (1 + target.size), 0.0)
    return jnp.linalg.norm(probabilities - ideal)


def confidence_balance(candidate: Candidate, parents: Array) -> Array:
    """Eq. 5: how unequal the origin and the targets are, however little mass they hold."""
    ours, theirs = _pair(candidate)
    if theirs.ndim:
        return jnp.abs(ours - theirs).mean() / (ours + theirs.sum())
    return jnp.abs(ours - theirs) / (ours + theirs)


def novelty(candidate: Candidate, parents: Array) -> Array:
    """Eq. 6: one minus the normalised distance from κ to the nearest parent."""
    return 1 - jnp.sqrt(jnp.mean((parents - candidate.kappa[None]) ** 2, 1)).min()


def balanced_distance(candidate: Candidate, parents: Array) -> Array:
    """The boundary distance that would remain if the tied classes' logits met in the middle.

    It measures the mass on other classes, which a line search cannot remove, and ignores the
    imbalance, which it can.
    """
    join = jnp.hstack if jnp.ndim(candidate.target) else jnp.stack
    tied = join([candidate.origin, candidate.target])
    logits = logits_of(candidate.probabilities)
    balanced = jax.nn.softmax(logits.at[tied].set(logits[tied].mean()))
    return boundary_distance(balanced, candidate.origin, candidate.target)


def near_photo(candidate: Candidate, parents: Array) -> Array:
    """The objective near a photo: `balanced_distance`, magnified once `change` nears one half.

    It is a factor, so that the photo stays recognisable however sure of itself a classifier is.
    """
    floor = balanced_distance(candidate, parents)
    return floor + (floor + _NEGLIGIBLE) * (candidate.change / _TOO_FAR) ** 6


def near_merit(candidate: Candidate, *, per_logit: float = 0.2) -> Array:
    """`near_photo` on a log scale. Off the boundary that flatters, so the margin counts too."""
    value = near_photo(candidate, candidate.kappa)
    return jnp.log(value + _NEGLIGIBLE) + per_logit * jnp.abs(margin(candidate))


def distance(candidate: Candidate) -> Array:
    """Its boundary distance, or infinity if the classifier answered NaN."""
    value = boundary_distance(candidate.probabilities, candidate.origin, candidate.target)
    return jnp.where(jnp.isnan(value), jnp.inf, value)


def odds_against_tie(candidate: Candidate) -> Array:
    """Near the boundary, a multiple of the distance. Far from it, it does not level off."""
    logits = logits_of(candidate.probabilities)
    tied = jnp.append(candidate.origin, candidate.target)
    return jnp.linalg.norm(jnp.exp(logits - logits[tied].mean()).at[tied].add(-1), ord=1)


def margins(candidate: Candidate) -> Array:
    """The origin's logit less each target's."""
    ours, theirs = _pair(candidate)
    return logits_of(ours) - logits_of(theirs)


def margin(candidate: Candidate) -> Array:
    """The least of the margins: positive on the origin's side of the boundary."""
    return margins(candidate).min() if jnp.ndim(candidate.target) else margins(candidate)


def _pair(candidate: Candidate) -> tuple[Array, Array]:
    return candidate.probabilities[candidate.origin], candidate.probabilities[candidate.target]


def logits_of(probabilities: Array) -> Array:
    """Their logarithms, kept finite."""
    return jnp.log(jnp.maximum(probabilities, 1e-37))
