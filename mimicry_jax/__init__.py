"""Mimicry: StyleGAN2, and a search for realistic inputs on a classifier's decision boundary."""

from ._stylegan2.config import GeneratorConfig
from ._stylegan2.discriminator import Discriminator
from ._stylegan2.generator import Generator
from ._training.frechet import frechet_distance
from ._training.presets import preset
from ._training.step import TrainConfig, TrainState, train_init, train_step

__all__ = [
    "Discriminator",
    "Generator",
    "GeneratorConfig",
    "TrainConfig",
    "TrainState",
    "frechet_distance",
    "preset",
    "train_init",
    "train_step",
]
