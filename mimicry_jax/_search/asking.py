"""One prediction of the user's classifier."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from spec_jax import stateless

from .layout import call_channels_last

Classifier = Callable[[Array], Array]


def ask(classifier: Classifier, image: Array, *, unless: Array | bool = False) -> Array:
    """The classifier's output on one image, in float32."""
    # An input of NaN tells a classifier outside JAX that this lane needs no answer.
    image = jnp.where(unless, jnp.nan, image)
    return call_channels_last(stateless(classifier), image).astype(jnp.float32)


def are_probabilities(output: Array) -> Array:
    """Whether a classifier's output has no negative number, and sums to 1."""
    return (output >= 0).all() & (jnp.abs(output.sum() - 1) < 1e-3)


def to_probabilities(output: Array, are_already: Array) -> Array:
    """A classifier's logits or probabilities as the latter."""
    probabilities = jnp.where(are_already, output, jax.nn.softmax(output))
    # XLA's fused softmax on the CPU does not always pass NaN on.
    return jnp.where(jnp.isnan(output).any(), jnp.nan, probabilities)
