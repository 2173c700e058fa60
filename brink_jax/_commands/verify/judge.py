"""onnxruntime's word on a query's networks: their outputs, and whether our imports have them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.blame import blame
from ..._formats.onnx import find_difference
from ..._formats.onnx.floats import is_half
from ..._formats.onnx.runtime import input_type
from .networks import Loaded


class _Share(NamedTuple):
    """A network, and which input of the boxes each of its own is."""

    loaded: Loaded
    places: np.ndarray


@dataclasses.dataclass(frozen=True)
class Judge:
    """It takes rows of the boxes' inputs, of which the query's input i is `sources[i]`."""

    networks: Sequence[Loaded]
    sources: np.ndarray

    def __call__(self, xs: np.ndarray) -> np.ndarray:
        """A row of all outputs for each. float64 holds those of any file exactly."""
        outputs = []
        for loaded, places in self._shares():
            with blame(loaded.path):
                outputs += loaded.runtime(xs[:, places])
        return np.concatenate([y.astype(np.float64) for y in outputs], axis=1)

    def find_difference(self, xs: np.ndarray) -> str | None:
        for (path, network, runtime), places in self._shares():
            with blame(path):
                if difference := find_difference(network, runtime, xs[:, places]):
                    return f"{path}: {difference}"
        return None

    def nearest_input(self, x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """`x` moved to values that an input of half precision holds, where the box has one."""
        x, start = x.copy(), 0
        for _, network, runtime in self.networks:
            for port, value in zip(network.inputs, runtime.inputs, strict=True):
                at, start = self.sources[start : start + port.size], start + port.size
                if is_half(dtype := input_type(value)):
                    x[..., at] = _nearest_within(x[..., at], lower[at], upper[at], dtype)
        return x

    def _shares(self) -> Iterator[_Share]:
        start = 0
        for loaded in self.networks:
            size = sum(port.size for port in loaded.network.inputs)
            yield _Share(loaded, self.sources[start : start + size])
            start += size


def _nearest_within(
    x: np.ndarray, lower: np.ndarray, upper: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    with np.errstate(over="ignore"):
        near = x.astype(dtype)
        inward = np.where(near.astype(x.dtype) < lower, np.inf, -np.inf).astype(dtype)
        for candidate in (np.nextafter(near, inward).astype(x.dtype), near.astype(x.dtype)):
            x = np.where((lower <= candidate) & (candidate <= upper), candidate, x)
    return x
