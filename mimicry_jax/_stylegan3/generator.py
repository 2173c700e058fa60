"""The generator, for inference: a mapping network, Fourier features, and alias-free layers."""

import itertools
import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from .._shapes import expect_shape
from .._stylegan2.convolutions import convolve
from .._stylegan2.layers import Buffer, Dense, Network, activate, clamp, normal, normalize
from .config import LayerConfig, StyleGAN3Config
from .filters import downsample_radial, resample


class FourierInput(nnx.Module):
    """Plane waves, which the first style rotates and translates."""

    def __init__(self, config: StyleGAN3Config, *, rngs: nnx.Rngs) -> None:
        self.config, channels = config, config.input_shape[2]
        self.affine = Dense(config.w_dim, 4, rngs=rngs)
        self.weight = nnx.Param(normal(rngs, channels, channels))
        self.freqs = Buffer(normal(rngs, channels, 2) * config.bandwidth / 2)
        self.phases = Buffer(normal(rngs, channels))
        self.transform = Buffer(jnp.eye(3, dtype=jnp.float32))

    def __call__(self, w: Array) -> Array:
        (height, width, channels), rate = self.config.input_shape, self.config.sampling_rate
        pose = self.affine(w)
        cos, sin, right, down = pose / jnp.linalg.norm(pose[:2])
        rotation = jnp.array([[cos, -sin, 0], [sin, cos, 0]])
        translation = jnp.array([[1, 0, -right], [0, 1, -down], [0, 0, 1]])
        waves = self.freqs[...] @ (rotation @ translation @ self.transform[...])
        # A wave that the transform has pushed past the bandwidth fades out before it aliases.
        excess = jnp.linalg.norm(waves[:, :2], axis=1) - self.config.bandwidth
        amplitude = jnp.clip(1 - excess / (rate / 2 - self.config.bandwidth), 0, 1)

        rows, columns = np.indices((height, width)) + 0.5
        places = np.stack([columns - width / 2, rows - height / 2], -1) / rate
        turns = places.astype(np.float32) @ waves[:, :2].T
        features = jnp.sin(2 * math.pi * (turns + (waves[:, 2] + self.phases[...])[None, None]))
        return features @ (amplitude[:, None] * self.weight[...] / math.sqrt(channels))


