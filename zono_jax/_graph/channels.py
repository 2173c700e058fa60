"""Puts the channels of feature maps last, as XLA's convolutions and patches want them.

Otherwise each convolution, forward and backward, spends most of its time in two transposes. Here a
transpose is put off while the operations on it can do without. It is exact, wherever it is made.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from zono_jax._graph import kinds
from zono_jax._graph.program import Atom, Call, Op, Program, Type

Ints = tuple[int, ...]

# The operations that treat all axes alike, and their parameters that have an entry for each.
_WINDOW = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
_BY_AXIS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(kinds.ELEMENTWISE - {"activation"}, ()),
    **dict.fromkeys(("reduce_window_sum", "reduce_window_max", "reduce_window_min"), _WINDOW),
    "slice": ("start_indices", "limit_indices", "strides"),
    "pad": ("padding_config",),
}


class _Turned(NamedTuple):
    """How a variable is held: `variable` has the elements of `x.reshape(shape).transpose(axes)`."""

    variable: int
    shape: Ints
    axes: Ints


def put_channels_last(program: Program) -> None:
    """Unless that takes more transposes than there are convolutions."""
    convolutions = [op for op in program.ops if _convolves(program, op)]
    if all(_order(op, "lhs_spec") == _order(op, "out_spec") == _same(op) for op in convolutions):
        return
    turner = _Turner(program)
    for op in program.ops:
        turner.add(op)
    turner.made(program.output)
    if turner.transposes <= len(convolutions):
        program.ops = turner.ops


def _convolves(program: Program, op: Op) -> bool:
    return op.name == "conv_general_dilated" and program.varying_inputs(op) == [op.inputs[0]]


def _order(op: Op, spec: str) -> Ints:
    batch, channels, *space = getattr(op.call.params["dimension_numbers"], spec)
    return batch, *space, channels


def _same(op: Op) -> Ints:
    return tuple(range(len(op.call.results[0].shape)))


def _taken(items: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in axes)


def _inverse(axes: Sequence[int]) -> Ints:
    return tuple(np.argsort(axes).tolist())


def _long(shape: Ints) -> list[int]:
    """The axes that matter to the order of the elements."""
    return [axis for axis, size in enumerate(shape) if size != 1]


class _Turner:
    def __init__(self, program: Program) -> None:
        self.ops: list[Op] = []
        self.transposes = 0
        self._program = program
        self._turned: dict[Atom, _Turned] = {}
        self._unmade: set[Atom] = set()

    def add(self, op: Op) -> None:
        program, varying = self._program, self._program.varying_inputs(op)
        held = [x for x in varying if x in self._turned]
        if _convolves(program, op):
            self._convolve(op)
        elif held and kinds.is_reshape(op):
            self._hold(op, self._turned[held[0]])
        elif varying and op.name == "transpose":
            self._transpose(op)
        elif held and op.name in _BY_AXIS and (axes := self._axes(held[0])):
            given = {key: op.call.params[key] for key in _BY_AXIS[op.name]}
            params = {key: value and _taken(value, axes) for key, value in given.items()}
            turned = {x: self._turn(x, axes) for x in dict.fromkeys(op.inputs)}  # x * x stays so
            self._in_order(op, [turned[x] for x in op.inputs], axes, **params)
        elif held == varying == list(op.inputs[:1]) and _sums_it_all(op):
            self._multiply(op)
        else:
            for x in op.inputs:
                self.made(x)
            self.ops.append(op)

    def made(self, x: Atom) -> Atom:
        """`x` itself, which is computed now if it has been put off."""
        if x in self._unmade:
            assert isinstance(x, int)
            self._unmade.remove(x)
            variable, shape, axes = self._turned[x]
            y = self._transposed(self._reshaped(variable, _taken(shape, axes)), _inverse(axes))
            self._move("reshape", y, self._program.types[x].shape, result=x)
        return x

    def _convolve(self, op: Op) -> None:
        x, last = self._turn(op.inputs[0], _order(op, "lhs_spec")), len(_same(op)) - 1
        spec, numbers = (0, last, *range(1, last)), op.call.params["dimension_numbers"]
        numbers = numbers._replace(lhs_spec=spec, out_spec=spec)
        self._in_order(op, [x, op.inputs[1]], _order(op, "out_spec"), dimension_numbers=numbers)

    def _transpose(self, op: Op) -> None:
        (x,), axes = op.inputs, tuple(op.call.params["permutation"])
        variable, order = (
            (self._turned[x].variable, own) if (own := self._axes(x)) else (self.made(x), _same(op))
        )
        assert isinstance(variable, int)
        self._hold(op, _Turned(variable, op.call.results[0].shape, _taken(_inverse(axes), order)))

    def _multiply(self, op: Op) -> None:
        """A dense layer on a flattened map takes its weights in the map's order."""
        (x, weights), (_, (axis,)) = op.inputs, op.call.params["dimension_numbers"][0]
        (variable, shape, axes), whole = self._turned[x], op.call.operands[1].shape
        split = *whole[:axis], *shape, *whole[axis + 1 :]
        order = *range(axis), *(axis + a for a in axes), *range(axis + len(axes), len(split))
        weights = self._reshaped(self._transposed(self._reshaped(weights, split), order), whole)
        flat = self._reshaped(variable, op.call.operands[0].shape)
        self.ops.append(op._replace(inputs=(flat, weights)))

    def _in_order(self, op: Op, inputs: list[Atom], axes: Ints, **params: Any) -> None:
        """The operation on these inputs, which gives its result in this order."""
        program, (shape, dtype) = self._program, op.call.results[0]
        operands = tuple(
            kind._replace(shape=program.type_of(x).shape)
            for kind, x in zip(op.call.operands, inputs, strict=True)
        )
        result = Type(_taken(shape, axes), dtype)
        call = replace(
            op.call, operands=operands, results=(result,), params={**op.call.params, **params}
        )
        y = program.variable(result._replace(dtype=program.types[op.outputs[0]].dtype), varies=True)
        self.ops.append(Op(call, tuple(inputs), (y,)))
        self._hold(op, _Turned(y, shape, axes))

    def _hold(self, op: Op, turned: _Turned) -> None:
        self._turned[op.outputs[0]] = turned
        self._unmade.add(op.outputs[0])

    def _axes(self, x: Atom) -> Ints | None:
        """The order of its own axes in which it is held, if there is one."""
        if x not in self._turned:
            return None
        (_, shape, axes), own = self._turned[x], self._program.type_of(x).shape
        if own == shape:
            return axes
        if _taken(own, _long(own)) != _taken(shape, _long(shape)):
            return None
        renamed = dict(zip(_long(shape), _long(own), strict=True))
        units = (axis for axis, size in enumerate(own) if size == 1)
        return *units, *(renamed[axis] for axis in axes if axis in renamed)

    def _turn(self, x: Atom, axes: Ints) -> Atom:
        """`x.transpose(axes)`. A number stays as it is."""
        if not (shape := self._program.type_of(x).shape):
            return self.made(x)
        own, long = self._axes(x), _long(shape)
        if own and [a for a in own if a in long] == [a for a in axes if a in long]:
            return self._reshaped(self._turned[x].variable, _taken(shape, axes))
        y = self._transposed(self.made(x), axes)
        if x in self._program.varying and isinstance(y, int):
            self._turned[x] = _Turned(y, shape, axes)
        return y

    def _transposed(self, x: Atom, axes: Ints) -> Atom:
        shape = self._program.type_of(x).shape
        if [axis for axis in axes if shape[axis] != 1] == _long(shape):
            return self._reshaped(x, _taken(shape, axes))
        self.transposes += x in self._program.varying
        return self._move("transpose", x, axes)

    def _reshaped(self, x: Atom, shape: Ints) -> Atom:
        return x if self._program.type_of(x).shape == shape else self._move("reshape", x, shape)

    def _move(self, name: str, x: Atom, setting: Ints, result: int | None = None) -> int:
        varies = x in self._program.varying
        call = replace(_call(name, self._program.type_of(x), setting), varies=varies)
        y = self._program.variable(call.results[0], varies=varies) if result is None else result
        self.ops.append(Op(call, (x,), (y,)))
        return y


def _call(name: str, kind: Type, setting: Ints) -> Call:
    if name == "transpose":
        result = kind._replace(shape=_taken(kind.shape, setting))
        return Call(name, (kind,), (result,), lax.transpose_p, {"permutation": setting})
    params = {"new_sizes": setting, "dimensions": None, "sharding": None}
    return Call(name, (kind,), (kind._replace(shape=setting),), lax.reshape_p, params)


def _sums_it_all(op: Op) -> bool:
    """Whether it is a matrix product over one axis, which holds all of its first operand."""
    if op.name != "dot_general":
        return False
    (summed, _), first = op.call.params["dimension_numbers"][0], op.call.operands[0]
    return len(summed) == 1 and first.shape[summed[0]] == first.size
