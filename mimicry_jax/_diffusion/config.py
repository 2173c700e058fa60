"""The sizes of a diffusion model."""

import dataclasses

PREDICTIONS = ("epsilon", "sample", "v_prediction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiffusionConfig:
    """The architecture of a denoising U-Net, and how it is sampled.

    Attributes:
        shape: (height, width, colours) of an image.
        channels: feature maps at each level, from the full resolution down.
        down_attention: the levels that have self-attention on the way down.
        up_attention: those that have it on the way up.
        middle_attention: whether the bottom of the U has it.
        layers: residual layers at each level on the way down. The way up has one more.
        head_dim: the size of an attention head, or None for a single head.
        groups: of each group normalisation.
        norm_eps: what that adds to the variance.
        pads_both_sides: whether a halving convolution pads the top and left too.
        cosines_first: whether the timestep's embedding has its cosines before its sines.
        frequency_shift: 1 if that embedding's lowest frequency is 1/10,000 itself, and otherwise 0.
        timesteps: the number of noise levels in training.
        prediction: what the U-Net estimates: the noise ("epsilon"), the image ("sample"), or the
            velocity of Salimans and Ho ("v_prediction").
        clip: the limit on each estimate of the image, or None.
        steps: the U-Net's evaluations for an image that starts from pure noise.
    """

    shape: tuple[int, int, int]
    channels: tuple[int, ...]
    down_attention: tuple[int, ...] = ()
    up_attention: tuple[int, ...] = ()
    middle_attention: bool = True
    layers: int = 2
    head_dim: int | None = None
    groups: int = 32
    norm_eps: float = 1e-5
    pads_both_sides: bool = True
    cosines_first: bool = True
    frequency_shift: float = 0
    timesteps: int = 1000
    prediction: str = "epsilon"
    clip: float | None = 1.0
    steps: int = 10

    def __post_init__(self) -> None:
        # A configuration is static under jit, so lists have to become hashable.
        for name in ("shape", "channels", "down_attention", "up_attention"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.shape) != 3 or not self.channels:
            raise ValueError("shape is (height, width, colours), and channels cannot be empty")
        counts = (self.layers, self.groups, self.timesteps, self.steps)
        if not all(isinstance(n, int) and n > 0 for n in (*self.shape, *self.channels, *counts)):
            raise ValueError(f"sizes have to be positive whole numbers: {self}")
        if any(side % 2 ** (len(self.channels) - 1) for side in self.shape[:2]):
            raise ValueError(f"{self.shape[:2]} cannot be halved {len(self.channels) - 1} times")
        if any(n % self.groups for n in self.channels):
            raise ValueError(f"channels {self.channels} cannot form {self.groups} equal groups")
        if self.prediction not in PREDICTIONS:
            raise ValueError(f"prediction is one of {PREDICTIONS}, not {self.prediction!r}")
