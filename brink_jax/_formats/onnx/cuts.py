"""Tensors whose shapes depend on the input, since a slice's ends do, as in `x[a:b, c:d] = 0`.

Such a slice leaves its tensor whole, and notes which entries of the axis it keeps. Operators then
work on the whole tensors, so long as they only pair entries that the same ends keep. A ScatterND
writes the kept entries alone, and so gives a fixed shape again.

The length of a cut axis is a *code*: a number too large for any real axis. So the shapes that a
graph computes with are still constants.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .operators import OPERATORS, Unsupported, elementwise, masks
from .operators.base import ints, place
from .program import Step

#: A value of the translator. Its `cut` is its shape with codes in it, or `LENGTHS`, or None.
Value = Any
Shape = tuple[int, ...]

LENGTHS = "lengths"
"""Marks a constant that has codes among its entries."""

_FIRST_CODE = 1 << 62
_ELEMENTWISE = {*elementwise.OPERATORS, *masks.OPERATORS} - {"Cast", "CastLike", "Dropout"}
#: For those that only move lengths about, the places of the inputs that may have some.
_MOVES_LENGTHS = {"Concat": slice(None), "Where": slice(1, None)}
_MOVES_LENGTHS |= dict.fromkeys(("Gather", "Identity", "Slice", "Squeeze", "Unsqueeze"), slice(1))


def concerns(kind: str, inputs: Sequence[Value]) -> bool:
    """Whether a node makes a cut, or reads one."""
    moving_ends = kind == "Slice" and any(x and x.constant is None for x in inputs[1:3])
    return moving_ends or any(x and x.cut for x in inputs)


def _shape(x: Value) -> Shape:
    return x.cut if isinstance(x.cut, tuple) else x.shape  # type: ignore[no-any-return]


def _is_cut(length: int) -> bool:
    return length >= _FIRST_CODE


def _refuse() -> Unsupported:
    return Unsupported("it is not supported on a shape that depends on the input")


class Cuts:
    """`apply` is the translator's, `known` makes a constant, and `steps` is the program so far."""

    def __init__(
        self, apply: Callable[..., list[Value]], known: Callable[..., Value], steps: list[Step]
    ) -> None:
        self._translated, self._known, self._steps = apply, known, steps
        #: For each code, the mask of the entries that are kept.
        self._kept: dict[int, Value] = {}

    def result(self, kind: str, attributes: dict[str, Any], inputs: Sequence[Value]) -> Value:
        """That of a node which `concerns`."""
        if kind == "Shape":
            lengths = np.array(_shape(inputs[0]), np.int64)
            return _as_lengths(
                self._known(lengths[attributes.get("start") : attributes.get("end")])
            )
        takes_lengths = {"Expand": 1, "Reshape": 1, "ConstantOfShape": 0}.get(kind)
        if any(x and x.cut == LENGTHS for i, x in enumerate(inputs) if i != takes_lengths):
            return self._of_lengths(kind, attributes, inputs)
        if kind == "Slice":
            return self._sliced(*inputs)
        if kind == "ScatterND" and attributes.get("reduction", "none") == "none":
            return self._scattered(*inputs)
        if any(
            inputs[i].constant is None for i in OPERATORS[kind].static if inputs[i:] and inputs[i]
        ):
            raise _refuse()
        shape, given = _result_shape(kind, attributes, inputs), list(inputs)
        whole = [self._kept[n].shape[0] if _is_cut(n) else n for n in shape]
        if takes_lengths is not None:
            given[takes_lengths] = self._known(np.array(whole, np.int64))
        return _with_shape(self._apply(kind, *given, **attributes), shape)

    def _apply(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        values = [self._known(x) if isinstance(x, np.ndarray) else x for x in operands]
        return self._translated(kind, attributes, values)[0]

    def _of_lengths(self, kind: str, attributes: dict[str, Any], inputs: Sequence[Value]) -> Value:
        """Codes can be moved, and are as unequal to a negative number as any length is."""
        if any(x and (x.constant is None or isinstance(x.cut, tuple)) for x in inputs):
            raise _refuse()
        places = [i for i, x in enumerate(inputs) if x and x.cut]
        moves = set(places) <= set(range(len(inputs))[_MOVES_LENGTHS.get(kind, slice(0))])
        if not (moves or (kind == "Equal" and any((x.constant < 0).all() for x in inputs))):
            raise _refuse()
        return _as_lengths(self._apply(kind, *inputs, **attributes))

    def _sliced(self, x: Value, *given: Value) -> Value:
        starts, ends, axes, steps = [*given, None, None, None, None][:4]
        if not (starts and ends) or any(each and each.cut for each in given):
            raise _refuse()
        if any(each and each.constant is None for each in (axes, steps)):
            raise Unsupported("its axes and steps have to be constants")
        if steps and (steps.constant != 1).any():
            raise Unsupported("where its ends depend on the input, its steps have to be 1")
        shape, moves = list(_shape(x)), starts.constant is None or ends.constant is None
        for i, axis in enumerate(ints(axes.constant) if axes else range(*starts.shape)):
            if _is_cut(length := shape[axis := place(axis, len(shape))]):
                raise _refuse()
            if moves:
                pair = (self._apply("Gather", end, np.array(i)) for end in (starts, ends))
                shape[axis] = self._code(length, *pair)
        if moves:
            return _with_shape(x, shape)
        y = self._apply("Slice", x, *given)
        return _with_shape(y, [n if _is_cut(n) else m for n, m in zip(shape, y.shape, strict=True)])

    def _code(self, length: int, *ends: Value) -> int:
        """The same for all slices of this length whose ends are computed alike."""

        def is_before(end: Value) -> Value:
            if end.constant is not None:
                return np.arange(length) < len(range(length)[: int(end.constant)])
            is_negative = self._apply("Less", end, np.array(0))
            shift = self._apply("Where", is_negative, np.array(length), np.array(0))
            return self._apply("Less", np.arange(length), self._apply("Add", end, shift))

        before, within = map(is_before, ends)
        kept = self._apply("And", self._apply("Not", before), within)
        code = _FIRST_CODE + _first_alike(self._steps)[kept.slot]
        self._kept.setdefault(code, kept)
        return code

    def _scattered(self, x: Value, indices: Value, updates: Value) -> Value:
        *rows, depth = _shape(indices)
        if x.cut or indices.constant is None or _shape(updates) != (*rows, *x.shape[depth:]):
            raise _refuse()
        places = indices.constant.reshape(-1, depth) % np.array(x.shape[:depth])
        if len(np.unique(np.ravel_multi_index(places.T, x.shape[:depth]))) < len(places):
            raise Unsupported("where its shape depends on the input, no index may be repeated")
        is_written = self._known(np.array(True))
        for axis, code in enumerate(rows):
            if _is_cut(code):
                column = np.array([-1] + [1] * (len(updates.shape) - axis - 1))
                kept = self._apply("Reshape", self._kept[code], column)
                is_written = self._apply("And", is_written, kept)
        updates = self._apply("Where", is_written, updates, self._apply("GatherND", x, indices))
        return self._apply("ScatterND", x, indices, updates)


def _with_shape(x: Value, shape: Sequence[int]) -> Value:
    return dataclasses.replace(x, cut=tuple(shape) if any(map(_is_cut, shape)) else None)


def _as_lengths(x: Value) -> Value:
    has_codes = any(map(_is_cut, x.constant.ravel().tolist()))
    return dataclasses.replace(x, cut=LENGTHS if has_codes else None)


def _first_alike(steps: Sequence[Step]) -> dict[int, int]:
    """For each result's slot, the first one that the same steps make of the same inputs."""
    first: dict[Any, int] = {}
    seen: dict[Any, int] = {}
    for operator, attributes, inputs, outputs in steps:
        sources = tuple(first.get(x, x) for x in inputs)
        for i, slot in enumerate(outputs):
            first[slot] = seen.setdefault((operator, attributes, sources, i), slot)
    return first


def _result_shape(kind: str, attributes: dict[str, Any], inputs: Sequence[Value]) -> Shape:
    shapes = [_shape(x) for x in inputs if x]
    if kind in _ELEMENTWISE:
        return _broadcast(shapes)
    if kind in ("Expand", "ConstantOfShape"):
        return _broadcast([*shapes[:-1], tuple(ints(inputs[-1].constant))])
    if kind == "Reshape":
        return _reshaped(shapes[0], ints(inputs[1].constant), **attributes)
    if kind in ("Unsqueeze", "Transpose") and not any(x.cut for x in inputs[1:]):
        # Each axis shows where it goes by a length of its own, on a tensor that has no entries.
        probe = np.broadcast_to(False, range(2, 2 + len(shapes[0])))
        moved = OPERATORS[kind].run(probe, *(x.constant for x in inputs[1:]), **attributes)
        return tuple((1, *shapes[0])[n - 1] for n in moved.shape)
    if kind == "Concat":
        axis = place(attributes["axis"], len(shapes[0]))
        length, (others, *more) = (
            sum(s[axis] for s in shapes),
            {s[:axis] + s[axis + 1 :] for s in shapes},
        )
        if not (more or _is_cut(length)):
            return (*others[:axis], length, *others[axis:])
    raise _refuse()


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    axes = [
        set(each) - {1} for each in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    if any(len(lengths) > 1 for lengths in axes):
        raise Unsupported("it pairs an axis whose length depends on the input with another length")
    return tuple(max(lengths, default=1) for lengths in axes)


def _reshaped(before: Shape, sizes: list[int], *, allowzero: int = 0) -> Shape:
    """Only axes of length 1 may come and go."""
    after = [n or (0 if allowzero else before[i]) for i, n in enumerate(sizes)]
    long = [n for n in before if n != 1]
    if -1 in after:
        others, axis = [n for n in after if n not in (1, -1)], after.index(-1)
        passed = sum(n != 1 for n in after[:axis])
        after[axis] = long[passed] if len(long) > len(others) else 1
    # A length that turns out 0 would stand for the input's at that place, and another 0 hide that.
    is_moved = any(_is_cut(n) and before[i : i + 1] != (n,) for i, n in enumerate(sizes))
    is_unclear = is_moved and not allowzero and sum(map(_is_cut, before)) > 1
    if is_unclear or [n for n in after if n != 1] != long:
        raise _refuse()
    return tuple(after)
