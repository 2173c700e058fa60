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

from .images import quantize, to_floats
from .objectives import Candidate, logits_of, margin, near_merit
from .state import select

SHORTLIST = 12
# How many of the most promising may be shown to the classifier, until it takes one for a rival.
_CONFIRMED = 4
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
        predict: the probabilities of an image, or NaN and no prediction if told to skip it.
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

    @property
    def itself(self) -> Candidate:
        return self.seen(self.image, self.probabilities)


class Shortlist(NamedTuple):
    """Images, which of them are rivals, and the photo's distance from the nearest rival of all."""

    images: Array
    are_rivals: Array
    gap: Array


class Rival(NamedTuple):
    """An image, the classifier's label for it, and the predictions that it took to choose."""

    image: Array
    label: Array
    queries: Array


def shortlist(photo: Photo, images: Array, labels: Array | None) -> Shortlist:
    """The images that are nearest and of the likeliest classes. Without labels, any may do."""
    gaps = _gaps(photo, to_floats(images))
    are_rivals, merit = gaps > 1e-3, -jnp.log(gaps)
    if labels is not None:
        are_rivals &= photo.wanted[labels]
        # A class that is e times less likely than another has to be 5% nearer.
        merit += 0.05 * logits_of(photo.probabilities)[labels]
    rows = jax.lax.top_k(jnp.where(are_rivals, merit, -jnp.inf), min(SHORTLIST, len(images)))[1]
    gap = jnp.where(are_rivals.any(), jnp.where(are_rivals, gaps, jnp.inf).min(), 1)
    return Shortlist(quantize(to_floats(images[rows])), are_rivals[rows], gap)


def choose(photo: Photo, listed: Shortlist, *, budget: Array) -> tuple[Rival, Candidate]:
    """The best rival patched into the photo, within a budget, and the cross-fades seen."""
    tried = listed.are_rivals & (jnp.cumsum(listed.are_rivals) <= budget - 2)
    halves = jax.lax.map(
        lambda pair: photo.faded(pair[0], jnp.float32(0.5), pair[1]), (listed.images, ~tried)
    )
    # If the margin were linear, these shares would tie. The patch will save some of the change.
    lead = margin(photo.itself)
    shares = jnp.clip(lead / 2 / jnp.maximum(lead - jax.vmap(margin)(halves), 1e-3), 0.25, 1)
    changes = 0.85 * shares * _gaps(photo, listed.images) / listed.gap
    merits = jax.vmap(lambda half: near_merit(half, per_logit=0.1))(halves._replace(change=changes))
    order = jnp.lexsort((jnp.nan_to_num(merits, nan=jnp.inf), ~listed.are_rivals))[:_CONFIRMED]
    row, whole, queries = _confirm(photo, listed, order, tried.sum(), budget)

    is_usable = _is_rival(whole)
    label = jnp.where(is_usable, whole.target, photo.itself.target)
    margins = jnp.stack([margin(whole), jax.vmap(margin)(halves)[row], lead])
    share = jnp.interp(0, jax.lax.cummax(margins), jnp.array([1, 0.5, 0], jnp.float32))
    can_afford = queries + 1 + _GRID**2 + len(_LEAST_SHARES) <= budget
    rival, patches = _patch(
        photo, Rival(listed.images[row], label, queries), share, ~(is_usable & can_afford)
    )
    return rival, _joined(halves, patches)


def _gaps(photo: Photo, images: Array) -> Array:
    return jnp.linalg.norm((images - photo.image[None]).reshape(len(images), -1), axis=1)


def _is_rival(candidate: Candidate) -> Array:
    return candidate.probabilities[candidate.target] >= candidate.probabilities.max()


def _joined(*batches: Candidate) -> Candidate:
    return jax.tree.map(lambda *rows: jnp.concatenate(rows), *batches)


def _confirm(
    photo: Photo, listed: Shortlist, order: Array, queries: Array, budget: Array
) -> tuple[Array, Candidate, Array]:
    """The first row in order that the classifier too gives a wanted class, with its answer."""

    def ask(carry: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Candidate]:
        is_settled, queries = carry
        is_skipped = is_settled | ~listed.are_rivals[row] | (queries >= budget)
        whole = photo.faded(listed.images[row], jnp.float32(1), is_skipped)
        return (is_settled | _is_rival(whole), queries + ~is_skipped), whole

    (_, queries), wholes = jax.lax.scan(ask, (queries < 0, queries), order)
    first = jnp.argmax(jax.vmap(_is_rival)(wholes))
    return order[first], jax.tree.map(lambda rows: rows[first], wholes), queries


def _patch(photo: Photo, whole: Rival, share: Array, is_skipped: Array) -> tuple[Rival, Candidate]:
    """The photo with just the regions of the rival that count, or failing that the whole rival.

    From a cross-fade that about ties, with this share, each region is left out in turn.
    """
    regions = regions_of(whole.image - photo.image)
    masks = share * (1 - jnp.pad(regions, ((1, 0), (0, 0), (0, 0), (0, 0))))
    fades = jax.lax.map(lambda mask: photo.faded(whole.image, mask, is_skipped), masks)
    same_target = jnp.full_like(fades.target, fades.target[0])
    resistances = jax.vmap(_resistance)(fades._replace(target=same_target))

    # The regions differ from the photo about equally, so the shortest way is along their gains.
    gains = jnp.nan_to_num(jnp.maximum(resistances[1:] - resistances[0], 0))
    shares = jnp.minimum(1.5 * gains / jnp.maximum(gains.max(), 1e-6), 1)

    def attempt(carry: tuple[Rival, Array], least: Array) -> tuple[tuple[Rival, Array], Candidate]:
        rival, is_settled = carry
        mask = jnp.tensordot(least + (1 - least) * shares, regions, 1)
        patched = photo.faded(whole.image, mask, is_settled)
        works = _is_rival(patched) & (margin(patched) < -_BEYOND)
        rival = select(works, Rival(patched.image, patched.target, rival.queries), rival)
        return (rival._replace(queries=rival.queries + ~is_settled), is_settled | works), patched

    whole = whole._replace(queries=whole.queries + len(masks) * ~is_skipped)
    (rival, _), patches = jax.lax.scan(attempt, (whole, is_skipped), jnp.asarray(_LEAST_SHARES))
    return rival, _joined(fades, patches)


def _resistance(candidate: Candidate) -> Array:
    """What a patch is to lower: the origin's lead, and the log-odds of third classes."""
    tied = jnp.stack([candidate.origin, candidate.target])
    third = candidate.probabilities.at[tied].set(0).sum()
    odds = logits_of(third) - logits_of(candidate.probabilities[tied]).mean()
    return margin(candidate) + jnp.logaddexp(odds, math.log(_NEGLIGIBLE_ODDS))


def regions_of(difference: Array) -> Array:
    """Soft masks, `[regions, H, W, 1]`, that add up to 1 and split a difference about evenly."""

    def tents(energy: Array) -> Array:
        places = (jnp.cumsum(energy) - energy / 2) / jnp.maximum(energy.sum(), 1e-12)
        peaks = (np.arange(_GRID, dtype=np.float32) + 0.5) / _GRID
        return jnp.stack([jnp.interp(places, peaks, row) for row in np.eye(_GRID, dtype="f")])

    down, across = tents(jnp.sum(difference**2, (1, 2))), tents(jnp.sum(difference**2, (0, 2)))
    return (down[:, None, :, None] * across[None, :, None]).reshape(-1, *difference.shape[:2], 1)
