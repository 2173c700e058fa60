"""A discriminator on a guide's fixed features, after Projected GANs (Sauer et al., 2021).

It need not learn to see first, so a generator gets its classes right from far fewer images.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from .._stylegan2.discriminator import minibatch_deviation
from .._stylegan2.layers import Network, activate, normal
from .guide import Guide

_WIDTH = 128


class Head(nnx.Module):
    """From the pixels, or the features of one resolution, to a logit for each of 4×4 places."""

    def __init__(self, channels: int, side: int, n_classes: int, *, rngs: nnx.Rngs) -> None:
        shapes = []
        while side > 4:
            side //= 2
            shapes.append((4 * channels, channels := min(_WIDTH, max(16, 6 * _WIDTH // side))))
        shapes.append((channels + 1, _WIDTH))
        self.weights = nnx.data([nnx.Param(normal(rngs, *shape)) for shape in shapes])
        self.biases = nnx.data([nnx.Param(jnp.zeros(n, jnp.float32)) for _, n in shapes])
        # Row 0 is shared, and row 1 + c is added for class c.
        self.scores = nnx.Param(jnp.zeros((1 + n_classes, 4, 4, _WIDTH), jnp.float32))

    def __call__(self, x: Array, labels: Array) -> Array:
        for weight, bias in zip(self.weights, self.biases, strict=True):
            count, side = x.shape[:2]
            if side > 4:
                x = x.reshape(count, side // 2, 2, side // 2, -1).swapaxes(2, 3)
                x = x.reshape(count, side // 2, side // 2, -1)
            else:
                x = jnp.concatenate([x, minibatch_deviation(x, labels)], -1)
            # Columns of unit length bound the head's slope, in place of a gradient penalty.
            unit = weight[...] * jax.lax.rsqrt(jnp.sum(weight[...] ** 2, 0, keepdims=True))
            x = activate(x @ unit + bias[...][None, None, None])
        scores = self.scores[...][:1] + self.scores[...][1 + labels]
        return jnp.sum(x * scores, -1).reshape(len(x), -1) / _WIDTH**0.5


class ProjectedDiscriminator(Network):
    """Heads that are trained, on a guide that is not."""

    def __init__(self, guide: Guide, *, rngs: nnx.Rngs) -> None:
        self.guide = guide
        config = guide.config
        self.heads = nnx.data(
            [
                Head(width, config.resolution >> level, config.n_classes, rngs=rngs)
                for level, width in enumerate((config.shape[2], *guide.widths))
            ]
        )

    def __call__(self, images: Array, labels: Array) -> Array:
        """For each image, logits that it is real, and last the guide's log-odds of its label."""
        features, logits = jax.lax.stop_gradient(self.guide)(images)
        hot = labels[:, None] == jnp.arange(logits.shape[1])[None]
        odds = jnp.sum(logits, 1, where=hot) - jax.nn.logsumexp(logits, 1, where=~hot)
        real = [head(x, labels) for head, x in zip(self.heads, features, strict=True)]
        return jnp.concatenate([*real, odds[:, None]], 1)
