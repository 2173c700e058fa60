"""IDX files, the format of MNIST."""

import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from ..._base.blame import blame
from ..._base.errors import InputError
from ..._base.limits import check_size, open_plain, read_rest
from .dataset import Options, Stored

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


def read_idx_array(path: Path) -> np.ndarray:
    with open_plain(path) as file:
        head = file.read(4)
        if not is_idx(head):
            raise InputError("it is not an IDX file.")
        sizes = file.read(4 * head[3])
        if len(sizes) < 4 * head[3]:
            raise InputError("it is truncated within its header.")
        shape, dtype = struct.unpack(f">{head[3]}I", sizes), np.dtype(_TYPES[head[2]])
        if 0 in shape:
            raise InputError("it holds no inputs.")
        size = math.prod(shape) * dtype.itemsize
        check_size(size, path.stat().st_size)
        return np.frombuffer(read_rest(file, size), dtype).reshape(shape)


def read_idx(path: Path, options: Options) -> Stored:
    """An image file, with the label file beside it if there is one."""
    x = read_idx_array(path)
    if x.ndim == 1:
        raise InputError("it is a file of labels. Give the file of images beside it.")
    stored = Stored(x)
    beside = _label_file(path) if options.labels is None else None
    if beside is not None:
        with blame(beside.name, EOFError, zlib.error):
            stored.y, stored.rules["labels"] = read_idx_array(beside), f"from {beside.name}"
    return stored


def _label_file(images: Path) -> Path | None:
    if "images" not in images.name:
        return None
    name = re.sub(r"idx\d", "idx1", "labels".join(images.name.rsplit("images", 1)))
    name = name.removesuffix(".gz")
    names = [name, name.replace(".idx1", "-idx1"), name.replace("-idx1", ".idx1")]
    paths = (images.with_name(name + suffix) for name in names for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)
