"""A graph as a hashable list of steps, with no names and no weights in it."""

from collections.abc import Callable, Mapping, Sequence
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
    """One node. An input is a slot, a literal, or None where it is left out.

    An output that is not imported has the slot -1.
    """

    operator: str
    attributes: tuple[tuple[str, Any], ...]
    inputs: tuple[int | Literal | None, ...]
    outputs: tuple[int, ...]


class Program(NamedTuple):
    """The inputs fill the first slots, and `weights` lists the slots that the weights fill."""

    steps: tuple[Step, ...]
    weights: tuple[int, ...]
    outputs: tuple[int, ...]

    def run(
        self,
        weights: Sequence[jax.Array],
        *xs: jax.Array,
        after: Callable[[int, Any], Any] = lambda index, result: result,
    ) -> list[jax.Array]:
        """`after` may replace each result of each step, which it knows by its index."""
        slots = dict(enumerate(xs)) | dict(zip(self.weights, weights, strict=True))
        for index, step in enumerate(self.steps):
            inputs = [
                slots[i] if isinstance(i, int) else None if i is None else i.array()
                for i in step.inputs
            ]
            results = as_list(OPERATORS[step.operator].run(*inputs, **dict(step.attributes)))
            results = [after(index, result) for result in results]
            slots.update(zip(step.outputs, results, strict=True))
        return [slots[slot] for slot in self.outputs]

    def with_literals(self, changed: Mapping[bytes, np.ndarray]) -> "Program":
        """With these arrays in place of the literals that hold those bytes. Each has to occur."""
        old = {i for step in self.steps for i in step.inputs if isinstance(i, Literal)}
        new: dict[Any, Literal] = {i: Literal.of(changed[i.data]) for i in old if i.data in changed}
        if len(new) != len(changed):
            raise LookupError("an array to replace is not one literal of the program")
        steps = (s._replace(inputs=tuple(new.get(i, i) for i in s.inputs)) for s in self.steps)
        return self._replace(steps=tuple(steps))

    def pruned(self) -> "Program":
        """Without the steps and the weights that no output depends on."""
        needed: set[object] = set(self.outputs)
        steps = []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        weights = tuple(slot for slot in self.weights if slot in needed)
        return Program(tuple(steps[::-1]), weights, self.outputs)


def as_list(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]
