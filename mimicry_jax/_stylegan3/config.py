"""The sizes of a StyleGAN3."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from .filters import filtered_size


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerConfig:
    """One layer of the synthesis network.

    Attributes:
        channels: of its output.
        kernel: the side of its convolution, 1 or 3.
        up, down: the factors by which it resamples, before and after its activation.
        up_taps, down_taps: the lengths of their filters.
        radial: whether the second filter is a square of taps, and not separable.
        padding: zeros at the left, right, top and bottom after upsampling. Negative ones crop.
        clamp: the limit on its activations, or None.
    """

    channels: int
    kernel: int = 1
    up: int = 1
    down: int = 1
    up_taps: int = 1
    down_taps: int = 1
    radial: bool = False
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    clamp: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "padding", tuple(self.padding))
        sizes = (self.channels, self.up, self.down, self.up_taps, self.down_taps)
        if not _are_sizes(*sizes) or self.kernel not in (1, 3):
            raise ValueError(f"a layer has positive sizes, and a kernel of 1 or 3: {self}")
        if len(self.padding) != 4 or not all(isinstance(n, int) for n in self.padding):
            raise ValueError(f"a layer's padding is four whole numbers: {self}")
        if not (self.clamp is None or self.clamp > 0):
            raise ValueError(f"a layer's clamp is positive: {self}")

    def sizes(self, size: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """From its input's height and width, those of its activations and of its output."""
        inner = tuple(
            filtered_size(n + self.kernel - 1, self.up_taps, up=self.up, padding=padding)
            for n, padding in zip(size, (self.padding[2:], self.padding[:2]), strict=True)
        )
        return inner, tuple(filtered_size(n, self.down_taps, down=self.down) for n in inner)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StyleGAN3Config:
    """The architecture of a StyleGAN3 or a StyleGAN-XL.

    Attributes:
        z_dim: size of the input latent.
        mapping_dims: the width of each layer of the mapping network. The last is a style's.
        n_classes: 0 for an unconditional generator.
        embed_dim: the width of the label's embedding, which joins the latent.
        table_dim: the width of StyleGAN-XL's table of classes, or 0. With a table, the embedding
            is a nonlinear layer on its row, and each class has its own average style.
        input_shape: (height, width, channels) of the Fourier features.
        sampling_rate, bandwidth: of those features.
        layers: the fields of a `LayerConfig` for each layer. The last one draws the image.
        output_scale: multiplies the image.
    """

    z_dim: int
    mapping_dims: tuple[int, ...]
    n_classes: int = 0
    embed_dim: int = 0
    table_dim: int = 0
    input_shape: tuple[int, int, int]
    sampling_rate: float
    bandwidth: float
    layers: Sequence[Any]
    output_scale: float = 0.25

    def __post_init__(self) -> None:
        # A configuration is static under jit, so lists have to become hashable.
        layers = (LayerConfig(**x) if isinstance(x, Mapping) else x for x in self.layers)
        object.__setattr__(self, "layers", tuple(layers))
        object.__setattr__(self, "mapping_dims", tuple(self.mapping_dims))
        object.__setattr__(self, "input_shape", tuple(self.input_shape))
        if not (self.layers and self.mapping_dims and len(self.input_shape) == 3):
            raise ValueError("a generator needs layers, a mapping, and an input of three axes")
        labels = (self.n_classes, self.embed_dim) if self.n_classes else ()
        if not _are_sizes(self.z_dim, *self.mapping_dims, *self.input_shape, *labels):
            raise ValueError("sizes have to be positive")
        if not (0 <= 2 * self.bandwidth < self.sampling_rate < math.inf):
            raise ValueError("the input's bandwidth has to lie below half its sampling rate")
        if not math.isfinite(self.output_scale):
            raise ValueError("output_scale has to be finite")
        if min(map(min, self.sizes)) < 1:
            raise ValueError("a layer crops away the whole image")

    @property
    def w_dim(self) -> int:
        """The size of a style."""
        return self.mapping_dims[-1]

    @property
    def sizes(self) -> list[tuple[int, ...]]:
        """The height and width of every feature map in turn."""
        sizes: list[tuple[int, ...]] = [self.input_shape[:2]]
        for layer in self.layers:
            sizes += layer.sizes(sizes[-1])
        return sizes

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width, colours) of an image."""
        return (*self.sizes[-1], self.layers[-1].channels)


def _are_sizes(*values: Any) -> bool:
    return all(isinstance(value, int) and value > 0 for value in values)
