"""How far a label is proved to lead in each of many boxes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from zono_jax._api.bounds import bounds

#: Any number of boxes takes one program, of this width.
_AT_ONCE = 128


def least_leads(
    model: Any, lower: np.ndarray, upper: np.ndarray, labels: np.ndarray, method: str
) -> np.ndarray:
    """For each box and its label, a lower bound on that label's lead. `model` is a pytree."""
    count = len(labels)
    chunks = (np.arange(i, i + _AT_ONCE) % count for i in range(0, count, _AT_ONCE))
    return np.ravel([_leads(method, model, lower[c], upper[c], labels[c]) for c in chunks])[:count]


@functools.partial(jax.jit, static_argnums=0)
def _leads(method: str, model: Any, *boxes: Any) -> jax.Array:
    def least(lower: jax.Array, upper: jax.Array, label: jax.Array) -> jax.Array:
        found = bounds(lambda x: (y := model(x))[label] - y, lower, upper, method=method)
        return found.lower.min(where=jnp.arange(len(found.lower)) != label, initial=jnp.inf)

    return jax.vmap(least)(*boxes)
