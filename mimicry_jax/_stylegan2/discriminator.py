"""The residual discriminator, with minibatch deviation and a projection on the class."""

import itertools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from .._shapes import expect_shape
from .config import GeneratorConfig
from .convolutions import downsample
from .layers import Conv, Dense, Network, activate


class Block(nnx.Module):
    """Two convolutions and a skip connection, which halve the resolution."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.conv = Conv(inputs, inputs, 3, rngs=rngs)
        self.down = Conv(inputs, outputs, 3, rngs=rngs)
        self.skip = Conv(inputs, outputs, 1, bias=False, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        y = activate(self.down(downsample(activate(self.conv(x)))))
        return (y + self.skip(downsample(x))) * math.sqrt(0.5)


class Discriminator(Network):
    """The critic of a generator with the same configuration.

    It takes a batch, since it judges each image by the variety of its neighbours too.
    """

    def __init__(self, config: GeneratorConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        widths = config.channels[::-1]
        self.from_image = Conv(config.shape[2], widths[0], 1, rngs=rngs)
        self.blocks = nnx.data([Block(*pair, rngs=rngs) for pair in itertools.pairwise(widths)])
        self.conv = Conv(widths[-1] + 1, widths[-1], 3, rngs=rngs)
        self.hidden = Dense(16 * widths[-1], widths[-1], rngs=rngs)
        # Output 0 is shared, and output 1 + c is added for class c (Miyato and Koyama, 2018).
        self.head = Dense(widths[-1], 1 + config.n_classes, rngs=rngs)

    def __call__(self, images: Array, labels: Array) -> Array:
        """A logit for each of NHWC `images` in -1..1, high if it looks real for its label."""
        expect_shape(images, (None, *self.config.shape), "expected a batch of images")
        x = jax.vmap(self._features)(images)
        x = jnp.concatenate([x, minibatch_deviation(x, labels)], -1)
        return jax.vmap(self._score)(x, labels)

    def _features(self, image: Array) -> Array:
        x = activate(self.from_image(jnp.pad(image, self.config.margins, constant_values=-1)))
        for block in self.blocks:
            x = block(x)
        return x

    def _score(self, x: Array, label: Array) -> Array:
        scores = self.head(activate(self.hidden(activate(self.conv(x)).ravel())))
        return scores[0] + scores[1 + label] if self.config.n_classes else scores[0]


def minibatch_deviation(x: Array, labels: Array) -> Array:
    """One more feature map: how much the features vary among the images of the same class.

    Across classes there is variety enough even when each class has collapsed to one image.
    """
    same = (labels[:, None] == labels[None, :]).astype(x.dtype)
    average, flat = same / same.sum(1, keepdims=True), x.reshape(len(x), -1)
    deviation = jnp.sqrt(average @ (flat - average @ flat) ** 2 + 1e-8).mean(1)
    return jnp.broadcast_to(deviation[:, None, None, None], (*x.shape[:3], 1))
