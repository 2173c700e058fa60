"""Inputs between two networks' decision boundaries.

A counterexample of one network is mostly one of a similar network too. But on the way to it one
changes its label first, and they disagree until the other does.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._runner import Runner

_HALVINGS, _CHUNK = 20, 32


def between(
    runner: Runner, models: Sequence[Any], starts: np.ndarray, ends: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """On each segment, where the label leads in one network by as much as it trails in the other.

    No entry leaves the span of its two ends, so a point is in any ball that has both.
    """
    if not len(ends):
        return ends
    batch = starts, ends, np.maximum(labels, 0)
    return runner.map(_bisected, tuple(models), batch, chunk=_CHUNK, label="comparing")


def _bisected(models: Sequence[Any], segment: tuple[jax.Array, ...]) -> jax.Array:
    start, end, label = segment

    def at(share: jax.Array) -> jax.Array:
        point = start + share * (end - start)
        return jnp.clip(point, jnp.minimum(start, end), jnp.maximum(start, end))

    def lead(logits: jax.Array) -> jax.Array:
        return logits[label] - jnp.where(jnp.arange(len(logits)) == label, -jnp.inf, logits).max()

    def halve(share: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
        with jax.default_matmul_precision("highest"):
            leads = sum(lead(model(at(share))) for model in models)
        return jnp.where(leads > 0, share + step, share - step), None

    steps = jnp.asarray(0.5 ** np.arange(2, 2 + _HALVINGS), start.dtype)
    return at(jax.lax.scan(halve, jnp.asarray(0.5, start.dtype), steps)[0])
