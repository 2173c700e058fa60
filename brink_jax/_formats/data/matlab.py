"""The numeric arrays of a MATLAB file, such as SVHN's.

SciPy reads these files too, but a damaged one can crash its interpreter.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..._base.errors import InputError
from ..._base.limits import allowance, check_size
from .arrays import choose_arrays
from .dataset import Options, Stored

_MATRIX, _COMPRESSED, _COMPLEX = 14, 15, 0x800
#: How values are stored, which may be narrower than their class.
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))


def read_mat(path: Path, part: str | None, options: Options) -> Stored:
    """MATLAB stacks images on the last axis, and SVHN calls the digit zero 10."""
    variables = read_variables(path)
    x_key, y_key = choose_arrays(variables, part, options)
    x, y = variables[x_key], None if y_key is None else variables[y_key]
    if x is None or (y is None and y_key is not None):
        raise InputError(f"its variable {x_key if x is None else y_key} is not plain numbers.")
    rules = {"inputs": f"the variable {x_key}"}
    rules |= {} if y is None else {"labels": f"the variable {y_key}"}
    if x.ndim == 4 and x.shape[2] in (1, 3) and (y is None or y.size == x.shape[3]):
        x = x.transpose(3, 0, 1, 2)
        if x.shape[1:] == (32, 32, 3) and y is not None and np.isin(y, range(1, 11)).all():
            y = y % 10
            rules["labels"] += ", with 10 read as 0, as in SVHN"
    elif x.ndim > 2:
        raise InputError(f"its variable {x_key} has shape {x.shape}, and not H×W×C×N or N×F.")
    return Stored(x, y, rules=rules)


def read_variables(path: Path) -> dict[str, np.ndarray | None]:
    """Each variable by name, with None for one that is not an array of real numbers."""
    check_size(stored := path.stat().st_size, stored)
    data = memoryview(path.read_bytes())
    if data[124:128] != b"\0\x01IM":
        raise InputError("it is MATLAB 7.3, big-endian or damaged. Save it with -v7, or as .npz.")
    variables, decoded = {}, 0
    try:
        for kind, content in _elements(data[128:]):
            if kind == _COMPRESSED:
                inflater = zlib.decompressobj()
                inflated = inflater.decompress(content, allowance(stored) - decoded + 1)
                check_size(decoded + len(inflated), stored)
                if not inflater.eof:
                    raise ValueError("a compressed variable ends early")
                ((kind, content),) = _elements(memoryview(inflated))
            if kind != _MATRIX:
                raise ValueError("it holds something that is no variable")
            name, array = _variable(content)
            variables[name] = array
            decoded += max(len(content), 0 if array is None else array.nbytes)
            check_size(decoded, stored)
    except InputError:
        raise
    except (ValueError, KeyError, StopIteration, struct.error) as error:
        raise InputError("it is damaged or truncated.") from error
    return variables


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each element. One of up to four bytes shares its tag's eight."""
    start = 0
    while start < len(data):
        kind, size = struct.unpack_from("<II", data, start)
        if kind >> 16:
            yield kind & 0xFFFF, data[start + 4 : start + 8][: kind >> 16]
            start += 8
        elif start + 8 + size <= len(data):
            yield kind, data[start + 8 : start + 8 + size]
            start += 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        else:
            raise ValueError("an element reaches past the end")


def _variable(content: memoryview) -> tuple[str, np.ndarray | None]:
    parts = _elements(content)
    (flags,) = struct.unpack_from("<I", next(parts)[1])
    sizes, name = next(parts)[1], bytes(next(parts)[1]).decode(errors="replace")
    if flags & _COMPLEX or flags & 0xFF not in _CLASSES:
        return name, None
    kind, data = next(parts)
    shape, values = np.frombuffer(sizes, "<u4").tolist(), np.frombuffer(data, "<" + _TYPES[kind])
    if len(shape) > 32 or math.prod(shape) != values.size:
        raise ValueError("the values do not fill the shape")
    return name, values.reshape(shape, order="F").astype(_CLASSES[flags & 0xFF], copy=False)
