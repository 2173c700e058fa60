"""A query as it is written: its tensors, and a formula that describes the unsafe set."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from spec_jax.formulas import _floats as floats


class FormulaError(ValueError):
    """The query is not polynomial, not bounded, or over a limit."""


@contextlib.contextmanager
def on_line(line: int) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        raise FormulaError(f"line {line}: {error}") from None


class Variable(NamedTuple):
    """An entry of the inputs or of the outputs, counted in row-major order through all tensors."""

    is_output: bool
    place: int


class Tensor(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Network(NamedTuple):
    """Version 1.0 gives it no name. `equal_to` names an earlier one, whose file it shares."""

    name: str | None
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    equal_to: str | None = None


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Row i says that the input at `places[i]` is `operators[i]` `values[i]`.

    These comparisons of one input with a number are a table, since a query may have millions.
    """

    places: list[int] = dataclasses.field(default_factory=list)
    operators: list[str] = dataclasses.field(default_factory=list)
    values: list[floats.Exact] = dataclasses.field(default_factory=list)
    wide: list[float] = dataclasses.field(default_factory=list)
    """The nearest float64 to each value, which settles most comparisons."""

    def add(self, place: int, operator: str, value: Fraction) -> int:
        """The number of the new row."""
        self.places.append(place)
        self.operators.append(operator)
        self.values.append(value)
        huge = math.inf if value > 0 else -math.inf
        self.wide.append(float(value) if abs(value) < 2**1023 else huge)
        return len(self.places) - 1

    def copy(self) -> "Bounds":
        return Bounds(self.places[:], self.operators[:], self.values[:], self.wide[:])

    def rounded(self) -> floats.Rounded:
        return floats.rounded(self.values, np.array(self.wide, np.float64))


class Apply(NamedTuple):
    """An operator on its operands. A comparison has two."""

    operator: str
    operands: "tuple[Term, ...]"


class Bounded(NamedTuple):
    """These rows of the query's `bounds` all hold."""

    rows: tuple[int, ...]


Term: TypeAlias = Apply | Bounded | Variable | Fraction


class Assertion(NamedTuple):
    line: int
    formula: Apply | Bounded


class Query(NamedTuple):
    """It is satisfied by inputs and their outputs on which all assertions hold."""

    networks: tuple[Network, ...]
    assertions: tuple[Assertion, ...]
    bounds: Bounds

    @property
    def versioned(self) -> bool:
        """Whether it is in version 2.0."""
        return self.networks[0].name is not None

    @property
    def in_float32(self) -> bool:
        """Whether the formula's own constants and arithmetic are float32, and not real."""
        return self.networks[0].inputs[0].type == "float32"

    @property
    def inputs(self) -> int:
        return sum(tensor.size for network in self.networks for tensor in network.inputs)

    @property
    def outputs(self) -> int:
        return sum(tensor.size for network in self.networks for tensor in network.outputs)

    def input_name(self, place: int) -> str:
        if not self.versioned:
            return f"X_{place}"
        for tensor in (tensor for network in self.networks for tensor in network.inputs):
            if place < tensor.size:
                break
            place -= tensor.size
        index = []
        for size in reversed(tensor.shape):
            place, i = divmod(place, size)
            index.append(str(i))
        return tensor.name + (f"[{','.join(reversed(index))}]" if index else "")
