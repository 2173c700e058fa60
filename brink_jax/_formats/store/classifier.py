"""One of `zono_jax`'s architectures as a stored model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import zono_jax

ARCHITECTURES: dict[str, Any] = {
    "ffnn": zono_jax.FFNN,
    "convsmall": zono_jax.ConvSmall,
    "convmed": zono_jax.ConvMed,
    "convbig": zono_jax.ConvBig,
    "convsuper": zono_jax.ConvSuper,
    "skip": zono_jax.Skip,
    "cnn7": zono_jax.CNN7,
}
_SETTINGS = ("shape", "n_classes", "activation", "mean", "std")


def owns(model: Any) -> bool:
    """Whether this module stores `model`. A subclass may compute something else."""
    return type(model) in ARCHITECTURES.values()


def pack(model: Any) -> tuple[str, dict[str, Any], dict[str, Any]] | None:
    if not owns(model):
        return None
    name = next(name for name, kind in ARCHITECTURES.items() if type(model) is kind)
    config = {"architecture": name} | {key: getattr(model, key) for key in _SETTINGS}
    return "classifier", config, {name: w[...] for name, w in _weights(model).items()}


def unpack(_: str, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    build = ARCHITECTURES[config["architecture"]]
    model = nnx.eval_shape(
        lambda: build(**{key: config[key] for key in _SETTINGS}, rngs=nnx.Rngs(0))
    )
    graph, state = nnx.split(model)
    paths, structure = jax.tree.flatten_with_path(nnx.to_pure_dict(state))
    wanted = {jax.tree_util.keystr(path, simple=True, separator="."): like for path, like in paths}
    if unknown := sorted(set(arrays) - set(wanted)):
        raise ValueError(f"{unknown[0]!r} is no weight of a {config['architecture']}")
    for name, like in wanted.items():
        if arrays[name].shape != like.shape or arrays[name].dtype.kind != "f":
            found = f"{arrays[name].dtype}{list(arrays[name].shape)}"
            raise ValueError(f"{name!r} is {found}, not floats of shape {list(like.shape)}")
    leaves = [jnp.asarray(arrays[name]) for name in wanted]
    nnx.replace_by_pure_dict(state, jax.tree.unflatten(structure, leaves))
    return nnx.merge(graph, state)


def _weights(model: Any) -> dict[str, Any]:
    return {".".join(map(str, path)): w for path, w in nnx.to_flat_state(nnx.state(model))}
