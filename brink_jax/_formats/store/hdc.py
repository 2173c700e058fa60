"""An HDC classifier as a stored model: its memories as plain signs, and no packed layout."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

import hdc_jax

from ..._base.errors import InputError

KIND = "hdc"


def owns(model: Any) -> bool:
    """Whether this module stores `model`."""
    return isinstance(model, hdc_jax.Model)


def pack(model: hdc_jax.Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its configuration and its arrays."""
    if not type(model.encoder).__module__.startswith("hdc_jax."):
        raise InputError("cannot store an HDC model whose encoder is your own code")
    config: dict[str, Any] = {
        "shape": list(model.shape),
        "memory": model.memory,
        "fidelity": model.fidelity,
    }
    if model.n is not None:
        config |= {"n": model.n, "alphabet": model.alphabet}
    return config, {
        "positions": model.encoder.positions,
        "values": model.encoder.values,
        "ties": model.ties,
        "grid": model.grid,
        **({} if model.edges is None else {"edges": model.edges}),
        "accumulators": model.accumulators,
        "prototypes": model.prototypes,
    }


def unpack(config: dict[str, Any], arrays: dict[str, np.ndarray]) -> hdc_jax.Model:
    """The inverse of `pack`."""
    model = hdc_jax.from_arrays(
        arrays["positions"],
        arrays["values"],
        arrays["accumulators"],
        shape=config["shape"],
        ties=arrays["ties"],
        n=config.get("n"),
        alphabet=config.get("alphabet"),
    )
    # Prototypes are read back, since another device might round them differently.
    model = dataclasses.replace(
        model,
        grid=jnp.asarray(arrays["grid"]),
        edges=jnp.asarray(arrays["edges"]) if "edges" in arrays else None,
        accumulators=jnp.asarray(arrays["accumulators"]),
        prototypes=jnp.asarray(arrays["prototypes"]),
        memory=config["memory"],
        fidelity=config["fidelity"],
    )
    model.check()
    return model
