"""The arrays that a pickle describes: PyTorch's tensors and storages, and NumPy's arrays."""

import io
import math
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..._base.errors import InputError
from ..._base.limits import check_size
from .unpickle import STORAGES, Call, calls, refuse_foreign, unpickle

#: Gives the bytes of the storage that has a key.
Storages = Callable[[str], bytes | memoryview]

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_NO_STORAGES: Storages = dict[str, bytes]().__getitem__


def is_call(value: Any, *names: str) -> bool:
    return isinstance(value, Call) and value.name in names and value.args is not None


def read_zip(path: Path, archive: zipfile.ZipFile) -> tuple[Any, Storages]:
    """What `torch.save` wrote since PyTorch 1.6."""
    check_size(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    names = archive.namelist()
    roots = [name.removesuffix("data.pkl") for name in names if name.endswith("/data.pkl")]
    if len(roots) != 1 or f"{roots[0]}constants.pkl" in names:
        raise InputError("it is a zip file, but neither a model nor a state dict from torch.save.")
    (root,) = roots
    if f"{root}byteorder" in names and archive.read(f"{root}byteorder") != b"little":
        raise InputError("it was saved on a big-endian machine.")
    content = unpickle(io.BytesIO(archive.read(f"{root}data.pkl")))
    return content, lambda key: archive.read(f"{root}data/{key}")


def read_stream(data: bytes, *, nested: bool = False) -> tuple[Any, Storages]:
    """A plain pickle, or the older form of `torch.save`: five pickles and then the storages."""
    file = io.BytesIO(data)

    def following() -> Any:
        return unpickle(file, 1000) if nested else unpickle(file)

    storages: dict[str, memoryview] = {}
    first = following()
    if not (isinstance(first, int) and first == _TORCH_MAGIC):
        return first, storages.__getitem__
    _, system, content, keys = (following() for _ in range(4))
    if system["little_endian"] is not True:
        raise InputError("it was saved on a big-endian machine.")
    # Each storage begins with its number of elements, whose size only the pickle knows.
    dtypes = dict(_key_and_dtype(call) for call in calls(content) if is_call(call, "persistent_id"))
    start = file.tell()
    for key in keys:
        size = int.from_bytes(data[start : start + 8], "little") * dtypes[_text(key)].itemsize
        start += 8 + size
        if start > len(data):
            raise InputError("it is truncated within a tensor.")
        storages[key] = memoryview(data)[start - size : start]
    return content, storages.__getitem__


def to_array(value: Any, storages: Storages) -> np.ndarray:
    """A view of a tensor's or an array's values."""
    if is_call(value, "_rebuild_parameter"):
        value = value.args[0]
    if is_call(value, "_rebuild_tensor_v2"):
        storage, offset, shape, strides = value.args[:4]
        if is_call(storage, "_load_from_bytes"):
            storage, storages = read_stream(_bytes(storage.args[0]), nested=True)
            refuse_foreign(storage)
        key, dtype = _key_and_dtype(storage)
        shape, strides, (offset,) = _sizes(shape), _sizes(strides), _sizes((offset,))
        data = storages(key)
        if math.prod(shape) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its storage")
        # The constructor checks that the strides stay within the buffer.
        steps = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(
            shape, dtype, np.frombuffer(data, np.uint8), offset * dtype.itemsize, steps
        )
    if is_call(value, "_reconstruct"):
        _, shape, dtype, fortran, data = value.state
    elif is_call(value, "_frombuffer"):
        data, dtype, shape, order = value.args
        fortran = order == "F"
    elif is_call(value, "scalar"):
        (dtype, data), shape, fortran = value.args, (), False
    else:
        raise TypeError("something else stands where a tensor should")
    if not re.fullmatch(
        r"[<>|=][fiub][1248]", code := _text(dtype.state[1]) + _text(dtype.args[0])
    ):
        raise TypeError("an array does not hold numbers")
    return np.frombuffer(_bytes(data), code).reshape(_sizes(shape), order="F" if fortran else "C")


def to_plain(value: Any) -> Any:
    """A module's attribute, with NumPy's numbers and arrays as Python's numbers and lists."""

    def plain(item: Any) -> Any:
        return to_array(item, _NO_STORAGES).tolist() if isinstance(item, Call) else item

    return list(map(plain, value)) if isinstance(value, list | tuple) else plain(value)


def _key_and_dtype(storage: Call) -> tuple[str, np.dtype]:
    if not is_call(storage, "persistent_id"):
        raise TypeError("a tensor has no storage")
    assert storage.args is not None
    _, kind, key, _, _, *view = storage.args[0]
    if view not in ([], [None]):
        raise ValueError("a storage is a view of another")
    return _text(key), jnp.dtype(STORAGES[kind.name])


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name is not text")
    return value


def _sizes(value: Any) -> tuple[int, ...]:
    if len(value) > 8 or not all(isinstance(n, int) and 0 <= n < 2**40 for n in value):
        raise ValueError("a tensor's shape is not a few small numbers")
    return tuple(value)


def _bytes(value: Any) -> bytes:
    if is_call(value, "encode"):  # Protocol 2 has no bytes.
        return _text(value.args[0]).encode("latin-1")
    if not isinstance(value, bytes | bytearray):
        raise TypeError("a tensor's data are not bytes")
    return bytes(value)
