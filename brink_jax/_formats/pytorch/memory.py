"""Which node of the graph each entry of PyTorch's memory holds.

Following memory, and not tensors, makes every view and every write through a view come out right.
"""

import dataclasses
from typing import Any

import numpy as np
import onnx
import torch  # type: ignore[import-not-found,unused-ignore]

from ..._base.errors import Unsupported
from .builder import Builder

HALVES = {torch.float16: onnx.TensorProto.FLOAT16, torch.bfloat16: onnx.TensorProto.BFLOAT16}


def held_type(dtype: Any) -> np.dtype:
    """The graph holds half precision in float32, rounded, since PyTorch computes it so."""
    return np.dtype(np.float32 if dtype in HALVES else str(dtype).removeprefix("torch."))


def as_numpy(tensor: Any) -> np.ndarray:
    return (tensor.float() if tensor.dtype in HALVES else tensor).numpy(force=True)


@dataclasses.dataclass
class _Storage:
    """Its entry i holds entry `sources[i]` of the pieces, flattened and joined.

    A piece is a name with a shape. Its name is None if no rule gives its values.
    """

    whole: Any
    pieces: list[tuple[str | None, tuple[int, ...]]]
    sources: np.ndarray


class Memory:
    """Memory that nothing was written to does not depend on the input, and so is constant."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        # Each keeps its storage alive, so that no other gets its address.
        self._storages: dict[int, _Storage] = {}

    def varies(self, value: Any) -> bool:
        is_tensor = isinstance(value, torch.Tensor) and value.numel() > 0
        return is_tensor and value.untyped_storage().data_ptr() in self._storages

    def is_known(self, tensor: Any) -> bool:
        """Whether every value in its storage has a name."""
        storage = self._storages.get(tensor.untyped_storage().data_ptr())
        return storage is None or all(name for name, _ in storage.pieces)

    def read(self, tensor: Any) -> str:
        if not self.varies(tensor):
            return self.builder.constant(as_numpy(tensor))
        storage = self._storages[tensor.untyped_storage().data_ptr()]
        if tensor.dtype != storage.whole.dtype or tensor.is_neg():
            raise Unsupported("it reads a tensor's bits as another type")
        places = _viewed(storage.sources, tensor)
        starts = np.cumsum([0, *(np.prod(shape, dtype=int) for _, shape in storage.pieces)])
        first, last = np.searchsorted(starts, [places.min(), places.max()], "right") - 1
        pieces = storage.pieces[first : last + 1]
        if any(name is None for name, _ in pieces):
            raise Unsupported("it uses an operator's further result, such as the places of maxima")
        places, size = places - starts[first], int(starts[last + 1] - starts[first])
        name, shape = pieces[0]
        if len(pieces) > 1:
            rows = [self.builder.node("Reshape", name, [-1]) for name, _ in pieces]
            name = self.builder.node("Concat", *rows, axis=0)
        elif shape == places.shape and np.array_equal(places.ravel(), np.arange(size)):
            return str(name)
        return self.builder.select(str(name), size, places)

    def write(self, tensor: Any, name: str | None) -> None:
        """`name` has the tensor's shape. Call it before the tensor's own values change."""
        if tensor.numel() == 0:
            return
        address = tensor.untyped_storage().data_ptr()
        length = tensor.untyped_storage().nbytes() // tensor.element_size()
        if tensor.numel() == length or address not in self._storages:
            whole = tensor.as_strided((length,), (1,), 0)
            rest = [] if tensor.numel() == length else [(self.read(whole), (length,))]
            self._storages[address] = _Storage(whole, [*rest], np.arange(length))
        storage = self._storages[address]
        start = sum(np.prod(shape, dtype=int) for _, shape in storage.pieces)
        storage.pieces.append((name, tuple(tensor.shape)))
        numbers = np.arange(start, start + tensor.numel()).reshape(tensor.shape)
        _viewed(storage.sources, tensor)[...] = numbers


def _viewed(entries: np.ndarray, tensor: Any) -> np.ndarray:
    """The view of a flat array that the tensor is of its storage."""
    strides = [stride * entries.itemsize for stride in tensor.stride()]
    return np.lib.stride_tricks.as_strided(
        entries[tensor.storage_offset() :], tuple(tensor.shape), strides
    )
