"""Reads an ONNX file whole, within limits and without leaving its folder."""

import copy
import math
import zlib
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from ..._base.blame import one_line
from ..._base.errors import InputError
from ..._base.limits import allowance, open_plain, read_up_to
from ..foreign import refuse_foreign_model
from .functions import check_node_count
from .messages import find_all

#: Protobuf's own limit. Here it covers external data too.
MAX_BYTES = (2 << 30) - 1


def read_model(path: Path) -> onnx.ModelProto:
    """The model as it is written, with its external data moved into it."""
    if path.is_dir():
        raise InputError("it is a folder, and not an ONNX file.")
    size = path.stat().st_size
    if not 0 < size <= MAX_BYTES:
        raise InputError(
            f"it is over the limit of {MAX_BYTES:,} bytes." if size else "the file is empty."
        )
    try:
        data = _read_bytes(path, min(MAX_BYTES, max(size, allowance(size))))
        refuse_foreign_model(data[:64])
        model, size = onnx.ModelProto.FromString(data), len(data)
    except (DecodeError, UnicodeError, EOFError, zlib.error):
        raise InputError("it is not an ONNX file, or it is truncated.") from None
    return _checked(model, path.parent, size)


def checked_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    """For a model that is given from Python, with all of its weights."""
    return _checked(copy.deepcopy(model), None, 0)


def _checked(model: onnx.ModelProto, folder: Path | None, size: int) -> onnx.ModelProto:
    if not (model.graph.output and model.opset_import):
        raise InputError("it is not an ONNX file, or it is truncated: it has no complete graph.")

    for tensor in find_all(model, onnx.TensorProto):
        if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) > MAX_BYTES:
            raise InputError(f"its tensor {tensor.name!r} claims the shape {list(tensor.dims)}.")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if folder is None:
                raise InputError("its external weights are not loaded. Give the path of its file.")
            size += _inline_data(tensor, folder, MAX_BYTES - size)
        if (values := to_array(tensor)).dtype.kind == "f" and np.isnan(values).any():
            raise InputError(f"its weights {tensor.name!r} hold NaN.")
    check_node_count(model)
    return model


def to_array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise InputError(f"its tensor {tensor.name!r} is damaged ({one_line(error)}).") from error


def _read_bytes(path: Path, limit: int) -> bytes:
    """VNN-COMP's networks come gzipped. No ONNX file starts with gzip's mark."""
    with open_plain(path) as file:
        data = read_up_to(file, limit + 1)
    if len(data) > limit:
        raise InputError(f"it unpacks to more than {limit:,} bytes, the limit for its size.")
    return bytes(data)


def _inline_data(tensor: onnx.TensorProto, folder: Path, room: int) -> int:
    """Moves a tensor's external data into it, and returns the number of bytes."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if not isinstance(location, str) or "\0" in location:
        raise InputError(f"the location of its tensor {tensor.name!r} is not a file name.")
    file = (folder / location).resolve()
    if Path(location).is_absolute() or not file.is_relative_to(folder.resolve()):
        raise InputError(f"it refers to data at {location!r}, outside its own folder.")
    if not file.is_file():
        raise InputError(f"its weights are in {location!r}, which is not beside it.")
    available = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", available - offset))
    except ValueError:
        raise InputError(f"the place of its tensor {tensor.name!r} is not a number.") from None
    if not 0 <= offset <= offset + length <= available:
        raise InputError(f"its weights in {location!r} are truncated.")
    if length > room:
        raise InputError(f"with its weights it is over the limit of {MAX_BYTES:,} bytes.")
    with file.open("rb") as data:
        data.seek(offset)
        tensor.raw_data = data.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return length
