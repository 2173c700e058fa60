"""The generator: a mapping network from z to styles, and a synthesis network."""

import itertools
import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from .._shapes import expect_shape
from .config import GeneratorConfig
from .convolutions import upsample
from .layers import (
    Buffer,
    Conv,
    Dense,
    Network,
    StyledConv,
    ToImage,
    activate,
    clamp,
    normal,
    normalize,
)


class Block(nnx.Module):
    """The layers of one resolution. The first block has a single convolution."""

    def __init__(self, config: GeneratorConfig, level: int, *, rngs: nnx.Rngs) -> None:
        inputs, outputs = config.channels[max(level - 1, 0)], config.channels[level]
        sizes = (outputs, config.w_dim, config.size_at(level))
        resnet = config.architecture == "resnet"
        self.up = StyledConv(inputs, *sizes, rngs=rngs) if level else None
        self.conv = StyledConv(outputs, *sizes, rngs=rngs)
        self.skip = Conv(inputs, outputs, 1, bias=False, rngs=rngs) if resnet and level else None
        draws = config.architecture == "skip" or level == len(config.channels) - 1
        self.to_image = (
            ToImage(outputs, config.shape[2], config.w_dim, rngs=rngs) if draws else None
        )


class Generator(Network):
    """A StyleGAN2 generator. It is a pytree, and each method handles one example."""

    def __init__(self, config: GeneratorConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        embed_dim = config.embed_dim or config.w_dim
        self.embed = Dense(config.n_classes, embed_dim, rngs=rngs) if config.n_classes else None
        self.mapping = nnx.data(
            [
                Dense(*pair, rate=config.mapping_rate, rngs=rngs)
                for pair in itertools.pairwise(config.mapping_widths)
            ]
        )
        self.w_avg = Buffer(jnp.zeros(config.w_dim, jnp.float32))
        self.const = nnx.Param(normal(rngs, *config.base, config.channels[0]))
        self.blocks = nnx.data([Block(config, i, rngs=rngs) for i in range(len(config.channels))])

    @classmethod
    def from_arrays(cls, config: GeneratorConfig, arrays: Mapping[str, ArrayLike]) -> Self:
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
        return 2 * len(self.config.channels)

    def map(
        self,
        z: Array,
        label: ArrayLike | None = None,
        *,
        psi: ArrayLike = 1.0,
        cutoff: int | None = None,
    ) -> Array:
        """The styles, `[num_ws, w_dim]`, of a latent and a class.

        `psi` below 1 truncates the first `cutoff` styles (by default all) towards the average.
        An unconditional generator ignores `label`. A label out of range gives NaN.
        """
        z = jnp.asarray(z, jnp.float32)
        expect_shape(z, (self.z_dim,), "z has shape [z_dim]; batch with vmap")
        w = normalize(z)
        if self.embed is not None:
            if label is None or jnp.ndim(label) != 0:
                raise ValueError("a conditional generator needs a label, as one integer")
            hot = jax.nn.one_hot(label, self.n_classes, dtype=w.dtype)
            if self.config.label_concat:
                w = normalize(jnp.concatenate([z, self.embed(hot)]))
            else:
                w = jnp.concatenate([w, normalize(self.embed(hot))])
            w = jnp.where(hot.any(), w, jnp.nan)
        for layer in self.mapping:
            w = activate(layer(w))
        truncated = w + (1 - jnp.asarray(psi, w.dtype)) * (self.w_avg[...] - w)
        affected = jnp.arange(self.num_ws) < (self.num_ws if cutoff is None else cutoff)
        return jnp.where(affected[:, None], truncated[None], w[None])

    def synthesize(self, w: Array, *, noise: str = "const", key: Array | None = None) -> Array:
        """The HWC image of some styles, unclipped, in about -1..1.

        `noise` is "const" (the stored patterns), "none", or "random", which needs `key`.
        """
        config = self.config
        expect_shape(w, (self.num_ws, config.w_dim), "w has shape [num_ws, w_dim]; batch with vmap")
        if noise not in ("const", "none", "random"):
            raise ValueError(f"noise is 'const', 'none' or 'random', not {noise!r}")
        if noise == "random" and key is None:
            raise ValueError("noise='random' needs a key")

        def styled(layer: StyledConv, x: Array, index: int) -> Array:
            fresh = (
                jax.random.fold_in(key, index) if key is not None and noise == "random" else None
            )
            return clamp(layer(x, w[index], noise=noise, key=fresh), config.clamp)

        x, image = self.const[...], jnp.zeros((*config.base, config.shape[2]), jnp.float32)
        for level, block in enumerate(self.blocks):
            y = x if block.up is None else styled(block.up, x, 2 * level - 1)
            y = styled(block.conv, y, 2 * level)
            x = y if block.skip is None else (y + upsample(block.skip(x))) * math.sqrt(0.5)
            if block.to_image is not None:
                drawn = clamp(block.to_image(x, w[2 * level + 1]), config.clamp)
                adds = level and config.architecture == "skip"
                image = drawn + upsample(image) if adds else drawn
        (top, _), (left, _), _ = config.margins
        return image[top : top + config.shape[0], left : left + config.shape[1]]

    def __call__(self, z: Array, label: ArrayLike | None = None, *, psi: ArrayLike = 1.0) -> Array:
        """`synthesize(map(z, label, psi=psi))`."""
        return self.synthesize(self.map(z, label, psi=psi))
