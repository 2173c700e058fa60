"""The image of another class that a photo is to be mixed with.

Cross-fades show where a mix will meet the boundary, and cost predictions but no drawing. They pick
one of a few rivals, and then the regions of it that matter to the classifier.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import line as lines
from .images import quantize, to_floats
from .objectives import CLOSENESS, Candidate, balanced_distance, logits_of, margin
from .state import select

SHORTLIST = 5
# The predictions in a rival's trial: one on itself, and the rest on cross-fades.
_TRIAL = 3
# Regions along each axis.
_GRID = 3
# The least share of each region in the patches that are tried, in turn.
_LEAST_SHARES = np.array([0, 0.4], np.float32)
# A patch has to carry the photo this far over the boundary, in logits, to leave the search room.
_BEYOND = 2.0
_NEGLIGIBLE_ODDS = 1e-3


@dataclasses.dataclass(frozen=True)
class Photo:
    """A photo, as the classifier sees it.

    Attributes:
        wanted: for each class, whether it may be the target.
        predict: the probabilities of an image, or no prediction at all if told to skip it.
    """

    image: Array
    probabilities: Array
    wanted: Array
    predict: Callable[[Array, Array], Array]

    def faded(self, rival: Array, share: Array, is_skipped: Array) -> Candidate:
        """With a share of the rival: one number, or one for each pixel."""
        share = jnp.broadcast_to(share, rival.shape)
        image = quantize(self.image + share * (rival - self.image))
        return self.seen(image, self.predict(image, is_skipped))

    def seen(self, image: Array, probabilities: Array) -> Candidate:
        """An image with these probabilities, against the photo's class."""
        target = jnp.argmax(jnp.where(self.wanted, probabilities, -1))
        return Candidate(jnp.ones(1), image, probabilities, jnp.argmax(self.probabilities), target)


class Rival(NamedTuple):
    """An image, the classifier's label for it, and the predictions that it took to choose."""

    image: Array
    label: Array
    queries: Array


class _Trial(NamedTuple):
    """A rival's label, the share of it that is estimated to tie, and the last cross-fade."""

    label: Array
    tying_share: Array
    share: Array
    candidate: Candidate


def shortlist(photo: Photo, images: Array, labels: Array) -> tuple[Array, Array]:
    """The images that are nearest and of the likeliest classes, and which of them are rivals."""
    gaps = _gaps(photo, to_floats(images))
    # A class that is e times less likely than another has to be 3% nearer.
    merit = 0.03 * logits_of(photo.probabilities)[labels] - jnp.log(gaps)
    merit = jnp.where(photo.wanted[labels] & (gaps > 1e-3), merit, -jnp.inf)
    merit, rows = jax.lax.top_k(merit, min(SHORTLIST, len(images)))
    return quantize(to_floats(images[rows])), jnp.isfinite(merit)


def choose(photo: Photo, images: Array, are_rivals: Array, *, budget: Array) -> Rival:
    """The best of some images, patched into the photo, within a budget of predictions."""
    tried = are_rivals & (_TRIAL * jnp.cumsum(are_rivals) <= budget)
    trials = jax.lax.map(lambda pair: _try(photo, *pair), (images, ~tried))
    floors = jax.vmap(balanced_distance, (0, None))(trials.candidate, jnp.ones(1))
    usable = tried & photo.wanted[trials.label] & jnp.isfinite(floors)
    gaps = jnp.where(usable, _gaps(photo, images), jnp.inf)
    promise = floors + CLOSENESS * trials.tying_share * gaps / gaps.min()
    best = jnp.argmin(jnp.where(usable, promise, jnp.inf))
    trial = jax.tree.map(lambda rows: rows[best], trials)

    likeliest = photo.seen(photo.image, photo.probabilities).target
    whole = Rival(
        images[best], jnp.where(usable[best], trial.label, likeliest), _TRIAL * tried.sum()
    )
    can_afford = whole.queries + _GRID**2 + len(_LEAST_SHARES) <= budget
    return _patch(photo, whole, trial, is_skipped=~(usable[best] & can_afford))


