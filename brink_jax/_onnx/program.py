"""A graph as a hashable list of steps, with no names and no weights in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .operators import OPERATORS


class Literal(NamedTuple):
    """A constant that shapes the computation, such as a Reshape's target."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, array: np.ndarray) -> "Literal":
        return cls(array.dtype.str, array.shape, array.tobytes())

    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class Step(NamedTuple):
    """One node. An input is a slot, a literal, or None where it is left out."""

    operator: str
    attributes: tuple[tuple[str, Any], ...]
    inputs: tuple[int | Literal | None, ...]
    outputs: tuple[int, ...]


class Program(NamedTuple):
    """Slot 0 is the input, and `weights` lists the slots that the weights fill."""

    steps: tuple[Step, ...]
    weights: tuple[int, ...]
    outputs: tuple[int, ...]

    def run(self, weights: Sequence[jax.Array], x: jax.Array) -> list[jax.Array]:
        slots = {0: x} | dict(zip(self.weights, weights, strict=True))
        for step in self.steps:
            inputs = [
                slots[i] if isinstance(i, int) else None if i is None else i.array()
                for i in step.inputs
            ]
            results = as_list(OPERATORS[step.operator].run(*inputs, **dict(step.attributes)))
            slots.update(zip(step.outputs, results, strict=True))
        return [slots[slot] for slot in self.outputs]


def as_list(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]
