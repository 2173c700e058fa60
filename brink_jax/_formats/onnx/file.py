"""Reads an ONNX file whole, within limits and without leaving its folder."""

import functools
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]

from ..._base.blame import one_line
from ..._base.errors import InputError
from ..._base.limits import allowance, open_plain, read_up_to
from ..foreign import refuse_foreign_model

#: Protobuf's own limit. Here it covers external data too.
MAX_BYTES = (2 << 30) - 1
MAX_NODES = 100_000
MAX_NESTING = 32


def read_model(path: Path) -> onnx.ModelProto:
    """The model with its external data and its local functions inlined."""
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
    if not (model.graph.output and model.opset_import):
        raise InputError("it is not an ONNX file, or it is truncated: it has no complete graph.")

    for tensor in _find(model, onnx.TensorProto):
        if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) > MAX_BYTES:
            raise InputError(f"its tensor {tensor.name!r} claims the shape {list(tensor.dims)}.")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            size += _inline_data(tensor, path.parent, MAX_BYTES - size)
        if (values := to_array(tensor)).dtype.kind == "f" and np.isnan(values).any():
            raise InputError(f"its weights {tensor.name!r} hold NaN.")
    if _count_nodes(model) > MAX_NODES:
        raise InputError(f"it has more than the limit of {MAX_NODES:,} nodes.")
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"its functions are invalid ({one_line(error)}).") from error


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


def _find(message: Message, kind: type[Message]) -> Iterator[Any]:
    """Every message of one kind, wherever it nests: in subgraphs, attributes and functions too."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                if isinstance(child, kind):
                    yield child
                if not isinstance(child, onnx.TensorProto | onnx.ValueInfoProto):
                    yield from _find(child, kind)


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


def _count_nodes(model: onnx.ModelProto) -> int:
    """The number of nodes after inlining, which nested functions can make exponential."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def count(body: Message, depth: int) -> int:
        calls = ((n.domain, n.op_type, n.overload) for n in _find(body, onnx.NodeProto))
        return sum(expand(call, depth + 1) if call in functions else 1 for call in calls)

    @functools.cache
    def expand(call: tuple[str, str, str], depth: int) -> int:
        if depth > MAX_NESTING:
            raise InputError(f"its functions nest deeper than the limit of {MAX_NESTING}.")
        return 1 + count(functions[call], depth)

    return count(model.graph, 0)
