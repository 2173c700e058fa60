"""Receptive fields: which part of a feature map a neuron of a later map depends on."""

import math
from typing import Any, NamedTuple

import numpy as np

from zono_jax._engine import maps
from zono_jax._engine.maps import Map

Ints = tuple[int, ...]


class Layout(NamedTuple):
    """A flat array is the feature map `x.reshape(shape).transpose(axes)`: space, then channels."""

    shape: Ints
    axes: Ints

    @property
    def space(self) -> Ints:
        return tuple(self.shape[axis] for axis in self.axes[:-1])

    @property
    def channels(self) -> int:
        return self.shape[self.axes[-1]]


class Window(NamedTuple):
    """The neuron at position p sees `size` places from `p * step + start`, along each axis."""

    layout: Layout
    step: Ints
    start: Ints
    size: Ints

    @property
    def elements(self) -> int:
        return math.prod(self.size) * self.layout.channels

    def place(self, positions: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """What the corners are computed from. It is data, so that more layers share a program."""
        return positions, np.array(self.step, np.int32), np.array(self.start, np.int32)

    def union(self, other: "Window") -> "Window | None":
        """The least that holds both, if they move together."""
        if (self.layout, self.step) != (other.layout, other.step):
            return None
        start = np.minimum(self.start, other.start)
        end = np.maximum(np.add(self.start, self.size), np.add(other.start, other.size))
        return self._replace(start=tuple(start.tolist()), size=tuple((end - start).tolist()))

    def within(self, union: "Window") -> tuple[Ints, Ints]:
        """Its offset there, and its size."""
        return tuple(np.subtract(self.start, union.start).tolist()), self.size


class Slide(NamedTuple):
    """How a map slides over its operand. One that only reorders axes has a single tap."""

    operand: Layout
    taps: Ints
    strides: Ints
    padding: Ints
    """Before the first place of each axis."""
    first_channel: int = 0
    """That of the result at which the operand's begin, where channels are padded or sliced."""
    spread: Ints | int = 1
    """How far apart a transposed convolution sets the operand's places, before it slides."""

    def before(self, window: Window) -> Window | None:
        """None where the places that it reads would differ from one position to the next."""
        step, rest = np.divmod(np.multiply(window.step, self.strides), self.spread)
        start = (self._start(window) + self.lead(window)) // self.spread
        size, _ = self.covering(window.size, self.lead(window))
        if rest.any() or 0 in size:
            return None
        return Window(self.operand, tuple(step.tolist()), tuple(start.tolist()), size)

    def lead(self, window: Window) -> Ints:
        """The gap in front of the first place that the window reads. It is 0 without a spread."""
        return tuple((-self._start(window) % self.spread).tolist())

    def covering(self, size: Ints, lead: Ints) -> tuple[Ints, Ints]:
        """How many places a window of this size reads, and the gap behind the last."""
        last = (np.array(size) - 1) * self.strides + self.taps - 1 - lead
        steps, gap = np.divmod(last, self.spread)
        return tuple((steps + 1).tolist()), tuple(gap.tolist())

    def grain(self, before: Any) -> np.ndarray:
        """The least step of a window, if that of the one before has to be a multiple of this."""
        spread = np.multiply(before, self.spread)
        return spread // np.gcd(spread, self.strides)  # type: ignore[no-any-return]

    def _start(self, window: Window) -> np.ndarray:
        return np.multiply(window.start, self.strides) - self.padding  # type: ignore[no-any-return]


def block(layout: Layout, grain: Any = 1) -> Window:
    """So many places along each axis, which move together. One position stands for them all."""
    size = tuple(np.broadcast_to(grain, len(layout.space)).tolist())
    return Window(layout, size, (0,) * len(size), size)


def slide_of(each: Map, result: Layout) -> Slide | None:
    """None unless it gives such a map, and each place of that from a window of its operand."""
    if not each.operands[each.position].size:
        return None
    if (shapes := _across_channels(each, result)) is not None:
        unit = block(result)
        return Slide(result._replace(shape=shapes[0]), unit.size, unit.step, unit.start)
    if each.function is maps.contraction:
        if result != layout_after(each, None):
            return None
        call = each.setting[0]
        params, numbers = call.params, call.params["dimension_numbers"]
        widths = (call.operands[1].shape[axis] for axis in numbers.rhs_spec[2:])
        taps = tuple((w - 1) * d + 1 for w, d in zip(widths, params["rhs_dilation"], strict=True))
        operand = _of_convolution(call.operands[0].shape, numbers.lhs_spec)
        padding = tuple(first for first, _ in params["padding"])
        strides, spread = tuple(params["window_strides"]), tuple(params["lhs_dilation"])
        return Slide(operand, taps, strides, padding, spread=spread)
    if not (_window_of(each) or is_transpose(each)):
        return None
    call, extra = each.setting, len(each.operands[each.position].shape) - len(result.shape)
    if extra < 0 or call.results[0].shape != (1,) * extra + result.shape:
        return None
    shape, unit = each.operands[each.position].shape[extra:], block(result)
    if is_transpose(each):
        order = [axis - extra for axis in call.params["permutation"][extra:]]
        operand = Layout(shape, tuple(order[axis] for axis in result.axes))
        return Slide(operand, unit.size, unit.step, unit.start) if min(order) == 0 else None
    taps, strides, ends = _window_of(each) or ()
    *space, channels = (axis + extra for axis in result.axes)
    pads, first_channel = list(ends), ends[channels][0]
    if each.function in (maps.padded, maps.plain):
        pads[channels] = 0, 0
    others = [axis for axis in range(len(taps)) if axis not in space]
    if any((taps[i], strides[i], tuple(pads[i])) != (1, 1, (0, 0)) for i in others):
        return None
    if space != sorted(space):
        return None
    taps, strides = (tuple(x[i] for i in space) for x in (taps, strides))
    before = tuple(pads[i][0] for i in space)
    return Slide(Layout(shape, result.axes), taps, strides, before, first_channel)


def layout_after(each: Map | None, operand: Layout | None) -> Layout | None:
    """A guess at the layout of a map's result. It has the right size, and the rest is speed."""
    if each is None:
        return operand
    if each.function is maps.contraction:
        call, side = each.setting
        if call.name == "dot_general" or side or 0 in call.results[0].shape:
            return None
        numbers = call.params["dimension_numbers"]
        is_lone = call.operands[0].shape[numbers.lhs_spec[0]] == 1
        has_space = len(numbers.out_spec) > 2
        return (
            _of_convolution(call.results[0].shape, numbers.out_spec)
            if is_lone and has_space
            else None
        )
    if operand is not None and (shapes := _across_channels(each, operand)) is not None:
        return operand._replace(shape=shapes[1])
    if operand is None or not (_window_of(each) or is_transpose(each)):
        return None
    extra = len(each.operands[each.position].shape) - len(operand.shape)
    if each.operands[each.position].shape != (1,) * extra + operand.shape:
        return None
    shape = each.setting.results[0].shape
    if math.prod(shape[:extra]) != 1:
        return None
    if not is_transpose(each):
        return Layout(shape[extra:], operand.axes)
    places = np.argsort(each.setting.params["permutation"])[extra:] - extra
    return (
        Layout(shape[extra:], tuple(places[list(operand.axes)].tolist()))
        if places.min() == 0
        else None
    )


def _across_channels(each: Map, layout: Layout) -> tuple[Ints, Ints] | None:
    """The shapes before and after a sum over the channels or a broadcast along them, if it is one.

    The layout is of either side.
    """
    before, axis = each.operands[each.position].shape, layout.axes[-1] - len(layout.shape)
    if len(before) < len(layout.shape):
        return None
    if each.function is maps.sums and each.setting % len(before) == axis % len(before):
        after = tuple(1 if i == each.setting % len(before) else n for i, n in enumerate(before))
    elif each.function is maps.broadcast and len(each.setting) == len(before) and before[axis] == 1:
        after = each.setting
    else:
        return None
    extra = len(before) - len(layout.shape)
    shapes = before[extra:], after[extra:]
    if math.prod(before[:extra] + after[:extra]) != 1 or layout.shape not in shapes:
        return None
    return shapes if all(layout._replace(shape=x).space == layout.space for x in shapes) else None


def _of_convolution(shape: Ints, spec: Ints) -> Layout:
    batch, channels, *space = spec
    axes = tuple(axis - (axis > batch) for axis in (*space, channels))
    return Layout(shape[:batch] + shape[batch + 1 :], axes)


def _window_of(each: Map) -> tuple[Any, ...] | None:
    """The taps, strides and padding of a pool, or of a slice, pad or join as a pool of one tap."""
    if each.function not in (maps.window_sum, maps.winners, maps.padded, maps.plain):
        return None
    params, shape = each.setting.params, each.operands[each.position].shape
    ones = (1,) * len(shape)
    if each.setting.name == "slice":
        ends = zip(params["start_indices"], params["limit_indices"], shape, strict=True)
        return ones, params["strides"] or ones, [(-start, end - n) for start, end, n in ends]
    if each.setting.name == "concatenate":
        axis = params["dimension"]
        sizes = [x.shape[axis] for x in each.operands]
        others = sum(sizes[: each.position]), sum(sizes[each.position + 1 :])
        return ones, ones, [others if i == axis else (0, 0) for i in range(len(shape))]
    if each.function is maps.padded:
        is_plain = each.position == 0 and not any(gap for *_, gap in params["padding_config"])
        return (ones, ones, [ends[:2] for ends in params["padding_config"]]) if is_plain else None
    if each.function is maps.plain or "axes" in params:
        return None
    *window, base_dilation, dilation = (params[key] for key in maps.WINDOW)
    return tuple(window) if {*base_dilation, *dilation} == {1} else None


def is_transpose(each: Map) -> bool:
    return each.function is maps.plain and each.setting.name == "transpose"
