"""Layers with an equalised learning rate: weights have unit variance, and are scaled on use."""

import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from .convolutions import convolve, upsample_convolve


class Buffer(nnx.Variable):
    """An array that is stored with the weights, and is not trained."""


class Network(nnx.Module):
    """A module whose arrays go by names that are the same on every version of Flax."""

    def arrays(self) -> dict[str, Array]:
        """Every weight and buffer, by its dotted path, such as `blocks.0.conv.bias`."""
        return {name: variable[...] for name, variable in self._variables().items()}

    def with_arrays(self, arrays: Mapping[str, ArrayLike]) -> Self:
        """A copy that holds `arrays`, which have to match `self.arrays()` in names and shapes."""
        graph, state = nnx.split(self)
        flat = nnx.to_flat_state(state)
        names = [".".join(map(str, path)) for path, _ in flat]
        if odd := set(names) ^ set(arrays):
            cause = "lack" if min(odd) in names else "hold an unexpected"
            raise ValueError(f"the arrays {cause} {min(odd)!r}")
        filled = []
        for name, (path, variable) in zip(names, flat, strict=True):
            array, (old,) = jnp.asarray(arrays[name], jnp.float32), jax.tree.leaves(variable)
            if array.shape != old.shape:
                raise ValueError(f"{name!r} has shape {array.shape}, and should have {old.shape}")
            filled.append((path, jax.tree.unflatten(jax.tree.structure(variable), [array])))
        return nnx.merge(graph, nnx.from_flat_state(filled))

    def _variables(self) -> dict[str, nnx.Variable]:
        flat = nnx.to_flat_state(nnx.state(self))
        return {".".join(map(str, path)): variable for path, variable in flat}


def normal(rngs: nnx.Rngs, *shape: int) -> Array:
    """Initial weights."""
    return jax.random.normal(rngs.params(), shape, jnp.float32)


def activate(x: Array) -> Array:
    """Leaky ReLU, with the gain that keeps the second moment."""
    return jax.nn.leaky_relu(x, 0.2) * math.sqrt(2)


def clamp(x: Array, limit: float | None) -> Array:
    """Hold `x` to ±`limit`, if there is one."""
    return x if limit is None else jnp.clip(x, -limit, limit)


def normalize(x: Array) -> Array:
    """Scale a vector to a unit second moment."""
    return x * jax.lax.rsqrt(jnp.mean(x * x) + 1e-8)


class Dense(nnx.Module):
    """An affine map of one vector. `rate` multiplies its learning rate."""

    def __init__(
        self, inputs: int, outputs: int, *, rngs: nnx.Rngs, bias: float = 0.0, rate: float = 1.0
    ) -> None:
        self.weight = nnx.Param(normal(rngs, inputs, outputs) / rate)
        self.bias = nnx.Param(jnp.full(outputs, bias, jnp.float32))
        self.rate = rate

    def __call__(self, x: Array) -> Array:
        return self.rate * (x @ self.weight[...] / math.sqrt(x.size) + self.bias[...])


class Conv(nnx.Module):
    """A plain convolution."""

    def __init__(
        self, inputs: int, outputs: int, size: int, *, rngs: nnx.Rngs, bias: bool = True
    ) -> None:
        self.weight = nnx.Param(normal(rngs, size, size, inputs, outputs))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32)) if bias else None

    def __call__(self, x: Array) -> Array:
        weight = self.weight[...]
        y = convolve(x, weight / math.sqrt(math.prod(weight.shape[:3])))
        return y if self.bias is None else y + self.bias[...][None, None]


class StyledConv(nnx.Module):
    """A modulated and demodulated 3×3 convolution (eq. 1 to 3 of the paper), noise and bias."""

    def __init__(
        self, inputs: int, outputs: int, w_dim: int, size: tuple[int, int], *, rngs: nnx.Rngs
    ) -> None:
        self.affine = Dense(w_dim, inputs, bias=1.0, rngs=rngs)
        self.weight = nnx.Param(normal(rngs, 3, 3, inputs, outputs))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))
        self.noise = Buffer(normal(rngs, *size))
        self.noise_strength = nnx.Param(jnp.zeros((), jnp.float32))

    def __call__(self, x: Array, w: Array, *, noise: str, key: Array | None) -> Array:
        style, weight, pattern = self.affine(w), self.weight[...], self.noise[...]
        # Scaling the activations, and not the kernel, lets a whole batch share one kernel.
        x = x * style[None, None]
        x = convolve(x, weight) if len(x) == len(pattern) else upsample_convolve(x, weight)
        x = x * jax.lax.rsqrt(style**2 @ jnp.sum(weight**2, (0, 1)) + 1e-8)[None, None]
        if noise != "none":
            if key is not None:
                pattern = jax.random.normal(key, pattern.shape, pattern.dtype)
            x = x + (self.noise_strength[...] * pattern)[..., None]
        return activate(x + self.bias[...][None, None])


class ToImage(nnx.Module):
    """A modulated 1×1 convolution, not demodulated, from features to colours."""

    def __init__(self, inputs: int, colours: int, w_dim: int, *, rngs: nnx.Rngs) -> None:
        self.affine = Dense(w_dim, inputs, bias=1.0, rngs=rngs)
        self.weight = nnx.Param(normal(rngs, 1, 1, inputs, colours))
        self.bias = nnx.Param(jnp.zeros(colours, jnp.float32))

    def __call__(self, x: Array, w: Array) -> Array:
        style = self.affine(w) / math.sqrt(x.shape[-1])
        return convolve(x * style[None, None], self.weight[...]) + self.bias[...][None, None]
