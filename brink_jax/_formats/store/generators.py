"""A StyleGAN as a stored model. StyleGAN-XL is a kind of StyleGAN3."""

import dataclasses
from typing import Any

import numpy as np

import mimicry_jax

#: Written only where they are set, so that every release can read the other generators.
_OPTIONAL = {"embed_dim": None, "hidden_dims": None, "label_concat": False, "base": (4, 4)}


def pack(model: Any) -> tuple[str, dict[str, Any], dict[str, Any]] | None:
    if isinstance(model, mimicry_jax.StyleGAN3):
        return "stylegan3", dataclasses.asdict(model.config), model.arrays()
    if not isinstance(model, mimicry_jax.Generator):
        return None
    fields = dataclasses.asdict(model.config).items()
    return "generator", dict(x for x in fields if x not in _OPTIONAL.items()), model.arrays()


def unpack(kind: str, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    if kind == "stylegan3":
        return mimicry_jax.StyleGAN3.from_arrays(mimicry_jax.StyleGAN3Config(**config), arrays)
    return mimicry_jax.Generator.from_arrays(mimicry_jax.GeneratorConfig(**config), arrays)
