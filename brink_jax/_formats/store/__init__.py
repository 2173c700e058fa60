"""Our own model files: safetensors, with a kind, a configuration and a format version.

Each core's models have a module here, which is imported only for those. Its `pack(model)` gives the
kind, a configuration for JSON and named arrays, or None for another's model. `unpack` undoes that.
"""

import hashlib
import importlib
import json
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..._base.atomic import write_bytes
from ..._base.errors import InputError

FORMAT_VERSION = 1
_MODULES = {"classifier": "classifier", "hdc": "hdc"}
_MODULES |= dict.fromkeys(("generator", "stylegan3"), "generators")
_ALTERED = "damaged: its contents do not match its checksum"


def save_model(path: str | os.PathLike[str], model: Any) -> None:
    """Write a generator, an HDC model or one of Brink's classifiers, for `load_model`."""
    likely = {"zono_jax": "classifier", "hdc_jax": "hdc"}.get(package_of(model))
    for kind in [likely] if likely else _MODULES:
        if packed := _module(kind).pack(model):
            return write(Path(path), *packed)
    raise InputError(f"{path}: cannot store a {type(model).__name__}; it is no model of Brink's")


def load_stored(path: Path) -> Any:
    """What `save_model` wrote."""
    name, config, arrays, is_intact = _read(path)
    if name not in _MODULES:
        raise InputError(f"{path}: holds a {name!r}, which is not a model that this Brink knows")
    try:
        model = _module(name).unpack(name, config, arrays)
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: not a whole {name}: {cause}") from error
    if not is_intact:  # Last, since the causes above say more.
        raise InputError(f"{path}: {_ALTERED}")
    return model


def is_stored(path: Path) -> bool:
    """Whether this is a safetensors file that Brink wrote."""
    return stored_kind(path) is not None


def stored_kind(path: Path) -> str | None:
    """What it holds, if so."""
    if not os.path.isfile(path):  # Opening a pipe would wait for its writer.
        return None
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
    except (safetensors.SafetensorError, OSError):
        return None
    return metadata.get("kind", "") if metadata.get("format") == "brink" else None


def write(path: Path, kind: str, config: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Store arrays under the current format version."""
    metadata = {
        "format": "brink",
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "config": json.dumps(config),
    }
    # safetensors writes an array's memory as it lies, whatever its strides.
    plain = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata["sha256"] = _checksum(metadata, plain)
    write_bytes(path, safetensors.numpy.save(plain, metadata))


def read(path: Path) -> tuple[str, dict[str, Any], dict[str, np.ndarray]]:
    """The kind, the configuration and the arrays of a file of ours."""
    kind, config, arrays, is_intact = _read(path)
    if not is_intact:
        raise InputError(f"{path}: {_ALTERED}")
    return kind, config, arrays


def _read(path: Path) -> tuple[str, dict[str, Any], dict[str, np.ndarray], bool]:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"])
            if version <= FORMAT_VERSION:
                kind, config = metadata["kind"], dict(json.loads(metadata["config"]))
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a file of Brink's: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}, and this Brink reads up to "
            f"{FORMAT_VERSION}; upgrade Brink"
        )
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"{path}: {name!r} holds NaN or infinity")
    # Files of the first release have no checksum.
    is_intact = "sha256" not in metadata or metadata["sha256"] == _checksum(metadata, arrays)
    return kind, config, arrays, is_intact


def package_of(model: Any) -> str:
    """The package that defines its class, which tells its kind without importing the others."""
    return type(model).__module__.partition(".")[0]


def _checksum(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    names = sorted(arrays)
    forms = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
    digest = hashlib.sha256(json.dumps([metadata["kind"], metadata["config"], forms]).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _module(kind: str) -> ModuleType:
    return importlib.import_module(f".{_MODULES[kind]}", __name__)
