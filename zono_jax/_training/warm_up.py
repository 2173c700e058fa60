"""The start of training in Shi and others, "Fast certified robust training with short warmup"."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from spec_jax import on_any_mesh
from zono_jax._training.intervals import Interval, Propagation

_TOLERANCE = 0.5
_TINY = 1e-12


@on_any_mesh
def interval_init(
    key: Array, shape: Sequence[int], dtype: Any = jnp.float32, *, batch_norm: bool = False
) -> Array:
    """A `kernel_init` for hidden layers, under which intervals do not grow with the depth.

    The last axis holds the outputs, as in Flax. A layer of n inputs widens an interval by n times
    the mean size of a weight, and its ReLU halves that, so Shi and others draw with a deviation
    of sqrt(2π) / n. That is for a layer with `batch_norm`. Without, such weights lose the signal
    within a few layers, so each neuron also passes one of its inputs on, and the draw is smaller.

    Args:
        key, shape, dtype: As Flax gives them to any initialiser.
        batch_norm: Whether batch norm follows the layer.

    Example:
        >>> nnx.Linear(784, 256, kernel_init=interval_init, rngs=rngs)
    """
    inputs, (drawing, picking) = math.prod(shape[:-1]), jax.random.split(key)
    draw = jax.random.normal(drawing, shape, dtype) / inputs
    if batch_norm:
        return math.sqrt(2 * math.pi) * draw
    picks = jax.random.randint(picking, shape[-1:], 0, inputs)
    return draw / 2 + jax.nn.one_hot(picks, inputs, dtype=dtype, axis=0).reshape(shape)


def penalty(found: Propagation) -> Array:
    """Zero while no layer's intervals are twice as wide as the input's, and its ReLUs balance."""
    width = found.entry.radius.mean()
    ratios = [
        jnp.stack([_ratio(width, layer.radius.mean()), *_balances(layer)]) for layer in found.hidden
    ]
    if not ratios:
        return jnp.zeros_like(width)
    return jax.nn.relu(_TOLERANCE - jnp.stack(ratios)).sum(1).mean() / _TOLERANCE


def _balances(layer: Interval) -> list[Array]:
    """How near the active and the inactive neurons are in their sum, and in their variance."""
    center, radius = layer
    sides = center > radius, center < -radius
    ratios = []
    for size in (jnp.abs(center), jnp.square(center - center.mean())):
        active, inactive = (jnp.where(side, size, 0).sum() for side in sides)
        least = jnp.minimum(active, inactive)
        ratios.append(jnp.where(least > _TINY, _ratio(least, jnp.maximum(active, inactive)), 1))
    return ratios


def _ratio(a: Array, b: Array) -> Array:
    return (a + _TINY) / (b + _TINY)