def _gaps(photo: Photo, images: Array) -> Array:
    return jnp.linalg.norm((images - photo.image[None]).reshape(len(images), -1), axis=1)


def _try(photo: Photo, rival: Array, is_skipped: Array) -> _Trial:
    """The first steps of a line search between the photo and the rival."""
    lead = margin(photo.seen(photo.image, photo.probabilities))

    def step(line: lines.Line, is_first: Array) -> tuple[lines.Line, Candidate]:
        share = jnp.where(is_first, 1, jax.nn.sigmoid(-line.shift))
        candidate = photo.faded(rival, share, is_skipped)
        first = lines.between(lead, margin(candidate))
        return select(is_first, first, lines.observe(line, margin(candidate))), candidate

    line, seen = jax.lax.scan(step, lines.between(lead, lead), np.arange(_TRIAL) == 0)
    shares = jax.nn.sigmoid(-line.shift), jax.nn.sigmoid(-line.last_shift)
    return _Trial(jnp.argmax(seen.probabilities[0]), *shares, jax.tree.map(lambda x: x[-1], seen))


def _patch(photo: Photo, whole: Rival, trial: _Trial, *, is_skipped: Array) -> Rival:
    """The photo with just the regions of the rival that count, or failing that the whole rival."""
    regions = _regions(whole.image - photo.image)

    def gain(region: Array) -> Array:
        without = photo.faded(whole.image, trial.share * (1 - region), is_skipped)
        without = without._replace(target=trial.candidate.target)
        return _resistance(without) - _resistance(trial.candidate)

    # The regions differ from the photo about equally, so the shortest way is along their gains.
    gains = jnp.maximum(jax.lax.map(gain, regions), 0)
    shares = jnp.minimum(1.5 * gains / jnp.maximum(gains.max(), 1e-6), 1)

    def attempt(carry: tuple[Rival, Array], least: Array) -> tuple[tuple[Rival, Array], None]:
        rival, is_settled = carry
        mask = jnp.tensordot(least + (1 - least) * shares, regions, 1)
        patched = photo.faded(whole.image, mask, is_settled)
        leads = jnp.argmax(patched.probabilities) == patched.target
        works = ~is_settled & leads & (margin(patched) < -_BEYOND)
        rival = select(works, Rival(patched.image, patched.target, rival.queries), rival)
        return (rival._replace(queries=rival.queries + ~is_settled), is_settled | works), None

    whole = whole._replace(queries=whole.queries + len(regions) * ~is_skipped)
    return jax.lax.scan(attempt, (whole, is_skipped), jnp.asarray(_LEAST_SHARES))[0][0]


def _resistance(candidate: Candidate) -> Array:
    """What a patch is to lower: the origin's lead, and the log-odds of third classes."""
    tied = jnp.stack([candidate.origin, candidate.target])
    third = candidate.probabilities.at[tied].set(0).sum()
    odds = logits_of(third) - logits_of(candidate.probabilities[tied]).mean()
    return margin(candidate) + jnp.logaddexp(odds, math.log(_NEGLIGIBLE_ODDS))


def _regions(difference: Array) -> Array:
    """Soft masks, `[regions, H, W, 1]`, that add up to 1 and split a difference about evenly."""

    def tents(energy: Array) -> Array:
        places = (jnp.cumsum(energy) - energy / 2) / jnp.maximum(energy.sum(), 1e-12)
        peaks = (np.arange(_GRID, dtype=np.float32) + 0.5) / _GRID
        return jnp.stack([jnp.interp(places, peaks, row) for row in np.eye(_GRID, dtype="f")])

    down, across = tents(jnp.sum(difference**2, (1, 2))), tents(jnp.sum(difference**2, (0, 2)))
    return (down[:, None, :, None] * across[None, :, None]).reshape(-1, *difference.shape[:2], 1)