class Layer(nnx.Module):
    """A modulated convolution, and an activation at a higher sampling rate."""

    def __init__(self, config: LayerConfig, inputs: int, w_dim: int, *, rngs: nnx.Rngs) -> None:
        self.config, side = config, config.kernel
        self.affine = Dense(w_dim, inputs, bias=1.0, rngs=rngs)
        self.weight = nnx.Param(normal(rngs, side, side, inputs, config.channels))
        self.bias = nnx.Param(jnp.zeros(config.channels, jnp.float32))
        self.magnitude_ema = Buffer(jnp.ones((), jnp.float32))
        self.up_filter = Buffer(_box(config.up_taps))
        self.down_filter = Buffer(_box(*[config.down_taps] * (1 + config.radial)))

    def __call__(self, x: Array, w: Array, *, draws: bool) -> Array:
        config, style, weight = self.config, self.affine(w), self.weight[...]
        fan_in = math.prod(weight.shape[:3])
        gain = jnp.full(config.channels, 1 / math.sqrt(fan_in), x.dtype)
        if not draws:
            # Scaling the activations, and not the kernel, lets a whole batch share one kernel.
            style, squares = style * jax.lax.rsqrt(jnp.mean(style**2)), jnp.sum(weight**2, (0, 1))
            gain = jax.lax.rsqrt(style**2 @ squares + 1e-8 * squares.sum(0) / fan_in)
        # With the convolution's own, these zeros make the map grow by the kernel's side less 1.
        reach = (config.kernel // 2,) * 2
        x = convolve(jnp.pad(x * style[None, None], (reach, reach, (0, 0))), weight)
        x = x * (gain * jax.lax.rsqrt(self.magnitude_ema[...]))[None, None]
        x = x + self.bias[...][None, None]

        # Columns come first from here to the last filter, which saves two large transposes.
        up, down = self.up_filter[...], self.down_filter[...]
        x = resample(x, up, up=config.up, padding=config.padding[2:]).swapaxes(0, 1)
        x = resample(x, up, up=config.up, padding=config.padding[:2])
        x = clamp(x if draws else activate(x), config.clamp)
        if config.radial:
            return downsample_radial(x, down.T, config.down).swapaxes(0, 1)
        return resample(resample(x, down, down=config.down).swapaxes(0, 1), down, down=config.down)


class StyleGAN3(Network):
    """A StyleGAN3 or StyleGAN-XL generator. It is a pytree, and each method handles one example.

    It is for converted weights. A fresh one has random weights, and filters that average.
    """

    def __init__(self, config: StyleGAN3Config, *, rngs: nnx.Rngs) -> None:
        self.config, classes = config, config.n_classes
        has_table = bool(classes and config.table_dim)
        self.table = nnx.Param(normal(rngs, classes, config.table_dim)) if has_table else None
        self.embed = (
            Dense(config.table_dim or classes, config.embed_dim, rngs=rngs) if classes else None
        )
        widths = (config.z_dim + (config.embed_dim if classes else 0), *config.mapping_dims)
        self.mapping = nnx.data([Dense(*pair, rngs=rngs) for pair in itertools.pairwise(widths)])
        self.w_avg = Buffer(jnp.zeros((classes,) * has_table + (config.w_dim,), jnp.float32))
        self.input = FourierInput(config, rngs=rngs)
        inputs = [config.input_shape[2], *(layer.channels for layer in config.layers[:-1])]
        self.layers = nnx.data(
            [
                Layer(layer, channels, config.w_dim, rngs=rngs)
                for layer, channels in zip(config.layers, inputs, strict=True)
            ]
        )

    @classmethod
    def from_arrays(cls, config: StyleGAN3Config, arrays: Mapping[str, ArrayLike]) -> Self:
        """The generator whose `arrays()` these are."""
        return nnx.eval_shape(lambda: cls(config, rngs=nnx.Rngs(0))).with_arrays(arrays)

    @property
    def z_dim(self) -> int:
        """The size of the input latent."""
        return self.config.z_dim

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 if the generator is unconditional."""
        return self.config.n_classes

    @property
    def num_ws(self) -> int:
        """The number of styles."""
        return 1 + len(self.config.layers)

    def map(self, z: Array, label: ArrayLike | None = None, *, psi: ArrayLike = 1.0) -> Array:
        """The styles, `[num_ws, w_dim]`, of a latent and a class.

        `psi` below 1 truncates them towards the average, which in StyleGAN-XL is the class's.
        An unconditional generator ignores `label`. A label out of range gives NaN.
        """
        z = jnp.asarray(z, jnp.float32)
        expect_shape(z, (self.z_dim,), "z has shape [z_dim]; batch with vmap")
        w, average = normalize(z), self.w_avg[...]
        if self.embed is not None:
            if label is None or jnp.ndim(label) != 0:
                raise ValueError("a conditional generator needs a label, as one integer")
            hot = jax.nn.one_hot(label, self.n_classes, dtype=w.dtype)
            if self.table is None:
                embedded = self.embed(hot)
            else:
                embedded = activate(self.embed(self.table[...][hot.argmax()]))
                average = average[hot.argmax()]
            w = jnp.where(hot.any(), jnp.concatenate([w, normalize(embedded)]), jnp.nan)
        for layer in self.mapping:
            w = activate(layer(w))
        return jnp.tile(
            (w + (1 - jnp.asarray(psi, w.dtype)) * (average - w))[None], (self.num_ws, 1)
        )

    def synthesize(self, w: Array) -> Array:
        """The HWC image of some styles, unclipped, in about -1..1."""
        expect_shape(
            w, (self.num_ws, self.config.w_dim), "w has shape [num_ws, w_dim]; batch with vmap"
        )
        x = self.input(w[0])
        for index, layer in enumerate(self.layers, 1):
            x = layer(x, w[index], draws=index == len(self.layers))
        return self.config.output_scale * x

    def __call__(self, z: Array, label: ArrayLike | None = None, *, psi: ArrayLike = 1.0) -> Array:
        """`synthesize(map(z, label, psi=psi))`."""
        return self.synthesize(self.map(z, label, psi=psi))


def _box(*shape: int) -> Array:
    return jnp.full(shape, 1 / math.prod(shape), jnp.float32)
