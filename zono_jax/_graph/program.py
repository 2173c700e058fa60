"""A function as a flat list of operations on numbered variables.

An operation holds no weights and compares by content, so that it can name a compiled program.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zono_jax._floats.formats import Precision
from zono_jax._graph import tracing


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Literal:
    """A number that is written out in the function."""

    dtype: np.dtype
    data: bytes

    @classmethod
    def of(cls, value: Any, dtype: Any) -> "Literal":
        return cls(np.dtype(dtype), np.asarray(value, dtype).tobytes())

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(())


Atom = int | Literal


@dataclass(frozen=True)
class Call:
    """What an operation computes. Without a primitive, it is one that the lowering brought in."""

    name: str
    operands: tuple[Type, ...]
    results: tuple[Type, ...]
    primitive: Any = None
    params: Mapping[str, Any] = field(default_factory=dict, compare=False)
    source: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    varies: bool = True
    """False if it is known not to depend on the input."""
    precision: Precision | None = None
    """Where it rounds more coarsely than its types say."""
    _content: tuple[Any, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        content = tuple((key, _content(key, value)) for key, value in self.params.items())
        object.__setattr__(self, "_content", content)

    def __reduce__(self) -> tuple[Any, ...]:
        """By content, as it compares."""
        parts = self.name, self.operands, self.results, self.primitive, dict(self.params)
        return Call, (*parts, (), self.varies, self.precision)

    def bind(self, *operands: Any, **changes: Any) -> Any:
        """Run the primitive on arrays."""
        return self.primitive.bind(*operands, **{**self.params, **changes})

    def refused(self, reason: object) -> tracing.UnsupportedOperation:
        line = tracing.source_line(self.source)
        return tracing.UnsupportedOperation(f"'{self.name}' at {line}: {reason}")


def _content(key: str, value: Any) -> Any:
    if key == "update_jaxpr":  # a new object at each trace
        return str(value)
    try:
        hash(value)
    except TypeError:
        return object()
    return value


class Op(NamedTuple):
    call: Call
    inputs: tuple[Atom, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def variables(self) -> list[int]:
        """Its inputs that are no literals."""
        return [x for x in self.inputs if isinstance(x, int)]


@dataclass
class Program:
    """Variable 0 is the input."""

    types: list[Type]
    ops: list[Op] = field(default_factory=list)
    weights: dict[int, Any] = field(default_factory=dict)
    varying: set[int] = field(default_factory=lambda: {0})
    """The variables that depend on the input."""
    output: int = 0

    def type_of(self, x: Atom) -> Type:
        return self.types[x] if isinstance(x, int) else Type((), x.dtype)

    def variable(self, kind: Type, *, varies: bool) -> int:
        self.types.append(kind)
        if varies:
            self.varying.add(len(self.types) - 1)
        return len(self.types) - 1

    def derived(self, name: str, inputs: Sequence[Atom], like: Op, **params: Any) -> Op:
        """An operation of the lowering's own, whose result is a new variable of `like`'s type."""
        kind = self.types[like.outputs[0]]
        result = self.variable(kind, varies=like.outputs[0] in self.varying)
        call = Call(name, tuple(map(self.type_of, inputs)), (kind,), None, params, like.call.source)
        return Op(call, tuple(inputs), (result,))

    def varying_inputs(self, op: Op) -> list[int]:
        return [x for x in op.variables if x in self.varying]

    def readers(self) -> Counter[int]:
        return Counter([self.output, *(x for op in self.ops for x in op.variables)])

    def prune(self) -> None:
        """Drop the operations that the output does not depend on."""
        needed, kept = {self.output}, []
        for op in reversed(self.ops):
            if op.name == "barrier" or needed.intersection(op.outputs):
                kept.append(op)
                needed.update(op.variables)
        self.ops = kept[::-1]
        self.weights = {x: weight for x, weight in self.weights.items() if x in needed}


class Block(NamedTuple):
    """Operations with variables of their own: first the inputs, then each result in turn."""

    ops: tuple[Op, ...]
    outputs: tuple[int, ...]


def extracted(ops: Iterable[Op], outputs: Iterable[int]) -> tuple[Block, tuple[int, ...]]:
    """These operations as a block, and the variables that it reads from outside."""
    ops = list(ops)
    made = [y for op in ops for y in op.outputs]
    inner = set(made)
    inputs = tuple(dict.fromkeys(x for op in ops for x in op.variables if x not in inner))
    local = {x: i for i, x in enumerate([*inputs, *made])}
    renamed = (
        Op(
            op.call,
            tuple(local[x] if isinstance(x, int) else x for x in op.inputs),
            tuple(local[y] for y in op.outputs),
        )
        for op in ops
    )
    return Block(tuple(renamed), tuple(local[y] for y in outputs)), inputs
