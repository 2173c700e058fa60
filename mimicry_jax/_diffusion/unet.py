"""The U-Net of Ho, Jain and Abbeel (2020), on one HWC image.

Attributes have the names that diffusers' `UNet2DModel` gives its weights.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from .._stylegan2 import wide
from .._stylegan2.layers import normal
from .config import DiffusionConfig

# With fewer pixels or channels, reading a kernel four times as large costs more than it saves.
_WINOGRAD_PIXELS, _WINOGRAD_CHANNELS = 16 * 16, 64


class Linear(nnx.Module):
    """An affine map of the last axis."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Param(normal(rngs, inputs, outputs) / math.sqrt(inputs))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: Array) -> Array:
        y = x @ self.weight[...]
        return y + jnp.broadcast_to(self.bias[...], y.shape)


class Conv(nnx.Module):
    """A convolution with a bias."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, *, rngs: nnx.Rngs) -> None:
        self.weight = nnx.Param(normal(rngs, size, size, inputs, outputs) / size / inputs**0.5)
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: Array) -> Array:
        kernel = self.weight[...]
        if kernel.ndim == 3:
            return wide.convolve_transformed(x, kernel) + self.bias[...][None, None]
        if len(kernel) == 1:
            return x @ kernel[0, 0] + self.bias[...][None, None]
        return self._direct(x, 1, (1, 1))

    def halving(self, x: Array, *, pads_both_sides: bool) -> Array:
        """With a stride of 2."""
        return self._direct(x, 2, (int(pads_both_sides), 1))

    def _direct(self, x: Array, stride: int, padding: tuple[int, int]) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(
            x[None], self.weight[...], [stride] * 2, [padding] * 2, dimension_numbers=layout
        )
        return y[0] + self.bias[...][None, None]


class GroupNorm(nnx.Module):
    """Group normalisation (Wu and He, 2018)."""

    def __init__(self, channels: int, config: DiffusionConfig) -> None:
        self.weight = nnx.Param(jnp.ones(channels, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(channels, jnp.float32))
        self.groups, self.eps = config.groups, config.norm_eps

    def __call__(self, x: Array) -> Array:
        def group_mean(values: Array) -> Array:
            # Over the pixels first, so that the long sums run along whole rows of channels.
            means = values.mean((0, 1)).reshape(self.groups, -1).mean(1)
            return jnp.repeat(means, x.shape[-1] // self.groups)

        centred = x - group_mean(x)[None, None]
        scale = self.weight[...] * lax.rsqrt(group_mean(centred**2) + self.eps)
        return centred * scale[None, None] + self.bias[...][None, None]


class Residual(nnx.Module):
    """Two convolutions beside a shortcut, with the timestep added between them."""

    def __init__(self, inputs: int, outputs: int, config: DiffusionConfig, rngs: nnx.Rngs) -> None:
        self.norm1, self.conv1 = GroupNorm(inputs, config), Conv(inputs, outputs, rngs=rngs)
        self.time_emb_proj = Linear(4 * config.channels[0], outputs, rngs=rngs)
        self.norm2, self.conv2 = GroupNorm(outputs, config), Conv(outputs, outputs, rngs=rngs)
        self.conv_shortcut = None if inputs == outputs else Conv(inputs, outputs, 1, rngs=rngs)

    def __call__(self, x: Array, time: Array) -> Array:
        y = self.conv1(jax.nn.silu(self.norm1(x))) + self.time_emb_proj(time)[None, None]
        y = self.conv2(jax.nn.silu(self.norm2(y)))
        return y + (x if self.conv_shortcut is None else self.conv_shortcut(x))


class Attention(nnx.Module):
    """Self-attention among all pixels, beside a shortcut."""

    def __init__(self, channels: int, config: DiffusionConfig, rngs: nnx.Rngs) -> None:
        if channels % (config.head_dim or channels):
            raise ValueError(f"{channels} channels cannot form heads of {config.head_dim}")
        self.group_norm, self.head_dim = GroupNorm(channels, config), config.head_dim or channels
        self.to_q, self.to_k, self.to_v, self.to_out = (
            Linear(channels, channels, rngs=rngs) for _ in range(4)
        )

    def __call__(self, x: Array) -> Array:
        pixels = self.group_norm(x).reshape(-1, x.shape[-1])
        query, key, value = (
            project(pixels).reshape(len(pixels), -1, self.head_dim)
            for project in (self.to_q, self.to_k, self.to_v)
        )
        return x + self.to_out(jax.nn.dot_product_attention(query, key, value).reshape(x.shape))


class Block(nnx.Module):
    """The layers of one level in one direction. `inputs` has the width that each one takes."""

    def __init__(
        self,
        inputs: list[int],
        outputs: int,
        config: DiffusionConfig,
        rngs: nnx.Rngs,
        *,
        attentions: int,
        resamples: bool = False,
    ) -> None:
        self.resnets = nnx.data([Residual(width, outputs, config, rngs) for width in inputs])
        self.attentions = nnx.data([Attention(outputs, config, rngs) for _ in range(attentions)])
        self.resampler = Conv(outputs, outputs, rngs=rngs) if resamples else None

    def layer(self, index: int, x: Array, time: Array) -> Array:
        """A residual layer, and its attention if it has one."""
        x = self.resnets[index](x, time)
        return self.attentions[index](x) if index < len(self.attentions) else x


class UNet(nnx.Module):
    """From a noisy image and its timestep to the estimate that `config.prediction` names."""

    def __init__(self, config: DiffusionConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        colours, first, layers = config.shape[2], config.channels[0], config.layers
        self.linear_1 = Linear(first, 4 * first, rngs=rngs)
        self.linear_2 = Linear(4 * first, 4 * first, rngs=rngs)
        self.conv_in = Conv(colours, first, rngs=rngs)

        down, up, skips, width = [], [], [first], first
        for level, outputs in enumerate(config.channels):
            inputs = [width, *[outputs] * (layers - 1)]
            count = layers if level in config.down_attention else 0
            halves = level < len(config.channels) - 1
            down.append(Block(inputs, outputs, config, rngs, attentions=count, resamples=halves))
            skips, width = skips + [outputs] * (layers + halves), outputs
        self.mid_block = Block(
            [width, width], width, config, rngs, attentions=int(config.middle_attention)
        )
        for level, outputs in reversed(list(enumerate(config.channels))):
            inputs = [own + skips.pop() for own in [width, *[outputs] * layers]]
            count = layers + 1 if level in config.up_attention else 0
            up.append(Block(inputs, outputs, config, rngs, attentions=count, resamples=level > 0))
            width = outputs
        self.down_blocks, self.up_blocks = nnx.data(down), nnx.data(up)
        self.conv_norm_out = GroupNorm(first, config)
        self.conv_out = Conv(first, colours, rngs=rngs)

    def __call__(self, image: Array, timestep: Array) -> Array:
        time = jax.nn.silu(self.linear_2(jax.nn.silu(self.linear_1(self._sinusoids(timestep)))))
        x = self.conv_in(image)
        skips = [x]
        for block in self.down_blocks:
            for index in range(len(block.resnets)):
                skips.append(x := block.layer(index, x, time))
            if block.resampler is not None:
                x = block.resampler.halving(x, pads_both_sides=self.config.pads_both_sides)
                skips.append(x)
        x = self.mid_block.layer(1, self.mid_block.layer(0, x, time), time)
        for block in self.up_blocks:
            for index in range(len(block.resnets)):
                x = block.layer(index, jnp.concatenate([x, skips.pop()], -1), time)
            if block.resampler is not None:
                x = block.resampler(x.repeat(2, 0).repeat(2, 1))
        return self.conv_out(jax.nn.silu(self.conv_norm_out(x)))

    def transform_kernels(self) -> None:
        """Keep the large layers' kernels as Winograd's method takes them, which is faster on a CPU.

        Those kernels then take four times the memory.
        """
        transform = jax.jit(wide.transform_kernel)
        for level, (down, up) in enumerate(
            zip(self.down_blocks, self.up_blocks[::-1], strict=True)
        ):
            pixels = math.prod(self.config.shape[:2]) // 4**level
            layers = [(up.resampler, 4 * pixels)] if up.resampler is not None else []
            for residual in (*down.resnets, *up.resnets):
                layers += [(residual.conv1, pixels), (residual.conv2, pixels)]
            for layer, size in layers:
                kernel = layer.weight[...]
                if size >= _WINOGRAD_PIXELS and min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS:
                    layer.weight = nnx.Param(transform(kernel))

    def _sinusoids(self, timestep: Array) -> Array:
        half = self.config.channels[0] // 2
        frequencies = 1e-4 ** (np.arange(half) / (half - self.config.frequency_shift))
        angles = jnp.asarray(timestep, jnp.float32) * frequencies.astype(np.float32)
        waves = [jnp.sin(angles), jnp.cos(angles)]
        return jnp.concatenate(waves[::-1] if self.config.cosines_first else waves)
