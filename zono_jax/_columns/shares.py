"""For a box of a domain, the shares of it that are proved to keep a property and to break it."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spec_jax import Domain
from zono_jax._api.bounds import bounds
from zono_jax._columns.lines import Lines, lines_under, under_all
from zono_jax._columns.slopes import Slopes, is_unused
from zono_jax._columns.volumes import share_above


class Found(NamedTuple):
    """What bounds show of a box.

    Attributes:
        verified: The share of it that keeps the property.
        falsified: The share that breaks it.
        slack: How loose the bounds are, in any unit.
        needed: By what factor that has to shrink before much of the box is decided.
    """

    verified: Any
    falsified: Any
    slack: Any
    needed: Any = 1.0


Shares = Callable[[Array, Array], Found]
"""From the two ends of a box."""

#: The most runs of the model on one box. Beyond so many values, a run takes several.
_MOST_RUNS = 16
_ROUNDED_DOWN = 1 - 2.0**-21


def ignoring(f: Callable[[Any], Any], domain: Domain, free: np.ndarray, tie: float) -> Shares:
    """Does every value of the `free` sides give one label? A logit has to lead by over `tie`."""
    classes = jax.eval_shape(f, domain.lower).size
    unit = np.eye(classes, dtype=np.float32)
    rows = np.stack([unit[c] - unit[k] for c, k in itertools.permutations(range(classes), 2)])
    if is_unused(f, domain.lower, free):
        return functools.partial(_if_defined, f)
    runs = _pieces(domain, free)

    def shares(lower: Array, upper: Array) -> Found:
        def run(least: Any, most: Any) -> Lines:
            box = jnp.where(free, least, lower), jnp.where(free, most, upper)
            return lines_under(f, rows, *box, ~free)

        offset, slopes = jax.vmap(run)(*runs)
        # By run, by the class that is to lead, and by its rival.
        leads = Lines(*(x.reshape(len(x), classes, -1, *x.shape[2:]) for x in (offset, slopes)))
        wins = jax.vmap(jax.vmap(functools.partial(under_all, gap=tie)))(leads)
        always = jax.vmap(under_all, 1)(wins)
        # The label changes where one run surely has a class, and another surely has a second.
        best = jax.tree.map(lambda x: x[wins.offset.argmax(0), np.arange(classes)], wins)
        best = jax.tree.map(lambda x: x[jnp.argsort(-best.offset)[:2]], best)
        lines = jax.tree.map(lambda *parts: jnp.concatenate(parts), always, best)
        points = jnp.where(domain.is_whole, upper - lower + 1, jnp.inf)
        above = jax.vmap(share_above, (0, 0, None))(lines.offset, lines.slopes, points)
        # The rows come in opposite pairs, so exact lines would add up to zero.
        slack = tie - offset.mean()
        # The line of the middle's own label lies so far below the model, for the lead that it has.
        (first, second), (label, _) = lax.top_k(f(0.5 * lower + 0.5 * upper), 2)
        lead, spread = first - second, 0.5 * jnp.linalg.norm(always.slopes[label])
        needed = jnp.minimum((lead - always.offset[label]) / (lead + spread), 10)
        return Found(
            above[:classes].sum(), jnp.maximum(above[classes:].sum() - 1, 0), slack, needed
        )

    return shares


def rising(score: Callable[[Any], Any], domain: Domain, directions: np.ndarray) -> Shares:
    """Does the score never fall, as a point moves along the sides in their `directions`?"""
    slopes, up, down = Slopes(score, directions), directions > 0, directions < 0

    def shares(lower: Array, upper: Array) -> Found:
        ahead = jnp.where(down, domain.lower, lower), jnp.where(up, domain.upper, upper)
        # A whole number's least move is 1, and the last of them has none.
        step = domain.is_whole * np.float32(1)
        near = jnp.maximum(lower - step, ahead[0]), jnp.minimum(upper + step, ahead[1])
        is_last = jnp.where(up, upper == domain.upper, lower == domain.lower)
        all_but_one = (upper - lower) / (upper - lower + 1) * _ROUNDED_DOWN
        movable = jnp.where(domain.is_whole & is_last, all_but_one, 1)
        least, most = jax.vmap(slopes.within)(*map(jnp.stack, zip(ahead, near, strict=True)))
        holds = slopes.never_falls(least[0], *ahead)
        broken = jnp.where((most[1] < 0) & ~holds, movable[slopes.columns], 0).max()
        return Found(holds, broken, jnp.where(slopes.may_fall[None], most - least, 0).sum())

    return shares


def _if_defined(f: Callable[[Any], Any], lower: Array, upper: Array) -> Found:
    return Found(jnp.isfinite(jnp.stack(bounds(f, lower, upper))).all(), 0, 0)


def _pieces(domain: Domain, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boxes that cover the domain, cut along the free sides."""
    boxes = [(domain.lower, domain.upper)]
    while len(boxes) < _MOST_RUNS:
        sizes = np.stack([domain.relative_widths(*box) * free for box in boxes])
        place, side = np.unravel_index(sizes.argmax(), sizes.shape)
        if not sizes[place, side]:
            break
        lower, upper = boxes.pop(place)
        boxes += zip(*domain.halves(lower[None], upper[None], np.array([side])), strict=True)
    return np.stack([box[0] for box in boxes]), np.stack([box[1] for box in boxes])
