"""A generator's training state on disk, so that training resumes exactly where it stopped."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimicry_jax

from ..._base.errors import InputError
from ..._formats import store
from ..._results.outcome import plain

_KIND = "training checkpoint"


def save_checkpoint(
    path: Path, arrays: dict[str, Any], settings: dict[str, Any], history: list[Any]
) -> None:
    """Store a state's arrays, the settings that made them, and the measurements so far."""
    store.write(path, _KIND, plain({"settings": settings, "history": history}), arrays)


def load_checkpoint(
    path: Path, settings: dict[str, Any]
) -> tuple[dict[str, np.ndarray], list[Any]]:
    """The stored arrays and measurements, provided that the same settings made them."""
    try:
        kind, config, arrays = store.read(path)
    except InputError as error:
        error.add_note(f"Restore it from a copy, or delete {path.parent} to start again.")
        raise
    if kind != _KIND:
        raise InputError(f"{path}: holds a {kind}, not a {_KIND}")
    for name, value in plain(settings).items():
        if config["settings"].get(name) != value:
            raise InputError(
                f"{path}: is from a run with another {name}; "
                f"choose another --out, or delete {path.parent} to start again"
            )
    return arrays, config["history"]


def to_arrays(state: mimicry_jax.TrainState) -> dict[str, Any]:
    arrays = {
        f"{part}/{name}": array
        for part, network in _networks(state).items()
        for name, array in network.arrays().items()
    }
    arrays |= {name: getattr(state, name) for name in ("step", "path_mean", "augment_p")}
    return arrays | {"key": jax.random.key_data(state.key)}


def from_arrays(
    arrays: dict[str, np.ndarray], like: mimicry_jax.TrainState
) -> mimicry_jax.TrainState:
    generator, discriminator, average, *moments = (
        network.with_arrays(
            {k.removeprefix(f"{part}/"): v for k, v in arrays.items() if k.startswith(f"{part}/")}
        )
        for part, network in _networks(like).items()
    )
    step = jnp.asarray(arrays["step"])
    # Adam runs without momentum, so its first moment needs no storing.
    mu = jax.tree.map(jnp.zeros_like, tuple(moments))
    return mimicry_jax.TrainState(
        key=jax.random.wrap_key_data(jnp.asarray(arrays["key"])),
        step=step,
        generator=generator,
        discriminator=discriminator,
        average=average,
        optimizer=like.optimizer._replace(count=step, mu=mu, nu=tuple(moments)),
        path_mean=jnp.asarray(arrays["path_mean"]),
        augment_p=jnp.asarray(arrays["augment_p"]),
    )


def _networks(state: mimicry_jax.TrainState) -> dict[str, Any]:
    return {
        "generator": state.generator,
        "discriminator": state.discriminator,
        "average": state.average,
        "generator_moment": state.optimizer.nu[0],
        "discriminator_moment": state.optimizer.nu[1],
    }
