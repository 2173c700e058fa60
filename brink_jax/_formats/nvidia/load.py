"""Finds a checkpoint's format by its content, and settles what the file does not say."""

import functools
import math
import os
import zipfile
import zlib
from pathlib import Path

import safetensors

import mimicry_jax

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._base.limits import MAX_BYTES, check_size
from . import pytorch, stylegan3, tensorflow
from .tensors import read_stream, read_zip
from .weights import Weights, build

#: Each setting's default, and how to tell it.
_DEFAULTS = {
    "clamp": (math.inf, "no clamp (--clamp; NVIDIA's mixed-precision training uses 256)"),
    "mapping_rate": (0.01, "a mapping rate of 0.01 (--mapping-rate)"),
}
# A pickle may hold anything anywhere, so looking into it may raise any of the first five.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)


def load_checkpoint(
    path: str | os.PathLike[str], *, clamp: float | None = None, mapping_rate: float | None = None
) -> tuple[mimicry_jax.Generator | mimicry_jax.StyleGAN3, list[str]]:
    """The generator in a checkpoint, and a note for each default that had to be used.

    Args:
        path: A PyTorch or TensorFlow pickle, or a state dict as .pt or .safetensors.
        clamp: The limit on each convolution's output, or `math.inf` for none.
        mapping_rate: The mapping network's learning-rate multiplier. Only a state dict needs
            these two, and a pickle that contradicts them is refused.
    """
    given = {"clamp": clamp, "mapping_rate": mapping_rate}
    if not (clamp is None or clamp > 0) or not (
        mapping_rate is None or 0 < mapping_rate < math.inf
    ):
        raise InputError("--clamp and --mapping-rate must be positive numbers.")
    with blame(path, *_DAMAGE):
        weights = _read(Path(path))
        check_size(
            sum(array.nbytes for array in weights.arrays.values()), Path(path).stat().st_size
        )
        if weights.modules:
            if clamp is not None or mapping_rate is not None:
                raise InputError("it is no StyleGAN2, so leave out --clamp and --mapping-rate.")
            return stylegan3.build(weights), weights.notes
        settings, notes = dict(weights.settings), list(weights.notes)
        for name, value in given.items():
            if value is not None and settings.setdefault(name, value) != value:
                flag = "--" + name.replace("_", "-")
                raise InputError(f"it records {flag} {settings[name]:g}, and not {value:g}.")
            if name not in settings:
                settings[name], told = _DEFAULTS[name]
                notes.append(f"assumed {told}, since a state dict does not say")
        if "mapping.w_avg" not in weights.arrays:
            notes.append("it records no average style, so --psi truncates towards zero")
        return build(weights.arrays, **settings), notes


def _read(path: Path) -> Weights:
    with path.open("rb") as file:
        head = file.read(9)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes.")
    if head[5:] == b"\0\0\0{":
        with safetensors.safe_open(path, "np") as stored:
            names = stored.keys()
            return pytorch.from_state_dict({name: stored.get_tensor(name) for name in names})
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            content, storages = read_zip(path, archive)
            return pytorch.from_snapshot(content, functools.cache(storages))
    if not head.startswith(b"\x80"):
        raise InputError(
            "it is not a pickle, a .pt or a .safetensors file." if head else "it is empty."
        )
    content, storages = read_stream(path.read_bytes())
    if (network := tensorflow.find_network(content)) is not None:
        return tensorflow.from_network(network, storages)
    return pytorch.from_snapshot(content, storages)
