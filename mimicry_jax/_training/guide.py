"""A small classifier of the training set, whose features guide a generator's training."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from .._promotion import standard_promotion
from .._stylegan2.config import GeneratorConfig
from .._stylegan2.convolutions import downsample
from .._stylegan2.layers import Buffer, Network, normal
from .augment import shift

_BATCH = 128


class Layer(nnx.Module):
    """A convolution, batch normalisation and a leaky ReLU, on a batch."""

    def __init__(self, inputs: int, outputs: int, stride: int, *, rngs: nnx.Rngs) -> None:
        taps = (2 + stride) ** 2 * inputs
        # A matrix, which is what Muon orthogonalises.
        self.weight = nnx.Param(normal(rngs, taps, outputs) / math.sqrt(taps))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))
        self.mean = Buffer(jnp.zeros(outputs, jnp.float32))
        self.variance = Buffer(jnp.ones(outputs, jnp.float32))
        self.stride = stride

    def __call__(self, x: Array, moments: list[tuple[Array, Array]] | None) -> Array:
        """With a list for `moments`, normalise by the batch's own, and append them."""
        size, layout = 2 + self.stride, ("NHWC", "HWIO", "NHWC")
        kernel = self.weight[...].reshape(size, size, x.shape[-1], -1)
        x = jax.lax.conv_general_dilated(x, kernel, (self.stride,) * 2, "SAME", None, None, layout)
        mean, variance = self.mean[...], self.variance[...]
        if moments is not None:
            rows = x.reshape(-1, x.shape[-1])
            mean = rows.mean(0)
            variance = jnp.maximum((rows**2).mean(0) - mean**2, 0)
            moments.append((mean, variance))
        scale = jax.lax.rsqrt(variance + 1e-5)
        x = x * scale[None, None, None] + (self.bias[...] - mean * scale)[None, None, None]
        return jax.nn.leaky_relu(x, 0.1)


class Guide(Network):
    """A classifier for the images and classes of a generator. `fit` it, for `train_init`."""

    def __init__(self, config: GeneratorConfig, *, rngs: nnx.Rngs) -> None:
        if config.n_classes < 2 or config.resolution < 8:
            raise ValueError("a guide needs two or more classes, and images larger than 4×4")
        self.config = config
        self.widths = tuple(max(16, 128 >> i) for i in reversed(range(len(config.channels) - 1)))
        layers = []
        for level, (inputs, width) in enumerate(
            itertools.pairwise((config.shape[2], *self.widths))
        ):
            layers += [
                Layer(inputs, width, 1 if level else 2, rngs=rngs),
                Layer(width, width, 1, rngs=rngs),
            ]
        self.layers = nnx.data(layers)
        self.head = nnx.Param(normal(rngs, self.widths[-1], config.n_classes) / self.widths[-1])

    def __call__(
        self, images: Array, moments: list[tuple[Array, Array]] | None = None
    ) -> tuple[list[Array], Array]:
        """NHWC `images` in -1..1 as squares, their features down to 4×4, and the logits."""
        x = jnp.pad(images, ((0, 0), *self.config.margins), constant_values=-1)
        features = [x]
        for first, second in zip(self.layers[::2], self.layers[1::2], strict=True):
            x = first(jax.vmap(downsample)(x) if len(features) > 1 else x, moments)
            x = (x + second(x, moments)) * math.sqrt(0.5)
            features.append(x)
        return features, 4 * x.mean((1, 2)) @ self.head[...]

    def fit(
        self, key: Array, images: ArrayLike, labels: ArrayLike, *, steps: int
    ) -> Iterator[Self]:
        """The guide after each of `steps` batches of 128 from NHWC uint8 `images`."""
        optimizer = optax.contrib.muon(optax.linear_schedule(0.03, 0.0, steps), beta=0.85)

        @jax.jit
        @standard_promotion()
        def learn(guide: Self, state: Any, key: Array, images: Array, labels: Array) -> Any:
            key_pick, key_shift = jax.random.split(key)
            index = jax.random.randint(key_pick, (_BATCH,), 0, len(images))
            batch = images[index].astype(np.float32) / 127.5 - 1
            batch = jax.vmap(shift)(jax.random.split(key_shift, _BATCH), batch)
            gradient, moments = jax.grad(_loss, has_aux=True)(guide, batch, labels[index])
            updates, state = optimizer.update(gradient, state, guide)
            guide = optax.apply_updates(guide, updates)
            for layer, (mean, variance) in zip(guide.layers, moments, strict=True):
                layer.mean[...] = 0.9 * layer.mean[...] + 0.1 * mean
                layer.variance[...] = 0.9 * layer.variance[...] + 0.1 * variance
            return guide, state

        guide, state = self, optimizer.init(self)
        images, labels = jnp.asarray(images), jnp.asarray(labels)
        for step in range(steps):
            guide, state = learn(guide, state, jax.random.fold_in(key, step), images, labels)
            yield guide


def _loss(guide: Guide, images: Array, labels: Array) -> tuple[Array, list[tuple[Array, Array]]]:
    moments: list[tuple[Array, Array]] = []
    _, logits = guide(images, moments)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), moments
