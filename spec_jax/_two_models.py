"""Where two models' boundaries part, and whether one has lost more than luck explains."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spec_jax._properties import SameLabel
from spec_jax._regions import Function

_HALVINGS = 20


def between(models: Sequence[Function], start: Any, end: Any, label: Any) -> jax.Array:
    """The point of a segment at which `label` leads in one model as far as it trails in the other.

    A counterexample of one network is mostly one of a similar network too. But on the way to it one
    changes its label first, and they disagree until the other does. No entry leaves the span of its
    two ends, so the point is in any ball that has both.

    Args:
        models: Two classifiers.
        start: An input to which both give `label`.
        end: One to which either does not.
        label: An integer.

    Example:
        >>> point = between((old, new), x, counterexample, label)
    """

    def at(share: jax.Array) -> jax.Array:
        point = start + share * (end - start)
        return jnp.clip(point, jnp.minimum(start, end), jnp.maximum(start, end))

    def halve(share: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
        leads = sum(SameLabel().margins(model(at(share)), label).min() for model in models)
        return jnp.where(leads > 0, share + step, share - step), None

    steps = jnp.asarray(0.5 ** np.arange(2, 2 + _HALVINGS), start.dtype)
    return at(jax.lax.scan(halve, jnp.asarray(0.5, start.dtype), steps)[0])


def sign_test(lost: int, gained: int) -> float:
    """The chance of so many losses or more, if each change is as likely to be a gain.

    Args:
        lost: On how many inputs only the old model meets some measure.
        gained: On how many only the new one does.

    Example:
        >>> sign_test(7, 0)
        0.0078125
    """
    changes = lost + gained
    return sum(math.comb(changes, k) for k in range(gained + 1)) / 2**changes
