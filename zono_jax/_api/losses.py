"""Losses for robust training. Each is for one example; take the mean of a `jax.vmap`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from spec_jax import on_any_mesh
from zono_jax._api.certify import certify, checked_query, count_classes
from zono_jax._attack.descent import anywhere, descend
from zono_jax._attack.products import as_products
from zono_jax._engine.model import Function
from zono_jax._engine.rules.custom import Rules
from zono_jax._floats.regions import Clip, clip_limits, inner_region
from zono_jax._graph.tracing import stateless
from zono_jax._training.intervals import Interval, program_of, propagate
from zono_jax._training.warm_up import penalty


@on_any_mesh
def certified_loss(
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    method: str = "interval",
    rules: Rules | None = None,
) -> Array:
    """An upper bound on the cross-entropy within `eps` of `x`, as DiffAI trains with.

    It is inf where `certify` would report a fault, such as an input outside `clip`.

    Args:
        f, x, label, eps, clip, method, rules: As for `certify`.

    Example:
        >>> each = jax.vmap(certified_loss, (None, 0, 0, None))
        >>> nnx.grad(lambda model: each(model, xs, labels, 0.1).mean())(model)
    """
    margins = certify(
        f, x, label, eps, clip=clip, method=method, rules=rules, best_margin=True
    ).margins
    return jax.nn.logsumexp(jnp.append(-margins, 0))


@on_any_mesh
def interval_loss(
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    warm_up: ArrayLike | None = None,
) -> Array:
    """The IBP loss: `certified_loss` without its rounding terms, and so quicker.

    It is inf for a label that is no class, a negative eps or a region outside `clip`. A model with
    more than linear layers, pools, ReLU, sigmoid and tanh gets `certified_loss`, with no warm-up.

    Args:
        f, x, label, eps, clip: As for `certify`.
        warm_up: The weight of the regularisers of Shi and others, who lower it from 0.5 to 0 as
            eps grows.

    Example:
        >>> interval_loss(model, x, label, ramp * 0.1, warm_up=0.5 * (1 - ramp))
    """
    x, label, eps = checked_query(x, label, eps)
    if (program := program_of(f, x)) is None:
        return certified_loss(f, x, label, eps, clip=clip)
    count_classes(program.types[program.output].shape)
    least, most = clip_limits(clip, x)
    lower, upper = jnp.maximum(x - eps, least), jnp.minimum(x + eps, most)
    found = propagate(program, Interval((upper + lower) / 2, (upper - lower) / 2), label)
    loss = jax.nn.logsumexp(found.gains)
    if warm_up is not None:
        loss += warm_up * penalty(found)
    valid = jnp.all(lower <= upper) & (label >= 0) & (label < found.gains.size)
    return jnp.where(valid, loss, jnp.inf)


@on_any_mesh
def adversarial_loss(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    steps: int = 7,
    restarts: int = 1,
) -> Array:
    """The cross-entropy at the worst input within `eps` of `x` that `steps` of PGD find.

    It is inf for a label that is no class, a negative eps or a region outside `clip`.

    Args:
        key: For the random places from which PGD starts.
        f, x, label, eps, clip: As for `certify`.
        steps, restarts: The steps of each run of PGD, and the runs. The DeepZ paper has 22 and 2.

    Example:
        >>> adversarial_loss(key, model, x, label, 8 / 255)
    """
    x, label, eps = checked_query(x, label, eps)
    worst, valid = _worst(key, f, x, label, eps, clip, steps, restarts)
    return jnp.where(valid, -_log_likelihood(f, label, worst), jnp.inf)


@on_any_mesh
def sabr_loss(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    share: ArrayLike = 0.4,
    steps: int = 7,
    restarts: int = 1,
    warm_up: ArrayLike | None = None,
) -> Array:
    """SABR (Müller and others): `interval_loss` on a small box around what PGD finds.

    Args:
        key, f, x, label, eps, clip, steps, restarts: As for `adversarial_loss`.
        share: The box's share of the region's width, their λ. It is moved to lie within the region.
        warm_up: As for `interval_loss`.

    Example:
        >>> sabr_loss(key, model, x, label, 2 / 255, share=0.1)
    """
    x, label, eps = checked_query(x, label, eps)
    worst, valid = _worst(key, f, x, label, eps, clip, steps, restarts)
    lower, upper = inner_region(x, eps, clip)
    radius = share * (upper - lower) / 2
    center = jnp.clip(worst, lower + radius, upper - radius)
    loss = interval_loss(f, center, label, radius, clip=None, warm_up=warm_up)
    return jnp.where(valid, loss, jnp.inf)


@on_any_mesh
def mtl_ibp_loss(
    key: Array,
    f: Function,
    x: ArrayLike,
    label: ArrayLike,
    eps: ArrayLike,
    *,
    clip: Clip = "auto",
    share: ArrayLike = 0.4,
    steps: int = 7,
    restarts: int = 1,
    warm_up: ArrayLike | None = None,
) -> Array:
    """MTL-IBP (De Palma and others): `share` of `interval_loss`, and `adversarial_loss` the rest.

    Args:
        key, f, x, label, eps, clip, steps, restarts: As for `adversarial_loss`.
        share: Their α. It weighs the regularisers of `warm_up` too.
        warm_up: As for `interval_loss`.

    Example:
        >>> mtl_ibp_loss(key, model, x, label, 2 / 255, share=0.01)
    """
    attacked = adversarial_loss(key, f, x, label, eps, clip=clip, steps=steps, restarts=restarts)
    bounded = interval_loss(f, x, label, eps, clip=clip, warm_up=warm_up)
    return jnp.where(attacked == jnp.inf, jnp.inf, (1 - share) * attacked + share * bounded)


def _log_likelihood(f: Function, label: Array, x: Array) -> Array:
    logs = jax.nn.log_softmax(stateless(f)(x).ravel()).astype(x.dtype)
    return jnp.where((label >= 0) & (label < logs.size), logs[label], -jnp.inf)


def _worst(
    key: Array,
    f: Function,
    x: Array,
    label: Array,
    eps: Array,
    clip: Clip,
    steps: int,
    restarts: int,
) -> tuple[Array, Array]:
    """The input with the largest loss that PGD finds, and whether the region is one."""
    for name, count in (("steps", steps), ("restarts", restarts)):
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    lower, upper = inner_region(x, eps, clip)
    quick = partial(_log_likelihood, as_products(stateless(f), x), label)
    keys = [key, *(jax.random.fold_in(key, number) for number in range(1, restarts))]
    starts = jnp.stack([anywhere(key, lower, upper) for key in keys])
    lowest, points = jax.vmap(lambda start: descend(start, quick, lower, upper, steps))(starts)
    return lax.stop_gradient(points[lowest.argmin()]), jnp.all((eps >= 0) & (lower <= upper))
