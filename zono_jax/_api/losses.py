"""Losses for robust training. Each is for one example; take the mean of a `jax.vmap`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from zono_jax._api.certify import certify, checked_query
from zono_jax._attack.descent import anywhere, descend
from zono_jax._attack.products import as_products
from zono_jax._engine.model import Function
from zono_jax._engine.rules.custom import Rules
from zono_jax._floats.regions import Clip, inner_region


def certified_loss(
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = (0.0, 1.0),
    method: str = "interval",
    rules: Rules | None = None,
) -> Array:
    """An upper bound on the cross-entropy within `eps` of `x`, as DiffAI trains with.

    It is inf where `certify` would report a fault, such as an input outside `clip`.
    """
    margins = certify(f, x, label, eps, clip=clip, method=method, rules=rules).margins
    return jax.nn.logsumexp(jnp.append(-margins, 0))


def adversarial_loss(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = (0.0, 1.0),
    steps: int = 7,
) -> Array:
    """The cross-entropy at the worst input within `eps` of `x` that `steps` of PGD find.

    It is inf for a label that is no class, a negative eps or a region outside `clip`.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    x, label, eps = checked_query(x, label, eps)

    def log_likelihood(point: Array, model: Function = f) -> Array:
        logs = jax.nn.log_softmax(model(point).ravel()).astype(point.dtype)
        return jnp.where((label >= 0) & (label < logs.size), logs[label], -jnp.inf)

    lower, upper = inner_region(x, eps, clip)
    quick = partial(log_likelihood, model=as_products(f, x))
    _, worst = descend(anywhere(key, lower, upper), quick, lower, upper, steps)
    valid = jnp.all((eps >= 0) & (lower <= upper))
    return jnp.where(valid, -log_likelihood(lax.stop_gradient(worst)), jnp.inf)
