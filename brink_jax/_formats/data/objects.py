"""Data that a program already holds: arrays, tables and texts."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ..._base.errors import InputError
from .dataset import Dataset, Options, Stored, are_settled
from .samples import read_samples, text_array
from .table import table_of


def read_object(source: Any, options: Options) -> Stored:
    """An array, a DataFrame, texts or a `Dataset`, as a file of the same content would be read."""
    if options.resize is not None:
        raise InputError("--resize applies to image files only.")
    if _is_frame(source):
        return read_samples(table_of(source), None, options)
    if options.labels not in (None, "none"):
        raise InputError(f"--labels {options.labels} is not a file, and there are no columns.")
    if isinstance(source, Dataset):
        return _read_again(source, options)
    x = as_array(source)
    if x.dtype.kind == "U" and x.ndim == 1:
        return Stored(text_array(x.tolist()), settled=True)
    return Stored(x)


def _read_again(data: Dataset, options: Options) -> Stored:
    """Inputs that a program has replaced with others than a `Dataset` holds meet the rules anew."""
    x, y = as_array(data.x), None if data.y is None else as_array(data.y)
    known = {*(options.classes or data.classes or ()), *options.aliases}
    if y is not None and y.ndim == 1 and data.classes and set(data.classes) <= known:
        y = np.array(data.classes, object)[y]  # By name, since the order given may be another.
    stored = Stored(x, y, data.names, data.classes, dict(data.rules), are_settled(x))
    return replace(stored, features=data.features, rounding=data.rounding, texts=data.texts)


def as_array(source: Any) -> np.ndarray:
    """A copy of a NumPy, JAX, PyTorch or pandas array, or of a list, as numbers or strings."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy()
    if np.ma.is_masked(source):
        raise InputError("the array has masked values. Fill them, or leave their rows out.")
    try:
        array = np.array(source)
    except (TypeError, ValueError) as error:
        raise InputError("its items differ in shape or in type, so they make no array.") from error
    if array.dtype == object and array.ndim > 0:
        array = _unboxed(array)
    if array.dtype.kind == "V" and array.dtype.names is None:
        array = array.astype(np.float32)  # JAX's bfloat16 and the like, which float32 holds exactly
    if array.ndim == 0 or array.dtype.kind not in "biufUS":
        raise InputError(
            "expected a path, an array of real numbers, a pair (x, y), a DataFrame or a list of "
            f"texts, and not this {type(source).__name__}."
        )
    return array


def _unboxed(array: np.ndarray) -> np.ndarray:
    """pandas hands over its strings, and columns of several types, as Python objects."""
    are_texts = [isinstance(item, str) for item in array.flat]
    if any(are_texts) and not all(are_texts):
        place = are_texts.index(False)
        raise InputError(f"item {place} is {array.flat[place]!r}, where the others are text.")
    return np.array(array.tolist()) if all(map(np.isscalar, array.flat)) else array


def _is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame)
