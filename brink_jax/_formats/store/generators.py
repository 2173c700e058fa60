"""A StyleGAN2 generator as a stored model."""

import dataclasses
from typing import Any

import numpy as np

import mimicry_jax

KIND = "generator"
#: Written only where they are set, so that every release can read the other generators.
_OPTIONAL = {"embed_dim": None, "hidden_dims": None, "label_concat": False, "base": (4, 4)}


def owns(model: Any) -> bool:
    """Whether this module stores `model`."""
    return isinstance(model, mimicry_jax.Generator)


def pack(model: mimicry_jax.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its configuration and its arrays."""
    fields = dataclasses.asdict(model.config).items()
    return dict(field for field in fields if field not in _OPTIONAL.items()), model.arrays()


def unpack(config: dict[str, Any], arrays: dict[str, np.ndarray]) -> mimicry_jax.Generator:
    """The inverse of `pack`."""
    return mimicry_jax.Generator.from_arrays(mimicry_jax.GeneratorConfig(**config), arrays)
