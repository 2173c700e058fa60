"""`brink convert` for an HDC model: an .npz of the arguments of `hdc_jax.from_arrays`."""

from pathlib import Path
from typing import Any

import hdc_jax

from ..._base.blame import refusals
from ..._base.errors import InputError
from ..._formats.data.arrays import read_arrays

_NEEDED = ("positions", "values", "classes", "shape")
_OPTIONAL = ("ties", "low", "high", "n", "alphabet")


def convert(path: Path) -> hdc_jax.Model:
    """The model whose arrays are in `path`."""
    arrays: dict[str, Any] = read_arrays(path)
    if "n" in arrays:  # Symbols have no positions.
        arrays.setdefault("positions", None)
    missing = [name for name in _NEEDED if name not in arrays]
    unknown = [name for name in arrays if name not in _NEEDED + _OPTIONAL]
    if missing or unknown:
        fault = f"lacks {', '.join(missing)}" if missing else f"also holds {', '.join(unknown)}"
        raise InputError(
            f"{path}: {fault}. An HDC model is the arrays {', '.join(_NEEDED)}, and optionally "
            f"{', '.join(_OPTIONAL)}."
        )
    shape = arrays.pop("shape")
    if shape.ndim > 1 or shape.dtype.kind not in "iu":
        raise InputError(f"{path}: shape must be a list of integers, such as [28, 28]")
    if "n" in arrays:
        if arrays["n"].size != 1 or arrays["n"].dtype.kind not in "iu":
            raise InputError(f"{path}: n must be one integer, the length of an n-gram")
        arrays["n"] = arrays["n"].item()
    if "alphabet" in arrays:
        if arrays["alphabet"].dtype.kind != "U":
            raise InputError(f"{path}: alphabet must be a string, or a list of characters")
        arrays["alphabet"] = "".join(arrays["alphabet"].ravel())
    with refusals(f"{path}: "):
        return hdc_jax.from_arrays(**arrays, shape=shape.ravel().tolist())
