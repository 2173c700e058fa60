"""Bounds, the attack and a search without gradients, each for one of a question's `Examples`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import spec_jax
from spec_jax import Verdicts
from zono_jax._api.attack import attack
from zono_jax._api.certify import Status, certify
from zono_jax._floats.regions import region as box_of
from zono_jax._questions.goals import Tolerance
from zono_jax._questions.question import Examples, Question


def bounded(question: Question, method: str, model: Any, example: Any) -> tuple[Any, Any]:
    """The goal's bounds, and their status."""
    region, goal, (x, reference, radius) = question.region, question.goal, example
    center, (logits, label) = (
        region.center(x),
        goal.bounded(region.over_points(model, x), reference),
    )
    ball: Any = {"clip": region.limits(center), "norm": region.norm}
    result = certify(
        logits, center, label, radius, method=method, best_margin=goal.best_margin, **ball
    )
    return goal.bounds(result), result.status


def proved(question: Question, verdicts: Verdicts, bounds: Callable[[Examples], Any]) -> Verdicts:
    """With what `bounds`, which is `bounded` for a batch, shows of each open pair."""
    goal, wanted = question.goal, verdicts.unknown
    if not wanted.any():
        return verdicts
    if isinstance(goal, Tolerance) and not goal.has_bounds_at_rest(np.nonzero(wanted)[0]):
        index = np.flatnonzero(goal.correct)
        *examples, radius = question.examples(index, np.zeros(len(index), int))
        radius = np.minimum(radius, np.float32(question.region.rounding))
        goal.ranges.at_rest[index], _ = bounds((*examples, radius))
    margin, overflow = verdicts.margin.copy(), verdicts.overflow.copy()
    found, status = bounds(question.examples(*np.nonzero(wanted)))
    margin[wanted] = goal.margins(wanted, found)
    overflow[wanted] = status == Status.OVERFLOW
    return dataclasses.replace(verdicts.with_margins(margin), overflow=overflow)


def attacked(question: Question, key: jax.Array, model: Any, example: Any) -> jax.Array:
    """The point with the least margin that gradients lead to."""
    region, goal, (x, reference, radius) = question.region, question.goal, example
    center, (logits, label) = (
        region.center(x),
        goal.attacked(region.over_points(model, x), reference),
    )
    ball: Any = {"clip": region.limits(center), "norm": region.norm}
    # A row's point is yet to be rounded to whole numbers, which may undo a first finding.
    best_margin = goal.best_margin or center.ndim < 2
    point = attack(key, logits, center, label, radius, best_margin=best_margin, **ball).adversarial
    return region.snap(functools.partial(_lead, logits, label), point, center, radius)


def searched(question: Question, search: Callable[..., Any], model: Any, example: Any) -> jax.Array:
    """A point at which the property may fail, or else the region's center.

    `search(f, start)` moves each entry's share of its radius, from -1 to 1, until the second of
    two scores leads. It says whether that happened, and gives the shares.
    """
    region, goal, (x, reference, radius) = question.region, question.goal, example
    center = region.center(x)
    lead = functools.partial(_lead, *goal.attacked(region.over_points(model, x), reference))

    def point_at(share: jax.Array) -> jax.Array:
        """It lies in the ball's box, rounded inward as a witness has to be."""
        if region.norm != "linf":
            length = jnp.linalg.norm(share, spec_jax.ORDERS[region.norm])
            share *= (1 - 2.0**-10) / jnp.maximum(length, 1)
        inner = box_of(center, radius, clip=region.limits(center)).inner
        return jnp.clip(center + share.reshape(center.shape) * radius, *inner)

    def scores(share: jax.Array) -> jax.Array:
        # A finished search asks about NaN, which has to reach a black box as it is.
        point = jnp.where(jnp.isnan(share).any(), jnp.nan, point_at(share))
        return jnp.stack([lead(point), jnp.zeros((), point.dtype)])

    found, share = search(scores, jnp.zeros(center.size, jnp.float32))
    return region.snap(lead, jnp.where(found, point_at(share), center), center, radius)


def _lead(logits: Callable[[Any], Any], label: Any, point: jax.Array) -> jax.Array:
    """The label's logit at a point, less the largest other."""
    y = logits(point)
    return y[label] - jnp.where(jnp.arange(len(y)) == label, -jnp.inf, y).max()
