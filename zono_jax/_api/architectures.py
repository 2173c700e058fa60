"""The six networks of the DeepZ paper's appendix B, and CNN7."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.nn.initializers import Initializer, lecun_normal

_ACTIVATIONS = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh}
_USUAL_INIT = lecun_normal()

Convolution = tuple[int, int, int]
"""Output channels, the kernel's width, and the stride."""


class _Tower(nnx.Module):
    """Convolutions and then dense layers, with an activation after each."""

    def __init__(
        self,
        shape: tuple[int, ...],
        convolutions: Sequence[Convolution],
        padding: int,
        widths: Sequence[int],
        activation: str,
        *,
        has_norms: bool,
        kernel_init: Initializer,
        rngs: nnx.Rngs,
    ) -> None:
        if convolutions and len(shape) != 3:
            raise ValueError(
                f"a convolutional network takes (height, width, channels), not {shape}"
            )
        self.activation = activation
        given, convs, dense = shape, [], []
        start: dict[str, Any] = {"kernel_init": kernel_init, "rngs": rngs}
        for channels, kernel, stride in convolutions:
            convs.append(
                nnx.Conv(shape[-1], channels, (kernel, kernel), stride, padding=padding, **start)
            )
            shape = (*((n + 2 * padding - kernel) // stride + 1 for n in shape[:2]), channels)
            if min(shape) < 1:
                raise ValueError(f"images of shape {given} are too small for this network")
        features = math.prod(shape)
        for width in widths:
            dense.append(nnx.Linear(features, width, **start))
            features = width
        self.convs, self.dense = nnx.data(convs), nnx.data(dense)
        sizes = [*(channels for channels, *_ in convolutions), *widths] if has_norms else []
        self.norms = nnx.data(
            [nnx.BatchNorm(n, use_running_average=True, rngs=rngs) for n in sizes]
        )

    def __call__(self, x: Array) -> Array:
        def activated(y: Array, place: int) -> Array:
            return _ACTIVATIONS[self.activation](self.norms[place](y) if self.norms else y)

        for place, conv in enumerate(self.convs):
            x = activated(conv(x[None])[0], place)
        x = x.ravel()
        for place, layer in enumerate(self.dense, len(self.convs)):
            x = activated(layer(x), place)
        return x


class Network(nnx.Module):
    """A classifier of one input of `shape`, which it first normalises as `(x - mean) / std`.

    Use one of the subclasses.

    Args:
        shape: Of one input. A convolutional network takes (height, width, channels).
        n_classes: The number of logits.
        activation: "relu", "sigmoid" or "tanh".
        mean, std: Numbers, or one for each channel.
        kernel_init: Draws the weights of the hidden layers.
        rngs: For all the weights.

    Example:
        >>> ConvSmall((28, 28, 1), 10, rngs=nnx.Rngs(0))
    """

    _branches: tuple[tuple[Convolution, ...], ...] = ((),)
    _padding = 0
    _widths: tuple[int, ...] = ()
    _joint_widths: tuple[int, ...] = ()
    _has_norms = False

    def __init__(
        self,
        shape: Sequence[int] = (28, 28, 1),
        n_classes: int = 10,
        *,
        activation: str = "relu",
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        kernel_init: Initializer = _USUAL_INIT,
        rngs: nnx.Rngs,
    ) -> None:
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(_ACTIVATIONS)}, not {activation!r}"
            )
        if n_classes < 2:
            raise ValueError(f"n_classes must be at least 2, not {n_classes}")
        self.shape = tuple(map(int, shape))
        self.n_classes = int(n_classes)
        self.activation = activation
        self.mean = _per_channel("mean", mean, self.shape[-1])
        self.std = _per_channel("std", std, self.shape[-1])
        if min(self.std) <= 0:
            raise ValueError(f"std must be positive, not {std}")
        tower = partial(_Tower, has_norms=self._has_norms, kernel_init=kernel_init, rngs=rngs)
        self.branches = nnx.data(
            [
                tower(self.shape, convolutions, self._padding, self._widths, activation)
                for convolutions in self._branches
            ]
        )
        features = self._widths[-1] * len(self._branches)
        self.joint = tower((features,), (), 0, self._joint_widths, activation)
        self.head = nnx.Linear((features, *self._joint_widths)[-1], n_classes, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        if x.shape != self.shape:
            raise ValueError(
                f"the model takes one input of shape {self.shape}, not {x.shape}; "
                "use jax.vmap for a batch"
            )
        if set(self.mean) != {0.0} or set(self.std) != {1.0}:
            mean, std = (
                jnp.array(values, x.dtype, ndmin=x.ndim) for values in (self.mean, self.std)
            )
            x = (x - mean) / std
        return self.head(self.joint(jnp.concatenate([branch(x) for branch in self.branches])))


def _per_channel(name: str, given: float | Sequence[float], channels: int) -> tuple[float, ...]:
    values = tuple(map(float, np.atleast_1d(given)))
    if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
        raise ValueError(f"{name} must be one finite number or {channels}, not {given}")
    return values


class FFNN(Network):
    """Six dense layers of 500."""

    _widths = (500,) * 6


class ConvSmall(Network):
    """Two strided convolutions and a dense layer of 100: 3,604 hidden units on MNIST."""

    _branches = (((16, 4, 2), (32, 4, 2)),)
    _widths = (100,)


class ConvMed(Network):
    """ConvSmall with padding, and a dense layer of 1,000."""

    _branches = (((16, 4, 2), (32, 4, 2)),)
    _padding = 1
    _widths = (1000,)


class ConvBig(Network):
    """Four padded convolutions and two dense layers of 512."""

    _branches = (((32, 3, 1), (32, 4, 2), (64, 3, 1), (64, 4, 2)),)
    _padding = 1
    _widths = (512, 512)


class ConvSuper(Network):
    """Four convolutions of stride 1 and two dense layers of 512: 88,544 hidden units on MNIST."""

    _branches = (((32, 3, 1), (32, 4, 1), (64, 3, 1), (64, 4, 1)),)
    _widths = (512, 512)


class Skip(Network):
    """Two convolutional branches, joined before a dense layer of 200."""

    _branches = (((16, 3, 1), (16, 3, 1), (32, 3, 1)), ((32, 4, 1), (32, 4, 1)))
    _widths = (200,)
    _joint_widths = (200,)


class CNN7(Network):
    """Five convolutions and a dense layer of 512, each with batch norm: that of Shi and others.

    It always applies its stored statistics. To train it, see `with_batch_statistics`.
    """

    _branches = (((64, 3, 1), (64, 3, 1), (128, 3, 2), (128, 3, 1), (128, 3, 1)),)
    _padding = 1
    _widths = (512,)
    _has_norms = True
