"""The last stage of a search near a photo, which retouches a mix and draws nothing.

Where a mix meets the boundary, third classes often hold a few percent, and the few weights of κ
cannot remove them in few queries. But each answer holds every class's logit, so the images seen so
far give a linear model of the classifier. Steps by that model *steer* along the boundary, and the
last queries *tie* the two classes, between the best images on either side.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._bands import weigh_bands
from .images import quantize, to_floats
from .objectives import Candidate, distance, logits_of, margin, near_merit, near_photo
from .ranking import is_enough
from .rivals import regions_of
from .state import Phase, Photos, Polish, SearchState, put, select

# The images that the linear model is fitted to: the latest.
_REMEMBERED = 56
# The fewest predictions that are kept for tying.
_TYING = 5
# Rounding to 8 bits makes a deep network's margin noisy. So tying starts at about this distance,
# and each prediction leaves about this share of it.
_UNTIED, _LEFT_BY_ONE = 0.06, 0.65
# Lengths of a step's parts, as shares of the way to the nearest rival. They halve over the stage.
_DESCENT, _PROBE, _RETURN = 0.1, 0.15, 0.2
# The stage has this share of all the queries.
_SHARE = 0.45
# The fewest mixes to draw before it.
_MIXES = 4


def start(hints: Array, seen: Candidate) -> Polish:
    """From images towards which it may probe, and a batch of those that have been seen."""
    spare = _REMEMBERED - len(seen.image)
    return Polish(
        hints=hints,
        images=jnp.pad(_levels(seen.image), ((0, spare), (0, 0), (0, 0), (0, 0))),
        logits=jnp.pad(logits_of(seen.probabilities), ((0, spare), (0, 0)), constant_values=np.nan),
        merits=jnp.full(2, jnp.inf, jnp.float32),
        is_tying=jnp.bool_(False),
    )


def is_due(state: SearchState) -> Array:
    """Whether the generator has had its part of the budget."""
    left = state.max_queries - state.queries
    return (left <= _SHARE * state.max_queries) & (state.phase_queries >= _MIXES)


def centre(state: SearchState, polish: Polish) -> Candidate:
    """The candidate that steps start from."""
    return jax.tree.map(lambda both: both[jnp.argmin(polish.merits)], state.sides)


def propose(key: Array, state: SearchState, polish: Polish, photos: Photos) -> Array:
    """The image to try next."""
    steered = _steered(key, state, polish, photos)
    return quantize(jnp.where(polish.is_tying, _between(key, state.sides), steered))


def observe(old: SearchState, new: SearchState, polish: Polish, seen: Candidate) -> SearchState:
    """`new`, with what this stage learns from the prediction that `old` asked for."""
    side, merit = jnp.where(margin(seen) > 0, 0, 1), near_merit(seen)
    is_seed, is_ours = old.phase < Phase.SEARCH, old.phase == Phase.CROSS
    joins = ~is_seed & jnp.isfinite(distance(seen))
    joins &= polish.is_tying | (merit < polish.merits[side])
    polish = polish._replace(
        images=jnp.concatenate([_levels(seen.image)[None], polish.images[:-1]]),
        logits=jnp.concatenate([logits_of(seen.probabilities)[None], polish.logits[:-1]]),
        merits=jnp.where(joins, polish.merits.at[side].set(merit), polish.merits),
    )
    sides = select(joins, put(old.sides, side, seen), select(is_seed, new.sides, old.sides))
    new = replace(new, sides=sides)

    best = centre(new, polish)
    left = old.max_queries - new.queries
    good_enough = jnp.maximum(old.tolerance, _UNTIED * _LEFT_BY_ONE**left)
    is_good = (near_photo(best, best.kappa) <= good_enough) & (jnp.abs(margin(best)) < 1)
    is_time = is_good | (left <= _TYING)
    polish = polish._replace(is_tying=polish.is_tying | (is_time & is_ours))

    levels_apart = 255 * jnp.abs(sides.image[0] - sides.image[1])
    is_met = is_enough(new.score, distance(new.best), old.tolerance) & (levels_apart.max() < 1.5)
    is_over = polish.is_tying & (is_met | (levels_apart.sum() < 1.5))
    return replace(new, polish=polish, done=jnp.where(is_ours, is_over, new.done))


def _steered(key: Array, state: SearchState, polish: Polish, photos: Photos) -> Array:
    """A step down the objective along the boundary, one back onto it, and a probe to learn from."""
    here = centre(state, polish)
    guess, nowhere = _linear_model(here, polish, photos), jnp.zeros_like(here.image)
    normal = jax.grad(lambda step: margin(guess(step)))(nowhere)
    slope = jnp.nan_to_num(jax.grad(lambda step: near_merit(guess(step), per_logit=0))(nowhere))
    downhill = _unit(jnp.sum(slope * _unit(normal)) * _unit(normal) - slope)
    back = jnp.clip(-margin(here) / _length(normal), -_RETURN, _RETURN) * _unit(normal)

    probe = _probe(key, state.phase_queries, here.image, polish, photos)
    probe *= jnp.where(jnp.sum(probe * downhill) < 0, -1, 1)
    size = 1 - state.phase_queries / (2 * _SHARE * state.max_queries)
    return here.image + photos.gap * (size * (_DESCENT * downhill + _PROBE * probe) + back)


def _linear_model(here: Candidate, polish: Polish, photos: Photos) -> Callable[[Array], Candidate]:
    """From a step to the candidate that is expected there, by ridge regression in its dual form."""
    logits = logits_of(here.probabilities)
    is_known = jnp.isfinite(polish.logits).all(1, keepdims=True)
    moves = (to_floats(polish.images) - here.image[None]).reshape(_REMEMBERED, -1) / photos.gap
    moves, rises = (jnp.where(is_known, x, 0) for x in (moves, polish.logits - logits[None]))
    gram = moves @ moves.T
    # A linear model errs by the square of the distance, so far images are trusted less.
    weights = jnp.linalg.solve(gram + jnp.diag(jnp.diagonal(gram) ** 2 + 1e-5), rises)

    def guess(step: Array) -> Candidate:
        probabilities = jax.nn.softmax(logits + (moves @ step.ravel()) @ weights)
        change = _length((here.image - photos.images[0]) / photos.gap + step)
        return here._replace(probabilities=probabilities, change=change)

    return guess


def _probe(key: Array, turn: Array, image: Array, polish: Polish, photos: Photos) -> Array:
    """A change that photos have, in one region: towards a hint, or in turn to more contrast."""
    regions = regions_of(image - photos.images[0])
    detail = weigh_bands(image, jnp.asarray(np.array([0, 1, 1], np.float32)))
    change = jnp.where(turn % 2 == 0, jax.random.choice(key, polish.hints) - image, detail)
    wanted = image + _PROBE * photos.gap * _unit(change * regions[turn % len(regions)])
    return _unit(jnp.clip(wanted, 0, 1) - image)


def _between(key: Array, sides: Candidate) -> Array:
    """Regula falsi between two images."""
    ahead, behind = jax.vmap(margin)(sides)
    # Kept off the ends, so that both close in.
    share = jnp.clip(jnp.nan_to_num(ahead / (ahead - behind), nan=0.5), 0.02, 0.98)
    # With plain rounding, all the pixels that differ by one level would change at once.
    dither = jax.random.uniform(key, sides.image.shape[1:], jnp.float32, -0.499, 0.499) / 255
    return sides.image[0] + share * (sides.image[1] - sides.image[0]) + dither


def _levels(image: Array) -> Array:
    return jnp.round(255 * image).astype(jnp.uint8)


def _length(x: Array) -> Array:
    return jnp.sqrt(jnp.sum(x**2) + 1e-20)


def _unit(x: Array) -> Array:
    return x / _length(x)
