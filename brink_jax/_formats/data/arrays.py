"""NumPy's .npy and .npz files."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..._base.blame import blame, one_line
from ..._base.errors import InputError
from ..._base.limits import check_size, open_plain, read_rest
from .dataset import Options, Stored

#: zipfile raises the last two for an unknown compression and for encryption.
ZIP_DAMAGE = (
    *(EOFError, zlib.error, zipfile.BadZipFile, UnicodeError),
    *(NotImplementedError, RuntimeError),
)

_INPUTS = ("x", "images", "image", "data", "features", "inputs", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "arr_1")


def read_npy_array(path: Path) -> np.ndarray:
    with open_plain(path) as file:
        return _array(file, path.stat().st_size)


def read_npz(path: Path, part: str | None, options: Options) -> Stored:
    """`part` is the name of an array, or a split: `test` selects `x_test` and `y_test`."""
    stored = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not keys:
            raise InputError("it is a zip file without NumPy arrays. Unpack a zip of images first.")
        x_key, y_key = choose_arrays(keys, part, options)

        def read(key: str) -> np.ndarray:
            with archive.open(key + ".npy") as file:
                return _array(file, stored)

        rules = {"inputs": f"the array {x_key}"}
        if y_key is None:
            return Stored(read(x_key), rules=rules)
        return Stored(read(x_key), read(y_key), rules=rules | {"labels": f"the array {y_key}"})


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """All the arrays of an .npz, empty ones too, within the limit for a file of its size."""
    with blame(path, *ZIP_DAMAGE), path.open("rb") as raw:
        if not zipfile.is_zipfile(raw):
            raise InputError("is not an .npz archive, or is truncated")
        stored, arrays = path.stat().st_size, {}
        with zipfile.ZipFile(raw) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()), stored)
            for name in archive.namelist():
                with archive.open(name) as file:
                    arrays[name.removesuffix(".npy")] = _array(file, stored, may_be_empty=True)
        return arrays


def choose_arrays(
    keys: Collection[str], part: str | None, options: Options
) -> tuple[str, str | None]:
    """The names of the inputs and of the labels among a file's arrays."""

    def find(stems: tuple[str, ...]) -> str | None:
        if part is not None and part not in keys:
            stems = tuple(n.lower() for s in stems for n in (f"{s}_{part}", f"{part}_{s}"))
        found = [key for key in keys if key.lower() in stems]
        if len(found) > 1:
            raise InputError(
                f"both {found[0]} and {found[1]} could be meant. Name the inputs as FILE:NAME, "
                "and the labels with --labels."
            )
        return found[0] if found else None

    listed = ", ".join(list(keys)[:12])
    x_key = part if part in keys else find(_INPUTS)
    if x_key is None and part is None and len(keys) == 1:
        (x_key,) = keys
    if x_key is None:
        raise InputError(
            f"it is not clear which of its arrays ({listed}) holds the inputs. Name it x, or give "
            "FILE:NAME, or FILE:test for x_test and y_test."
        )
    if options.labels is None:
        y_key = _labels_beside(x_key, keys) or find(_LABELS)
        return x_key, None if y_key == x_key else y_key
    if options.labels != "none" and options.labels not in keys:
        raise InputError(
            f"--labels {options.labels} is neither a file nor an array here ({listed})."
        )
    return x_key, None if options.labels == "none" else options.labels


def _labels_beside(inputs: str, keys: Collection[str]) -> str | None:
    """`y_test` for `x_test`, `test_labels` for `test_images`, and so on."""
    name = inputs.lower()
    places = [("", name.removeprefix(stem)) for stem in _INPUTS if name.startswith(stem)]
    places += [(name.removesuffix(stem), "") for stem in _INPUTS if name.endswith(stem)]
    wanted = {before + stem + after for before, after in places for stem in _LABELS}
    found = [key for key in keys if key.lower() in wanted]
    return found[0] if len(found) == 1 else None


def _array(file: IO[bytes], stored: int, *, may_be_empty: bool = False) -> np.ndarray:
    """`np.load` allocates what the header claims before it reads, so we check the header first."""
    try:
        major, _ = npy.read_magic(file)
        header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = header(file)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise InputError(f"its array header is damaged ({one_line(error)}).") from error
    if dtype.hasobject:
        raise InputError("it holds pickled Python objects. Save an array of numbers or of text.")
    if dtype.kind not in "biufUS":
        raise InputError(f"it holds an array of {dtype}, and not of real numbers or text.")
    if min(shape, default=1) < (0 if may_be_empty else 1) or dtype.itemsize == 0:
        raise InputError(f"it holds an empty array, of shape {shape}.")
    check_size(math.prod(filter(None, shape)) * dtype.itemsize, stored)
    data = np.frombuffer(read_rest(file, math.prod(shape) * dtype.itemsize), dtype)
    return data.reshape(shape, order="F" if fortran else "C")
