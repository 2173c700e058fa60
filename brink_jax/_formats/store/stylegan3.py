"""A StyleGAN3 or StyleGAN-XL generator as a stored model."""

import dataclasses
from typing import Any

import numpy as np

import mimicry_jax

KIND = "stylegan3"


def owns(model: Any) -> bool:
    """Whether this module stores `model`."""
    return isinstance(model, mimicry_jax.StyleGAN3)


def pack(model: mimicry_jax.StyleGAN3) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its configuration and its arrays."""
    return dataclasses.asdict(model.config), model.arrays()


def unpack(config: dict[str, Any], arrays: dict[str, np.ndarray]) -> mimicry_jax.StyleGAN3:
    """The inverse of `pack`."""
    return mimicry_jax.StyleGAN3.from_arrays(mimicry_jax.StyleGAN3Config(**config), arrays)
