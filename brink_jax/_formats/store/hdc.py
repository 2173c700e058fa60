"""An HDC classifier as a stored model: its memories as plain signs, and no packed layout."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

import hdc_jax

from ..._base.errors import InputError


def pack(model: Any) -> tuple[str, dict[str, Any], dict[str, Any]] | None:
    if not isinstance(model, hdc_jax.Model):
        return None
    if not type(model.encoder).__module__.startswith("hdc_jax."):
        raise InputError("cannot store an HDC model whose encoder is your own code")
    config: dict[str, Any] = {
        "shape": list(model.shape),
        "memory": model.memory,
        "fidelity": model.fidelity,
    }
    if model.n is not None:
        config |= {"n": model.n, "alphabet": model.alphabet}
    arrays = {
        "positions": model.encoder.positions,
        "values": model.encoder.values,
        "ties": model.ties,
        "grid": model.grid,
        "accumulators": model.accumulators,
        "prototypes": model.prototypes,
    }
    return "hdc", config, arrays | ({} if model.edges is None else {"edges": model.edges})


def unpack(_: str, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> hdc_jax.Model:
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
