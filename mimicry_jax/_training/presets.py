"""Architectures and training settings that go together."""

from .._stylegan2.config import GeneratorConfig
from .step import TrainConfig


def preset(
    name: str, shape: tuple[int, int, int], n_classes: int
) -> tuple[GeneratorConfig, TrainConfig]:
    """The architecture and training settings for images of this shape.

    "paper" is the size that Mimicry uses, 20M parameters at 32×32, for an accelerator.
    "cpu" has about a hundredth of that, and learns MNIST on one core within an hour.
    "guided" is as small, and is for `train_init` with a `Guide`, which natural images need.
    """
    levels = max(1, (max(shape[:2]) - 1).bit_length() - 1)
    sides = [4 << level for level in range(levels)]
    if name == "paper":
        channels = tuple(min(512, 32_768 // side) for side in sides)
        architecture = GeneratorConfig(
            shape=shape, channels=channels, n_classes=n_classes, clamp=256
        )
        return architecture, TrainConfig()
    if name in ("cpu", "guided"):
        architecture = GeneratorConfig(
            shape=shape,
            channels=tuple(min(64, max(8, 512 // side)) for side in sides),
            n_classes=n_classes,
            z_dim=64,
            w_dim=64,
        )
        return architecture, TrainConfig(
            learning_rate=0.004 if name == "cpu" else 0.01,
            r1_gamma=0.5 if name == "cpu" else 0.0,
            path_weight=0.0,
            mixing=0.5,
            average_half_life=10_000,
        )
    raise ValueError(f"the preset is 'cpu', 'guided' or 'paper', not {name!r}")
