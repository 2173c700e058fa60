"""The sizes of a StyleGAN2."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneratorConfig:
    """The architecture of a generator, and of the discriminator that trains it.

    Attributes:
        shape: (height, width, colours) of an image. One that is smaller than the last resolution
            is the centre of what the network draws.
        channels: feature maps at the resolutions 4, 8, 16 and so on.
        n_classes: 0 for an unconditional generator.
        z_dim: size of the input latent.
        w_dim: size of a style.
        mapping_layers: depth of the mapping network.
        mapping_rate: its learning-rate multiplier, which also scales its stored weights.
        architecture: "skip", "resnet", or "orig", which has neither kind of shortcut.
        clamp: the limit on each convolution's output, or None.
        embed_dim: size of the label's embedding; by default a style's.
        hidden_dims: the widths between the mapping network's layers; by default a style's.
        label_concat: normalise the latent and the embedding together, as before ADA, and not each.
        base: (height, width) of the learned constant, which each later resolution doubles. Only
            a generator that starts from 4×4 can be trained.
    """

    shape: tuple[int, int, int]
    channels: tuple[int, ...]
    n_classes: int = 0
    z_dim: int = 512
    w_dim: int = 512
    mapping_layers: int = 2
    mapping_rate: float = 0.01
    architecture: str = "skip"
    clamp: float | None = None
    embed_dim: int | None = None
    hidden_dims: tuple[int, ...] | None = None
    label_concat: bool = False
    base: tuple[int, int] = (4, 4)

    def __post_init__(self) -> None:
        # A configuration is static under jit, so lists have to become hashable.
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "channels", tuple(self.channels))
        object.__setattr__(self, "base", tuple(self.base))
        if self.hidden_dims is not None:
            object.__setattr__(self, "hidden_dims", tuple(self.hidden_dims))
            if len(self.hidden_dims) != self.mapping_layers - 1:
                raise ValueError("hidden_dims has one width fewer than there are mapping_layers")
        if self.architecture not in ("skip", "resnet", "orig"):
            raise ValueError(
                f"architecture is 'skip', 'resnet' or 'orig', not {self.architecture!r}"
            )
        if len(self.shape) != 3 or not self.channels:
            raise ValueError("shape is (height, width, colours), and channels cannot be empty")
        sizes = (*self.shape, *self.channels, *self.base, *self.mapping_widths, self.w_dim)
        counts = (self.z_dim, self.n_classes, self.mapping_layers)
        if min(sizes) < 1 or min(counts) < 0 or (self.embed_dim is not None and self.embed_dim < 1):
            raise ValueError(f"sizes have to be positive: {self}")
        if self.mapping_widths[-1] != self.w_dim:
            raise ValueError("without mapping layers, the latent and the embedding are the style")
        if not (self.mapping_rate > 0 and (self.clamp is None or self.clamp > 0)):
            raise ValueError("mapping_rate and clamp have to be positive")
        if min(min(margin) for margin in self.margins) < 0:
            raise ValueError(
                f"{len(self.channels)} entries in channels reach a resolution of "
                f"{self.size_at(len(self.channels) - 1)}, which is too small for {self.shape}"
            )

    @property
    def mapping_widths(self) -> tuple[int, ...]:
        """The size of the mapping network's input, and of each of its layers' outputs."""
        first = self.z_dim + ((self.embed_dim or self.w_dim) if self.n_classes else 0)
        if self.hidden_dims is None:
            return (first, *[self.w_dim] * self.mapping_layers)
        return (first, *self.hidden_dims, self.w_dim)

    @property
    def resolution(self) -> int:
        """The side of the square that the network draws from a constant of 4×4."""
        return 2 << len(self.channels)

    def size_at(self, level: int) -> tuple[int, int]:
        """The height and width of the feature maps that have `channels[level]`."""
        height, width = self.base
        return height << level, width << level

    @property
    def margins(self) -> tuple[tuple[int, int], ...]:
        """What lies before and after the image in what is drawn, for each axis of HWC."""
        height, width = self.size_at(len(self.channels) - 1)
        spare = (height - self.shape[0], width - self.shape[1], 0)
        return tuple((n // 2, n - n // 2) for n in spare)
